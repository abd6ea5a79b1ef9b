//! An output's throttle, and how it counts what it drops.

use crate::harness::{Collector, Daemon, Sender, Signal};

fn config(model: u32) -> String {
    format!(
        r#"(
            model: {model},
            inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{
                "tenth": (from: ["in"], to: File(path: "$DIR/tenth"), format: Template("{{msg}}"), throttle: (every: 10)),
                "all": (from: ["in"], to: File(path: "$DIR/all")),
                "relay": (from: ["in"], to: Tcp(address: "127.0.0.1:$PORT_far"), format: Template("{{msg}}"),
                          throttle: (interval: "1h", burst: 3)),
            }},
        )"#
    )
}

fn send_numbers(daemon: &Daemon, count: u32) {
    Sender::tcp(daemon.port("in"))
        .send_raw(String::from_iter((1..=count).map(|number| format!("<14>app: {number}\n"))));
}

#[test]
fn throttled_records_are_counted_as_dropped_and_not_announced() {
    for model in [1, 6] {
        let mut daemon = Daemon::prepare(&config(model));
        let collector = Collector::tcp(daemon.port("far"));
        daemon.launch();
        send_numbers(&daemon, 35);
        assert_eq!(daemon.expect_counters("tenth", [3, 0, 32]).output("tenth", "throttled"), 32);
        daemon.expect_counters("relay", [3, 0, 32]);
        daemon.expect_counters("all", [35, 0, 0]);
        assert_eq!(daemon.lines("tenth"), ["10", "20", "30"]);
        assert_eq!(collector.wait_for_lines(3), ["1", "2", "3"]);
        daemon.stop();
        assert!(!daemon.stderr().contains("dropped"), "{}", daemon.stderr());
    }
}

#[test]
fn records_behind_an_undelivered_line_are_counted_once_through_a_kill() {
    let daemon = Daemon::start(&config(6));
    send_numbers(&daemon, 35);
    daemon.expect_counters("tenth", [3, 0, 32]);
    daemon.expect_counters("relay", [0, 35, 0]);
    daemon.signal("output", Signal::SIGKILL);
    daemon.wait_for_status("the restarts", |status| status.restarts("output") == 2);
    let collector = Collector::tcp(daemon.port("far"));
    daemon.ctl(&["flush"]);
    daemon.expect_counters("relay", [3, 0, 32]);
    daemon.expect_counters("tenth", [3, 0, 32]);
    assert_eq!(collector.wait_for_lines(3), ["1", "2", "3"]);
}
