//! The types that a config writes.

use std::fmt::Debug;

use proptest::prelude::*;
use ringlog_syslog::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::support::*;

/// The codes of the severities that `selector` takes from `facility`.
fn severities(selector: &str, facility: &str) -> String {
    let (selector, facility) = (selector.parse::<Selector>().unwrap(), facility.parse().unwrap());
    let taken = Severity::all().filter(|&severity| selector.matches(Priority { facility, severity }));
    taken.map(|severity| severity.code().to_string()).collect()
}

#[test]
fn selectors_have_their_classic_meaning() {
    for (selector, wanted) in [
        ("mail.err", "0123"),
        ("*.err;mail.crit", "0123"),
        ("*.*;auth,mail.none", ""),
        ("mail.=info;mail.=debug", "67"),
        ("mail.*;mail.!=debug", "0123456"),
        ("*.info;*.!warn", "56"),
        ("mail.!err", ""),
        ("mail.*;mail.!*", ""),
        ("mail.!none", "01234567"),
        ("news.info,MAIL.Panic;", "0"),
        (" *.=notice;\t cron, mail.=3 ", "35"),
        ("16.1", "01"),
    ] {
        assert_eq!(severities(selector, "mail"), wanted, "{selector}");
    }
}

#[test]
fn star_covers_the_extra_facilities_but_not_mark() {
    assert_eq!([severities("*.crit", "extra31"), severities("*.*", "mark")], ["012", ""]);
    assert_eq!(severities("mark.=info", "mark"), "6");
    assert_eq!("*.*".parse(), Ok(Selector::default()));
}

#[test]
fn selectors_combine_and_print_compactly() {
    let selector = |text: &str| text.parse::<Selector>().unwrap();
    for text in ["*.*", "*.none", "*.info;mail,authpriv.none", "auth,authpriv.*", "mail.=debug", "*.*;mark.*"] {
        assert_eq!(selector(text).to_string(), text);
    }
    assert_eq!(selector("mail.err").union(&selector("mail.=warn")), selector("mail.warn"));
    assert!(selector("mail.err").intersection(&selector("*.=warn")).is_empty());
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn printed_selector_reads_back_the_same(text in r"((\*|mail|mark|kern,extra2)\.!?=?(\*|none|[0-7]);){1,8}") {
        let selector: Selector = text.parse().unwrap();
        prop_assert_eq!(selector.to_string().parse(), Ok(selector));
    }
}

fn assert_round_trips<T: Serialize + DeserializeOwned + PartialEq + Debug>(text: &str) {
    let value: T = from_ron(text);
    assert_eq!(from_ron::<T>(&ron_options().to_string(&value).unwrap()), value);
    assert_eq!(serde_json::from_str::<T>(&serde_json::to_string(&value).unwrap()).unwrap(), value);
}

fn nested(depth: usize) -> String {
    format!("[(when: {}Select(\"*.*\"){}, then: Drop)]", "All([".repeat(depth - 1), "])".repeat(depth - 1))
}

#[test]
fn settings_round_trip_through_ron_and_json() {
    assert_round_trips::<Vec<Filter>>(EVERY_CHANGE);
    assert_round_trips::<Vec<Filter>>(&nested(MAX_CONDITION_DEPTH));
    assert_round_trips::<Condition>(r#"Not(IgnoreCase(Any([OneOf(Sd("a", "b"), ["c"]), Regex(Tag, "x+")])))"#);
    assert_round_trips::<Vec<Format>>(r#"[Json, Template("{{{time:utc} {msg}\n")]"#);
    assert_round_trips::<(Framing, PathTemplate)>(r#"(OctetCounted, "/log/{host}")"#);
    assert_round_trips::<ParseSettings>(r#"(facility: "LOCAL0", severity: "3", timezone: "UTC", local: true)"#);
}

fn assert_refused<T: DeserializeOwned + Debug>(text: &str, hint: &str) {
    let error = ron_options().from_str::<T>(&format!("\n\n{text}")).unwrap_err();
    assert!(error.to_string().contains(hint), "{error}");
    assert_eq!(error.span.end.line, 3);
}

#[test]
fn bad_setting_is_refused_at_its_line_with_a_hint() {
    assert_refused::<Selector>(r#""mial.info""#, "unknown facility \"mial\"");
    assert_refused::<Selector>(r#""mail;*.info""#, "has no severity");
    assert_refused::<Selector>(r#""mail.loud""#, "use one of emerg");
    assert_refused::<Selector>(r#"" ""#, "is empty");
    assert_refused::<Condition>(r#"Regex(Msg, "(a")"#, "unclosed group");
    assert_refused::<Condition>(r#"Regex(Msg, "(a{999}){999}")"#, "smaller repeat counts");
    assert_refused::<Condition>(r#"InRange(Peer, "10.0.0.0/33")"#, "not an address range");
    assert_refused::<Condition>("Between(Uid, 9, 1)", "lower one first");
    assert_refused::<Vec<Filter>>(&nested(MAX_CONDITION_DEPTH + 1), "nest more than");
    assert_refused::<Action>(r#"Set(Uid, "0")"#, "cannot change Uid");
    assert_refused::<Action>(r#"Rewrite(Msg, "(a)", "$2")"#, "has no group 2");
    assert_refused::<Format>(r#"Template("{hots}")"#, "unknown field \"hots\"");
    assert_refused::<Format>(r#"Template("{msg:year}")"#, "only to time");
    assert_refused::<Format>(r#"Template("{msg:0..2}")"#, "count from 1");
    assert_refused::<Format>(r#"Template("{msg")"#, "never closed");
    assert_refused::<PathTemplate>(r#""/log/{host}/../x""#, "after a field");
    assert_refused::<ParseSettings>(r#"(timezone: "Mars/Olympus")"#, "is not known");
}

#[test]
fn without_checks_decodes_what_the_checks_refuse() {
    let filters = r#"[(when: All([Regex(Msg, "(a"), Between(Uid, 9, 1)]), then: Rewrite(Msg, "(b", "$2"))]"#;
    without_checks(|| {
        assert_round_trips::<Vec<Filter>>(filters);
        assert_round_trips::<ParseSettings>(r#"(timezone: "Mars/Olympus")"#);
        assert!("(a".parse::<Pattern>().is_err());
    });
}

#[test]
fn checks_are_off_only_in_the_closure_and_on_its_thread() {
    let is_checked = || serde_json::from_str::<Pattern>(r#""(a""#).is_err();
    without_checks(|| {
        without_checks(|| ());
        assert!(!is_checked());
        assert!(std::thread::spawn(is_checked).join().unwrap());
    });
    assert!(is_checked());
    std::panic::catch_unwind(|| without_checks(|| panic!("while decoding"))).unwrap_err();
    assert!(is_checked());
}

#[test]
fn pattern_is_compiled_once_by_the_check_or_else_by_its_user() {
    let decode = || serde_json::from_str::<Condition>(r#"{"Regex": ["Msg", "^a[0-9]{40}b"]}"#).unwrap();
    let allocations = |work: &dyn Fn()| allocation_counter::measure(work).count_total;
    let (checked, unchecked) = (decode(), without_checks(decode));
    assert!(allocations(&|| drop(without_checks(decode))) < 5);
    assert!(allocations(&|| drop(Matcher::new(&checked))) < 10);
    assert!(allocations(&|| drop(Matcher::new(&unchecked))) > 50);
}
