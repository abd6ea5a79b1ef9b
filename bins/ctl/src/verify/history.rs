//! The seal log, as far as its signatures hold: which indexes there have been, and how each run of the daemon ended.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ringlog_index::names::{IndexId, LogId, SEAL_LOG, parsed_names};
use ringlog_index::seal::{Event, Reader, Record, Step, Word};
use ringlog_index::{Extent, Header};
use ringlog_ipc::index::Store;
use ringlog_sys::directory::Directory;
use ringlog_sys::files::unless_missing;

use super::report::{Report, Verdict, time};

/// Housekeeping that starts later than this, in microseconds, may have missed lines that have no index. The clock thus
/// decides only between "changed" and "cannot tell".
const MAX_START_DELAY: u64 = 2_000_000;

/// The seal logs of a `state_dir`, oldest first, each in its directory with its first key.
pub struct Chains(Vec<(PathBuf, Directory, io::Result<Word>)>);

pub struct History {
    pub directory: Directory,
    /// In the order in which they were opened.
    pub entries: Vec<Entry>,
    runs: Vec<Run>,
    /// The latest time that any record claims.
    pub latest_time: i64,
    /// A later seal log has taken over, which this key says nothing of.
    pub is_superseded: bool,
}

/// What the seal log says of one index.
pub struct Entry {
    pub id: IndexId,
    pub header: Header,
    pub key: Word,
    /// In which it was opened.
    pub run: u64,
    /// For the first of a path: how many rotated files that had by then.
    pub older_files: Option<usize>,
    /// As it last grew, and as it was closed. An intruder can still write the second.
    pub grown: Extent,
    pub closed: Option<Extent>,
    pub removed_at: Option<i64>,
}

#[derive(Default)]
struct Run {
    id: u64,
    /// Those that were sealed throughout. None before its first start.
    outputs: Option<HashSet<String>>,
    /// Since when housekeeping has been due to start.
    awaited_since: Option<i64>,
    has_break: bool,
    unindexed: HashSet<LogId>,
    is_stopped: bool,
}

pub fn no_seal_log(state_dir: &Path) -> String {
    format!("{} has no seal log; the daemon starts one once an output has `seal: true`", state_dir.display())
}

impl Chains {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let path = Store::Chains.path(state_dir);
        let list = || -> io::Result<_> {
            let all = Directory::locate(&path)?;
            let open = |number: u64| {
                let directory = all.enter(&number.to_string())?;
                let key = directory.read(SEAL_LOG).and_then(|file| Ok(Reader::new(&file)?.first_key));
                Ok((path.join(number.to_string()).join(SEAL_LOG), directory, key))
            };
            let is_other_file =
                |opened: &io::Result<_>| matches!(opened, Err(it) if it.kind() == io::ErrorKind::NotADirectory);
            parsed_names(&all, "")?.into_iter().map(open).filter(|opened| !is_other_file(opened)).collect()
        };
        match list().or_else(|error| unless_missing(error, Vec::new())) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                bail!("cannot read {}: only root and the daemon's owner may", path.display())
            }
            listed => listed.map(Chains).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub fn latest_key(mut self) -> Option<io::Result<Word>> {
        self.0.pop().map(|(_, _, key)| key)
    }
}

impl History {
    /// None if no seal log starts with the key.
    pub fn read(state_dir: &Path, key: Word, mut head: Option<Word>, report: &mut Report) -> Result<Option<Self>> {
        state_dir.metadata().with_context(|| format!("cannot read state_dir {}", state_dir.display()))?;
        let Chains(mut chains) = Chains::open(state_dir)?;
        let Some(at) = chains.iter().position(|(_, _, first)| first.as_ref().is_ok_and(|first| *first == key)) else {
            let (path, text) = match chains.pop() {
                None => (
                    Store::Chains.path(state_dir),
                    "there is no seal log; it was deleted, or this is another state_dir".into(),
                ),
                Some((path, _, Ok(other))) => {
                    (path, format!("it was signed again with the key {other}, or the key given is another host's"))
                }
                Some((path, _, Err(error))) => (path, format!("the seal log cannot be read: {error}")),
            };
            report.add(Verdict::Changed, &path, text);
            return Ok(None);
        };
        let later = chains.split_off(at + 1).pop();
        let (path, directory, _) = chains.remove(at);
        let file = directory.read(SEAL_LOG).with_context(|| format!("cannot read {}", path.display()))?;
        let (entries, runs) = Default::default();
        let mut history = History { directory, entries, runs, latest_time: i64::MIN, is_superseded: later.is_some() };
        let (mut reader, mut positions) = (Reader::new(&file)?, HashMap::new());
        let fault = loop {
            match reader.step().with_context(|| format!("cannot read {}", path.display()))? {
                Step::Record(body) => match serde_json::from_slice::<Record>(&body) {
                    Ok(record) => {
                        report.sealed_at = Some(record.time);
                        history.add(record, &mut positions);
                    }
                    Err(_) => report.add(
                        Verdict::Unknown,
                        &path,
                        "a record of it is from a later release, or is not the daemon's",
                    ),
                },
                Step::End => break None,
                Step::Cut => break Some("was shortened"),
                Step::Forged => break Some("was edited, shortened or signed again with another key"),
            }
            head.take_if(|head| *head == reader.head());
        };
        let until = report.sealed_at.map_or("its start".to_owned(), time);
        if let Some(fault) = fault {
            report.add(Verdict::Changed, &path, format!("the seal log {fault}; it holds up to {until}"));
        }
        if head.is_some() {
            let text =
                format!("the seal log ends at {until} without the head given; it was put back to an earlier state");
            report.add(Verdict::Changed, &path, text);
        }
        if let Some((_, _, Ok(other))) = later {
            let text =
                format!("its private key was lost after {until}; later lines are sealed only under the key {other}");
            report.add(Verdict::Unknown, &path, text);
        }
        Ok(Some(history))
    }

