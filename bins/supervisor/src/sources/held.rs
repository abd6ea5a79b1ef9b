//! One input's socket, pipe or device: opening it, and applying its settings.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc::{S_IFMT, S_IFREG};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::inotify::{InitFlags, Inotify};
use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::{UnlinkatFlags, unlinkat};
use ringlog_ipc::activation::Offer;
use ringlog_ipc::endpoint::Endpoint;
use ringlog_ipc::handover::Passed;
use ringlog_ipc::streams::StreamSets;
use ringlog_ipc::tailed_files::KeptFiles;
use ringlog_plan::{Input, Source, UnixSocket};
use ringlog_sys::files::FileIdentity;
use ringlog_sys::listen::{LISTEN_BACKLOG, Memberships, explain, listen_on};
use ringlog_sys::location::Location;
use ringlog_sys::safe_path::{SafePath, open_fifo};
use ringlog_sys::socket_file::{bind, set_ownership};
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, Type};

use super::Sources;

#[derive(Serialize, Deserialize)]
pub struct Held {
    pub endpoint: Endpoint,
    pub descriptor: Passed<OwnedFd>,
    /// Of a Unix socket or FIFO.
    pub location: Cell<Option<Location>>,
    #[serde(skip)]
    pub memberships: RefCell<Memberships>,
    pub tailed: RefCell<KeptFiles>,
    pub streams: RefCell<StreamSets>,
    /// It is a socket unit's, whose settings stand.
    pub is_units: bool,
    /// A service manager keeps it when this process lets go, so it must not be shut or unlinked.
    pub stays_open: Cell<bool>,
    /// Keeps a placeholder from reading as ended.
    other_end: Option<Passed<OwnedFd>>,
}

