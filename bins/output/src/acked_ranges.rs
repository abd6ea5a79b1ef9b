//! Records that were delivered while an earlier one was stuck.
//!
//! A queue is released only in order, so it still holds them. At a stop or reload they are listed in
//! `state_dir/OUTPUT.delivered`, and the successor skips them. Losing the file only repeats them.
//!
//! ```text
//! ringlogd delivered 2
//! [[queue's identity, first position, position after the last], ...]
//! the CRC-32 of the line before, in hexadecimal
//! ```
//!
//! Format 1 has no last line.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::rc::Rc;

use ringlog_child::Link;
use ringlog_ipc::Request;
use ringlog_ipc::handlers::HandlerRequest;
use ringlog_queue::{Position, SourceId};

const HEADER: &[u8] = b"ringlogd delivered 2\n";
const HEADER_1: &[u8] = b"ringlogd delivered 1\n";
/// Twice what a pool can have ahead of a stuck line, if no two of its records are neighbours.
const MAX_BYTES: u64 = 8 << 20;

type Span = (u64, u64, u64);

pub struct AckedRanges {
    link: Rc<Link>,
    output: String,
    /// Sorted and apart. None until the predecessor's file has been read.
    spans: Option<Vec<Span>>,
    /// The queues that were taken from, and how far each is released.
    queues: HashMap<usize, (SourceId, Position)>,
}

impl AckedRanges {
    pub fn new(link: Rc<Link>, output: String) -> Self {
        AckedRanges { link, output, spans: None, queues: HashMap::new() }
    }

    /// Comes before any record of a frame from this queue.
    pub fn add_queue(&mut self, queue: usize, source: SourceId) {
        if self.spans.is_none() {
            self.spans = Some(self.load());
        }
        self.queues.entry(queue).or_insert((source, Position::default()));
    }

    #[inline]
    pub fn contains(&self, source: SourceId, position: Position) -> bool {
        let spans = self.spans.as_deref().unwrap_or_default();
        let before = spans.partition_point(|&(id, start, _)| (id, start) <= (source.0, position.0));
        spans[..before].last().is_some_and(|&(id, _, end)| id == source.0 && position.0 < end)
    }

    pub fn note_release(&mut self, queue: usize, position: Position) {
        self.queues.entry(queue).and_modify(|(_, released)| *released = position);
    }

    /// Stores `delivered`, and what the queues still hold of the predecessor's file. Returns whether that worked.
    pub fn save(mut self, delivered: Vec<(usize, Range<Position>)>) -> bool {
        let mut spans = self.spans.take().unwrap_or_default();
        // Those of a queue that this process has not taken from are still due.
        spans.retain(|&(id, _, end)| !self.queues.values().any(|(source, at)| source.0 == id && end <= at.0));
        spans.extend(delivered.iter().map(|(queue, range)| (self.queues[queue].0.0, range.start.0, range.end.0)));
        let spans = merged(spans);
        let Some(Err(error)) = (!spans.is_empty()).then(|| self.write(&spans)) else { return true };
        tracing::warn!("output {}: lines behind a stuck one will be repeated: cannot note them: {error}", self.output);
        // A part of the file would be taken for damage.
        let _ = self.remove(false);
        false
    }

    fn open(&self, new: bool) -> io::Result<std::fs::File> {
        let request = Request::Handler(HandlerRequest::OpenNote { output: self.output.clone(), new });
        self.link.call_for_file(request).map(|((), file)| file)
    }

    /// With `keep` it is only renamed, and the result is its new name.
    fn remove(&self, keep: bool) -> io::Result<String> {
        let request = Request::Handler(HandlerRequest::RemoveNote { output: self.output.clone(), keep });
        self.link.call(request).map(|(name, _)| name)
    }

    /// The file is used only if it can be removed, so that it never outlives the queue that it describes.
    fn load(&self) -> Vec<Span> {
        let read = match self.read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Vec::new(),
            read => read,
        };
        let removed = self.remove(read.is_err());
        let fault = match (read, removed) {
            (Ok(spans), Ok(_)) => return spans,
            (Ok(_), Err(error)) => format!("cannot be removed: {error}"),
            (Err(fault), Ok(name)) => format!("cannot be read: {fault}; it is kept as {name}"),
            (Err(fault), Err(error)) => format!("cannot be read: {fault}; nor set aside: {error}"),
        };
        self.link.count_damage();
        tracing::error!("output {0}: some lines may be repeated, since {0}.delivered {fault}", self.output);
        Vec::new()
    }

    fn read(&self) -> io::Result<Vec<Span>> {
        let mut text = Vec::new();
        self.open(false)?.take(MAX_BYTES).read_to_end(&mut text)?;
        parse(&text).ok_or_else(|| io::Error::other("it is damaged, or from a later version"))
    }

    fn write(&self, spans: &[Span]) -> io::Result<()> {
        let (mut file, list) = (self.open(true)?, serde_json::to_vec(spans)?);
        self.link.slowly(|| file.write_all(&[HEADER, &list, checksum_line(&list).as_bytes()].concat()))
    }
}

fn checksum_line(list: &[u8]) -> String {
    format!("\n{:08x}\n", crc32fast::hash(list))
}

fn parse(text: &[u8]) -> Option<Vec<Span>> {
    let list = text.strip_prefix(HEADER_1).or_else(|| {
        let body = text.strip_prefix(HEADER)?;
        let (list, rest) = body.split_at(memchr::memchr(b'\n', body)?);
        (rest == checksum_line(list).as_bytes()).then_some(list)
    })?;
    serde_json::from_slice(list).ok().map(merged)
}

fn merged(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_unstable();
    spans.dedup_by(|next, kept| {
        let joins = next.0 == kept.0 && next.1 <= kept.2;
        if joins {
            kept.2 = kept.2.max(next.2);
        }
        joins
    });
    spans
}

#[cfg(test)]
mod tests {
    #[test]
    fn file_of_format_1_is_read_unless_it_is_torn() {
        let file = b"ringlogd delivered 1\n[[7,5,9],[7,1,5],[7,10,11],[8,2,3]]";
        assert_eq!(super::parse(file), Some(vec![(7, 1, 9), (7, 10, 11), (8, 2, 3)]));
        assert_eq!(super::parse(&file[..file.len() - 1]), None);
    }

    #[test]
    fn file_of_format_2_is_refused_after_any_cut_or_flipped_bit() {
        let file = b"ringlogd delivered 2\n[[7,1,9],[8,2,3]]\n465279dd\n";
        assert_eq!(super::parse(file), Some(vec![(7, 1, 9), (8, 2, 3)]));
        for bit in 0..file.len() * 8 {
            let mut flipped = file.to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!((super::parse(&flipped), super::parse(&file[..bit / 8])), (None, None), "bit {bit}");
        }
    }
}
