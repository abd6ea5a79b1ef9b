//! Whatever happens to a stored file, the damage is set aside, counted and reported, and all else is delivered.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::harness::{Collector, Daemon, Sender, Sent, Signal, wait_until};

const CONFIG: &str = r#"(
    watchdog: "1h", drain_timeout: "100ms", defaults: (ring_size: "256KiB"), spool: (max_size: "4MiB"),
    inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in"), "udp": Udp(listen: "127.0.0.1:$PORT_in")},
    outputs: {
        "all": (from: ["in"], to: File(path: "$DIR/all")),
        "mail": (from: ["in"], select: "mail.*", to: File(path: "$DIR/mail")),
    },
)"#;
/// Of each of two senders.
const COUNT: u64 = 4000;
/// More than a frame holds, a segment, and the ring.
const FRAME: u64 = 1000;
const SEGMENT: u64 = 3500;
const RING: u64 = 1500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    Cut,
    Emptied,
    /// At this share of its length, in percent.
    Flipped(usize),
    Unreadable,
    Deleted,
    LaterVersion,
}

use Harm::*;

impl Harm {
    fn do_to(self, path: &Path) {
        let mut bytes = fs::read(path).unwrap();
        let length = bytes.len();
        match self {
            Cut => bytes.truncate(length / 2),
            Emptied => bytes.clear(),
            Flipped(percent) => bytes[length * percent / 100] ^= 4,
            LaterVersion => {
                bytes.iter_mut().filter(|byte| (b'1'..=b'4').contains(byte)).take(1).for_each(|digit| *digit = b'9')
            }
            Deleted => return fs::remove_file(path).unwrap(),
            // Root can read any plain file.
            Unreadable => return fs::remove_file(path).and_then(|()| fs::create_dir(path)).unwrap(),
        }
        fs::write(path, bytes).unwrap();
    }
}

/// The files share a queue, whose ring is full and whose spool has several segments.
fn with_backlog() -> (Daemon, [Sent; 2]) {
    let daemon = Daemon::start(CONFIG);
    daemon.signal("output", Signal::SIGSTOP);
    let mut senders = ["<13>", "<22>"]
        .map(|pri| Sender::tcp(daemon.port("in")).with_header(&format!("{pri}Mar  4 09:15:02 host app: ")));
    for _ in 0..COUNT / 100 {
        senders.iter_mut().for_each(|sender| _ = sender.send(100));
    }
    daemon.expect_counters("all", [0, 2 * COUNT, 0]);
    (daemon, senders.map(|sender| sender.sent()))
}

/// The second of the files in `directory` whose names have every part, or the only one.
fn pick(daemon: &Daemon, directory: &str, parts: &[&str]) -> PathBuf {
    let mut files = daemon.files_in(directory);
    files.retain(|file| parts.iter().all(|part| file.to_string_lossy().contains(part)));
    files.into_iter().take(2).next_back().unwrap_or_else(|| panic!("no {parts:?} in {directory}"))
}

/// Checks that each output has or has counted every record, and returns how many `all` has lost.
#[track_caller]
fn settle(daemon: &Daemon, sent: [Sent; 2], case: &str) -> u64 {
    let lost = [("mail", &sent[1..]), ("all", &sent[..])].map(|(output, sent)| {
        let dropped = daemon.expect_settled(output, COUNT * sent.len() as u64);
        let counts = daemon.counts(output, sent);
        assert!(counts.lost == dropped && counts.is_exact_but_for_losses(), "{case}: {dropped} counted; {counts:?}");
        dropped
    });
    daemon.wait_for_all("all", &[Sender::tcp(daemon.port("in")).send(10)]);
    lost[1]
}

#[track_caller]
fn expect_report(daemon: &Daemon, is_set_aside: bool, case: &str) {
    daemon.wait_for_status(&format!("{case} to be counted"), |status| status.json["damaged_files"].as_u64() > Some(0));
    assert!(
        !is_set_aside || ["set aside as", "damaged bytes are in"].iter().any(|text| daemon.stderr().contains(text)),
        "{case}"
    );
}

