use proptest::prelude::*;
use ringlog_syslog::*;

use crate::support::*;

const MESSAGE: &str =
    r#"<22>1 2026-03-04T09:15:02Z mx1 postfix/smtp 812 ID1 [x@1 user="bob" key="k3y"] Sent to bob: key=k3y"#;

fn holds(condition: &str) -> bool {
    Input::network().receive(MESSAGE, |_, record| Matcher::new(&from_ron(condition)).matches(record))
}

#[test]
fn each_condition_tells_a_match_from_a_near_miss() {
    for (matching, missing) in [
        (r#"Equals(Program, "postfix")"#, r#"Equals(App, "postfix")"#),
        (r#"Prefix(Msg, "Sent")"#, r#"Prefix(Msg, "sent")"#),
        (r#"Suffix(Host, "1")"#, r#"Suffix(Host, "m")"#),
        (r#"Contains(Raw, "ID1")"#, r#"Contains(Msg, "ID1")"#),
        (r#"Regex(Msg, "^S.*\\dy$")"#, r#"Regex(Msg, "^to")"#),
        (r#"OneOf(Severity, ["notice", "info", "err"])"#, r#"OneOf(Severity, [])"#),
        (
            r#"IgnoreCase(All([Contains(Msg, "SENT"), Regex(Host, "^MX")]))"#,
            r#"IgnoreCase(Not(OneOf(Msgid, ["id1"])))"#,
        ),
        (r#"InRange(Peer, "192.0.2.0/28")"#, r#"InRange(Peer, "192.0.2.0/29")"#),
        (r#"InRange(FromHost, "192.0.2.9")"#, r#"InRange(Host, "0.0.0.0/0")"#),
        ("Between(Pid, 812, 812)", "Between(Uid, 0, 999)"),
        (r#"Select("mail.info")"#, r#"Select("mail.err")"#),
        (r#"Equals(Sd("x@1", "user"), "bob")"#, r#"Equals(Sd("y@1", "user"), "bob")"#),
        (r#"Equals(Local, "false")"#, r#"Equals(Truncated, "true")"#),
        ("All([])", "Any([])"),
    ] {
        assert!(holds(matching), "{matching}");
        assert!(!holds(missing), "{missing}");
    }
}

#[test]
fn first_verdict_wins_and_later_filters_see_earlier_changes() {
    let outcome = |filters| Input::network().filtered(filters).receive(MESSAGE, |v, r| (v, r.priority().to_string()));
    assert_eq!(outcome("[(then: Keep), (then: Drop)]"), (Verdict::Keep, "mail.info".into()));
    assert_eq!(outcome("[(when: Any([]), then: Keep), (then: Drop)]").0, Verdict::Drop);
    let rerouted = r#"[(then: Facility("extra1")), (then: Severity("err")), (when: Select("extra1.err"), then: Stop)]"#;
    assert_eq!(outcome(rerouted), (Verdict::Stop, "extra1.err".into()));
}

fn raw_after(action: &str, message: &str) -> String {
    Input::network().filtered(&format!("[(then: {action})]")).line(message, &Format::Raw)
}

#[test]
fn rewriting_a_field_changes_the_message_itself() {
    for (action, old, new) in [
        (r#"Rewrite(Msg, "(?<verb>\\w+) to (\\w+)", "$2 ${verb}$$")"#, "Sent to bob", "bob Sent$"),
        (r#"Rewrite(Host, "\\d", "-main")"#, "mx1", "mx-main"),
        (r#"Rewrite(Sd("x@1", "user"), "o", "\"]")"#, "\"bob\"", r#""b\"\]b""#),
        (r#"Set(Pid, "")"#, "812", "-"),
    ] {
        assert_eq!(raw_after(action, MESSAGE), MESSAGE.replace(old, new));
        let input = Input::network().filtered(&format!("[(then: {action})]"));
        assert_eq!(input.json(MESSAGE), Input::network().json(MESSAGE.replace(old, new)));
    }
}

#[test]
fn field_that_the_message_lacks_can_be_set() {
    let input = Input::network().filtered(r#"[(then: Set(App, "ups")), (then: Rewrite(Host, "^192.0.2.", "n"))]"#);
    assert_eq!(input.line("<13>on battery", &Format::Traditional), "Mar 14 09:30:00 n9 ups: on battery");
}

#[test]
fn redacted_text_is_gone_from_every_format() {
    let input = Input::network().filtered(r#"[(then: Redact("k3y|mx1"))]"#);
    for format in standard_formats().into_iter().chain([template(EVERY_FIELD)]) {
        let line = input.line(MESSAGE, &format);
        assert!(!line.contains("k3y") && !line.contains("mx1") && line.contains("REDACTED"), "{line}");
    }
    assert_eq!(input.json(MESSAGE)["sd"]["x@1"], serde_json::json!({"user": "bob", "key": "[REDACTED]"}));
}

#[test]
fn redaction_finds_matches_that_span_fields_are_anchored_or_are_escaped() {
    assert_eq!(raw_after(r#"Redact("password: \\S+")"#, "<13>password: hunter2 ok"), "<13>REDACTED: [REDACTED] ok");
    assert_eq!(raw_after(r#"Redact("^[A-Z]+")"#, "<13>a: ABC DEF"), "<13>a: [REDACTED] DEF");
    assert_eq!(raw_after(r#"Redact("pw=.*")"#, "<13>a: pw=a\nb"), "<13>a: [REDACTED]");
    let escaped = raw_after(r#"Redact("a\"b")"#, r#"<13>1 - h a - - [i p="xa\"b"] t"#);
    assert_eq!(escaped, r#"<13>1 - h a - - [i p="[REDACTED\]"] t"#);
}

#[test]
fn rewrite_that_grows_too_far_is_cut_and_flagged() {
    let input = Input::network().filtered(&format!("[{}]", r#"(then: Rewrite(Msg, ".", "$0$0$0$0")),"#.repeat(12)));
    input.receive("<13>a: xy", |_, record| assert_eq!((record.truncated(), record.raw().len()), (true, 9 + 2048)));
}

fn text_condition() -> impl Strategy<Value = Condition> {
    let field = || prop::sample::select(vec![Field::Msg, Field::Msg, Field::SpacedMsg, Field::Raw, Field::App]);
    let regex = "(\\(\\?i\\))?\\^?([abAB]{1,4}[?*+]?|\\(aba\\|Bbb\\|\\)|\\(aab\\|bab\\)|\\[ab\\]|\\.|\\\\b){1,4}";
    let leaf = prop_oneof![
        (field(), "[abAB ]{2,5}").prop_map(|(field, text)| Condition::Contains(field, text)),
        (field(), "[abAB ]{2,4}").prop_map(|(field, text)| Condition::Prefix(field, text)),
        (field(), regex).prop_map(|(field, regex)| Condition::Regex(field, regex.parse().unwrap())),
    ];
    leaf.prop_recursive(2, 4, 2, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Condition::All),
            prop::collection::vec(inner.clone(), 0..3).prop_map(Condition::Any),
            inner.clone().prop_map(|inner| Condition::IgnoreCase(inner.into())),
            inner.prop_map(|inner| Condition::Not(inner.into())),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(30))]

    /// Each filter that matches appends its own letter, so the result shows every one that was skipped.
    #[test]
    fn screen_never_skips_a_filter_that_matches(
        conditions in prop::collection::vec(text_condition(), 6..12),
        messages in prop::collection::vec("<13>[ab]{1,4}: [aabbAB ]{0,30}", 30),
    ) {
        let filters: Vec<_> = conditions.into_iter().zip('k'..).map(|(when, letter)| Filter {
            when: Some(when),
            then: Action::Rewrite(Field::Msg, "$".parse().unwrap(), format!("{letter}aB")),
        }).collect();
        let mut together = FilterChain::new(&filters);
        let mut singly: Vec<_> = filters.chunks(1).map(FilterChain::new).collect();
        for message in messages {
            Input::network().receive(message, |_, record| {
                let wanted = singly.iter_mut().fold(*record, |record, chain| chain.apply(record).1);
                assert_eq!(together.apply(*record).1.raw(), wanted.raw());
            });
        }
    }
}

#[test]
fn any_message_survives_every_change_with_its_secret_gone() {
    let chain = std::cell::RefCell::new(FilterChain::new(&from_ron::<Vec<Filter>>(EVERY_CHANGE)));
    proptest!(seeded(1000), |(input in any_input(), message in header_soup())| {
        input.receive(&message, |_, record| {
            let mut chain = chain.borrow_mut();
            let (_, changed) = chain.apply(*record);
            assert_eq!(changed.app(), b"a b");
            assert_eq!(changed.structured_data().is_empty(), record.structured_data().is_empty());
            for format in standard_formats() {
                assert!(!written(&changed, &format).contains("secret"));
            }
        });
    });
}

/// Each search reads to the end of this text before it settles, which would take hours if they were all made.
#[test]
fn redact_gets_through_a_long_run_of_near_matches() {
    let text = "111-11-1111-".repeat(80_000);
    let hidden = raw_after(r#"Redact(r"[\w.+-]+\x40[\w.-]+|\b\d{3}-\d{2}-\d{4}\b")"#, &format!("<14>{text} end"));
    assert!(hidden == format!("<14>{} end", "[REDACTED]-".repeat(80_000)), "{}", &hidden[..200]);
}

#[test]
fn rewrite_gets_through_a_long_run_of_near_matches() {
    let text = "12-34.".repeat(160_000);
    let swapped = raw_after(r#"Rewrite(Msg, r"[\w.-]+\x40\w+|(\d+)-(\d+)", "$2-$1")"#, &format!("<14>{text} end"));
    assert!(swapped == format!("<14>{} end", "34-12.".repeat(160_000)), "{}", &swapped[..200]);
}
