//! Finds and reads included files, and refuses loops and endless growth.

use std::path::{Path, PathBuf};

use glob::MatchOptions;

use super::origin::Origin;
use crate::Error;
use crate::config_file::ConfigFile;
use crate::written::Size;

const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 4096;
const MAX_TOTAL_BYTES: usize = 16 << 20;

pub(super) struct Includes {
    /// The files being read, outermost first.
    open: Vec<PathBuf>,
    files: usize,
    bytes: usize,
}

impl Includes {
    pub fn below(top: &ConfigFile) -> Self {
        Includes { open: vec![identity(&top.path)], files: 0, bytes: 0 }
    }

    /// Each call is followed by one to [`Self::leave`].
    pub fn enter(&mut self, path: &Path, origin: &Origin) -> Result<ConfigFile, Error> {
        let file = identity(path);
        if let Some(start) = self.open.iter().position(|open| *open == file) {
            let chain: Vec<_> = self.open[start..].iter().chain([&file]).map(|path| path.to_string_lossy()).collect();
            return Err(origin.refuse(format!("the includes form a loop: {}", chain.join(" → ")), "remove one of them"));
        }
        if self.open.len() > MAX_DEPTH {
            let fault = format!("includes nest more than {MAX_DEPTH} deep");
            return Err(origin.refuse(fault, "include the files from the top-level config"));
        }
        let source = ConfigFile::read(path).map_err(|error| origin.blame(error))?;
        (self.files, self.bytes) = (self.files + 1, self.bytes + source.text.len());
        if self.files > MAX_FILES || self.bytes > MAX_TOTAL_BYTES {
            let fault = format!("the includes come to more than {MAX_FILES} files or {}", Size(MAX_TOTAL_BYTES as u64));
            return Err(origin.refuse(fault, "look for files that are included many times"));
        }
        self.open.push(file);
        Ok(source)
    }

    pub fn leave(&mut self) {
        self.open.pop();
    }
}

fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The files that a glob or a folder stands for, sorted, without hidden ones. Only a glob may match nothing.
pub(super) fn expand(pattern: &str, optional: bool, origin: &Origin) -> Result<Vec<PathBuf>, Error> {
    let pattern = if Path::new(pattern).is_dir() { format!("{pattern}/*") } else { pattern.to_owned() };
    let unreadable =
        |why: String| origin.refuse(format!("cannot include {pattern}: {why}"), "correct or remove this line");
    if !pattern.contains(['*', '?', '[']) {
        return match std::fs::metadata(&pattern) {
            Ok(found) if found.is_file() => Ok(vec![pattern.into()]),
            Ok(_) => Err(unreadable("it is not a regular file".to_owned())),
            Err(error) if optional && error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(unreadable(error.to_string())),
        };
    }
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let matches = glob::glob_with(&pattern, options).map_err(|error| unreadable(error.msg.to_owned()))?;
    let files = matches.filter(|found| !found.as_ref().is_ok_and(|path| !path.is_file())).take(MAX_FILES + 1);
    files.map(|found| found.map_err(|error| unreadable(error.to_string()))).collect()
}
