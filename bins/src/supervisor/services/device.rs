//! Opening an output's FIFO or terminal, or connecting to its Unix socket.

use std::io::{self, IsTerminal};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::libc::ENXIO;
use ringlog_config::plan::Destination;
use socket2::{Domain, SockAddr, Socket, Type};

use super::{Granted, not_assigned, open_fifo};
use crate::protocol::Assignment;
use crate::supervisor::paths::Entry;

pub fn open(assignment: &Assignment, output: &str) -> Granted<()> {
    let output = assignment.output(output).filter(|output| assignment.process.outputs.contains(&output.name));
    let device = match output.map(|output| &output.to) {
        Some(Destination::Unix { path }) => connect(path, Type::DGRAM)?,
        Some(Destination::UnixStream { path, .. }) => connect(path, Type::STREAM)?,
        Some(Destination::Fifo { path, ownership }) => match open_fifo(path, ownership, OFlag::O_WRONLY) {
            Err(error) if error.raw_os_error() == Some(ENXIO) => return Err(io::Error::other("nobody is reading it")),
            other => other?.into(),
        },
        Some(Destination::Tty { path }) => open_terminal(path)?,
        _ => return Err(not_assigned()),
    };
    Ok(((), vec![device]))
}

fn connect(path: &Path, kind: Type) -> io::Result<OwnedFd> {
    let entry = Entry::find(path, None)?;
    let found = entry.open(OFlag::O_PATH, 0)?;
    if !found.metadata()?.file_type().is_socket() {
        return Err(io::Error::other("it is not a socket"));
    }
    // `connect` walks the path again, and by then somebody else's name may lead elsewhere.
    let pinned = format!("/proc/self/fd/{}", found.as_raw_fd());
    let socket = Socket::new(Domain::UNIX, kind.nonblocking(), None)?;
    socket.connect(&SockAddr::unix(if entry.trusted { path } else { Path::new(&pinned) })?)?;
    Ok(socket.into())
}

fn open_terminal(path: &Path) -> io::Result<OwnedFd> {
    let entry = Entry::find(path, None)?;
    let device = entry.open(OFlag::O_WRONLY, 0)?;
    if !(device.is_terminal() || entry.trusted && device.metadata()?.file_type().is_char_device()) {
        return Err(io::Error::other("it is not a terminal; use `File` or `Fifo`"));
    }
    Ok(device.into())
}
