//! Opening an output's FIFO, terminal or standard output, or connecting to its Unix socket.

use std::io::{self, IsTerminal};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::libc::ENXIO;
use ringlog_ipc::FileIdentity;
use ringlog_ipc::helper::{Granted, not_assigned};
use ringlog_plan::Destination;
use ringlog_sys::safe_path::{SafePath, open_fifo};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::standard_stream::{self, stdout};

pub fn open(destination: &Destination) -> Granted<FileIdentity> {
    // If the path changes in between, the earlier identity only makes the output open it again.
    let before = find(destination);
    let device = match destination {
        Destination::Unix { path } => connect(path, Type::DGRAM)?,
        Destination::UnixStream { path, .. } => connect(path, Type::STREAM)?,
        Destination::Fifo { path, .. }
            if let Some(stream) = SafePath::find(path, None).ok().as_ref().and_then(standard_stream::open_named) =>
        {
            stream?.into()
        }
        Destination::Fifo { path, ownership } => match open_fifo(path, ownership, OFlag::O_WRONLY) {
            Err(error) if error.raw_os_error() == Some(ENXIO) => return Err(io::Error::other("nobody is reading it")),
            other => other?.into(),
        },
        Destination::Tty { path } => open_terminal(path)?,
        Destination::Stdout(_) => standard_stream::unshared(stdout()?)?.into(),
        _ => return Err(not_assigned()),
    };
    Ok((before.or_else(|_| find(destination))?.0, vec![device]))
}

pub fn find(destination: &Destination) -> Granted<FileIdentity> {
    use Destination::{Fifo, Stdout, Tty, Unix, UnixStream};
    if let Stdout(_) = destination {
        return Ok((FileIdentity::of(&stdout()?.metadata()?), Vec::new()));
    }
    let (Unix { path } | UnixStream { path, .. } | Fifo { path, .. } | Tty { path }) = destination else {
        return Err(not_assigned());
    };
    Ok((FileIdentity::of(&SafePath::find(path, None)?.open(OFlag::O_PATH, 0)?.metadata()?), Vec::new()))
}

fn connect(path: &Path, kind: Type) -> io::Result<OwnedFd> {
    let entry = SafePath::find(path, None)?;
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
    let entry = SafePath::find(path, None)?;
    let device = entry.open(OFlag::O_WRONLY, 0)?;
    if !(device.is_terminal() || entry.trusted && device.metadata()?.file_type().is_char_device()) {
        return Err(io::Error::other("it is not a terminal; use `File` or `Fifo`"));
    }
    Ok(device.into())
}
