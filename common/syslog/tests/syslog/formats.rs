use proptest::prelude::*;
use ringlog_syslog::*;
use serde_json::json;

use crate::support::*;

const MESSAGE: &str = r#"<38>1 2026-03-04T09:15:02.123456+01:00 host sshd 812 ID1 [x@1 a="b\"c"] Text here"#;

#[test]
fn standard_formats_write_their_documented_lines() {
    let line = |format| Input::network().line(MESSAGE, &format);
    assert_eq!(line(Format::Traditional), "Mar  4 09:15:02 host sshd[812]: Text here");
    assert_eq!(line(Format::Rfc3339), "2026-03-04T09:15:02.123456+01:00 host sshd[812]: Text here");
    assert_eq!(line(Format::Rfc3164), "<38>Mar  4 09:15:02 host sshd[812]: Text here");
    assert_eq!([line(Format::Rfc5424), line(Format::Raw)], [MESSAGE; 2]);
}

#[test]
fn json_has_every_key_and_null_for_what_is_absent() {
    let wanted = json!({
        "time": "2026-03-14T09:30:00.123456+01:00", "received": "2026-03-14T09:30:00.123456+01:00", "pri": 13,
        "facility": "user", "severity": "notice", "host": "box.example.org", "app": null, "pid": null, "msgid": null,
        "sd": null, "msg": "text", "truncated": false, "input": "local", "peer": null,
        "sender": {"pid": 77, "uid": 1000, "gid": 100},
    });
    assert_eq!(Input::local().json("text"), wanted);
}

#[test]
fn json_follows_the_envelope_from_record_to_record() {
    let (input, mut formatter) = (Input::network(), Formatter::new(&Format::Json, paris()));
    for (peer, tenant) in [("192.0.2.1", "a"), ("192.0.2.1", "b"), ("::ffff:192.0.2.2", "b")] {
        let (envelope, mut out) = (Envelope { peer: peer.parse().ok(), tenant, ..input.envelope }, Vec::new());
        formatter.write(&input.parser().parse(&envelope, Message { bytes: b"x", truncated: true }, None), &mut out);
        let got: serde_json::Value = serde_json::from_slice(&out).unwrap();
        assert_eq!(got["peer"], peer.trim_start_matches("::ffff:"));
        assert_eq!((&got["tenant"], &got["truncated"]), (&json!(tenant), &json!(true)));
    }
}

#[test]
fn rfc3339_lines_never_have_z() {
    let line = Input::network().line("<13>1 2026-03-04T09:15:02Z h a - - - x", &Format::Rfc3339);
    assert_eq!(line, "2026-03-04T09:15:02+00:00 h a: x");
}

#[test]
fn internal_facilities_go_on_the_wire_as_standard_ones() {
    for (facility, wanted) in [("extra9", "14 extra9"), ("mark", "46 mark")] {
        let input = Input::network().filtered(&format!("[(then: Facility({facility:?}))]"));
        assert_eq!(input.show("<134>x", "{pri} {facility}"), wanted);
    }
}

