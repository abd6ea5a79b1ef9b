//! Finds the first byte of a class, or every one, sixteen bytes at a time and with no branch for each byte.

use std::ops::Range;

use wide::bytemuck::cast;
use wide::{i8x16, u8x16};

const LANES: usize = 16;
/// The bytes that one word of marks covers.
const BLOCK: usize = 64;

/// Marks the bytes equal to `byte`.
#[inline(always)]
pub(crate) fn is(bytes: u8x16, byte: u8) -> u8x16 {
    bytes.simd_eq(u8x16::splat(byte))
}

/// Marks the bytes in `low..=high`, which must not be all of them.
#[inline(always)]
pub(crate) fn within(bytes: u8x16, low: u8, high: u8) -> u8x16 {
    // The range is moved to the top of the signed bytes, where one comparison finds it.
    let moved: i8x16 = cast(bytes + u8x16::splat(0x7f_u8.wrapping_sub(high)));
    cast(moved.simd_gt(i8x16::splat(0x7e_u8.wrapping_sub(high - low) as i8)))
}

/// The index of the first byte that `class` marks, or the length if there is none.
#[inline(always)]
pub(crate) fn first(bytes: &[u8], class: impl Fn(u8x16) -> u8x16) -> usize {
    // Most searches are for the end of a word, so the first block is tried before a loop is set up.
    if let Some(chunk) = bytes.first_chunk::<LANES>() {
        let found = marks(chunk, &class);
        if found != 0 {
            return found.trailing_zeros() as usize;
        }
    }
    first_in_any_block(bytes, class)
}

#[inline(never)]
fn first_in_any_block(bytes: &[u8], class: impl Fn(u8x16) -> u8x16) -> usize {
    let Some(last) = bytes.last_chunk::<LANES>() else {
        return (marks(&padded::<LANES>(bytes), class).trailing_zeros() as usize).min(bytes.len());
    };
    for (index, chunk) in bytes.as_chunks::<LANES>().0.iter().enumerate() {
        let found = marks(chunk, &class);
        if found != 0 {
            return index * LANES + found.trailing_zeros() as usize;
        }
    }
    bytes.len() - LANES + (marks(last, class) | 1 << LANES).trailing_zeros() as usize
}

/// Bit n is set if `class` marks byte n. `BYTES` is a multiple of sixteen, up to 64.
#[inline(always)]
pub(crate) fn marks<const BYTES: usize>(bytes: &[u8; BYTES], class: impl Fn(u8x16) -> u8x16) -> u64 {
    let mut marks = 0;
    for (index, chunk) in bytes.as_chunks().0.iter().enumerate() {
        marks |= u64::from(class(u8x16::from_array(*chunk)).to_bitmask()) << (index * LANES);
    }
    marks
}

/// The places of a class of bytes in a long text, found a stretch at a time.
///
/// A search for each would end on a branch that depends on the line's length, which no processor predicts.
pub(crate) struct Matches<'a, F> {
    text: &'a [u8],
    class: F,
    searched: usize,
    found: [usize; 2 * BLOCK],
    unused: Range<usize>,
}

impl<'a, F: Fn(u8x16) -> u8x16> Matches<'a, F> {
    #[inline]
    pub fn new(text: &'a [u8], class: F) -> Self {
        Self { text, class, searched: 0, found: [0; _], unused: 0..0 }
    }

    /// `start` must lie after the last answer.
    #[inline(always)]
    pub fn first_from(&mut self, start: usize) -> Option<usize> {
        loop {
            match self.unused.next().map(|index| self.found[index]) {
                Some(place) if place >= start => return Some(place),
                Some(_) => {}
                None if self.searched.max(start) >= self.text.len() => return None,
                None => self.search_from(self.searched.max(start)),
            }
        }
    }

    #[inline(never)]
    fn search_from(&mut self, mut at: usize) {
        let (blocks, tail) = self.text[at..].as_chunks::<BLOCK>();
        let mut count = 0;
        if blocks.is_empty() {
            self.note(at, marks(&padded::<BLOCK>(tail), &self.class) & ((1 << tail.len()) - 1), &mut count);
            at += tail.len();
        }
        for block in blocks.iter().take(BLOCK) {
            self.note(at, marks(block, &self.class), &mut count);
            at += BLOCK;
            if count >= BLOCK {
                break;
            }
        }
        (self.searched, self.unused) = (at, 0..count);
    }

    /// The first place is stored even if there is none, so that only a block with several takes a branch.
    #[inline(always)]
    fn note(&mut self, at: usize, mut marks: u64, count: &mut usize) {
        loop {
            self.found[*count % (2 * BLOCK)] = at + marks.trailing_zeros() as usize;
            *count += usize::from(marks != 0);
            marks &= marks.wrapping_sub(1);
            if marks == 0 {
                return;
            }
        }
    }
}

