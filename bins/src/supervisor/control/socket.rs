//! Both ends of the control socket, which only root and the daemon's owner can use.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::{Mode, umask};
use ringlog_sys::channel::Channel;
use socket2::{Domain, SockAddr, Socket, Type};

pub const SOCKET: &str = "control";
const BACKLOG: i32 = 128;

pub(super) fn listen(run_dir: &Path) -> io::Result<Socket> {
    let listener = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
    let _ = std::fs::remove_file(run_dir.join(SOCKET));
    let earlier = umask(Mode::from_bits_truncate(0o177));
    let bound = in_run_dir(run_dir, |address| listener.bind(address));
    umask(earlier);
    bound.and_then(|()| listener.listen(BACKLOG)).map(|()| listener)
}

/// The socket's mode already says this, but a mode can be changed by mistake.
pub(super) fn is_allowed(client: &Channel) -> bool {
    let owner = nix::unistd::geteuid().as_raw();
    getsockopt(client, sockopt::PeerCredentials).is_ok_and(|peer| [0, owner].contains(&peer.uid()))
}

pub fn connect(run_dir: &Path) -> io::Result<Channel> {
    let socket = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
    in_run_dir(run_dir, |address| socket.connect(address))?;
    Ok(OwnedFd::from(socket).into())
}

/// A socket's address holds only a short path.
fn in_run_dir(run_dir: &Path, job: impl FnOnce(&SockAddr) -> io::Result<()>) -> io::Result<()> {
    crate::supervisor::socket_file::within(&std::fs::File::open(run_dir)?.into(), || job(&SockAddr::unix(SOCKET)?))
}
