//! systemd's protocols for a service: the descriptors that it passes, and the socket on which it is told things.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, UnixAddr, sendmsg};

use crate::exec::{adopt, take_variable};

const FIRST_DESCRIPTOR: i32 = 3;
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

/// Takes the descriptors that were passed to this process, each with its name.
pub fn take_descriptors() -> Vec<(String, OwnedFd)> {
    let [pid, count, names] = ["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"].map(take_variable);
    let count = count.filter(|_| pid == Some(std::process::id().to_string())).and_then(|count| count.parse().ok());
    let names = names.iter().flat_map(|names| names.split(':')).chain(std::iter::repeat("unknown"));
    let descriptors = (FIRST_DESCRIPTOR..).take(count.unwrap_or(0)).map_while(|number| adopt(number).ok());
    names.map(str::to_owned).zip(descriptors).collect()
}

/// Returns whether there is a service manager to tell.
pub fn notify(text: &str, descriptor: Option<BorrowedFd>) -> io::Result<bool> {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(false) };
    let address = name.as_bytes().strip_prefix(b"@").map_or_else(|| UnixAddr::new(&*name), UnixAddr::new_abstract)?;
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(SEND_TIMEOUT))?;
    let number = descriptor.map(|descriptor| [descriptor.as_raw_fd()]);
    let rights = number.as_ref().map(|number| ControlMessage::ScmRights(number));
    let text = [IoSlice::new(text.as_bytes())];
    sendmsg(socket.as_raw_fd(), &text, rights.as_slice(), MsgFlags::MSG_NOSIGNAL, Some(&address))?;
    Ok(true)
}
