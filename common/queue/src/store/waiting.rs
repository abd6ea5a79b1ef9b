//! Where lines wait for their log files: `state_dir/waiting/OUTPUT/NUMBER`, and the same below `run_dir/queues` for the
//! batch that an output has in hand when it must end while `state_dir` is full.
//!
//! From a stop to the next start, `state_dir/waiting.counts` is a JSON file of format `ringlogd waiting 1`, with the
//! number of lines for each output. So the loss of a whole file is counted too.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ringlog_sys::files::{FileIdentity, replace};

use super::{damage, json_file, make_dir, names_in};

/// The numbers of an output's waiting files, which say where they lie.
pub const IN_STATE_DIR: Range<u32> = 0..10_000;
pub const IN_RUN_DIR: Range<u32> = 10_000..20_000;
pub const COUNTS: &str = "waiting.counts";
const FORMAT: &str = "ringlogd waiting 1\n";

pub type Counts = BTreeMap<String, u64>;

pub struct WaitingStore {
    /// In `state_dir`, and in `run_dir`.
    directories: [Directory; 2],
}

struct Directory {
    path: PathBuf,
    numbers: Range<u32>,
    /// The one whose files the outputs know. A mount can hide it.
    held: RefCell<Option<File>>,
    /// It had files already when it was taken into use, which the outputs do not know.
    is_new: Cell<bool>,
}

pub fn directories(state_dir: &Path, run_dir: &Path) -> [PathBuf; 2] {
    [state_dir.join("waiting"), run_dir.join("queues/waiting")]
}

/// Each file in one of the [`directories`], as its output and number.
pub fn files_in(directory: &Path) -> io::Result<Vec<(String, u32)>> {
    let mut found = Vec::new();
    for output in names_in(directory)? {
        let numbers = names_in(&directory.join(&output))?.into_iter().flat_map(|name| name.parse());
        found.extend(numbers.map(|number| (output.clone(), number)));
    }
    Ok(found)
}

pub fn file(directory: &Path, output: &str, number: u32) -> PathBuf {
    directory.join(output).join(number.to_string())
}

impl WaitingStore {
    pub(super) fn new(state_dir: &Path, run_dir: &Path) -> Self {
        let [in_state_dir, in_run_dir] = directories(state_dir, run_dir);
        let directory = |(path, numbers)| Directory { path, numbers, held: None.into(), is_new: false.into() };
        WaitingStore { directories: [(in_state_dir, IN_STATE_DIR), (in_run_dir, IN_RUN_DIR)].map(directory) }
    }

    pub fn path(&self, output: &str, number: u32) -> Option<PathBuf> {
        let directory = self.directories.iter().find(|directory| directory.numbers.contains(&number))?;
        Some(file(&directory.in_use(), output, number))
    }

    pub fn files(&self) -> io::Result<Vec<(String, u32)>> {
        Ok([files_in(&self.directories[0].in_use())?, files_in(&self.directories[1].in_use())?].concat())
    }

    /// Whether a path has come to lead to another directory.
    pub fn has_moved(&self) -> bool {
        self.directories.iter().any(|directory| directory.is_hidden() || directory.is_new.get())
    }

    /// Goes over to the directories that are at the paths now. No output may be running.
    /// Returns the counts of the lines that an earlier run left there.
    pub fn follow_paths(&self) -> Counts {
        for directory in &self.directories {
            if directory.is_hidden()
                && let Err(error) = directory.take_files_from(&directory.in_use())
            {
                tracing::error!("cannot move the lines that wait to the new {}: {error}", directory.path.display());
            }
            directory.held.take();
            directory.in_use();
            directory.is_new.set(false);
        }
        self.take_counts()
    }

    /// Leaves all the files in `state_dir`. No output may be running.
    pub(super) fn close(&self, counts: &Counts) -> io::Result<()> {
        let [in_state_dir, in_run_dir] = &self.directories;
        let hidden = in_state_dir.is_hidden().then(|| in_state_dir.in_use());
        hidden.into_iter().chain([in_run_dir.in_use()]).try_for_each(|from| in_state_dir.take_files_from(&from))?;
        if !counts.is_empty() {
            // The files have their own counts, so this is missed only if one of them is lost too.
            let _ = json_file::write(FORMAT, counts, &in_state_dir.path.with_file_name(COUNTS));
        }
        Ok(())
    }

    fn take_counts(&self) -> Counts {
        let path = self.directories[0].path.with_file_name(COUNTS);
        match File::open(&path).and_then(|file| json_file::read(FORMAT, file)) {
            // Counts that stay would be untrue at the next start.
            Ok(counts) => return fs::remove_file(path).map_or(Counts::new(), |()| counts),
            Err(_) if path.symlink_metadata().is_err() => {}
            Err(error) => damage::set_aside(&path, format!("cannot be used: {error}")),
        }
        Counts::new()
    }
}

impl Directory {
    /// A path to the held directory. One that has been deleted is made again.
    fn in_use(&self) -> PathBuf {
        let mut held = self.held.borrow_mut();
        held.take_if(|directory| directory.metadata().is_ok_and(|directory| directory.nlink() == 0));
        if held.is_none() {
            // Whoever opens a file in it gets the same error.
            *held = make_dir(&self.path, 0o700).and_then(|()| File::open(&self.path)).ok();
            self.is_new.set(held.is_some() && files_in(&self.path).is_ok_and(|files| !files.is_empty()));
        }
        let hidden = held
            .as_ref()
            .filter(|held| FileIdentity::found(held.metadata()) != FileIdentity::found(self.path.metadata()));
        hidden.map_or_else(|| self.path.clone(), |held| format!("/proc/self/fd/{}", held.as_raw_fd()).into())
    }

    /// Whether there is another to go over to.
    fn is_hidden(&self) -> bool {
        self.in_use() != self.path && make_dir(&self.path, 0o700).is_ok()
    }

    /// Each gets a number that is free here. Their order is in the files themselves.
    fn take_files_from(&self, directory: &Path) -> io::Result<()> {
        for (output, number) in files_in(directory)? {
            let (from, draft) = (file(directory, &output, number), self.path.join(&output).join("new"));
            let free = self.numbers.clone().map(|number| file(&self.path, &output, number)).find(|to| !to.exists());
            make_dir(&self.path.join(&output), 0o700)?;
            replace(&free.ok_or(io::ErrorKind::QuotaExceeded)?, &draft, |mut copy| {
                io::copy(&mut File::open(&from)?, &mut copy).and_then(|_| copy.sync_data())
            })?;
            fs::remove_file(from)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_of_format_1_are_read() {
        let stored = ringlog_sys::mapping::parcel(b"ringlogd waiting 1\n19fbc761\n{\"out\":7}\n").unwrap();
        assert_eq!(json_file::read::<Counts>(FORMAT, stored.into()).unwrap(), [("out".to_owned(), 7)].into());
    }
}
