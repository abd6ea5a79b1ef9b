//! The inputs' sockets and pipes. The supervisor holds them, so that neither a reader's death nor a reload closes one.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use nix::libc::{S_IFMT, S_IFREG};
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::stat::{FileStat, Mode, fstat, umask};
use nix::unistd::{UnlinkatFlags, unlinkat};
use ringlog_config::plan::{Input, Plan, ProcessId, Source, UnixSocket};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use super::paths::Entry;
use super::services::{self, tail::KeptFiles};
use super::socket_file::{remove_stale, set_ownership, within};

const LISTEN_BACKLOG: i32 = 65_535;

#[derive(Default)]
pub struct Sources {
    /// By reader and input.
    held: HashMap<(ProcessId, String), Rc<Held>>,
    /// What was found deleted or replaced while they were prepared, and what was done about it.
    pub repairs: Vec<String>,
    /// By input, so that its count never falls.
    drops_of_closed: HashMap<String, u64>,
}

struct Held {
    endpoint: Endpoint,
    descriptor: OwnedFd,
    /// A Unix socket that waits for its folder.
    unbound: std::cell::Cell<Option<UnixSocket>>,
    /// A Unix socket's device and inode, to tell it from a successor at the same path.
    bound_as: std::cell::Cell<Option<(u64, u64)>>,
    tailed: Rc<RefCell<KeptFiles>>,
}

/// What makes two sources the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Endpoint {
    Udp(SocketAddr),
    Tcp(SocketAddr),
    Unix { path: PathBuf, stream: bool },
    Fifo(PathBuf),
    Stdin,
    Tail(String),
    Kernel(PathBuf),
}

impl Sources {
    /// The sources for `plan`: these where they still fit, and new ones. A failure leaves these as they are.
    pub fn prepare(&self, plan: &Plan) -> Result<Sources> {
        let mut reusable: HashMap<&Endpoint, Vec<(&ProcessId, &Rc<Held>)>> = HashMap::new();
        for ((reader, _), held) in &self.held {
            reusable.entry(&held.endpoint).or_default().push((reader, held));
        }
        let mut wanted: HashMap<&str, Vec<&ProcessId>> = HashMap::new();
        for process in &plan.processes {
            process.inputs.iter().for_each(|input| wanted.entry(input).or_default().push(&process.id));
        }
        let mut prepared = Sources::default();
        for input in &plan.inputs {
            let Some((endpoint, readers)) = endpoint(&input.source).zip(wanted.get(&*input.name)) else { continue };
            let mut old = reusable.remove(&endpoint).unwrap_or_default();
            old.sort_by_key(|(reader, _)| std::cmp::Reverse(reader.index));
            for &reader in readers {
                let held = match old.pop() {
                    Some((_, held)) if held.is_displaced() => Ok(prepared.renew(held, input)),
                    Some((_, held)) => held.adjust(input, readers.len() > 1).map(|()| held.clone()),
                    None => Held::open(input, endpoint.clone(), readers.len() > 1, self).map(Rc::new),
                };
                let held =
                    held.with_context(|| format!("input {}: cannot open {}", input.name, endpoint.describe()))?;
                prepared.held.insert((reader.clone(), input.name.clone()), held);
            }
        }
        Ok(prepared)
    }

    /// A successor for a socket or FIFO that has lost its path, or else the same one: the config is not to blame.
    fn renew(&mut self, old: &Rc<Held>, input: &Input) -> Rc<Held> {
        let renewed =
            old.clear_the_way().and_then(|note| Ok((Held::open(input, old.endpoint.clone(), false, self)?, note)));
        let (held, outcome) = match renewed {
            Ok((held, _)) if held.is_unbound() => (Rc::new(held), "is made again once its folder is back".to_owned()),
            Ok((held, note)) => (Rc::new(held), format!("has been made again{note}")),
            Err(error) => (old.clone(), format!("cannot be made again: {error}; reload once that is mended")),
        };
        let path = old.endpoint.describe();
        self.repairs.push(format!("input {}: {path} was deleted or replaced, and {outcome}", input.name));
        held
    }

