use proptest::prelude::*;
use ringlog_syslog::*;

use crate::support::*;

const FIELDS: &str = "{pri_text} {host} {app} {pid} {msg}";

#[test]
fn inputs_defaults_fill_only_what_the_message_lacks() {
    let mut input = Input::network();
    input.settings = from_ron(r#"(facility: "local3", severity: "err", tag: "ups", hostname: "rack")"#);
    assert_eq!(input.show("battery low", FIELDS), "local3.err rack ups  battery low");
    assert_eq!(input.line("battery low", &Format::Traditional), "Mar 14 09:30:00 rack ups: battery low");
    assert_eq!(input.show("<22>Mar 14 09:26:07 h a[1]: x", FIELDS), "mail.info h a 1 x");
}

#[test]
fn word_before_a_tag_with_a_pid_is_the_host_even_with_no_time() {
    let show = |message| Input::network().show(message, "{host}|{app}|{msg}");
    assert_eq!(show("<38>web sshd[7]: hi"), "web|sshd|hi");
    assert_eq!(show("<38>disk full: hi"), "192.0.2.9||disk full: hi");
    assert_eq!(show("<38>Google Chrome[7]: hi"), "192.0.2.9||Google Chrome[7]: hi");
}

#[test]
fn unparsed_input_keeps_every_byte() {
    let (input, line) = (Input::local().with(|settings| settings.unparsed = true), b"<22>a[1]: \xff\x1b\0\r");
    input.receive(line, |_, record| {
        let mut out = Vec::new();
        Formatter::verbatim().write(record, &mut out);
        assert_eq!([out.as_slice(), record.msg(), record.app()], [&line[..], line, b""]);
        assert_eq!(record.priority(), Priority::default());
    });
}

#[test]
fn unparsed_record_owes_nothing_to_the_one_before() {
    let input = Input::network().with(|settings| (settings.unparsed, settings.pid_from_sender) = (true, true));
    let usual = input.envelope;
    let others = [
        (Envelope { received: usual.received + 1, ..usual }, None, false),
        (Envelope { peer: "192.0.2.10".parse().ok(), ..usual }, None, false),
        (Envelope { sender: Input::local().envelope.sender, ..usual }, None, false),
        (usual, Some("looked-up"), false),
        (usual, None, true),
    ];
    let mut parser = input.parser();
    let arrivals = others.into_iter().flat_map(|other| [(usual, None, false), (usual, None, false), other]);
    for (count, (envelope, peer_host, truncated)) in arrivals.chain([(usual, None, false)]).enumerate() {
        let message = Message { bytes: &b"a line of text, cut to many lengths"[count..], truncated };
        let [used, fresh] = [&mut parser, &mut input.parser()]
            .map(|parser| written(&parser.parse(&envelope, message, peer_host), &template(EVERY_FIELD)));
        assert_eq!(used, fresh);
    }
}

#[test]
fn local_sender_names_its_host_only_where_that_is_kept() {
    let jail = Input::local().with(|settings| settings.hostname = Some("jail".to_owned()));
    let keeping = jail.clone().with(|settings| settings.keep_hostname = true);
    for message in ["<13>Mar 14 09:26:07 localhost app[1]: x", "<13>1 - localhost app 1 - - x"] {
        assert_eq!(Input::local().line(message, &Format::Traditional), "Mar 14 09:30:00 box.example.org app[1]: x");
        assert_eq!(jail.line(message, &Format::Traditional), "Mar 14 09:30:00 jail app[1]: x");
        assert_eq!(keeping.line(message, &Format::Traditional), "Mar 14 09:30:00 localhost app[1]: x");
    }
    assert_eq!(keeping.show("<13>Mar 14 09:26:07 app: x", "{host}"), "jail");
}

#[test]
fn only_root_can_log_as_kern() {
    let mut input = Input::local().with(|settings| settings.facility = Some(Facility::KERN));
    assert_eq!([input.show("<2>x", "{pri_text}"), input.show("x", "{facility}")], ["user.crit", "user"]);
    input.envelope.sender = Some(Credentials::default());
    assert_eq!(input.show("<2>x", "{pri_text}"), "kern.crit");
}

#[test]
fn kernels_pid_can_replace_the_claimed_one() {
    let input = Input::local().with(|settings| settings.pid_from_sender = true);
    assert_eq!(input.line("<13>sshd[1]: x", &Format::Traditional), "Mar 14 09:30:00 box.example.org sshd[77]: x");
}

#[test]
fn looked_up_name_stands_in_for_the_address() {
    let input = Input::network();
    for (bytes, wanted) in [("<13>x", "gw gw 192.0.2.9"), ("<13>Mar 14 09:26:07 h a: x", "h gw 192.0.2.9")] {
        let mut parser = input.parser();
        let record = parser.parse(&input.envelope, Message { bytes: bytes.as_bytes(), truncated: false }, Some("gw"));
        assert_eq!(written(&record, &template("{host} {from_host} {from_host_ip}")), wanted);
    }
}

#[test]
fn rsyslogs_views_split_a_message_as_it_does() {
    let views = |message| Input::local().show(message, "{tag}|{program}|{spaced_msg}|{from_host_ip}");
    assert_eq!(views("<13>postfix/smtp[9]: sent"), "postfix/smtp[9]:|postfix| sent|127.0.0.1");
    assert_eq!(views("<13>[CLOUDINIT] util.py: x"), "[CLOUDINIT]|| util.py: x|127.0.0.1");
    assert_eq!(views("<13>app:text"), "app:text|app||127.0.0.1");
    assert_eq!(Input::network().show("<13>app:text", "{tag}|{spaced_msg}"), "app:|text");
    assert_eq!(Input::local().show("<13>app:", "{tag}{spaced_msg:sp_if_no_1st_sp}"), "app:");
    assert_eq!(views("<13>1 - h app 9 - - text"), "app[9]|app|text|127.0.0.1");
}

#[test]
fn rsyslogs_views_keep_mnemonics_and_bare_json_where_it_does() {
    for (message, wanted) in [
        ("<166>Dec 25 2026 10:00:00 asa01 : %ASA-6-1: x", ":|| %ASA-6-1: x"),
        ("<189>52: *Dec 25 10:01:02.003: %LINK-3-UPDOWN: x", "52:|52| *Dec 25 10:01:02.003: %LINK-3-UPDOWN: x"),
        ("<166>Dec 25 10:00:00 h: %ASA-6-1: x", "h:|h| %ASA-6-1: x"),
        ("<166>:Dec 25 10:00:00 UTC: %ASA-6-1: x", ":||Dec 25 10:00:00 UTC: %ASA-6-1: x"),
        ("<166>Dec 25 10:00:00 h %ASA-6-1: x", "%ASA-6-1:|%ASA-6-1| x"),
        ("<166>Dec 25 10:00:00: %ASA-6-1: x", "%ASA-6-1:|%ASA-6-1| x"),
        (r#"{"time":"x","a":1}"#, r#"||{"time":"x","a":1}"#),
        (r#"<14>{"a":1}"#, r#"||{"a":1}"#),
        ("<14> [1,2] x", "|| [1,2] x"),
    ] {
        assert_eq!(Input::network().show(message, "{tag}|{program}|{spaced_msg}"), wanted);
    }
}

fn bsd_message() -> impl Strategy<Value = (u8, String)> {
    let stamp = "(Jan|Mar|Aug|Dec) ( [1-9]|[12][0-9]) [01][0-9]:[0-5][0-9]:[0-5][0-9]";
    let rest = format!(
        "{stamp} ([a-z]|[A-Z][a-z]|10\\.)[a-z0-9.-]{{0,20}} [a-z][a-z/_-]{{0,20}}(\\[[0-9]{{1,6}}\\])?: [ -~é]{{0,80}}"
    );
    (0..192u8, prop::string::string_regex(&rest).unwrap())
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn any_bytes_give_one_line_in_every_format(input in any_input(), message in header_soup(), by_position: bool) {
        let input = input.with(|settings| settings.header_by_position = by_position);
        input.receive(&message, |_, record| {
            assert!(!record.host().is_empty() && record.raw().ends_with(record.msg()));
            for format in standard_formats().into_iter().chain([template(EVERY_FIELD)]) {
                assert!(!written(record, &format).contains(|c: char| c.is_ascii_control() && c != '\t'));
            }
        });
        prop_assert!(input.json(&message)["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    }

    #[test]
    fn well_formed_bsd_message_is_relayed_byte_for_byte((pri, rest) in bsd_message()) {
        let message = format!("<{pri}>{rest}");
        prop_assert_eq!(Input::network().line(&message, &Format::Traditional), rest);
        prop_assert_eq!(&Input::network().line(&message, &Format::Rfc3164), &message);
        // A filter that changes nothing makes the line come from its parts.
        let rebuilt = Input::network().filtered(r#"[(then: Set(Msgid, ""))]"#);
        prop_assert_eq!(rebuilt.line(&message, &Format::Rfc3164), message);
    }

    #[test]
    fn bsd_message_means_the_same_after_each_format((pri, rest) in bsd_message()) {
        let (input, message) = (Input::network(), format!("<{pri}>{rest}"));
        let wanted = input.json(&message);
        prop_assert_eq!(&input.json(input.line(&message, &Format::Rfc5424)), &wanted);
        prop_assert_eq!(input.json(format!("<{pri}>{}", input.line(&message, &Format::Rfc3339))), wanted);
    }

    #[test]
    fn well_formed_rfc5424_message_is_relayed_byte_for_byte(
        time in r"20[0-9]{2}-0[1-9]-1[0-9]T1[0-9]:[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?(Z|[+-]0[1-9]:[03]0)",
        names in "[a-z:.]{1,30}( (-|[!-~]{1,30})){3}",
        data in r#"-|(\[[a-z@0-9]{1,9}( [a-z]{1,2}="([a-z é]|\\["\\\]]){0,20}"){0,3}\]){1,3}"#,
        text in "( \u{feff}?[ -~é]{1,40})?",
    ) {
        let message = format!("<165>1 {time} {names} {data}{text}");
        prop_assert_eq!(Input::network().json(&message)["sd"].is_null(), data == "-");
        prop_assert_eq!(Input::network().line(&message, &Format::Rfc5424), message);
    }

    #[test]
    fn rfc5424_output_is_stable_under_a_second_relay(message in header_soup()) {
        let mut first = Vec::new();
        Input::network().receive(&message, |_, record| Formatter::new(&Format::Rfc5424, paris()).write(record, &mut first));
        // A host of "-" is nil to the next relay, which fills it in.
        prop_assume!(first.split(|byte| *byte == b' ').nth(2) != Some(b"-") && !first.ends_with("\u{feff}".as_bytes()));
        prop_assert_eq!(Input::network().line(&first, &Format::Rfc5424), String::from_utf8_lossy(&first));
    }
}
