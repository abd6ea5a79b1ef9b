//! Giving freed memory back to the kernel.

/// glibc otherwise keeps all that lies below the last block in use. musl gives it back by itself.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
