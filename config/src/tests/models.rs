//! The six models.

use std::collections::{BTreeSet, HashSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{plan, process, process_names, queues};
use crate::plan::{Feeds, INTERNAL_INPUT, Plan, Process, ProcessId, ReaderLoop};

fn in_model(model: u8) -> Plan {
    plan(&format!(
        r#"(
            model: {model},
            inputs: {{
                "local": Unix(path: "/dev/log"),
                "a": Udp(listen: "127.0.0.1:1", pool: "a", worker_pool: "shared"),
                "b": Tcp(listen: "127.0.0.1:2", pool: "b", worker_pool: "shared"),
            }},
            outputs: {{
                "all": (to: File(path: "/all")),
                "relay": (from: ["a"], to: Tcp(address: "192.0.2.1:514")),
            }},
        )"#
    ))
}

#[test]
fn model_1_is_one_reader_that_parses_and_writes() {
    let plan = in_model(1);
    assert_eq!(process_names(&plan), ["reader.main.0"]);
    let reader = &plan.processes[0];
    assert!(reader.parses);
    assert_eq!(reader.reader_loop, Some(ReaderLoop::Epoll));
    assert_eq!(reader.outputs, ["all", "relay"]);
    assert_eq!(plan.queues.len(), 1, "only the supervisor's");
}

#[test]
fn model_2_readers_write_only_the_outputs_that_they_can_reach() {
    let plan = in_model(2);
    assert_eq!(process_names(&plan), ["reader.local.0", "reader.a.0", "reader.b.0"]);
    assert_eq!(process(&plan, "reader.a.0").outputs, ["all", "relay"]);
    assert_eq!(process(&plan, "reader.b.0").outputs, ["all"]);
}

#[test]
fn model_3_gives_each_reader_pool_workers_that_write() {
    let plan = in_model(3);
    assert_eq!(process_names(&plan)[3..], ["worker.local.0", "worker.a.0", "worker.b.0"]);
    assert!(!process(&plan, "reader.a.0").parses);
    assert_eq!(process(&plan, "worker.a.0").outputs, ["all", "relay"]);
    assert!(plan.queues.iter().all(|queue| queue.feeds == Feeds::Parser));
}

#[test]
fn model_4_readers_parse_into_output_pools() {
    let plan = in_model(4);
    assert_eq!(process_names(&plan)[3..], ["output.files.0", "output.relay.0"]);
    assert_eq!(queues(&plan, "reader.a.0", "output.relay.0")[0].feeds, Feeds::Output("relay".into()));
    assert!(queues(&plan, "reader.b.0", "output.relay.0").is_empty());
    assert_eq!(queues(&plan, "reader.local.0", "output.files.0")[0].inputs, ["local", INTERNAL_INPUT]);
}

#[test]
fn model_5_shares_no_workers_and_says_that_queue_is_ignored() {
    let plan = in_model(5);
    assert_eq!(
        process_names(&plan)[3..],
        ["worker.local.0", "worker.a.0", "worker.b.0", "output.files.0", "output.relay.0"]
    );
    assert_eq!(plan.warnings, ["`worker_pool` has no effect in model 5; it is for model 6"]);
}

#[test]
fn model_6_shares_workers_by_name() {
    let plan = in_model(6);
    assert_eq!(process_names(&plan)[3..], ["worker.local.0", "worker.shared.0", "output.files.0", "output.relay.0"]);
    assert_eq!(queues(&plan, "worker.shared.0", "output.files.0")[0].inputs, ["a", "b"]);
    assert_eq!(queues(&plan, "worker.shared.0", "output.relay.0")[0].inputs, ["a"]);
}

#[test]
fn notify_program_and_kafka_keep_their_queues_in_model_1() {
    let plan = plan(
        r#"(model: 1, inputs: {"in": Stdin()}, outputs: {
            "all": (to: Notify()), "root": (to: Notify(users: ["root"])),
            "db": (to: Program(shell: "cat")), "bus": (to: Kafka(brokers: ["k"], topic: "t")),
        })"#,
    );
    assert_eq!(process_names(&plan), ["reader.main.0", "output.db.0", "output.bus.0", "notify.main.0"]);
    assert!(plan.processes[0].outputs.is_empty());
    assert_eq!(queues(&plan, "reader.main.0", "notify.main.0").len(), 2);
}

