//! Expressions as RON writes them. The generated programs in tests/compat compare their rules with rsyslog's.

use proptest::prelude::*;
use ringlog_syslog::*;

use crate::support::*;

const HEADER: &str = "<13>1 - host app - - - ";

fn assigned(expression: &str, text: &str) -> String {
    let filters = format!(r#"[(then: Parse(Json)), (then: Assign("$v", {expression}))]"#);
    Input::network().filtered(&filters).show(format!("{HEADER}{text}"), "{.$v}")
}

fn applied(function: &str, texts: &[&str]) -> String {
    let values = Vec::from_iter(texts.iter().map(|text| format!("Text({text:?})")));
    assigned(&format!("Apply({function}, [{}])", values.join(", ")), "")
}

#[test]
fn what_rsyslog_gets_wrong_has_the_plain_answer() {
    let (one, two) = (r#"Field(Named("a"))"#, r#"Field(Named("b"))"#);
    assert_eq!(assigned(&format!("Apply(Equals, [{one}, {two}])"), r#"{"a":7,"b":7}"#), "1");
    assert_eq!(assigned(&format!("Apply(Member, [{one}, Number(9)])"), r#"{"a":[0,1,2,3,4,5,6,7,8,"x"]}"#), "x");
    assert_eq!(applied("Greater", &["3232235777", "167772161"]), "1");
    assert_eq!(applied("Replace", &["aab", "ab", "-"]), "a-");
    assert_eq!(applied("Replace", &["abc", "", "-"]), "abc");
    assert_eq!(applied("Substring", &["abc", "-1", "2"]), "");
    assert_eq!(applied("Divide", &["-9223372036854775808", "-1"]), "-9223372036854775808");
    assert_eq!(applied("FormatTime", &["999999999999", "date-rfc3339"]), "999999999999");
}

#[test]
fn functions_of_later_rsyslogs_follow_their_manual() {
    assert_eq!(applied("Split", &["a::b::", "::"]), r#"["a","b",""]"#);
    assert_eq!(assigned(r#"Apply(Append, [Field(Named("a")), Number(2)])"#, r#"{"a":[1]}"#), "[1,2]");
    assert_eq!(
        assigned(r#"Apply(Append, [Field(Named("")), Text("b"), Text("x")])"#, r#"{"a":1}"#),
        r#"{"a":1,"b":"x"}"#
    );
    assert_eq!([" Off ", "0", "", "nope"].map(|text| applied("IsOn", &[text])), ["0", "0", "0", "1"]);
    assert_eq!(
        ["10.1.2.3", "11.0.0.1", "::1", "x"].map(|it| applied("InRange", &[it, "10.0.0.0/8"])),
        ["1", "0", "0", "0"]
    );
    assert_eq!(applied("Upper", &["naïve"]), "NAïVE");
    assert_eq!(applied("Suffix", &["a.log", ".txt", ".log"]), "1");
}

#[test]
fn a_bsd_time_gets_its_year_from_the_time_of_receipt() {
    let seconds = |time: &str| (micros(time) / 1_000_000).to_string();
    assert_eq!(applied("ParseTime", &["Apr  1 00:00:00"]), seconds("2026-04-01T00:00:00Z"));
    assert_eq!(applied("ParseTime", &["Oct  5 01:10:11"]), seconds("2025-10-05T01:10:11Z"));
}

#[test]
fn a_sender_cannot_make_a_text_outgrow_its_limit() {
    let squared = |inner: &str| format!(r#"Apply(Replace, [{inner}, Text("a"), Field(Msg)])"#);
    let (huge, text) = (squared(&squared(&squared("Field(Msg)"))), "a".repeat(5000));
    let limit = 65_536 + 4 * (HEADER.len() + text.len());
    for expression in [huge.clone(), format!("Apply(Join, [{huge}, {huge}])")] {
        assert_eq!(assigned(&format!("Apply(Length, [{expression}])"), &text), limit.to_string());
        assert_eq!(assigned(&expression, &text), "");
    }
}

#[test]
fn a_wrong_number_of_values_and_deep_nesting_are_refused() {
    let refusal = |text: &str| ron_options().from_str::<Condition>(&format!("Is({text})")).unwrap_err().to_string();
    assert!(refusal("Apply(Substring, [Number(1)])").contains("Substring has 1 values; give it at least 3"));
    let deep = (0..24).fold(Expression::Number(1), |inner, _| Expression::Apply(Function::Length, vec![inner]));
    assert!(deep.check().unwrap_err().to_string().contains("nests more than 24 deep"));
    assert_eq!(Expression::Apply(Function::Join, vec![Expression::Number(1); 1000]).check(), Ok(()));
}

const FUNCTIONS: &str = "Add Subtract Multiply Divide Remainder Equals Differs Less AtMost Greater AtLeast OneOf Contains \
    Prefix Suffix Matches(\"a+\") InRange IsOn Join Length Lower Upper TrimStart TrimEnd Substring Part Replace Wrap \
    Extract(\"(a)|b*\") Hex Ipv4Text Ipv4Number Hash32 Hash64 Random FormatTime ParseTime ParseLocalTime IsTime ParseJson \
    Member MemberIgnoringCase Split Append Lookup(\"none\") LastError";

/// Applies every function to the fields `a` to `d`, in each turn of a loop.
fn every_function() -> Vec<Filter> {
    let assignment = |name| {
        let function: Function = from_ron(name);
        let fields = ["a", "b", "c", "d"].map(|name| Expression::Field(Field::Named(name.parse().unwrap())));
        let values = fields.into_iter().take(*function.arity().end()).collect();
        Filter { when: None, then: Action::Assign("$v".parse().unwrap(), Expression::Apply(function, values)) }
    };
    let all = Expression::Field(Field::Named(FieldPath::all()));
    let each = Action::ForEach("$i".parse().unwrap(), all, FUNCTIONS.split(' ').map(assignment).collect());
    [Action::Parse(Syntax::Json), each].map(|then| Filter { when: None, then }).into()
}

#[test]
fn no_function_or_loop_allocates_for_a_message() {
    let (input, mut chain) = (Input::network(), FilterChain::new(&every_function()));
    let mut parser = input.parser();
    let texts = [
        r#"{"a":"a b a","b":" ","c":1,"d":0}"#,
        r#"{"a":[1,{"x":2}],"b":1}"#,
        r#"{"a":"{\"x\":[1]}","b":0,"c":0}"#,
        r#"{"a":1772615702,"b":"date-rfc3339"}"#,
        r#"{"a":"Mar  4 09:15:02"}"#,
    ];
    let messages = texts.map(|text| format!("{HEADER}{text}"));
    let mut pass = || {
        for message in &messages {
            chain.apply(parser.parse(&input.envelope, Message { bytes: message.as_bytes(), truncated: false }, None));
        }
    };
    (0..4).for_each(|_| pass());
    assert_eq!(allocation_counter::measure(pass).count_total, 0);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_value_makes_a_function_panic(
        values in prop::array::uniform4(prop_oneof![
            r#"-?(0|1|2|255|9223372036854775807|9223372036854775808|1e300|0\.5)|null|true|\[\]|\[1,null\]|\{"a":\{\}\}"#,
            r#""(|a|é|-|date-rfc3164|[0-9]{0,22}|[0-9.]{0,9}|[0-9]{1,4}-12-31T23:59:60[-+Z.:0-9]{1,6}|Dec 31 [0-9: ]{8,13})""#,
        ]),
        received: i64,
    ) {
        let mut input = Input { filters: every_function(), ..Input::network() };
        input.envelope.received = received;
        let [a, b, c, d] = values;
        let shown = input.show(format!(r#"{HEADER}{{"a":{a},"b":{b},"c":{c},"d":{d}}}"#), "{.$v}");
        prop_assert!(shown == "0" || shown == "1", "{shown}");
    }
}
