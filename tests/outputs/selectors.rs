//! Which file gets which message: classic selectors, and `from`.

use crate::harness::{Daemon, Sender};

const MAIL: u64 = 2;
const AUTHPRIV: u64 = 10;
const CRIT: u64 = 2;
const ERR: u64 = 3;
const INFO: u64 = 6;

/// Whether a facility and a severity are wanted.
type Wanted = fn(u64, u64) -> bool;

const SELECTORS: [(&str, Wanted); 9] = [
    ("*.*", |_, _| true),
    ("mail.err", |facility, severity| facility == MAIL && severity <= ERR),
    ("*.info;authpriv.none", |facility, severity| facility != AUTHPRIV && severity <= INFO),
    ("mail,authpriv.=info", |facility, severity| [MAIL, AUTHPRIV].contains(&facility) && severity == INFO),
    ("mail.*;mail.!err", |facility, severity| facility == MAIL && severity > ERR),
    ("mail.*;mail.!=err", |facility, severity| facility == MAIL && severity != ERR),
    ("*.err;mail.crit", |_, severity| severity <= ERR),
    ("*.=crit;mail.none", |facility, severity| facility != MAIL && severity == CRIT),
    ("MAIL.Error", |facility, severity| facility == MAIL && severity <= ERR),
];

#[test]
fn each_selector_takes_exactly_its_priorities() {
    let output = |(index, (selector, _)): (usize, &(&str, Wanted))| {
        format!(r#""s{index}": (from: ["in"], select: "{selector}", to: File(path: "$DIR/s{index}"), format: Json),"#)
    };
    let outputs: String = SELECTORS.iter().enumerate().map(output).collect();
    let mut daemon =
        Daemon::start(&format!(r#"(inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}}, outputs: {{{outputs}}})"#));
    Sender::tcp(daemon.port("in")).send_raw((0..192).map(|pri| format!("<{pri}>text\n")).collect::<String>());
    daemon.wait_for_lines("s0", 192);
    daemon.stop();

    for (index, (selector, wanted)) in SELECTORS.into_iter().enumerate() {
        let records = daemon.wait_for_json(&format!("s{index}"), 0);
        let found: Vec<u64> = records.iter().map(|record| record["pri"].as_u64().unwrap()).collect();
        assert_eq!(found, Vec::from_iter((0..192).filter(|pri| wanted(pri / 8, pri % 8))), "{selector}");
    }
}

#[test]
fn from_limits_an_output_to_its_inputs() {
    let mut daemon = Daemon::start(
        r#"(
            inputs: {"a": Tcp(listen: "127.0.0.1:$PORT_a"), "b": Tcp(listen: "127.0.0.1:$PORT_b")},
            outputs: {
                "only-a": (from: ["a"], to: File(path: "$DIR/only-a")),
                "all": (to: File(path: "$DIR/all")),
            },
        )"#,
    );
    let sent = ["a", "b"].map(|input| Sender::tcp(daemon.port(input)).send(500));
    daemon.expect_exactly("all", &sent);
    daemon.stop();

    let only_a = daemon.counts("only-a", &sent[..1]);
    only_a.assert_exact();
    assert_eq!(only_a.other_lines, 0);
    assert!(daemon.read("all").contains(" ringlogd["), "an output with no `from` takes the daemon's own messages");
}
