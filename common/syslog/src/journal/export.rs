//! Reads the journal's export format as a stream, in bounded memory however long a value is.
//!
//! A field is `NAME=value` and a newline. Or it is `NAME`, a newline, the value's length as a little-endian u64, the
//! value and a newline. An empty line ends an entry.

use super::Entry;

/// journald allows 64.
const MAX_NAME_BYTES: usize = u8::MAX as usize;

/// After one of these, the rest of the stream cannot be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExportError {
    #[error("a field's name is longer than {MAX_NAME_BYTES} bytes")]
    Name,
    #[error("a binary field is longer than it says")]
    Length,
    #[error("an entry has no cursor")]
    Cursor,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Name,
    Text,
    Length,
    /// With the bytes that are yet to come.
    Binary(u64),
    /// The entry is whole, and has been handed out.
    Finished,
}

#[derive(Debug)]
pub struct ExportReader {
    state: State,
    name: Vec<u8>,
    value: Vec<u8>,
    /// One more than anything that is kept, so that a cut shows.
    max_value_bytes: usize,
    keeps_text: bool,
    entry: Entry,
}

impl ExportReader {
    /// `keeps_text` keeps `MESSAGE` and `SYSLOG_RAW` among an entry's named fields.
    pub fn new(max_message_size: usize, keeps_text: bool) -> Self {
        let (name, value, entry) = Default::default();
        let max_value_bytes = max_message_size.max(Entry::MAX_VALUE_BYTES) + 1;
        ExportReader { state: State::Finished, name, value, max_value_bytes, keeps_text, entry }
    }

    /// Takes bytes from `input` up to the end of the next entry. None once all are taken.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<&Entry>, ExportError> {
        while let Some(&first) = input.first() {
            self.state = match self.state {
                State::Finished => {
                    self.entry.clear();
                    State::Name
                }
                State::Name if first == b'\n' && self.name.is_empty() => {
                    (*input, self.state) = (&input[1..], State::Finished);
                    return self.entry.cursor.map(|_| Some(&self.entry)).ok_or(ExportError::Cursor);
                }
                State::Name => {
                    let end = memchr::memchr2(b'=', b'\n', input).unwrap_or(input.len());
                    if self.name.len() + end > MAX_NAME_BYTES {
                        return Err(ExportError::Name);
                    }
                    self.name.extend_from_slice(&input[..end]);
                    *input = &input[end..];
                    match input.split_off_first() {
                        Some(b'=') => State::Text,
                        Some(_) => State::Length,
                        None => State::Name,
                    }
                }
                State::Text => {
                    self.take(input, memchr::memchr(b'\n', input).unwrap_or(usize::MAX));
                    if input.is_empty() { State::Text } else { State::Binary(0) }
                }
                State::Length => {
                    self.take(input, 8 - self.value.len());
                    let Ok(length) = self.value.as_slice().try_into() else { continue };
                    self.value.clear();
                    State::Binary(u64::from_le_bytes(length))
                }
                State::Binary(0) if first != b'\n' => return Err(ExportError::Length),
                State::Binary(0) => {
                    *input = &input[1..];
                    self.entry.add(&self.name, &self.value, self.keeps_text);
                    self.name.clear();
                    self.value.clear();
                    State::Name
                }
                State::Binary(left) => State::Binary(left - self.take(input, left.try_into().unwrap_or(usize::MAX))),
            };
        }
        Ok(None)
    }

    /// Moves up to `most` bytes into the value, and returns how many that was.
    fn take(&mut self, input: &mut &[u8], most: usize) -> u64 {
        let taken;
        (taken, *input) = input.split_at(most.min(input.len()));
        self.value.extend_from_slice(&taken[..taken.len().min(self.max_value_bytes - self.value.len())]);
        taken.len() as u64
    }
}
