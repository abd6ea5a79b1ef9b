//! What the tests of relays and devices start from.

use super::{Collector, Daemon, Sender, Sent, SequenceChecker, wait_until};

/// The TCP input `in` goes to the output `relay`, and then to the file `out`. `keys` are the relay's, from `to` on.
pub fn config(keys: &str) -> String {
    format!(
        r#"(
            inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{
                "relay": (from: ["in"], to: {keys}),
                "out": (from: ["in"], to: File(path: "$DIR/out")),
            }},
        )"#
    )
}

pub const TCP: &str = r#"Tcp(address: "127.0.0.1:$PORT_far")"#;

pub fn sender(daemon: &Daemon) -> Sender {
    Sender::tcp(daemon.port("in"))
}

/// Returns once the file has them, so that the relay's queue has too.
#[track_caller]
pub fn send_through(daemon: &Daemon, sender: &mut Sender, count: u64) -> Sent {
    let sent = sender.send(count);
    daemon.wait_for_all("out", &[sent]);
    sent
}

#[track_caller]
pub fn wait_for_state(daemon: &Daemon, state: &str) {
    daemon.wait_for_status(&format!("the relay to be {state}"), |status| {
        status.json["outputs"]["relay"]["state"] == state
    });
}

#[track_caller]
pub fn wait_until_settled(daemon: &Daemon, count: u64) {
    daemon.wait_for_status("the relay to settle its lines", |status| status.output("relay", "written") >= count);
}

#[track_caller]
pub fn reload(daemon: &Daemon, config: &str) {
    daemon.set_config(config);
    daemon.ctl(&["reload"]).success();
}

#[track_caller]
pub fn wait_for_error(daemon: &Daemon, output: &str, words: &str) {
    daemon.wait_for_status(&format!("{output} to be unreachable with {words:?}"), |status| {
        let output = &status.json["outputs"][output];
        output["state"] == "unreachable" && output["last_error"].as_str().is_some_and(|error| error.contains(words))
    });
}

#[track_caller]
pub fn expect_exactly_between(collectors: [&Collector; 2], sent: Sent) {
    let counts = || {
        let mut checker = SequenceChecker::default();
        collectors.iter().for_each(|collector| collector.add_to(&mut checker));
        checker.counts(&[sent])
    };
    wait_until("every line at one collector or the other", || counts().lost == 0);
    counts().assert_exact();
}
