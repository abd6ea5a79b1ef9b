//! Who may send over the network, how much, and on how many connections.

use std::io::{IoSlice, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use socket2::{Domain, Socket, Type};

use crate::harness::net::loopback;
use crate::harness::{Daemon, TIMEOUT, retry_interrupted, wait_until};

fn start(input: &str) -> Daemon {
    Daemon::start(&format!(
        r#"(inputs: {{"in": {input}}}, outputs: {{"out": (from: ["in"], to: File(path: "$DIR/out"), format: Raw)}})"#
    ))
}

/// Every address in 127.0.0.0/8 is loopback.
fn host(last: u8) -> SocketAddr {
    ([127, 0, 0, last], 0).into()
}

fn connect_from(daemon: &Daemon, last: u8) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&host(last).into()).unwrap();
    socket.connect(&loopback(daemon.port("in")).into()).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.into()
}

#[track_caller]
fn assert_served(daemon: &Daemon, stream: &mut TcpStream) {
    let text = format!("from {}.", stream.local_addr().unwrap());
    writeln!(stream, "{text}").unwrap();
    daemon.wait_for_text("out", &text);
}

#[track_caller]
fn assert_closed(mut stream: impl Read) {
    assert_eq!(retry_interrupted(|| stream.read(&mut [0])).unwrap(), 0);
}

#[test]
fn only_allowed_addresses_are_heard() {
    let daemon = start(r#"Udp(listen: "127.0.0.1:$PORT_in", allow: ["127.0.0.2/31"])"#);
    for last in [1, 4, 3] {
        UdpSocket::bind(host(last))
            .unwrap()
            .send_to(format!("from {last}").as_bytes(), loopback(daemon.port("in")))
            .unwrap();
    }
    daemon.wait_for_status("two refusals", |status| status.input("in", "dropped") == 2);
    assert_eq!(daemon.wait_for_lines("out", 1), ["from 3"]);
    daemon.wait_for_stderr("not in `allow`: dropped 1 message from 127.0.0.4 on input in");

    let daemon = start(r#"Tcp(listen: "127.0.0.1:$PORT_in", allow: ["127.0.0.2"])"#);
    assert_closed(connect_from(&daemon, 1));
    daemon.wait_for_stderr("refused 1 connection from 127.0.0.1: it is not in `allow`");
    assert_served(&daemon, &mut connect_from(&daemon, 2));
}

#[test]
fn each_peer_has_its_own_rate() {
    let mut daemon = start(r#"Tcp(listen: "127.0.0.1:$PORT_in", rate: (per_second: 1, burst: 10))"#);
    connect_from(&daemon, 2).write_all("flood\n".repeat(100).as_bytes()).unwrap();
    assert_served(&daemon, &mut connect_from(&daemon, 3));
    daemon.stop();
    assert_eq!(daemon.read("out").matches("flood").count(), 10);
    daemon.wait_for_stderr("rate limit: dropped 90 messages from 127.0.0.2 on input in");
}

#[test]
fn each_peer_has_its_own_rate_in_bytes_and_a_message_above_the_burst_passes_once() {
    let mut daemon = start(r#"Tcp(listen: "127.0.0.1:$PORT_in", byte_rate: (per_second: "1KiB"))"#);
    connect_from(&daemon, 2).write_all(format!("flood{}\n", "x".repeat(60_000)).repeat(5).as_bytes()).unwrap();
    assert_served(&daemon, &mut connect_from(&daemon, 3));
    daemon.wait_for_status("the flood", |status| status.input("in", "received") == 6);
    daemon.stop();
    assert_eq!(daemon.read("out").matches("flood").count(), 1);
    daemon.wait_for_stderr("rate limit: dropped 4 messages from 127.0.0.2 on input in");
}

#[test]
fn connections_are_limited_overall_and_for_each_peer() {
    let daemon = start(r#"Tcp(listen: "127.0.0.1:$PORT_in", max_connections: 3, max_connections_per_peer: 2)"#);
    let mut open = vec![connect_from(&daemon, 1), connect_from(&daemon, 1)];
    assert_closed(connect_from(&daemon, 1));
    open.push(connect_from(&daemon, 2));
    assert_closed(connect_from(&daemon, 3));
    open.iter_mut().for_each(|stream| assert_served(&daemon, stream));
    open.remove(0);
    daemon.wait_for_status("a free place", |status| status.input("in", "connections") == 2);
    assert_served(&daemon, &mut connect_from(&daemon, 1));
}

#[test]
fn every_refused_connection_is_logged_without_waiting_for_another() {
    let daemon = start(r#"Tcp(listen: "127.0.0.1:$PORT_in", max_connections_per_peer: 1)"#);
    let _open = connect_from(&daemon, 1);
    assert_closed(connect_from(&daemon, 1));
    daemon.wait_for_stderr("refused 1 connection from 127.0.0.1");
    (0..3).for_each(|_| assert_closed(connect_from(&daemon, 1)));
    daemon.wait_for_stderr("refused 3 connections, the last from 127.0.0.1: it has `max_connections_per_peer` open");
}

#[test]
fn idle_connection_is_closed_and_its_last_words_kept() {
    let daemon = start(r#"Tcp(listen: "127.0.0.1:$PORT_in", idle_timeout: "1s")"#);
    let mut stream = connect_from(&daemon, 1);
    stream.write_all(b"unfinished").unwrap();
    assert_closed(stream);
    assert_eq!(daemon.wait_for_lines("out", 1), ["unfinished"]);
}

#[test]
fn passed_descriptors_are_never_kept() {
    for kind in ["Unix", "UnixStream"] {
        let daemon = start(&format!(r#"{kind}(path: "$DIR/log.sock")"#));
        let socket: OwnedFd = if kind == "Unix" {
            let socket = UnixDatagram::unbound().unwrap();
            socket.connect(daemon.path("log.sock")).unwrap();
            socket.into()
        } else {
            UnixStream::connect(daemon.path("log.sock")).unwrap().into()
        };
        let (mut kept, passed) = UnixStream::pair().unwrap();
        let rights = [ControlMessage::ScmRights(&[passed.as_raw_fd(); 20])];
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(b"a gift\n")], &rights, MsgFlags::empty(), None).unwrap();
        drop(passed);
        assert_eq!(daemon.wait_for_lines("out", 1), ["a gift"]);
        kept.set_nonblocking(true).unwrap();
        wait_until("every copy to be closed", || kept.read(&mut [0]).is_ok());
    }
}
