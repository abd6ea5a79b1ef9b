//! An entry of the `tenants` table.

use std::path::PathBuf;

use ringlog_plan::section;
use ringlog_syslog::Format;

use super::{ByteRate, Id, PoolName, Rate, Size};

section! {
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
