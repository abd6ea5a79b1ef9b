//! The seal log and the chains of the indexes: what they say so far, and adding to them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::AsFd;
use std::path::Path;

use ringlog_index::names::{IndexId, LogId, SEAL_LOG, SEAL_LOG_KEY, parsed_names};
use ringlog_index::seal::{Event, Record, Seal, Word, Writer, hash_of};
use ringlog_index::{Blocks, Extent, Header};
use ringlog_plan::{Output, Retention};
use ringlog_sys::clock;
use ringlog_sys::directory::Directory;

use super::unsealed::Unsealed;

/// Past this many files, one flush of their whole file system is faster.
const MAX_SINGLE_SYNCS: usize = 16;
/// How often the seal log says that a file still grows, in microseconds. An intruder can make it seem older by this.
const GROWTH_INTERVAL: u64 = 24 * 3600 * 1_000_000;
const EVENTS_IN_A_RECORD: usize = 1000;

pub struct SealLog {
    chains: Directory,
    keys: Directory,
    file: File,
    key: File,
    writer: Writer,
    pub run: u64,
    /// Those that it names, until they are removed.
    known: BTreeMap<IndexId, Known>,
    /// Others that will never be sealed.
    passed: HashSet<IndexId>,
    unindexed: HashSet<LogId>,
    /// Those that are yet to be written.
    events: Vec<Event>,
}

pub struct Known {
    pub header: Header,
    pub extent: Extent,
    pub is_closed: bool,
    /// Once it has been read, with whether its last seal covers the end of the index.
    chain: Option<(Writer, bool)>,
    /// When the seal log last named it, and how much of it was sealed then.
    named: (i64, u64),
}

