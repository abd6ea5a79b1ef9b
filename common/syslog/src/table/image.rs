//! One compiled table, read in place.
//!
//! ```text
//! image   Header, the rows, then the five sections     row    u8 kind, u16 bytes of value, u16 bytes of key, value, key
//! slot    u32 high half of a key's hash, u32 row       range  u32 or u128 first number or address, u32 row
//! ```
//! A row is named by its offset, and 0 is none. Numbers are little-endian. Text keys are found through the slots, by
//! linear probing. Networks are flattened into sorted ranges, each of which lasts until the next and has the row of the
//! longest prefix there. A summary holds every [`SUMMARY_STEP`]th range, so that most of a search stays in the cache.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::key::{MAX_KEY_BYTES, Network, hash, leading_number};
use crate::fields::{Kind, Value};

pub(super) const SUMMARY_STEP: usize = 32;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    pub flags: U32,
    pub seed: U32,
    pub default_row: U32,
    pub slots: Section,
    /// The summary, and then the ranges: of IPv4 addresses or of numbers, and of IPv6 addresses.
    pub narrow: [Section; 2],
    pub wide: [Section; 2],
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Section {
    pub start: U32,
    pub end: U32,
}

impl Header {
    /// A key that is an address or a network is looked for among the ranges.
    pub const HAS_NETWORKS: u32 = 1;
    /// Every key is read as a number.
    pub const HAS_NUMBERS: u32 = 2;
    /// Text keys are stored in lower case.
    pub const IGNORES_CASE: u32 = 4;

    /// An image that is too short for one has no rows.
    pub fn of(image: &[u8]) -> Self {
        Self::read_from_prefix(image).map(|(header, _)| header).unwrap_or_default()
    }

    pub fn get<'a>(&self, image: &'a [u8], key: &[u8]) -> Option<Value<'a>> {
        let found = self.find(image, key).and_then(|offset| row(image, offset));
        found.or_else(|| row(image, self.default_row.get())).map(|(_, value)| value)
    }

    fn find(&self, image: &[u8], key: &[u8]) -> Option<u32> {
        let has = |flag| self.flags.get() & flag != 0;
        if has(Self::HAS_NUMBERS) {
            return in_ranges::<8>(image, self.narrow, leading_number(key).into());
        }
        match has(Self::HAS_NETWORKS).then(|| Network::read(key)).flatten() {
            Some(Network { is_ipv6: true, first, .. }) => in_ranges::<20>(image, self.wide, first),
            Some(Network { first, .. }) => in_ranges::<8>(image, self.narrow, first),
            None if key.len() > MAX_KEY_BYTES => None,
            None if has(Self::IGNORES_CASE) => {
                let lowered = &mut [0; MAX_KEY_BYTES][..key.len()];
                lowered.copy_from_slice(key);
                lowered.make_ascii_lowercase();
                self.in_slots(image, lowered)
            }
            None => self.in_slots(image, key),
        }
    }

    fn in_slots(&self, image: &[u8], key: &[u8]) -> Option<u32> {
        let (slots, hash) = (self.slots.entries(image), hash(key, self.seed.get()));
        Some(row_of(&slots[probe(image, slots, key, hash)?]))
    }
}

impl Section {
    fn entries<const BYTES: usize>(self, image: &[u8]) -> &[[u8; BYTES]] {
        image.get(self.start.get() as usize..self.end.get() as usize).unwrap_or_default().as_chunks().0
    }
}

/// The index of the slot that has this key, or else of the free one where it belongs.
pub(super) fn probe(rows: &[u8], slots: &[[u8; 8]], key: &[u8], hash: u64) -> Option<usize> {
    let tag = ((hash >> 32) as u32).to_le_bytes();
    let mut indexes = (0..slots.len()).map(|step| (hash as usize).wrapping_add(step) & (slots.len() - 1));
    indexes.find(|&index| match row_of(&slots[index]) {
        0 => true,
        offset => slots[index][..4] == tag && row(rows, offset).is_some_and(|(own, _)| own == key),
    })
}

fn in_ranges<const BYTES: usize>(image: &[u8], [summary, all]: [Section; 2], number: u128) -> Option<u32> {
    let has_begun = |range: &[u8; BYTES]| {
        let mut first = [0; 16];
        first[..BYTES - 4].copy_from_slice(&range[..BYTES - 4]);
        u128::from_le_bytes(first) <= number
    };
    let group = summary.entries(image).partition_point(has_begun).checked_sub(1)?;
    let ranges = all.entries(image).chunks(SUMMARY_STEP).nth(group)?;
    // Counting, unlike a binary search, has the processor fetch all of the group from memory at once.
    ranges.get(ranges.iter().filter(|range| has_begun(range)).count().checked_sub(1)?).map(row_of)
}

/// Of a slot or a range.
pub(super) fn row_of<const BYTES: usize>(entry: &[u8; BYTES]) -> u32 {
    entry.last_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes))
}

/// Its key and its value.
pub(super) fn row(image: &[u8], offset: u32) -> Option<(&[u8], Value<'_>)> {
    let (&[kind, a, b, c, d], rest) = image.get(offset as usize..).filter(|_| offset != 0)?.split_first_chunk()?;
    let (bytes, rest) = rest.split_at_checked(u16::from_le_bytes([a, b]).into())?;
    Some((rest.get(..u16::from_le_bytes([c, d]).into())?, Value { kind: Kind::from_byte(kind), bytes }))
}

/// The caller has seen to it that both lengths fit.
pub(super) fn push_row(key: &[u8], value: Value<'_>, image: &mut Vec<u8>) {
    let ([a, b], [c, d]) = ((value.bytes.len() as u16).to_le_bytes(), (key.len() as u16).to_le_bytes());
    image.extend_from_slice(&[value.kind as u8, a, b, c, d]);
    image.extend_from_slice(value.bytes);
    image.extend_from_slice(key);
}
