//! Named fields and the rule program, as a running daemon applies them.

use serde_json::json;

use crate::harness::{Collector, Daemon, Sender};

const PAGE: &str = include_str!("../../docs/fields.md");

fn first_block(language: &str) -> &'static str {
    PAGE.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_manuals_collector_parses_enriches_and_routes_four_kinds_of_line() {
    assert!(first_block("ron").lines().count() < 30);
    let config = first_block("ron").replace("/etc/ringlogd", "$DIR").replace("/var/log", "$DIR");
    let config =
        config.replace("0.0.0.0:514", "127.0.0.1:$PORT_in").replace("siem.example.org:514", "127.0.0.1:$PORT_siem");
    let mut daemon = Daemon::prepare(&config);
    daemon.write("sites.csv", first_block("text"));
    let siem = Collector::tcp(daemon.port("siem"));
    daemon.launch();
    let mut sender = Sender::udp(daemon.port("in"));
    let pan = "1,2026/03/04 09:15:02,0123,TRAFFIC,drop,2561,2026/03/04 09:15:02,10.2.0.5,198.51.100.7,0.0.0.0,0.0.0.0,\
        \"web, all\",,,ssl,vsys1,trust,untrust,ethernet1/1,,default,2026/03/04 09:15:02,0,1,50123,443,0,0,0x0,tcp,drop,66,66,0";
    for line in [
        r#"<189>date=2026-03-04 time=09:15:02 devname="fg1" eventtime=1772615702000000000 msg="a \" srcip=10.2.0.1" srcip=10.1.0.9 action="deny""#,
        r#"<189>date=2026-03-04 time=09:15:03 devname="fg1" srcip=10.1.0.10 action="accept""#,
        &format!("<14>Mar  4 09:15:02 pa1 {pan}"),
        r"<14>Mar  4 09:15:02 ids CEF:0|Vendor|IDS|1.0|100|Port scan|7|src=10.1.2.3 msg=saw act\=allowed here act=blocked",
        "<38>Mar  4 09:15:02 web sshd[7]: Failed password for invalid user x from 10.1.0.1 port 1 from 192.0.2.4 port 22 ssh2",
    ] {
        sender.send_raw(line);
    }
    let denied = siem.wait_for_lines(4).into_iter().map(|line| serde_json::from_str(&line).unwrap());
    let denied: Vec<serde_json::Value> = denied.collect();
    let told = |record: &serde_json::Value| json!([record["fields"]["src"], record["fields"]["site"]["owner"]]);
    let expected = json!([["10.1.0.9", "ops"], ["10.2.0.5", "lab"], ["10.1.2.3", "ops"], ["192.0.2.4", null]]);
    assert_eq!(json!(Vec::from_iter(denied.iter().map(told))), expected);
    let time: jiff::Timestamp = denied[0]["time"].as_str().unwrap().parse().unwrap();
    assert_eq!((time.as_second(), &denied[1]["fields"]["rule"]), (1_772_615_702, &json!("web, all")));
    assert_eq!(denied[2]["fields"]["msg"], "saw act=allowed here");
    for (site, lines) in [("paris", 3), ("oslo", 1), ("_", 1)] {
        assert_eq!(daemon.wait_for_lines(&format!("sites/{site}.log"), lines).len(), lines);
    }
}

const COUNTED: &str = r#"(
    rules: {"json": [(then: Parse(Json)), (when: Greater(Named("n"), 5), then: Drop)]},
    inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in", filters: [(when: Equals(Msg, "x"), then: Stop), (then: Call("json"))])},
    outputs: {"out": (
        from: ["in"],
        when: Exists(Named("n")),
        filters: [(then: Do([(then: Convert("n", Integer))]))],
        to: File(path: "$DIR/logs/{.to}"),
        format: Template("{.}"),
    )},
)"#;

