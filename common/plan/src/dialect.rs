//! The languages that a config can be written in.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    #[default]
    Ron,
    Rsyslog,
    Sysklogd,
    SyslogNg,
}

impl Dialect {
    /// The dialect that a file's name stands for.
    pub fn of_path(path: &Path) -> Self {
        match path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase().as_str() {
            "syslog.conf" => Dialect::Sysklogd,
            name if name.starts_with("rsyslog") && name.ends_with(".conf") => Dialect::Rsyslog,
            name if name.starts_with("syslog-ng") && name.ends_with(".conf") => Dialect::SyslogNg,
            _ => Dialect::Ron,
        }
    }
}

impl FromStr for Dialect {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let all = [Dialect::Ron, Dialect::Rsyslog, Dialect::Sysklogd, Dialect::SyslogNg];
        let found = all.into_iter().find(|dialect| dialect.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("unknown dialect {name:?}; use ron, rsyslog, syslog-ng or sysklogd"))
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").replace("Ng", "-ng").to_ascii_lowercase())
    }
}
