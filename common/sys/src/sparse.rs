//! Shared files that have blocks only for their start, until a process needs more.
//!
//! Touching a hole is a SIGBUS once the filesystem is full. So a process first *claims* what it will touch: it takes a
//! shared lock on that part, and sees to it that the part has no hole. Only the supervisor can make holes, and it makes
//! them where nobody has a claim.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Once;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, fallocate, fcntl};
use nix::unistd::{Whence, lseek};

use crate::mapping::allocate;

/// What such a file always has, past any header of its own: room for a message of the default `max_message_size`.
pub const RESERVED_BYTES: usize = 80 << 10;
const FILL_BYTES: usize = 16 << 10;
/// A filesystem may count blocks of its own, and round up.
const SLACK_BYTES: u64 = 32 << 10;

/// Gives a new file its size, and blocks for its first `reserved` bytes.
pub fn create(file: &File, size: u64, reserved: usize) -> io::Result<()> {
    allocate(file, size.clamp(1, reserved as u64)).and_then(|()| file.set_len(size))
}

/// Frees the blocks past `reserved` that no process has claimed, if the file then `is_unused`.
pub fn free_unclaimed(file: &File, reserved: usize, is_unused: impl FnOnce() -> bool) -> io::Result<()> {
    let (metadata, mut start) = (file.metadata()?, reserved as u64);
    loop {
        if start >= metadata.len() || metadata.blocks() * 512 <= start + SLACK_BYTES {
            return Ok(());
        }
        let mut claim = lock_from(start, libc::F_WRLCK);
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut claim))?;
        match claim {
            _ if claim.l_type == libc::F_UNLCK as i16 => break,
            // Each turn at least doubles `start`, however many locks a child has taken.
            libc::flock { l_start, l_len: length @ 1.., .. } => start = (2 * start).max((l_start + length) as u64),
            _ => return Ok(()),
        }
    }
    set_lock(file, start, libc::F_WRLCK)?;
    let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    let freed =
        if is_unused() { fallocate(file, punch, start as i64, (metadata.len() - start) as i64) } else { Ok(()) };
    Ok(set_lock(file, start, libc::F_UNLCK).and(freed)?)
}

/// Claims a file up to its first hole from `wanted` on, and returns where that is. A writer first fills `wanted`.
pub(crate) fn claim(file: &File, wanted: Range<usize>, writes: bool) -> usize {
    // Where there are no such locks, nobody makes holes either.
    if matches!(set_lock(file, 0, libc::F_RDLCK), Err(Errno::EAGAIN | Errno::EACCES)) {
        return wanted.start;
    }
    let reached = match writes {
        true => fill(file, wanted.clone()),
        false => lseek(file, wanted.start as i64, Whence::SeekHole).map_or(wanted.start, |hole| hole as usize),
    };
    release_from(file, reached);
    reached
}

/// No child may call `fallocate`, which could also erase a log. A predecessor's bytes may be there, and are kept.
fn fill(file: &File, wanted: Range<usize>) -> usize {
    static WARNING: Once = Once::new();
    let mut bytes = vec![0; FILL_BYTES];
    for at in wanted.clone().step_by(FILL_BYTES) {
        let part = &mut bytes[..FILL_BYTES.min(wanted.end - at)];
        if let Err(error) = file.read_exact_at(part, at as u64).and_then(|()| file.write_all_at(part, at as u64)) {
            WARNING
                .call_once(|| tracing::warn!("cannot grow its files in run_dir: {error}; it goes on with small ones"));
            return at;
        }
    }
    wanted.end
}

pub(crate) fn release_from(file: &File, start: usize) {
    // On failure the memory stays.
    let _ = set_lock(file, start as u64, libc::F_UNLCK);
}

fn set_lock(file: &File, start: u64, kind: i32) -> nix::Result<()> {
    fcntl(file, FcntlArg::F_OFD_SETLK(&lock_from(start, kind))).map(drop)
}

fn lock_from(start: u64, kind: i32) -> libc::flock {
    libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start: start as i64, l_len: 0, l_pid: 0 }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;
    use crate::mapping::Mapping;

    const SIZE: usize = 4 << 20;

    fn again(file: &File, write: bool) -> File {
        File::options().read(true).write(write).open(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap()
    }

    fn sparse_file() -> File {
        let file = File::from(crate::mapping::parcel(&[]).unwrap());
        create(&file, SIZE as u64, RESERVED_BYTES).unwrap();
        file
    }

    fn allocated(file: &File) -> usize {
        file.metadata().unwrap().blocks() as usize * 512
    }

    fn after_freeing(file: &File, is_unused: bool) -> usize {
        free_unclaimed(file, RESERVED_BYTES, || is_unused).unwrap();
        allocated(file)
    }

    #[test]
    fn blocks_are_freed_only_once_neither_end_claims_them_and_they_are_unused() {
        let file = sparse_file();
        let mut writer = Mapping::sparse(again(&file, true), true, RESERVED_BYTES).unwrap();
        let mut reader = Mapping::sparse(again(&file, false), false, RESERVED_BYTES).unwrap();
        assert_eq!(allocated(&file), RESERVED_BYTES);
        assert!(writer.claim(SIZE));
        writer.copy_in(SIZE - 4, b"last");
        let mut read = Vec::new();
        reader.copy_out(SIZE - 4, 4, &mut read);
        assert_eq!(read, b"last");
        assert_eq!(after_freeing(&file, true), SIZE);
        writer.release(1 << 20);
        assert_eq!(after_freeing(&file, true), SIZE);
        reader.release(0);
        assert_eq!(after_freeing(&file, false), SIZE);
        assert_eq!(after_freeing(&file, true), 1 << 20);
        drop(writer);
        assert_eq!(after_freeing(&file, true), RESERVED_BYTES);
    }

    #[test]
    fn reader_never_touches_a_hole_and_a_claim_keeps_what_is_there() {
        let file = sparse_file();
        file.write_all_at(b"kept", 1 << 20).unwrap();
        let (before, mut read) = (allocated(&file), Vec::new());
        let reader = Mapping::sparse(again(&file, false), false, RESERVED_BYTES).unwrap();
        reader.copy_out(0, SIZE, &mut read);
        assert_eq!(reader.load(SIZE - 8, std::sync::atomic::Ordering::Relaxed), 0);
        assert_eq!((allocated(&file), &read[1 << 20..][..4]), (before, &b"kept"[..]));
        assert!(Mapping::sparse(again(&file, true), true, RESERVED_BYTES).unwrap().claim(SIZE));
        reader.copy_out(0, SIZE, &mut read);
        assert!(read[..SIZE] == read[SIZE..]);
    }
}
