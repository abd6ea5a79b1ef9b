//! What a release stored opens whole in every later one.

use std::fs::{self, File};
use std::process::Command;

use crate::harness::{Collector, Daemon, run, skip, workspace_root};

/// The fixture has ten records in an output's ring, four in a receive buffer, and the rest in a reader's ring.
#[test]
fn backlog_of_format_1_is_delivered_whole() {
    let mut daemon = Daemon::prepare(
        r#"(max_message_size: 480, inputs: {"in": Udp(listen: "127.0.0.1:$PORT_in")},
            outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"), format: Raw)})"#,
    );
    fs::create_dir(&daemon.state_dir).unwrap();
    let mut stored = flate2::read::GzDecoder::new(&include_bytes!("../fixtures/v1.backlog.gz")[..]);
    std::io::copy(&mut stored, &mut File::create(daemon.state_dir.join("backlog")).unwrap()).unwrap();
    daemon.launch();
    daemon.wait_for_lines("out", 582);
    daemon.stop();
    let expected = (0..582).map(|number| format!("<13>Mar  4 09:15:02 host app: {number} {}", ".".repeat(400)));
    assert_eq!(daemon.lines("out"), Vec::from_iter(expected));
}

/// Each fixture has 900 records in the rings and spools of two files and a relay, and 100 messages before the worker.
#[test]
fn run_dir_and_state_dir_of_every_release_are_delivered_whole() {
    if skip::without_program("tar") {
        return;
    }
    for fixture in ["v1-killed", "v1-stopped", "v2-stopped"] {
        let mut daemon = Daemon::prepare(
            r#"(max_message_size: 480, defaults: (ring_size: 256), inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
                outputs: {
                    "all": (from: ["in"], to: File(path: "$DIR/all"), format: Raw, pool: "files"),
                    "odd": (from: ["in"], when: Equals(App, "odd"), to: File(path: "$DIR/odd"), format: Raw, pool: "files"),
                    "far": (from: ["in"], to: Tcp(address: "127.0.0.1:$PORT_far"), format: Raw),
                })"#,
        );
        let archive = workspace_root().join(format!("tests/fixtures/{fixture}.tar.gz"));
        run(Command::new("tar").arg("-xzmf").arg(archive).args(["--no-same-owner", "-C"]).arg(daemon.dir())).success();
        let collector = Collector::tcp(daemon.port("far"));
        daemon.launch();
        for (output, count) in [("all", 1000), ("odd", 500), ("far", 1000)] {
            daemon.expect_counters(output, [count, 0, 0]);
        }
        let line = |n: usize| format!("<13>Mar  4 09:15:02 host {}: {n} {}", ["even", "odd"][n % 2], ".".repeat(400));
        assert_eq!(daemon.lines("all"), Vec::from_iter((0..1000).map(line)), "{fixture}");
        assert_eq!(daemon.lines("odd"), Vec::from_iter((1..1000).step_by(2).map(line)), "{fixture}");
        assert_eq!(collector.wait_for_lines(1000), daemon.lines("all"), "{fixture}");
        assert_eq!(daemon.status().json["damaged_files"], 0, "{}", daemon.stderr());
    }
}
