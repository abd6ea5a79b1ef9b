//! The memory that a ring lives in. Tests put a model checker's, or one that dies on cue, in its place.

use std::sync::atomic::{Ordering, fence};

use ringlog_sys::mapping::Mapping;

pub trait Memory {
    fn size(&self) -> usize;
    fn load(&self, offset: usize, order: Ordering) -> u64;
    fn store(&self, offset: usize, value: u64, order: Ordering);
    /// Appends to `out`.
    fn copy_out(&self, offset: usize, length: usize, out: &mut Vec<u8>);
    fn copy_in(&self, offset: usize, bytes: &[u8]);

    /// Keeps an earlier store from passing a later load.
    fn full_fence(&self) {
        fence(Ordering::SeqCst);
    }
}

impl Memory for Mapping {
    fn size(&self) -> usize {
        self.size()
    }

    #[inline]
    fn load(&self, offset: usize, order: Ordering) -> u64 {
        self.load(offset, order)
    }

    #[inline]
    fn store(&self, offset: usize, value: u64, order: Ordering) {
        self.store(offset, value, order);
    }

    #[inline]
    fn copy_out(&self, offset: usize, length: usize, out: &mut Vec<u8>) {
        self.copy_out(offset, length, out);
    }

    #[inline]
    fn copy_in(&self, offset: usize, bytes: &[u8]) {
        self.copy_in(offset, bytes);
    }
}
