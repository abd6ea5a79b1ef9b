//! What a refusal looks like. Each case is a config, and the snapshot holds its report.

use super::{ROOT, refusal};

fn reports(cases: &[&str]) -> String {
    let report = |case: &&str| ROOT.load(case).err().unwrap_or_else(|| panic!("accepted: {case}")).to_string();
    cases.iter().map(report).collect::<Vec<_>>().join("\n\n")
}

/// Puts each case on the third line of a config, inside a table.
fn reports_in(table: &str, cases: &[&str]) -> String {
    let config = |case| format!("( // \"a\": {table}\n  {table}: {{\n    {case}\n  }},\n)\n");
    let configs: Vec<String> = cases.iter().map(config).collect();
    reports(&configs.iter().map(String::as_str).collect::<Vec<_>>())
}

#[test]
fn broken_syntax_is_shown_with_a_hint() {
    let reports = reports(&[
        "",
        "*.info /var/log/messages\n",
        "# a comment\n()",
        "inputs: {}",
        "(\n  model: 6\n  user: \"x\",\n)",
        "(\n  model: 6,\n",
        "(model: 6))",
        "(model = 6)",
        "(model: 6, model: 5)",
        "(model: \"6\")",
        "(model: -1)",
        "(user: alice)",
        "(hostname: \u{201c}é\u{201d})",
        "(hostname: \"web,\n  model: 6)",
        "(sandbox: \"Off\")",
        "(\n  imputs: {},\n)",
        "(filters: [(then: Redact(\"\\d\"))])",
    ]);
    insta::assert_snapshot!("syntax", reports);
}

#[test]
fn a_bad_setting_is_shown_at_its_line() {
    let reports = reports(&[
        "(\n  model: 7,\n)",
        "(max_message_size: \"2MiB\")",
        "(max_message_size: \"lots\")",
        "(watchdog: 0.5)",
        "(user: \"root\")",
        "(user: \"ghost\")",
        "(user: 4294967295)",
        "(run_dir: \"\")",
        "(spool: (max_size: 1))",
        "(pools: (\n  workers: {1: (workers: 2)},\n  readers: {1: (readers: 0)},\n))",
    ]);
    insta::assert_snapshot!("settings", reports);
}

#[test]
fn a_bad_input_is_shown_at_its_line() {
    let reports = reports_in(
        "inputs",
        &[
            r#""a": UDP(listen: "[::]:514"),"#,
            r#""a": Kernel,"#,
            r#""a": Unix(mode: 0o600),"#,
            r#""a": Unix(path: "/a", keep_host: true),"#,
            r#""a": Unix(path: "/a", mode: 640),"#,
            r#""a": Unix(path: "/a", group: "ghost"),"#,
            r#""a": Unix(path: "/a", facility: "local9"),"#,
            r#""a": Stdin(), "a": Kernel(),"#,
            r#""a b": Stdin(),"#,
            r#""ringlogd": Stdin(),"#,
            r#""a": Udp(listen: "localhost:514"),"#,
            r#""a": Udp(listen: "[::]:514", allow: ["10.0.0.0/8", "10.0.0.0/33"]),"#,
            r#""a": Tcp(listen: "0.0.0.0:514"), "b": Relp(listen: "127.0.0.1:514"),"#,
            r#""a": Tcp(listen: "[::]:1", tls: (certificate: "/c", key: "/k", client_names: ["x"])),"#,
            r#""a": Tail(path: "/a/[.log"),"#,
            r#""a": Tail(path: "/a", record_start: "("),"#,
            r#""a": Stdin(pool: 1, worker_pool: "x"), "b": Kernel(pool: 1, worker_pool: "y"),"#,
        ],
    );
    insta::assert_snapshot!("inputs", reports);
}

