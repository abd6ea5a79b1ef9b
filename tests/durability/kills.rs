//! SIGKILL, of any child or of everything, loses and repeats nothing.

use crate::harness::usual::{self, LENIENT, MORE_THAN_THE_RINGS, wait_for_growth};
use crate::harness::{Daemon, Load, Sender, Signal, procfs, signal, wait_until};

const KILLS: u64 = 20;

/// Kills `who` again and again while `senders` send, and then checks the counters.
fn survives_kills(mut daemon: Daemon, who: &str, senders: Vec<Sender>) {
    let loads: Vec<Load> = senders.into_iter().map(|sender| Load::start(sender, 10_000)).collect();
    for _ in 0..KILLS {
        wait_for_growth(&daemon);
        daemon.signal(who, Signal::SIGKILL);
    }
    let senders: Vec<Sender> = loads.into_iter().map(Load::finish).collect();
    let sent = Vec::from_iter(senders.iter().map(Sender::sent));
    daemon.wait_for_all("out", &sent);

    let total: u64 = sent.iter().map(|sent| sent.count).sum();
    daemon.wait_for_status("counters that survive restarts", |status| {
        let received: u64 = ["udp", "tcp", "unix"].iter().map(|input| status.input(input, "received")).sum();
        status.restarts(who) >= KILLS && received == total && status.output("out", "written") == total
    });
    daemon.stop();
    daemon.counts("out", &sent).assert_exact();
}

#[test]
fn killed_output_repeats_nothing() {
    let daemon = usual::start("");
    let senders = vec![Sender::tcp(daemon.port("in")), Sender::tcp(daemon.port("in"))];
    survives_kills(daemon, "output", senders);
}

#[test]
fn killed_worker_repeats_nothing() {
    let daemon = usual::start("");
    let senders = vec![Sender::tcp(daemon.port("in")), Sender::udp(daemon.port("in"))];
    survives_kills(daemon, "worker.network", senders);
}

#[test]
fn killed_udp_reader_loses_nothing_on_either_loop() {
    // A second socket moves the reader from the dedicated loop to epoll.
    for neighbour in ["", r#""quiet": Udp(listen: "127.0.0.1:$PORT_quiet", pool: "busy"),"#] {
        let own_pool = format!(r#"{neighbour} "udp": Udp(pool: "busy", "#);
        let daemon = Daemon::start(&usual::config("", "Rfc3339").replace(r#""udp": Udp("#, &own_pool));
        assert_eq!(daemon.pids("reader.busy").len(), 1);
        let senders = vec![Sender::udp(daemon.port("in"))];
        survives_kills(daemon, "reader.busy", senders);
    }
}

#[test]
fn killed_unix_reader_loses_nothing() {
    let daemon = usual::start("");
    let senders = vec![Sender::unix(daemon.path("log.sock"))];
    survives_kills(daemon, "reader.local", senders);
}

#[test]
fn killed_tcp_reader_keeps_what_it_had_queued_and_its_listener() {
    let daemon = usual::start(LENIENT);
    let mut first = Sender::tcp(daemon.port("in"));
    daemon.signal("worker", Signal::SIGSTOP);
    first.send(1000);
    daemon.wait_for_status("the messages to be received", |status| status.input("tcp", "received") == 1000);
    daemon.signal("reader", Signal::SIGKILL);

    let mut second = Sender::tcp(daemon.port("in")).continuing(first);
    daemon.signal("worker", Signal::SIGCONT);
    daemon.expect_exactly("out", &[second.send(1000)]);
}

#[test]
fn killing_everything_in_mid_write_loses_and_repeats_nothing() {
    let mut daemon = usual::start(LENIENT);
    let mut sender = Sender::tcp(daemon.port("in"));
    for _ in 0..4 {
        usual::build_backlog(&daemon, &mut sender, MORE_THAN_THE_RINGS);
        let size = usual::file_size(&daemon, "out");
        daemon.signal("output", Signal::SIGCONT);
        wait_until("the file to grow", || usual::file_size(&daemon, "out") > size);
        daemon.kill_everything();
        daemon.launch();
        sender = Sender::tcp(daemon.port("in")).continuing(sender);
    }
    daemon.expect_exactly("out", &[sender.send(100)]);
}

#[test]
fn killing_everything_keeps_what_waited_for_a_worker() {
    let mut daemon = usual::start(LENIENT);
    daemon.signal("worker", Signal::SIGSTOP);
    let sent = [Sender::udp(daemon.port("in")).send(200), Sender::unix(daemon.path("log.sock")).send(200)];
    daemon.wait_for_status("the messages to be received", |status| {
        status.input("udp", "received") + status.input("unix", "received") == 400
    });
    daemon.kill_everything();
    daemon.launch();
    daemon.expect_exactly("out", &sent);
}

#[test]
fn children_exit_with_their_supervisor_and_a_successor_starts() {
    let mut daemon = usual::start("");
    let before = Sender::tcp(daemon.port("in")).send(100);
    daemon.wait_for_all("out", &[before]);
    let everyone = procfs::tree(daemon.pid());
    assert!(everyone.len() > 3);
    signal(daemon.pid(), Signal::SIGKILL);
    daemon.wait_for_exit();
    wait_until("the children to exit", || !everyone.iter().any(|&pid| procfs::is_alive(pid)));

    daemon.launch();
    daemon.expect_exactly("out", &[before, Sender::tcp(daemon.port("in")).send(100)]);
}
