//! Batches: the payload of a queue's frame. Rings and spools store them, so any change here needs a new
//! version of both of those formats.
//!
//! A batch is a series of runs, and a run is one envelope and its entries. Numbers are little-endian, and nothing
//! is aligned. A queue carries either messages (reader to worker) or records (worker to output).
//!
//! ```text
//! run        0  u32  bytes of entries          record    0  u32  bytes of message
//!            4  u32  number of entries                   4  u32  start of msg
//!            8  i64  received, µs                        8  u32  end of structured data, or 0
//!           16  u16  bytes of file                      12  i64  time, µs
//!           18  u8   bytes of input                     20  i16  offset, minutes east
//!           19  u8   bytes of tenant                    22  u16  flags (`record::flag`)
//!           20  u8   bytes of peer name                 24  u16  bytes of supplied names
//!           21  u8   bytes of peer: 0, 4, 16            26  u16  start of structured data or tag
//!           22  u8   bytes of sender: 0, 12             28  u16  bytes that filters added
//!           23       peer, in network order             30  u8   facility; 24 mark, 25.. extra
//!                    sender: u32 pid, uid, gid          31  u8   severity
//!                    input, tenant, peer name, file     32  u8   fraction digits
//!                    entries                            33  u8   bytes of space or BOM before msg
//!                                                       34  5 spans: host, app, pid, msgid, from-host
//! message    0  u32  bytes × 2, + 1 if truncated        49       message, then supplied names
//!            4       message
//!                                              span      0  u16  start; + 32768 in the supplied names
//!                                                        2  u8   bytes
//! ```

mod read;
mod write;

use zerocopy::little_endian::{I64, U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::filter::MAX_GROWTH_BYTES;
use crate::record::{Header, MAX_NAME_BYTES};

pub use read::{BatchError, Run, runs};
pub use write::BatchWriter;

/// A longer path in an envelope is cut, as is an input, tenant or peer name past 255 bytes.
const MAX_FILE_BYTES: usize = 4096;
const MAX_ENVELOPE_BYTES: usize = size_of::<RunHeader>() + 16 + 12 + 3 * MAX_NAME_BYTES + MAX_FILE_BYTES;

/// The most that one `begin_run` and one push add to a batch, for a message of at most `max_message` bytes,
/// whatever filters did to it.
pub const fn max_entry_bytes(max_message: usize) -> usize {
    max_message + MAX_ENVELOPE_BYTES + size_of::<Header>() + 5 * MAX_NAME_BYTES + MAX_GROWTH_BYTES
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
    entries_length: U32,
    count: U32,
    received: I64,
    file_length: U16,
    input_length: u8,
    tenant_length: u8,
    peer_name_length: u8,
    peer_length: u8,
    sender_length: u8,
}
