//! Cuts a byte stream into messages. Any split of the stream gives the same messages.

use memchr::memchr2;
use serde::{Deserialize, Serialize};

use crate::scan::{Matches, is};

/// The most digits in an octet count. A longer number is text.
const MAX_COUNT_DIGITS: usize = 9;
/// A count, its space and `<191>`: the most bytes that it takes to choose a message's framing.
const MAX_LOOK_AHEAD: usize = MAX_COUNT_DIGITS + 6;

/// How a stream marks where each message ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Framing {
    /// LF, NUL or an octet count before a `<PRI>`, decided for each message. Empty messages are skipped.
    #[default]
    Auto,
    /// LF only. Every other byte is kept, and so are empty lines.
    Lines,
    /// Digits and a space are a count whatever follows them. Text with no count is kept, up to its LF.
    OctetCounted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// Between messages, or `held` is too short to tell a count from text.
    Start,
    /// In a message that a delimiter ends.
    Delimited,
    /// In a counted message, with so many bytes to come.
    Counted(usize),
}

enum Opening {
    Text,
    Count { prefix: usize, length: usize },
    Undecided,
}

/// The framing state of one stream.
#[derive(Debug)]
pub struct Framer {
    framing: Framing,
    limit: usize,
    state: State,
    /// The start of the unfinished message, at most `limit` bytes once its framing is known.
    held: Vec<u8>,
    /// Whether the unfinished message has lost text past the limit.
    truncated: bool,
    pending: usize,
}

impl Framer {
    /// A framer that cuts messages at `limit` bytes.
    pub fn new(framing: Framing, limit: usize) -> Self {
        Self { framing, limit: limit.max(1), state: State::Start, held: Vec::new(), truncated: false, pending: 0 }
    }

    /// Calls `emit(message, truncated)` for each message that `bytes` completes.
    #[inline]
    pub fn feed(&mut self, mut bytes: &[u8], mut emit: impl FnMut(&[u8], bool)) {
        while !bytes.is_empty() {
            if self.pending == 0 {
                bytes = self.emit_whole_messages(bytes, &mut emit);
            }
            if !bytes.is_empty() {
                bytes = self.continue_message(bytes, &mut emit);
            }
        }
    }

    /// Ends the stream and emits the unfinished message, flagged if its count promised more.
    pub fn finish(&mut self, mut emit: impl FnMut(&[u8], bool)) {
        if self.pending > 0 {
            self.truncated |= matches!(self.state, State::Counted(_));
            self.emit_held(&mut emit);
        }
    }

    /// How many of the bytes fed so far belong to the unfinished message, its count and discarded tail included.
    pub fn pending(&self) -> usize {
        self.pending
    }

    /// Appends the unfinished message and its state, for [`Framer::restore`].
    pub fn save(&self, out: &mut Vec<u8>) {
        let (state, left) = match self.state {
            State::Start => (0, 0),
            State::Delimited => (1, 0),
            State::Counted(left) => (2, left),
        };
        out.extend_from_slice(&[state, self.truncated.into()]);
        out.extend_from_slice([left as u64, self.pending as u64].map(u64::to_le_bytes).as_flattened());
        out.extend_from_slice(&self.held);
    }

    /// Goes on with the message that another framer has saved, whatever its framing and limit were.
    /// Any other bytes leave this one between messages.
    pub fn restore(&mut self, saved: &[u8]) {
        let read = || {
            let (&[state, truncated], rest) = saved.split_first_chunk()?;
            let (left, rest) = rest.split_first_chunk()?;
            let (pending, held) = rest.split_first_chunk()?;
            let [left, pending] = [left, pending].map(|number| u64::from_le_bytes(*number) as usize);
            let state = match state {
                0 if held.len() < MAX_LOOK_AHEAD => State::Start,
                1 => State::Delimited,
                2 => State::Counted(left),
                _ => return None,
            };
            Some((state, truncated != 0, pending.max(1), held.to_vec()))
        };
        (self.state, self.truncated, self.pending, self.held) = read().unwrap_or((State::Start, false, 0, Vec::new()));
    }

