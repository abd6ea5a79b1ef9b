//! A growing run of bytes that can lie in shared memory, so that they are made where they are to be published.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use memmap2::MmapRaw;

const LEAST_HEAP_BYTES: usize = 256;

/// It is on the heap, unless a [`Mapping`](crate::mapping::Mapping) has lent it room. If it outgrows that, it moves back.
pub struct Buffer {
    start: *mut u8,
    length: usize,
    capacity: usize,
    /// All of it is room, whatever `length` is.
    heap: Vec<u8>,
    lender: Option<Arc<MmapRaw>>,
}

impl Buffer {
    /// Makes it so much longer, and returns the new bytes, which hold whatever was there.
    #[inline(always)]
    pub fn append(&mut self, count: usize) -> &mut [u8] {
        if count > self.capacity - self.length {
            self.move_to_heap_with(count);
        }
        let new = self.start.wrapping_add(self.length);
        self.length += count;
        crate::prefetch::after(new);
        // SAFETY: as in `deref_mut`, and they are within the capacity.
        unsafe { std::slice::from_raw_parts_mut(new, count) }
    }

    #[inline]
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// Also gives back the room that it was lent.
    pub fn clear(&mut self) {
        (self.start, self.length, self.capacity, self.lender) = (self.heap.as_mut_ptr(), 0, self.heap.len(), None);
    }

    pub fn heap_bytes(&self) -> usize {
        self.heap.len()
    }

    pub fn move_to_heap(&mut self) {
        self.move_to_heap_with(0);
    }

    #[cold]
    fn move_to_heap_with(&mut self, more: usize) {
        let needed = self.length.strict_add(more);
        if self.heap.len() < needed || self.lender.is_some() {
            let mut heap = match self.heap.len() < needed {
                true => vec![0; (needed + needed / 2).max(LEAST_HEAP_BYTES)],
                false => std::mem::take(&mut self.heap),
            };
            heap[..self.length].copy_from_slice(self);
            (self.heap, self.lender) = (heap, None);
        }
        (self.start, self.capacity) = (self.heap.as_mut_ptr(), self.heap.len());
    }

    /// Empties it.
    ///
    /// # Safety
    /// The room must be a writable part of `lender`, which nothing else uses while this holds that.
    pub(crate) unsafe fn borrow(&mut self, lender: Arc<MmapRaw>, start: *mut u8, capacity: usize) {
        (self.start, self.length, self.capacity, self.lender) = (start, 0, capacity, Some(lender));
    }

    /// If `lender` has lent it its room, gives back what it has not used, and returns the length of the rest.
    pub(crate) fn give_back_unused(&mut self, lender: &Arc<MmapRaw>) -> Option<usize> {
        self.lender.as_ref().filter(|own| Arc::ptr_eq(own, lender))?;
        self.capacity = self.length;
        Some(self.length)
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(mut heap: Vec<u8>) -> Self {
        Buffer { start: heap.as_mut_ptr(), length: heap.len(), capacity: heap.len(), heap, lender: None }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: as in `deref_mut`.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: `start` leads to `capacity` initialised bytes, which `heap` or `lender` keeps for this buffer alone.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.length) }
    }
}
