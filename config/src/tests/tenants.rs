//! The tenants table.

use std::collections::BTreeSet;
use std::time::Duration;

use ringlog_syslog::{Action, Condition, Field, Filter};

use super::{ROOT, load_on, plan, process_names, refusal};
use crate::Opener;
use crate::config_file::ConfigFile;
use crate::plan::{Destination, FileReaders, FileTarget, Ownership, Period, Plan, Rate, Source};

fn file<'a>(plan: &'a Plan, output: &str) -> &'a FileTarget {
    let Destination::File(file) = &plan.output(output).unwrap().to else { panic!("{output} is no file") };
    file
}

fn only_from(uids: &[&str]) -> [Filter; 1] {
    let wanted = Condition::OneOf(Field::Uid, uids.iter().map(|&uid| uid.to_owned()).collect());
    [Filter { when: Some(Condition::Not(Box::new(wanted))), then: Action::Drop }]
}

#[test]
fn a_tenant_gets_a_private_socket_and_a_file_within_its_budget() {
    let plan = plan(
        r#"(outputs: {"greedy": (filters: [(then: Stop)], to: File(path: "/all"))}, tenants: {
            "a": (uids: ["alice"], socket: "/a/log", file: "/logs/{a}", disk_budget: "8MiB", rate: (per_second: 5)),
        })"#,
    );
    assert_eq!(plan.tenants[0].rate, Some(Rate { per_second: 5, burst: 5 }));
    let input = plan.input("tenant-a").unwrap();
    let Source::Unix(socket) = &input.source else { panic!("{input:?}") };
    assert_eq!(socket.ownership, Ownership { uid: Some(1001), gid: None, mode: 0o600 });
    assert_eq!(input.admission.tenant.as_deref(), Some("a"));

    let output = plan.output("tenant-a").unwrap();
    assert_eq!(output.rule.from, Some(vec!["tenant-a".into()]));
    assert_eq!(output.rule.filters, only_from(&["1001", "0"]));
    assert!(output.stopped_by.is_empty());

    let file = file(&plan, "tenant-a");
    assert_eq!(file.path.fixed(), Some("/logs/{a}".as_ref()));
    assert_eq!(file.ownership, Ownership { uid: None, gid: None, mode: 0o600 });
    assert_eq!(file.readers, FileReaders::Uids(vec![1001]));
    assert_eq!(2 * file.max_size.unwrap() + file.rotate.unwrap().max_total.unwrap(), 8 << 20);
}

#[test]
fn a_tenant_with_no_socket_gets_only_its_own_uids_from_the_shared_ones() {
    let plan = plan(
        r#"(inputs: {"log": Unix(path: "/dev/log"), "net": Udp(listen: "[::]:1")},
            tenants: {"a": (uids: [5], socket: "/a"), "b": (uids: [6, 7], file: "/b")})"#,
    );
    let rule = &plan.output("tenant-b").unwrap().rule;
    assert_eq!(rule.from, Some(vec!["log".into()]));
    assert_eq!(rule.filters, only_from(&["6", "7"]));
}

