//! Interfaces and multicast groups, inside [`super::namespace::private`]. A link leads nowhere, so only the copy of a
//! datagram that the kernel loops back is ever received.

use std::fs;
use std::io::IoSliceMut;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::net::if_::if_nametoindex;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};

use super::{find_program, run, wait_for};

#[track_caller]
pub fn ip(words: &str) {
    run(Command::new(find_program("ip").unwrap()).args(words.split(' '))).success();
}

/// Each needs a `number` of its own, which goes into its addresses.
pub fn add_link(name: &str, number: u8) {
    ip(&format!("link add name {name} type veth peer name {name}-peer"));
    ip(&format!("address add 10.{number}.0.1/24 dev {name}"));
    ip(&format!("address add 2001:db8:{number}::1/64 dev {name} nodad"));
    ip(&format!("link set {name} up"));
    ip(&format!("route add ff05::/16 dev {name} metric {}", 1000 - u32::from(number)));
}

pub fn has_joined(link: &str, group: &str) -> bool {
    let groups = run(Command::new(find_program("ip").unwrap()).args(["maddress", "show", "dev", link])).success();
    groups.split_whitespace().any(|word| word == group)
}

pub fn send_to_group(group: &str, link: &str, text: &str) {
    let group: SocketAddr = group.parse().unwrap();
    let socket = Socket::new(Domain::for_address(group), Type::DGRAM, None).unwrap();
    socket.bind_device(Some(link.as_bytes())).unwrap();
    socket.send_to(text.as_bytes(), &group.into()).unwrap();
}

/// How many IPv4 datagrams have found no socket.
pub fn udp_to_closed_ports() -> u64 {
    let table = fs::read_to_string("/proc/thread-self/net/snmp").unwrap();
    let rows = Vec::from_iter(table.lines().filter(|row| row.starts_with("Udp:")).map(str::split_whitespace));
    rows[0].clone().zip(rows[1].clone()).find(|(name, _)| *name == "NoPorts").unwrap().1.parse().unwrap()
}

/// Takes what is sent to a group on one link.
pub struct Member(Socket);

impl Member {
    pub fn join(group: SocketAddr, link: &str) -> Self {
        let socket = Socket::new(Domain::for_address(group), Type::DGRAM.nonblocking(), None).unwrap();
        socket.bind_device(Some(link.as_bytes())).unwrap();
        socket.bind(&group.into()).unwrap();
        let index = if_nametoindex(link).unwrap();
        match group.ip() {
            IpAddr::V4(group) => {
                socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(index)).unwrap();
                setsockopt(&socket, sockopt::Ipv4RecvTtl, &true).unwrap();
            }
            IpAddr::V6(group) => {
                socket.join_multicast_v6(&group, index).unwrap();
                setsockopt(&socket, sockopt::Ipv6RecvHopLimit, &true).unwrap();
            }
        }
        Member(socket)
    }

    /// Waits for a datagram, and returns it with its TTL or hop limit.
    #[track_caller]
    pub fn receive(&self) -> (String, i32) {
        wait_for("a datagram for the group", || {
            let (mut bytes, mut control) = ([0; 2048], nix::cmsg_space!(i32));
            let mut parts = [IoSliceMut::new(&mut bytes)];
            let received = recvmsg::<()>(self.0.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::empty()).ok()?;
            let (length, ttl) = match received.cmsgs().unwrap().next() {
                Some(ControlMessageOwned::Ipv4Ttl(ttl) | ControlMessageOwned::Ipv6HopLimit(ttl)) => {
                    (received.bytes, ttl)
                }
                other => panic!("no TTL, but {other:?}"),
            };
            Some((String::from_utf8_lossy(&bytes[..length]).into_owned(), ttl))
        })
    }
}
