//! The places on the host that some children may read. One that this machine lacks needs no rule.

use std::path::{Path, PathBuf};

pub use ringlog_plan::zone_directories as zones;

const AUTHORITY_DIRS: [&str; 6] = [
    "/etc/ssl",
    "/etc/pki",
    "/etc/ca-certificates",
    "/usr/lib/ssl",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
];
/// Whole directories, because files such as `resolv.conf` are replaced rather than rewritten.
const RESOLVER_DIRS: [&str; 9] = [
    "/etc",
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/run/resolvconf",
    "/run/NetworkManager",
    "/run/systemd/resolve",
];
/// Each may be a link that leads out of those.
const RESOLVER_FILES: [&str; 5] =
    ["/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf"];
const RESOLVER_SOCKETS: [&str; 4] =
    ["/var/run/nscd", "/run/systemd/resolve", "/run/avahi-daemon", "/var/lib/sss/pipes"];

pub fn authorities() -> Vec<PathBuf> {
    AUTHORITY_DIRS.map(PathBuf::from).into()
}

pub fn resolver() -> Vec<PathBuf> {
    let targets = RESOLVER_FILES.iter().filter_map(|file| Path::new(file).canonicalize().ok());
    let outside = targets.filter(|target| !RESOLVER_DIRS.iter().any(|dir| target.starts_with(dir)));
    RESOLVER_DIRS.iter().map(PathBuf::from).chain(outside).collect()
}

pub fn resolver_sockets() -> Vec<PathBuf> {
    RESOLVER_SOCKETS.map(PathBuf::from).into()
}
