//! Seals: signatures that nobody can make again, because each key signs once and is then erased.
//!
//! The *seal log* is the daemon's [chain](Reader) of [events](Event). It names the first key of each sealed index, whose
//! own chain of [`Seal`]s signs the index piece by piece, and so can be pruned with its file.

mod chain;
mod events;
mod key;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

pub use chain::{Reader, Step, Writer};
pub use events::{Event, Record};
pub use key::Word;
use zerocopy::little_endian::{I64, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A record of an index's chain. It signs the bytes of the index from the end of the seal before.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Seal {
    pub index_bytes: U64,
    /// Microseconds since the epoch.
    pub time: I64,
    /// Not zero if an earlier run wrote the blocks. A power cut may then have cost their text.
    pub is_late: u8,
    pub hash: [u8; 32],
}

/// The hash of a part of an index, or of what the index has of that part.
pub fn hash_of(mut index: &File, range: Range<u64>) -> io::Result<[u8; 32]> {
    index.seek(SeekFrom::Start(range.start))?;
    Ok(blake3::Hasher::new().update_reader(index.take(range.end.saturating_sub(range.start)))?.finalize().into())
}

impl Seal {
    pub fn parse(body: &[u8]) -> Option<Seal> {
        Seal::read_from_bytes(body).ok()
    }

    pub fn bytes(&self) -> &[u8] {
        self.as_bytes()
    }
}
