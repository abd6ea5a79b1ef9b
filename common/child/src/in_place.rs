//! Lets batches and lines be made in a buffer, and so in the shared memory from which they are published.

use std::ops::{Deref, DerefMut};

use ringlog_sys::buffer::Buffer;
use ringlog_syslog::Bytes;

#[derive(Default)]
pub struct InPlace(pub Buffer);

impl Bytes for InPlace {
    #[inline(always)]
    fn append(&mut self, count: usize) -> &mut [u8] {
        self.0.append(count)
    }

    fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }
}

impl Deref for InPlace {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for InPlace {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
