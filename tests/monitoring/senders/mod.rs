//! The table of senders. Hosts are addresses in 127.0.0.0/8.

mod listing;
mod silence;
mod stored;

use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};

use serde_json::Value;
use socket2::{Domain, Socket, Type};

use crate::harness::net::{loopback, udp_unread_bytes};
use crate::harness::{Daemon, Sender, usual, wait_for, wait_until};

fn config(keys: &str) -> String {
    usual::config(&format!("senders: ({keys}),"), "Rfc3339")
}

/// From 127.1.0.0 on.
fn address(host: u32) -> Ipv4Addr {
    Ipv4Addr::from(0x7f01_0000 + host)
}

fn connect(daemon: &Daemon, host: u32) -> Sender {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((address(host), 0)).into()).unwrap();
    socket.connect(&loopback(daemon.port("in")).into()).unwrap();
    Sender::stream(TcpStream::from(socket))
}

/// One from each host.
fn send_datagrams(daemon: &Daemon, hosts: std::ops::Range<u32>) {
    let port = daemon.port("in");
    for host in hosts {
        UdpSocket::bind((address(host), 0)).unwrap().send_to(b"<13>claimed app: text", loopback(port)).unwrap();
        if host % 100 == 99 {
            wait_until("the datagrams to be read", || udp_unread_bytes(port) == 0);
        }
    }
}

/// Has the hosts send until that many are known.
fn become_known(daemon: &Daemon, hosts: std::ops::Range<u32>, known: u64) {
    wait_until("the hosts to be known", || {
        send_datagrams(daemon, hosts.clone());
        daemon.status().json["senders"]["known"] == known
    });
}

/// With the daemon running or not.
#[track_caller]
fn list(daemon: &Daemon) -> Vec<Value> {
    let printed = daemon.ctl(&["senders", "--json", "--state-dir", daemon.state_dir.to_str().unwrap()]).success();
    serde_json::from_value(serde_json::from_str::<Value>(&printed).unwrap()["senders"].take()).unwrap()
}

#[track_caller]
fn wait_for_host(daemon: &Daemon, host: u32, key: &str, value: impl Into<Value>) -> Value {
    let (address, value) = (address(host).to_string(), value.into());
    let is_it = |listed: &Value| listed["address"] == *address && listed[key] == value;
    wait_for(&format!("{address} to have {key} {value}"), || list(daemon).into_iter().find(is_it))
}

fn addresses(daemon: &Daemon) -> Vec<String> {
    list(daemon).iter().map(|host| host["address"].as_str().unwrap().to_owned()).collect()
}
