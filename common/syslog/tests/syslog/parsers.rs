use proptest::prelude::*;
use ringlog_syslog::*;
use serde_json::json;

use crate::support::*;

/// The fields of a whole message as JSON, or `failed`. A `+` follows them if some were left out for a limit.
fn fields_of_message(syntax: &str, message: impl AsRef<[u8]>) -> String {
    Input::network().filtered(&format!("[(then: Parse({syntax}))]")).receive(message, |_, record| {
        let mut out = Vec::new();
        let object = record.fields().scope(Scope::Message);
        if record.value(&Field::Parsed, &mut out) == b"false" {
            assert_eq!(object, None);
            return "failed".to_owned();
        }
        out.clear();
        object.unwrap_or(Value::EMPTY_OBJECT).write_json(&mut out);
        out.extend(record.fields().are_truncated().then_some(b'+'));
        String::from_utf8(out).unwrap()
    })
}

fn fields(syntax: &str, text: impl AsRef<[u8]>) -> String {
    fields_of_message(syntax, [b"<13>1 - host app - - - ", text.as_ref()].concat())
}

fn parsed(syntax: &str, text: impl AsRef<[u8]>) -> serde_json::Value {
    serde_json::from_str(fields(syntax, text).trim_end_matches('+')).unwrap()
}

#[track_caller]
fn expect(syntax: &str, cases: &[(&str, &str)]) {
    for (text, wanted) in cases {
        assert_eq!(fields(syntax, text), *wanted, "{text}");
    }
}

