//! Giving up root, which Apache starts its loggers with.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::fcntl::OFlag;
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{Uid, User, geteuid};
use ringlog_config::plan;
use ringlog_ipc::instance::PIPE_INSTANCES;
use ringlog_sys::safe_path::SafePath;

use super::Options;
use super::directory::{self, PipeDir};

#[derive(Clone, Copy)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

impl Account {
    /// Whom to become. None without root.
    pub fn choose(options: &Options) -> Result<Option<Self>> {
        if !geteuid().is_root() {
            return Ok(None);
        }
        let dirs = options.state_dir.iter().flat_map(|dir| [dir.join(PIPE_INSTANCES), dir.clone()]);
        let owner = dirs.filter_map(|path| Some(path.symlink_metadata().ok()?.uid())).find(|&uid| uid != 0);
        let account = match (&options.user, owner) {
            (Some(user), _) => Account::named(user).with_context(|| format!("there is no user {user:?}"))?,
            (None, Some(uid)) => Account::numbered(uid),
            (None, None) => Account::named("nobody").unwrap_or(Account::numbered(plan::Account::NOBODY)),
        };
        ensure!(account.uid != 0 && account.gid != 0, "it never runs as root or in root's group; name another --user");
        Ok(Some(account))
    }

    fn named(name: &str) -> Option<Self> {
        match name.parse() {
            // To `setresuid`, -1 means "leave it as it is".
            Ok(uid) => (uid != u32::MAX).then(|| Account::numbered(uid)),
            Err(_) => User::from_name(name).ok()?.map(|user| Account { uid: user.uid.into(), gid: user.gid.into() }),
        }
    }

    fn numbered(uid: u32) -> Self {
        Account { uid, gid: User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or(uid, |user| user.gid.into()) }
    }

    /// Makes the part of `state_dir` that this account writes. No directory that holds anything changes hands.
    pub fn prepare(self, state_dir: &Path) -> io::Result<()> {
        self.give_if_empty(state_dir)?;
        self.give_if_empty(&state_dir.join(PIPE_INSTANCES))?;
        let link = SafePath::find_link(&state_dir.join(directory::RUN_LINK), None)?;
        let _ = nix::unistd::symlinkat(&PipeDir::link_target(), &link.dir, &*link.name);
        Ok(())
    }

    fn give_if_empty(self, path: &Path) -> io::Result<()> {
        let entry = SafePath::find(path, Some(0o755))?;
        let _ = mkdirat(&entry.dir, &*entry.name, Mode::S_IRWXU);
        let dir: File = entry.open(OFlag::O_RDONLY | OFlag::O_DIRECTORY, 0)?;
        let metadata = dir.metadata()?;
        let is_open_to_all = metadata.mode() & 0o002 != 0;
        if metadata.uid() == 0 && !is_open_to_all && fs::read_dir(path)?.next().is_none() {
            fchown(dir, Some(self.uid), Some(self.gid))?;
        }
        Ok(())
    }
}
