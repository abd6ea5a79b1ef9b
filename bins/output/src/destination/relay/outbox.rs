//! The lines that a relay has accepted and not yet settled, as they go on the wire.
//!
//! Offsets count bytes from the first line ever: `start` ≤ `sent` ≤ the end, and `start` is always a line's start.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ringlog_plan::RelayFraming;
use ringlog_syslog::terminal_safe;

/// Enough for a large write, and little enough to stay in the processor's cache.
const MAX_UNSENT_BYTES: u64 = 256 << 10;
const MAX_BYTES: u64 = 4 << 20;

/// How a line is marked off from the next.
#[derive(Clone, Copy)]
pub enum Encoding {
    Lines,
    /// The length, a space and the line.
    Counted,
    /// The line alone, for a session that marks it off by itself.
    Bare,
    Terminal,
}

impl From<RelayFraming> for Encoding {
    fn from(framing: RelayFraming) -> Self {
        match framing {
            RelayFraming::Lines => Encoding::Lines,
            RelayFraming::OctetCounted => Encoding::Counted,
        }
    }
}

struct LineEnd {
    end: u64,
    /// Its index among all the output's lines.
    number: u64,
}

#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    /// The offset of `bytes[0]`.
    base: u64,
    start: u64,
    sent: u64,
    lines: VecDeque<LineEnd>,
    last_settled: Option<u64>,
    /// Nothing past this offset is offered.
    stop: Option<u64>,
    /// When a line was last settled, or the first of those in flight was sent.
    moved_at: Option<Instant>,
}

impl Outbox {
    pub fn has_room(&self) -> bool {
        self.end() - self.sent < MAX_UNSENT_BYTES && self.end() - self.start < MAX_BYTES
    }

    #[inline]
    pub fn push(&mut self, line: &[u8], number: u64, encoding: Encoding) {
        let bytes = &mut self.bytes;
        match encoding {
            Encoding::Lines => {
                bytes.extend_from_slice(line);
                bytes.push(b'\n');
            }
            Encoding::Counted => {
                // A count cannot be zero, and a line must take up room to have an offset.
                let line = if line.is_empty() { b" " } else { line };
                bytes.extend_from_slice(itoa::Buffer::new().format(line.len()).as_bytes());
                bytes.push(b' ');
                bytes.extend_from_slice(line);
            }
            Encoding::Bare if line.is_empty() => bytes.push(b'\n'),
            Encoding::Bare => bytes.extend_from_slice(line),
            Encoding::Terminal => {
                terminal_safe(line, bytes);
                bytes.extend_from_slice(b"\r\n");
            }
        }
        self.lines.push_back(LineEnd { end: self.end(), number });
    }

    /// The number of the oldest line.
    pub fn first_number(&self) -> Option<u64> {
        self.lines.front().map(|line| line.number)
    }

    /// The number of the newest line that has been sent, if only in part.
    pub fn last_begun(&self) -> Option<u64> {
        if self.is_in_flight() { Some(self.lines[self.lines_within(self.sent - 1)].number) } else { self.last_settled }
    }

    pub fn has_unsent(&self) -> bool {
        self.sent < self.stop.unwrap_or(self.end())
    }

    pub fn is_in_flight(&self) -> bool {
        self.sent > self.start
    }

    /// How long what is in flight has gone without progress.
    pub fn stalled_for(&self) -> Option<Duration> {
        self.moved_at.filter(|_| self.is_in_flight()).map(|at| at.elapsed())
    }

    /// What is next to send, up to a line's end: `most` bytes at most, unless one line is longer.
    pub fn unsent_bytes(&self, most: usize) -> &[u8] {
        if !self.has_unsent() {
            return &[];
        }
        let reach = (self.sent + most as u64).min(self.stop.unwrap_or(u64::MAX));
        let last = self.lines_within(reach).saturating_sub(1).max(self.lines_within(self.sent));
        self.between(self.sent, self.lines[last].end)
    }

    pub fn unsent_lines(&self) -> impl Iterator<Item = &[u8]> {
        let (mut from, stop) = (self.sent, self.stop.unwrap_or(u64::MAX));
        let lines = self.lines.range(self.lines_within(self.sent)..).take_while(move |line| line.end <= stop);
        lines.map(move |line| self.between(std::mem::replace(&mut from, line.end), line.end))
    }

    pub fn note_sent(&mut self, bytes: usize) {
        if !self.is_in_flight() {
            self.moved_at = Some(Instant::now());
        }
        self.sent += bytes as u64;
    }

    /// Settles every whole line that was sent before the last `bytes`.
    pub fn settle_all_but(&mut self, bytes: u64) {
        self.settle_lines(self.lines_within(self.sent.saturating_sub(bytes)));
    }

    pub fn settle_lines(&mut self, count: usize) {
        let Some(last) = count.checked_sub(1) else { return };
        (self.start, self.last_settled) = (self.lines[last].end, Some(self.lines[last].number));
        self.lines.drain(..count);
        self.moved_at = Some(Instant::now());
        let dead = (self.start - self.base) as usize;
        if dead >= 4 * (self.bytes.len() - dead) || dead as u64 >= MAX_BYTES {
            self.discard_settled();
        }
    }

    /// Offers no line that is numbered after `last`.
    pub fn stop_after(&mut self, last: Option<u64>) {
        let count = self.lines.partition_point(|line| Some(line.number) <= last);
        self.stop = Some(count.checked_sub(1).map_or(self.start, |index| self.lines[index].end));
    }

    /// Offers everything again, for a new session.
    pub fn rewind(&mut self) {
        (self.sent, self.stop) = (self.start, None);
    }

    pub fn shrink(&mut self) {
        self.discard_settled();
        self.bytes.shrink_to_fit();
        self.lines.shrink_to_fit();
    }

    fn discard_settled(&mut self) {
        self.bytes.drain(..(self.start - self.base) as usize);
        self.base = self.start;
    }

    fn end(&self) -> u64 {
        self.base + self.bytes.len() as u64
    }

    /// How many lines end at `offset` or before.
    fn lines_within(&self, offset: u64) -> usize {
        self.lines.partition_point(|line| line.end <= offset)
    }

    fn between(&self, from: u64, to: u64) -> &[u8] {
        &self.bytes[(from - self.base) as usize..(to - self.base) as usize]
    }
}
