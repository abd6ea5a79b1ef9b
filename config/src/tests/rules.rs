//! Named lists, calls and emits.

use super::{plan, refusal};

fn config(filters: &str, rules: &str, output: &str) -> String {
    format!(
        r#"(inputs: {{"a": Udp(listen: "127.0.0.1:1", filters: [{filters}]), "b": Tcp(listen: "127.0.0.1:1")}},
            rules: {{{rules}}}, outputs: {{"o": ({output} to: File(path: "/o")), "rest": (to: File(path: "/rest"))}})"#
    )
}

#[test]
fn an_emitted_output_is_joined_only_to_what_can_reach_it() {
    let rules = r#""x": [(when: Select("mail.debug"), then: Stop), (when: Select("*.err"), then: Emit("o"))]"#;
    let reached = |filters| plan(&config(filters, rules, "")).outputs.remove(0);
    let output = reached(r#"(when: Not(Select("cron.*")), then: Call("x"))"#);
    assert!(output.is_emitted && output.rule.from == Some(vec!["a".to_owned()]));
    assert_eq!(output.rule.select, "*.err;mail,cron.none".parse().unwrap());
    let output = reached(r#"(when: Select("cron.info"), then: Do([(then: Facility("news")), (then: Call("x"))]))"#);
    assert!(output.rule.select.matches(ringlog_syslog::Priority::from_code(59).unwrap()));
    let warnings = plan(&config("", rules, "")).warnings;
    assert_eq!(warnings, [r#"output "o" gets nothing: no message reaches its action"#]);
}

#[test]
fn a_name_that_leads_nowhere_or_in_a_circle_is_refused() {
    let deep = format!("{}(then: Drop){}", "(then: Do([".repeat(9), "]))".repeat(9));
    for (filters, rules, output, expected) in [
        (r#"(then: Call("nope"))"#, r#""note": []"#, "", r#"no list "nope""#),
        (r#"(then: Do([(then: Emit("p"))]))"#, "", "", r#"no output "p""#),
        ("", r#""x": [(then: Call("y"))], "y": [(then: Call("x"))]"#, "", "the calls form a loop"),
        ("", r#""x": [(then: Emit("rest"))]"#, r#"filters: [(then: Call("x"))],"#, "an output's filters cannot Emit"),
        (&deep, "", "", "nest more than 8 deep"),
        (r#"(then: Put("a..b", ""))"#, "", "", "has an empty name"),
        (r#"(then: Set(Named("a"), ""))"#, "", "", r#"Put("a""#),
        (r#"(then: ParseTime(Msg, "YYYY-MM-DD"))"#, "", "", "no format for a date and time"),
        (r#"(then: TimeFrom("when"))"#, "", "", r#"write Named("when")"#),
        (r#"(then: Remove(Named("a")))"#, "", "", "without Named"),
        ("(then: Sample(0))", "", "", "would keep nothing"),
    ] {
        let refusal = refusal(&config(filters, rules, output));
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn a_refused_list_or_output_causes_no_error_where_it_is_named() {
    let filters = r#"(then: Call("x")), (then: Emit("o"))"#;
    for (rules, output) in [(r#""x": [(then: Dorp)]"#, ""), (r#""x": []"#, "pol: 1,"), (r#""x": []"#, "workers: 0,")] {
        let refusal = refusal(&config(filters, rules, output));
        assert_eq!(refusal.lines().count(), 1, "{refusal}");
    }
}

#[test]
fn the_deepest_program_passes_through_json_and_ron() {
    let depth = ringlog_syslog::MAX_CONDITION_DEPTH - 1;
    let condition = format!(r#"{}OneOf(Sd("a", "b"), ["x"]){}"#, "All([".repeat(depth), "])".repeat(depth));
    let opening = r#"(then: Keep), (then: ForEach("v", Text(""), ["#.repeat(ringlog_syslog::MAX_BLOCK_DEPTH);
    let filters = format!("{opening}(when: {condition}, then: Drop){}", "]))".repeat(ringlog_syslog::MAX_BLOCK_DEPTH));
    let text = config(&filters, &format!(r#""x": [{filters}]"#), &format!("filters: [{filters}],"));
    let planned = plan(&text);
    // Messages between processes put some levels around a plan.
    let wrapped = format!("{}{}{}", "[".repeat(8), serde_json::to_string(&planned).unwrap(), "]".repeat(8));
    let decoded =
        serde_json::from_str::<serde_json::Value>(&wrapped).unwrap().pointer_mut(&"/0".repeat(8)).unwrap().take();
    assert_eq!(serde_json::from_value::<crate::Plan>(decoded).unwrap(), planned);
    let printed = crate::Opener::default().read_printed(&text).unwrap().config.to_ron();
    assert_eq!(plan(&printed), planned);
    assert!(printed.lines().all(|line| line.matches("then:").count() <= 2), "{printed}");
}
