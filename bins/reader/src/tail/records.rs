//! Where a file's records end. This keeps no state, so the same bytes always give the same records.

use anyhow::Result;
use memchr::{memchr, memchr_iter, memmem, memrchr};
use ringlog_syslog::Message;

use crate::boundaries::{Boundaries, without_line_ending};

/// So many NULs in a row are no text, but the gap that a power cut or a truncation leaves. They end a record.
const HOLE: [u8; 16] = [0; 16];

/// What is being discarded, because its start was already too long for a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Skip {
    Nothing = 0,
    Line = 1,
    Record = 2,
}

/// Why what is unfinished need not be waited for.
#[derive(Clone, Copy, PartialEq)]
pub enum FlushReason {
    None,
    /// The last record has waited long enough for more lines. A half-written line still waits.
    Timeout,
    /// The file is about to be closed.
    Last,
    /// There is more, but the buffer cannot take it.
    Full,
}

/// The first `length` bytes are done with: they are whole records, or else to be discarded.
#[derive(Debug, PartialEq)]
pub struct Cut {
    pub length: usize,
    pub discard: bool,
    pub then: Skip,
    /// A hole follows them.
    pub at_hole: bool,
}

pub struct Records {
    boundaries: Boundaries,
    limit: usize,
}

impl Records {
    pub fn new(start: Option<&str>, end: Option<&str>, limit: usize) -> Result<Self> {
        Ok(Records { boundaries: Boundaries::new(start, end)?, limit })
    }

    pub fn joins_lines(&self) -> bool {
        self.boundaries.joins_lines()
    }

    /// With [`FlushReason::Full`], `bytes` must be more than twice the limit.
    pub fn cut(&self, bytes: &[u8], skip: Skip, reason: FlushReason) -> Cut {
        let discard = |length, then| Cut { length, discard: true, then, at_hole: false };
        let keep = |length, then| Cut { length, discard: false, then, at_hole: false };
        let hole = memchr(0, bytes).and_then(|first| Some(first + memmem::find(&bytes[first..], &HOLE)?));
        match hole {
            Some(0) if skip != Skip::Nothing => return discard(0, Skip::Nothing),
            Some(hole @ 1..) => {
                let cut = self.cut(&bytes[..hole], skip, FlushReason::Last);
                // An unfinished line of a record that is being discarded goes with it.
                let is_stuck = cut.discard && cut.length == 0 && cut.then == skip;
                return Cut { length: if is_stuck { hole } else { cut.length }, at_hole: true, ..cut };
            }
            _ => {}
        }
        let lines = memrchr(b'\n', bytes).map_or(0, |last| last + 1);
        let rest_of_record = if self.joins_lines() { Skip::Record } else { Skip::Nothing };
        // Such a line is never seen whole, so it is taken to be one that ends its record.
        let after_endless_line = if self.boundaries.has_end() { Skip::Nothing } else { rest_of_record };
        // A line that no buffer will hold is judged by its start.
        let endless_line = reason == FlushReason::Full && bytes.len() - lines > self.limit;
        let judged = if endless_line { bytes } else { &bytes[..lines] };
        let rest = if endless_line { Skip::Line } else { rest_of_record };
        match skip {
            Skip::Line => {
                memchr(b'\n', bytes).map_or(discard(bytes.len(), skip), |end| discard(end + 1, after_endless_line))
            }
            Skip::Record => match self.first_start(judged) {
                Some(start) => discard(start, Skip::Nothing),
                None => discard(judged.len(), rest),
            },
            // The hole that a writer without O_APPEND leaves after a truncation.
            Skip::Nothing if bytes.first() == Some(&0) => {
                discard(bytes.iter().take_while(|&&byte| byte == 0).count(), skip)
            }
            Skip::Nothing => match (reason, if self.joins_lines() { self.last_start(judged) } else { lines }) {
                (FlushReason::Last, _) => keep(bytes.len(), skip),
                (FlushReason::Timeout, _) => keep(lines, skip),
                (FlushReason::Full, 0) => keep(judged.len(), rest),
                (_, end) => keep(end, skip),
            },
        }
    }

