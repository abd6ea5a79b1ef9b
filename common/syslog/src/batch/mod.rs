//! Batches: the payload of a queue's frame. They carry their own version, apart from that of a ring or spool.
//!
//! A batch is a series of runs, and a run is one envelope and its entries. Numbers are little-endian, and nothing
//! is aligned. A queue carries either messages (reader to worker) or records (worker to output).
//!
//! ```text
//! run        0  u24  bytes of entries          record    0  u32  bytes of message
//!            3  u8   version: 2                          4  u32  start of msg
//!            4  u32  number of entries                   8  u32  end of structured data, or 0
//!            8  i64  received, µs                       12  i64  time, µs
//!           16  u16  bytes of file                      20  i16  offset, minutes east
//!           18  u8   bytes of input                     22  u16  flags (`record::flag`)
//!           19  u8   bytes of tenant                    24  u16  bytes of supplied names
//!           20  u8   bytes of peer name                 26  u16  start of structured data or tag
//!           21  u8   bytes of peer: 0, 4, 16            28  u16  bytes that filters added
//!           22  u8   bytes of sender: 0, 12             30  u8   facility; 24 mark, 25.. extra
//!           23  u8   flags: 1 proven                    31  u8   severity
//!           24       peer, in network order             32  u8   fraction digits
//!                    sender: u32 pid, uid, gid          33  u8   bytes of space or BOM before msg
//!                    input, tenant, peer name, file     34  5 spans: host, app, pid, msgid, from-host
//!                    entries                            49       message, then supplied names
//!                                                           u16  bytes of fields, then those, if a flag says so
//!                                                           u64  serial number, if a flag says so
//! message    0  u32  bytes × 2, + 1 if truncated            u16  number of outputs that take it
//!            4       message                                u16  each one's index among its queue's outputs
//!
//!                                              span      0  u16  start; + 32768 in the supplied names
//!                                                        2  u8   bytes
//! ```
//! Version 1 has a zero for its version, no flags in a run, and no fields or outputs in a record.

mod read;
mod write;

pub use read::{BatchError, Outputs, Run, runs};
pub use write::{Batch, BatchWriter};
use zerocopy::little_endian::{I64, U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::record::{Header, MAX_GROWTH_BYTES, MAX_NAME_BYTES};

const VERSION: u32 = 2;
const VERSION_SHIFT: u32 = 24;
const PROVEN: u8 = 1;

/// A longer path in an envelope is cut, as is an input, tenant or peer name past 255 bytes.
const MAX_FILE_BYTES: usize = 4096;
const MAX_ENVELOPE_BYTES: usize = size_of::<RunHeader>() + 1 + 16 + 12 + 3 * MAX_NAME_BYTES + MAX_FILE_BYTES;

/// The most that one `begin_run` and one push add to a batch, for a message of at most `max_message` bytes,
/// whatever filters did to it. Each output that a record is marked with adds two more, and its fields add
/// at most [`MAX_FIELDS_BYTES`](crate::MAX_FIELDS_BYTES).
pub const fn max_entry_bytes(max_message: usize) -> usize {
    max_message + MAX_ENVELOPE_BYTES + size_of::<Header>() + 12 + 5 * MAX_NAME_BYTES + MAX_GROWTH_BYTES
}

/// When the first entry of a batch that starts with these bytes was received. That lies at a fixed place, before
/// anything that a sender wrote.
pub fn first_received(start: &[u8]) -> Option<i64> {
    start.get(std::mem::offset_of!(RunHeader, received)..)?.first_chunk().copied().map(i64::from_le_bytes)
}

/// One framed message, not yet parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub bytes: &'a [u8],
    pub truncated: bool,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct RunHeader {
    length_and_version: U32,
    count: U32,
    received: I64,
    file_length: U16,
    input_length: u8,
    tenant_length: u8,
    peer_name_length: u8,
    peer_length: u8,
    sender_length: u8,
}
