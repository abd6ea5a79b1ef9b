//! An input's UDP or TCP socket: binding it, and joining its multicast group.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::num::NonZeroU32;
use std::os::fd::OwnedFd;

use nix::net::if_::{if_indextoname, if_nameindex, if_nametoindex};
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, InterfaceIndexOrAddress, SockRef, Socket, Type};

pub const LISTEN_BACKLOG: i32 = 65_535;

/// With the interface's present number, so that one which is made again gets a new socket.
/// Only IPv6 has room for that number, so an IPv4 group on one interface becomes an IPv4-mapped address.
pub fn scoped(address: SocketAddr, interface: Option<&str>) -> SocketAddr {
    // No interface has its top bit set, and two that are missing must still differ.
    let index = |name: &str| if_nametoindex(name).unwrap_or_else(|_| crc32fast::hash(name.as_bytes()) | 1 << 31);
    interface.map_or(address, |name| with_scope(address, index(name)))
}

fn with_scope(address: SocketAddr, index: u32) -> SocketAddr {
    let ip = match address.ip() {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    SocketAddrV6::new(ip, address.port(), 0, index).into()
}

/// A [`scoped`] address as the kernel takes it.
pub fn unmapped(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        group @ IpAddr::V4(_) if group_interface(address).is_some() => SocketAddr::new(group, address.port()),
        _ => address,
    }
}

/// The [`scoped`] address that a socket is bound to.
pub fn bound_address(socket: &Socket) -> Option<SocketAddr> {
    let address = socket.local_addr().ok()?.as_socket()?;
    let device = address.ip().is_multicast().then(|| socket.device().ok()?).flatten();
    Some(scoped(address, device.as_deref().and_then(|name| str::from_utf8(name).ok())))
}

/// For a [`scoped`] multicast group.
fn group_interface(address: SocketAddr) -> Option<NonZeroU32> {
    match address {
        SocketAddr::V6(group) if address.ip().to_canonical().is_multicast() => NonZeroU32::new(group.scope_id()),
        _ => None,
    }
}

pub fn listen_on(input: &str, address: SocketAddr, kind: Type, shared: bool) -> io::Result<Socket> {
    listen_for(&format!("input {input}"), address, kind, shared)
}

/// `subject` begins its warnings.
pub fn listen_for(subject: &str, address: SocketAddr, kind: Type, shared: bool) -> io::Result<Socket> {
    let (interface, address) = (group_interface(address), unmapped(address));
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    if let Some(index) = interface {
        // This lets another socket take the same group and port on another interface.
        socket.bind_device(Some(if_indextoname(index.get())?.as_bytes()))?;
    }
    socket.set_reuse_port(shared)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    if kind == Type::STREAM {
        socket.set_reuse_address(true)?;
        socket.set_keepalive(true)?;
    }
    // By default every socket of a port gets a copy of each datagram of a group that any of them has joined.
    match address.ip() {
        IpAddr::V4(group) if group.is_multicast() => socket.set_multicast_all_v4(false)?,
        // Linux has had this only since 4.20.
        IpAddr::V6(group) if group.is_multicast() && shared => socket.set_multicast_all_v6(false)?,
        _ => {}
    }
    match socket.bind(&address.into()) {
        Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
            tracing::warn!(
                "{subject}: {} is not an address of this machine yet; listening for when it is",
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

/// A connection that does not block, and its peer unless that is local.
pub fn accept(listener: &Socket) -> io::Result<(OwnedFd, Option<IpAddr>)> {
    let (socket, address) = listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
    Ok((socket.into(), address.as_socket().map(|address| address.ip().to_canonical())))
}

/// Adds a hint. `has_port` says that the daemon itself listens on the port.
pub fn explain(error: io::Error, address: SocketAddr, has_port: bool) -> io::Error {
    let hint = match error.kind() {
        io::ErrorKind::AddrInUse if has_port => "moving a port to an overlapping address needs a restart",
        io::ErrorKind::AddrInUse => "is another syslog daemon running?",
        io::ErrorKind::PermissionDenied => "a port below 1024 needs root",
        io::ErrorKind::InvalidInput if address.is_ipv6() => "a link-local address needs an interface, as in %eth0",
        _ if error.raw_os_error() == Some(nix::libc::EAFNOSUPPORT) && address.is_ipv6() => "is IPv6 disabled?",
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}; {hint}"))
}

/// The interfaces on which a socket has joined the group that it is bound to.
#[derive(Default)]
pub struct Memberships(BTreeSet<u32>);

impl Memberships {
    /// Joins on the address's own interface, or else on every one.
    pub fn update(&mut self, socket: SockRef, address: SocketAddr) -> io::Result<()> {
        let present: BTreeSet<u32> = match group_interface(address) {
            Some(index) => [index.get()].into(),
            None => if_nameindex()?.iter().map(|interface| interface.index()).collect(),
        };
        let address = unmapped(address);
        for index in self.0.extract_if(.., |index| !present.contains(index)) {
            // This only frees its place among the socket's few memberships.
            let _ = match address.ip() {
                IpAddr::V4(group) => socket.leave_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(index)),
                IpAddr::V6(group) => socket.leave_multicast_v6(&group, index),
            };
        }
        let mut outcome = Ok(());
        for index in &present - &self.0 {
            let joined = match address.ip() {
                IpAddr::V4(group) => socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(index)),
                IpAddr::V6(group) => socket.join_multicast_v6(&group, index),
            };
            match joined {
                Ok(()) => drop(self.0.insert(index)),
                // An earlier binary or run of the daemon had the socket.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => drop(self.0.insert(index)),
                // The interface has just gone, or does not have this protocol.
                Err(error) if matches!(error.raw_os_error(), Some(nix::libc::ENODEV | nix::libc::EINVAL)) => {}
                Err(error) => {
                    let hint = "see net.ipv4.igmp_max_memberships and net.core.optmem_max";
                    outcome =
                        Err(io::Error::other(format!("cannot join its group on every interface: {error}; {hint}")));
                }
            }
        }
        outcome
    }
}
