//! Which relays share a process.

use super::{plan, process, process_names};
use crate::plan::{Plan, Process};

const TCP: &str = r#"to: Tcp(address: "192.0.2.1")"#;

/// Each group is a name's start, how many outputs there are, and their keys.
fn plan_of(settings: &str, groups: &[(&str, usize, &str)]) -> Plan {
    let each = |&(name, count, keys): &(&str, usize, &str)| {
        String::from_iter((0..count).map(|number| format!(r#""{name}{number}": ({keys}),"#)))
    };
    let outputs = String::from_iter(groups.iter().map(each));
    plan(&format!(r#"({settings} inputs: {{"in": Tcp(listen: "[::]:1"), "log": Stdin()}}, outputs: {{{outputs}}})"#))
}

fn shared(plan: &Plan) -> Vec<&Process> {
    plan.processes.iter().filter(|process| process.id.pool.starts_with("relays:")).collect()
}

#[test]
fn sixteen_relays_of_a_kind_keep_their_own_processes() {
    let few = plan_of("", &[("t", 16, TCP), ("u", 16, r#"to: Udp(address: "192.0.2.1")"#)]);
    assert!(shared(&few).is_empty() && process(&few, "output.t15.0").outputs == ["t15"]);
    let more = plan_of("", &[("t", 17, TCP)]);
    assert_eq!(shared(&more).len(), 4);
    assert!(more.to_string().contains("4 processes  from 17 relays that name no `pool`"), "{more}");
}

#[test]
fn fleet_fits_the_limit_on_queues_with_any_number_of_workers() {
    for (workers, relays, most_processes) in [(1, 500, 32), (1, 4000, 256), (4, 500, 128), (30, 20, 20)] {
        let plan = plan_of(&format!("defaults: (workers: {workers}),"), &[("r", relays, TCP)]);
        assert_eq!(shared(&plan).iter().map(|process| process.outputs.len()).sum::<usize>(), relays);
        assert!(shared(&plan).len() <= most_processes, "{workers} workers: {}", shared(&plan).len());
    }
}

#[test]
fn added_relay_changes_one_process_at_most() {
    let plans = Vec::from_iter((105..135).map(|count| plan_of("", &[("r", count, TCP)])));
    for pair in plans.windows(2) {
        assert!(shared(&pair[0]).iter().filter(|old| !pair[1].processes.contains(old)).count() <= 1);
    }
    assert!(shared(&plans[0]).len() < shared(&plans[29]).len(), "no process was split");
}

#[test]
fn only_relays_with_one_protocol_and_one_key_share() {
    let tls = |keys| format!(r#"to: Tcp(address: "192.0.2.1", tls: ({keys}))"#);
    let groups = [
        ("plain", 20, TCP),
        ("udp", 20, r#"to: Udp(address: "192.0.2.1")"#),
        ("relp", 20, r#"to: Relp(address: "192.0.2.1:2514")"#),
        ("keyless", 20, &tls("")),
        ("one", 20, &tls(r#"certificate: "/c", key: "/one""#)),
        ("other", 20, &tls(r#"certificate: "/c", key: "/other""#)),
        ("program", 20, r#"to: Program(command: ["/bin/cat"])"#),
        ("store", 20, r#"to: Http(url: "http://192.0.2.1/")"#),
    ];
    let plan = plan_of("", &groups);
    for process in shared(&plan) {
        let group = |name: &String| name.trim_end_matches(char::is_numeric).to_owned();
        assert!(process.outputs.iter().all(|name| group(name) == group(&process.outputs[0])), "{process:?}");
    }
    assert_eq!(shared(&plan).iter().map(|process| process.outputs.len()).sum::<usize>(), 120);
}

#[test]
fn relay_whose_pool_the_config_names_stays_there_and_each_keeps_its_ring_size() {
    let (joins, large) = (format!(r#"{TCP}, pool: "r1""#), format!(r#"{TCP}, ring_size: "8MiB""#));
    let groups = [("r", 30, TCP), ("joins", 1, &joins), ("large", 1, &large)];
    let plan = plan_of(r#"pools: (outputs: {"r0": (user: "alice")}),"#, &groups);
    assert_eq!(process(&plan, "output.r0.0").user.as_ref().unwrap().name, "alice");
    assert_eq!(process(&plan, "output.r1.0").outputs, ["r1", "joins0"]);
    for queue in plan.queues.iter().filter(|queue| queue.consumer.pool.starts_with("relays:")) {
        assert_eq!(queue.ring_bytes, if queue.outputs() == ["large0"] { 8 << 20 } else { 1 << 20 });
    }
    assert!(process_names(&plan_of("single_pool: true,", &[("r", 30, TCP)])).contains(&"output.main.0".into()));
}
