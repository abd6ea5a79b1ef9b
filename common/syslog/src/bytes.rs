//! Where batches and lines are made: a `Vec`, or the caller's shared memory.

use std::ops::DerefMut;

pub trait Bytes: DerefMut<Target = [u8]> {
    /// Makes it so much longer, and returns the new bytes, which the caller must fill.
    fn append(&mut self, count: usize) -> &mut [u8];

    fn truncate(&mut self, length: usize);

    #[inline(always)]
    fn extend_from(&mut self, bytes: &[u8]) {
        self.append(bytes.len()).copy_from_slice(bytes);
    }
}

impl Bytes for Vec<u8> {
    #[inline]
    fn append(&mut self, count: usize) -> &mut [u8] {
        let start = self.len();
        self.resize(start + count, 0);
        &mut self[start..]
    }

    fn truncate(&mut self, length: usize) {
        self.truncate(length);
    }
}
