//! Listening and forwarding.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::process::Command;

use super::{CONFIG, Host, reload, start};
use crate::harness::links::{Member, add_link, has_joined, ip, send_to_group, udp_to_closed_ports};
use crate::harness::{Collector, Process, RINGLOGCTL, Sender, run, wait_until};

/// The IPv4 addresses that are bound, and not connected.
fn listening() -> Vec<String> {
    let table = fs::read_to_string("/proc/thread-self/net/udp").unwrap();
    let rows = table.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()));
    let address = |text: &str| {
        let number = |hex| u32::from_str_radix(hex, 16).unwrap();
        let (ip, port) = text.split_once(':').unwrap();
        SocketAddrV4::new(Ipv4Addr::from(number(ip).to_ne_bytes()), number(port) as u16).to_string()
    };
    rows.filter(|row| row[2] == "00000000:0000").map(|row| address(row[1])).collect()
}

/// A second daemon, with directories of its own.
fn start_receiver(host: &Host, config: &str, flags: &str) -> Process {
    host.put("/etc/second.conf", config);
    let own = "-FKnH -m0 -f /etc/second.conf -p /run/second.sock -P /run/second.pid --run-dir /run/second \
        --state-dir /var/lib/second";
    let mut command = host.command("syslogd");
    let daemon =
        Process::spawn(command.args(format!("{own} {flags}").split_whitespace()), &host.scratch.path("second"));
    wait_until("the receiver", || run(Command::new(RINGLOGCTL).args(["--run-dir", "/run/second", "status"])).code == 0);
    daemon
}

#[test]
fn hangup_moves_the_listener_even_to_an_address_that_comes_later() {
    Host::with(|host| {
        // A daemon that starts with no low port gives up the right to open one.
        let daemon = start(host, "listen 127.0.0.1:600\n", "");
        for (config, expected) in [
            ("secure_mode 2\n", &[][..]),
            ("secure_mode 1\nlisten :5140\n", &[]),
            ("secure_mode 0\n", &["0.0.0.0:514"]),
            ("listen 127.0.0.1:5140\n", &["127.0.0.1:5140"]),
            ("listen 192.0.2.9:5141\nuser.* -/var/log/all\n", &["192.0.2.9:5141"]),
        ] {
            host.put(CONFIG, config);
            reload(host, &daemon);
            wait_until(&format!("{expected:?} alone"), || listening() == expected);
        }
        ip("address add 192.0.2.9/32 dev lo");
        Sender::udp_to("192.0.2.9:5141".parse().unwrap()).send_raw("<14>app: at last");
        host.scratch.wait_for_text("/var/log/all", "app: at last");
    });
}

#[test]
fn secure_mode_changes_at_a_hangup() {
    Host::with(|host| {
        let config = |mode| format!("secure_mode={mode}\nuser.* @127.0.0.1:20514\nuser.* -/var/log/all\n");
        let (collector, mut daemon) = (Collector::udp(20514), start(host, &config(2), "-b :5140"));
        for (round, mode) in [2, 1, 0, 1, 2].into_iter().enumerate() {
            host.put(CONFIG, &config(mode));
            reload(host, &daemon);
            wait_until("the port to follow", || listening().contains(&"0.0.0.0:5140".into()) == (mode == 0));
            Sender::unix("/dev/log").send_raw(format!("<14>app: mode {mode}"));
            host.scratch.wait_for_lines("/var/log/all", round + 1);
        }
        assert!(daemon.terminate().success());
        assert_eq!(collector.wait_for_lines(3), ["<14>app: mode 1", "<14>app: mode 0", "<14>app: mode 1"]);
    });
}

#[test]
fn forwarding_goes_on_while_the_port_is_closed() {
    Host::with(|host| {
        let daemon = start(host, "user.* @127.0.0.2\n", "-s");
        reload(host, &daemon);
        Sender::unix("/dev/log").with_header("<14>app: ").send(300);
        wait_until("every line to be sent", || udp_to_closed_ports() >= 300);
        let collector = Collector::bind(&SocketAddr::from(([127, 0, 0, 2], 514)).into(), socket2::Type::DGRAM);
        Sender::unix("/dev/log").send_raw("<14>app[5]: open now");
        assert_eq!(collector.wait_for_lines(1), ["<14>app[5]: open now"]);
        assert_eq!(udp_to_closed_ports(), 300);
    });
}

