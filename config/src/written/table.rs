//! An entry of `tables`.

use std::path::{Path, PathBuf};

use ringlog_plan::section;
use ringlog_syslog::Separator;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Table {
    Csv(CsvTable),
    Json(JsonTable),
    Rsyslog(RsyslogTable),
}

section! {
    CsvTable(path: PathBuf) {
        key: Option<String>,
        delimiter: Option<Separator>,
        default: Option<serde_json::Value>,
        ignore_case: bool,
    }

    JsonTable(path: PathBuf) {
        /// For an array of objects.
        key: Option<String>,
        default: Option<serde_json::Value>,
        ignore_case: bool,
    }

    /// The file of rsyslog's `lookup_table`, which has its default in it.
    RsyslogTable(path: PathBuf) {
        /// A reload keeps the rows that it has.
        read_once: bool,
    }
}

impl Table {
    pub fn path(&self) -> &Path {
        let (Table::Csv(CsvTable { path, .. })
        | Table::Json(JsonTable { path, .. })
        | Table::Rsyslog(RsyslogTable { path, .. })) = self;
        path
    }
}