/// Whether `rank` gives any byte a zero. Unlike [`first`] it has no early exit, so it suits text that has none.
#[inline(always)]
pub(crate) fn any_zero(bytes: &[u8], rank: impl Fn(u8x16) -> u8x16) -> bool {
    let least = |least: u8x16, chunk: &[u8; LANES]| least.min(rank(u8x16::from_array(*chunk)));
    let of_block = |so_far: u8x16, block: &[u8; 4 * LANES]| block.as_chunks().0.iter().fold(so_far, least);
    let most = u8x16::splat(u8::MAX);
    let found = if let Some(last) = bytes.last_chunk() {
        bytes.as_chunks().0.iter().fold(of_block(most, last), of_block)
    } else if let Some(last) = bytes.last_chunk() {
        bytes.as_chunks().0.iter().fold(least(most, last), least)
    } else {
        least(most, &overlapped(bytes))
    };
    is(found, 0).to_bitmask() != 0
}

/// Copies `bytes` to a slice of their length, and returns what [`any_zero`] would.
#[inline(always)]
pub(crate) fn copy_and_find_zero(bytes: &[u8], to: &mut [u8], rank: impl Fn(u8x16) -> u8x16) -> bool {
    let (Some(last), Some(last_to)) = (bytes.last_chunk::<BLOCK>(), to.last_chunk_mut()) else {
        to.copy_from_slice(bytes);
        return any_zero(bytes, rank);
    };
    let copy = |least: u8x16, (to, from): (&mut [u8; BLOCK], &[u8; BLOCK])| {
        let lanes: [u8x16; BLOCK / LANES] = std::array::from_fn(|at| u8x16::from_array(from.as_chunks().0[at]));
        to.as_chunks_mut().0.iter_mut().zip(lanes).for_each(|(to, lane)| *to = lane.to_array());
        lanes.into_iter().fold(least, |least, lane| least.min(rank(lane)))
    };
    let least = copy(u8x16::splat(u8::MAX), (last_to, last));
    is(to.as_chunks_mut().0.iter_mut().zip(bytes.as_chunks().0).fold(least, copy), 0).to_bitmask() != 0
}

/// A copy of `text` in lower case, made in `buffer`, which only ever grows.
#[inline]
pub(crate) fn lower_case<'a>(text: &[u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    let lower = |chunk: &[u8; LANES]| {
        let bytes = u8x16::from_array(*chunk);
        (bytes | within(bytes, b'A', b'Z') & u8x16::splat(0x20)).to_array()
    };
    if buffer.len() < text.len() {
        buffer.resize(text.len(), 0);
    }
    let copy = &mut buffer[..text.len()];
    if let (Some(to), Some(from)) = (copy.last_chunk_mut(), text.last_chunk()) {
        *to = lower(from);
        copy.as_chunks_mut().0.iter_mut().zip(text.as_chunks().0).for_each(|(to, from)| *to = lower(from));
    } else {
        copy.iter_mut().zip(text).for_each(|(to, from)| *to = from.to_ascii_lowercase());
    }
    copy
}

/// Ranks the bytes below `low` as zero.
#[inline(always)]
pub(crate) fn zero_below(bytes: u8x16, low: u8) -> u8x16 {
    bytes.saturating_sub(u8x16::splat(low - 1))
}

/// Ranks `byte` as zero.
#[inline(always)]
pub(crate) fn zero_at(bytes: u8x16, byte: u8) -> u8x16 {
    bytes ^ u8x16::splat(byte)
}

/// Ranks the bytes outside `low..=b'~'` as zero.
#[inline(always)]
pub(crate) fn zero_unless_printable_from(bytes: u8x16, low: u8) -> u8x16 {
    // The addition wraps DEL and everything above it round to the bottom.
    zero_below(bytes + u8x16::splat(0x81), low + 0x81)
}

/// A block that holds every one of fewer than sixteen bytes, and otherwise letters. It needs no `memcpy`.
#[inline(always)]
fn overlapped(bytes: &[u8]) -> [u8; LANES] {
    let word = |chunk: &[u8; 4]| u64::from(u32::from_le_bytes(*chunk));
    let (low, high) = match (bytes.first_chunk().zip(bytes.last_chunk()), bytes.first_chunk().zip(bytes.last_chunk())) {
        (Some((first, last)), _) => (u64::from_le_bytes(*first), u64::from_le_bytes(*last)),
        (_, Some((first, last))) => (word(first) << 32 | word(last), word(first) << 32 | word(last)),
        _ => {
            let all = bytes.iter().fold(u64::from_le_bytes([b'a'; 8]), |all, byte| all << 8 | u64::from(*byte));
            (all, all)
        }
    };
    (u128::from(high) << 64 | u128::from(low)).to_le_bytes()
}

#[inline]
fn padded<const BYTES: usize>(bytes: &[u8]) -> [u8; BYTES] {
    let mut chunk = [0; BYTES];
    chunk[..bytes.len()].copy_from_slice(bytes);
    chunk
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn within_marks_just_the_bytes_of_its_range() {
        let bytes = Vec::from_iter(0..=u8::MAX);
        for (low, high) in [(0, 0), (0, 0x1f), (0, 0x7f), (b'a', b'z'), (b'!', b'~'), (0x70, 0x90), (1, 0xff)] {
            for lane in bytes.as_chunks::<LANES>().0 {
                let marks = lane.map(|byte| if (low..=high).contains(&byte) { 0xff } else { 0 });
                assert_eq!(within(u8x16::from_array(*lane), low, high).to_array(), marks);
            }
        }
    }
}
