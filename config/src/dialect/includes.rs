//! Finds and reads included files, and refuses loops and endless growth.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use nix::fcntl::OFlag;

use crate::config_file::{ConfigFile, Opener};
use crate::error::{Origin, Result};
use crate::written::Size;

const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 4096;
const MAX_TOTAL_BYTES: usize = 16 << 20;
/// How many names in directories all the globs may look at. A glob can multiply its work and match nothing.
const MAX_NAMES: usize = 100_000;
const MAX_PATTERN_BYTES: usize = 4095;
const WILDCARDS: [char; 3] = ['*', '?', '['];

pub(super) struct Includes {
    /// The files being read, outermost first.
    open: Vec<PathBuf>,
    files: usize,
    bytes: usize,
    names: usize,
    opener: Opener,
}

impl Includes {
    pub fn below(top: &ConfigFile, opener: &Opener) -> Self {
        Includes { open: vec![identity(&top.path)], files: 0, bytes: 0, names: 0, opener: opener.clone() }
    }

    /// Each call is followed by one to [`Self::leave`].
    pub fn enter(&mut self, path: &Path, origin: &Origin) -> Result<ConfigFile> {
        let file = identity(path);
        if let Some(start) = self.open.iter().position(|open| *open == file) {
            let chain: Vec<_> = self.open[start..].iter().chain([&file]).map(|path| path.to_string_lossy()).collect();
            return Err(origin.refuse(format!("the includes form a loop: {}", chain.join(" → ")), "remove one of them"));
        }
        let source = ConfigFile::read(path, &self.opener).map_err(|error| origin.blame(error))?;
        self.count(file, &source, origin).map(|()| source)
    }

    /// Likewise, for a text that is in no file.
    pub fn enter_text(&mut self, source: &ConfigFile, origin: &Origin) -> Result<()> {
        self.count(source.path.clone(), source, origin)
    }

    fn count(&mut self, file: PathBuf, source: &ConfigFile, origin: &Origin) -> Result<()> {
        if self.open.len() > MAX_DEPTH {
            let fault = format!("includes nest more than {MAX_DEPTH} deep");
            return Err(origin.refuse(fault, "include the files from the top-level config"));
        }
        (self.files, self.bytes) = (self.files + 1, self.bytes + source.text.len());
        if self.is_full() {
            let fault = format!("the includes come to more than {MAX_FILES} files or {}", Size(MAX_TOTAL_BYTES as u64));
            return Err(origin.refuse(fault, "look for files that are included many times"));
        }
        self.open.push(file);
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.files > MAX_FILES || self.bytes > MAX_TOTAL_BYTES
    }

    pub fn leave(&mut self) {
        self.open.pop();
    }

    /// The files that a glob or a directory stands for, sorted, without hidden ones. Only a glob may match nothing.
    pub fn expand(&mut self, pattern: &str, optional: bool, origin: &Origin) -> Result<Vec<PathBuf>> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(origin.refuse(format!("this path is longer than {MAX_PATTERN_BYTES} bytes"), "shorten it"));
        }
        let pattern =
            if self.is(Path::new(pattern), Metadata::is_dir) { format!("{pattern}/*") } else { pattern.to_owned() };
        let files = match self.opener.metadata(Path::new(&pattern), OFlag::empty()) {
            _ if pattern.contains(WILDCARDS) => self.glob(Path::new(&pattern)),
            Ok(found) if found.is_file() => Ok(vec![PathBuf::from(&pattern)]),
            Ok(_) => Err(io::Error::other("it is not a regular file")),
            Err(error) if optional && error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        };
        files.map_err(|why| origin.refuse(format!("cannot include {pattern}: {why}"), "correct or remove this line"))
    }

    fn glob(&mut self, pattern: &Path) -> io::Result<Vec<PathBuf>> {
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let mut found = vec![PathBuf::new()];
        for part in pattern.iter().map(|part| part.to_string_lossy()) {
            self.look_at(found.len())?;
            if !part.contains(WILDCARDS) {
                found.iter_mut().for_each(|path| path.push(&*part));
                continue;
            }
            let wanted = Pattern::new(&part).map_err(|error| io::Error::other(error.msg))?;
            let mut directories = std::mem::take(&mut found);
            while let Some(directory) = directories.pop() {
                // `**` stands for a directory and all those below it.
                found.extend((part == "**").then(|| directory.clone()));
                let listed = Path::new(".").join(&directory);
                let entries = self.is(&listed, Metadata::is_dir).then(|| self.opener.list(&listed)).transpose()?;
                for entry in entries.into_iter().flatten() {
                    self.look_at(1)?;
                    let entry = entry?;
                    let name = OsStr::from_bytes(entry.file_name().to_bytes());
                    if name != "." && name != ".." && wanted.matches_with(&name.to_string_lossy(), options) {
                        if part == "**" { &mut directories } else { &mut found }.push(directory.join(name));
                    }
                }
            }
        }
        found.retain(|path| self.is(path, Metadata::is_file));
        found.sort();
        Ok(found)
    }

    fn is(&self, path: &Path, kind: fn(&Metadata) -> bool) -> bool {
        self.opener.metadata(path, OFlag::empty()).is_ok_and(|found| kind(&found))
    }

    fn look_at(&mut self, names: usize) -> io::Result<()> {
        self.names += names;
        match self.names {
            ..=MAX_NAMES => Ok(()),
            _ => Err(io::Error::other(format!("the includes' globs go through more than {MAX_NAMES} names"))),
        }
    }
}

/// A path that cannot be resolved cannot be read either, which is then reported.
pub(super) fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
