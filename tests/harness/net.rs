//! Loopback ports: reserving one, and asking the kernel about the sockets on it.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::path::Path;

use socket2::{Domain, Socket, Type};

use super::{TIMEOUT, wait_until};

/// Below the ephemeral range, so that no outgoing connection can take a reserved port.
const PORTS: Range<u16> = 10_000..32_000;
const TCP_LISTEN: u8 = 0x0A;

/// A port that no other test, in this run or another, is given while this lives.
pub struct Reservation {
    pub port: u16,
    /// An abstract socket is a lock that leaves no file behind and dies with its holder.
    _lock: UnixDatagram,
}

impl Reservation {
    pub fn any() -> Self {
        let attempt = |_| {
            let port = fastrand::u16(PORTS);
            let name = net::SocketAddr::from_abstract_name(format!("ringlogd-test-port-{port}")).unwrap();
            let lock = UnixDatagram::bind_addr(&name).ok()?;
            // A trial bind could outlive this function, in a child that another thread is just forking.
            let unused = sockets("tcp", port).is_empty() && sockets("udp", port).is_empty();
            unused.then_some(Reservation { port, _lock: lock })
        };
        PORTS.into_iter().find_map(attempt).expect("a free loopback port")
    }
}

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Connects to a loopback port from another loopback address, such as `127.0.0.2`.
#[track_caller]
pub fn connect_from(address: &str, port: u16) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::new(address.parse().unwrap(), 0).into()).unwrap();
    socket.connect(&loopback(port).into()).unwrap();
    socket.set_tcp_nodelay(true).and(socket.set_read_timeout(Some(TIMEOUT))).unwrap();
    socket.into()
}

/// A row of `/proc/net/tcp` or its kin.
struct SocketRow {
    state: u8,
    unread_bytes: u64,
    last_column: String,
}

fn sockets(protocol: &str, port: u16) -> Vec<SocketRow> {
    let tables =
        ["", "6"].map(|family| fs::read_to_string(format!("/proc/net/{protocol}{family}")).unwrap_or_default());
    let suffix = format!(":{port:04X}");
    let parse = |line: &str| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        columns.get(1).filter(|local| local.ends_with(&suffix))?;
        Some(SocketRow {
            state: u8::from_str_radix(columns[3], 16).ok()?,
            unread_bytes: u64::from_str_radix(columns[4].split_once(':')?.1, 16).ok()?,
            last_column: (*columns.last()?).to_owned(),
        })
    };
    tables.iter().flat_map(|table| table.lines()).filter(|line| line.contains(&suffix)).filter_map(parse).collect()
}

#[track_caller]
pub fn wait_for_tcp(port: u16) {
    wait_until("a TCP listener", || sockets("tcp", port).iter().any(|row| row.state == TCP_LISTEN));
}

#[track_caller]
pub fn wait_for_udp(port: u16) {
    wait_until("a UDP socket", || !sockets("udp", port).is_empty());
}

#[track_caller]
pub fn wait_for_unix(path: &Path) {
    wait_until("a Unix socket", || path.exists());
}

/// What the connections to a port have received and their owner has not read.
pub fn tcp_unread_bytes(port: u16) -> u64 {
    sockets("tcp", port).iter().filter(|row| row.state != TCP_LISTEN).map(|row| row.unread_bytes).sum()
}

/// The memory that unread datagrams take up in the kernel.
pub fn udp_unread_bytes(port: u16) -> u64 {
    sockets("udp", port).iter().map(|row| row.unread_bytes).sum()
}

pub fn udp_kernel_drops(port: u16) -> u64 {
    sockets("udp", port).iter().map(|row| row.last_column.parse::<u64>().unwrap()).sum()
}
