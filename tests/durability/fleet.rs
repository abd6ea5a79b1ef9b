//! An edge host and a collector in two network namespaces, over RELP, with everything going wrong in turn.

use std::process::Command;

use crate::harness::{Daemon, Load, Process, Sender, SequenceChecker, Signal, namespace, run, skip, wait_until};

const WINDOW: u64 = 128;
const EDGE: &str = r#"(
    inputs: {"in": Unix(path: "$DIR/log.sock")},
    outputs: {"relay": (from: ["in"], to: Relp(address: "192.0.2.2:2514", window: 128))},
)"#;
const COLLECTOR: &str = r#"(
    inputs: {"in": Relp(listen: "192.0.2.2:2514")},
    outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"))},
)"#;

fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

fn shell(line: &str) {
    run(&mut command(line)).success();
}

/// Puts the collector at the far end of the link `near`. Its namespace lasts as long as the returned process.
fn connect(collector: &mut Daemon) -> Process {
    let holder = Process::spawn(&mut command("unshare --net sleep 600"), &collector.path("holder.stderr"));
    let network = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
    wait_until("the second namespace", || network(&holder.pid().to_string()) != network("self"));
    let far = format!("nsenter --net --target {}", holder.pid());
    shell(&format!("ip link add near up type veth peer name far netns {}", holder.pid()));
    shell("ip address add 192.0.2.1/24 dev near");
    shell(&format!("{far} ip address add 192.0.2.2/24 dev far"));
    shell(&format!("{far} ip link set far up"));
    collector.wrapper = far.split(' ').map(str::to_owned).collect();
    holder
}

#[test]
fn nothing_is_lost_and_each_break_repeats_at_most_a_window() {
    if skip::without_program("nsenter") {
        return;
    }
    namespace::private(|| {
        let trial = "link add trial type veth".split(' ');
        if skip::without_success(Command::new(crate::harness::find_program("ip").unwrap()).args(trial), "veth links") {
            return;
        }
        let mut collector = Daemon::prepare(COLLECTOR);
        let _namespace = connect(&mut collector);
        collector.launch();
        let mut edge = Daemon::start(EDGE);
        let (mut checker, out, mut repeated) = (SequenceChecker::default(), collector.path("out"), 0);
        let mut expect_recovery = |what: &str| {
            let mut arrived = || {
                checker.follow(&out);
                checker.counts(&[])
            };
            let before = arrived().unexpected;
            wait_until(&format!("lines after {what}"), || arrived().unexpected > before + 1500);
            let repeats = arrived().repeated - std::mem::replace(&mut repeated, arrived().repeated);
            assert!(repeats <= WINDOW, "{repeats} repeats after {what}");
        };
        let load = Load::start(Sender::unix(edge.path("log.sock")), 10_000);
        expect_recovery("the start");
        for role in ["reader", "worker", "output", "housekeeping"] {
            for daemon in
                [&edge, &collector].into_iter().filter(|daemon| !daemon.status().processes_of(role).is_empty())
            {
                daemon.signal(role, Signal::SIGKILL);
                expect_recovery(role);
            }
        }
        shell("ip link set near down");
        let received = edge.status().input("in", "received");
        edge.wait_for_status("a backlog", |status| status.input("in", "received") > received + 5000);
        shell("ip link set near up");
        expect_recovery("a cut link");
        collector.restart();
        expect_recovery("the collector's restart");
        collector.kill_everything();
        collector.launch();
        expect_recovery("the collector's death");

        // The edge's socket dies with it, so this time the load is a backlog.
        collector.signal("reader", Signal::SIGSTOP);
        let sent = load.finish().send(20_000);
        edge.wait_for_status("the backlog", |status| status.input("in", "received") == sent.count);
        collector.signal("reader", Signal::SIGCONT);
        edge.kill_everything();
        edge.launch();
        let counts = collector.wait_for_all("out", &[sent]);
        assert_eq!((counts.reordered, counts.damaged, counts.unexpected), (0, 0, 0), "{counts:?}");
        assert!(counts.repeated - repeated <= WINDOW, "{counts:?}");
    });
}