    pub fn any_displaced(&self) -> bool {
        self.held.values().any(|held| held.is_displaced())
    }

    /// Of the Unix sockets and FIFOs.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.held.values().filter_map(|held| match &held.endpoint {
            Endpoint::Unix { path, .. } | Endpoint::Fifo(path) => Some(&**path),
            _ => None,
        })
    }

    pub fn descriptor(&self, reader: &ProcessId, input: &str) -> Option<BorrowedFd<'_>> {
        self.held.get(&(reader.clone(), input.to_owned())).map(|held| held.descriptor.as_fd())
    }

    /// The tailed files that belong to the source with this descriptor.
    pub fn kept_files(&self, source: BorrowedFd) -> Option<Rc<RefCell<KeptFiles>>> {
        let held = self.held.values().find(|held| held.descriptor.as_raw_fd() == source.as_raw_fd());
        held.map(|held| held.tailed.clone())
    }

    /// Whether a reader that carries on would have the same descriptors from `other`.
    pub fn same_for(&self, other: &Sources, reader: &ProcessId, inputs: &[String]) -> bool {
        inputs
            .iter()
            .map(|input| (reader.clone(), input.clone()))
            .all(|key| self.held.get(&key).map(Rc::as_ptr) == other.held.get(&key).map(Rc::as_ptr))
    }

    /// What the kernel has dropped, for each UDP socket that an input has or had.
    pub fn kernel_drops(&self) -> impl Iterator<Item = (&str, u64)> {
        let open = self.held.iter().map(|((_, input), held)| (&**input, held.kernel_drops()));
        open.chain(self.drops_of_closed.iter().map(|(input, drops)| (&**input, *drops)))
    }

    /// Returns whether any is now bound.
    pub fn retry_unbound(&self) -> bool {
        let mut any = false;
        for ((_, input), held) in &self.held {
            let Some(socket) = held.unbound.take() else { continue };
            match held.bind(&socket) {
                Ok(()) => {
                    tracing::info!("input {input}: now listening on {}", socket.path.display());
                    any = true;
                }
                Err(_) => held.unbound.set(Some(socket)),
            }
        }
        any
    }

    /// Has each datagram socket that `next` lacks take no more, since its reader is about to read it for the last time.
    pub fn refuse_datagrams(&self, next: &mut Sources) {
        let mut drops = self.drops_of_closed.clone();
        for (input, held) in self.lacking_in(next) {
            let socket = SockRef::from(&held.descriptor);
            let _ = match held.endpoint {
                Endpoint::Unix { stream: false, .. } => socket.shutdown(Shutdown::Read),
                // A shutdown does not stop UDP. Connected to itself, it keeps what it holds, and the kernel gives the
                // rest to the port's other sockets, or refuses it.
                Endpoint::Udp(address) => socket.connect(&address.into()),
                _ => continue,
            };
            *drops.entry(input.to_owned()).or_default() += held.kernel_drops();
        }
        drops.retain(|input, _| next.held.keys().any(|(_, name)| name == input));
        next.drops_of_closed = drops;
    }

    /// Likewise for each listener, once its reader has ended. Sooner, it would reset the connections that wait.
    pub fn refuse_connections(&self, next: &Sources) {
        for (_, held) in self.lacking_in(next) {
            if matches!(held.endpoint, Endpoint::Tcp(_) | Endpoint::Unix { stream: true, .. }) {
                let _ = SockRef::from(&held.descriptor).shutdown(Shutdown::Read);
            }
        }
    }

    fn lacking_in(&self, next: &Sources) -> Vec<(&str, &Held)> {
        let staying: HashSet<_> = next.held.values().map(Rc::as_ptr).collect();
        let closing = self.held.iter().filter(|(_, held)| !staying.contains(&Rc::as_ptr(held)));
        closing.map(|((_, input), held)| (&**input, &**held)).collect()
    }

    pub fn unlink_all(&mut self) {
        self.held.clear();
    }
}