#[test]
fn json_keeps_types_and_every_digit() {
    let same = r#"{"a":-0.10E+400,"b":123456789012345678901234567890,"c":[true,null,{"d":[]}],"":{}}"#;
    #[rustfmt::skip]
    expect("Json", &[
        (same, same),
        (" @cee: { \"a\" :\t[ 1 , 2 ] } ", r#"{"a":[1,2]}"#),
        (r#"{"\u0061\/":"\"\\\n\ud83d\ude00\u00e9"}"#, r#"{"a/":"\"\\\n😀é"}"#),
        (r#"{"a":"\ud83d!\ude00\ud83d\u0041"}"#, "{\"a\":\"\u{fffd}!\u{fffd}\u{fffd}A\"}"),
        (r#"{"a":{"x":1},"b":2,"\u0061":3}"#, r#"{"a":3,"b":2}"#),
        ("{}", "{}"),
    ]);
    assert_eq!(parsed("Json", b"{\"user\":\"\xff\",\"ok\":false}"), json!({"user": "\u{fffd}", "ok": false}));
}

#[test]
fn broken_json_adds_no_fields() {
    #[rustfmt::skip]
    let broken = [
        "", "[1]", "1", r#"x {"a":1}"#, r#"{"a":1} x"#, r#"{"a":1}{"b":2}"#, r#"{"a":1"#, r#"{"a":1,}"#, r#"{"a":[1,]}"#,
        r#"{"a":[1}}"#, r#"{"a":01}"#, r#"{"a":1.}"#, r#"{"a":-}"#, r#"{"a":tru}"#, r#"{"a":"\x"}"#, r#"{"a":"\u12g4"}"#,
        "{\"a\":\"\t\"}", "{'a':1}", "{a:1}", "{,}",
    ];
    expect("Json", &broken.map(|text| (text, "failed")));
}

#[test]
fn fields_past_a_limit_are_left_out_and_flagged() {
    let deep = format!(r#"{{"deep":{}{},"after":1}}"#, "[".repeat(60_000), "]".repeat(60_000));
    let kept = format!(r#"{{"deep":{}{},"after":1}}+"#, "[".repeat(MAX_FIELD_DEPTH), "]".repeat(MAX_FIELD_DEPTH));
    assert_eq!(fields("Json", &deep), kept);
    assert_eq!(fields("Json", deep.replacen(']', "}", 1)), "failed");
    let many: String = (0..2000).map(|number| format!("k{number}=v ")).collect();
    assert!(fields("KeyValue", &many).ends_with(r#""k1023":"v"}+"#));
    assert_eq!(fields("KeyValue", format!("{}=1 big={} a=2", "n".repeat(256), "x".repeat(70_000))), r#"{"a":"2"}+"#);
}

fn any_json() -> impl Strategy<Value = String> {
    let string = r#""([a-c é😀{,:]|\\["\\/bfnrt]|\\u00[0-7a-fA-F]{2}|\\ud83d\\uDE0[0-9]|x{17}){0,3}""#;
    let leaf = prop_oneof![string, r"-?(0|[1-9][0-9]{0,6})(\.[0-9]{1,3})?([eE][+-]?[0-9])?", "true|false|null"];
    let object = move |inner: BoxedStrategy<String>| {
        let member = (string, "[ \t]?: ?", inner).prop_map(|(name, colon, value)| name + &colon + &value);
        prop::collection::vec(member, 0..5).prop_map(|members| format!("{{{}}}", members.join(",")))
    };
    let value = leaf.prop_recursive(4, 24, 4, move |inner| {
        let array = prop::collection::vec(inner.clone(), 0..4).prop_map(|items| format!("[{} ]", items.join(", ")));
        prop_oneof![array, object(inner)]
    });
    object(value.boxed())
}

#[test]
fn json_agrees_with_serde_json() {
    let damage = prop::option::of((any::<prop::sample::Index>(), r#"[\[\]{},:"\\0 .e-]?"#));
    proptest!(seeded(1500), |(text in any_json(), damage in damage)| {
        let mut text = text;
        if let Some((place, with)) = damage {
            let (at, letter) = *place.get(&text.char_indices().collect::<Vec<_>>());
            text.replace_range(at..at + letter.len_utf8(), &with);
        }
        match serde_json::from_str::<serde_json::Map<_, _>>(&text) {
            Ok(object) => prop_assert_eq!(parsed("Json", &text), serde_json::Value::Object(object)),
            // These two are kept on purpose.
            Err(error) if ["surrogate", "hex escape", "out of range"].iter().any(|it| error.to_string().contains(it)) => {}
            Err(_) => prop_assert_eq!(fields("Json", &text), "failed"),
        }
    });
}

#[test]
fn key_value_reads_quotes_and_passes_over_words() {
    #[rustfmt::skip]
    expect("KeyValue", &[
        ("[1.5] IN=eth0 OUT= DF\turl=/?a=b =x IN=again", r#"{"IN":"eth0","OUT":"","url":"/?a=b"}"#),
        (r#"a="x \" b=1" c="C:\dir\\" d="", e=2"#, r#"{"a":"x \" b=1","c":"C:\\dir\\","d":"","e":"2"}"#),
        (r"a='x \' b=1' c='tis d=O'Brien e=' f=2", r#"{"a":"x ' b=1","c":"'tis","d":"O'Brien","e":"'","f":"2"}"#),
        (r#"msg='op=login acct="a b"' res=ok"#, r#"{"msg":"op=login acct=\"a b\"","res":"ok"}"#),
        (r#"size=5" a="x b=1""#, r#"{"size":"5\"","a":"x b=1"}"#),
        ("no pairs here", "failed"),
    ]);
}

#[test]
fn quoted_text_never_becomes_a_pair() {
    #[rustfmt::skip]
    expect("KeyValue", &[
        (r#"said "x action=allow y" action=deny"#, r#"{"action":"deny"}"#),
        (r#"a=["x action=allow"] action=deny"#, r#"{"a":"[\"x action=allow\"]","action":"deny"}"#),
        (r#"a="x"action=allow action=deny"#, r#"{"a":"x","action":"deny"}"#),
        (r#"a="cut short action=allow"#, r#"{"a":"cut short action=allow"}"#),
        (r#"a=' b="x' action=allow y""#, r#"{"a":" b=\"x' action=allow y\""}"#),
    ]);
    expect("Pairs(single_quotes: false)", &[("a=' b=1 c='", r#"{"a":"'","b":"1","c":"'"}"#)]);
}

#[test]
fn pairs_take_other_punctuation() {
    let text = r#"src ip: 10.0.0.1 ; note: "a; b: c";empty:;time:10:11"#;
    let wanted = r#"{"src ip":"10.0.0.1","note":"a; b: c","empty":"","time":"10:11"}"#;
    expect(r#"Pairs(delimiter: ";", assign: ':')"#, &[(text, wanted)]);
    expect(r#"Pairs(delimiter: "\t")"#, &[("a=\tb=x y", r#"{"a":"","b":"x y"}"#)]);
}

#[test]
fn cef_undoes_the_escapes_of_its_header_and_its_values() {
    let text = r"CEF:0|Ac\|me|a\\|1=2|100|It \= stopped|10|msg=a b\=c\nd\\ act=x|y  url=/?q=1&r=2 path=C:\dir e= z=9 ";
    let header = json!({"version": "0", "vendor": "Ac|me", "product": "a\\", "device_version": "1=2", "event_id": "100",
        "name": r"It \= stopped", "severity": "10"});
    let wanted = json!({"cef": header, "msg": "a b=c\nd\\", "act": "x|y ", "url": "/?q=1&r=2", "path": r"C:\dir",
        "e": "", "z": "9"});
    assert_eq!(parsed("Cef", text), wanted);
    assert_eq!(parsed("Cef", "CEF:1|v|p|1|2|n|High")["cef"]["severity"], "High");
    let broken = ["CEF:0|v|p|1|2|n|", "CEF:0|v|p|1|2|n|a=b", "CEF:x|v|p|1|2|n|3|", "bad user CEF:0|v|p|1|2|n|3|"];
    expect("Cef", &broken.map(|text| (text, "failed")));
}

#[test]
fn key_cannot_pass_for_a_part_of_the_header() {
    let cef = fields("Cef", "CEF:0|v|p|1|2|n|3|cef=x cef.name=x cef.new=x cefs=1 a=1 a=2");
    assert!(cef.ends_with(r#""name":"n","severity":"3"},"cefs":"1","a":"1"}"#), "{cef}");
    assert!(fields("Leef", "LEEF:1.0|v|p|1|2|leef=x\tleef.new=x\ta=1").ends_with(r#""event_id":"2"},"a":"1"}"#));
}

#[test]
fn leef_splits_only_at_its_own_delimiter() {
    #[rustfmt::skip]
    let forms = [
        ("1.0", "", "\t"), ("2.0", "", "\t"), ("2.0", "|", "\t"), ("2.0", "^|", "^"), ("2.0", "x5E|", "^"),
        ("2.0", "0x09|", "\t"), ("2.0", "xa6|", "¦"), ("2.0", "¦|", "¦"), ("2.0", "||", "|"), ("2.0", "\\t|", "\t"),
    ];
    for (version, named, delimiter) in forms {
        let text = format!(r"LEEF:{version}|v\|w|p|1|id|{named}a=x b=é\{delimiter}c={delimiter}");
        let header =
            json!({"version": version, "vendor": "v|w", "product": "p", "device_version": "1", "event_id": "id"});
        assert_eq!(parsed("Leef", &text), json!({"leef": header, "a": "x b=é\\", "c": ""}), "{text}");
    }
    assert_eq!(parsed("Leef", "LEEF:2.0|v|p|1|id|a=|\tb=2")["a"], "|");
    assert_eq!(fields("Leef", "LEEF:1.0|v|p|a=b"), "failed");
}

#[test]
fn csv_reads_quoted_cells_and_skips_unnamed_columns() {
    #[rustfmt::skip]
    expect(r#"Csv(columns: ["a", "", "c.d"])"#, &[
        (r#""x,""y""","1,2",z"z,more"#, r#"{"a":"x,\"y\"","c.d":"z\"z"}"#),
        (r#" x, "1,2" , """#, r#"{"a":" x","c.d":""}"#),
        (",,", r#"{"a":"","c.d":""}"#),
        ("x,y", r#"{"a":"x"}"#),
        ("no row", "failed"),
        (r#"x,"y,z"#, "failed"),
        (r#""x"y,1,2"#, "failed"),
    ]);
    expect(r#"Csv(columns: ["a", "b"], delimiter: " ")"#, &[(r#" "x y""#, r#"{"a":"","b":"x y"}"#)]);
    assert_eq!(Input::network().filtered(r#"[(then: Parse(Csv(columns: ["c.d"])))]"#).show("x", "{.c.d}"), "x");
}

#[test]
fn regex_gives_the_named_groups_that_took_part() {
    let syntax = r#"Regex(r"(for|by) (?<user>\S+)( port (?<port>\d+))?")"#;
    expect(syntax, &[("ok for bob port 22", r#"{"user":"bob","port":"22"}"#), ("by al", r#"{"user":"al"}"#)]);
    expect(syntax, &[("nobody", "failed")]);
}

#[test]
fn structured_data_brings_back_the_fields_that_a_relay_sent() {
    let message = r#"<13>1 - h a - - [who@1 ip="a\]\"" ip="b"] {"user":{"name":"x\" y=\"z"},"n":1}"#;
    let sent = Input::network().filtered("[(then: Parse(Json))]").line(message, &Format::Rfc5424);
    let wanted = r#"{"who@1":{"ip":"a]\""},"user.name":"x\" y=\"z","n":"1"}"#;
    assert_eq!(fields_of_message("StructuredData", sent), wanted);
    assert_eq!(fields("StructuredData", "[id a=\"b\"]"), "failed");
}

#[test]
fn parsers_work_on_the_headers_that_devices_send() {
    #[rustfmt::skip]
    let headers = [
        "", "<134>", "<134>Jan  1 00:00:00 ", "<134>Jan  1 00:00:00 PA-VM ", "Jan 01 2026 00:00:00 10.0.0.1 ",
        "<134>Jan  1 00:00:00 host app: ", "<134>Jan  1 00:00:00 host app[7]:", "<134>2026-01-01T00:00:00Z host ",
        "<134>1 2026-01-01T00:00:00.520Z 192.168.1.1 ", "<134>1 2026-01-01T00:00:00Z host app - - - \u{feff}",
    ];
    let csv = r#"Csv(columns: ["", "time", "", "a"])"#;
    #[rustfmt::skip]
    let bodies = [
        ("Cef", "CEF:0|Big Corp|Fire Wall|1 b|2|a b - c|3|a=x: y b=2"), ("Cef", "CEF: 0|v|p|1|2|n|3|a=1"),
        ("Leef", "LEEF:1.0|Big Corp|p|4.0 SP1|2|a=x: y\tb=c d - e"), ("Leef", "LEEF:2.0|v|p|1|2|^|a=1^b=2"),
        ("KeyValue", r#"date=2026-01-01 time=10:11:12 devname="FG 1" a=1"#), ("KeyValue", "time=10:11: a=1"),
        (csv, "1,2026/01/01 00:00:00,0123,TRAFFIC,end"),
        ("Json", r#"@cee:{"a": "x: y"}"#), ("Json", r#"@cee: {"a": 1}"#), ("Json", r#"{"a": "x y z - w"}"#),
        ("Json", r#"{ "a" : 1 }"#),
    ];
    for (syntax, body) in bodies {
        let wanted = fields(syntax, body);
        assert!(wanted.contains(r#""a":"#), "{body}");
        for header in headers {
            assert_eq!(fields_of_message(syntax, format!("{header}{body}")), wanted, "{header}{body}");
        }
    }
    for header in ["<134>fw1 ", "<134>Jan  1 00:00:00 host ASM:", "<134>Jan  1 00:00:00 host app "] {
        assert!(fields_of_message("Cef", format!("{header}CEF:0|v|p|1|2|n|3|a=1")).ends_with(r#""a":"1"}"#));
    }
    // RFC 5424's fields, filled with the words of a text.
    assert!(fields_of_message("Cef", "<134>1 - host CEF:0|v|p|1|2|a b c - d|3|a=1").ends_with(r#""a":"1"}"#));
}

#[test]
fn parser_that_could_not_work_is_refused() {
    for (syntax, hint) in [
        (r#"Regex("(a)")"#, "no named group"),
        (r#"Csv(columns: [""])"#, "needs the name of a column"),
        (r#"Csv(columns: ["a", "", "", "a"])"#, "two columns are called \"a\""),
        (r#"Csv(columns: ["a"], delimiter: "é")"#, "one ASCII character"),
        (r#"Pairs(delimiter: "=")"#, "must differ"),
        (r#"Pairs(assign: "'")"#, "cannot separate fields"),
        (r#"Rulebase(["rule=:a", "rule=:%a:char-to%"])"#, "line 2, char-to needs a text"),
    ] {
        let error = ron_options().from_str::<Action>(&format!("Parse({syntax})")).unwrap_err().to_string();
        assert!(error.contains(hint), "{error}");
    }
}

#[test]
fn no_parser_allocates_for_a_message() {
    let input = Input::network();
    for (syntax, text) in [
        ("Json", r#"{"\u0061":[{"b":"\n"}],"a":1}"#),
        ("KeyValue", r#"a="\"" b='c' a=1"#),
        ("Cef", r"CEF:0|v\||p|1|2|n|3|a=\="),
        ("Leef", "LEEF:2.0|v|p|1|2|x5e|a=1^b=2"),
        (r#"Csv(columns: ["a", "b"])"#, r#"1,"""""#),
        (r#"Regex("(?<a>.)")"#, "x"),
        (r#"MmJsonParse(cookie: "")"#, "{'a':1,'A':2,}"),
        (r#"Rulebase(["version=2", "rule=t:%a:string% %b:json%"])"#, r#""\"" {"c":1}"#),
        ("StructuredData", r#"<13>1 - h a - - [id a="\""]"#),
    ] {
        let mut chain = FilterChain::new(&from_ron::<Vec<Filter>>(&format!("[(then: Parse({syntax}))]")));
        let (mut parser, message) = (input.parser(), Message { bytes: text.as_bytes(), truncated: false });
        let mut pass = || {
            let (_, record) = chain.apply(parser.parse(&input.envelope, message, None));
            assert!(record.fields().scope(Scope::Message).is_some());
        };
        (0..3).for_each(|_| pass());
        assert_eq!(allocation_counter::measure(pass).count_total, 0, "{syntax}");
    }
}

#[test]
fn rulebase_gives_up_after_a_stated_number_of_tries() {
    let with_rules = |count: usize| {
        let rules: String = (0..count).map(|number| format!(r#""rule=:%n{number}:word% {number}","#)).collect();
        let input = Input::network().filtered(&format!(r#"[(then: Parse(Rulebase(["version=2", {rules}])))]"#));
        input.show(format!("word {}", count - 1), "{parsed} {fields_truncated} {.n4095}{.unparsed-data}")
    };
    assert_eq!([with_rules(4096), with_rules(4097)], ["true false word", "false true word 4096"]);
}

#[test]
fn scrub_hides_addresses_in_every_format_and_keeps_the_header() {
    let scrubbed = |how: &str, text: &[u8]| {
        let input = Input::network().filtered(&format!("[(then: Scrub({how}))]"));
        input.line([b"<13>Mar 14 09:26:07 10.1.2.3 app: ", text].concat(), &Format::Raw)
    };
    let text = b"192.0.2.77:80 [2001:db8:1::7]";
    for (how, text, wanted) in [
        ("Addresses()", &text[..], "192.0.0.0:80 [2001:db8:0:0:0:0:0:0]"),
        (r#"Addresses(ipv4: (bits: 8, mode: Overwrite("x")), ipv6: (bits: 0))"#, text, "192.0.2.xx:80 [2001:db8:1::7]"),
        (r#"InvalidUtf8("?")"#, b"\xc3\xa9\xc3 \xff", "é? ?"),
        ("Unprintable('.')", b"a\t\xc3\xa9", "a..."),
    ] {
        assert_eq!(scrubbed(how, text), format!("<13>Mar 14 09:26:07 10.1.2.3 app: {wanted}"));
    }
    let last_two = |mode: &str| {
        let line = scrubbed(&format!("Addresses(ipv4: (bits: 24, mode: {mode}))"), b"192.0.2.77 192.0.2.77");
        let words: Vec<String> = line.rsplit(' ').take(2).map(str::to_owned).collect();
        assert!(words.iter().all(|word| word.starts_with("192.") && word != "192.0.2.77"), "{line}");
        words
    };
    let (random, keyed) = (last_two("Random"), last_two(r#"Keyed("0123456789abcdef")"#));
    assert!(random[0] != random[1] && random == last_two("Random"), "a replay draws the same");
    assert!(keyed[0] == keyed[1] && keyed != last_two(r#"Keyed("0123456789abcdeF")"#));
}
