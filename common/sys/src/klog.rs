//! The kernel log by way of `klogctl`, for a system with no `/dev/kmsg`.

use std::io::{self, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use libc::{S_IFDIR, S_IFIFO, S_IFMT};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::poll::wait_readable;
use crate::privilege;
use crate::process::spawn_helper;
use crate::safe_path::SafePath;

const READ: libc::c_int = 2;
const SIZE_UNREAD: libc::c_int = 9;

/// Waits for lines, and takes them: no later call gets them again.
pub fn take(buffer: &mut [u8]) -> io::Result<usize> {
    let length = buffer.len().min(libc::c_int::MAX as usize) as libc::c_int;
    // SAFETY: the kernel writes at most `length` bytes, which the buffer has.
    Ok(Errno::result(unsafe { libc::klogctl(READ, buffer.as_mut_ptr().cast(), length) })? as usize)
}

/// Fails where [`take`] would be refused, and takes nothing.
pub fn check_access() -> io::Result<()> {
    // SAFETY: this action uses no buffer.
    Errno::result(unsafe { libc::klogctl(SIZE_UNREAD, std::ptr::null_mut(), 0) })?;
    Ok(())
}

const KMSG: &str = "/dev/kmsg";
const CAP_SYSLOG: u32 = 34;

/// Opens `/dev/kmsg` or what stands in for it. Where there is none, a process of its own copies `klogctl` into a pipe.
pub fn open_source(path: &Path) -> io::Result<OwnedFd> {
    let opened = match open(path) {
        // Any other path that is missing is a mistake, and no reason to take the real log from its readers.
        Err(error) if error.kind() == io::ErrorKind::NotFound && path == Path::new(KMSG) => start_pump(),
        opened => opened,
    };
    opened.map_err(|error| match error.raw_os_error() {
        Some(libc::EPERM) => io::Error::new(error.kind(), format!("{error}; the kernel log needs CAP_SYSLOG")),
        _ => error,
    })
}

fn open(path: &Path) -> io::Result<OwnedFd> {
    let entry = SafePath::find(path, None)?;
    if entry.stat()?.st_mode & S_IFMT == S_IFDIR {
        return Err(nix::Error::EISDIR.into());
    }
    // A FIFO that is also open for writing does not end when a writer leaves.
    let access = if entry.stat()?.st_mode & S_IFMT == S_IFIFO { OFlag::O_RDWR } else { OFlag::O_RDONLY };
    Ok(entry.open(access, 0)?.into())
}

fn start_pump() -> io::Result<OwnedFd> {
    check_access()?;
    let (output, input) = io::pipe()?;
    fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    spawn_helper(&[input.as_fd()], || {
        let confined = nix::sys::prctl::set_name(c"rl-klog").map_err(io::Error::from);
        let confined = confined.and_then(|()| privilege::set_capabilities(1 << CAP_SYSLOG));
        i32::from(confined.and_then(|()| pump(take, &input)).is_err())
    })?;
    Ok(output.into())
}

/// Copies from `take` to the pipe, and returns once nobody holds the other end, though `take` may still be waiting.
fn pump(mut take: impl FnMut(&mut [u8]) -> io::Result<usize> + Send + 'static, pipe: &PipeWriter) -> io::Result<()> {
    let mut copy = pipe.try_clone()?;
    std::thread::Builder::new().spawn(move || {
        let mut buffer = [0; 16 << 10];
        loop {
            let copied = take(&mut buffer).and_then(|length| copy.write_all(&buffer[..length]));
            if copied.is_err_and(|error| error.kind() != io::ErrorKind::Interrupted) {
                // The reader learns of it from the pipe's end.
                std::process::exit(1);
            }
        }
    })?;
    // A pipe's writing end is never readable, but the loss of its last reader ends the wait.
    while !wait_readable(pipe, Duration::from_secs(86_400))? {}
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn pump_copies_bytes_unchanged_and_ends_with_its_reader() {
        let (mut output, input) = io::pipe().unwrap();
        let mut log: &[u8] = b"<6>[    1.500000] one\n<4>two\n";
        let take = move |buffer: &mut [u8]| {
            while log.is_empty() {
                std::thread::park();
            }
            log.read(&mut buffer[..5])
        };
        let pump = std::thread::spawn(move || pump(take, &input));
        let mut copied = [0; 29];
        output.read_exact(&mut copied).unwrap();
        assert_eq!(&copied, b"<6>[    1.500000] one\n<4>two\n");
        drop(output);
        pump.join().unwrap().unwrap();
    }
}
