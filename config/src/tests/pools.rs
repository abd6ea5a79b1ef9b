//! Which pool things land in, and how large it is.

use super::{plan, process, process_names, queues, refusal};
use crate::plan::{Feeds, ReaderLoop, WhenFull};

const EVERY_KIND: &str = r#"inputs: {
    "log": Unix(path: "/dev/log"), "app": Tail(path: "/app/*.log"), "kernel": Kernel(),
    "udp": Udp(listen: "0.0.0.0:514"), "tcp": Tcp(listen: "0.0.0.0:514"), "relp": Relp(listen: "0.0.0.0:2514"),
    "safe": Tcp(listen: "0.0.0.0:6514", tls: (certificate: "/c", key: "/k")),
}"#;

#[test]
fn default_pools_keep_udp_tls_files_and_the_kernel_apart() {
    let plan = plan(&format!("({EVERY_KIND})"));
    for (reader, inputs, reader_loop, worker) in [
        ("reader.local.0", &["log"][..], ReaderLoop::Dedicated, "worker.local.0"),
        ("reader.tail.0", &["app"], ReaderLoop::Tail, "worker.local.0"),
        ("reader.kernel.0", &["kernel"], ReaderLoop::Kernel, "worker.local.0"),
        ("reader.network.0", &["tcp", "relp"], ReaderLoop::Epoll, "worker.network.0"),
        ("reader.network.1", &["udp"], ReaderLoop::Dedicated, "worker.network.0"),
        ("reader.tls-safe.0", &["safe"], ReaderLoop::Epoll, "worker.network.0"),
    ] {
        assert_eq!(process(&plan, reader).reader_loop, Some(reader_loop));
        assert_eq!(queues(&plan, reader, worker)[0].inputs, inputs);
    }
    assert_eq!(process_names(&plan).len(), 8);
}

#[test]
fn the_clamps_leave_one_process_for_each_kind_of_loop() {
    let plan = plan(&format!(
        r#"(single_pool: true, single_process: true, defaults: (readers: 4, workers: 4), {EVERY_KIND},
            outputs: {{"file": (to: File(path: "/f")), "relay": (to: Udp(address: "192.0.2.1"), pool: "x")}})"#
    ));
    assert_eq!(
        process_names(&plan),
        ["reader.main.0", "reader.main.1", "reader.main.2", "worker.main.0", "output.main.0"]
    );
    assert_eq!(queues(&plan, "worker.main.0", "output.main.0").len(), 2, "the relay keeps a queue of its own");
}

#[test]
fn the_largest_value_wins_wherever_it_stands() {
    let origins = ["defaults", "the pool table's \"p\"", "input \"a\"", "input \"b\""];
    for (winner, origin) in origins.into_iter().enumerate() {
        let [defaults, table, a, b] = [0, 1, 2, 3].map(|each| {
            if each == winner { r#"readers: 3, ring_size: "2MiB""# } else { r#"readers: 2, ring_size: "512KiB""# }
        });
        let plan = plan(&format!(
            r#"(defaults: ({defaults}), pools: (readers: {{"p": ({table})}}),
                inputs: {{"a": Udp(listen: "[::]:1", pool: "p", {a}),
                    "b": Udp(listen: "[::]:2", pool: "p", {b})}})"#
        ));
        assert_eq!(process_names(&plan), ["reader.p.0", "reader.p.1", "reader.p.2", "worker.p.0"]);
        assert_eq!(queues(&plan, "reader.p.2", "worker.p.0")[0].ring_bytes, 2 << 20);
        assert_eq!(plan.sizes.iter().map(|note| note.origin.as_str()).collect::<Vec<_>>(), [origin; 2]);
    }
}

#[test]
fn merged_pools_keep_the_largest_size_and_announce_a_lost_user() {
    let plan = plan(
        r#"(single_pool: true, pools: (workers: {"network": (workers: 2, user: "alice")}),
            inputs: {"in": Udp(listen: "[::]:1")}, outputs: {"out": (to: File(path: "/f"))})"#,
    );
    assert_eq!(process(&plan, "worker.main.1").user.as_ref().unwrap().name, "ringlogd");
    assert_eq!(plan.warnings, ["the worker pool \"network\" is merged into \"main\", and loses its `user`"]);
}

#[test]
fn a_ring_always_holds_two_of_the_largest_frames() {
    for (settings, bytes) in [
        ("", 1 << 20),
        ("defaults: (ring_size: 256),", 288 << 10),
        ("defaults: (ring_size: 1048832),", (1 << 20) + 4096),
        ("max_message_size: \"1MiB\",", 2208 << 10),
    ] {
        let plan = plan(&format!(r#"({settings} inputs: {{"in": Stdin()}})"#));
        assert_eq!(queues(&plan, "reader.local.0", "worker.local.0")[0].ring_bytes, bytes, "{settings}");
    }
}

#[test]
fn only_the_way_from_the_network_to_files_has_larger_rings() {
    let plan = plan(
        r#"(inputs: {"near": Unix(path: "/a"), "far": Tcp(listen: "[::]:1")},
            outputs: {"file": (to: File(path: "/b")), "relay": (to: Tcp(address: "[::1]:2"), pool: "relays")})"#,
    );
    for (from, to, megabytes) in [
        ("reader.network.0", "worker.network.0", 4),
        ("worker.network.0", "output.files.0", 4),
        ("worker.network.0", "output.relays.0", 1),
        ("reader.local.0", "worker.local.0", 1),
        ("worker.local.0", "output.files.0", 1),
    ] {
        assert_eq!(queues(&plan, from, to)[0].ring_bytes, megabytes << 20, "{from} to {to}");
    }
}

#[test]
fn readers_share_ports_and_deal_out_other_inputs() {
    let plan = plan(
        r#"(inputs: {
            "udp": Udp(listen: "[::]:1", pool: 7, readers: 2), "a": Unix(path: "/a", pool: "7"), "b": Unix(path: "/b", pool: 7),
            "alone": Unix(path: "/c", readers: 4),
        })"#,
    );
    assert_eq!(process(&plan, "reader.7.0").inputs, ["udp", "a"]);
    assert_eq!(process(&plan, "reader.7.1").inputs, ["udp", "b"]);
    assert_eq!(process_names(&plan)[2..], ["reader.local.0", "worker.7.0", "worker.local.0"]);
}