#[test]
fn each_rules_drops_and_failures_are_counted_until_it_changes() {
    let daemon = Daemon::start(COUNTED);
    let wide = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(2000));
    let texts =
        ["x", "no json", r#"{"n":6}"#, r#"{"n":7}"#, &wide, r#"{"n":"two","to":"../up"}"#, r#"{"n":"2","to":"a"}"#];
    Sender::tcp(daemon.port("in")).send_raw(texts.map(|text| format!("<14>app: {text}\n")).concat());
    assert_eq!(daemon.wait_for_lines("logs/a", 1), [r#"{"n":2,"to":"a"}"#]);
    assert_eq!(daemon.wait_for_lines("logs/_._up", 1), [r#"{"n":"two","to":"../up"}"#]);
    let counts =
        |dropped: u64, failed: u64, limited: u64| json!({"dropped": dropped, "failed": failed, "limited": limited});
    let mut expected = json!({
        "inputs.in.1": counts(1, 0, 0),
        "outputs.out.1.1": counts(0, 1, 0),
        "rules.json.1": counts(0, 1, 1),
        "rules.json.2": counts(2, 0, 0),
    });
    assert_eq!(daemon.status().json["rules"], expected);
    assert!(daemon.ctl(&["metrics"]).success().contains("ringlogd_rule_dropped_total{rule=\"rules.json.2\"} 2\n"));
    assert!(daemon.ctl(&["status"]).success().lines().any(|line| line.split_whitespace().eq([
        "rules.json.1",
        "0",
        "1",
        "1"
    ])));

    daemon.set_config(&COUNTED.replace(", 5)", ", 50)"));
    daemon.ctl(&["reload"]).success();
    expected.as_object_mut().unwrap().remove("rules.json.2");
    assert_eq!(daemon.status().json["rules"], expected);
}

#[test]
fn route_shows_each_step_and_what_it_changes() {
    let daemon = Daemon::prepare(COUNTED);
    let message = r#"<14>app: {"n":"2","to":"a"}"#;
    let text = daemon.ctl(&["route", "--config", daemon.config_path.to_str().unwrap(), message]).success();
    let expected = r#"
Input filters: 1 of 2 fire
  filter 2: (then:Call("json"))
  rules.json.1: (then:Parse(Json))
    .n = "2"
    .to = "a"

Outputs that get it:
  out -> $DIR/logs/a
    filter 2: (then:Do([…]))
    filter 2.1: (then:Convert("n",Integer))
      .n = 2
    {"n":2,"to":"a"}
"#;
    assert!(text.ends_with(&daemon.expand(expected)), "{text}");
}

#[test]
fn the_largest_record_with_the_largest_fields_fits_the_smallest_ring_in_every_model() {
    for model in 1..=6 {
        let mut daemon = Daemon::start(&format!(
            r#"(model: {model}, defaults: (ring_size: 256),
                inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in", filters: [(then: Parse(KeyValue))])}},
                outputs: {{"out": (from: ["in"], to: File(path: "$DIR/out"), format: Template("{{.k}}"))}})"#
        ));
        let values = [31_000, 64_500, 64_500, 1].map(|length| "v".repeat(length));
        Sender::tcp(daemon.port("in")).send_raw(values.each_ref().map(|value| format!("<14>a: k={value}\n")).concat());
        assert!(daemon.wait_for_lines("out", 4) == values, "model {model}");
        daemon.stop();
    }
}

#[test]
fn a_spool_holds_no_redacted_field() {
    let mut daemon = Daemon::start(
        r#"(inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in", filters: [(then: Parse(KeyValue))])},
            outputs: {"far": (
                from: ["in"],
                filters: [(then: Redact(r"pin=\S+")), (then: MaskCards)],
                to: Tcp(address: "127.0.0.1:$PORT_far"),
                format: Template("{.}"),
            )})"#,
    );
    Sender::tcp(daemon.port("in")).send_raw("<14>shop: pin=hunter2 card=4111111111111111\n".repeat(20_000));
    daemon.expect_counters("far", [0, 20_000, 0]);
    daemon.stop();
    let stored = daemon.files_in("state").into_iter().flat_map(|file| std::fs::read(file).unwrap());
    let stored = String::from_utf8_lossy(&Vec::from_iter(stored)).into_owned();
    assert!(stored.contains("shop") && !stored.contains("hunter2") && !stored.contains("41111111"));
    let far = Collector::tcp(daemon.port("far"));
    daemon.launch();
    assert!(far.wait_for_lines(20_000).iter().all(|line| line == r#"{"pin":"[REDACTED]","card":"************1111"}"#));
}
