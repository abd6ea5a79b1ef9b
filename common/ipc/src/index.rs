//! Indexes and seals. An output appends to indexes, housekeeping seals and prunes them, and root opens what they need.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringlog_plan::{Account, Output, PathBytes, Plan, Settings};
use ringlog_sys::directory::Directory;
use serde::{Deserialize, Serialize};

use crate::FileIdentity;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexSettings {
    /// Only for messages.
    pub state_dir: PathBuf,
    pub head_interval: Option<Duration>,
}

impl IndexSettings {
    /// None where no output has an index.
    pub fn of(Plan { settings, outputs, .. }: &Plan) -> Option<Self> {
        let (state_dir, head_interval) = (settings.state_dir.clone(), settings.seal_head_interval);
        Store::of(outputs).first().map(|_| IndexSettings { state_dir, head_interval })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum IndexRequest {
    /// From the writer. Answered with an [`OpenedIndex`], the lock of the path's indexes, and the latest of them if
    /// there is one. With `after`, one is made unless the latest has a higher number.
    Open { output: String, path: PathBytes, after: Option<u64> },
    /// From housekeeping, like the next. Flushes log files to the disk. Answered with a [`Synced`].
    Sync(Vec<ToSync>),
    /// Answered with a [`Survey`] of each, or None where that fails.
    Survey(Vec<PathBytes>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenedIndex {
    pub number: u64,
    /// The first half of the kernel's boot id, or zero.
    pub boot: u64,
    pub state_dir: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ToSync {
    pub path: PathBytes,
    pub inode: u64,
    pub wants_survey: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Synced {
    /// The identity that the directory of each [`Store`] has now.
    pub stores: Vec<Option<FileIdentity>>,
    pub surveys: Vec<Option<Survey>>,
}

/// What there is of a log file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Survey {
    /// The path leads to a file that is not empty.
    pub is_live: bool,
    pub rotated: usize,
    /// Those of them that another program has named.
    pub external: usize,
}

/// From a writer to housekeeping, about the indexes of one path. It is only a hint of where to look.
#[derive(Debug, Serialize, Deserialize)]
pub struct IndexNews {
    pub log: String,
    pub change: IndexChange,
}

impl IndexNews {
    /// A writer with no journal has died, perhaps between a write and its index.
    pub fn of_death() -> Self {
        IndexNews { log: "0".to_owned(), change: IndexChange::Failed }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum IndexChange {
    Grew,
    Began,
    /// Lines were written without it.
    Failed,
}

/// The directories that housekeeping owns. Each is inside one of root's, so that no other child has a path to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Store {
    Indexes,
    Chains,
    Keys,
}

impl Store {
    /// Those that these outputs need.
    pub fn of(outputs: &[Output]) -> &'static [Store] {
        let files = || outputs.iter().filter_map(Output::file);
        match (files().any(|file| file.index), files().any(|file| file.seal.is_some())) {
            (_, true) => &[Store::Indexes, Store::Chains, Store::Keys],
            (true, false) => &[Store::Indexes],
            (false, false) => &[],
        }
    }

    fn names(self) -> [&'static str; 2] {
        match self {
            Store::Indexes => ["index", "logs"],
            Store::Chains => ["seal", "chains"],
            Store::Keys => ["seal", "keys"],
        }
    }

    pub fn path(self, state_dir: &Path) -> PathBuf {
        state_dir.join(PathBuf::from_iter(self.names()))
    }

    /// Makes it if it is missing, and gives it to housekeeping's user.
    pub fn provide(self, settings: &Settings) -> io::Result<Directory> {
        let [outer, inner] = self.names();
        let outer = Directory::locate(&settings.state_dir)?.make(outer)?;
        let inner = outer.make(inner)?;
        let is_new_owner = |user: &&Account| inner.owner().is_ok_and(|owner| owner != user.uid);
        if let Some(user) = settings.user.as_ref().filter(is_new_owner) {
            if self == Store::Indexes {
                // A tenant may pass through to the index of its own file. The daemon's group may not.
                fchown(&outer, None, Some(user.gid))?;
                outer.file().set_permissions(Permissions::from_mode(0o701))?;
                inner.file().set_permissions(Permissions::from_mode(0o711))?;
            }
            give(&inner, user, 1)?;
        }
        Ok(inner)
    }
}

pub fn identity(directory: &Directory) -> Option<FileIdentity> {
    FileIdentity::found(directory.file().metadata())
}

/// After a restore, or a change of `user`. The directory itself comes last, since its owner says that all is done.
fn give(directory: &Directory, user: &Account, depth: u32) -> io::Result<()> {
    for name in directory.names()? {
        match (directory.enter(&name), directory.read(&name)) {
            (Ok(inner), _) if depth > 0 => give(&inner, user, depth - 1)?,
            (_, Ok(file)) => fchown(file, Some(user.uid), Some(user.gid))?,
            _ => {}
        }
    }
    fchown(directory, Some(user.uid), Some(user.gid))
}
