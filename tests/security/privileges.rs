//! Children of a root supervisor keep nothing of root's.

use crate::harness::{Daemon, Sender, Signal, procfs, skip, usual};

fn assert_children_are_unprivileged(daemon: &Daemon) {
    let nobody = nix::unistd::User::from_name("nobody").unwrap().unwrap();
    for pid in ["reader", "worker", "output"].into_iter().flat_map(|role| daemon.pids(role)) {
        let field = |name| procfs::status_field(pid, name).unwrap();
        assert_eq!(field("Uid"), vec![nobody.uid.to_string(); 4].join("\t"));
        assert_eq!(field("Gid"), vec![nobody.gid.to_string(); 4].join("\t"));
        assert_eq!(field("Groups"), "");
        for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
            assert_eq!(field(set), "0000000000000000", "{set} of {}", field("Name"));
        }
        assert_eq!(field("NoNewPrivs"), "1");
        assert!(field("Name").starts_with("rl-"), "{}", field("Name"));
    }
}

/// Once a message of each kind is through, every child has finished setting itself up.
fn log_by_every_input(daemon: &Daemon) {
    let senders =
        [Sender::tcp(daemon.port("in")), Sender::udp(daemon.port("in")), Sender::unix(daemon.path("log.sock"))];
    daemon.wait_for_all("out", &senders.map(|mut sender| sender.send(1)));
}

#[test]
fn children_have_no_uid_group_or_capability_of_roots_even_after_a_restart() {
    if skip::without_root() || skip::without_program("setpriv") {
        return;
    }
    let mut daemon = Daemon::prepare(&usual::config(r#"user: "nobody","#, "Rfc3339"));
    daemon.wrapper = ["setpriv", "--groups=0,4", "--inh-caps=+chown", "--ambient-caps=+chown"].map(String::from).into();
    daemon.launch();
    log_by_every_input(&daemon);
    assert_children_are_unprivileged(&daemon);

    for role in ["reader", "worker", "output"] {
        daemon.signal(role, Signal::SIGKILL);
    }
    log_by_every_input(&daemon);
    assert_children_are_unprivileged(&daemon);
}
