//! Where a Unix socket or FIFO was made, so that it is noticed when its path leads elsewhere.

use std::io;
use std::path::Path;

use nix::sys::statfs::{self, FsType, fstatfs};

use crate::files::FileIdentity;
use crate::safe_path::SafePath;

const LOCAL_FILESYSTEMS: [FsType; 6] = [
    statfs::TMPFS_MAGIC,
    statfs::EXT4_SUPER_MAGIC,
    // XFS, which `nix` does not name under musl.
    statfs::FsType(0x5846_5342),
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
];

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Location {
    pub identity: FileIdentity,
    /// Only root and the daemon's owner can change what the path leads to.
    pub is_trusted: bool,
    is_local: bool,
}

impl Location {
    pub fn of(entry: &SafePath) -> io::Result<Self> {
        let stat = entry.stat()?;
        Ok(Location {
            identity: FileIdentity::of_stat(&stat),
            is_trusted: entry.trusted,
            is_local: LOCAL_FILESYSTEMS.contains(&fstatfs(&entry.dir)?.filesystem_type()),
        })
    }

    pub fn is_at(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|found| FileIdentity::of(&found) == self.identity)
    }

    /// It may be on a network mount, or its owner may put a FUSE mount in the way.
    pub fn may_hang(&self) -> bool {
        !(self.is_trusted && self.is_local)
    }
}
