//! Shared memory into which streams are read, so that their bytes survive a reader's SIGKILL from the moment that they
//! leave the kernel. The kernel itself records how many a read has taken.
//!
//! ```text
//! 0       4032      4096          4096 + 128 KiB
//! | notes | mmsghdr | bytes read  | the caller's, through `file`
//! ```
//! Only one living process may have it mapped. The supervisor ends a reader whose buffer goes to another.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Release};

use nix::errno::Errno;

use crate::mapping::Mapping;

/// The size of [`StreamBuffer::notes`].
pub const NOTES_BYTES: usize = 4032;
/// The most that it holds of streams.
pub const CAPACITY: usize = 128 << 10;
pub const FILE_BYTES: u64 = (START + CAPACITY) as u64;
const HEADER: usize = NOTES_BYTES;
const LENGTH: usize = HEADER + offset_of!(libc::mmsghdr, msg_len);
const START: usize = 4096;
/// As a length: the file's position tells where the read ended.
const AT_POSITION: u32 = u32::MAX;

/// Each kind of stream needs another call.
#[derive(Clone, Copy, PartialEq)]
pub enum StreamKind {
    Socket,
    Pipe,
    File,
    /// Such as a terminal. A SIGKILL during its read loses the bytes.
    Other,
}

pub struct StreamBuffer {
    file: File,
    memory: Mapping,
    /// Mapped apart, so that the caller cannot reach the pointers through which the kernel writes.
    notes: Mapping,
}

impl StreamKind {
    pub fn of(stream: BorrowedFd) -> io::Result<Self> {
        let stat = nix::sys::stat::fstat(stream)?;
        Ok(match stat.st_mode & libc::S_IFMT {
            libc::S_IFSOCK => StreamKind::Socket,
            libc::S_IFIFO => StreamKind::Pipe,
            // The files of /proc have no size, and cannot be copied inside the kernel.
            libc::S_IFREG if stat.st_size > 0 => StreamKind::File,
            _ => StreamKind::Other,
        })
    }
}

impl StreamBuffer {
    /// Its pages take no memory until they are used.
    pub fn create() -> io::Result<File> {
        let file = crate::frozen::create("streams")?;
        file.set_len(FILE_BYTES).map(|()| file)
    }

    pub fn attach(file: File) -> io::Result<Self> {
        let memory = Mapping::writable_start(&file, FILE_BYTES as usize)?;
        Ok(StreamBuffer { memory, notes: Mapping::writable_start(&file, NOTES_BYTES)?, file })
    }

    pub fn notes(&self) -> &Mapping {
        &self.notes
    }

    /// For what lies past [`FILE_BYTES`]. Its position must be left alone.
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: `pointer` checked the range. No other process has the mapping, and only `receive` writes there.
        unsafe { std::slice::from_raw_parts(self.memory.pointer(START + range.start, range.len()), range.len()) }
    }

    /// Makes [`StreamBuffer::last_length`] zero.
    pub fn forget_length(&self) {
        self.store_length(0);
    }

    /// What the last read took, whoever made it. It began at `at`.
    pub fn last_length(&self, at: usize) -> io::Result<usize> {
        let [a, b, c, d, ..] = self.memory.load(LENGTH, Acquire).to_ne_bytes();
        Ok(match u32::from_ne_bytes([a, b, c, d]) {
            AT_POSITION => ((&self.file).stream_position()? as usize).saturating_sub(START + at),
            length => length as usize,
        })
    }

    /// Reads into the room from `at` on. Zero is the stream's end. Only a stream of kind `Other` can block.
    pub fn receive(&mut self, stream: BorrowedFd, kind: StreamKind, at: usize) -> io::Result<usize> {
        let (stream, file, room) = (stream.as_raw_fd(), self.file.as_raw_fd(), CAPACITY - at);
        let mut part = libc::iovec { iov_base: self.memory.pointer(START + at, room).cast(), iov_len: room };
        if matches!(kind, StreamKind::Pipe | StreamKind::File) {
            self.file.seek(SeekFrom::Start((START + at) as u64))?;
            self.store_length(AT_POSITION);
        }
        // SAFETY: each call writes only to the room, which `pointer` checked, and `recvmmsg` to its header too. All
        // zeroes is an empty `msghdr`, and `&mut self` says that none of these bytes are borrowed.
        let result = unsafe {
            match kind {
                StreamKind::Socket => {
                    let header = self.memory.pointer(HEADER, size_of::<libc::mmsghdr>()).cast::<libc::mmsghdr>();
                    let mut message: libc::msghdr = std::mem::zeroed();
                    (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
                    header.cast::<libc::msghdr>().write(message);
                    libc::recvmmsg(stream, header, 1, libc::MSG_DONTWAIT as _, null_mut()) as isize
                }
                StreamKind::Pipe => libc::splice(stream, null_mut(), file, null_mut(), room, libc::SPLICE_F_NONBLOCK),
                StreamKind::File => libc::sendfile(file, stream, null_mut(), room),
                StreamKind::Other => libc::read(stream, part.iov_base, room),
            }
        };
        let count = Errno::result(result)? as usize;
        if kind == StreamKind::Socket { self.last_length(at) } else { Ok(count) }
    }

    fn store_length(&self, length: u32) {
        let [a, b, c, d] = length.to_ne_bytes();
        self.memory.store(LENGTH, u64::from_ne_bytes([a, b, c, d, 0, 0, 0, 0]), Release);
    }
}
