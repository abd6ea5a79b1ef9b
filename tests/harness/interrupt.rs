//! Socket calls that a signal interrupts.

use std::io::{self, ErrorKind};

/// Repeats `call` while it fails with EINTR. The kernel never restarts a call on a socket that has a timeout,
/// and even the ignored SIGCHLD interrupts one while another thread is in `posix_spawn`.
pub fn retry_interrupted<T, E: Into<io::Error>>(mut call: impl FnMut() -> Result<T, E>) -> io::Result<T> {
    loop {
        match call().map_err(Into::into) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
