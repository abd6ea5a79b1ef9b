//! Reads a batch, which a hostile process may have written: every length is checked.

use std::net::IpAddr;

use zerocopy::FromBytes;
use zerocopy::little_endian::{U16, U32, U64};

use super::{Message, PROVEN, RunHeader, VERSION, VERSION_SHIFT};
use crate::envelope::{Credentials, Envelope};
use crate::fields::Fields;
use crate::record::{Header, Record, flag};

const MIN_ENTRY_BYTES: usize = 4;

/// Why the rest of a batch or run cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("a run's envelope is cut short or malformed")]
    Envelope,
    #[error("an entry reaches past the end of its run")]
    Entry,
    #[error("a run does not hold the number of entries that it states")]
    Count,
    #[error("a run is damaged, or was written by a later release")]
    Version,
}

/// The outputs that take a record, as indexes among those of its queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outputs<'a>(&'a [U16]);

impl Outputs<'_> {
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|index| usize::from(index.get()))
    }
}

/// One envelope and its entries.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    pub envelope: Envelope<'a>,
    is_version_1: bool,
    count: usize,
    entries: &'a [u8],
}

/// The runs of a batch. The iterator ends after an error.
pub fn runs(mut batch: &[u8]) -> impl Iterator<Item = Result<Run<'_>, BatchError>> {
    std::iter::from_fn(move || {
        if batch.is_empty() {
            return None;
        }
        let is_known = batch.get(3).is_none_or(|&version| matches!(version.into(), 0 | VERSION));
        let run = match take_run(&mut batch) {
            _ if !is_known => Err(BatchError::Version),
            Some(run) if run.count > run.entries.len() / MIN_ENTRY_BYTES => Err(BatchError::Count),
            Some(run) => Ok(run),
            None => Err(BatchError::Envelope),
        };
        if run.is_err() {
            batch = &[];
        }
        Some(run)
    })
}

impl<'a> Run<'a> {
    /// The number of entries that the run states. Its iterators give no more than these, and one error.
    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// False for a run of version 1, whose records do not say which outputs take them.
    #[inline]
    pub fn is_routed(&self) -> bool {
        !self.is_version_1
    }

    #[inline]
    pub fn messages(&self) -> impl Iterator<Item = Result<Message<'a>, BatchError>> + use<'a> {
        entries(self.entries, self.count, |bytes| {
            let word = take::<U32>(bytes)?.get();
            Some(Message { bytes: bytes.split_off(..(word >> 1) as usize)?, truncated: word & 1 == 1 })
        })
    }

    #[inline]
    pub fn records(&self) -> impl Iterator<Item = Result<Record<'_>, BatchError>> {
        self.routed_records().map(|entry| entry.map(|(record, _)| record))
    }

    #[inline]
    pub fn routed_records(&self) -> impl Iterator<Item = Result<(Record<'_>, Outputs<'_>), BatchError>> {
        entries(self.entries, self.count, |bytes| {
            let header = take::<Header>(bytes)?;
            let raw = bytes.split_off(..header.raw_length.get() as usize)?;
            let supplied = bytes.split_off(..usize::from(header.supplied_length.get()))?;
            let fields_length = if header.has(flag::FIELDS) { take::<U16>(bytes)?.get() } else { 0 };
            let fields = Fields(bytes.split_off(..fields_length.into())?);
            let serial = if header.has(flag::SERIAL) { take::<U64>(bytes)?.get() } else { 0 };
            let count = if self.is_version_1 { 0 } else { take::<U16>(bytes)?.get() };
            let (outputs, rest) = <[U16]>::ref_from_prefix_with_elems(bytes, count.into()).ok()?;
            *bytes = rest;
            Some((Record { envelope: &self.envelope, header, raw, supplied, fields, serial }, Outputs(outputs)))
        })
    }
}

#[inline]
fn entries<'a, T>(
    mut bytes: &'a [u8],
    mut left: usize,
    take_entry: impl Fn(&mut &'a [u8]) -> Option<T>,
) -> impl Iterator<Item = Result<T, BatchError>> {
    std::iter::from_fn(move || {
        let error = match (left, bytes.len()) {
            (0, 0) => return None,
            (0, _) | (_, 0) => BatchError::Count,
            _ => match take_entry(&mut bytes) {
                Some(entry) => {
                    left -= 1;
                    return Some(Ok(entry));
                }
                None => BatchError::Entry,
            },
        };
        (left, bytes) = (0, &[]);
        Some(Err(error))
    })
}

#[inline]
fn take<'a, T: FromBytes + zerocopy::KnownLayout + zerocopy::Immutable>(bytes: &mut &'a [u8]) -> Option<&'a T> {
    let (value, rest) = T::ref_from_prefix(bytes).ok()?;
    *bytes = rest;
    Some(value)
}

#[inline]
fn take_text<'a>(bytes: &mut &'a [u8], length: usize) -> Option<&'a str> {
    if length == 0 { Some("") } else { str::from_utf8(bytes.split_off(..length)?).ok() }
}

fn take_run<'a>(bytes: &mut &'a [u8]) -> Option<Run<'a>> {
    let header = take::<RunHeader>(bytes)?;
    let is_version_1 = header.length_and_version.get() >> VERSION_SHIFT == 0;
    let flags = if is_version_1 { 0 } else { *take::<u8>(bytes)? };
    let peer = match header.peer_length {
        0 => None,
        4 => Some(IpAddr::from(*take::<[u8; 4]>(bytes)?)),
        16 => Some(IpAddr::from(*take::<[u8; 16]>(bytes)?)),
        _ => return None,
    };
    let sender = match header.sender_length {
        0 => None,
        12 => Some(take::<[U32; 3]>(bytes)?.map(U32::get)).map(|[pid, uid, gid]| Credentials { pid, uid, gid }),
        _ => return None,
    };
    let envelope = Envelope {
        received: header.received.get(),
        peer,
        sender,
        proven: flags & PROVEN != 0,
        input: take_text(bytes, header.input_length.into())?,
        tenant: take_text(bytes, header.tenant_length.into())?,
        peer_name: take_text(bytes, header.peer_name_length.into())?,
        file: take_text(bytes, header.file_length.get().into())?,
    };
    let entries = bytes.split_off(..(header.length_and_version.get() % (1 << VERSION_SHIFT)) as usize)?;
    Some(Run { envelope, is_version_1, count: header.count.get() as usize, entries })
}
