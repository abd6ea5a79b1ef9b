//! Which requests each child of a real plan may make of root.

use ringlog_ipc::handlers::HandlerRequest;
use ringlog_ipc::monitor::MonitorRequest;
use ringlog_ipc::rotation::{LogPath, RotationRequest};
use ringlog_ipc::streams::{StreamJob, StreamRequest};
use ringlog_ipc::tail::TailRequest;
use ringlog_ipc::waiting::WaitingRequest;
use ringlog_ipc::{FileIdentity, Request};
use ringlog_queue::store::QueueStore;

use crate::harness::Scratch;

const CONFIG: &str = r#"(
    run_dir: "$DIR/run", state_dir: "$DIR/state",
    metrics: (listen: "127.0.0.1:9514", path: "$DIR/ringlogd.prom"),
    inputs: {
        "tls": Tcp(listen: "127.0.0.1:6514", tls: (certificate: "/in.pem", key: "/in.key"), pool: "tls"),
        "tail": Tail(path: "$DIR/*.log", pool: "tail"),
    },
    outputs: {
        "out": (to: File(path: "$DIR/out", rotate: (size: "1MiB", compress: false)), pool: "files"),
        "relay": (to: Tcp(address: "logs.test:6514", tls: (certificate: "/out.pem", key: "/out.key"))),
        "prog": (to: Program(command: ["cat"], handlers: 2)),
    },
)"#;

#[test]
fn each_request_is_permitted_to_the_one_child_that_needs_it() {
    let scratch = Scratch::new();
    let plan = ringlog_config::load(&scratch.write("ringlogd.ron", CONFIG), &Default::default()).unwrap();
    let mut store = QueueStore::open(&plan.settings.run_dir, &plan.settings.state_dir).unwrap();
    let queues = ringlog_supervisor::provide_queues(&plan, &mut store).unwrap();
    let assignments = ringlog_supervisor::assignments(&plan, &queues, &store);

    let log = || LogPath { output: "out".into(), path: Vec::new() };
    let (open_log, identity) = (
        |output: &str| Request::OpenLog { output: output.into(), path: vec![], identity: None },
        FileIdentity { device: 0, inode: 0 },
    );
    let start = |number| Request::Handler(HandlerRequest::Start { output: "prog".into(), seat: number });
    for (request, child) in [
        (open_log("out"), "output.files.0"),
        (open_log("relay"), ""),
        (
            Request::Waiting(WaitingRequest::Remove { output: "out".into(), number: 0, damaged: false }),
            "output.files.0",
        ),
        (Request::OpenSecret("/in.key".into()), "reader.tls.0"),
        (Request::OpenSecret("/out.key".into()), "output.relay.0"),
        (Request::OpenSecret("/etc/shadow".into()), ""),
        (Request::OpenResolver, "output.relay.0"),
        (Request::Tail(TailRequest::List { input: "tail".into() }), "reader.tail.0"),
        (Request::Streams(StreamRequest { input: "tls".into(), set: 1, job: StreamJob::Truncate(0) }), "reader.tls.0"),
        (Request::Monitor(MonitorRequest::Status), "monitor.file.0monitor.http.0monitor.senders.0"),
        (Request::Monitor(MonitorRequest::OpenDraft), "monitor.file.0"),
        (Request::Monitor(MonitorRequest::PublishDraft), "monitor.file.0"),
        (Request::Monitor(MonitorRequest::OpenSenders { is_damaged: true }), "monitor.senders.0"),
        (start(1), "output.prog.0"),
        (start(2), ""),
        (Request::Rotation(RotationRequest::Rotate { log: log(), identity, busy: false }), "output.files.0"),
        (Request::Rotation(RotationRequest::Tidy { log: log(), compress: false }), "housekeeping.main.0"),
        (Request::Rotation(RotationRequest::Tidy { log: log(), compress: true }), ""),
    ] {
        let permitted = assignments.iter().filter(|assignment| assignment.permits(&request));
        assert_eq!(
            String::from_iter(permitted.map(|assignment| assignment.process.id.to_string())),
            child,
            "{request:?}"
        );
    }
}
