//! The order in which a program's lists, emits and outputs act.

use std::collections::BTreeMap;

use ringlog_syslog::*;

use crate::support::*;

/// Each copy that was made: its outputs' names and `{.v}`. And each rule that had an outcome.
#[derive(Default)]
struct Seen {
    copies: Vec<String>,
    outcomes: Vec<(usize, Outcome)>,
}

impl Observer for Seen {
    fn emit(&mut self, record: &Record, outputs: &[u16]) {
        let names = String::from_iter(outputs.iter().map(|&output| char::from(b'a' + output as u8)));
        self.copies.push(format!("{names}={}", written(record, &template("{.v}"))));
    }

    fn acted(&mut self, rule: usize, outcome: Option<Outcome>, _: &Record) {
        self.outcomes.extend(outcome.map(|outcome| (rule, outcome)));
    }
}

/// The outputs `a` and `b` take what is emitted, and `c`, `d` and so on have `later` as their filters.
fn program(filters: &str, lists: &str, later: &[&str]) -> (Program, Entry) {
    let route = |(filters, name): (&&str, char)| Route {
        output: name.into(),
        from: None,
        select: Selector::ALL,
        filters: from_ron(filters),
        stopped_by: Vec::new(),
        is_emitted: name < 'c',
        implied_filters: 0,
    };
    let routes = ["[]", "[]"].iter().chain(later).zip('a'..).map(route).collect();
    let rules = Rules { common: Vec::new(), lists: from_ron::<BTreeMap<_, _>>(lists) };
    let mut program = Program::new(&rules, routes, Tables::default(), paris());
    let entry = program.add_input("net", &from_ron::<Vec<Filter>>(filters), 0);
    (program, entry)
}

fn run((program, entry): &mut (Program, Entry), text: &str, seed: u64) -> (String, Vec<String>) {
    let mut seen = Seen::default();
    Input::network().receive(format!("<14>app: {text}"), |_, record| program.run(*entry, record, seed, &mut seen));
    let outcomes = seen.outcomes.iter().map(|(rule, outcome)| format!("{} {outcome:?}", program.rule_names()[*rule]));
    (seen.copies.join(" "), outcomes.collect())
}

#[test]
fn emit_gives_the_record_as_it_stands_and_unchanged_copies_are_shared() {
    let filters =
        r#"[(then: Put("v", "1")), (then: Emit("b")), (then: Emit("a")), (then: Put("v", "2")), (then: Emit("b"))]"#;
    let later =
        ["[]", r#"[(then: Put("v", "3"))]"#, r#"[(then: Put("v", "4")), (then: Drop)]"#, "[(then: Stop)]", "[]"];
    let (copies, outcomes) = run(&mut program(filters, "{}", &later), "", 0);
    assert_eq!((&*copies, outcomes), ("ba=1 bc=2 d=3 f=2", vec!["outputs.e.2 Dropped".to_owned()]));
}

#[test]
fn a_verdict_in_a_called_list_binds_the_caller_unless_it_is_forked() {
    let lists = r#"{"x": [(then: Put("v", "in")), (then: Emit("a")), (then: Stop)]}"#;
    let copies = |filters| run(&mut program(filters, lists, &["[]"]), "", 0).0;
    assert_eq!(copies(r#"[(then: Call("x")), (then: Emit("b"))]"#), "a=in");
    assert_eq!(copies(r#"[(then: Fork([(then: CallNamed(Text("X")))])), (then: Emit("b"))]"#), "a=in bc=");
    assert_eq!(copies(r#"[(then: Do([(then: Keep)])), (then: Emit("b"))]"#), "c=");
}

#[test]
fn first_takes_one_branch_even_if_that_changes_nothing() {
    let filters = r#"[(then: First([
        (when: Contains(Msg, "one"), then: Emit("a")), (when: Contains(Msg, "two"), then: Emit("b")),
        (when: Contains(Msg, "six"), then: Emit("b")), (when: Suffix(Msg, "!"), then: Redact("absent")), (then: Drop),
    ]))]"#;
    let mut program = program(filters, "{}", &["[]"]);
    assert_eq!(["one two", "two", "!", "ten"].map(|text| run(&mut program, text, 0).0), ["ac=", "bc=", "c=", ""]);
    assert_eq!(run(&mut program, "", 0).1, ["inputs.net.1.5 Dropped"]);
}

#[test]
fn loops_and_calls_end_at_their_limits() {
    let each = |inner: &str| format!(r#"[(then: ForEach("v", Field(Named("l")), {inner}))]"#);
    let parsing = |filters: String| filters.replacen('[', "[(then: Parse(Json)), ", 1);
    let mut once = program(&parsing(each(r#"[(then: Emit("a"))]"#)), "{}", &["[]"]);
    assert_eq!(run(&mut once, r#"{"l":[1,"x"]}"#, 0).0, "a=1 a=x c=");
    assert_eq!(run(&mut once, r#"{"l":{"k":2}}"#, 0).0, r#"a={"key":"k","value":2} c="#);

    assert_eq!(run(&mut once, &format!(r#"{{"l":[1,"{}",2]}}"#, "x".repeat(33_000)), 0).0, "a=1 a=2 c=");

    let mut cubed = program(
        &format!(r#"{}, (then: Emit("b"))]"#, parsing(each(&each(&each("[]")))).strip_suffix(']').unwrap()),
        "{}",
        &["[]"],
    );
    let (copies, outcomes) = run(&mut cubed, &format!(r#"{{"l":[{}1]}}"#, "1,".repeat(200)), 0);
    assert_eq!((&*copies, &*outcomes[0]), ("bc=", "inputs.net.2.1.1 Limited"));

    let lists = r#"{"x": [(then: CallNamed(Text("x"))), (then: CallNamed(Text("x")))]}"#;
    let (copies, outcomes) = run(&mut program(r#"[(then: Call("x"))]"#, lists, &["[]"]), "", 0);
    assert_eq!((&*copies, &*outcomes[0]), ("c=", "rules.x.1 Limited"));
}

#[test]
fn sample_keeps_its_share_of_equal_messages_and_the_same_ones_again() {
    let kept = || {
        let mut program = program("[(then: Sample(10))]", "{}", &["[]"]);
        Vec::from_iter((0..2000).filter(|&seed| !run(&mut program, "same", seed).0.is_empty()))
    };
    assert!((160..240).contains(&kept().len()), "{}", kept().len());
    assert_eq!(kept(), kept());
}

#[test]
fn only_globals_outlast_a_record() {
    let filters =
        r#"[(then: Put("$$g", "{.$$g}g")), (then: Put("$l", "{.$l}l")), (then: Put("v", "{.v}{.$$g}{.$l}"))]"#;
    let mut program = program(filters, "{}", &["[]"]);
    assert_eq!([0, 1].map(|seed| run(&mut program, "", seed).0), ["c=gl", "c=ggl"]);
}