#[test]
fn the_daemons_own_messages_get_a_new_worker_only_if_nothing_else_parses() {
    let network_only = plan(r#"(inputs: {"in": Udp(listen: "127.0.0.1:1")})"#);
    assert_eq!(process_names(&network_only), ["reader.network.0", "worker.network.0"]);
    assert_eq!(queues(&network_only, "supervisor.main.0", "worker.network.0")[0].ring_bytes, 128 << 10);
    assert_eq!(process_names(&plan("(model: 1)")), ["worker.local.0"]);
}

/// Follows queues from `at`, and counts the ways in which an input's message reaches an output.
fn ways(plan: &Plan, at: &Process, input: &String, output: &String) -> usize {
    let onward = plan.queues.iter().filter(|queue| queue.producer == at.id && queue.inputs.contains(input));
    if at.parses {
        return usize::from(at.outputs.contains(output))
            + onward.filter(|queue| queue.outputs().contains(output)).count();
    }
    let counts: BTreeSet<usize> =
        onward.map(|queue| ways(plan, process(plan, &queue.consumer.to_string()), input, output)).collect();
    assert_eq!(counts.len(), 1, "whichever worker {} picks, the result is the same", at.id);
    counts.into_iter().sum()
}

fn any_config() -> impl Strategy<Value = String> {
    use prop::sample::select;
    let sources =
        vec!["Unix(path: \"/s#\"", "Udp(listen: \"[::]:1#\"", "Tcp(listen: \"[::]:1#\"", "Tail(path: \"/t#\""];
    let input_keys = vec!["", "pool: 1", "pool: 2, readers: 2", "worker_pool: \"q\"", "workers: 2", "readers: 3"];
    let targets =
        vec!["File(path: \"/f\")", "File(path: \"/var/log/#\")", "Udp(address: \"h\")", "Program(shell: \"x\")"];
    let output_keys = vec!["", "pool: 1", "pool: 1, workers: 2", "from: [\"i0\"]", "from: [\"ringlogd\"]"];
    let inputs = prop::collection::vec((select(sources), select(input_keys)), 1..5);
    let outputs = prop::collection::vec((select(targets), select(output_keys)), 1..5);
    (1..=6, any::<[bool; 2]>(), inputs, outputs).prop_map(|(model, [pool, process], inputs, outputs)| {
        let numbered = |(place, entry): (usize, String)| entry.replace('#', &place.to_string());
        let inputs = inputs.iter().map(|(source, keys)| format!("\"i#\": {source}, {keys}),"));
        let outputs = outputs.iter().map(|(to, keys)| format!("\"o#\": (to: {to}, {keys}),"));
        let inputs: String = inputs.enumerate().map(numbered).collect();
        let outputs: String = outputs.enumerate().map(numbered).collect();
        format!(
            "(model: {model}, single_pool: {pool}, single_process: {process},
            inputs: {{{inputs}}}, outputs: {{{outputs}}})"
        )
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_input_reaches_each_of_its_outputs_by_exactly_one_way(config in any_config()) {
        let plan = plan(&config);
        let ids: HashSet<&ProcessId> = plan.processes.iter().map(|process| &process.id).collect();
        prop_assert_eq!(ids.len(), plan.processes.len());
        let keys: HashSet<_> = plan.queues.iter().map(|queue| (&queue.producer, queue.target())).collect();
        prop_assert_eq!(keys.len(), plan.queues.len());
        let (id, inputs) = (ProcessId::supervisor(), vec![INTERNAL_INPUT.into()]);
        let supervisor = Process { id, inputs, parses: false, ..plan.processes[0].clone() };
        for input in &plan.inputs {
            let processes = plan.processes.iter().chain([&supervisor]);
            let readers: Vec<_> = processes.filter(|each| each.inputs.contains(&input.name)).collect();
            prop_assert!(!readers.is_empty());
            for output in plan.outputs.iter().filter(|output| output.rule.takes_input(&input.name)) {
                for reader in &readers {
                    prop_assert_eq!(ways(&plan, reader, &input.name, &output.name), 1);
                }
            }
        }
    }
}
