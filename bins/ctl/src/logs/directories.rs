//! The names of the rotated files in directories that may be changing.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use ringlog_ipc::FileIdentity;
use ringlog_ipc::rotation::{Age, Form, split_rotated_name};

const ADDED: AddWatchFlags = AddWatchFlags::IN_CREATE.union(AddWatchFlags::IN_MOVED_TO);
const REMOVED: AddWatchFlags = AddWatchFlags::IN_DELETE.union(AddWatchFlags::IN_MOVED_FROM);
/// File systems' clocks are coarse, so a directory that changed just now may change again and keep its time.
const RECENT: Duration = Duration::from_secs(2);

/// A directory that changes is watched, since thousands of logs cannot each list it again.
#[derive(Default)]
pub struct Directories {
    listings: HashMap<FileIdentity, Listing>,
    inotify: Option<Inotify>,
    watches: HashMap<WatchDescriptor, FileIdentity>,
    /// Counts listings and events.
    version: u64,
}

#[derive(Default)]
struct Listing {
    modified: Option<SystemTime>,
    /// An event has come. None does for what another host changes on a network file system.
    is_followed: bool,
    version: u64,
    logs: HashMap<OsString, Rotated>,
}

/// Those of one log, oldest first. Two are equal only if no file was renamed in between.
#[derive(Clone, Default, PartialEq)]
pub struct Rotated {
    pub names: BTreeSet<(Age, OsString)>,
    version: u64,
}

impl Directories {
    pub fn rotated(&mut self, directory: &Path, live: &OsStr) -> Rotated {
        let Ok(found) = fs::metadata(directory) else { return Rotated::default() };
        let (identity, modified) = (FileIdentity::of(&found), found.modified().ok());
        let has_changed = self.listings.get(&identity).is_some_and(|listing| listing.modified != modified);
        if has_changed {
            // This waits for a rename that is under way, and so for its event.
            let _ = fs::read_dir(directory).map(|mut entries| entries.next());
        }
        self.take_events();
        if self.listings.get(&identity).is_none_or(|listing| has_changed && !listing.is_followed) {
            if has_changed || modified.is_some_and(|time| time.elapsed().unwrap_or_default() < RECENT) {
                self.watch(directory, identity);
            }
            self.version += 1;
            let mut listing = Listing { version: self.version, ..Listing::default() };
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            entries.for_each(|entry| listing.note(entry.file_name(), true, self.version));
            self.listings.insert(identity, listing);
        }
        let listing = self.listings.entry(identity).or_default();
        listing.modified = modified;
        listing.logs.get(live).cloned().unwrap_or(Rotated { version: listing.version, ..Rotated::default() })
    }

    pub fn forget(&mut self, directory: &Path) {
        fs::metadata(directory).into_iter().for_each(|found| _ = self.listings.remove(&FileIdentity::of(&found)));
    }

    /// Past the kernel's limits on watches, the directory is listed again after each change.
    fn watch(&mut self, directory: &Path, identity: FileIdentity) {
        self.inotify = self.inotify.take().or_else(|| Inotify::init(InitFlags::IN_NONBLOCK).ok());
        let watch = self.inotify.as_ref().and_then(|inotify| inotify.add_watch(directory, ADDED | REMOVED).ok());
        self.watches.extend(watch.map(|watch| (watch, identity)));
    }

    fn take_events(&mut self) {
        for event in std::iter::from_fn(|| self.inotify.as_ref()?.read_events().ok()).flatten() {
            self.version += 1;
            match (self.watches.get(&event.wd).and_then(|identity| self.listings.get_mut(identity)), event.name) {
                (Some(listing), Some(name)) => {
                    listing.is_followed = true;
                    listing.note(name, event.mask.intersects(ADDED), self.version);
                }
                // Events were lost, or a directory has gone.
                (_, None) => self.listings.clear(),
                (None, _) => {}
            }
        }
    }
}

impl Listing {
    fn note(&mut self, name: OsString, exists: bool, version: u64) {
        let is_draft = name.as_bytes().ends_with(Form::Draft.suffix().as_bytes());
        let Some((live, age)) = split_rotated_name(name.as_bytes()).filter(|_| !is_draft) else { return };
        let rotated = self.logs.entry(OsStr::from_bytes(live).to_owned()).or_default();
        rotated.version = version;
        _ = if exists { rotated.names.insert((age, name)) } else { rotated.names.remove(&(age, name)) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changing_directory_is_followed_and_not_listed_again() {
        let (directory, mut directories) = (tempfile::tempdir().unwrap(), Directories::default());
        let (path, mut second) = (|name: &str| directory.path().join(name), 0);
        // The file system's own clock may not move between two changes.
        let mut look = |live: &str| {
            second += 1;
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            fs::File::open(directory.path()).unwrap().set_modified(time).unwrap();
            directories.rotated(directory.path(), live.as_ref())
        };
        let names = |rotated: &Rotated| Vec::from_iter(rotated.names.iter().map(|(_, name)| name.clone()));
        ["a.1", "b.1", "b"].iter().for_each(|name| fs::write(path(name), "").unwrap());
        look("a");
        let untouched = look("a");
        fs::write(path("other"), "").unwrap();
        let before = look("b");
        fs::rename(path("b"), path("b.1")).unwrap();
        let replaced = look("b");
        assert!(replaced != before && replaced.names == before.names);
        fs::rename(path("b.1"), path("b.2.gz")).unwrap();
        fs::write(path("b.1"), "").unwrap();
        assert_eq!(names(&look("b")), ["b.2.gz", "b.1"]);
        assert!(look("a") == untouched);

        // More events than the kernel keeps.
        let most: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
        for _ in 0..most.min(1 << 16) / 2 {
            fs::rename(path("other"), path("again")).and(fs::rename(path("again"), path("other"))).unwrap();
        }
        fs::remove_file(path("b.2.gz")).unwrap();
        assert_eq!(names(&look("b")), ["b.1"]);
    }
}
