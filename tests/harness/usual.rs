//! The config that most tests of the core pipeline start from.

use super::{Daemon, Sender, Signal, wait_until};

/// Inputs `udp`, `tcp` and `unix` go to the file `out`, and the daemon's own messages to the file `own`.
/// `settings` are top-level keys, each with its comma.
pub fn config(settings: &str, format: &str) -> String {
    format!(
        r#"({settings} defaults: (ring_size: "1MiB"),
            inputs: {{
                "udp": Udp(listen: "127.0.0.1:$PORT_in"),
                "tcp": Tcp(listen: "127.0.0.1:$PORT_in"),
                "unix": Unix(path: "$DIR/log.sock"),
            }},
            outputs: {{
                "out": (from: ["udp", "tcp", "unix"], to: File(path: "$DIR/out"), format: {format}),
                "own": (from: ["ringlogd"], to: File(path: "$DIR/own")),
            }},
        )"#
    )
}

#[track_caller]
pub fn start(settings: &str) -> Daemon {
    Daemon::start(&config(settings, "Rfc3339"))
}

#[track_caller]
pub fn start_json() -> Daemon {
    Daemon::start(&config("", "Json"))
}

/// Lets a test keep a child stopped, and end the daemon without waiting for that child.
pub const LENIENT: &str = r#"watchdog: "1h", drain_timeout: "300ms","#;

/// More messages than two rings of 1 MiB hold, which is what [`config`] and every relay have.
pub const MORE_THAN_THE_RINGS: u64 = 20_000;

/// Stops the output process and sends by TCP, until the daemon has received it all. The output stays stopped.
#[track_caller]
pub fn build_backlog(daemon: &Daemon, sender: &mut Sender, count: u64) {
    daemon.signal("output", Signal::SIGSTOP);
    let before = daemon.status().input("tcp", "received");
    sender.send(count);
    daemon.wait_for_status("the backlog to be received", |status| status.input("tcp", "received") >= before + count);
}

pub fn file_size(daemon: &Daemon, name: &str) -> u64 {
    daemon.path(name).metadata().map_or(0, |file| file.len())
}

pub fn wait_for_growth(daemon: &Daemon) {
    let size = file_size(daemon, "out");
    wait_until("the file to grow", || file_size(daemon, "out") > size);
}

/// Filters that take long over a [`slow_line`], and then drop it.
pub fn slow_filters(count: usize) -> String {
    let slow = |number| {
        format!(
            r#"(when: All([Equals(App, "slow"), Regex(Msg, r"(?u)\b[éab]+\b.{{9}}[0-9]{{{}}}\b")]), then: Drop),"#,
            1 + number % 9
        )
    };
    (0..count).map(slow).collect::<String>() + r#"(when: Equals(App, "slow"), then: Drop)"#
}

/// Word boundaries in text that is not ASCII need the slowest kind of search.
pub fn slow_line(bytes: usize) -> String {
    format!("<13>Mar  4 09:15:02 host slow: {}\n", "éa b".repeat(bytes / 5))
}
