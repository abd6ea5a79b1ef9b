//! The small tables that concern the daemon as a whole, and an entry of `tenants`.

use std::path::PathBuf;

use ringlog_plan::{SignalAction, WhenFull, section};
use ringlog_syslog::Format;

use super::{ByteRate, Id, Interval, PoolName, Rate, Size};

section! {
    Names() {
        lookup: bool,
        cache_size: Option<u32>,
        ttl: Option<Interval>,
        /// A file in the form of `/etc/hosts`.
        preload: Option<PathBuf>,
    }

    Signals() {
        usr1: Option<SignalAction>,
        usr2: Option<SignalAction>,
    }

    Metrics(path: PathBuf) {
        interval: Option<Interval>,
    }

    /// At the top level, or on one output.
    Spool() {
        max_size: Option<Size>,
        when_full: Option<WhenFull>,
        sync_interval: Option<Interval>,
    }

    Tenant() {
        uids: Vec<Id>,
        socket: Option<PathBuf>,
        /// The group that may write to the socket.
        group: Option<Id>,
        rate: Option<Rate>,
        byte_rate: Option<ByteRate>,
        queue_budget: Option<Size>,
        file: Option<PathBuf>,
        format: Option<Format>,
        disk_budget: Option<Size>,
        /// For both its socket and its file.
        pool: Option<PoolName>,
    }
}
