//! Finds the first byte of a class, sixteen bytes at a time and with no branch for each byte.

use wide::u8x16;

const LANES: usize = 16;

/// Marks the bytes equal to `byte`.
#[inline(always)]
pub(crate) fn is(bytes: u8x16, byte: u8) -> u8x16 {
    bytes.simd_eq(u8x16::splat(byte))
}

/// Marks the bytes in `low..=high`.
#[inline(always)]
pub(crate) fn within(bytes: u8x16, low: u8, high: u8) -> u8x16 {
    let shifted = bytes - u8x16::splat(low);
    shifted.min(u8x16::splat(high - low)).simd_eq(shifted)
}

/// The index of the first byte that `class` marks, or the length if there is none.
#[inline(always)]
pub(crate) fn first(bytes: &[u8], class: impl Fn(u8x16) -> u8x16) -> usize {
    let marks = |chunk: &[u8; LANES]| class(u8x16::from_array(*chunk)).to_bitmask();
    let Some(last) = bytes.last_chunk() else {
        return (marks(&padded(bytes)).trailing_zeros() as usize).min(bytes.len());
    };
    for (index, chunk) in bytes.as_chunks().0.iter().enumerate() {
        let found = marks(chunk);
        if found != 0 {
            return index * LANES + found.trailing_zeros() as usize;
        }
    }
    bytes.len() - LANES + (marks(last) | 1 << LANES).trailing_zeros() as usize
}

/// Whether `class` marks any byte. On long text that has none, this is quicker than [`first`].
#[inline(always)]
pub(crate) fn any(bytes: &[u8], class: impl Fn(u8x16) -> u8x16) -> bool {
    let Some(last) = bytes.last_chunk::<{ 4 * LANES }>() else { return first(bytes, class) < bytes.len() };
    let marks = |found: u8x16, block: &[u8; 4 * LANES]| {
        block.as_chunks().0.iter().fold(found, |found, chunk| found | class(u8x16::from_array(*chunk)))
    };
    bytes.as_chunks().0.iter().fold(marks(u8x16::splat(0), last), marks).to_bitmask() != 0
}

#[inline]
fn padded(bytes: &[u8]) -> [u8; LANES] {
    let mut chunk = [0; LANES];
    chunk[..bytes.len()].copy_from_slice(bytes);
    chunk
}
