//! The harness itself: a checker that missed a fault would let every other test pass.

use std::io::ErrorKind;

use nix::errno::Errno;

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{
    Collector, DeliveryCounts, Numbered, Peer, Scratch, Sender, SequenceChecker, net, retry_interrupted, skip,
};

/// The counts of four messages, after `damage` has changed their lines.
fn counts_after(damage: impl FnOnce(&mut Vec<Vec<u8>>)) -> DeliveryCounts {
    let mut messages = Numbered::default();
    let mut lines = (0..4).map(|_| messages.lines(1)).collect();
    damage(&mut lines);
    let mut checker = SequenceChecker::default();
    checker.add_lines(&lines.concat());
    checker.counts(&[messages.sent()])
}

#[test]
fn only_interrupted_calls_are_retried() {
    let mut outcomes = [Err(Errno::EINTR), Err(Errno::EINTR), Err(Errno::EAGAIN), Ok(())].into_iter();
    assert_eq!(retry_interrupted(|| outcomes.next().unwrap()).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn checker_tells_each_fault_from_the_others() {
    let faults =
        |counts: DeliveryCounts| [counts.lost, counts.repeated, counts.reordered, counts.damaged, counts.unexpected];
    assert_eq!(faults(counts_after(|_| ())), [0; 5]);
    assert_eq!(faults(counts_after(|lines| lines[1].clear())), [1, 0, 0, 0, 0]);
    assert_eq!(faults(counts_after(|lines| lines.push(lines[1].clone()))), [0, 1, 0, 0, 0]);
    assert_eq!(faults(counts_after(|lines| lines.swap(1, 2))), [0, 0, 1, 0, 0]);
    assert_eq!(faults(counts_after(|lines| lines[1][70] = b'!')), [1, 0, 0, 1, 0]);
    assert_eq!(faults(counts_after(|lines| lines.push(Numbered::default().lines(1)))), [0, 0, 0, 0, 1]);
}

#[test]
fn checker_sees_a_line_torn_at_any_byte() {
    for length in 1..90 {
        let counts = counts_after(|lines| lines.insert(2, lines[2][..length].to_vec()));
        assert_eq!(counts.damaged, 1, "torn after {length} bytes");
    }
}

#[test]
fn collector_gets_what_each_kind_of_sender_sends() {
    let scratch = Scratch::new();
    let (port, datagrams, stream) = (scratch.port("far"), scratch.path("datagrams"), scratch.path("stream"));
    let pairs = [
        (Collector::tcp(port), Sender::tcp(port)),
        (Collector::udp(port), Sender::udp(port)),
        (Collector::unix(&datagrams), Sender::unix(&datagrams)),
        (Collector::unix_stream(&stream), Sender::unix_stream(&stream)),
    ];
    for (collector, mut sender) in pairs {
        collector.expect_exactly(&[sender.send(2000)]);
    }
}

#[test]
fn private_disk_fills_and_frees() {
    namespace::private(|| {
        let scratch = Scratch::new();
        let disk = Tmpfs::mount(scratch.path("disk"), 1 << 20);
        disk.fill();
        assert!(std::fs::write(scratch.path("disk/file"), "text").is_err());
        disk.free();
        assert!(std::fs::write(scratch.path("disk/file"), "text").is_ok());
    });
}

#[test]
fn peers_start_and_log() {
    let rsyslog = r#"module(load="imptcp") input(type="imptcp" address="127.0.0.1" port="$PORT_in")
                     local0.* action(type="omfile" file="$DIR/out")"#;
    let syslog_ng = r#"log { source { network(ip("127.0.0.1") port($PORT_in) use-dns(no)); };
                             destination { file("$DIR/out"); }; };"#;
    for (peer, config) in [(Peer::Rsyslog, rsyslog), (Peer::SyslogNg, syslog_ng)] {
        if !skip::without_peer(peer) {
            let scratch = Scratch::new();
            let _running = peer.start(&scratch, config);
            net::wait_for_tcp(scratch.port("in"));
            scratch.expect_exactly("out", &[Sender::tcp(scratch.port("in")).send(100)]);
        }
    }
}
