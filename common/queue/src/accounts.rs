//! Running counts of records, one for each input or output that a queue serves.
//!
//! Each frame has a share for each account that it has records of, which says how many there were before it. So the
//! consumer can count what lay in frames that never reached it.
//!
//! ```text
//! in a frame    0 account u32   4 records u32   8 queued before it u64          (little-endian)
//! in the ring   0 STAMP   8, 16 queued and dropped before frame STAMP - 1   24, 32 the same after it
//! in the cursor 0 the running count up to which records are released
//! ```

use std::sync::atomic::Ordering::{Acquire, Release};

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::layout::PAGE;
use crate::memory::Memory;

pub const SHARE_BYTES: usize = size_of::<StoredShare>();
const ENTRY_BYTES: usize = 64;
const STAMP: usize = 0;
const BEFORE: usize = 8;
const AFTER: usize = 24;

/// So many records belong to one account.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub account: usize,
    pub records: u64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct StoredShare {
    pub account: U32,
    pub records: U32,
    pub before: U64,
}

impl StoredShare {
    pub fn all(bytes: &[u8]) -> &[StoredShare] {
        <[StoredShare]>::ref_from_bytes(bytes).unwrap_or_default()
    }

    pub fn after(&self) -> u64 {
        self.before.get().wrapping_add(self.records.get().into())
    }
}

/// What a producer has ever been given for one account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub queued: u64,
    /// For want of room.
    pub dropped: u64,
}

pub fn in_ring(account: usize) -> usize {
    PAGE + ENTRY_BYTES * account
}

pub fn in_cursor(account: usize) -> usize {
    PAGE + 8 * account
}

/// The totals of the frames before `published`, which the producer must not have passed meanwhile.
pub fn totals(ring: &impl Memory, account: usize, published: u64) -> Totals {
    let load = |field| ring.load(in_ring(account) + field, Acquire);
    let pair = |field| Totals { queued: load(field), dropped: load(field + 8) };
    // In the opposite order to `stage`.
    let after = pair(AFTER);
    if load(STAMP) <= published { after } else { pair(BEFORE) }
}

/// Sets the totals that count once frame `sequence` is published. A SIGKILL at any step leaves those before it.
pub fn stage(ring: &impl Memory, account: usize, sequence: u64, before: Totals, after: Totals) {
    let store = |field, value| ring.store(in_ring(account) + field, value, Release);
    store(BEFORE, before.queued);
    store(BEFORE + 8, before.dropped);
    store(STAMP, sequence + 1);
    store(AFTER, after.queued);
    store(AFTER + 8, after.dropped);
}

/// Sets the totals outright, which takes back whatever was staged.
pub fn set(ring: &impl Memory, account: usize, totals: Totals) {
    ring.store(in_ring(account) + AFTER, totals.queued, Release);
    ring.store(in_ring(account) + AFTER + 8, totals.dropped, Release);
    ring.store(in_ring(account) + STAMP, 0, Release);
}