impl Held {
    pub fn open(input: &Input, endpoint: Endpoint, shared: bool, old: &Sources) -> io::Result<Self> {
        input.source.interface().map(nix::net::if_::if_nametoindex).transpose()?;
        let network = |address: SocketAddr, kind| {
            listen_on(&input.name, address, kind, shared)
                .map_err(|error| explain(error, address, old.has_port(address)))
        };
        let descriptor: OwnedFd = match (&input.source, &endpoint) {
            (_, &Endpoint::Udp(address)) => network(address, Type::DGRAM)?.into(),
            (_, &Endpoint::Tcp(address)) => network(address, Type::STREAM)?.into(),
            (Source::Unix(_), _) => Socket::new(Domain::UNIX, Type::DGRAM.nonblocking(), None)?.into(),
            (Source::UnixStream(..), _) => Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?.into(),
            (Source::Fifo { path, ownership, .. }, _) => open_fifo(path, ownership, OFlag::O_RDWR)?.into(),
            // An input that polls gets one too, since a reload can change its mind and keeps the descriptor.
            (Source::Tail(_), _) => match Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC) {
                Ok(inotify) => inotify.into(),
                // This never has anything to say and takes no watch, so the reader polls, and says so.
                Err(_) => EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?.into(),
            },
            (Source::Journal(_), _) => EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?.into(),
            (Source::Kernel(kernel), _) => ringlog_sys::klog::open_source(&kernel.path)?,
            _ => io::stdin().as_fd().try_clone_to_owned()?,
        };
        let held = Held::new(endpoint, descriptor);
        if let Endpoint::Fifo(path) = &held.endpoint {
            // The path may have passed to another file already.
            let identity = FileIdentity::of_stat(&nix::sys::stat::fstat(&held.descriptor)?);
            let mut location = Location::of(&SafePath::find(path, None)?)?;
            location.identity = identity;
            held.location.set(Some(location));
        }
        held.adjust(input, shared)?;
        Ok(held)
    }

    pub fn placeholder(wanted: Endpoint) -> io::Result<Self> {
        let (one, other) = Socket::pair(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
        let mut held = Held::new(Endpoint::Placeholder(wanted.into()), one.into());
        held.other_end = Some(Passed(other.into()));
        Ok(held)
    }

    /// Takes one that a service manager has passed.
    pub fn adopt(input: &Input, endpoint: Endpoint, offer: Offer, shared: bool) -> io::Result<Self> {
        let mut held = Held::new(endpoint, offer.descriptor.try_clone()?);
        (held.is_units, held.stays_open) = (offer.is_units, true.into());
        fcntl(&held.descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        held.location.set(held.endpoint.path().map(|path| Location::of(&SafePath::find(path, None)?)).transpose()?);
        if matches!(input.source, Source::Unix(_)) {
            setsockopt(&held.descriptor, sockopt::PassCred, &true)?;
        }
        held.adjust(input, shared).map(|()| held)
    }

    fn new(endpoint: Endpoint, descriptor: OwnedFd) -> Self {
        let (location, memberships, tailed, streams, is_units, stays_open, other_end) = Default::default();
        let descriptor = Passed(descriptor);
        Held { endpoint, descriptor, location, memberships, tailed, streams, is_units, stays_open, other_end }
    }

    pub fn is_placeholder(&self) -> bool {
        matches!(self.endpoint, Endpoint::Placeholder(_))
    }

    pub fn kernel_drops(&self) -> u64 {
        match self.endpoint {
            // Only a kernel before Linux 4.12 refuses to say.
            Endpoint::Udp(_) => ringlog_sys::socket::kernel_drops(&self.descriptor).unwrap_or(0).into(),
            _ => 0,
        }
    }

    /// Whether its path has stopped leading to it, or it is the pipe from a `klogctl` process that has ended.
    pub fn is_displaced(&self) -> bool {
        if matches!(self.endpoint, Endpoint::Kernel(_)) {
            let mut state = [PollFd::new(self.descriptor.as_fd(), PollFlags::POLLIN)];
            return poll(&mut state, PollTimeout::ZERO).is_ok() && state[0].revents() == Some(PollFlags::POLLHUP);
        }
        self.location.get().zip(self.endpoint.path()).is_some_and(|(location, path)| !location.is_at(path))
    }

    /// Renames the plain file that a writer makes where a FIFO is missing. Returns what to add to the announcement.
    pub fn clear_the_way(&self) -> io::Result<String> {
        let Endpoint::Fifo(path) = &self.endpoint else { return Ok(String::new()) };
        let is_plain = |entry: &SafePath| entry.stat().is_ok_and(|stat| stat.st_mode & S_IFMT == S_IFREG);
        // Opening the FIFO meets the same error, and reports it.
        let Some(entry) = SafePath::find_link(path, None).ok().filter(is_plain) else { return Ok(String::new()) };
        let aside = entry.set_aside("unread")?;
        Ok(format!("; the plain file in its place was not read, and is now {}", aside.display()))
    }

    /// Applies the settings that can change on a socket in use.
    pub fn adjust(&self, input: &Input, shared: bool) -> io::Result<()> {
        let socket = &self.descriptor;
        if shared && !self.is_units {
            setsockopt(socket, sockopt::ReusePort, &true)?;
        }
        match &input.source {
            Source::Udp { receive_buffer, .. } => {
                // The kernel doubles what it is given. Without CAP_NET_ADMIN it stops at `net.core.rmem_max`.
                let size = (*receive_buffer as usize).min(i32::MAX as usize / 2);
                setsockopt(socket, sockopt::RcvBufForce, &size)
                    .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &size))?;
            }
            _ if self.is_units => {}
            Source::Unix(unix) | Source::UnixStream(unix, _) if self.location.get().is_some() => {
                set_ownership(&SafePath::find_link(&unix.path, None)?, &unix.ownership, &unix.writers)?;
            }
            Source::Unix(unix) => {
                setsockopt(socket, sockopt::PassCred, &true)?;
                self.bind(unix)?;
            }
            Source::UnixStream(unix, _) => {
                self.bind(unix).and_then(|()| SockRef::from(socket).listen(LISTEN_BACKLOG))?
            }
            _ => {}
        }
        Ok(())
    }

    fn bind(&self, unix: &UnixSocket) -> io::Result<()> {
        let entry = SafePath::find_link(&unix.path, unix.create_folder.then_some(0o755))?;
        bind(&self.descriptor, &entry, &unix.path, unix.ownership.mode)?;
        self.location.set(Some(Location::of(&entry)?));
        set_ownership(&entry, &unix.ownership, &unix.writers)
    }
}

/// Each is equal only to itself.
impl PartialEq for Held {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let (Endpoint::Unix { path, .. }, Some(own)) = (&self.endpoint, self.location.get()) else { return };
        // A socket's file that is left behind is replaced at the next start.
        if !self.stays_open.get()
            && let Ok(entry) = SafePath::find_link(path, None)
            && Location::of(&entry).is_ok_and(|found| found.identity == own.identity)
        {
            let _ = unlinkat(&entry.dir, &*entry.name, UnlinkatFlags::NoRemoveDir);
        }
    }
}