#[test]
fn rfc5424_header_fields_cannot_shift_or_overflow() {
    let input =
        Input::network().filtered(&format!(r#"[(then: Set(Host, "a b\né")), (then: Set(App, "{:x<60}"))]"#, ""));
    let wanted = format!("<13>1 2026-03-14T09:26:07+01:00 a_b___ {:x<48} - - - x", "");
    assert_eq!(input.line("<13>Mar 14 09:26:07 h a: x", &Format::Rfc5424), wanted);
}

#[test]
fn template_options_apply_from_left_to_right() {
    for (source, wanted) in [
        ("{{{host:upper}}} }\n", "{HOST} }"),
        ("{msg:2..4}|{msg:6..}|{msg:..2,lower}|{msg:50..}|{msg:lower,2..2}", "ext|here|te||e"),
        ("{msg:part=2}|{time:part=3/58,..2}|{msg:part=9}", "here|02|"),
        ("{sd[x@1 a]}|{sd[x@1 a]:json}|{sd[x@1 a]:csv}|{sd[x@1 z]:nil}", r#"b"c|b\"c|"b""c"|-"#),
        ("{pri} {pri_text} {facility_code} {severity_code}", "38 auth.info 4 6"),
        ("{time:rfc3164}|{time:unix}|{time:utc,hour}|{time:mysql}", "Mar  4 09:15:02|1772612102|08|20260304091502"),
        ("{time:pgsql}|{time:subseconds}|{time:offset}", "2026-03-04 09:15:02|123456|+01:00"),
        ("{date} {year}/{month}/{day} {hour}:{minute}:{second}", "2026-03-14 2026/03/14 09:30:00"),
        ("{tag}{msg:sp-if-no-1st-sp}{msg}", "sshd[812] Text here"),
    ] {
        assert_eq!(Input::network().show(MESSAGE, source), wanted);
    }
    let odd = "{msg:secpath_replace}|{msg:secpath_drop}|{msg:space_cc,compress_space}|{msg:drop_cc}|{msg:escape_tab}";
    assert_eq!(Input::network().show("a/\t b", odd), "a_\t b|a\t b|a/ b|a/ b|a/#011 b");
    assert_eq!(Input::network().show("..", "{msg:secpath_replace} {app:secpath_drop}"), "_. _");
}

#[test]
fn pieces_of_a_value_have_fallbacks() {
    for (source, wanted) in [
        ("{msg:-3..}|{msg:2..-2}|{msg:-99..-98}|{msg:..2,pad=4}|{app:pad=4}|", "d's|=1 b=22  {c} d'|a|a=  ||"),
        ("{msg:part=3}|{msg:part=3/32+}|{msg:part=9,else='x',upper}|{msg:part=9,stop='x',upper}", "|{c}|X|x"),
        ("{msg:upper,part=9,stop='x',upper}|{msg:regex='z',else=whole,..3}", "x|a=1"),
        (r"{msg:regex='(\w)=(\d{1,2})',group=2,nth=2}|{msg:regex='b|b=|b=2'}|{msg:regex='[,}] d''s'}", "22|b=2|} d's"),
        ("{app:default='a, b',prefix='}:'}{app:prefix='x'}|{'it''s':upper}", "}:a, b|IT'S"),
        ("{severity:map='err'='E',map='notice'='err',map='info'='I'}|{facility:map='a'='b'}", "err|user"),
    ] {
        assert_eq!(Input::network().with(|it| it.unparsed = true).show("a=1 b=22  {c} d's", source), wanted);
    }
}

#[test]
fn named_fields_take_every_option_and_keep_their_type_as_json() {
    let input = Input::network().filtered("[(then: Parse(Json))]");
    let message = r#"<14>1 - h a - - - {"user":{"name":"a/\"b\n","id":7},"l":[null,[]],"a:b}":"x","e":"","n":"1e3"}"#;
    for (source, wanted) in [
        (r"{.user.name}|{.user.name:json,upper}|{.a\:b\}:upper}|{.gone:nil}", r#"a/"b#012|A/\"B\N|X|-"#),
        ("{.user}|{.l}", r#"{"name":"a/\"b\n","id":7}|[null,[]]"#),
        ("{.user:spaced}|{.l:spaced}", r#"{ "name": "a\/\"b\n", "id": 7 }|[ null, [ ] ]"#),
        ("{.user.name:json_value} {.user.id:json_value} {.e:json_value} {.gone:json_value}", r#""a/\"b\n" 7 "" null"#),
        ("{pri:json_value} {local:json_value} {pid:json_value} {year:json_value}", r#"14 false null "2026""#),
        ("{{{.e:quote,comma}{.n:quote_unless_number,comma}{.n:quote_unless_digits,comma}}}", r#"{1e3, "1e3"}"#),
    ] {
        assert_eq!(input.show(message, source), wanted);
    }
    let field = Field::Named(FieldPath::new(Scope::Message, ["a:b}"], false).unwrap());
    assert_eq!(input.show(message, &format!("{{{}}}", field.placeholder())), "x");
    let (path, mut out) = ("/log/{.user.name}/{.user.name:regex='/.'}".parse::<PathTemplate>().unwrap(), Vec::new());
    input.receive(message, |_, record| path.render(record, &paris(), &mut out));
    assert_eq!(out, br#"/log/a_"b_/_""#);
    assert!(path.could_render(&out));
}

#[test]
fn faulty_options_are_refused_with_the_cause() {
    for (source, cause) in [
        ("{msg:regex='(a'}", "is not valid"),
        ("{msg:regex='a}", "never closed"),
        ("{msg:regex=a}", "must be in single quotes"),
        ("{msg:regex='a',nth=101}", "from 1 to 100"),
        ("{msg:upper,group=1}", "must follow a regex"),
        ("{msg:part=-1}", "count from 1"),
        ("{msg:pad=99999}", "from 1 to 4096"),
        ("{.a:upper,json_value}", "put it first"),
        (&format!("{{msg:{}}}", "csv,".repeat(33)), "at most 32 options"),
        (&"{msg}".repeat(513), "at most 512 fields"),
    ] {
        let refusal = source.parse::<Template>().unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_templates_regex_is_not_compiled_when_it_is_decoded_without_checks() {
    let decoded: Template = without_checks(|| from_ron(r#""{msg:regex='(a'}""#));
    assert_eq!(decoded.to_string(), "{msg:regex='(a'}");
}

#[test]
fn rsyslogs_built_in_templates_are_known_by_name() {
    let line = |name| {
        Input::network()
            .line("<22>Mar 14 09:26:07 h a/b[1]: x", &Format::Template(Template::rsyslog_builtin(name).unwrap()))
    };
    assert_eq!(line("RSYSLOG_FileFormat"), "2026-03-14T09:26:07+01:00 h a/b[1]: x");
    assert_eq!(line("RSYSLOG_TraditionalForwardFormat"), "<22>Mar 14 09:26:07 h a/b[1]: x");
    assert_eq!(line("rsyslog_syslogprotocol23format"), "<22>1 2026-03-14T09:26:07+01:00 h a 1 - -  x");
    assert_eq!(Template::rsyslog_builtin("RSYSLOG_Other"), None);
}

#[test]
fn terminal_gets_no_control_and_no_invalid_byte() {
    let mut out = Vec::new();
    terminal_safe(b"\x1b[2J\t\x7f\x9b\xc2\x9b caf\xc3\xa9\r\n", &mut out);
    assert_eq!(String::from_utf8(out).unwrap(), "#033[2J #177#233#302#233 café#015#012");
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn only_a_json_number_goes_without_quotes(text in "[-+01.eE]{1,6}") {
        let shown = Input::network().with(|it| it.unparsed = true).show(&text, "{msg:quote_unless_number}");
        let is_number = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        prop_assert_eq!(shown, if is_number { text } else { format!("\"{text}\"") });
    }

    #[test]
    fn any_template_is_refused_or_gives_one_line(
        source in r"\{(msg|\.a\\?|time|'é'|sd\[a b\]):(([-é:',=/+}{\\]|\.\.|[0-9]|part=|regex='.'|else='x'|map=|pad=|json_value|csv|week),?){0,5}\}",
    ) {
        if source.parse::<Template>().is_ok() {
            prop_assert!(!Input::network().show("<13>a: é\nb c", &source).contains('\n'));
        }
    }

    /// The scans work in blocks, so a byte must be found at every place in text of every length.
    #[test]
    fn special_byte_is_escaped_wherever_it_stands(before in 0..150usize, special: [u8; 3], after in 0..150usize) {
        let text = [&vec![b'a'; before][..], &special, &vec![b'z'; after]].concat();
        let input = Input::network().with(|settings| settings.unparsed = true);
        let lossy = String::from_utf8_lossy(&text);
        let escape = |c: char| if c.is_ascii_control() && c != '\t' { format!("#{:03o}", c as u8) } else { c.into() };
        prop_assert_eq!(input.line(&text, &Format::Raw), lossy.chars().map(escape).collect::<String>());
        prop_assert_eq!(&input.json(&text)["msg"], &json!(lossy));
    }
}
