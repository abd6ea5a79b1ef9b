//! One run shows every error, each names its cause, and the advice that it gives is accepted.

use super::{ROOT, load_on, plan, refusal};
use crate::Overrides;
use crate::config_file::ConfigFile;

/// The line of each error.
fn lines_at_fault(name: &str, text: &str) -> Vec<usize> {
    let error = load_on(&ROOT, &ConfigFile::new(name.as_ref(), text), &Overrides::default()).unwrap_err().to_string();
    let places = error.lines().filter_map(|line| line.trim().strip_prefix("--> "));
    places.map(|place| place.split(':').nth(1).unwrap().parse().unwrap()).collect()
}

/// Each line that ends in `!` has an error.
#[track_caller]
fn assert_errors(name: &str, marked: &str) {
    let wanted: Vec<usize> = marked.lines().zip(1..).filter(|(line, _)| line.ends_with('!')).map(|it| it.1).collect();
    assert_eq!(lines_at_fault(name, &marked.replace("!\n", "\n")), wanted);
}

#[test]
fn one_run_shows_each_entrys_error_and_none_that_follows_from_another() {
    assert_errors(
        "a.ron",
        r#"(
        model: 9,!
        watchdg: 5,!
        inputs: {
            "a": Unix(path: "/a", mod: 0o600),!
            "b": Udp(listen: "nowhere"),!
            "c": Tcp(listen: "[::]:1", rate: 500),!
            "d": Stdin(),
        },
        outputs: {
            "e": (from: ["a", "b", "c"], to: File(path: "/e")),
            "f": (from: ["z"], to: File(path: "/f")),!
            "g": (to: File(path: "/g", group: "ghost")),!
            "h": (to: File(path: "/h", rotate: (every: "daily"))),!
            "i": (from: ["tenant-k"], to: Tcp()),!
        },
        tenants: {
            "j": (uids: [5], file: "/j"),
            "k": (socket: "/k", disk_budget: "1GiB"),!
            "l": (uids: ["ghost"], file: "/l"),!
        },
    )"#,
    );
    assert_errors(
        "rsyslog.conf",
        r#"$FileOwnr root!
        input(type="imudp" address="::1" port="x")!
        mail.bad /var/log/a!
        & stop
        if $mgs contains "a" then {!
            /var/log/b
        } else /var/log/c
        mail.* {
            stpo!
            action(type="omfile" fiel="/var/log/d")!
        }
        *.* /var/log/e;Missing!
        call nothing!
        $FileGroup ghost!
        *.* /var/log/f
        *.* /var/log/g
        "#,
    );
    assert_errors("rsyslog.conf", "template(name=\"T\" type=\"strng\")!\n*.* /var/log/a;T\nmail.bad /var/log/b!\n");
    assert_errors(
        "syslog.conf",
        "mail.bad /a!\nmail.* var/b!\n*.* /c\nsecuremode 1!\n:tag, contains, \"a\"!\n*.* @a:b!\n",
    );
}

#[test]
fn a_report_stops_at_twenty_errors_and_says_so() {
    let outputs = |to: &str| (0..30).map(|n| format!("\"o{n}\": (to: {to}),\n")).collect::<String>();
    for (name, text) in [
        ("a.ron", format!("(outputs: {{{}}})", outputs("Tcp()"))),
        ("a.ron", format!("(outputs: {{{}}})", outputs("Tpc()"))),
        ("rsyslog.conf", "mail.bad /a\n".repeat(1000)),
        ("syslog.conf", "mail.bad /a\n".repeat(1000)),
    ] {
        assert_eq!(lines_at_fault(name, &text), Vec::from_iter(1..=20));
        let error = load_on(&ROOT, &ConfigFile::new(name.as_ref(), &text), &Overrides::default()).unwrap_err();
        assert!(error.to_string().ends_with("only 20 are shown at a time."));
    }
}

