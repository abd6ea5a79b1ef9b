//! What a search says on standard error about how far its answer can be trusted. Each thing is said once.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::facts::Key;
use crate::text::{counted, safe, say};

const MAX_NAMED_FILES: usize = 3;

/// What the search of one piece came across.
#[derive(Default)]
pub struct Remarks {
    pub is_unindexed: bool,
    pub is_changed: bool,
    /// How many lines were left out because this could not be told of them.
    pub untold: BTreeMap<Key, u64>,
    /// A line says no time.
    pub is_timeless: bool,
    pub error: Option<io::Error>,
}

#[derive(Default)]
pub struct Notes {
    pub has_failed: bool,
    /// By what is to be said of them.
    files: BTreeMap<&'static str, BTreeSet<PathBuf>>,
    untold: BTreeMap<Key, u64>,
    errors: Vec<String>,
    said: HashSet<(&'static str, PathBuf)>,
    said_keys: BTreeSet<Key>,
}

impl Notes {
    pub fn take(&mut self, path: &Path, remarks: Remarks) {
        for (applies, text) in [
            (remarks.is_unindexed, "lines with no index were searched by what their text says"),
            (remarks.is_changed, "lines that no longer match their index were searched by what their text says"),
            (remarks.is_timeless, "lines that say no time were given that of the lines before them, or of the file"),
        ] {
            if applies {
                self.add(text, path);
            }
        }
        remarks.untold.into_iter().for_each(|(key, count)| *self.untold.entry(key).or_default() += count);
        match remarks.error {
            Some(error) if error.kind() == io::ErrorKind::NotFound => self.add("removed during the search", path),
            Some(error) => self.fail(path, &error),
            None => {}
        }
    }

    pub fn unlisted(&mut self, directory: &Path) {
        self.add("rotated files cannot be found without the right to list the directory", directory);
    }

    pub fn fail(&mut self, path: &Path, error: &io::Error) {
        self.has_failed = true;
        if self.said.insert(("", path.to_owned())) {
            self.errors.push(format!("cannot read {}: {error}", shown(path)));
        }
    }

    fn add(&mut self, text: &'static str, path: &Path) {
        if self.said.insert((text, path.to_owned())) {
            self.files.entry(text).or_default().insert(path.to_owned());
        }
    }

    pub fn say(&mut self) {
        for (text, files) in std::mem::take(&mut self.files) {
            let named = Vec::from_iter(files.iter().take(MAX_NAMED_FILES).map(|path| shown(path))).join(", ");
            match files.len().saturating_sub(MAX_NAMED_FILES) {
                0 => say(format_args!("{named}: {text}")),
                more => say(format_args!("{named} and {more} more: {text}")),
            }
        }
        for (key, count) in std::mem::take(&mut self.untold).into_iter().filter(|(key, _)| self.said_keys.insert(*key))
        {
            say(format_args!(
                "left out {} whose {} cannot be told without an index",
                counted(count, "line"),
                key.name()
            ));
        }
        self.errors.drain(..).for_each(say);
    }
}

/// A sender may have chosen part of a path.
fn shown(path: &Path) -> String {
    safe(path.as_os_str().as_bytes())
}
