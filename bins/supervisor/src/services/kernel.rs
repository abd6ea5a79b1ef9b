//! Root's part in reading the kernel log: it opens `/dev/kmsg`, or where there is none, pumps `klogctl` into a pipe.

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc::{S_IFDIR, S_IFIFO, S_IFMT};
use ringlog_plan::KernelSource;
use ringlog_sys::poll::wait_readable;
use ringlog_sys::process::spawn_helper;
use ringlog_sys::{klog, privilege};

use super::Granted;
use ringlog_sys::safe_path::SafePath;

const KMSG: &str = "/dev/kmsg";
const CAP_SYSLOG: u32 = 34;
const MAX_BOOT_ID_BYTES: u64 = 256;

pub fn open_source(kernel: &KernelSource) -> io::Result<OwnedFd> {
    let opened = match open(&kernel.path) {
        // Any other path that is missing is a mistake, and no reason to take the real log from its readers.
        Err(error) if error.kind() == io::ErrorKind::NotFound && kernel.path == Path::new(KMSG) => start_pump(),
        opened => opened,
    };
    opened.map_err(|error| match error.raw_os_error() {
        Some(nix::libc::EPERM) => io::Error::new(error.kind(), format!("{error}; the kernel log needs CAP_SYSLOG")),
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

pub fn boot_id(kernel: &KernelSource) -> Granted<String> {
    let mut text = String::new();
    SafePath::find(&kernel.boot_id, None)?
        .open(OFlag::O_RDONLY, 0)?
        .take(MAX_BOOT_ID_BYTES)
        .read_to_string(&mut text)?;
    Ok((text.trim().to_owned(), Vec::new()))
}

fn start_pump() -> io::Result<OwnedFd> {
    klog::check_access()?;
    let (output, input) = io::pipe()?;
    fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    spawn_helper(&[input.as_fd()], || {
        let confined = nix::sys::prctl::set_name(c"rl-klog").map_err(io::Error::from);
        let confined = confined.and_then(|()| privilege::set_capabilities(1 << CAP_SYSLOG));
        i32::from(confined.and_then(|()| pump(klog::take, &input)).is_err())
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