impl Held {
    fn open(input: &Input, endpoint: Endpoint, shared: bool, old: &Sources) -> io::Result<Self> {
        let network =
            |address, kind| listen_on(&input.name, address, kind, shared).map_err(|error| explain(error, address, old));
        let descriptor: OwnedFd = match &input.source {
            Source::Udp { listen, .. } => network(*listen, Type::DGRAM)?.into(),
            Source::Tcp(tcp) | Source::Relp(tcp) => network(tcp.listen, Type::STREAM)?.into(),
            Source::Unix(_) => Socket::new(Domain::UNIX, Type::DGRAM.nonblocking(), None)?.into(),
            Source::UnixStream(..) => Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?.into(),
            Source::Fifo { path, ownership, .. } => services::open_fifo(path, ownership, OFlag::O_RDWR)?.into(),
            Source::Tail(tail) => services::tail::open_source(tail)?,
            Source::Kernel(kernel) => services::kernel::open_source(kernel)?,
            Source::Stdin { .. } | Source::Internal => io::stdin().as_fd().try_clone_to_owned()?,
        };
        let held = Held { endpoint, descriptor, unbound: None.into(), bound_as: None.into(), tailed: Rc::default() };
        held.adjust(input, shared)?;
        Ok(held)
    }

    fn kernel_drops(&self) -> u64 {
        match self.endpoint {
            Endpoint::Udp(_) => ringlog_sys::socket::kernel_drops(&self.descriptor).unwrap_or(0).into(),
            _ => 0,
        }
    }

    fn is_unbound(&self) -> bool {
        matches!(self.endpoint, Endpoint::Unix { .. }) && self.bound_as.get().is_none()
    }

    /// Whether its path has stopped leading to it.
    fn is_displaced(&self) -> bool {
        let (entry, own) = match &self.endpoint {
            Endpoint::Unix { path, .. } => (Entry::find_link(path, None), self.bound_as.get()),
            Endpoint::Fifo(path) => (Entry::find(path, None), fstat(&self.descriptor).ok().map(identity)),
            _ => return false,
        };
        own.is_some() && own != entry.and_then(|entry| entry.stat()).ok().map(identity)
    }

    /// Renames the plain file that a writer makes where a FIFO is missing. Returns what to add to the announcement.
    fn clear_the_way(&self) -> io::Result<String> {
        let Endpoint::Fifo(path) = &self.endpoint else { return Ok(String::new()) };
        let is_plain = |entry: &Entry| entry.stat().is_ok_and(|stat| stat.st_mode & S_IFMT == S_IFREG);
        let Some(entry) = Entry::find_link(path, None).ok().filter(is_plain) else { return Ok(String::new()) };
        let aside = entry.set_aside("unread")?;
        Ok(format!("; the plain file in its place was not read, and is now {}", aside.display()))
    }

    /// Applies the settings that can change on a socket in use.
    fn adjust(&self, input: &Input, shared: bool) -> io::Result<()> {
        let socket = &self.descriptor;
        if shared {
            setsockopt(socket, sockopt::ReusePort, &true)?;
        }
        match &input.source {
            Source::Udp { receive_buffer, .. } => {
                // The kernel doubles what it is given. Without CAP_NET_ADMIN it stops at `net.core.rmem_max`.
                let size = (*receive_buffer as usize).min(i32::MAX as usize / 2);
                setsockopt(socket, sockopt::RcvBufForce, &size)
                    .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &size))?;
            }
            Source::Unix(unix) | Source::UnixStream(unix, _) if self.bound_as.get().is_some() => {
                set_ownership(&Entry::find_link(&unix.path, None)?, unix)?;
            }
            Source::Unix(unix) => {
                self.unbound.take();
                setsockopt(socket, sockopt::PassCred, &true)?;
                match self.bind(unix) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound && !unix.create_folder => {
                        tracing::warn!(
                            "input {}: waiting for the folder of {} to appear",
                            input.name,
                            unix.path.display()
                        );
                        self.unbound.set(Some(unix.clone()));
                    }
                    other => other?,
                }
            }
            Source::UnixStream(unix, _) => {
                self.bind(unix).and_then(|()| SockRef::from(socket).listen(LISTEN_BACKLOG))?
            }
            _ => {}
        }
        Ok(())
    }

    fn bind(&self, unix: &UnixSocket) -> io::Result<()> {
        let entry = Entry::find_link(&unix.path, unix.create_folder.then_some(0o755))?;
        // In a folder that a tenant can change, only the folder that was just checked will do.
        let short_enough = SockAddr::unix(&unix.path).is_ok();
        let address = if entry.trusted_folders && short_enough { &unix.path } else { Path::new(&entry.name) };
        within(&entry.folder, || {
            remove_stale(&entry, address)?;
            let earlier = umask(Mode::from_bits_truncate(!unix.ownership.mode & 0o777));
            let bound = SockRef::from(&self.descriptor).bind(&SockAddr::unix(address)?);
            umask(earlier);
            bound
        })?;
        self.bound_as.set(Some(identity(entry.stat()?)));
        set_ownership(&entry, unix)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let (Endpoint::Unix { path, .. }, Some(bound_as)) = (&self.endpoint, self.bound_as.get()) else { return };
        if let Some(entry) =
            Entry::find_link(path, None).ok().filter(|e| e.stat().is_ok_and(|stat| identity(stat) == bound_as))
        {
            let _ = unlinkat(&entry.folder, &*entry.name, UnlinkatFlags::NoRemoveDir);
        }
    }
}

