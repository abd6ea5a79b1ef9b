//! A socket that is closing takes nothing that nobody will read.

use std::io::ErrorKind;
use std::net::{TcpStream, UdpSocket};
use std::os::unix::net::UnixStream;

use crate::harness::net::{loopback, udp_unread_bytes};
use crate::harness::{Daemon, Process, Sender, Signal, procfs, signal, wait_until};

fn config(readers: u32) -> String {
    format!(
        r#"(watchdog: "1m", drain_timeout: "1m",
            inputs: {{
                "udp": Udp(listen: "127.0.0.1:$PORT_udp", readers: {readers}, receive_buffer: "64KiB"),
                "tcp": Tcp(listen: "127.0.0.1:$PORT_tcp", pool: "streams"),
                "unix": UnixStream(path: "$DIR/stream.sock", pool: "streams"),
            }},
            outputs: {{"out": (from: ["udp", "tcp", "unix"], to: File(path: "$DIR/out"))}})"#
    )
}

#[test]
fn senders_are_refused_while_a_stop_still_drains() {
    let mut daemon = Daemon::start(&config(2));
    let outputs = daemon.signal("output", Signal::SIGSTOP);
    let sent = Sender::udp(daemon.port("udp")).send(20);
    signal(daemon.pid(), Signal::SIGTERM);

    wait_until("TCP to be refused", || TcpStream::connect(loopback(daemon.port("tcp"))).is_err());
    wait_until("Unix streams to be refused", || UnixStream::connect(daemon.path("stream.sock")).is_err());
    let late = UdpSocket::bind(loopback(0)).unwrap();
    late.connect(loopback(daemon.port("udp"))).unwrap();
    wait_until("UDP to be refused", || {
        late.send(b"late").is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    });
    wait_until("the datagrams that were taken to be read", || udp_unread_bytes(daemon.port("udp")) == 0);
    assert!(procfs::is_alive(daemon.pid()));

    outputs.into_iter().for_each(|pid| _ = signal(pid, Signal::SIGCONT));
    assert_eq!(daemon.wait_for_exit().code(), Some(0));
    daemon.counts("out", &[sent]).assert_exact();
}

#[test]
fn fewer_udp_readers_lose_nothing_that_comes_during_the_reload() {
    let daemon = Daemon::start(&config(4));
    let (readers, port) = (daemon.pids("reader.network"), daemon.port("udp"));
    let workers = daemon.signal("worker", Signal::SIGSTOP);
    daemon.set_config(&config(1));
    let mut reload = Process::spawn(daemon.ctl_command().arg("reload"), &daemon.path("reload.stderr"));
    wait_until("the readers to end", || !readers[1..].iter().any(|&pid| procfs::is_alive(pid)));

    let sent: Vec<_> = (0..16).map(|_| Sender::udp_unpaced(port).send(1)).collect();
    workers.into_iter().for_each(|pid| _ = signal(pid, Signal::SIGCONT));
    assert!(reload.wait().success());
    daemon.expect_exactly("out", &sent);
}

#[test]
fn kernels_drops_stay_counted_when_their_sockets_close() {
    let daemon = Daemon::start(&config(4));
    let readers = daemon.signal("reader.network", Signal::SIGSTOP);
    (0..16).for_each(|_| _ = Sender::udp_unpaced(daemon.port("udp")).send(500));
    readers.into_iter().for_each(|pid| _ = signal(pid, Signal::SIGCONT));
    daemon.set_config(&config(1));
    daemon.ctl(&["reload"]).success();
    let status = daemon.wait_for_status("the counters to balance", |status| {
        status.input("udp", "received") + status.input("udp", "kernel_dropped") == 16 * 500
    });
    assert!(status.input("udp", "kernel_dropped") > 0);
}