#[test]
fn files_share_a_process_for_each_filesystem() {
    let plan = plan(
        r#"(outputs: {
            "a": (to: File(path: "/var/log/a")), "b": (to: File(path: "/var/log/{host}/b")),
            "c": (to: File(path: "/var/logs")), "d": (to: File(path: "/srv/my data/d")),
            "files": (to: Udp(address: "192.0.2.1")),
        })"#,
    );
    let expected = ["output.files-var-log.0", "output.files.0", "output.files-srv-my-data.0", "output.to-files.0"];
    assert_eq!(process_names(&plan)[1..], expected);
    assert_eq!(queues(&plan, "worker.local.0", expected[0])[0].feeds, Feeds::Files(vec!["a".into(), "b".into()]));
}

#[test]
fn outputs_with_one_path_stay_in_one_process() {
    let plan = plan(
        r#"(outputs: {
            "a": (to: File(path: "/same")), "b": (to: File(path: "//./same"), pool: "p", workers: 9),
            "c": (to: File(path: "/other"), pool: "p"),
        })"#,
    );
    assert_eq!(process_names(&plan)[1..], ["output.p.0", "output.p.1"]);
    assert_eq!(process(&plan, "output.p.0").outputs, ["a", "b"]);
}

#[test]
fn spools_follow_the_output_then_the_top_level_and_stay_small_for_terminals() {
    let plan = plan(
        r#"(spool: (max_size: "2GiB", when_full: Block), outputs: {
            "a": (to: File(path: "/a"), spool: (max_size: "3GiB", when_full: Drop)), "b": (to: File(path: "/b")),
            "relay": (to: Udp(address: "192.0.2.1"), spool: (when_full: Drop)), "tty": (to: Tty(path: "/dev/tty9")),
        })"#,
    );
    let spools = plan.queues.iter().filter_map(|queue| queue.spool).map(|spool| (spool.max_size, spool.when_full));
    assert_eq!(
        spools.collect::<Vec<_>>(),
        [(3 << 30, WhenFull::Block), (2 << 30, WhenFull::Drop), (1 << 20, WhenFull::Drop)]
    );
}

#[test]
fn each_monitor_runs_only_when_it_has_a_job() {
    for (config, pools) in [
        (r#"(inputs: {"i": Unix(path: "/s")})"#, ""),
        (r#"(inputs: {"i": Udp(listen: "127.0.0.1:1")})"#, "senders"),
        (r#"(inputs: {"i": Udp(listen: "127.0.0.1:1")}, senders: (track: false))"#, ""),
        (r#"(metrics: (path: "/m.prom"))"#, "file"),
        (r#"(metrics: (listen: "127.0.0.1:1"))"#, "http"),
    ] {
        let monitors = plan(config).processes.into_iter().filter(|it| it.id.role == ringlog_plan::Role::Monitor);
        assert_eq!(String::from_iter(monitors.map(|it| it.id.pool)), pools, "{config}");
    }
}

#[test]
fn housekeeping_runs_only_when_it_has_a_job() {
    for (config, has_job) in [
        (r#"(outputs: {"o": (to: Tcp(address: "[2001:db8::1]:514")), "f": (to: File(path: "/f"))})"#, false),
        (r#"(outputs: {"o": (to: Tcp(address: "logs.example.org"))})"#, true),
        (r#"(outputs: {"o": (to: File(path: "/f", rotate: (every: Day)))})"#, true),
        ("(names: (lookup: true))", true),
    ] {
        assert_eq!(process_names(&plan(config)).contains(&"housekeeping.main.0".into()), has_job, "{config}");
    }
}

#[test]
fn adding_an_input_elsewhere_leaves_other_processes_and_queues_equal() {
    let with = |more| {
        plan(&format!(
            r#"(inputs: {{{more} "log": Unix(path: "/dev/log"), "tcp": Tcp(listen: "[::]:1")}},
                outputs: {{"o": (from: ["tcp"], to: File(path: "/f"))}})"#
        ))
    };
    let (before, after) = (with(""), with(r#""udp": Udp(listen: "[::]:1"),"#));
    assert!(before.processes.iter().all(|process| after.processes.contains(process)));
    assert!(before.queues.iter().all(|queue| after.queues.contains(queue)));
}

#[test]
fn sixty_queues_lead_into_a_process_and_no_more() {
    let with_readers = |readers| {
        format!(
            r#"(inputs: {{"u": Udp(listen: "[::]:1", pool: 1, worker_pool: "q", readers: 32),
                "t": Tcp(listen: "[::]:1", pool: 2, worker_pool: "q", readers: {readers})}})"#
        )
    };
    assert_eq!(plan(&with_readers(27)).queues.len(), 60);
    assert!(refusal(&with_readers(28)).contains("61 queues lead into worker.q.0"));
}

#[test]
fn too_many_processes_are_refused() {
    let outputs: String =
        (0..512).map(|each| format!(r#""o{each}": (to: Udp(address: "192.0.2.1"), pool: {each}),"#)).collect();
    assert!(refusal(&format!("(outputs: {{{outputs}}})")).contains("513 processes"));
}
