//! Filters, repeat compression and templates, as a running daemon applies them.

use crate::harness::{Daemon, Sender};

/// Sends the messages, stops the daemon, and so leaves the files complete. In `outputs`, `@name` is a file of that
/// name with a short template.
fn run(settings: &str, filters: &str, outputs: &str, messages: &[&str]) -> Daemon {
    let file = |piece: &str| {
        let (name, rest) = piece.split_once(')').unwrap();
        let format = r#"Template("{pri_text} {app} {msg}")"#;
        format!(r#"from: ["in"], to: File(path: "$DIR/{name}"), format: {format}){rest}"#)
    };
    let mut pieces = outputs.split('@');
    let outputs = pieces.next().unwrap().to_owned() + &String::from_iter(pieces.map(file));
    let mut daemon = Daemon::start(&format!(
        r#"({settings} inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in", filters: [{filters}])}}, outputs: {{{outputs}}})"#
    ));
    Sender::tcp(daemon.port("in")).send_raw(messages.join("\n") + "\n");
    daemon.wait_for_status("the messages", |status| status.input("in", "received") == messages.len() as u64);
    daemon.stop();
    daemon
}

const EVERY_ACTION: &str = r#"
    (when: Equals(App, "vip"), then: Keep),
    (when: All([Prefix(Msg, "GET"), Not(Contains(Msg, "admin"))]), then: Drop),
    (when: Any([Suffix(Msg, "halt"), Regex(Msg, "^x+$")]), then: Stop),
    (then: Redact(r"password=\S+")),
    (then: Rewrite(Msg, r"user (\w+)", "<$1>")),
    (when: OneOf(App, ["old"]), then: Set(App, "new")),
    (when: IgnoreCase(Contains(Msg, "timeout")), then: Severity("err")),
    (when: All([InRange(Peer, "127.0.0.0/8"), Equals(App, "mta")]), then: Facility("mail")),
"#;
const MESSAGES: [&str; 8] = [
    "<14>vip: GET password=kept",
    "<14>web: GET /health",
    "<14>web: GET /admin",
    "<14>web: halt",
    "<14>web: password=hunter2 for user ann",
    "<14>old: text",
    "<14>web: TimeOut",
    "<14>mta: sent",
];
const FILTERED: [&str; 7] = [
    "user.info vip GET password=kept",
    "user.info web GET /admin",
    "user.info web halt",
    "user.info web [REDACTED] for <ann>",
    "user.info new text",
    "user.err web TimeOut",
    "mail.info mta sent",
];

#[test]
fn input_filters_take_every_action_before_routing() {
    for model in [1, 6] {
        let outputs = r#""all": (@all), "urgent": (select: "*.err;mail.*", @urgent)"#;
        let daemon = run(&format!("model: {model},"), EVERY_ACTION, outputs, &MESSAGES);
        assert_eq!(daemon.lines("all"), [&FILTERED[..2], &FILTERED[3..]].concat());
        assert_eq!(daemon.lines("urgent"), FILTERED[5..]);
    }
}

#[test]
fn output_filters_take_every_action_and_only_stop_touches_later_outputs() {
    for model in [1, 6] {
        let outputs = format!(r#""first": (filters: [{EVERY_ACTION}], @first), "later": (pool: "other", @later)"#);
        let daemon = run(&format!("model: {model},"), "", &outputs, &MESSAGES);
        assert_eq!(daemon.lines("first"), FILTERED);
        let unstopped = MESSAGES.iter().filter(|message| !message.ends_with("halt"));
        let unchanged = unstopped.map(|message| message.replace("<14>", "user.info ").replace(':', ""));
        assert_eq!(daemon.lines("later"), Vec::from_iter(unchanged));
    }
}

#[test]
fn extra_facilities_route_records_apart() {
    let filters =
        r#"(when: Equals(App, "a"), then: Facility("extra0")), (when: Equals(App, "b"), then: Facility("extra31"))"#;
    let outputs = r#""a": (select: "extra0.*", @a), "b": (select: "extra31.*", @b), "c": (select: "user.*", @c)"#;
    let daemon = run("", filters, outputs, &["<14>a: 1", "<14>b: 2", "<14>c: 3"]);
    assert_eq!(
        ["a", "b", "c"].map(|name| daemon.read(name)),
        ["extra0.info a 1\n", "extra31.info b 2\n", "user.info c 3\n"]
    );
}

#[test]
fn many_outputs_on_one_field_each_get_their_own_records() {
    let output = |n: u32| format!(r#""o{n}": (when: OneOf(App, ["app{n}", "all"]), @o{n}),"#);
    let outputs = String::from_iter((0..20).map(output)) + r#""any": (@any)"#;
    let daemon = run("", "", &outputs, &["<14>app3: 1", "<14>all: 2", "<14>nobody: 3"]);
    assert_eq!(daemon.lines("o3"), ["user.info app3 1", "user.info all 2"]);
    assert_eq!(daemon.lines("o19"), ["user.info all 2"]);
    assert_eq!(daemon.lines("any").len(), 3);
}

#[test]
fn repeats_are_counted_only_where_asked_and_the_last_count_is_not_lost() {
    let messages = [["<14>a: same"; 4].as_slice(), &["<14>a: other"; 3]].concat();
    let daemon = run("", "", r#""short": (compress_repeats: "1h", @short), "full": (@full)"#, &messages);
    let expected = ["same", "last message repeated 3 times", "other", "last message repeated 2 times"];
    assert_eq!(daemon.lines("short"), expected.map(|text| format!("user.info a {text}")));
    assert_eq!(daemon.lines("full").len(), 7);
}

#[test]
fn a_count_of_repeats_is_written_when_its_window_ends() {
    let daemon = Daemon::start(
        r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
            outputs: {"out": (from: ["in"], compress_repeats: "200ms", to: File(path: "$DIR/out"))})"#,
    );
    Sender::tcp(daemon.port("in")).send_raw("<14>a: same\n".repeat(5));
    daemon.wait_for_text("out", "last message repeated 4 times");
}
