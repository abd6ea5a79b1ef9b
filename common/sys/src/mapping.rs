//! Memory shared with other processes.
//!
//! A neighbour may write to it at any time, so words are atomic, and everything else is copied in or out. Only a
//! file's one writer may [lend](Mapping::lend) out a part of it as plain bytes.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl, posix_fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::statfs::{BTRFS_SUPER_MAGIC, fstatfs};

use crate::buffer::Buffer;
use crate::prefetch::Upcoming;
use crate::sparse;

const SMALLEST_PAGE: usize = 4096;
/// A claim doubles what is usable, but adds no more than this that was not asked for.
const LARGEST_STEP: usize = 1 << 20;

pub struct Mapping {
    map: Arc<MmapRaw>,
    writable: bool,
    /// How much of it may be touched. That is all, unless it is [`sparse`].
    usable: AtomicUsize,
    /// A sparse file, and how much of it is usable with no claim.
    sparse: Option<(File, usize)>,
    /// A buffer's stores can span two pages, which btrfs cannot take; see [`Mapping::copy_in`].
    lends: bool,
    /// What a buffer has, for as long as that holds `map`.
    lent: Range<usize>,
}

impl Mapping {
    /// Maps the whole file. Every page is faulted in now, since a fault inside a system call gives up on SIGKILL.
    pub fn writable(file: &File) -> io::Result<Self> {
        Ok(Mapping::new(MmapOptions::new().populate().map_raw(file)?, true))
    }

    /// Maps only the first `length` bytes, which the file must have.
    pub fn writable_start(file: &File, length: usize) -> io::Result<Self> {
        Ok(Mapping::new(MmapOptions::new().len(length).map_raw(file)?, true))
    }

    pub fn read_only(file: &File) -> io::Result<Self> {
        Ok(Mapping::new(MmapOptions::new().map_raw_read_only(file)?, false))
    }

    /// Maps a file that may have holes past `reserved`. All of it can be read, but only what is claimed can be written.
    pub fn sparse(file: File, writable: bool, reserved: usize) -> io::Result<Self> {
        let whole = if writable { Mapping::new(MmapRaw::map_raw(&file)?, true) } else { Mapping::read_only(&file)? };
        let reserved = reserved.min(whole.size());
        let lends = writable && fstatfs(&file)?.filesystem_type() != BTRFS_SUPER_MAGIC;
        Ok(Mapping { usable: reserved.into(), sparse: Some((file, reserved)), lends, ..whole })
    }

    fn new(map: MmapRaw, writable: bool) -> Self {
        Mapping { usable: map.len().into(), map: Arc::new(map), writable, sparse: None, lends: false, lent: 0..0 }
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.map.len()
    }

    #[inline(always)]
    pub fn usable(&self) -> usize {
        self.usable.load(Ordering::Relaxed)
    }

    /// Makes it usable up to `end`. False if the filesystem has no room for that.
    #[inline]
    pub fn claim(&self, end: usize) -> bool {
        end <= self.usable() || self.claim_more(end)
    }

    #[cold]
    fn claim_more(&self, end: usize) -> bool {
        let (Some((file, _)), start) = (&self.sparse, self.usable()) else { return false };
        let wanted = end.max(start + start.min(LARGEST_STEP)).next_multiple_of(SMALLEST_PAGE).min(self.size());
        let reached = sparse::claim(file, start..wanted, self.writable).min(self.size());
        self.usable.store(reached, Ordering::Relaxed);
        end <= reached
    }

    /// Lets the supervisor free what lies past `kept`.
    pub fn release(&mut self, kept: usize) {
        let Some((file, reserved)) = self.sparse.as_ref().filter(|_| !self.is_lending()) else { return };
        let kept = kept.next_multiple_of(SMALLEST_PAGE).max(*reserved);
        if kept < self.usable() {
            self.usable.store(kept, Ordering::Relaxed);
            sparse::release_from(file, if kept == *reserved { 0 } else { kept });
        }
    }

    #[inline(always)]
    pub fn load(&self, offset: usize, order: Ordering) -> u64 {
        // Only a relaxed load is defined on a read-only page; a fence supplies the rest.
        let value =
            if self.can_read(offset + 8) { self.word(offset).load(Ordering::Relaxed) } else { self.read(offset) };
        if order != Ordering::Relaxed {
            fence(order);
        }
        value
    }