    /// Emits each record in `bytes`, of which the last needs no newline. Empty ones are left out.
    #[inline]
    pub fn split(&self, bytes: &[u8], mut emit: impl FnMut(Message)) {
        let mut emit = |record: &[u8]| {
            let record = without_line_ending(record);
            if !record.is_empty() {
                emit(Message { bytes: &record[..record.len().min(self.limit)], truncated: record.len() > self.limit });
            }
        };
        let (mut record, mut line) = (0, 0);
        for end in memchr_iter(b'\n', bytes).chain([bytes.len()]) {
            if line > record && self.starts_record(&bytes[line..end]) {
                emit(&bytes[record..line]);
                record = line;
            }
            if end < bytes.len() && self.ends_record(&bytes[line..=end]) {
                emit(&bytes[record..end]);
                record = end + 1;
            }
            line = end + 1;
        }
        emit(&bytes[record..]);
    }

    #[inline]
    fn starts_record(&self, line: &[u8]) -> bool {
        self.boundaries.starts_record(line)
    }

    #[inline]
    fn ends_record(&self, line: &[u8]) -> bool {
        line.ends_with(b"\n") && self.boundaries.ends_record(line)
    }

    fn first_start(&self, bytes: &[u8]) -> Option<usize> {
        let mut start = 0;
        bytes.split_inclusive(|&byte| byte == b'\n').find_map(|line| {
            start += line.len();
            self.starts_record(line).then(|| start - line.len()).or_else(|| self.ends_record(line).then_some(start))
        })
    }

    fn last_start(&self, bytes: &[u8]) -> usize {
        let mut start = bytes.len();
        for line in bytes.split_inclusive(|&byte| byte == b'\n').rev() {
            if self.ends_record(line) {
                break;
            }
            start -= line.len();
            if self.starts_record(line) {
                break;
            }
        }
        start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 12;
    const BUFFER: usize = 2 * LIMIT + 4;

    fn collect(records: &Records, bytes: &[u8], into: &mut Vec<(Vec<u8>, bool)>) {
        records.split(bytes, |message| into.push((message.bytes.to_vec(), message.truncated)));
    }

    #[test]
    fn hole_ends_a_record_however_long_either_is() {
        for (pattern, before) in [None, Some("^S")].into_iter().flat_map(|p| (1..200).map(move |length| (p, length))) {
            let records = Records::new(pattern, None, 40).unwrap();
            let file = [vec![b'S'; before], vec![0; 300], b"Safter\nSlast\n".to_vec()].concat();
            let (mut offset, mut skip, mut found) = (0, Skip::Nothing, Vec::new());
            while offset < file.len() {
                let bytes = &file[offset..file.len().min(offset + 100)];
                let cut =
                    records.cut(bytes, skip, if bytes.len() == 100 { FlushReason::Full } else { FlushReason::Last });
                collect(&records, if cut.discard { &[] } else { &bytes[..cut.length] }, &mut found);
                (offset, skip) = (offset + cut.length, cut.then);
            }
            let first = (vec![b'S'; before.min(40)], before > 40);
            assert_eq!(found, [first, (b"Safter".into(), false), (b"Slast".into(), false)], "{before}");
        }
    }

    #[test]
    fn file_that_grows_in_any_steps_gives_the_records_of_the_whole() {
        let mut random = fastrand::Rng::with_seed(7);
        for pattern in [(None, None), (Some("^S"), None), (None, Some("^S"))].into_iter().cycle().take(3000) {
            let records = Records::new(pattern.0, pattern.1, LIMIT).unwrap();
            let mut file = Vec::new();
            for _ in 0..12 {
                let longest = if random.u8(..4) == 0 { 80 } else { 5 };
                let must_end = longest > LIMIT && pattern.1.is_some();
                file.push(if must_end || random.bool() { b'S' } else { b' ' });
                file.extend((0..random.usize(..longest)).map(|_| random.lowercase() as u8).chain([b'\n']));
            }
            let (mut expected, mut found) = (Vec::new(), Vec::new());
            collect(&records, &file, &mut expected);
            let (mut offset, mut size, mut skip) = (0, 0, Skip::Nothing);
            while offset < file.len() {
                size = file.len().min(size + random.usize(..40));
                let bytes = &file[offset..size.min(offset + BUFFER)];
                let at_rest = if size == file.len() { FlushReason::Last } else { FlushReason::None };
                let cut = records.cut(bytes, skip, if bytes.len() == BUFFER { FlushReason::Full } else { at_rest });
                collect(&records, if cut.discard { &[] } else { &bytes[..cut.length] }, &mut found);
                (offset, skip) = (offset + cut.length, cut.then);
            }
            assert_eq!(found, expected, "{pattern:?} in {:?}", String::from_utf8_lossy(&file));
        }
    }
}