    /// Emits straight from `bytes`, and returns the unfinished tail.
    #[inline(always)]
    fn emit_whole_messages<'a>(&self, mut bytes: &'a [u8], emit: &mut impl FnMut(&[u8], bool)) -> &'a [u8] {
        let all = bytes;
        let [end, other_end] = self.delimiters();
        let mut ends = Matches::new(all, |block| is(block, end) | is(block, other_end));
        loop {
            let start = all.len() - bytes.len();
            let found = match self.opening(bytes) {
                Opening::Text => ends.first_from(start).map(|end| (&all[start..end], &all[end + 1..])),
                Opening::Count { prefix, length } => bytes[prefix..].split_at_checked(length),
                Opening::Undecided => None,
            };
            let Some((message, rest)) = found else { return bytes };
            self.emit_one(message, false, emit);
            bytes = rest;
        }
    }

    /// Takes bytes for the unfinished message, and returns those that it did not need.
    #[inline(never)]
    fn continue_message<'a>(&mut self, bytes: &'a [u8], emit: &mut impl FnMut(&[u8], bool)) -> &'a [u8] {
        let (taken, ended) = match self.state {
            State::Start => (self.choose_framing(bytes), false),
            State::Delimited => {
                let [one, other] = self.delimiters();
                let end = memchr2(one, other, bytes);
                self.hold(&bytes[..end.unwrap_or(bytes.len())]);
                end.map_or((bytes.len(), false), |end| (end + 1, true))
            }
            State::Counted(left) => {
                let taken = left.min(bytes.len());
                self.hold(&bytes[..taken]);
                self.state = State::Counted(left - taken);
                (taken, taken == left)
            }
        };
        self.pending = self.pending.saturating_add(taken);
        if ended {
            self.emit_held(emit);
        }
        &bytes[taken..]
    }

    /// Leaves `State::Start` once enough has arrived, and returns how much of `bytes` it took.
    fn choose_framing(&mut self, bytes: &[u8]) -> usize {
        let earlier = self.held.len();
        let fresh = bytes.len().min(MAX_LOOK_AHEAD - earlier);
        let mut window = [0; MAX_LOOK_AHEAD];
        window[..earlier].copy_from_slice(&self.held);
        window[earlier..earlier + fresh].copy_from_slice(&bytes[..fresh]);
        match self.opening(&window[..earlier + fresh]) {
            Opening::Undecided => {
                self.held.extend_from_slice(&bytes[..fresh]);
                fresh
            }
            Opening::Text => {
                self.state = State::Delimited;
                0
            }
            Opening::Count { prefix, length } => {
                self.held.drain(..prefix.min(earlier));
                self.state = State::Counted(length.saturating_sub(self.held.len()));
                prefix.saturating_sub(earlier)
            }
        }
    }

    #[inline]
    fn opening(&self, bytes: &[u8]) -> Opening {
        match bytes.first() {
            Some(b'1'..=b'9') if self.framing != Framing::Lines => self.numeric_opening(bytes),
            _ => Opening::Text,
        }
    }

    fn numeric_opening(&self, bytes: &[u8]) -> Opening {
        let digits = count_digits(bytes, MAX_COUNT_DIGITS);
        let body = match &bytes[digits..] {
            [] => return Opening::Undecided,
            [b' ', body @ ..] => body,
            _ => return Opening::Text,
        };
        let length = bytes[..digits].iter().fold(0, |length, digit| length * 10 + usize::from(digit - b'0'));
        let count = Opening::Count { prefix: digits + 1, length };
        if self.framing == Framing::OctetCounted {
            return count;
        }
        // "404 not found" and "3 <b>items</b>" are lines: only a PRI makes the number a count.
        let [b'<', pri @ ..] = body else { return if body.is_empty() { Opening::Undecided } else { Opening::Text } };
        let pri_digits = count_digits(pri, 3);
        match pri.get(pri_digits) {
            None => Opening::Undecided,
            Some(b'>') if pri_digits > 0 && length >= pri_digits + 2 => count,
            Some(_) => Opening::Text,
        }
    }

    #[inline]
    fn delimiters(&self) -> [u8; 2] {
        [b'\n', if self.framing == Framing::Auto { 0 } else { b'\n' }]
    }

    fn hold(&mut self, bytes: &[u8]) {
        let room = self.limit.saturating_sub(self.held.len());
        let (kept, lost) = bytes.split_at(room.min(bytes.len()));
        self.held.extend_from_slice(kept);
        self.truncated |= self.is_text(lost);
    }

    fn emit_held(&mut self, emit: &mut impl FnMut(&[u8], bool)) {
        // Taking the buffer frees it, so that an idle connection holds no memory.
        let held = std::mem::take(&mut self.held);
        self.emit_one(&held, self.truncated, emit);
        (self.state, self.truncated, self.pending) = (State::Start, false, 0);
    }

    #[inline(always)]
    fn emit_one(&self, message: &[u8], truncated: bool, emit: &mut impl FnMut(&[u8], bool)) {
        let (kept, lost) = message.split_at(message.len().min(self.limit));
        if self.framing == Framing::Lines || self.is_text(kept) {
            emit(kept, truncated || self.is_text(lost));
        }
    }

    /// Whether `bytes` holds more than line endings.
    #[inline]
    fn is_text(&self, bytes: &[u8]) -> bool {
        bytes.iter().any(|byte| !matches!(byte, 0 | b'\r' | b'\n') || self.framing == Framing::Lines)
    }
}

fn count_digits(bytes: &[u8], most: usize) -> usize {
    bytes.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count()
}
