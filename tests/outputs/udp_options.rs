//! Multicast in both directions, and a relay that ignores refusals.

use crate::harness::links::{Member, add_link, has_joined, ip, send_to_group, udp_to_closed_ports};
use crate::harness::{Daemon, Sender, namespace, run, wait_until};

fn relay(keys: &str) -> String {
    format!(
        r#"(inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{"out": (from: ["in"], to: {keys}, format: Template("{{msg}}"))}})"#
    )
}

#[test]
fn multicast_relay_waits_for_its_interface_and_follows_it() {
    namespace::private(|| {
        let daemon = Daemon::start(&relay(r#"Udp(address: "239.7.7.7", multicast_interface: "lan")"#));
        daemon.wait_for_stderr("cannot send on lan");
        for round in 0..2 {
            add_link("lan", 1);
            let member = Member::join("239.7.7.7:514".parse().unwrap(), "lan");
            Sender::tcp(daemon.port("in")).send_raw(format!("<14>app: round {round}\n"));
            assert_eq!(member.receive(), (format!("round {round}"), 1));
            daemon.expect_counters("out", [round + 1, 0, 0]);
            ip("link delete lan");
        }
    });
}

#[test]
fn two_inputs_take_one_ipv4_group_on_an_interface_each() {
    namespace::private(|| {
        add_link("lan", 1);
        let mut daemon = Daemon::start(
            r#"(inputs: {"lan": Udp(listen: "239.7.7.7%lan:514"), "wan": Udp(listen: "239.7.7.7%wan:514")},
                outputs: {"out": (from: ["lan", "wan"], to: File(path: "$DIR/out"), format: Template("{input} {msg}"))})"#,
        );
        add_link("wan", 2);
        for link in ["lan", "wan"] {
            wait_until("the group to be joined", || has_joined(link, "239.7.7.7"));
            send_to_group("239.7.7.7:514", link, &format!("<14>app: on {link}"));
            daemon.wait_for_text("out", &format!("on {link}"));
        }
        daemon.stop();
        assert_eq!(daemon.lines("out"), ["lan on lan", "wan on wan"]);
    });
}

#[test]
fn relay_that_ignores_refusals_sends_each_line_once_but_still_waits_for_a_route() {
    namespace::private(|| {
        let daemon = Daemon::start(&relay(r#"Udp(address: "192.0.2.9", ignore_refusals: true)"#));
        Sender::tcp(daemon.port("in")).send(1000);
        daemon.wait_for_stderr("cannot reach 192.0.2.9:514");
        ip("address add 192.0.2.9/32 dev lo");
        daemon.expect_counters("out", [1000, 0, 0]);
        wait_until("every datagram to be refused", || udp_to_closed_ports() >= 1000);
        assert_eq!(udp_to_closed_ports(), 1000);
    });
}

#[test]
fn options_that_cannot_apply_are_refused() {
    for (to, error) in [
        (r#"Udp(address: "127.0.0.1", multicast_ttl: 2)"#, "127.0.0.1 is not a multicast group"),
        (r#"Udp(address: "239.7.7.7", multicast_ttl: 256)"#, "multicast_ttl"),
        (r#"Udp(address: "239.7.7.7", multicast_interface: "a/b")"#, "is not an interface's name"),
        (r#"Tcp(address: "127.0.0.1", ignore_refusals: true)"#, "has no `ignore_refusals`"),
    ] {
        let refused = run(Daemon::prepare(&relay(to)).command().arg("--check"));
        assert!(refused.code == 78 && refused.stderr.contains(error), "{refused:?}");
    }
}
