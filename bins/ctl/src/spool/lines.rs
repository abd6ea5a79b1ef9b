//! Lines that wait in `state_dir` for a file that cannot be written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ringlog_queue::store::waiting;
use ringlog_queue::waiting::file::{each_waiting, waiting_since};

use super::store::Store;
use crate::text::safe;

/// Those of one output.
pub struct WaitingLines<'a> {
    pub store: &'a Store,
    pub output: String,
    /// Oldest first.
    pub files: Vec<PathBuf>,
    pub bytes: u64,
    /// Seconds since the epoch.
    pub since: Option<i64>,
}

impl<'a> WaitingLines<'a> {
    pub fn all(stores: &'a [Store]) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for store in stores {
            let mut paths: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
            for directory in waiting::directories(&store.state_dir, &store.run_dir) {
                for (output, number) in waiting::files_in(&directory).context("cannot look for lines that wait")? {
                    let path = waiting::file(&directory, &output, number);
                    paths.entry(output).or_default().push(path);
                }
            }
            for (output, paths) in paths {
                let look = |path: PathBuf| {
                    // One that has just been delivered is gone.
                    let file = File::open(&path).ok()?;
                    Some((waiting_since(&file), file.metadata().ok()?.len(), path))
                };
                let mut files: Vec<_> = paths.into_iter().filter_map(look).collect();
                files.sort();
                let (since, bytes) = (files.iter().find_map(|file| file.0), files.iter().map(|file| file.1).sum());
                let (since, files) =
                    (since.map(|micros| micros / 1_000_000), files.into_iter().map(|file| file.2).collect());
                found.push(WaitingLines { store, output, files, bytes, since });
            }
        }
        Ok(found)
    }

    /// They were formatted for their file already.
    pub fn print(&self, out: &mut impl Write) -> Result<()> {
        self.each_line(|line| writeln!(out, "{}", safe(line)))
    }

    pub fn count(&self) -> Result<u64> {
        let mut count = 0;
        self.each_line(|_| {
            count += 1;
            Ok(())
        })?;
        Ok(count)
    }

    fn each_line(&self, mut each: impl FnMut(&[u8]) -> io::Result<()>) -> Result<()> {
        for path in &self.files {
            let file = match File::open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                other => other.with_context(|| format!("cannot read {}", path.display()))?,
            };
            each_waiting(&file, |text| {
                text.split_inclusive(|&byte| byte == b'\n').try_for_each(|line| each(line.trim_ascii_end()))
            })?;
        }
        Ok(())
    }
}
