//! All that the checks ask of the machine, so that tests can stand in for it.

use std::path::PathBuf;

use nix::unistd::{Group, Uid, User, gethostname};
use ringlog_plan::Account;

use crate::config_file::Opener;
use crate::written::Id;

const LOCAL_FILESYSTEMS: [&str; 9] = ["ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "tmpfs", "overlay"];

pub(crate) trait Machine {
    fn is_root(&self) -> bool;
    /// It is root, and cannot become another user.
    fn must_stay_root(&self) -> bool {
        false
    }
    fn hostname(&self) -> String;
    fn account(&self, user: &Id) -> Option<Account>;
    fn gid(&self, group: &str) -> Option<u32>;
    /// Whether a user or a group has this number.
    fn has_id(&self, id: u32) -> bool;
    fn mount_points(&self) -> Vec<PathBuf>;
    /// Those that are not known to be on a local disk or in memory, so that a `stat` below them may hang.
    fn slow_mount_points(&self) -> Vec<PathBuf>;
}

#[derive(Default)]
pub(crate) struct ThisMachine(pub Opener);

impl Machine for ThisMachine {
    fn is_root(&self) -> bool {
        self.0.is_for_root
    }

    fn must_stay_root(&self) -> bool {
        self.0.must_stay_root
    }

    fn hostname(&self) -> String {
        let name = gethostname().ok().and_then(|name| name.into_string().ok());
        name.filter(|name| !name.is_empty()).unwrap_or_else(|| "localhost".to_owned())
    }

    /// A look-up that fails, as when a directory server is down, counts as a missing account.
    fn account(&self, user: &Id) -> Option<Account> {
        let found = match user {
            Id::Name(name) => User::from_name(name),
            Id::Number(uid) => User::from_uid(Uid::from_raw(*uid)),
        };
        found.ok()?.map(|user| Account { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw() })
    }

    fn gid(&self, group: &str) -> Option<u32> {
        Group::from_name(group).ok()?.map(|group| group.gid.as_raw())
    }

    fn has_id(&self, id: u32) -> bool {
        self.account(&Id::Number(id)).is_some() || matches!(Group::from_gid(id.into()), Ok(Some(_)))
    }

    fn mount_points(&self) -> Vec<PathBuf> {
        mount_points_of(|_| true)
    }

    fn slow_mount_points(&self) -> Vec<PathBuf> {
        mount_points_of(|kind| kind != "rootfs" && !LOCAL_FILESYSTEMS.contains(&kind))
    }
}

/// From the mount table rather than `stat`, which hangs on a dead network mount.
fn mount_points_of(is_wanted_kind: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    // Without /proc, files only share a process that they could have had to themselves.
    let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
    let point = |line: &str| {
        let mut columns = line.split(' ').skip(1);
        let path = columns.next()?.replace("\\040", " ");
        is_wanted_kind(columns.next()?).then(|| path.into())
    };
    String::from_utf8_lossy(&table).lines().filter_map(point).collect()
}
