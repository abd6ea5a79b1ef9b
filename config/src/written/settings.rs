//! The small tables that concern the daemon as a whole.

use std::path::PathBuf;

use ringlog_plan::{SignalAction, WhenFull, section};

use super::{Interval, Size};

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

    Metrics() {
        /// Empty where no file is to be written.
        path: PathBuf,
        interval: Option<Interval>,
        listen: Option<String>,
    }

    Senders() {
        track: Option<bool>,
        max_hosts: Option<u32>,
        silent_after: Option<Interval>,
        forget_after: Option<Interval>,
        report_new: bool,
    }

    /// At the top level, or on one output.
    Spool() {
        max_size: Option<Size>,
        when_full: Option<WhenFull>,
        sync_interval: Option<Interval>,
    }
}
