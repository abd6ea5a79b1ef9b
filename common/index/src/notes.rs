//! What an output notes of each record as it formats it. Notes go with the text through the journal and waiting
//! files, and become the index's entries once the text is in its file.
//!
//! ```text
//! notes:   | bytes of text that they are for u32 | note | note | …
//! note:    | received i64 | serial u64 | end of its text u32 | priority u16 | bytes of source u16 | source |
//! source:  | origin |, or | origin | host | app |; empty if it is that of the note before
//! origin:  | flags u8: 1 it has a uid, 2 names follow | uid u32 | input | tenant |
//! ```
//! Each name has its length in a byte before it. Notes are for the *end* of a text, so they still fit once its start
//! has been written.

use ringlog_syslog::Record;
use zerocopy::little_endian::{I64, U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub(crate) const HAS_UID: u8 = 1;
pub(crate) const HAS_NAMES: u8 = 2;
const TOTAL_BYTES: usize = 4;
/// The most that one push adds.
pub const MAX_NOTE_BYTES: usize = TOTAL_BYTES + size_of::<Fixed>() + 5 + 4 * 256;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Fixed {
    received: I64,
    serial: U64,
    end: U32,
    priority: U16,
    source_bytes: U16,
}

#[derive(Default)]
pub struct Notes {
    bytes: Vec<u8>,
    /// Where the latest source is.
    source: std::ops::Range<usize>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Note<'a> {
    pub received: i64,
    pub serial: u64,
    pub priority: u16,
    pub source: &'a [u8],
    /// How many bytes of the text come after its own.
    pub before_end: usize,
}

impl Notes {
    /// For a record that made `length` bytes of text. `with_names` is for a format that may lack the host or the app.
    /// Returns the bytes that it added.
    #[inline]
    pub fn push(&mut self, record: &Record, length: usize, with_names: bool) -> usize {
        let before = self.bytes.len();
        if before == 0 {
            self.bytes.extend_from_slice(&[0; TOTAL_BYTES]);
        }
        let (total, _) = U32::mut_from_prefix(&mut self.bytes).expect("it was just made");
        *total += length as u32;
        let fixed = Fixed {
            received: record.envelope().received.into(),
            serial: record.serial().into(),
            end: *total,
            priority: record.priority().index().into(),
            source_bytes: 0.into(),
        };
        self.bytes.extend_from_slice(fixed.as_bytes());
        if with_names || !self.has_origin_of(record) {
            self.push_source(record, with_names);
        }
        self.bytes.len() - before
    }

    #[inline]
    fn has_origin_of(&self, record: &Record) -> bool {
        let envelope = record.envelope();
        let Some((&[flags, a, b, c, d], names)) = self.bytes[self.source.clone()].split_first_chunk() else {
            return false;
        };
        let uid = (flags & HAS_UID != 0).then_some(u32::from_le_bytes([a, b, c, d]));
        let (input, tenant) = (envelope.input.as_bytes(), envelope.tenant.as_bytes());
        uid == envelope.sender.map(|sender| sender.uid)
            && flags & HAS_NAMES == 0
            && (usize::from(names[0]), names.len()) == (input.len(), input.len() + tenant.len() + 2)
            && names[1..].starts_with(input)
            && (tenant.is_empty() || names.ends_with(tenant))
    }

    fn push_source(&mut self, record: &Record, with_names: bool) {
        let (envelope, start) = (record.envelope(), self.bytes.len());
        self.bytes.push(envelope.sender.map_or(0, |_| HAS_UID) | if with_names { HAS_NAMES } else { 0 });
        self.bytes.extend_from_slice(&envelope.sender.map_or(0, |sender| sender.uid).to_le_bytes());
        let names = [envelope.input.as_bytes(), envelope.tenant.as_bytes(), record.host(), record.app()];
        for name in &names[..if with_names { 4 } else { 2 }] {
            let name = &name[..name.len().min(u8::MAX.into())];
            self.bytes.push(name.len() as u8);
            // With that byte, a sender could write what looks like the header of a block.
            self.bytes.extend(name.iter().map(|&byte| if byte == 0xff { b'?' } else { byte }));
        }
        if self.bytes[start..] == self.bytes[self.source.clone()] {
            return self.bytes.truncate(start);
        }
        self.source = start..self.bytes.len();
        self.bytes[start - 2..start].copy_from_slice(&(self.source.len() as u16).to_le_bytes());
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.source = 0..0;
    }
}

impl From<Vec<u8>> for Notes {
    fn from(bytes: Vec<u8>) -> Self {
        Notes { bytes, source: 0..0 }
    }
}

/// How many bytes at the end of a text the notes are for, and the notes. It ends at any that is damaged.
pub(crate) fn read(stored: &[u8]) -> (usize, impl Iterator<Item = Note<'_>>) {
    let (total, mut rest) = U32::read_from_prefix(stored).map_or((0, &[][..]), |(total, rest)| (total.get(), rest));
    let mut source = &[][..];
    let notes = std::iter::from_fn(move || {
        let fixed;
        (fixed, rest) = Fixed::ref_from_prefix(rest).ok()?;
        if fixed.source_bytes != 0 {
            source = rest.split_off(..usize::from(fixed.source_bytes.get()))?;
        }
        Some(Note {
            received: fixed.received.get(),
            serial: fixed.serial.get(),
            priority: fixed.priority.get(),
            source,
            before_end: total.checked_sub(fixed.end.get())? as usize,
        })
    });
    (total as usize, notes)
}