impl SealLog {
    /// Continues the latest chain, or starts another if its key does not fit.
    pub fn open(all_chains: &Directory, keys: &Directory, run: u64, state_dir: &Path) -> io::Result<Self> {
        let (key, mut known) = (keys.create(SEAL_LOG_KEY)?, BTreeMap::new());
        let mut number: u64 = parsed_names(all_chains, "")?.pop().unwrap_or(1);
        let (chains, file, writer) = loop {
            let chains = all_chains.make(&number.to_string())?;
            let file = chains.create(SEAL_LOG)?;
            if file.metadata()?.len() == 0 && chains.names()?.len() == 1 {
                let writer = Writer::create(&file, &key)?;
                flush(&[&key, &file, keys.file(), chains.file(), all_chains.file()])?;
                tracing::warn!(
                    "sealing starts with the public key {}, which `ringlogctl seal-key` prints from {}/seal; keep a \
                     copy of it on another machine, since whoever breaks in here can replace both the seals and the key",
                    writer.first_key,
                    state_dir.display()
                );
                break (chains, file, writer);
            }
            match Writer::resume(&file, &key, |body| replay(&mut known, body)) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    tracing::error!(
                        "the seal log cannot be continued, since {error}; it is kept, and a new one starts"
                    );
                    (number, known) = (number + 1, BTreeMap::new());
                }
                resumed => break (chains, file, resumed?),
            }
        };
        let (keys, (passed, unindexed, events)) = (keys.as_fd().try_clone_to_owned()?.into(), Default::default());
        Ok(SealLog { chains, keys, file, key, writer, run, known, passed, unindexed, events })
    }

    pub fn head(&self) -> Word {
        self.writer.head()
    }

    pub fn note(&mut self, event: Event) {
        self.events.push(event);
    }

    pub fn note_unindexed(&mut self, log: LogId) {
        if self.unindexed.insert(log) {
            self.note(Event::Unindexed { log });
        }
    }

    pub fn warn_of_shorter_retention(&self, outputs: &[Output]) {
        let mut sealed: HashMap<&str, Retention> = HashMap::new();
        self.known.values().for_each(|known| sealed.extend(known.header.seal.map(|it| (&*known.header.output, it))));
        for (name, now) in outputs.iter().filter_map(|output| Some((&output.name, output.file()?.seal?))) {
            if sealed.get(&**name).is_some_and(|before| now.is_shorter_than(before)) {
                tracing::warn!(
                    "output {name}: its retention is shorter than was sealed, so `ringlogctl verify` will report the \
                     files that are pruned early; `--removed-before` accepts them"
                );
            }
        }
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn logs(&self) -> impl Iterator<Item = LogId> {
        self.known.keys().map(|index| index.log)
    }

    pub fn known_of(&self, log: LogId) -> impl DoubleEndedIterator<Item = (&IndexId, &Known)> {
        self.known.range(all_of(log))
    }

    pub fn knows(&self, index: IndexId) -> bool {
        self.known.contains_key(&index)
    }

    pub fn may_need_seals(&self, index: IndexId) -> bool {
        !self.passed.contains(&index) && self.known.get(&index).is_none_or(|known| !known.is_closed)
    }

    /// Closes the chains of a log's indexes that are lost.
    pub fn close_all_but(&mut self, log: LogId, present: &[IndexId]) {
        let open = self.known_of(log).filter(|(index, known)| !known.is_closed && !present.contains(index));
        Vec::from_iter(open.map(|(&index, _)| index)).into_iter().for_each(|index| self.give_up(index));
    }

    /// Nothing more of the index is sealed.
    pub fn give_up(&mut self, index: IndexId) {
        match self.known.get_mut(&index) {
            Some(known) => {
                (known.is_closed, known.chain) = (true, None);
                self.events.push(Event::Closed { index, extent: known.extent });
            }
            None => _ = self.passed.insert(index),
        }
    }

    /// How much of an index is sealed, and whether that is all of it. None if its chain cannot be continued.
    pub fn sealed_part(&mut self, index: IndexId, file: &File, first_block: u64) -> io::Result<Option<(Extent, bool)>> {
        let Some(known) = self.known.get_mut(&index) else { return Ok(Some((Extent::default(), false))) };
        if known.chain.is_none() {
            let mut sealed = 0;
            let resumed = self.chains.update(&index.seal_name()).and_then(|chain| {
                let each = |body: &[u8]| sealed = Seal::parse(body).map_or(sealed, |seal| seal.index_bytes.get());
                Writer::resume(&chain, &self.keys.update(&index.key_name())?, each)
            });
            let writer = match resumed {
                Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::NotFound) => {
                    tracing::error!(
                        "the seals of {} cannot be continued: {error}",
                        known.header.path.as_path().display()
                    );
                    return Ok(None);
                }
                resumed => resumed?,
            };
            let (mut extent, mut is_ended) = (Extent::default(), false);
            for block in Blocks::after(file, first_block).take_while(|it| !matches!(it, Ok(it) if it.end() > sealed)) {
                extent.add(block.as_ref().map_err(io::Error::kind)?);
                is_ended = block?.is_end();
            }
            (known.extent, known.chain) = (Extent { index_bytes: sealed, ..extent }, Some((writer, is_ended)));
        }
        let is_whole = file.metadata()?.len() >= known.extent.index_bytes;
        Ok(known.chain.as_ref().filter(|_| is_whole).map(|&(_, is_ended)| (known.extent, is_ended)))
    }

    /// Signs the work and the events, and erases the keys that did so. With `names_all`, the head then stands for all
    /// that is sealed. A failure with one log does not stop the rest.
    pub fn commit(&mut self, indexes: &Directory, work: &[Unsealed], names_all: bool) -> io::Result<()> {
        // The seal log names the indexes of a log in their order, so after a failure the rest of those wait.
        let mut failures: Vec<(IndexId, io::Error)> = Vec::new();
        let mut each = |seal_log: &mut Self, step: &dyn Fn(&mut Self, &Unsealed) -> io::Result<Vec<File>>| {
            for found in work {
                if failures.iter().any(|(failed, _)| failed.log == found.index.log && *failed <= found.index) {
                    continue;
                }
                let flushed = step(seal_log, found).and_then(|files| match work.len() {
                    ..=MAX_SINGLE_SYNCS => flush(&Vec::from_iter(&files)),
                    _ => Ok(()),
                });
                failures.extend(flushed.err().map(|error| (found.index, error)));
            }
            if work.len() > MAX_SINGLE_SYNCS { nix::unistd::syncfs(&seal_log.file) } else { Ok(()) }
        };
        let open = |found: &Unsealed| indexes.enter(&found.index.log.to_string())?.read(&found.index.index_name());
        each(self, &|_, found| Ok(vec![open(found)?]))?;
        each(self, &|seal_log, found| seal_log.seal(found, &open(found)?))?;
        each(self, &|seal_log, found| seal_log.erase_used_keys(found.index))?;
        self.note_growth(work, names_all);
        self.write_events()?;
        failures.pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Forgets a closed index whose file is gone. Returns whether it could.
    pub fn remove(&mut self, index: IndexId, remove_index: impl FnOnce() -> io::Result<()>) -> io::Result<bool> {
        // Without the event that closed it, nothing would be left to say what it was.
        if self.has_unwritten_closing(index) || self.may_need_seals(index) && self.knows(index) {
            return Ok(false);
        }
        remove_index()?;
        self.chains.remove(&index.seal_name())?;
        self.keys.remove(&index.key_name())?;
        self.passed.remove(&index);
        self.events.extend(self.known.remove(&index).map(|_| Event::Removed { index }));
        Ok(true)
    }

    fn has_unwritten_closing(&self, closed: IndexId) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Closed { index, .. } if *index == closed))
    }

    /// Returns the files that it changed.
    fn seal(&mut self, found: &Unsealed, file: &File) -> io::Result<Vec<File>> {
        let (index, mut changed) = (found.index, Vec::new());
        if !self.knows(index) {
            self.chains.remove(&index.seal_name())?;
        }
        let (chain, key) = (self.chains.create(&index.seal_name())?, self.keys.create(&index.key_name())?);
        if !self.knows(index) {
            let writer = Writer::create(&chain, &key)?;
            self.events.push(Event::Opened {
                index,
                header: found.header.clone(),
                key: writer.first_key,
                older_files: found.older_files,
            });
            let known = Known { chain: Some((writer, false)), ..Known::new(found.header.clone(), clock::now()) };
            self.known.insert(index, known);
            changed = vec![key.try_clone()?, self.keys.file().try_clone()?, self.chains.file().try_clone()?];
        }
        let Some(Known { extent: sealed, chain: Some((writer, is_ended)), .. }) = self.known.get_mut(&index) else {
            return Ok(changed);
        };
        for &(extent, is_late) in &found.parts {
            let hash = hash_of(file, sealed.index_bytes..extent.index_bytes)?;
            let (index_bytes, time) = (extent.index_bytes.into(), clock::now().into());
            if let Err(error) =
                writer.append(&chain, &key, Seal { index_bytes, time, is_late: is_late.into(), hash }.bytes())
            {
                self.known.entry(index).and_modify(|known| known.chain = None);
                return Err(error);
            }
            *sealed = extent;
        }
        *is_ended = found.is_ended;
        Ok(changed.into_iter().chain([chain]).collect())
    }

    fn erase_used_keys(&mut self, index: IndexId) -> io::Result<Vec<File>> {
        let Some(Known { chain: Some((writer, is_ended)), .. }) = self.known.get_mut(&index) else {
            return Ok(Vec::new());
        };
        let (key, is_ended) = (self.keys.update(&index.key_name())?, *is_ended);
        writer.erase_used_keys(&key)?;
        if is_ended {
            self.give_up(index);
        }
        Ok(vec![key])
    }

    pub fn note_growth(&mut self, work: &[Unsealed], names_all: bool) {
        let now = clock::now();
        let indexes = if names_all { self.known.keys().copied().collect() } else { Vec::new() };
        for index in indexes.into_iter().chain(work.iter().map(|found| found.index)) {
            let Some(known @ Known { is_closed: false, .. }) = self.known.get_mut(&index) else { continue };
            let (named_at, named_bytes) = known.named;
            let is_due = names_all || named_bytes == 0 || now.abs_diff(named_at) >= GROWTH_INTERVAL;
            if is_due && known.extent.index_bytes > named_bytes {
                known.named = (now, known.extent.index_bytes);
                self.events.push(Event::Grown { index, extent: known.extent });
            }
        }
    }

    fn write_events(&mut self) -> io::Result<()> {
        while self.has_events() {
            let events = self.events.iter().take(EVENTS_IN_A_RECORD).cloned().collect();
            let record = Record { time: clock::now(), run: self.run, events };
            self.writer.append(&self.file, &self.key, &serde_json::to_vec(&record)?)?;
            self.events.drain(..record.events.len());
            self.file.sync_data()?;
            self.writer.erase_used_keys(&self.key)?;
            self.key.sync_data()?;
            for event in record.events {
                let Event::Closed { index, .. } = event else { continue };
                // It need not be overwritten, since no seal past the closing counts.
                self.keys.remove(&index.key_name())?;
            }
        }
        Ok(())
    }
}

impl Known {
    fn new(header: Header, time: i64) -> Self {
        Known { header, extent: Extent::default(), is_closed: false, chain: None, named: (time, 0) }
    }
}

/// A record that cannot be read is for `verify` to report.
fn replay(all: &mut BTreeMap<IndexId, Known>, body: &[u8]) {
    let Ok(Record { time, events, .. }) = serde_json::from_slice(body) else { return };
    for event in events {
        match event {
            Event::Opened { index, header, .. } => _ = all.insert(index, Known::new(header, time)),
            Event::Grown { index, extent } | Event::Closed { index, extent }
                if let Some(known) = all.get_mut(&index) =>
            {
                (known.extent, known.named) = (extent, (time, extent.index_bytes));
                known.is_closed = matches!(event, Event::Closed { .. });
            }
            Event::Removed { index } => _ = all.remove(&index),
            _ => {}
        }
    }
}

fn all_of(log: LogId) -> RangeInclusive<IndexId> {
    IndexId { log, number: 0 }..=IndexId { log, number: u64::MAX }
}

fn flush(files: &[&File]) -> io::Result<()> {
    files.iter().try_for_each(|file| file.sync_all())
}
