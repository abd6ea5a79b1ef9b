//! All that the checks ask of the machine, so that tests can stand in for it.

use std::path::PathBuf;

use nix::unistd::{Group, Uid, User, geteuid, gethostname};

use crate::plan::Account;
use crate::written::Id;

pub(crate) trait Machine {
    fn is_root(&self) -> bool;
    fn hostname(&self) -> String;
    fn account(&self, user: &Id) -> Option<Account>;
    fn gid(&self, group: &str) -> Option<u32>;
    fn mount_points(&self) -> Vec<PathBuf>;
}

pub(crate) struct ThisMachine;

impl Machine for ThisMachine {
    fn is_root(&self) -> bool {
        geteuid().is_root()
    }

    fn hostname(&self) -> String {
        let name = gethostname().ok().and_then(|name| name.into_string().ok());
        name.filter(|name| !name.is_empty()).unwrap_or_else(|| "localhost".to_owned())
    }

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

    /// From the mount table rather than `stat`, which hangs on a dead network mount.
    fn mount_points(&self) -> Vec<PathBuf> {
        let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
        let table = String::from_utf8_lossy(&table);
        table.lines().filter_map(|line| line.split(' ').nth(1)).map(|path| path.replace("\\040", " ").into()).collect()
    }
}
