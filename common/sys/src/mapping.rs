//! Memory shared with other processes.
//!
//! A neighbour may write to it at any time, so no reference to its plain bytes is ever handed out:
//! words are atomic, and everything else is copied in or out.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl, posix_fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};

const SMALLEST_PAGE: usize = 4096;

pub struct Mapping {
    map: MmapRaw,
    writable: bool,
}

impl Mapping {
    /// Maps the whole file. Every page is faulted in now, since a fault inside a system call gives up on SIGKILL.
    pub fn writable(file: &File) -> io::Result<Self> {
        Ok(Mapping { map: MmapOptions::new().populate().map_raw(file)?, writable: true })
    }

    /// Maps only the first `length` bytes, which the file must have.
    pub fn writable_start(file: &File, length: usize) -> io::Result<Self> {
        Ok(Mapping { map: MmapOptions::new().len(length).map_raw(file)?, writable: true })
    }

    pub fn read_only(file: &File) -> io::Result<Self> {
        Ok(Mapping { map: MmapOptions::new().map_raw_read_only(file)?, writable: false })
    }

    pub fn size(&self) -> usize {
        self.map.len()
    }

    #[inline]
    pub fn load(&self, offset: usize, order: Ordering) -> u64 {
        // Only a relaxed load is defined on a read-only page; a fence supplies the rest.
        let value = self.word(offset).load(Ordering::Relaxed);
        if order != Ordering::Relaxed {
            fence(order);
        }
        value
    }

    #[inline]
    pub fn store(&self, offset: usize, value: u64, order: Ordering) {
        assert!(self.writable);
        self.word(offset).store(value, order);
    }

    /// Appends `length` bytes to `out`.
    #[inline]
    pub fn copy_out(&self, offset: usize, length: usize, out: &mut Vec<u8>) {
        let source = self.pointer(offset, length);
        out.reserve(length);
        // SAFETY: `pointer` checked the source range, `reserve` made the room, private memory cannot overlap
        // the mapping, and the copy initialises the bytes that `set_len` exposes.
        unsafe {
            source.copy_to_nonoverlapping(out.as_mut_ptr().add(out.len()), length);
            out.set_len(out.len() + length);
        }
    }

    /// Copies page by page. On a full btrfs the fault on one page write-protects the others, so a store that spans two
    /// would fault for ever.
    #[inline]
    pub fn copy_in(&self, mut offset: usize, mut bytes: &[u8]) {
        assert!(self.writable);
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(bytes.len().min(SMALLEST_PAGE - offset % SMALLEST_PAGE));
            // SAFETY: `pointer` checked the range, and `part` cannot lie in a mapping that lends out no slices.
            unsafe { self.pointer(offset, part.len()).copy_from_nonoverlapping(part.as_ptr(), part.len()) }
            (offset, bytes) = (offset + part.len(), rest);
        }
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: in bounds and aligned, since a mapping starts on a page; it lives as long as `self`.
        unsafe { &*self.pointer(offset, 8).cast::<AtomicU64>() }
    }

    #[inline]
    pub(crate) fn pointer(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.size() && length <= self.size() - offset);
        self.map.as_mut_ptr().wrapping_add(offset)
    }
}

/// Gives an empty file all its blocks now, and for good. A page that needs a new one is a SIGBUS once the disk is full.
pub fn allocate(file: &File, size: u64) -> io::Result<()> {
    const FS_NOCOW_FL: libc::c_int = 0x0080_0000;
    const ZEROS: [u8; SMALLEST_PAGE] = [0; SMALLEST_PAGE];
    let mut flags: libc::c_int = 0;
    // SAFETY: each call reads or writes the one `int`. They fail on a filesystem that has no such flag, and needs none.
    unsafe {
        if libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETFLAGS, &raw mut flags) == 0 {
            flags |= FS_NOCOW_FL;
            libc::ioctl(file.as_raw_fd(), libc::FS_IOC_SETFLAGS, &raw const flags);
        }
    }
    match posix_fallocate(file, 0, size as i64) {
        // On such a filesystem glibc writes to each block, but musl leaves that to its caller.
        Err(Errno::EOPNOTSUPP) => (0..size)
            .step_by(ZEROS.len())
            .try_for_each(|offset| file.write_all_at(&ZEROS[..ZEROS.len().min((size - offset) as usize)], offset)),
        result => Ok(result?),
    }
}

/// A nameless file whose size no holder can change.
pub fn sealed_memory(name: &str, size: u64) -> io::Result<File> {
    let file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    allocate(&file, size)?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL))?;
    Ok(file)
}

/// A nameless file that holds `bytes`, to pass on what is too large for one message.
pub fn parcel(bytes: &[u8]) -> io::Result<OwnedFd> {
    let file = File::from(memfd_create("parcel", MFdFlags::MFD_CLOEXEC)?);
    file.write_all_at(bytes, 0)?;
    Ok(file.into())
}
