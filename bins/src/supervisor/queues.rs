//! The files of queues, landings and journals, which outlive the processes that use them.
//!
//! A queue is named `GENERATION+PRODUCER+TARGET+SHAPE`. Its ring and cursor are in `run_dir/queues`, and its spool
//! is `state_dir/spool/PRODUCER/NAME`. When a config changes its producer or shape, it gets a successor of a later
//! generation, and the consumer inherits the old one until that is drained.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ringlog_config::plan::{ProcessId, Queue, Settings};
use ringlog_queue::spool::{Folder, survey};
use ringlog_queue::{Bell, Fill, QueueFiles};
use ringlog_sys::mapping::allocate;

use super::backlog;
pub use super::backlog::{NAME as BACKLOG, prune as prune_backlog, read as read_backlog};

/// For a spool whose ring was lost with `run_dir`: nothing will be written to it.
pub const EMPTY_RING_BYTES: u64 = 4096;

pub struct QueueStore {
    folder: PathBuf,
    state_dir: PathBuf,
    /// Oldest first.
    queues: BTreeMap<String, StoredQueue>,
}

pub struct StoredQueue {
    pub name: QueueName,
    folder: PathBuf,
    files: QueueFiles,
    pub data_bell: Bell,
    pub room_bell: Bell,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueueName {
    generation: u64,
    pub producer: String,
    pub target: String,
    shape: String,
}

impl QueueName {
    pub fn parse(text: &str) -> Option<Self> {
        let [generation, producer, target, shape] = text.split('+').collect::<Vec<_>>().try_into().ok()?;
        Some(QueueName {
            generation: generation.parse().ok()?,
            producer: producer.into(),
            target: target.into(),
            shape: shape.into(),
        })
    }

    pub fn spool_path(&self, state_dir: &Path) -> PathBuf {
        state_dir.join("spool").join(&self.producer).join(self.to_string())
    }
}

impl std::fmt::Display for QueueName {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:08}+{}+{}+{}", self.generation, self.producer, self.target, self.shape)
    }
}

impl StoredQueue {
    pub fn fill(&self) -> Fill {
        self.files.fill().unwrap_or_default()
    }

    /// Its files have been deleted, moved or mounted over, and can be reached only while they are open.
    fn is_unlinked(&self) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let is_at = |part, file: &File| {
            let found = self.folder.join(format!("{}.{part}", self.name)).metadata();
            found.map(identity).ok() == file.metadata().map(identity).ok()
        };
        !(is_at("ring", &self.files.ring) && is_at("cursor", &self.files.cursor))
    }
}

impl QueueStore {
    /// Finds every queue that an earlier run left, in either folder.
    pub fn open(settings: &Settings) -> Result<Self> {
        let folder = settings.run_dir.join("queues");
        let mut store = QueueStore { folder, state_dir: settings.state_dir.clone(), queues: BTreeMap::new() };
        make_folder(&store.folder, 0o700).with_context(|| format!("cannot create {}", store.folder.display()))?;
        backlog::restore(&store.state_dir, &store.folder)?;
        let rings =
            names_in(&store.folder).into_iter().filter_map(|name| name.strip_suffix(".ring").map(str::to_owned));
        let found: BTreeSet<String> =
            rings.chain(spools_in(&store.state_dir).iter().map(QueueName::to_string)).collect();
        for name in found.iter().filter_map(|name| QueueName::parse(name)) {
            store.load(name.clone(), EMPTY_RING_BYTES).with_context(|| {
                format!(
                    "cannot open queue {name} in {}; move its files away to start without it",
                    store.folder.display()
                )
            })?;
        }
        Ok(store)
    }

    /// The name of the stored queue that serves `queue`, which is created if none fits.
    ///
    /// A pool of another size shares out the senders in another way. Its queues must then be new ones, so that
    /// the old ones are drained first and no sender overtakes itself.
    pub fn provide(&mut self, queue: &Queue, producers_in_pool: usize) -> Result<String> {
        let pool = if producers_in_pool > 1 { format!(" /{producers_in_pool}") } else { String::new() };
        let shape = format!("{} {}{pool}", queue.ring_bytes, queue.inputs.join(" "));
        let shape = format!("{:08x}", crc32fast::hash(shape.as_bytes()));
        let generation = self.queues.values().map(|stored| stored.name.generation + 1).max().unwrap_or(1);
        let name = QueueName { generation, producer: queue.producer.to_string(), target: queue.target(), shape };
        let same_ends =
            |stored: &&StoredQueue| (&stored.name.producer, &stored.name.target) == (&name.producer, &name.target);
        let latest = self.queues.values().rfind(same_ends).filter(|stored| !stored.is_unlinked());
        if let Some(fits) =
            latest.filter(|stored| stored.name.shape == name.shape && stored.fill().capacity == queue.ring_bytes)
        {
            return Ok(fits.name.to_string());
        }
        self.load(name.clone(), queue.ring_bytes).inspect_err(|_| self.remove_files(&name)).with_context(|| {
            format!("cannot create a ring of {} bytes in {}", queue.ring_bytes, self.folder.display())
        })?;
        Ok(name.to_string())
    }

    pub fn get(&self, name: &str) -> Option<&StoredQueue> {
        self.queues.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &StoredQueue)> {
        self.queues.iter()
    }

    /// Opens a queue's `ring` or `cursor` anew, so that its lock goes with the process that gets it.
    pub fn open_part(&self, name: &str, part: &str, write: bool) -> io::Result<File> {
        let open = |path: PathBuf| File::options().read(true).write(write).open(path);
        match self.get(name).filter(|stored| stored.is_unlinked()) {
            Some(StoredQueue { files, .. }) => {
                let held = if part == "ring" { &files.ring } else { &files.cursor };
                open(format!("/proc/self/fd/{}", held.as_raw_fd()).into())
            }
            None => open(self.folder.join(format!("{name}.{part}"))),
        }
    }

