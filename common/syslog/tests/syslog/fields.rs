//! Named fields: the actions and conditions on them, their limits, and how formats write them.

use proptest::prelude::*;
use ringlog_syslog::*;
use serde_json::{Value as Json, json};

use crate::support::*;

const HEADER: &str = "<14>Mar 14 09:26:07 host app: ";

fn input(actions: &[&str]) -> Input {
    Input::network().filtered(&format!("[{}]", String::from_iter(actions.iter().map(|it| format!("(then: {it}),")))))
}

fn fields(actions: &[&str], text: &str) -> Json {
    input(actions).json(format!("{HEADER}{text}"))["fields"].take()
}

fn shown(actions: &[&str], text: &str, template: &str) -> String {
    input(actions).show(format!("{HEADER}{text}"), template)
}

#[test]
fn actions_put_remove_and_rename() {
    let text = r#"{"a":1,"user":{"name":"bob","id":7},"tags":["x","y"]}"#;
    for (action, expected) in [
        (
            r#"Put("via", "{peer}/{.user.name}")"#,
            json!({"a":1,"user":{"name":"bob","id":7},"tags":["x","y"],"via":"192.0.2.9/bob"}),
        ),
        (r#"Put("a.b.c", "{.tags.1}")"#, json!({"a":{"b":{"c":"y"}},"user":{"name":"bob","id":7},"tags":["x","y"]})),
        (r#"Put("tags.0", "z")"#, json!({"a":1,"user":{"name":"bob","id":7},"tags":["z","y"]})),
        (r#"Put("$hidden", "z")"#, json!({"a":1,"user":{"name":"bob","id":7},"tags":["x","y"]})),
        (r#"Remove("user.name")"#, json!({"a":1,"user":{"id":7},"tags":["x","y"]})),
        (r#"Remove("tags.0")"#, json!({"a":1,"user":{"name":"bob","id":7},"tags":["y"]})),
        (r#"Remove("")"#, Json::Null),
        (r#"Rename("user", "user.old")"#, json!({"a":1,"user":{"old":{"name":"bob","id":7}},"tags":["x","y"]})),
        (r#"Rename("absent", "a")"#, json!({"a":1,"user":{"name":"bob","id":7},"tags":["x","y"]})),
        (r#"Rewrite(Named("user.name"), "b", "B")"#, json!({"a":1,"user":{"name":"BoB","id":7},"tags":["x","y"]})),
    ] {
        assert_eq!(fields(&["Parse(Json)", action], text), expected, "{action}");
    }
}

#[test]
fn parse_leaves_the_text_and_the_fields_that_the_record_has() {
    let record =
        input(&[r#"Put("site", "paris")"#, "Parse(Json)"]).json(format!(r#"{HEADER}{{"site":"x","host":"y"}}"#));
    assert_eq!((&record["fields"], &record["host"]), (&json!({"site":"paris","host":"y"}), &json!("host")));
    assert_eq!(record["msg"], r#"{"site":"x","host":"y"}"#);
    let inner = [r#"Parse(Json)"#, r#"ParseField(from: Named("m"), with: KeyValue, into: "in")"#];
    assert_eq!(fields(&inner, r#"{"m":"a=1"}"#), json!({"m":"a=1","in":{"a":"1"}}));
    assert_eq!(shown(&["Parse(Json)"], "{broken", "{parsed} {.}"), "false ");
    assert_eq!(shown(&["Parse(Json)"], r#"{"a":[1,null]}"#, "{parsed} {.a}"), "true [1,null]");
}

#[test]
fn name_with_a_dot_never_hides_a_nested_field() {
    assert_eq!(shown(&["Parse(Json)"], r#"{"u.n":"flat"}"#, "{.u.n}"), "flat");
    assert_eq!(shown(&["Parse(Json)"], r#"{"u.n":"flat","u":{"n":"nested"}}"#, r"{.u.n} {.u\.n}"), "nested flat");
    assert_eq!(fields(&["Parse(Json)", r#"Remove("u")"#], r#"{"u.n":1,"u":{"n":2},"un":3}"#), json!({"un":3}));
    assert_eq!(fields(&["Parse(Json)", r#"Convert("u.n", Integer)"#], r#"{"u.n":"1"}"#), json!({"u.n":1}));
    assert_eq!(shown(&["Parse(Json)"], r#"{"$v":"x"}"#, r"{.$v}|{.\$v}"), "|x");
}

#[test]
fn convert_changes_what_has_the_form_and_leaves_the_rest() {
    for (kind, value, expected) in [
        ("Integer", r#"" 007""#, "7"),
        ("Integer", r#""18446744073709551615""#, "18446744073709551615"),
        ("Integer", "2e3", "2000"),
        ("Integer", r#""1.5""#, r#""1.5""#),
        ("Float", r#""2""#, "2.0"),
        ("Float", r#""inf""#, r#""inf""#),
        ("Boolean", r#""Yes""#, "true"),
        ("Boolean", "0", "false"),
        ("Text", "[1]", r#""[1]""#),
    ] {
        let actions = ["Parse(Json)", &format!(r#"Convert("v", {kind})"#)];
        assert_eq!(shown(&actions, &format!(r#"{{"v":{value}}}"#), "{.}"), format!(r#"{{"v":{expected}}}"#));
    }
}

#[test]
fn time_and_severity_come_from_fields() {
    let from = r#"TimeFrom(Named("t"))"#;
    for (action, value, expected) in [
        (from, "2025-07-01T10:00:00.25-03:00", "2025-07-01T10:00:00.250-03:00"),
        (from, "2025-07-01T10:00:00Z", "2025-07-01T10:00:00Z"),
        (from, "2025-07-01 10:00:00", "2025-07-01T10:00:00+01:00"),
        (from, "1751364000", "2025-07-01T11:00:00+01:00"),
        (from, "1751364000.5", "2025-07-01T11:00:00.500+01:00"),
        (from, "1751364000123", "2025-07-01T11:00:00.123+01:00"),
        (from, "1751364000123456789", "2025-07-01T11:00:00.123456+01:00"),
        (from, "20250701100000", "2026-03-14T09:26:07+01:00"),
        (from, "yesterday", "2026-03-14T09:26:07+01:00"),
        (r#"ParseTime(Named("t"), "%Y/%m/%d %H:%M:%S")"#, "2025/07/01 10:00:00", "2025-07-01T10:00:00+01:00"),
        (r#"ParseTime(Named("t"), "%d %b %H:%M %z")"#, "01 Mar 10:00 +0530", "2026-03-01T10:00:00+05:30"),
    ] {
        assert_eq!(shown(&["Parse(Json)", action], &format!(r#"{{"t":"{value}"}}"#), "{time}"), expected);
    }
    let line = input(&["Parse(Json)", from]).line(format!(r#"{HEADER}{{"t":1751364000}}"#), &Format::Traditional);
    assert!(line.starts_with("Jul  1 11:00:00 host app: "), "{line}");
    for (level, expected) in [(r#""WARN""#, "warning"), (r#""critical""#, "crit"), ("3", "err"), (r#""loud""#, "info")]
    {
        let actions = ["Parse(Json)", r#"SeverityFrom(Named("l"))"#];
        assert_eq!(shown(&actions, &format!(r#"{{"l":{level}}}"#), "{severity}"), expected);
    }
}

#[test]
fn conditions_compare_numbers_and_fields() {
    let text = r#"{"n":"10","m":9,"big":9007199254740993,"less":9007199254740992,"s":"Ab","t":"aB","e":""}"#;
    let holds = |condition: &str| {
        let matcher = Matcher::new(&from_ron(&condition.replace('<', "Named(\"").replace('>', "\")")));
        input(&["Parse(Json)"]).receive(format!("{HEADER}{text}"), |_, record| matcher.matches(record))
    };
    for (matching, missing) in [
        ("Greater(<n>, 9.5)", "Greater(<n>, 10)"),
        ("AtLeast(<n>, 10)", "AtLeast(<s>, -1)"),
        ("Less(<m>, 10)", "Less(<absent>, 10)"),
        ("AtMost(SeverityCode, 6)", "AtMost(<n>, 9)"),
        ("Compare(<n>, Greater, <m>)", "Compare(<n>, Less, <m>)"),
        ("Compare(<big>, Greater, <less>)", "Compare(<absent>, Equals, <missing>)"),
        ("IgnoreCase(Compare(<s>, Equals, <t>))", "Compare(<s>, Equals, <t>)"),
        ("Exists(<e>)", "Exists(<absent>)"),
        (r#"Equals(<m>, "9")"#, "Exists(Pid)"),
    ] {
        assert!(holds(matching) && !holds(missing), "{matching} and not {missing}");
    }
}

#[test]
fn redaction_reaches_what_was_parsed_out_of_the_secret() {
    let redact = r#"Redact(r"password=\S+")"#;
    let expected = json!({"user":"bob","n":"2","password":"[REDACTED]"});
    assert_eq!(fields(&["Parse(KeyValue)", redact], "user=bob n=2 password=hunter2"), expected);
    assert_eq!(fields(&["Parse(KeyValue)", redact], r#"user=bob n=2 password="a\"b""#), expected);
    let captured = [r#"Parse(Regex("word=(?<rest>.*)"))"#, redact];
    assert_eq!(fields(&captured, "password=hunter2 ok"), json!({"rest":"[REDACTED] ok"}));
    // The message holds neither text as it stands, so the screen before these three finds nothing.
    let screened =
        ["Parse(Json)", r#"Put("$v", "{.a.0}")"#, r#"Redact("secret")"#, r#"Redact("other")"#, r#"Redact("4111")"#];
    let text = r#"{"a":["s\u0065cret"],"\u0073ecret":1}"#;
    assert_eq!(shown(&screened, text, "{.} {.$v}"), r#"{"a":["[REDACTED]"],"REDACTED":1} [REDACTED]"#);
}

#[test]
fn a_secret_that_is_written_with_escapes_leaves_the_text_too() {
    for (action, text, expected) in [
        (r#"Redact(r"password=\w+")"#, r#"{"u":"/l?password\u003dhunter2"}"#, r#"{"u":"/l?[REDACTED]"}"#),
        (r#"Redact("token=[a-z/]+")"#, r#"{"u":"token=abc\/def"}"#, r#"{"u":"[REDACTED]"}"#),
        ("MaskCards", r#"{"u":"x\u00204111111111111111"}"#, r#"{"u":"x\u0020************1111"}"#),
        (r#"RedactField("u")"#, r#"{"u":"a b\"\ud83d\ude00\n","v":"a b"}"#, r#"{"u":"[REDACTED]","v":"a b"}"#),
        (r#"RedactField("u")"#, r#"{"u":[12,"x"],"v":123}"#, r#"{"u":[[REDACTED],"[REDACTED]"],"v":123}"#),
    ] {
        assert_eq!(shown(&["Parse(Json)", action], text, "{msg}"), expected);
    }
    let row = [r#"Parse(Csv(columns: ["user", "pin"]))"#, r#"RedactField("pin")"#];
    assert_eq!(shown(&row, r#"ann,"1""2""#, "{msg} {.}"), r#"ann,"[REDACTED]" {"user":"ann","pin":"[REDACTED]"}"#);
}

#[test]
fn a_sender_cannot_wipe_out_a_field_by_repeating_it_in_a_secret() {
    for action in [r#"Redact(r"password=\S+")"#, r#"RedactField("password")"#] {
        for secret in ["deny", "action=deny"] {
            let text = format!("action=deny password={secret}");
            assert_eq!(fields(&["Parse(KeyValue)", action], &text), json!({"action":"deny","password":"[REDACTED]"}));
        }
    }
}

#[test]
fn rfc5424_keeps_its_fields_to_what_a_collector_reads() {
    let relayed = |text: String| {
        let line = input(&["Parse(Json)"]).line(format!("{HEADER}{text}"), &Format::Rfc5424);
        let record = input(&["Parse(StructuredData)"]).json(&line);
        assert!(line.len() < 64 << 10 && record["msg"] == text);
        record["fields"].as_object().unwrap().clone()
    };
    let wide = relayed(Json::from_iter((0..300).map(|n| (format!("k{n}"), n))).to_string());
    assert_eq!((wide.len(), &wide["fields_truncated"]), (254, &json!("true")));
    assert_eq!(
        Json::from(relayed(json!({"a": "x".repeat(40_000), "b": 1}).to_string())),
        json!({"b":"1","fields_truncated":"true"})
    );
    let long = "n".repeat(40);
    assert_eq!(relayed(json!({"a": {&long: 1}, "b": {&long: 2}}).to_string()).len(), 2);
}

#[test]
fn a_senders_value_never_stays_where_a_rule_puts_its_own() {
    let long = json!({"via": "forged", "action": "x".repeat(33_000)}).to_string();
    assert_eq!(shown(&["Parse(Json)", r#"Put("via", "{.action}")"#], &long, "{.via}|{fields_truncated}"), "|true");
    assert_eq!(
        fields(&["Parse(Json)", r#"Put("a.b", "own")"#], r#"{"a.b":"forged","a":{"b":1}}"#),
        json!({"a":{"b":"own"}})
    );
}

#[test]
fn a_value_with_escapes_is_hidden_with_the_match_that_holds_it() {
    let redact = r##"Redact(r#""secret":(\[[^]]*\]|"[^"]*")"#)"##;
    assert_eq!(fields(&["Parse(Json)", redact], r#"{"secret":["x\nword"]}"#), json!({"secret":["[REDACTED]"]}));
    let twice = fields(&["Parse(Json)", redact], r#"{"secret":"p\u00e4ss","x":"päss"}"#);
    assert_eq!(twice, json!({"secret":"[REDACTED]","x":"päss"}));
}

#[test]
fn redaction_that_would_take_long_hides_what_is_in_doubt() {
    let text = format!("password={} {}", "a".repeat(50_000), String::from_iter((0..1000).map(|n| format!("k{n}=a "))));
    let actions = ["Parse(KeyValue)", r#"Redact(r"password=\S+")"#];
    assert_eq!(shown(&actions, &text, "{.password} {.k0} {.k999} {fields_truncated}"), "[REDACTED] a [REDACTED] true");
}

#[test]
fn set_from_makes_one_word_of_a_name_and_leaves_it_without_a_value() {
    let actions = ["Parse(KeyValue)", r#"SetFrom(Host, "{.name}")"#];
    assert_eq!([r#"name="fw 2""#, "other=1"].map(|text| shown(&actions, text, "{host}")), ["fw_2", "host"]);
}

#[test]
fn only_numbers_that_pass_luhn_are_masked() {
    for (text, expected) in [
        ("paid 4111111111111111.", "paid ************1111."),
        ("5500-0000-0000-0004 and 3782 822463 10005", "****-****-****-0004 and **** ****** *0005"),
        ("order 2026 4111 1111 1111 1111 123", "order 2026 **** **** **** 1111 123"),
        ("4111111111111112 41111111111111111111 1700000000004", "4111111111111112 41111111111111111111 1700000000004"),
    ] {
        assert_eq!(shown(&["MaskCards"], text, "{msg}"), expected);
    }
    assert_eq!(
        fields(&["Parse(Json)", "MaskCards"], r#"{"card":4111111111111111}"#),
        json!({"card":"************1111"})
    );
}

#[test]
fn past_a_limit_the_record_goes_on_flagged() {
    let many = String::from_iter((0..MAX_FIELDS + 5).map(|n| format!("k{n}=v ")));
    let record = input(&["Parse(KeyValue)", r#"Put("own", "x")"#]).json(format!("{HEADER}{many}"));
    assert_eq!((record["fields"].as_object().unwrap().len(), &record["fields"]["own"]), (MAX_FIELDS + 1, &json!("x")));
    assert_eq!((&record["fields_truncated"], &record["msg"]), (&json!(true), &json!(many)));
    let again = ["Parse(KeyValue)", r#"ParseField(from: Msg, with: KeyValue, into: "in")"#];
    assert_eq!(shown(&again, &many, "{.k1023}|{.in.k250}|{.in.k260}"), "v|v|");
    let padded = format!("k={}", "v".repeat(MAX_PARSED_BYTES - 5));
    assert_eq!(shown(&["Parse(KeyValue)", r#"Put("own", "x")"#], &padded, "{.own} {fields_truncated}"), "x false");
    let twice = [r#"Put("a", "{msg}")"#, r#"Put("b", "{msg}")"#, r#"Put("c", "x")"#];
    assert_eq!(shown(&twice, &"x".repeat(40_000), "{.a:..1}|{.b}|{.c}|{fields_truncated}"), "x||x|true");
    let deep = format!("{}1{}", r#"{"a":"#.repeat(MAX_FIELD_DEPTH), "}".repeat(MAX_FIELD_DEPTH));
    assert_eq!(shown(&["Parse(Json)"], &deep, "{fields_truncated} {.}"), format!("false {deep}"));
    assert_eq!(
        shown(&["Parse(Json)", r#"Rename("a", "b.c")"#], &deep, "{fields_truncated} {.}"),
        format!("true {deep}")
    );
    assert_eq!(input(&[]).json(HEADER).get("fields_truncated"), None);
}

#[test]
fn rfc5424_has_the_fields_in_an_element_that_no_sender_can_write() {
    let message = r#"<14>1 - h a - - [x@1 k="v"][fields@32473 u="root"][y@1] {"u":"a\"]\n","o":{"p q":[1]}}"#;
    let line = input(&["Parse(Json)"]).line(message, &Format::Rfc5424);
    assert!(line.contains(r#" - - [x@1 k="v"][y@1][fields@32473 u="a\"\]#012" o.p%20q.0="1"] {"#), "{line}");
}

#[test]
fn fields_are_stored_in_the_form_that_spools_hold() {
    let stored =
        b"\x22\0\x01\x05\x01\x1c\0\0\x03\x01\x01\0ax\x04\x01\x11\0n\x02\0\x01\x001\x01\0\x04\0true\0\0\0\0\0\0";
    input(&["Parse(Json)"]).receive(format!(r#"{HEADER}{{"a":"x","n":[1,true,null]}}"#), |_, record| {
        let mut batch = BatchWriter::default();
        batch.push_record(record);
        assert!(batch.bytes().ends_with(stored), "{:?}", batch.bytes());
    });
}

fn json_value() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![Just(Json::Null), any::<i8>().prop_map(Json::from), "[a\"é\n]{0,3}".prop_map(Json::from)];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let object = prop::collection::btree_map("[abc]", inner, 0..3);
        object.prop_map(|members| Json::Object(members.into_iter().collect()))
    })
}

fn remove(tree: &mut Json, path: &[String]) -> Option<Json> {
    let (last, way) = path.split_last()?;
    way.iter().try_fold(tree, |parent, name| parent.get_mut(name))?.as_object_mut()?.remove(last)
}

fn put(tree: &mut Json, path: &[String], value: Json) {
    *path.iter().fold(tree, |parent, name| {
        *parent = if parent.is_object() { parent.take() } else { json!({}) };
        &mut parent[name]
    }) = value;
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_run_of_edits_agrees_with_a_plain_tree(
        start in json_value(),
        edits in prop::collection::vec((0..3, prop::array::uniform2(prop::collection::vec("[abc]", 1..4))), 0..6),
    ) {
        let mut tree = json!({"a": start});
        let (text, mut actions) = (tree.to_string(), vec!["Parse(Json)".to_owned()]);
        for (kind, [one, other]) in edits {
            let (first, second) = (one.join("."), other.join("."));
            actions.push([format!("Put({first:?}, \"x\")"), format!("Remove({first:?})"), format!("Rename({first:?}, {second:?})")][kind as usize].clone());
            match kind {
                0 => put(&mut tree, &one, json!("x")),
                _ => remove(&mut tree, &one).filter(|_| kind == 2).into_iter().for_each(|value| put(&mut tree, &other, value)),
            }
        }
        let expected = Some(tree).filter(|tree| *tree != json!({})).unwrap_or_default();
        prop_assert_eq!(fields(&Vec::from_iter(actions.iter().map(String::as_str)), &text), expected);
    }
}