#[test]
fn one_daemon_forwards_to_another_in_each_format() {
    Host::with(|host| {
        let _receiver = start_receiver(host, "ntp.* /var/log/far ;RFC5424\n", "-b :5140 -a [::1]:*");
        let rules = "ntp.=info @[::1]:5140 ;RFC5424\nntp.=notice @[::1]:5140 ;RFC3164\nntp.=err @[::1]:5140\n";
        let _sender = start(host, rules, "-sH");
        for (priority, line) in
            [(102, " clock ntpd 4 STEP - text"), (101, " clock ntpd 4 - - text"), (99, " ::1 ntpd 4 - - text")]
        {
            Sender::unix("/dev/log").send_raw(format!("<{priority}>1 - clock ntpd 4 STEP - text"));
            host.scratch.wait_for_text("/var/log/far", line);
        }
        // What sysklogd's `logger -b` sends: a host, and no time.
        Sender::udp_to("[::1]:5140".parse().unwrap()).send_raw("<102>kiosk script[66]: text");
        host.scratch.wait_for_text("/var/log/far", " kiosk script 66 - - text");
    });
}

#[test]
fn group_with_no_interface_follows_the_routing_table() {
    Host::with(|host| {
        add_link("lan", 1);
        ip("route add 224.0.0.0/4 dev lan");
        let _receiver = start_receiver(host, "listen 239.7.7.7\nuucp.* /var/log/far\n", "");
        let _sender = start(host, "uucp.* @239.7.7.7 ;RFC5424\n", "-s");
        wait_until("the group to be joined", || has_joined("lan", "239.7.7.7"));
        Sender::unix("/dev/log").send_raw("<70>uucico: to the group");
        host.scratch.wait_for_text("/var/log/far", "uucico: to the group");
    });
}

#[test]
fn listen_joins_a_group_on_the_named_interface_alone() {
    Host::with(|host| {
        add_link("lan", 1);
        add_link("wan", 2);
        let config = "listen 239.7.7.7:5140%lan\nlisten [ff05::77]%lan\nuser.* -/var/log/all\n";
        let mut daemon = start(host, config, "-b 239.7.7.8%lan");
        for group in ["239.7.7.7:5140", "[ff05::77]:514", "239.7.7.8:514"] {
            let address = group.parse::<SocketAddr>().unwrap().ip().to_string();
            wait_until("the group to be joined", || has_joined("lan", &address));
            assert!(!has_joined("wan", &address));
            // With a member there, the kernel does take the datagram in.
            let _member = Member::join(SocketAddr::new(address.parse().unwrap(), 9), "wan");
            send_to_group(group, "wan", "<14>app: stray");
            send_to_group(group, "lan", &format!("<14>app: for {group}"));
            host.scratch.wait_for_text("/var/log/all", &format!("for {group}"));
        }
        assert!(daemon.terminate().success());
        assert_eq!(host.scratch.lines("/var/log/all").len(), 3);
    });
}

#[test]
fn iface_and_ttl_steer_a_forward_to_a_group_and_survive_conversion() {
    Host::with(|host| {
        add_link("lan", 1);
        add_link("wan", 2);
        ip("route add default dev wan");
        host.put(
            CONFIG,
            "secure_mode 1\nuser.* @239.7.7.7 ;iface=lan,ttl=9\nuser.* @[ff05::77]:5140 ;ttl=4,iface=lan\n",
        );
        let members = ["239.7.7.7:514", "[ff05::77]:5140"].map(|group| Member::join(group.parse().unwrap(), "lan"));
        for config in [CONFIG, &host.convert(CONFIG)] {
            let mut daemon = host.start("ringlogd", &["--foreground", "--config", config]);
            Sender::unix("/dev/log").send_raw("<14>app: to all");
            assert_eq!(members.each_ref().map(Member::receive), [9, 4].map(|ttl| ("<14>app: to all".to_owned(), ttl)));
            assert!(daemon.terminate().success());
        }
    });
}

#[test]
fn forward_to_its_own_port_is_refused_and_needless_multicast_options_get_notes() {
    Host::with(|host| {
        let check = |config| {
            host.put(CONFIG, config);
            run(host.command("syslogd").arg("--check"))
        };
        for config in ["notify /bin/true\n*.* @127.0.0.1\n", "listen 239.7.7.7%lo\n*.* @239.7.7.7\n"] {
            let refused = check(config);
            assert!(refused.code == 78 && refused.stderr.contains("comes back to it"), "{refused:?}");
        }
        let plan = check("listen 127.0.0.1:5140%lo\n*.* @127.0.0.2:5141 ;ttl=3\n").success();
        assert_eq!(plan.matches("no multicast group").count(), 2, "{plan}");
    });
}