#[test]
fn one_rule_gives_every_uid_a_file_that_only_it_can_read() {
    let plan = plan(r#"(outputs: {"users": (to: File(path: "/u/{uid}.log", readable_by: UidInPath))})"#);
    assert_eq!(file(&plan, "users").readers, FileReaders::UidInPath);
    assert_eq!(file(&plan, "users").ownership.mode, 0o600);
}

#[test]
fn a_thousand_tenants_share_four_processes_and_three_queues() {
    let tenant = |uid| format!("\"t{uid}\": (uids: [{uid}], socket: \"/srv/{uid}/log\", file: \"/var/log/{uid}\"),\n");
    let plan = plan(&format!("(tenants: {{{}}})", (5000..6000).map(tenant).collect::<String>()));
    assert_eq!(
        process_names(&plan),
        ["reader.local.0", "worker.local.0", "output.files-var-log.0", "housekeeping.main.0"]
    );
    assert_eq!(plan.queues.iter().map(|queue| queue.inputs.len()).collect::<Vec<_>>(), [1000, 1, 1000]);
    assert!(plan.to_string().lines().count() < 60);
}

#[test]
fn an_idle_queue_budget_and_root_as_a_tenant_are_warned_of() {
    for (model, uid, expected) in [(6, 5, None), (1, 5, Some("has no effect")), (6, 0, Some("has uid 0"))] {
        let tenant = format!(r#"(uids: [{uid}], socket: "/a", file: "/f", queue_budget: "256KiB")"#);
        let warnings = plan(&format!(r#"(model: {model}, tenants: {{"a": {tenant}}})"#)).warnings;
        let found = warnings.iter().find(|warning| warning.contains("tenant \"a\""));
        assert!(expected.map_or(found.is_none(), |text| found.unwrap().contains(text)), "{warnings:?}");
    }
}

#[test]
fn bad_byte_rates_and_proofs_are_refused_with_the_cause() {
    for (keys, cause) in [
        (r#"byte_rate: (per_second: "2GiB")"#, "`per_second` cannot be 2GiB"),
        (r#"prove_auth: (proven_byte_rate: (per_second: "1KiB", burst: 0))"#, "`burst` cannot be 0"),
        (r#"prove_auth: (programs: ["/bin/su"])"#, "is not a program's tag"),
        ("prove_auth: (), keep_hostname: true", "could choose the host"),
    ] {
        let text = format!(r#"(inputs: {{"log": Unix(path: "/dev/log", {keys})}})"#);
        let error = load_on(&ROOT, &ConfigFile::new("ringlogd.ron".as_ref(), &text), &Default::default());
        assert!(error.unwrap_err().to_string().contains(cause), "{keys}");
    }
}

const DEFAULTS: &str = r#"inputs: {"log": Unix(path: "/dev/log")}, tenant_defaults: (
    socket: "/jails/{tenant}/log", file: "/logs/{tenant}.log", pool: "p-{tenant}", rate: (per_second: 5),
    max_age: "30d", compress: true, seal: true,
)"#;

#[test]
fn a_tenant_takes_each_default_that_it_does_not_set_or_turn_off() {
    let text = format!(
        r#"({DEFAULTS}, tenants: {{
            "a": (uids: [1]),
            "b": (uids: [2], socket: None, max_age: None, seal: false, index: true, rate: (per_second: 9)),
            "c": (uids: [3], file: None, rate: None),
        }})"#
    );
    let plan = plan(&text);
    let (a, b) = (file(&plan, "tenant-a"), file(&plan, "tenant-b"));
    assert_eq!(a.path.fixed(), Some("/logs/a.log".as_ref()));
    assert!(plan.input("tenant-a").unwrap().source.to_string().contains("/jails/a/log"));
    assert!(process_names(&plan).contains(&"output.p-a.0".to_owned()));
    assert!(a.index && a.rotate.unwrap().compress);
    assert_eq!(a.seal.unwrap().max_age, Some(Duration::from_secs(30 * 86_400)));
    assert!(b.index && b.seal.is_none() && b.rotate.unwrap().max_age.is_none());
    assert!(plan.input("tenant-b").is_none() && plan.output("tenant-c").is_none());
    let rates = plan.tenants.iter().map(|tenant| tenant.rate.map(|rate| rate.per_second));
    assert_eq!(Vec::from_iter(rates), [Some(5), Some(9), None]);
    assert_eq!(plan.warnings, ["no output takes input \"tenant-c\", so its messages go nowhere"]);
    assert_eq!(super::plan(&Opener::default().read_printed(&text).unwrap().config.to_ron()), plan);
}

#[test]
fn a_bad_default_is_refused_where_it_stands() {
    for (keys, cause) in [
        ("uids: [1]", "cannot share `uids`"),
        (r#"file: "/one""#, "the same `file`"),
        (r#"socket: "/one""#, "the same `socket`"),
        ("disk_budget: 1", "`disk_budget` cannot be"),
        ("max_age: 0", "`max_age` cannot be"),
        ("rate: (per_second: 0)", "`per_second` cannot be"),
    ] {
        let found = refusal(&format!("(tenants: {{\"a\": (uids: [5])}},\ntenant_defaults: ({keys}))"));
        assert!(found.starts_with("ringlogd.ron:2: ") && found.contains(cause), "{found}");
    }
}

#[test]
fn max_age_rotates_a_file_by_time_as_well() {
    for (age, period) in [("30d", Period::Day), ("1d", Period::Hour)] {
        let plan = plan(&format!(r#"(tenants: {{"a": (socket: "/a", file: "/f", max_age: "{age}")}})"#));
        assert_eq!(file(&plan, "tenant-a").rotate.unwrap().every, Some(period));
    }
}

#[test]
fn a_range_is_read_by_its_first_uid_and_by_those_that_are_listed() {
    let plan = plan(&format!(r#"({DEFAULTS}, tenants: {{"a": (uids: ["100 - 199", "alice", "150-299", 133])}})"#));
    assert_eq!(plan.tenants[0].uid_ranges, [100..=299]);
    assert_eq!(file(&plan, "tenant-a").readers, FileReaders::Uids(vec![1001, 133, 100]));
    let Source::Unix(socket) = &plan.input("tenant-a").unwrap().source else { panic!() };
    assert_eq!(socket.ownership.mode, 0o666);
}

#[test]
fn overlapping_and_malformed_ranges_are_refused_with_the_cause() {
    for (uids, cause) in [
        (r#""150-300""#, r#"tenant "b": uids 150-199 already belong to tenant "a""#),
        (r#""0-100""#, r#"tenant "b": uid 100 already belongs to tenant "a""#),
        ("199", r#"uid 199 already belongs to tenant "a""#),
        (r#""400-600""#, r#"uid 500 already belongs to tenant "a""#),
        (r#""100000-65536""#, "not a count"),
        (r#""100000:65536""#, r#"write "100000-165535""#),
        (r#""1000..2000""#, "is not a range of uids"),
        (r#""1000-4294967295""#, "the highest uid is 4294967294"),
    ] {
        let tenants = format!(r#""a": (uids: ["100-199", 500]), "b": (uids: [99, 200, {uids}])"#);
        let found = refusal(&format!("(tenants: {{{tenants}}})"));
        assert!(found.contains(cause), "{found}");
    }
}

#[test]
fn a_thousand_ranges_make_a_plan_no_larger_than_a_thousand_uids_do() {
    let size = |uids: fn(u32) -> String| {
        let tenant = |at: u32| format!("\"t{at}\": (uids: [{}], file: \"/logs/{at}\"),", uids(at << 16));
        let tenants: String = (1..=1000).map(tenant).collect();
        let plan = plan(&format!(r#"(inputs: {{"log": Unix(path: "/dev/log")}}, tenants: {{{tenants}}})"#));
        serde_json::to_string(&plan).unwrap().len()
    };
    let (ranges, singles) = (size(|first| format!("\"{first}-{}\"", first + 65_535)), size(|uid| uid.to_string()));
    assert!(ranges < singles + singles / 10, "{ranges} and {singles} bytes");
}

#[test]
fn sealing_every_file_passes_over_devices_in_any_dialect() {
    let ron = r#"(tenant_defaults: (socket: "/{tenant}"),
        tenants: {"a": (file: "/log/a", seal: false), "b": (), "c": (file: "/dev/null")},
        outputs: {"o": (to: File(path: "/dev/shm/o")), "console": (to: File(path: "/dev/console"))})"#;
    let rules = "*.* /log/a\n*.* /dev/shm/o\n*.* /dev/console\n*.* /dev/null\n";
    for (name, text) in [("a.ron", ron), ("rsyslog.conf", rules), ("syslog.conf", rules)] {
        let mut translation = Opener::default().translate(&ConfigFile::new(name.as_ref(), text), None).unwrap();
        translation.seal_files();
        let plan = translation.plan_on(&ROOT, &Default::default()).unwrap();
        let sealed = plan.outputs.iter().filter_map(|output| match &output.to {
            Destination::File(file) if file.index && file.seal.is_some() => Some(file.path.to_string()),
            _ => None,
        });
        assert_eq!(BTreeSet::from_iter(sealed), ["/dev/shm/o", "/log/a"].map(String::from).into(), "{name}");
    }
}