    fn add(&mut self, Record { time, run, events }: Record, positions: &mut HashMap<IndexId, usize>) {
        self.latest_time = self.latest_time.max(time);
        if self.runs.last().is_none_or(|last| last.id != run) {
            self.runs.push(Run { id: run, awaited_since: Some(run as i64), ..Run::default() });
        }
        let current = self.runs.last_mut().expect("it was just added");
        for event in events {
            let entry = |index| positions.get(&index).copied();
            match event {
                Event::Started { outputs } => {
                    // One that was killed may have known of lines without an index, and had no room to say so.
                    let awaited_since = current.awaited_since.take();
                    current.has_break |= awaited_since.is_none_or(|at| time.abs_diff(at) > MAX_START_DELAY);
                    let outputs = HashSet::from_iter(outputs);
                    current.outputs.get_or_insert_with(|| outputs.clone()).retain(|output| outputs.contains(output));
                    current.is_stopped = false;
                }
                Event::Paused => current.awaited_since = Some(time),
                Event::Stopped => current.is_stopped = true,
                Event::Unindexed { log } => _ = current.unindexed.insert(log),
                // What was said first stands, since it was signed by an earlier key.
                Event::Opened { index, .. } if entry(index).is_some() => {}
                Event::Opened { index: id, header, key, older_files } => {
                    positions.insert(id, self.entries.len());
                    let (grown, closed, removed_at) = Default::default();
                    self.entries.push(Entry { id, header, key, run, older_files, grown, closed, removed_at });
                }
                Event::Grown { index, extent } if let Some(at) = entry(index) => {
                    let grown = &mut self.entries[at].grown;
                    let (first, last) =
                        (extent.first, if grown.lines > 0 { grown.last.max(extent.last) } else { extent.last });
                    if extent.index_bytes > grown.index_bytes && extent.lines >= grown.lines {
                        *grown = Extent { first: if grown.lines > 0 { grown.first } else { first }, last, ..extent };
                    }
                }
                Event::Closed { index, extent } if let Some(at) = entry(index) => {
                    self.entries[at].closed.get_or_insert(extent);
                }
                Event::Removed { index } if let Some(at) = entry(index) => {
                    self.entries[at].removed_at.get_or_insert(time);
                }
                Event::Grown { .. } | Event::Closed { .. } | Event::Removed { .. } => {}
            }
        }
    }

    /// None for a run that the seal log does not know.
    pub fn has_stopped(&self, run: u64) -> Option<bool> {
        Some(self.runs[self.position(run)?].is_stopped)
    }

    pub fn is_latest(&self, run: u64) -> bool {
        self.runs.last().is_some_and(|last| last.id == run)
    }

    /// Whether the daemon itself may have written lines without an index, after a block of the run `from` and before
    /// one of `to`, or else up to now.
    pub fn may_lack_index(&self, header: &Header, from: u64, to: Option<u64>, is_running: bool) -> bool {
        let last = to.map_or(self.runs.len().checked_sub(1), |to| self.position(to));
        let Some(runs) = self.position(from).zip(last).and_then(|(first, last)| self.runs.get(first..=last)) else {
            return true;
        };
        let is_broken = |run: &Run| {
            run.has_break
                || run.awaited_since.is_some()
                || [LogId::of(&header.path.0), LogId::ALL].iter().any(|log| run.unindexed.contains(log))
                || run.outputs.as_ref().is_none_or(|outputs| !outputs.contains(&header.output))
        };
        let ended = &runs[..runs.len() - usize::from(to.is_some() || is_running)];
        runs.iter().any(is_broken) || ended.iter().any(|run| !run.is_stopped) || to.is_none() && self.is_superseded
    }

    fn position(&self, run: u64) -> Option<usize> {
        self.runs.iter().rposition(|known| known.id == run)
    }
}

impl Entry {
    pub fn extent(&self) -> Extent {
        self.closed.filter(|closed| closed.index_bytes >= self.grown.index_bytes).unwrap_or(self.grown)
    }
}
