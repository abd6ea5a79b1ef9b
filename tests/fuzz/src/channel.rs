//! Whatever a child sends, the supervisor decodes it or refuses it, and grants only what that child's assignment names.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use ringlog_ipc::handlers::HandlerRequest;
use ringlog_ipc::{Assignment, FromChild, Request, wire};
use ringlog_queue::store::QueueStore;
use ringlog_sys::channel::Channel;

const CONFIG: &str = r#"(
    inputs: {"in": Tcp(listen: "127.0.0.1:6514", tls: (certificate: "/c", key: "/k")), "t": Tail(path: "/t/*")},
    outputs: {
        "f": (to: File(path: "/log/{host}/{app}-{year}.log", rotate: (size: "1MiB"))),
        "p": (to: Program(command: ["cat"])),
    },
)"#;

static ASSIGNMENTS: LazyLock<Vec<Assignment>> = LazyLock::new(|| {
    let plan = ringlog_config::load_text(CONFIG, Default::default(), &Default::default()).expect("a valid config");
    let directory = tempfile::tempdir().expect("a directory");
    let mut store = QueueStore::open(directory.path(), directory.path()).expect("a store");
    let queues = ringlog_supervisor::provide_queues(&plan, &mut store).expect("queues");
    ringlog_supervisor::assignments(&plan, &queues, &store)
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (child, supervisor) = Channel::pair().expect("a channel");
    child.send(data, &[]).expect("room");
    match wire::receive(&supervisor, 0) {
        Ok(Some((FromChild::Ask(_, request), _))) => {
            ASSIGNMENTS.iter().filter(|child| child.permits(&request)).for_each(|child| check_grant(child, &request))
        }
        Ok(Some((_, descriptors))) => assert!(descriptors.is_empty()),
        Ok(None) => panic!("the message vanished"),
        // JSON is a narrow way to a path, so what is not JSON is tried as one.
        Err(_) => check_path(data),
    }
});

fn check_grant(child: &Assignment, request: &Request) {
    let (reads, writes) = (&child.process.inputs, &child.process.outputs);
    match request {
        Request::OpenLog { output, path, .. } => {
            assert!(output == "f" && writes.contains(output));
            check_path(path);
        }
        Request::OpenSecret(path) => assert!(reads == &["in"] && ["/c", "/k"].map(Path::new).contains(&&**path)),
        Request::Tail(request) => assert!(reads.iter().any(|input| input == request.input())),
        Request::Handler(HandlerRequest::Start { output, seat }) => {
            assert!(writes == &["p"] && output == "p" && *seat == 0)
        }
        Request::Rotation(request) => assert!(request.subject().0 == "f" && reads.is_empty()),
        Request::OpenResolver => panic!("no child of this config looks up names"),
        _ => {}
    }
}

fn check_path(path: &[u8]) {
    if ringlog_fuzz::is_granted(path) {
        ringlog_fuzz::check_path(path);
    }
}
