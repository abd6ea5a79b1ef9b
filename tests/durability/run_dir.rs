//! Rings, receive buffers and journals start small, grow for a burst, shrink after it, and work where they cannot grow.

use std::os::unix::fs::MetadataExt;

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::usual::{self, MORE_THAN_THE_RINGS};
use crate::harness::{Daemon, Load, Sender, Signal, wait_until};

/// The most that any of them has at rest, with the default `max_message_size`.
const SMALL_BYTES: u64 = 200 << 10;

/// The bytes on disk of the largest file in `run_dir` with this ending.
fn largest(daemon: &Daemon, ending: &str) -> u64 {
    let files =
        daemon.files_in("run/queues").into_iter().filter(|file| file.extension().is_some_and(|it| it == ending));
    files.map(|file| file.metadata().unwrap().blocks() * 512).max().unwrap()
}

fn is_small(daemon: &Daemon) -> bool {
    ["ring", "landing", "journal"].into_iter().all(|ending| largest(daemon, ending) <= SMALL_BYTES)
}

#[test]
fn memory_that_a_burst_took_is_given_back_but_never_from_under_a_backlog() {
    let daemon = usual::start(usual::LENIENT);
    let (mut tcp, mut unix) = (Sender::tcp(daemon.port("in")), Sender::unix(daemon.path("log.sock")));
    daemon.expect_exactly("out", &[tcp.send(10), unix.send(10)]);
    assert!(is_small(&daemon));
    for _ in 0..2 {
        daemon.signal("output", Signal::SIGSTOP);
        let sent = [tcp.send(MORE_THAN_THE_RINGS), unix.send(2000)];
        assert!(largest(&daemon, "landing") > SMALL_BYTES / 2);
        // Its ring's producer is dead for a moment, and so has no claim on it.
        daemon.signal("worker", Signal::SIGKILL);
        wait_until("the receive buffer to shrink", || largest(&daemon, "landing") <= SMALL_BYTES / 2);
        assert!(largest(&daemon, "ring") > SMALL_BYTES);
        daemon.signal("output", Signal::SIGCONT);
        daemon.expect_exactly("out", &sent);
        wait_until("the memory to be given back", || is_small(&daemon));
    }
}

#[test]
fn full_run_dir_loses_nothing_under_load_kills_and_the_longest_messages() {
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&usual::config("", "Rfc3339"));
        let disk = Tmpfs::mount(&daemon.run_dir, 8 << 20);
        daemon.launch();
        daemon.expect_exactly("out", &[Sender::unix(daemon.path("log.sock")).send(1)]);
        disk.fill();
        let mut tcp = Sender::tcp(daemon.port("in"));
        daemon.wait_for_all("out", &[tcp.send(MORE_THAN_THE_RINGS)]);
        daemon.wait_for_stderr("cannot grow its files in run_dir");
        let longest = format!("<13>{} end", "x".repeat((64 << 10) - 8));
        let mut unix = Sender::unix(daemon.path("log.sock"));
        for _ in 0..5 {
            tcp.send_raw(format!("{longest}\n"));
            unix.send_raw(&longest);
        }
        wait_until("the longest messages", || daemon.read("out").matches(&longest[4..]).count() == 10);
        assert!(daemon.status().processes().iter().all(|process| process.restarts == 0), "{}", daemon.stderr());

        let loads = [Load::start(tcp, 20_000), Load::start(unix, 2000)];
        for role in ["reader", "worker", "output"].repeat(3) {
            usual::wait_for_growth(&daemon);
            daemon.signal(role, Signal::SIGKILL);
        }
        let counts = daemon.wait_for_all("out", &loads.map(|load| load.finish().sent()));
        assert_eq!((counts.lost, counts.repeated, counts.reordered), (0, 0, 0));
        assert!(!daemon.stderr().contains("SIGBUS"), "{}", daemon.stderr());
    });
}