#[test]
fn damaged_segment_costs_only_what_is_damaged() {
    let harms = [
        (Cut, SEGMENT),
        (Emptied, SEGMENT),
        (Flipped(50), FRAME),
        (Unreadable, SEGMENT),
        (Deleted, SEGMENT),
        (LaterVersion, SEGMENT),
    ];
    for (harm, most) in harms {
        let (mut daemon, sent) = with_backlog();
        daemon.stop();
        harm.do_to(&pick(&daemon, "state/spool", &[".spool"]));
        daemon.launch();
        let (case, lost) = (format!("{harm:?}"), settle(&daemon, sent, &format!("{harm:?}")));
        assert!((1..most).contains(&lost), "{case}: {lost}");
        expect_report(&daemon, !matches!(harm, Emptied | Deleted | Cut), &case);
        daemon.wait_for_stderr("output all: dropped");
    }
}

#[test]
fn damaged_backlog_costs_at_most_the_ring() {
    for (harm, most) in [
        (Cut, RING),
        (Emptied, RING),
        (Flipped(0), 0),
        (Flipped(70), FRAME),
        (Unreadable, RING),
        (Deleted, RING),
        (LaterVersion, RING),
    ] {
        let (mut daemon, sent) = with_backlog();
        daemon.stop();
        harm.do_to(&daemon.state_dir.join("backlog"));
        daemon.launch();
        let (case, lost) = (format!("{harm:?}"), settle(&daemon, sent, &format!("{harm:?}")));
        assert!((most.min(1)..=most).contains(&lost), "{case}: {lost}");
        expect_report(&daemon, harm != Deleted, &case);
    }
}

#[test]
fn damage_to_what_has_a_second_copy_costs_nothing() {
    for parts in [&["backlog.counts"][..], &["worker.network", ".about"]] {
        for harm in [Cut, Flipped(1), Unreadable, Deleted, LaterVersion] {
            let (mut daemon, sent) = with_backlog();
            daemon.stop();
            harm.do_to(&pick(&daemon, "state", parts));
            daemon.launch();
            assert_eq!(settle(&daemon, sent, &format!("{parts:?} {harm:?}")), 0);
        }
    }
}

#[test]
fn damage_in_run_dir_after_a_kill_costs_at_most_the_ring() {
    let queue = "+worker.network.0+output";
    for parts in [&[queue, ".cursor"][..], &[queue, ".about"], &[".journal"], &[".landing"]] {
        for harm in [Cut, Emptied, Flipped(0), Unreadable, Deleted, LaterVersion] {
            let (mut daemon, sent) = with_backlog();
            daemon.kill_everything();
            harm.do_to(&pick(&daemon, "run/queues", parts));
            daemon.launch();
            let case = format!("{parts:?} {harm:?}");
            assert_eq!(settle(&daemon, sent, &case), 0);
            if matches!(harm, Flipped(_) | Unreadable | LaterVersion) {
                expect_report(&daemon, true, &case);
            }
        }
    }
}

#[test]
fn damaged_ring_costs_only_its_own_frames_whether_or_not_the_daemon_runs() {
    for (harm, is_running) in [
        (Cut, false),
        (Emptied, false),
        (Flipped(0), false),
        (Deleted, false),
        (LaterVersion, false),
        (Cut, true),
        (Emptied, true),
        (LaterVersion, true),
    ] {
        let (mut daemon, sent) = with_backlog();
        if !is_running {
            daemon.kill_everything();
        }
        let (case, ring) =
            (format!("{harm:?} {is_running}"), pick(&daemon, "run/queues", &["+worker.network.0+output", ".ring"]));
        match (harm, is_running) {
            (Cut, true) => File::options().write(true).open(&ring).unwrap().set_len(100_000).unwrap(),
            _ => harm.do_to(&ring),
        }
        if !is_running {
            daemon.launch();
        }
        assert!(settle(&daemon, sent, &case) < RING, "{case}");
        expect_report(&daemon, true, &case);
    }
}

