//! Network addresses and device paths, as the classic daemons write them.

use std::path::Path;

use crate::written::{Destination, File, Tty};

pub(super) const SYSLOG_PORT: &str = "514";

/// Splits `host`, `host:port`, `:port` or `[v6]:port`.
pub(super) fn split(text: &str) -> (&str, &str) {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, port),
        _ => (text, SYSLOG_PORT),
    }
}

pub(super) fn join(host: &str, port: &str) -> String {
    let port = if port == "syslog" { SYSLOG_PORT } else { port };
    if host.contains(':') && !host.starts_with('[') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// With the default port, if `text` has none.
pub(super) fn complete(text: &str) -> String {
    let (host, port) = split(text);
    join(host, port)
}

/// No host, or `*`, means every address of both families.
pub(super) fn to_listen_on(host: &str, port: &str) -> Vec<String> {
    let hosts = match host {
        "" | "*" => ["0.0.0.0", "::"],
        "localhost" => ["127.0.0.1", "::1"],
        _ => return vec![join(host, port)],
    };
    let families = if Path::new("/proc/net/if_inet6").exists() { 2 } else { 1 };
    hosts[..families].iter().map(|host| join(host, port)).collect()
}

/// Both daemons write to a terminal by naming it as a file. None stands for `/dev/null`.
pub(super) fn file_or_terminal(file: File) -> Option<Destination> {
    match file.path.strip_prefix("/dev/") {
        Some("null") => None,
        Some(name) if ["console", "tty", "pts/", "hvc", "vc/"].iter().any(|start| name.starts_with(start)) => {
            Some(Destination::Tty(Tty { path: file.path.into() }))
        }
        _ => Some(Destination::File(file)),
    }
}
