//! The memory that a ring lives in. Tests put a model checker's, or one that dies on cue, in its place.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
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

    /// See [`Mapping::claim`].
    fn claim(&self, _end: usize) -> bool {
        true
    }

    /// See [`Mapping::holds`].
    fn holds(&self, _offset: usize, _bytes: &[u8]) -> bool {
        false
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

    #[inline]
    fn claim(&self, end: usize) -> bool {
        self.claim(end)
    }

    #[inline]
    fn holds(&self, offset: usize, bytes: &[u8]) -> bool {
        self.holds(offset, bytes)
    }
}

/// A file that is read and written with system calls, so that cutting it short cannot fault this process.
/// What is missing reads as zeroes, which both ends treat as damage; [`crate::QueueFiles`] tells when that is so.
pub struct Unmapped {
    pub file: File,
    pub size: u64,
}

impl Memory for Unmapped {
    fn size(&self) -> usize {
        self.size as usize
    }

    fn load(&self, offset: usize, _: Ordering) -> u64 {
        let read = || read(&self.file, offset).unwrap_or(0);
        // The kernel need not copy a word in one step. Of two reads, the lesser is never ahead of a growing count.
        read().min(read())
    }

    fn store(&self, offset: usize, value: u64, _: Ordering) {
        self.copy_in(offset, &value.to_ne_bytes());
    }

    fn copy_out(&self, offset: usize, length: usize, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + length, 0);
        let _ = self.file.read_exact_at(&mut out[start..], offset as u64);
    }

    fn copy_in(&self, offset: usize, bytes: &[u8]) {
        let _ = self.file.write_all_at(bytes, offset as u64);
    }
}

/// A copy in this process's own memory.
impl Memory for std::cell::RefCell<Vec<u8>> {
    fn size(&self) -> usize {
        self.borrow().len()
    }

    fn load(&self, offset: usize, _: Ordering) -> u64 {
        self.borrow()[offset..].first_chunk().map_or(0, |word| u64::from_ne_bytes(*word))
    }

    fn store(&self, offset: usize, value: u64, _: Ordering) {
        self.copy_in(offset, &value.to_ne_bytes());
    }

    fn copy_out(&self, offset: usize, length: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.borrow()[offset..offset + length]);
    }

    fn copy_in(&self, offset: usize, bytes: &[u8]) {
        self.borrow_mut()[offset..offset + bytes.len()].copy_from_slice(bytes);
    }
}

pub(crate) fn read(file: &File, offset: usize) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, offset as u64).map(|()| u64::from_ne_bytes(bytes))
}

pub(crate) fn write(file: &File, offset: usize, value: u64) -> io::Result<()> {
    file.write_all_at(&value.to_ne_bytes(), offset as u64)
}