#[test]
fn large_patterns_are_not_compiled_again_for_each_of_many_errors() {
    let large = |n| format!(r#""f{n}": (when: Regex(Msg, "{n}(.{{100}}){{100}}"), to: Notify()),"#);
    let faulty = |n| format!("\n\"g{n}\": (to: Nowhere()),");
    let outputs = String::from_iter((0..20).map(large).chain((0..15).map(faulty)));
    let text = format!("(outputs: {{{outputs}}})");
    let lines = lines_at_fault("a.ron", &text);
    assert!(lines.starts_with(&[2, 3]) && lines.len() < 8, "{lines:?}");
    let error = load_on(&ROOT, &ConfigFile::new("a.ron".as_ref(), &text), &Overrides::default()).unwrap_err();
    assert!(error.to_string().contains("There may be more errors"));
}

#[test]
fn what_a_hint_says_to_write_is_accepted() {
    let rows = r#"
        outputs: {"o": (to: File(path: "/o", rotate: (every: @)))} | "daily" | Day
        outputs: {"o": (to: File(path: "/o", rotate: (every: @)))} | "weekly" | Week
        outputs: {"o": (to: File(path: "/o", rotate: (size: @)))} | 1.5GiB | "1.5GiB"
        outputs: {"o": (to: Notify(), format: @)} | "RFC5424" | Rfc5424
        outputs: {"o": (to: Notify(), format: @)} | "{host} {msg}" | Template("{host} {msg}")
        outputs: {"o": (to: Notify(), select: @)} | mail.info | "mail.info"
        outputs: {"o": (to: File(path: @))} | /var/log/messages | "/var/log/messages"
        inputs: {"i": Unix(path: "/s", rate: @)} | 500 | (per_second: 500)
        inputs: {"i": Unix(path: "/s", facility: @)} | local0 | "local0"
        inputs: {"i": Tcp(listen: "[::]:1", framing: @)} | "octet-counted" | OctetCounted
        inputs: {"i": Udp(listen: @)} | 514 | "0.0.0.0:514"
        inputs: {"i": Unix(@: "/s")} | "path" | path
        inputs: {"i": Unix(path: "/s", byte_rate: @)} | 1MB | (per_second: "1MB")
        filters: [@] | Drop | (then: Drop)
        filters: [(when: Contains(@, "a"), then: Drop)] | "msg" | Msg
        filters: [(then: @)] | "drop" | Drop
        sandbox: @ | "best_effort" | BestEffort
        metrics: @ | "/m.prom" | (path: "/m.prom")"#;
    for row in rows.trim().lines() {
        let [config, wrong, right] = row.split(" | ").collect::<Vec<_>>()[..] else { panic!("{row}") };
        let refusal = refusal(&format!("({})", config.replace('@', wrong)));
        assert!(refusal.ends_with(&format!("; write {right}")), "{row}: {refusal}");
        plan(&format!("({})", config.replace('@', right)));
    }
}

#[test]
fn a_hint_names_the_real_cause() {
    let rows = r#"
        outputs: {|"a": (to: File(path: "/a"),|"b": (to: Notify()),|} => :2: this `(` is never closed; add `)` before `"b"`
        outputs: {|"a": (to: File(path: "/a", format: Json),|} => :2: this `(` is never closed; add `)` before `format`
        outputs: {|"a": (to: File(path: "/a"),|} => :2: this `(` is never closed; add `)` before `}`
        inputs: {|"a": Stdin(),|outputs: {} => :1: this `{` is never closed; add `}` before `outputs`
        spool: (max_size: "1GiB",|model: 6 => :1: this `(` is never closed; add `)` before `model`
        filters: [(then: Drop),|model: 6 => :1: this `[` is never closed; add `]` before `model`
        model: 6,, => nothing stands before this comma
        watchdog: 10MB => "10MB" is not a duration
        inputs: {|"a": Stdin()),|} => :2: this `)` closes nothing; remove it
        hostname: "web,|user: "alice" => :1: this text runs past the end of its line
        outputs: {"a": (to: File(path: "/a", rotate: 7))} => with the keys size, every,
        outputs: {"a": (to: File(path: "/a", rotate: (keep: 7d)))} => this key takes no unit
        outputs: {"a": (to: File(path: "/a", rotate: (every: "fortnight")))} => use one of Hour, Day
        outputs: {"a": (to: File(path: "/a"), seal: true)} => `seal` is a key of a file
        outputs: {"a": (to: File(path: "/a", max_age: "7d"))} => write rotate: (max_age: ...)
        outputs: {"a": (to: "file")} => File needs its values in brackets"#;
    for (config, wanted) in rows.trim().lines().map(|row| row.split_once(" => ").unwrap()) {
        let refusal = refusal(&format!("({})", config.replace('|', "\n")));
        assert!(refusal.contains(wanted), "{config}: {refusal}");
    }
}

#[test]
fn lines_may_end_in_a_lone_cr() {
    assert_eq!(lines_at_fault("rsyslog.conf", "# a comment\rmail.bad /a\r"), [2]);
}
