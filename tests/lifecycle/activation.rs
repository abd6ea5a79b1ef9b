//! Sockets that a service manager passes, and those that the daemon puts into its descriptor store.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use ringlog_sys::channel::Channel;

use crate::harness::{Daemon, Process, Sender, Signal, alone, net, passing, signal, skip, usual, wait_until};

#[test]
fn sockets_of_units_are_taken_and_outlive_the_daemon() {
    if skip::without_program("systemd-socket-activate") {
        return;
    }
    let config = usual::config("", "Rfc3339").replace("Tcp(listen:", "Tcp(readers: 2, listen:");
    let daemon = Daemon::prepare(&config);
    let mut command = Command::new("systemd-socket-activate");
    command.args(["--listen", &daemon.expand("127.0.0.1:$PORT_in"), "--listen", &daemon.expand("$DIR/unused.sock")]);
    // It makes sockets of one type, so a second one makes the others, and passes on all.
    command.args(["systemd-socket-activate", "--datagram", "--listen", &daemon.expand("$DIR/log.sock")]);
    command.args(["--listen", &daemon.expand("127.0.0.1:$PORT_in")]);
    command.arg(&daemon.program).args(daemon.command().get_args()).arg("--foreground");
    let mut manager = Process::spawn(&mut command, &daemon.path("ringlogd.stderr"));
    net::wait_for_tcp(daemon.port("in"));
    let mut tcp = Sender::tcp(daemon.port("in"));
    net::wait_for_udp(daemon.port("in"));
    let (mut udp, mut unix) = (Sender::udp(daemon.port("in")), Sender::unix(daemon.path("log.sock")));
    let mut send_all = || daemon.expect_exactly("out", &[tcp.send(5), udp.send(5), unix.send(5)]);
    send_all();
    daemon.wait_for_stderr(&daemon.expand("no input reads the stream socket at $DIR/unused.sock"));
    for command in ["reload", "upgrade", "reload"] {
        assert_eq!(daemon.ctl(&[command]).stderr, "");
        send_all();
    }
    assert!(daemon.status().json["inputs"].as_object().unwrap().values().all(|input| input["error"].is_null()));
    assert!(manager.terminate().success() && daemon.path("log.sock").exists());
}

/// Does what systemd does with `FileDescriptorStoreMax`.
struct Store {
    socket: Channel,
    capacity: usize,
    descriptors: BTreeMap<String, OwnedFd>,
}

impl Store {
    fn new(daemon: &mut Daemon, capacity: usize) -> Self {
        daemon.environment.push(("NOTIFY_SOCKET".into(), daemon.path("notify").into()));
        let socket = OwnedFd::from(UnixDatagram::bind(daemon.path("notify")).unwrap()).into();
        Store { socket, capacity, descriptors: BTreeMap::new() }
    }

    /// Until the daemon has offered its probe, which comes last.
    fn take_messages(&mut self) {
        wait_until("the daemon to store its sockets", || {
            let mut text = [0; 256];
            let Some(mut message) = self.socket.receive(&mut text, 1).unwrap() else { return false };
            let text = String::from_utf8_lossy(&text[..message.length]);
            let name = text.lines().find_map(|line| line.strip_prefix("FDNAME=")).unwrap_or_default();
            if text.starts_with("FDSTOREREMOVE=1\n") {
                self.descriptors.remove(name);
            } else if text.starts_with("FDSTORE=1\n") && self.descriptors.len() < self.capacity {
                self.descriptors.insert(name.to_owned(), message.descriptors.remove(0));
            }
            text.starts_with("FDSTORE=1\n") && name.ends_with("probe")
        });
    }

    fn launch(&mut self, daemon: &mut Daemon) {
        let names = Vec::from_iter(self.descriptors.keys().cloned()).join(":");
        let variables = format!("LISTEN_PID=$$ LISTEN_FDS={} LISTEN_FDNAMES={names}", self.descriptors.len());
        daemon.wrapper = passing::wrapper((3..).zip(self.descriptors.values().map(AsFd::as_fd)), &variables);
        daemon.launch();
        self.take_messages();
    }
}

#[test]
fn stored_sockets_take_messages_through_a_restart_and_a_crash() {
    alone(|| {
        let mut daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
        let mut store = Store::new(&mut daemon, 100);
        store.launch(&mut daemon);
        let (mut udp, mut unix) = (Sender::udp(daemon.port("in")), Sender::unix(daemon.path("log.sock")));
        let mut of_connections = Vec::new();
        for number in [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGTERM] {
            daemon.ctl(&["upgrade"]).success();
            if number == Signal::SIGKILL {
                daemon.kill_everything()
            } else {
                daemon.stop()
            }
            of_connections.push(Sender::tcp(daemon.port("in")).send(3));
            let sent = [&of_connections[..], &[udp.send(3), unix.send(3)]].concat();
            store.launch(&mut daemon);
            daemon.expect_exactly("out", &sent);
            assert_eq!(store.descriptors.len(), 4, "{:?}", store.descriptors.keys());
        }

        let moved = usual::config("", "Rfc3339")
            .replace(r#"Tcp(listen: "127.0.0.1:$PORT_in"#, r#"Tcp(listen: "127.0.0.1:$PORT_b"#);
        daemon.set_config(&moved);
        daemon.ctl(&["reload"]).success();
        store.take_messages();
        assert!(store.descriptors.len() == 4 && TcpStream::connect(net::loopback(daemon.port("in"))).is_err());

        daemon.stop();
        daemon.set_config(&moved.replace("$PORT_b", "$PORT_c"));
        store.launch(&mut daemon);
        assert!(store.descriptors.len() == 4 && TcpStream::connect(net::loopback(daemon.port("b"))).is_err());
    });
}

#[test]
fn stop_closes_the_sockets_in_order_where_the_manager_has_no_store() {
    alone(|| {
        let mut daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
        Store::new(&mut daemon, 0).launch(&mut daemon);
        signal(daemon.pid(), Signal::SIGTERM);
        assert!(daemon.wait_for_exit().success() && !daemon.path("log.sock").exists());
    });
}
