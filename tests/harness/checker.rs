//! Which numbered messages arrived, how often, in what order and in what state.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use memchr::{memchr, memchr_iter, memmem};

use super::Sent;
use super::numbered::{MARKER, filler};

/// No test sends this many, so a higher number is damage.
const HIGHEST_NUMBER: u64 = 1 << 28;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeliveryCounts {
    /// Sent, and seen at least once.
    pub delivered: u64,
    pub lost: u64,
    pub repeated: u64,
    /// First seen after a later message of the same sender.
    pub reordered: u64,
    pub damaged: u64,
    /// Whole, but not among those that were said to be sent.
    pub unexpected: u64,
    /// Lines with no number, such as the daemon's own.
    pub other_lines: u64,
    pub first_fault: Option<String>,
}

impl DeliveryCounts {
    pub fn is_exact(&self) -> bool {
        self.lost == 0 && self.is_exact_but_for_losses()
    }

    pub fn is_exact_but_for_losses(&self) -> bool {
        self.repeated + self.reordered + self.damaged + self.unexpected == 0
    }

    #[track_caller]
    pub fn assert_exact(&self) {
        assert!(self.is_exact(), "not every message came once, whole and in order: {self:?}");
    }
}

#[derive(Default)]
struct Series {
    seen: Vec<bool>,
    distinct: u64,
    /// One sender's headers are all as long; a longer one has the stump of a torn line before it.
    header_length: Option<usize>,
}

/// Reads lines in any format, JSON included.
#[derive(Default)]
pub struct SequenceChecker {
    by_sender: BTreeMap<u32, Series>,
    faults: DeliveryCounts,
    /// For each followed file, where its first unread line starts.
    offsets: BTreeMap<PathBuf, u64>,
}

impl SequenceChecker {
    /// Adds the lines that a file has gained since the last call. A missing file has none.
    pub fn follow(&mut self, path: &Path) {
        let Ok(mut file) = File::open(path) else { return };
        let mut offset = self.offsets.get(path).copied().unwrap_or(0);
        file.seek(SeekFrom::Start(offset)).unwrap();
        let mut bytes = Vec::new();
        while file.by_ref().take(1 << 20).read_to_end(&mut bytes).unwrap() > 0 {
            let added = self.add_lines(&bytes);
            bytes.drain(..added);
            offset += added as u64;
        }
        self.offsets.insert(path.to_owned(), offset);
    }

    /// Adds the finished lines, and returns their length.
    pub fn add_lines(&mut self, bytes: &[u8]) -> usize {
        let marker = memmem::Finder::new(MARKER);
        memchr_iter(b'\n', bytes).fold(0, |start, end| {
            self.add_at(&bytes[start..end], marker.find(&bytes[start..end]));
            end + 1
        })
    }

    /// Adds one message with no line end.
    pub fn add_line(&mut self, line: &[u8]) {
        self.add_at(line, memmem::find(line, MARKER));
    }

    fn add_at(&mut self, line: &[u8], marker: Option<usize>) {
        let Some(marker) = marker else {
            self.faults.other_lines += 1;
            return;
        };
        let counter = match self.check(line, marker) {
            None => &mut self.faults.damaged,
            Some((series, number)) if number >= series.seen.len() => {
                series.seen.resize(number, false);
                series.seen.push(true);
                series.distinct += 1;
                return;
            }
            Some((series, number)) if series.seen[number] => &mut self.faults.repeated,
            Some((series, number)) => {
                series.seen[number] = true;
                series.distinct += 1;
                &mut self.faults.reordered
            }
        };
        *counter += 1;
        self.faults.first_fault.get_or_insert_with(|| String::from_utf8_lossy(line).chars().take(600).collect());
    }

    /// The series and number of a whole line.
    fn check(&mut self, line: &[u8], marker: usize) -> Option<(&mut Series, usize)> {
        let (sender, rest) = digits_before(b':', &line[marker + MARKER.len()..])?;
        let (number, rest) = digits_before(b' ', rest).filter(|(number, _)| *number < HIGHEST_NUMBER)?;
        let sender = u32::try_from(sender).ok()?;
        let trailer = rest.strip_prefix(filler(sender, number))?.strip_prefix(b";")?;
        let series = self.by_sender.entry(sender).or_default();
        let is_whole = match line[0] {
            b'{' => serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok(),
            _ => trailer.is_empty() && *series.header_length.get_or_insert(marker) == marker,
        };
        is_whole.then_some((series, number as usize))
    }

    pub fn counts(&self, sent: &[Sent]) -> DeliveryCounts {
        let delivered_of = |sent: &Sent| {
            let Some(series) = self.by_sender.get(&sent.sender) else { return 0 };
            let beyond = series.seen.iter().skip(sent.count as usize).filter(|&&seen| seen).count();
            series.distinct - beyond as u64
        };
        let delivered = sent.iter().map(delivered_of).sum();
        DeliveryCounts {
            delivered,
            lost: sent.iter().map(|sent| sent.count).sum::<u64>() - delivered,
            unexpected: self.by_sender.values().map(|series| series.distinct).sum::<u64>() - delivered,
            ..self.faults.clone()
        }
    }

    /// The numbers that have not arrived.
    pub fn missing(&self, sent: Sent) -> Vec<u64> {
        let seen = self.by_sender.get(&sent.sender).map_or(&[][..], |series| &series.seen);
        (0..sent.count).filter(|&number| seen.get(number as usize) != Some(&true)).collect()
    }
}

fn digits_before(end: u8, bytes: &[u8]) -> Option<(u64, &[u8])> {
    let length = memchr(end, bytes)?;
    Some((str::from_utf8(&bytes[..length]).ok()?.parse().ok()?, &bytes[length + 1..]))
}