#[test]
fn cut_cursor_of_the_supervisors_own_queue_cannot_fault_it() {
    let daemon = Daemon::start(CONFIG);
    for part in [".cursor", ".ring"] {
        Emptied.do_to(&pick(&daemon, "run/queues", &["+supervisor.", part]));
        daemon.ctl(&["reload"]);
    }
    expect_report(&daemon, true, "own queue");
    daemon.expect_exactly("all", &[Sender::tcp(daemon.port("in")).send(10)]);
}

#[test]
fn damaged_file_of_waiting_lines_costs_only_what_is_damaged() {
    let harms = [
        (Cut, COUNT),
        (Emptied, COUNT),
        (Flipped(0), 0),
        (Flipped(50), FRAME),
        (Unreadable, COUNT),
        (Deleted, COUNT),
        (LaterVersion, COUNT),
    ];
    for ((harm, most), end) in harms.into_iter().flat_map(|harm| ["none", "stop", "kill"].map(|end| (harm, end))) {
        let mut daemon = Daemon::prepare(&CONFIG.replace("$DIR/all", "$DIR/blocked/all").replace("4MiB", "64MiB"));
        daemon.write("blocked", "");
        daemon.launch();
        let mut sender = Sender::tcp(daemon.port("in"));
        (1..=8).for_each(|round| {
            sender.send(COUNT / 8);
            daemon.expect_counters("all", [0, round * COUNT / 8, 0]);
            wait_until("the queue to be empty", || daemon.status().output("all", "queued_bytes") == 0);
        });
        match end {
            "stop" => daemon.stop(),
            "kill" => daemon.kill_everything(),
            _ => drop(daemon.signal("output", Signal::SIGSTOP)),
        }
        harm.do_to(&pick(&daemon, "state/waiting", &[]));
        fs::remove_file(daemon.path("blocked")).unwrap();
        if end == "none" {
            daemon.signal("output", Signal::SIGKILL);
        } else {
            daemon.launch();
        }
        let dropped = daemon.expect_settled("all", COUNT);
        let counts = daemon.counts("blocked/all", &[sender.sent()]);
        let case = format!("{harm:?}, {end}");
        assert!(counts.lost == dropped && counts.is_exact_but_for_losses(), "{case}: {dropped} counted; {counts:?}");
        assert!((most.min(1)..=most).contains(&dropped), "{case}: {dropped}");
        if dropped > 0 {
            expect_report(&daemon, false, &case);
        }
    }
}

#[test]
fn damaged_note_of_drops_is_set_aside() {
    for note in ["", "ringlogd drops 9\n", "ringlogd drops 1\n{\"queue\":"] {
        let mut daemon = Daemon::prepare(CONFIG);
        daemon.write("state/drops", note);
        daemon.launch();
        expect_report(&daemon, true, note);
    }
}

#[test]
fn read_error_in_a_spool_is_retried() {
    if crate::harness::skip::without_root() || crate::harness::skip::without_program("strace") {
        return;
    }
    let daemon = Daemon::start(
        r#"(sandbox: Off, defaults: (ring_size: "256KiB"), inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
            outputs: {"far": (from: ["in"], to: Tcp(address: "127.0.0.1:$PORT_far"))})"#,
    );
    let sent = Sender::tcp(daemon.port("in")).send(2 * COUNT);
    daemon.expect_counters("far", [0, 2 * COUNT, 0]);
    let mut strace = std::process::Command::new("strace");
    strace.args([
        "-e",
        "trace=pread64",
        "-e",
        "inject=pread64:error=EIO:when=5+17",
        "-p",
        &daemon.pids("output")[0].to_string(),
    ]);
    let _strace = crate::harness::Process::spawn(&mut strace, &daemon.path("strace"));
    daemon.wait_for_text("strace", "attached");
    let collector = Collector::tcp(daemon.port("far"));
    daemon.ctl(&["flush"]).success();
    collector.expect_exactly(&[sent]);
    daemon.expect_counters("far", [2 * COUNT, 0, 0]);
    assert!(daemon.stderr().contains("cannot read a spool, and will keep trying"));
}
