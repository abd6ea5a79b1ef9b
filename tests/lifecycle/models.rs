//! Every arrangement of pools delivers everything, in each sender's order.

use crate::harness::{Collector, Daemon, Sender};

/// `keys` go into each of the network inputs. Returns the stopped daemon's count of readers, workers and outputs.
#[track_caller]
fn delivers_everything(settings: &str, keys: [&str; 2]) -> [usize; 3] {
    let [udp_keys, tcp_keys] = keys;
    let mut daemon = Daemon::start(&format!(
        r#"({settings}
            inputs: {{
                "udp": Udp(listen: "127.0.0.1:$PORT_in", {udp_keys}),
                "tcp": Tcp(listen: "127.0.0.1:$PORT_in", {tcp_keys}),
                "unix": Unix(path: "$DIR/log.sock"),
            }},
            outputs: {{
                "all": (to: File(path: "$DIR/all")),
                "json": (from: ["udp", "tcp"], to: File(path: "$DIR/json"), format: Json, pool: "second"),
            }},
        )"#
    ));
    let (tcp, udp) = (|_| Sender::tcp(daemon.port("in")), |_| Sender::udp(daemon.port("in")));
    let mut senders = Vec::from_iter((0..4).map(tcp).chain((0..3).map(udp)));
    senders.push(Sender::unix(daemon.path("log.sock")));
    for _ in 0..4 {
        senders.iter_mut().for_each(|sender| _ = sender.send(64));
    }
    let sent = Vec::from_iter(senders.iter().map(Sender::sent));
    daemon.wait_for_all("all", &sent);
    let status = daemon.status();
    daemon.stop();
    daemon.counts("all", &sent).assert_exact();
    daemon.counts("json", &sent[..7]).assert_exact();
    assert!(status.processes().iter().all(|process| process.restarts == 0));
    ["reader", "worker", "output"].map(|role| status.processes_of(role).len())
}

#[test]
fn each_model_delivers_everything_with_the_processes_that_define_it() {
    let shapes = [[1, 0, 0], [3, 0, 0], [3, 3, 0], [3, 0, 2], [3, 3, 2], [3, 2, 2]];
    for (model, shape) in (1..).zip(shapes) {
        let keys =
            [r#"pool: "a", worker_pool: "q", readers: 1, workers: 1"#, r#"pool: "b", worker_pool: "q", readers: 1"#];
        assert_eq!(delivers_everything(&format!("model: {model},"), keys), shape, "model {model}");
    }
}

#[test]
fn several_readers_and_workers_keep_each_senders_order() {
    for model in 2..=6 {
        let keys = [r#"pool: 1, readers: 2, workers: 3"#, r#"pool: 2, readers: 3, workers: 2"#];
        let [readers, workers, _] = delivers_everything(&format!("model: {model},"), keys);
        assert!(readers == 6 && (workers > 3 || model == 2 || model == 4), "model {model}: {readers}, {workers}");
    }
}

#[test]
fn single_pool_and_single_process_clamp_the_pools_and_lose_nothing() {
    let keys = [r#"pool: "a", readers: 2, workers: 2"#, r#"pool: "b", readers: 2"#];
    assert_eq!(delivers_everything("single_pool: true,", keys), [2, 2, 1]);
    assert_eq!(delivers_everything("single_process: true,", keys)[0], 3);
    assert_eq!(delivers_everything("single_pool: true, single_process: true,", keys), [1, 1, 1]);
}

#[test]
fn relay_with_no_queue_is_failing_while_it_drops_records() {
    let mut daemon = Daemon::start(
        r#"(model: 1, inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
            outputs: {"far": (from: ["in"], to: Tcp(address: "127.0.0.1:$PORT_far"))})"#,
    );
    let mut sender = Sender::tcp(daemon.port("in"));
    let status = daemon.wait_for_status("a loss", |status| {
        sender.send(2000);
        status.output("far", "dropped") > 0
    });
    assert_eq!(status.json["outputs"]["far"]["state"], "failing");
    daemon.wait_for_stderr("no more records can wait");
    let _collector = Collector::tcp(daemon.port("far"));
    daemon.wait_for_status("the recovery", |status| status.json["outputs"]["far"]["state"] == "ok");
    daemon.stop();
    assert!(!daemon.stderr().contains("undelivered bytes"));
}