    #[inline(always)]
    pub fn store(&self, offset: usize, value: u64, order: Ordering) {
        assert!(self.writable);
        self.word(offset).store(value, order);
    }

    /// Adds to a word in one step, and returns what it was.
    pub fn add(&self, offset: usize, amount: i64) -> i64 {
        assert!(self.writable);
        self.word(offset).fetch_add(amount as u64, Ordering::Relaxed) as i64
    }

    /// Appends `length` bytes to `out`.
    #[inline]
    pub fn copy_out(&self, offset: usize, length: usize, out: &mut Vec<u8>) {
        if !self.can_read(offset + length) {
            let start = out.len();
            out.resize(start + length, 0);
            return self.read_unclaimed(offset, &mut out[start..]);
        }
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
        while !bytes.is_empty() && !self.holds(offset, bytes) {
            let (part, rest) = bytes.split_at(bytes.len().min(SMALLEST_PAGE - offset % SMALLEST_PAGE));
            // SAFETY: `pointer` checked the range, and that it is not lent, so `part` cannot lie in it.
            unsafe { self.pointer(offset, part.len()).copy_from_nonoverlapping(part.as_ptr(), part.len()) }
            (offset, bytes) = (offset + part.len(), rest);
        }
    }

    /// Empties `buffer`. If this is a sparse file that lends, has it grow in the usable part of `range`, where no other
    /// process may write.
    /// Until the buffer is cleared or moves, it is the only way to those bytes, and no other can be lent any.
    pub fn lend(&mut self, range: Range<usize>, buffer: &mut Buffer) {
        buffer.clear();
        let range = range.start..range.end.min(self.usable());
        if self.lends && !self.is_lending() && !range.is_empty() {
            let start = self.pointer(range.start, range.len());
            // SAFETY: `pointer` checked the range, and refuses it from now on.
            unsafe { buffer.borrow(self.map.clone(), start, range.len()) };
            self.lent = range;
        }
    }

    /// Takes back the room that `buffer` was lent and has not filled.
    pub fn take_back_unused(&mut self, buffer: &mut Buffer) {
        if let Some(used) = buffer.give_back_unused(&self.map) {
            self.lent.end = self.lent.start + used;
        }
    }

    /// Whether these are its own bytes from `offset` on.
    #[inline]
    pub fn holds(&self, offset: usize, bytes: &[u8]) -> bool {
        std::ptr::eq(self.map.as_ptr().wrapping_add(offset), bytes.as_ptr())
    }

    #[inline]
    pub fn upcoming(&self, range: Range<usize>) -> Upcoming {
        let [next, end] = [range.start, range.end].map(|offset| self.map.as_ptr().addr() + offset.min(self.usable()));
        Upcoming { next, end }
    }

    /// Faults in a usable part now, for a system call that is to write there.
    pub(crate) fn populate(&self, range: Range<usize>) {
        range.step_by(SMALLEST_PAGE).for_each(|offset| _ = self.add(offset & !7, 0));
    }

    #[inline(never)]
    fn is_lending(&self) -> bool {
        let is_lending = Arc::strong_count(&self.map) > 1;
        fence(Ordering::Acquire);
        is_lending
    }

    #[inline(always)]
    fn can_read(&self, end: usize) -> bool {
        end <= self.usable() || !self.writable && self.claim_more(end)
    }

    #[cold]
    fn read(&self, offset: usize) -> u64 {
        let mut word = [0; 8];
        self.read_unclaimed(offset, &mut word);
        u64::from_ne_bytes(word)
    }

    /// What cannot be read stays as it is.
    #[cold]
    fn read_unclaimed(&self, offset: usize, out: &mut [u8]) {
        assert!(offset + out.len() <= self.size());
        self.sparse.iter().for_each(|(file, _)| drop(file.read_exact_at(out, offset as u64)));
    }

    #[inline(always)]
    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: in bounds and aligned, since a mapping starts on a page; it lives as long as `self`.
        unsafe { &*self.pointer(offset, 8).cast::<AtomicU64>() }
    }

    #[inline(always)]
    pub(crate) fn pointer(&self, offset: usize, length: usize) -> *mut u8 {
        let usable = self.usable();
        assert!(offset <= usable && length <= usable - offset);
        assert!(offset >= self.lent.end || offset + length <= self.lent.start || !self.is_lending());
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