    /// Returns whether it was gone.
    pub fn restore_folder(&self) -> io::Result<bool> {
        let is_gone = !self.folder.is_dir();
        make_folder(&self.folder, 0o700).map(|()| is_gone)
    }

    /// Copies deleted queues back into the folder. No child may be using them.
    fn restore_unlinked(&self) -> io::Result<()> {
        self.restore_folder()?;
        for (name, _) in self.queues.iter().filter(|(_, stored)| stored.is_unlinked()) {
            for part in ["ring", "cursor"] {
                let mut held = self.open_part(name, part, false)?;
                io::copy(&mut held, &mut create(&self.folder.join(format!("{name}.{part}")))?)?;
            }
        }
        Ok(())
    }

    pub fn spool_path(&self, name: &str) -> Option<PathBuf> {
        Some(self.queues.get(name)?.name.spool_path(&self.state_dir))
    }

    /// Only descriptors lead to a spool's folder, so its mode need not tell one child from another.
    pub fn open_spool(&self, name: &str) -> io::Result<File> {
        let path = self.spool_path(name).ok_or(io::ErrorKind::NotFound)?;
        make_folder(path.parent().unwrap_or(&path), 0o700)?;
        make_folder(&path, 0o777)?;
        File::open(path)
    }

    /// A process's landing or journal. One of another size is from another config, and is started afresh.
    pub fn open_scratch(&self, name: &str, size: u64) -> io::Result<File> {
        let path = self.folder.join(name);
        if fs::metadata(&path).is_ok_and(|metadata| metadata.len() != size) {
            fs::remove_file(&path)?;
        }
        let file = create(&path)?;
        if file.metadata()?.len() == 0 {
            allocate(&file, size)?;
        }
        Ok(file)
    }

    pub fn remove_scratch_except(&self, in_use: impl Fn(&str) -> bool) {
        let is_scratch = |name: &&String| name.ends_with(".landing") || name.ends_with(".journal");
        for name in names_in(&self.folder).iter().filter(is_scratch).filter(|name| !in_use(name)) {
            let _ = fs::remove_file(self.folder.join(name));
        }
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(stored) = self.queues.remove(name) {
            self.remove_files(&stored.name);
        }
    }

    /// Ends a run: whatever is undelivered goes to `state_dir`, since a reboot empties `run_dir`.
    /// `interrupted` says that a child was killed, so a landing or a journal may hold something too.
    pub fn close(&mut self, interrupted: bool) -> Result<()> {
        self.restore_unlinked().with_context(|| format!("cannot restore {}", self.folder.display()))?;
        // The daemon's own last words always come too late for this run, and are no news.
        let own = ProcessId::supervisor().to_string();
        let of_senders = self.queues.values().filter(|stored| stored.name.producer != own);
        let waiting: u64 = of_senders.map(StoredQueue::fill).map(|fill| fill.ring_bytes + fill.spool_bytes).sum();
        if interrupted || self.queues.values().any(|stored| !stored.fill().is_empty()) {
            backlog::save(&self.folder, &self.state_dir).with_context(|| {
                format!("cannot save the backlog in {}; it stays in run_dir until a reboot", self.state_dir.display())
            })?;
            if waiting > 0 {
                tracing::info!("kept {waiting} undelivered bytes in {} for the next start", self.state_dir.display());
            }
        } else {
            std::mem::take(&mut self.queues).values().for_each(|stored| self.remove_files(&stored.name));
        }
        Ok(fs::remove_dir_all(&self.folder)?)
    }

    fn load(&mut self, name: QueueName, ring_bytes: u64) -> io::Result<()> {
        let part = |part| create(&self.folder.join(format!("{name}.{part}")));
        let files = QueueFiles { cursor: part("cursor")?, ring: part("ring")? };
        let spooled = match File::open(name.spool_path(&self.state_dir)) {
            Ok(folder) => survey(&Folder(folder.into()), &name.to_string())?,
            Err(_) => 0..0,
        };
        if !files.is_formatted()? {
            if !spooled.is_empty() {
                tracing::warn!(
                    "queue {name} lost its ring with run_dir; its spool is delivered, and its start may be repeated"
                );
            }
            files.format(ring_bytes, spooled.clone())?;
        } else if spooled.end > files.fill()?.published + 1 {
            // The ring is older than the spool, which a power cut can do to a run_dir on disk.
            files.publish_up_to(spooled.end)?;
        }
        self.queues.insert(
            name.to_string(),
            StoredQueue { name, folder: self.folder.clone(), files, data_bell: Bell::new()?, room_bell: Bell::new()? },
        );
        Ok(())
    }

    fn remove_files(&self, name: &QueueName) {
        let spool = name.spool_path(&self.state_dir);
        // A segment that was set aside stays, and its folder with it.
        for segment in names_in(&spool).iter().filter(|name| name.ends_with(".spool")) {
            let _ = fs::remove_file(spool.join(segment));
        }
        let _ = fs::remove_dir(&spool);
        for part in ["ring", "cursor"] {
            let _ = fs::remove_file(self.folder.join(format!("{name}.{part}")));
        }
    }
}

/// Every queue that has a spool's folder.
pub fn spools_in(state_dir: &Path) -> Vec<QueueName> {
    let root = state_dir.join("spool");
    names_in(&root)
        .iter()
        .flat_map(|producer| names_in(&root.join(producer)))
        .filter_map(|name| QueueName::parse(&name))
        .collect()
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

pub(super) fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path)
}

/// Opens a private file for reading and writing, creating it if need be.
pub(super) fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}
