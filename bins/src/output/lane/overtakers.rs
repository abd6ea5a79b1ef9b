//! Records that were delivered while an earlier one was stuck.
//!
//! A queue is released only in order, so it still holds them. At a stop or reload they are noted in
//! `state_dir/OUTPUT.delivered`, and the successor passes over them. Losing the note only repeats them.
//!
//! ```text
//! ringlogd delivered 1
//! [[queue's identity, first position, position after the last], ...]
//! ```

use std::io::{self, Read, Write};
use std::ops::Range;
use std::rc::Rc;

use ringlog_queue::{Position, SourceId};

use crate::child::Link;
use crate::protocol::Request;
use crate::protocol::handlers::HandlerRequest;

const HEADER: &[u8] = b"ringlogd delivered 1\n";
/// Twice what a pool can have ahead of a stuck line, if no two of its records are neighbours.
const MAX_BYTES: u64 = 8 << 20;

type Span = (u64, u64, u64);

pub struct Overtakers {
    link: Rc<Link>,
    output: String,
    /// Sorted and apart. None until the predecessor's note has been read.
    spans: Option<Vec<Span>>,
    /// The queues that were taken from, and how far each is released.
    queues: Vec<(usize, SourceId, Position)>,
}

impl Overtakers {
    pub fn new(link: Rc<Link>, output: String) -> Self {
        Overtakers { link, output, spans: None, queues: Vec::new() }
    }

    /// Comes before any record of a frame from this queue.
    pub fn meet(&mut self, queue: usize, source: SourceId) {
        if self.spans.is_none() {
            self.spans = Some(self.read().unwrap_or_default());
        }
        if self.queues.iter().all(|&(known, ..)| known != queue) {
            self.queues.push((queue, source, Position::default()));
        }
    }

    #[inline]
    pub fn contains(&self, source: SourceId, position: Position) -> bool {
        let spans = self.spans.as_deref().unwrap_or_default();
        let before = spans.partition_point(|&(id, start, _)| (id, start) <= (source.0, position.0));
        spans[..before].last().is_some_and(|&(id, _, end)| id == source.0 && position.0 < end)
    }

    pub fn note_release(&mut self, queue: usize, position: Position) {
        self.queues.iter_mut().filter(|known| known.0 == queue).for_each(|known| known.2 = position);
    }

    /// Notes `delivered`, and what the queues still hold of the predecessor's note.
    pub fn hand_over(mut self, delivered: Vec<(usize, Range<Position>)>) {
        let mut spans = self.spans.take().unwrap_or_default();
        spans.retain(|&(id, _, end)| self.queues.iter().any(|(_, source, at)| source.0 == id && at.0 < end));
        for &(queue, source, _) in &self.queues {
            let own = delivered.iter().filter(|(from, _)| *from == queue);
            spans.extend(own.map(|(_, range)| (source.0, range.start.0, range.end.0)));
        }
        let spans = merged(spans);
        if let Some(Err(error)) = (!spans.is_empty()).then(|| self.write(&spans)) {
            tracing::warn!(
                "output {}: lines behind a stuck one will be repeated: cannot note them: {error}",
                self.output
            );
        }
    }

    fn open(&self, new: bool) -> io::Result<std::fs::File> {
        let request = Request::Handler(HandlerRequest::OpenNote { output: self.output.clone(), new });
        self.link.call_for_file(request).map(|((), file)| file)
    }

    fn read(&self) -> Option<Vec<Span>> {
        let mut text = Vec::new();
        self.open(false).ok()?.take(MAX_BYTES).read_to_end(&mut text).ok()?;
        parse(&text)
    }

    fn write(&self, spans: &[Span]) -> io::Result<()> {
        let (mut file, text) = (self.open(true)?, [HEADER, &serde_json::to_vec(spans)?].concat());
        self.link.slowly(|| file.write_all(&text))
    }
}

fn parse(text: &[u8]) -> Option<Vec<Span>> {
    serde_json::from_slice(text.strip_prefix(HEADER)?).ok().map(merged)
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
    fn note_of_format_1_is_read_unless_it_is_torn() {
        let note = b"ringlogd delivered 1\n[[7,5,9],[7,1,5],[7,10,11],[8,2,3]]";
        assert_eq!(super::parse(note), Some(vec![(7, 1, 9), (7, 10, 11), (8, 2, 3)]));
        assert_eq!(super::parse(&note[..note.len() - 1]), None);
    }
}
