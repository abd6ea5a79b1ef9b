//! Connections neither leak descriptors nor, by using them all up, stop anything else.

use std::net::TcpStream;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ringlog_sys::channel::Channel;

use crate::harness::net::loopback;
use crate::harness::{Daemon, Sender, procfs, skip, usual, wait_until};

#[test]
fn running_out_of_descriptors_neither_spins_nor_floods_and_passes() {
    // For anyone but root, the limit also covers the descriptors that all of that user's processes are passing.
    if skip::without_root() || skip::without_program("prlimit") {
        return;
    }
    let mut daemon = Daemon::prepare(
        r#"(
            inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
            outputs: {
                "out": (from: ["in"], to: File(path: "$DIR/out")),
                "own": (from: ["ringlogd"], to: File(path: "$DIR/own")),
            },
        )"#,
    );
    daemon.wrapper = vec!["prlimit".into(), "--nofile=64".into()];
    daemon.launch();
    let mut early = Sender::tcp(daemon.port("in"));
    daemon.expect_exactly("out", &[early.send(10)]);
    let crowd: Vec<TcpStream> = (0..100).map(|_| TcpStream::connect(loopback(daemon.port("in"))).unwrap()).collect();
    daemon.wait_for_text("own", "(os error 24)");

    let used = procfs::cpu_time_beside_a_busy_thread(daemon.pid());
    assert!(used < Duration::from_millis(150), "it spins: {used:?}");
    assert!(daemon.read("own").matches("(os error 24)").count() < 5, "{}", daemon.read("own"));

    std::fs::rename(daemon.path("out"), daemon.path("out.1")).unwrap();
    let (sending, receiving) = Channel::pair().unwrap();
    let any_file = std::fs::File::open("/dev/null").unwrap();
    (0..10).for_each(|_| sending.send(b"on their way", &[any_file.as_fd(); 8]).unwrap());
    daemon.hang_up();
    let mut is_reopened = || {
        early.send(1);
        usual::file_size(&daemon, "out") > 0
    };
    // Without CAP_SYS_RESOURCE, the file cannot be passed on while those descriptors count against the limit.
    let is_waiting_helper = |pid| {
        let field = |name| procfs::status_field(pid, name).unwrap_or_default();
        field("Name") == "ringlogd" && field("State").starts_with('S')
    };
    wait_until("a try at reopening", || {
        is_reopened() || procfs::children(daemon.pid()).into_iter().any(is_waiting_helper)
    });
    drop((sending, receiving));
    wait_until("the file to be reopened", is_reopened);
    assert_eq!(daemon.status().output("out", "dropped"), 0);

    drop(crowd);
    daemon.wait_for_all("out", &[Sender::tcp(daemon.port("in")).send(10)]);
    assert_eq!(daemon.status().restarts("reader"), 0);
}

#[test]
fn connections_that_send_nothing_leak_nothing() {
    if skip::without_root() {
        return;
    }
    let daemon = Daemon::start(&usual::config("", "Rfc3339").replace("Unix(", "UnixStream("));
    // A listener accepts in order, so these come after every earlier connection.
    let log_by_both = || {
        let senders = [Sender::tcp(daemon.port("in")), Sender::unix_stream(daemon.path("log.sock"))];
        daemon.wait_for_all("out", &senders.map(|mut sender| sender.send(1)))
    };
    let open = || procfs::tree(daemon.pid()).into_iter().map(|pid| procfs::descriptors(pid).len()).sum::<usize>();
    log_by_both();
    let before = open();
    for _ in 0..1000 {
        TcpStream::connect(loopback(daemon.port("in"))).unwrap();
        UnixStream::connect(daemon.path("log.sock")).unwrap();
    }
    assert_eq!(log_by_both().other_lines, 0);
    wait_until("the descriptors to be closed", || open() <= before);
    assert_eq!(daemon.status().restarts("reader"), 0);
}
