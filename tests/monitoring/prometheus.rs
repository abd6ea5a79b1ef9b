//! The metrics and the alert rules, under Debian's Prometheus.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::{get, with_relay};
use crate::harness::http_client::try_get;
use crate::harness::relaying::{send_through, sender};
use crate::harness::{Daemon, Peer, Process, find_program, run, skip, wait_for, workspace_root};

const RULES: &str = "config/examples/prometheus-alerts.yml";

/// None once the test has been skipped.
fn program(name: &str) -> Option<PathBuf> {
    let unpacked = Peer::unpacked_root().join("prometheus/usr/bin").join(name);
    let found = Some(unpacked).filter(|path| path.exists()).or_else(|| find_program(name));
    (!skip::unless(found.is_some(), name)).then_some(found?)
}

#[test]
fn each_rule_passes_promtool_and_its_case() {
    let Some(promtool) = program("promtool") else { return };
    let (rules, cases) = (workspace_root().join(RULES), workspace_root().join("tests/monitoring/alert-cases.yml"));
    run(Command::new(&promtool).args(["check", "rules", "--lint-fatal"]).arg(&rules)).success();
    run(Command::new(&promtool).args(["test", "rules"]).arg(&cases)).success();
    let (cases, manual) = (fs::read_to_string(cases).unwrap(), include_str!("../../docs/monitoring.md"));
    let rules = fs::read_to_string(rules).unwrap();
    for name in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(cases.contains(name) && manual.contains(name), "{name} lacks a case, or a place in the manual");
    }
    for name in regex::Regex::new(r"ringlogd_(\w+)").unwrap().captures_iter(&rules) {
        assert!(manual.contains(&format!("`{}`", &name[1])), "the manual lacks the metric {}", &name[1]);
    }
}

#[test]
fn promtool_has_no_complaint_about_the_metrics() {
    let Some(promtool) = program("promtool") else { return };
    let daemon = Daemon::start(&with_relay(r#"senders: (silent_after: "1s"),"#, ""));
    send_through(&daemon, &mut sender(&daemon), 1);
    daemon.wait_for_status("a silent sender", |status| status.json["senders"]["silent"] == 1);
    let text = daemon.write("scraped", &get(&daemon, "/metrics").body);
    let checked = Command::new(promtool).args(["check", "metrics"]).stdin(File::open(text).unwrap()).output().unwrap();
    assert!(checked.status.success() && checked.stderr.is_empty(), "{checked:?}");
}

#[test]
fn prometheus_scrapes_the_daemon_and_fires_for_a_full_spool() {
    let Some(prometheus) = program("prometheus") else { return };
    let daemon = Daemon::start(&with_relay("", r#"spool: (max_size: "64KiB")"#));
    let config = format!(
        "global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: [{:?}]\n\
         scrape_configs: [{{job_name: ringlogd, static_configs: [{{targets: ['127.0.0.1:$PORT_http']}}]}}]\n",
        workspace_root().join(RULES)
    );
    let mut command = Command::new(prometheus);
    command.arg("--config.file").arg(daemon.write("prometheus.yml", &config));
    command.arg("--storage.tsdb.path").arg(daemon.path("tsdb"));
    command.arg(daemon.expand("--web.listen-address=127.0.0.1:$PORT_web"));
    let _server = Process::spawn(&mut command, &daemon.path("prometheus.stderr"));
    let query = |expression: &str| {
        let response = try_get(daemon.port("web"), &format!("/api/v1/query?query={expression}")).ok()?;
        serde_json::from_str::<Value>(&response.body).ok()?["data"]["result"].as_array().cloned()
    };
    let first_of = |expression| wait_for(expression, || query(expression)?.into_iter().next());
    assert_eq!(first_of("ringlogd_up")["value"][1], "1");
    assert_eq!(query("ALERTS"), Some(Vec::new()));
    send_through(&daemon, &mut sender(&daemon), 10_000);
    let alert = &first_of("ALERTS%7Balertstate=%22firing%22%7D")["metric"];
    assert_eq!([&alert["alertname"], &alert["output"]], ["RinglogdOutputDropping", "relay"]);
}