impl Endpoint {
    fn describe(&self) -> String {
        match self {
            Endpoint::Udp(address) => format!("UDP {address}"),
            Endpoint::Tcp(address) => format!("TCP {address}"),
            Endpoint::Unix { path, .. } | Endpoint::Fifo(path) | Endpoint::Kernel(path) => path.display().to_string(),
            Endpoint::Stdin => "standard input".to_owned(),
            Endpoint::Tail(glob) => glob.clone(),
        }
    }
}

fn identity(stat: FileStat) -> (u64, u64) {
    (stat.st_dev, stat.st_ino)
}

fn endpoint(source: &Source) -> Option<Endpoint> {
    Some(match source {
        Source::Unix(unix) => Endpoint::Unix { path: unix.path.clone(), stream: false },
        Source::UnixStream(unix, _) => Endpoint::Unix { path: unix.path.clone(), stream: true },
        Source::Udp { listen, .. } => Endpoint::Udp(*listen),
        Source::Tcp(tcp) | Source::Relp(tcp) => Endpoint::Tcp(tcp.listen),
        Source::Fifo { path, .. } => Endpoint::Fifo(path.clone()),
        Source::Stdin { .. } => Endpoint::Stdin,
        Source::Tail(tail) => Endpoint::Tail(tail.path.clone()),
        Source::Kernel(kernel) => Endpoint::Kernel(kernel.path.clone()),
        Source::Internal => return None,
    })
}

fn listen_on(input: &str, address: SocketAddr, kind: Type, shared: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    socket.set_reuse_port(shared)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    if kind == Type::STREAM {
        socket.set_reuse_address(true)?;
        socket.set_keepalive(true)?;
    }
    match socket.bind(&address.into()) {
        Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
            tracing::warn!(
                "input {input}: {} is not an address of this machine yet; listening for when it is",
                address.ip()
            );
            setsockopt(&socket, sockopt::IpFreebind, &true)?;
            socket.bind(&address.into())?;
        }
        other => other?,
    }
    if kind == Type::STREAM {
        socket.listen(LISTEN_BACKLOG)?;
    }
    Ok(socket)
}

fn explain(error: io::Error, address: SocketAddr, old: &Sources) -> io::Error {
    let has_port =
        |held: &Rc<Held>| matches!(held.endpoint, Endpoint::Udp(a) | Endpoint::Tcp(a) if a.port() == address.port());
    let hint = match error.kind() {
        io::ErrorKind::AddrInUse if old.held.values().any(has_port) => {
            "moving a port to an overlapping address needs a restart"
        }
        io::ErrorKind::AddrInUse => "is another syslog daemon running?",
        io::ErrorKind::PermissionDenied => "a port below 1024 needs root",
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}; {hint}"))
}
