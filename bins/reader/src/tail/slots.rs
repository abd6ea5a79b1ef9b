//! The format of a bookmark: a row of slots, each changed by one small write.
//!
//! ```text
//! a slot is two copies of:  0 FORMAT   8 GENERATION   16..120 thirteen words   120 CRC-32 of all before it
//! ```
//! A write replaces the older copy, so one that is torn leaves the newer in force.

pub type Words = [u64; 13];

const COPY_BYTES: usize = 128;
const CHECKSUM: usize = COPY_BYTES - 8;

/// What a bookmark's file should hold.
pub struct Slots {
    format: [u8; 8],
    pub bytes: Vec<u8>,
}

impl Slots {
    /// Also says whether all of it was understood. If not, the result has only the rest.
    pub fn parse(format: [u8; 8], bytes: Vec<u8>) -> (Self, bool) {
        let found = Slots { format, bytes };
        let is_whole = |(slot, bytes): (usize, &[u8])| {
            let used = bytes.chunks(COPY_BYTES).filter(|copy| copy.iter().any(|&byte| byte != 0)).count();
            // Only a slot that was written once has a single copy.
            let expected = found.copies(slot).max().map_or(0, |(generation, _)| if generation == 0 { 1 } else { 2 });
            bytes.len().is_multiple_of(COPY_BYTES) && (used, found.copies(slot).count()) == (expected, expected)
        };
        if found.bytes.chunks(2 * COPY_BYTES).enumerate().all(is_whole) {
            return (found, true);
        }
        let mut rest = Slots { format, bytes: Vec::new() };
        for (slot, words) in found.all().iter().enumerate() {
            words.iter().for_each(|words| _ = rest.set(slot, words));
        }
        (rest, false)
    }

    pub fn all(&self) -> Vec<Option<Words>> {
        let count = self.bytes.len().div_ceil(2 * COPY_BYTES);
        (0..count).map(|slot| self.copies(slot).max().map(|(_, words)| words)).collect()
    }

    /// Returns the bytes that changed, and where they are.
    pub fn set(&mut self, slot: usize, words: &Words) -> (&[u8], u64) {
        let generation = self.copies(slot).max().map_or(0, |(generation, _)| generation.wrapping_add(1));
        let at = (2 * slot + (generation % 2) as usize) * COPY_BYTES;
        self.bytes.resize(self.bytes.len().max(at + COPY_BYTES), 0);
        let copy = &mut self.bytes[at..at + COPY_BYTES];
        copy[..8].copy_from_slice(&self.format);
        copy[8..16].copy_from_slice(&generation.to_le_bytes());
        copy[16..CHECKSUM].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        let checksum = u64::from(crc32fast::hash(&copy[..CHECKSUM]));
        copy[CHECKSUM..].copy_from_slice(&checksum.to_le_bytes());
        (copy, at as u64)
    }

    /// The slot's valid copies, each with its generation.
    fn copies(&self, slot: usize) -> impl Iterator<Item = (u64, Words)> {
        self.bytes.as_chunks::<COPY_BYTES>().0.iter().skip(2 * slot).take(2).filter_map(|copy| {
            let word = |index: usize| u64::from_le_bytes(copy.as_chunks().0[index]);
            let is_valid =
                copy[..8] == self.format && word(CHECKSUM / 8) == u64::from(crc32fast::hash(&copy[..CHECKSUM]));
            is_valid.then(|| (word(1), std::array::from_fn(|index| word(2 + index))))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: [u8; 8] = *b"RLTEST01";

    #[test]
    fn any_flipped_bit_is_noticed_and_leaves_the_other_copy() {
        let mut slots = Slots::parse(FORMAT, Vec::new()).0;
        (1..=3).for_each(|value| _ = slots.set(1, &[value; 13]));
        let (same, is_whole) = Slots::parse(FORMAT, slots.bytes.clone());
        assert_eq!((same.all(), is_whole), (vec![None, Some([3; 13])], true));
        assert!(!Slots::parse(*b"RLTEST02", slots.bytes.clone()).1);
        assert!(!Slots::parse(FORMAT, slots.bytes[..3 * COPY_BYTES].to_vec()).1);

        for bit in 0..8 * slots.bytes.len() {
            let mut bytes = slots.bytes.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let (rest, is_whole) = Slots::parse(FORMAT, bytes);
            let left = if bit / 8 / COPY_BYTES == 2 { 2 } else { 3 };
            assert_eq!((rest.all(), is_whole), (vec![None, Some([left; 13])], false));
            assert!(Slots::parse(FORMAT, rest.bytes).1);
        }
    }
}
