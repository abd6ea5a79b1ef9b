//! The tenants table.

use ringlog_syslog::{Action, Condition, Field, Filter};

use super::{ROOT, load_on, plan, process_names};
use crate::config_file::ConfigFile;
use crate::plan::{Destination, FileReaders, FileTarget, Ownership, Plan, Rate, Source};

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
