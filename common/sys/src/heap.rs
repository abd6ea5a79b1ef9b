//! Having freed memory used again, or given back to the kernel.

use std::alloc::{GlobalAlloc, Layout, System};

/// glibc otherwise keeps all that lies below the last block in use. musl gives it back by itself.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// What `malloc` gives without being asked.
const PLAIN_ALIGN: usize = 16;

/// The system's allocator, except that it aligns a block inside a larger one. glibc's `posix_memalign` cannot reuse the
/// hole that an equal block has left, so thousands of short-lived decompressors would each keep their memory.
pub struct ReusingAllocator;

fn padded(layout: Layout) -> Option<Layout> {
    Layout::from_size_align(layout.size().checked_add(layout.align())?, PLAIN_ALIGN).ok()
}

// SAFETY: a block is either the system's own, or lies 16 to `align` bytes into one that is `align` bytes longer. That
// distance is kept just before it.
unsafe impl GlobalAlloc for ReusingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: no size is zero, and the distance is written between the start and the block.
        unsafe {
            if layout.align() <= PLAIN_ALIGN {
                return System.alloc(layout);
            }
            let start = padded(layout).map_or(std::ptr::null_mut(), |padded| System.alloc(padded));
            if start.is_null() {
                return start;
            }
            let distance = layout.align() - start.addr() % layout.align();
            start.add(distance).cast::<usize>().sub(1).write(distance);
            start.add(distance)
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` made the block for this layout.
        unsafe {
            match padded(layout).filter(|_| layout.align() > PLAIN_ALIGN) {
                Some(padded) => System.dealloc(block.sub(block.cast::<usize>().sub(1).read()), padded),
                None => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and the new size, and the two blocks are apart.
        unsafe {
            if layout.align() <= PLAIN_ALIGN {
                return System.realloc(block, layout, size);
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            new
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_keep_their_bytes_when_they_grow() {
        for (align, size) in (0..13).flat_map(|power| [1, 63, 64, 40_000].map(|size| (1 << power, size))) {
            let layout = |size| Layout::from_size_align(size, align).unwrap();
            // SAFETY: each block is used within its size, and freed once with its layout.
            unsafe {
                let block = ReusingAllocator.alloc(layout(size));
                block.write_bytes(7, size);
                let grown = ReusingAllocator.realloc(block, layout(size), 3 * size);
                assert_eq!((block.addr() % align, grown.addr() % align), (0, 0));
                assert_eq!(std::slice::from_raw_parts(grown, size), vec![7; size]);
                ReusingAllocator.dealloc(grown, layout(3 * size));
            }
        }
    }
}
