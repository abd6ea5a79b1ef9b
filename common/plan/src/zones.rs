//! Where the files of time zones are.

use std::path::PathBuf;

const ZONE_DIRS: [&str; 3] = ["/usr/share/zoneinfo", "/usr/share/lib/zoneinfo", "/etc/zoneinfo"];

/// In the order in which they are searched.
pub fn zone_directories() -> Vec<PathBuf> {
    std::env::var_os("TZDIR").map(PathBuf::from).into_iter().chain(ZONE_DIRS.map(PathBuf::from)).collect()
}