#[test]
fn a_bad_output_is_shown_at_its_line() {
    let reports = reports_in(
        "outputs",
        &[
            r#""a": (from: ["ringlogd", "ringlog"], to: Notify()),"#,
            r#""a": (from: "ringlogd", to: Notify()),"#,
            r#""a": (select: "mail.loud", to: Notify()),"#,
            r#""a": (to: File(path: "/a"), readers: 2),"#,
            r#""a": (to: File(path: "/a", readers: 2)),"#,
            r#""a": (to: File(path: "/a", format: Json)),"#,
            r#""a": (to: File("/a")),"#,
            r#""a": (to: File(path: "/a/{hots}")),"#,
            r#""a": (to: File(path: "/a", readable_by: UidInPath)),"#,
            r#""a": (to: File(path: "/a", max_size: "1MiB", rotate: (size: "2MiB"))),"#,
            r#""a": (to: File(path: "/a"), pool: 1), "b": (to: File(path: "/a"), pool: 2),"#,
            r#""a": (to: File(path: "/a")), "b": (to: File(path: "/a", readable_by: Users([5]))),"#,
            r#""a": (to: Tcp()),"#,
            r#""a": (to: Tcp(address: "2001:db8::1:514")),"#,
            r#""a": (to: Udp(address: "h", tls: ())),"#,
            r#""a": (to: Program(command: ["x"], shell: "y")),"#,
            r#""a": (to: Program(command: ["x"], user: 0)),"#,
        ],
    );
    insta::assert_snapshot!("outputs", reports);
}

#[test]
fn a_bad_tenant_is_shown_at_its_line() {
    let reports = reports_in(
        "tenants",
        &[
            r#""a": (file: "/a"),"#,
            r#""a": (uids: [5], file: "/a"),"#,
            r#""a": (uids: [5], disk_budget: "1GiB"),"#,
            r#""a": (uids: [5]), "b": (uids: [6, 5]),"#,
            r#""a": (socket: "/s"), "b": (socket: "/s"),"#,
            r#""a": (uids: [5], socket: "/a", file: "/f"), "b": (uids: [6], socket: "/b", file: "/f"),"#,
            r#""a": (socket: "/a", file: "/f"), "b": (socket: "/b", file: "/f"),"#,
        ],
    );
    insta::assert_snapshot!("tenants", reports);
}

#[test]
fn an_output_that_feeds_itself_is_refused() {
    for (inputs, outputs) in [
        (r#""i": Tail(path: "/var/log/*")"#, r#""o": (to: File(path: "/var/log/messages"))"#),
        (r#""i": Tail(path: "/l/*/*.log")"#, r#""o": (to: File(path: "/l/{host}/{app}.log"))"#),
        (r#""i": Udp(listen: "0.0.0.0:514")"#, r#""o": (to: Udp(address: "localhost"))"#),
        (r#""i": Tcp(listen: "[::1]:601")"#, r#""o": (to: Tcp(addresses: ["h", "[::1]:601"]))"#),
        (r#""i": Unix(path: "/dev/log")"#, r#""o": (to: Unix(path: "/dev/log"))"#),
        (
            r#""i": Fifo(path: "/i"), "j": Fifo(path: "/j")"#,
            r#""o": (from: ["i"], to: Fifo(path: "/j")), "p": (from: ["j"], to: Fifo(path: "/i"))"#,
        ),
    ] {
        let summary = refusal(&format!("(inputs: {{{inputs}}},\noutputs: {{{outputs}}})"));
        let expected = "ringlogd.ron:2: output \"o\": what it writes comes back to it through input \"i\"; \
                        give it a `from` that leaves that input out";
        assert_eq!(summary, expected);
    }
}

#[test]
fn a_missing_file_is_reported_with_no_margin() {
    let report = crate::read("/no/such.ron".as_ref(), None).unwrap_err().to_string();
    assert_eq!(report.lines().count(), 2, "{report}");
}

#[test]
fn keys_that_need_or_exclude_each_other_are_refused() {
    let throttled = |keys| format!(r#"(outputs: {{"a": (to: Stdout(), throttle: ({keys}))}})"#);
    for (config, fault) in [
        (throttled(""), "this throttle limits nothing"),
        (throttled("every: 0"), "`every` cannot be 0"),
        (throttled("every: 2, burst: 5"), "`burst` needs `interval`"),
        (throttled("interval: 5, within: 5"), "`within` needs `every`"),
        (r#"(inputs: {"a": Tail(path: "/a", record_start: "a", record_end: "b")})"#.to_owned(), "exclude each other"),
        (r#"(inputs: {"a": Udp(listen: "[::1]:1", record_start: "a", record_end: "b")})"#.to_owned(), "exclude each"),
        (r#"(inputs: {"a": Tcp(listen: "[::1]:1", proxy_from: ["lb"])})"#.to_owned(), "not an address range"),
        (r#"(inputs: {"a": Tcp(listen: "[::1]:1", proxy_inside_tls: true)})"#.to_owned(), "needs `tls` and"),
        (r#"(inputs: {"a": Stats(), "b": Stats()})"#.to_owned(), "input \"a\" already reads Stats"),
    ] {
        assert!(super::refusal(&config).contains(fault), "{}", super::refusal(&config));
    }
}
