//! The host changes under a running daemon: its zone, its names, its mounts and its kernel log.

use std::fs::{self, Permissions};
use std::net::{SocketAddr, UdpSocket};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde_json::Value;
use socket2::{Domain, Socket, Type};

use crate::harness::certificates::Authority;
use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{Collector, Daemon, Sender, Signal, alone, find_program, run, skip, wait_for, wait_until};
use crate::inputs::tailing::append;

/// The TCP input `tcp`, and `inputs`, all written to `out`.
fn config(settings: &str, inputs: &str) -> String {
    format!(
        r#"({settings} inputs: {{"tcp": Tcp(listen: "127.0.0.1:$PORT_in"), {inputs}}},
            outputs: {{"out": (select: "*.*;syslog.none", to: File(path: "$DIR/out"), format: Json)}})"#
    )
}

/// Replaces `/etc` with a small one that the test may change.
fn private_etc(daemon: &Daemon) {
    daemon.write("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
    for name in ["passwd", "group"] {
        fs::copy(format!("/etc/{name}"), daemon.path("etc").join(name)).unwrap();
    }
    namespace::bind(daemon.path("etc"), "/etc");
}

/// A TZif file for a zone that is always so many hours east.
fn zone(hours: i32) -> Vec<u8> {
    let counts = [0, 0, 0, 0, 1, 4].map(u32::to_be_bytes);
    [b"TZif", &[0; 16][..], counts.as_flattened(), &(hours * 3600).to_be_bytes(), b"\0\0ZZZ\0"].concat()
}

/// Sends `line`, and returns its record.
fn log(daemon: &Daemon, sender: &mut Sender, line: &str) -> Value {
    let earlier = daemon.lines("out").len();
    sender.send_raw(format!("{line}\n"));
    daemon.wait_for_json("out", earlier + 1).remove(earlier)
}

fn error_of(daemon: &Daemon, input: &str) -> Option<String> {
    daemon.status().json["inputs"][input]["error"].as_str().map(str::to_owned)
}

fn wait_until_open(daemon: &Daemon, input: &str) {
    wait_until("the input's error to end", || error_of(daemon, input).is_none());
}

fn ip(words: &str) {
    run(Command::new(find_program("ip").unwrap()).args(words.split(' '))).success();
}

fn has_listener(daemon: &Daemon, name: &str) -> bool {
    UnixDatagram::unbound().unwrap().connect(daemon.path(name)).is_ok()
}

#[test]
fn new_zone_is_followed_by_every_model_and_closes_no_connection() {
    namespace::private(|| {
        for model in [1, 6] {
            let mut daemon = Daemon::prepare(&config(&format!("model: {model},"), ""));
            private_etc(&daemon);
            fs::write(daemon.path("east"), zone(9)).unwrap();
            daemon.wrapper = ["env", "-u", "TZ"].map(String::from).into();
            daemon.launch();
            let mut sender = Sender::tcp(daemon.port("in"));
            let mut is_at = |offset| log(&daemon, &mut sender, "text")["time"].as_str().unwrap().ends_with(offset);
            assert!(is_at("+00:00"));
            symlink(daemon.path("east"), "/etc/localtime").unwrap();
            daemon.ctl(&["reload"]).success();
            assert!(is_at("+09:00"));
            fs::write(daemon.path("east"), zone(3)).unwrap();
            wait_until("the rewritten zone", || is_at("+03:00"));
            nix::mount::umount2("/etc", nix::mount::MntFlags::MNT_DETACH).unwrap();
        }
    });
}

#[test]
fn rotated_file_is_named_in_the_new_zone() {
    let text = config("", "").replace(r#""$DIR/out")"#, r#""$DIR/out", rotate: (every: Week))"#);
    let mut daemon = Daemon::prepare(&text);
    fs::write(daemon.path("zone"), zone(-12)).unwrap();
    daemon.environment.push(("TZ".into(), daemon.path("zone").into()));
    daemon.launch();
    let mut sender = Sender::tcp(daemon.port("in"));
    fs::write(daemon.path("zone"), zone(14)).unwrap();
    wait_until("the new zone", || log(&daemon, &mut sender, "text")["time"].as_str().unwrap().ends_with("+14:00"));
    let today = || jiff::tz::offset(14).to_datetime(jiff::Timestamp::now()).date().to_string().replace('-', "");
    let before = today();
    daemon.ctl(&["rotate"]).success();
    let (names, after) = (format!("{:?}", daemon.files_in("")), today());
    assert!(names.contains(&before) || names.contains(&after), "{names}");
}

#[test]
fn new_bundle_of_authorities_is_trusted_unasked() {
    let tls =
        r#""tls": Tcp(listen: "127.0.0.1:$PORT_tls", tls: (certificate: "$DIR/server.pem", key: "$DIR/server.key"))"#;
    let mut collector = Daemon::prepare(&config("", tls));
    Authority::with_usual_files(&collector);
    collector.launch();
    let mut edge = Daemon::prepare(&format!(
        r#"(inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{"far": (from: ["in"], to: Tcp(address: "127.0.0.1:{}", tls: (name: "server.test")))}})"#,
        collector.port("tls")
    ));
    Authority::new(&edge, "bundle");
    edge.environment.push(("SSL_CERT_FILE".into(), edge.path("bundle.pem").into()));
    edge.launch();
    Sender::tcp(edge.port("in")).send_raw("<13>app: trusted at last\n");
    edge.wait_for_status("the refusal", |status| status.json["outputs"]["far"]["state"] == "unreachable");
    edge.write("bundle.pem", &collector.read("ca.pem"));
    collector.wait_for_text("out", "trusted at last");
}

#[test]
fn named_zone_whose_file_or_directory_is_replaced_is_read_again() {
    for model in [1, 6] {
        let text = config(&format!("model: {model},"), r#""udp": Udp(listen: "127.0.0.1:$PORT_in", timezone: "Far")"#);
        let mut daemon = Daemon::prepare(&text);
        append(&daemon, "zones/Far", zone(2));
        daemon.environment.push(("TZDIR".into(), daemon.path("zones").into()));
        daemon.launch();
        let mut sender = Sender::udp(daemon.port("in"));
        let line = "<13>Mar  4 09:15:02 far app: text";
        let mut is_at = |offset| log(&daemon, &mut sender, line)["time"].as_str().unwrap().ends_with(offset);
        assert!(is_at("+02:00"));
        fs::write(daemon.path("zones/Far"), zone(4)).unwrap();
        wait_until("the rewritten zone", || is_at("+04:00"));
        append(&daemon, "next/Far", zone(6));
        fs::rename(daemon.path("zones"), daemon.path("old")).unwrap();
        fs::rename(daemon.path("next"), daemon.path("zones")).unwrap();
        wait_until("the new directory", || is_at("+06:00"));
        assert!(daemon.status().processes().iter().all(|process| process.restarts == 0));
    }
}

#[test]
fn new_hostname_is_followed_unless_the_config_names_one() {
    namespace::private(|| {
        unshare(CloneFlags::CLONE_NEWUTS).unwrap();
        nix::unistd::sethostname("before").unwrap();
        let local = r#""local": Unix(path: "$DIR/log")"#;
        let pinned = Daemon::start(&config(r#"hostname: "before","#, local));
        let following = Daemon::start(&config("", local));
        let host = |daemon: &Daemon| log(daemon, &mut Sender::unix(daemon.path("log")), "text")["host"].clone();
        assert_eq!(host(&following), "before");
        nix::unistd::sethostname("after.example").unwrap();
        wait_until("the new name", || host(&following) == "after");
        assert_eq!(host(&pinned), "before");
    });
}

#[test]
fn resolver_file_that_links_to_a_later_or_a_replaced_target_is_read() {
    namespace::private(|| {
        let relay = |name| format!(r#""{name}": (from: ["in"], to: Tcp(address: "{name}.test:$PORT_{name}"))"#);
        let mut daemon = Daemon::prepare(&format!(
            r#"(inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}}, outputs: {{{}, {}}})"#,
            relay("first"),
            relay("second")
        ));
        private_etc(&daemon);
        symlink(daemon.path("late/hosts"), "/etc/hosts").unwrap();
        daemon.launch();
        let sent = Sender::tcp(daemon.port("in")).send(10);
        for name in ["first", "second"] {
            let collector = Collector::tcp(daemon.port(name));
            daemon.write("late/hosts", &format!("127.0.0.1 {name}.test\n"));
            collector.expect_exactly(&[sent]);
        }
    });
}

#[test]
fn inputs_that_cannot_be_opened_cost_only_themselves_and_are_tried_again() {
    namespace::private(|| {
        let inputs = r#""kernel": Kernel(path: "$DIR/kmsg"), "socket": Unix(path: "$DIR/disk/log"),
            "stream": UnixStream(path: "$DIR/late/log", create_directory: false), "fifo": Fifo(path: "$DIR/disk/fifo"),
            "jail": Unix(path: "$DIR/jail/log")"#;
        let mut daemon = Daemon::prepare(&config("", inputs));
        let _disk = Tmpfs::mount(daemon.path("disk"), 1 << 20);
        let remount =
            |flags| mount(None::<&str>, &daemon.path("disk"), None::<&str>, MsFlags::MS_REMOUNT | flags, None::<&str>);
        remount(MsFlags::MS_RDONLY).unwrap();
        fs::create_dir_all(daemon.path("jail/log")).unwrap();
        fs::set_permissions(daemon.path("jail"), Permissions::from_mode(0o777)).unwrap();
        daemon.launch();
        let (names, mut tcp) = (["kernel", "socket", "stream", "fifo", "jail"], Sender::tcp(daemon.port("in")));
        assert_eq!(log(&daemon, &mut tcp, "<13>app: served")["msg"], "served");
        for name in names {
            assert!(error_of(&daemon, name).unwrap().starts_with("cannot open "));
            assert_eq!(daemon.stderr().matches(&format!("input {name}: cannot open ")).count(), 1);
        }
        assert!(daemon.ctl(&["status"]).success().contains("Read-only file system"));
        daemon.ctl(&["reload"]).success();

        mount(None::<&str>, &daemon.path("disk"), None::<&str>, MsFlags::MS_REMOUNT, None::<&str>).unwrap();
        fs::remove_dir(daemon.path("jail/log")).unwrap();
        fs::create_dir(daemon.path("late")).unwrap();
        daemon.write("kmsg", "6,0,0,-;from the kernel\n");
        names.iter().for_each(|name| wait_until_open(&daemon, name));
        daemon.wait_for_text("out", "from the kernel");
        for (name, mut sender) in [
            ("socket", Sender::unix(daemon.path("disk/log"))),
            ("jail", Sender::unix(daemon.path("jail/log"))),
            ("stream", Sender::unix_stream(daemon.path("late/log"))),
            ("fifo", Sender::stream(crate::inputs::tailing::open(&daemon, "disk/fifo"))),
            ("tcp", tcp),
        ] {
            assert_eq!(log(&daemon, &mut sender, "text")["input"], name);
        }
        assert!(daemon.status().processes().iter().all(|process| process.restarts == 0));
        daemon.stop();
    });
}

#[test]
fn kernel_without_ipv6_costs_only_its_inputs() {
    alone(|| {
        let is_ipv6 = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, nix::libc::AF_INET6 as u64);
        let calls = [(nix::libc::SYS_socket, vec![SeccompRule::new(vec![is_ipv6.unwrap()]).unwrap()])].into();
        let (absent, machine) =
            (SeccompAction::Errno(nix::libc::EAFNOSUPPORT as u32), std::env::consts::ARCH.try_into());
        let mut daemon = Daemon::prepare(&config("", r#""six": Tcp(listen: "[::1]:$PORT_in")"#));
        let filter = SeccompFilter::new(calls, SeccompAction::Allow, absent, machine.unwrap()).unwrap();
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        daemon.launch();
        assert!(error_of(&daemon, "six").unwrap().ends_with("is IPv6 disabled?"));
        assert_eq!(log(&daemon, &mut Sender::tcp(daemon.port("in")), "text")["input"], "tcp");
        daemon.stop();
    });
}

#[test]
fn missing_tls_files_show_in_the_status() {
    let tls = r#""tls": Tcp(listen: "127.0.0.1:$PORT_tls", tls: (certificate: "$DIR/cert", key: "$DIR/key"))"#;
    let daemon = Daemon::start(&config("", tls));
    let error = wait_for("the error", || error_of(&daemon, "tls"));
    assert!(error.contains(&daemon.expand("cannot read $DIR/")) && error_of(&daemon, "tcp").is_none(), "{error}");
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    daemon.write("key", &issued.signing_key.serialize_pem());
    daemon.write("cert", &issued.cert.pem());
    wait_until_open(&daemon, "tls");
}

#[test]
fn starts_with_dockers_capabilities_and_no_kernel_log() {
    if skip::without_program("setpriv") {
        return;
    }
    namespace::private(|| {
        namespace::private_dev();
        let inputs = r#""kernel": Kernel(), "local": Unix(path: "/dev/log"), "udp": Udp(listen: "127.0.0.1:514")"#;
        let mut daemon = Daemon::prepare(&config("", inputs));
        let kept = "--bounding-set=-all,+chown,+dac_override,+fsetid,+fowner,+mknod,+net_raw,+setgid,+setuid,\
                    +setfcap,+setpcap,+net_bind_service,+sys_chroot,+kill,+audit_write";
        daemon.wrapper = ["setpriv", kept].map(String::from).into();
        daemon.launch();
        assert!(error_of(&daemon, "kernel").unwrap().contains("CAP_SYSLOG"));
        daemon.ctl(&["reload"]).success();
        assert_eq!(log(&daemon, &mut Sender::unix("/dev/log"), "text")["input"], "local");
        assert_eq!(log(&daemon, &mut Sender::udp(514), "text")["input"], "udp");
        daemon.stop();
    });
}

#[test]
fn socket_fifo_and_tailed_path_follow_a_mount_and_its_end() {
    namespace::private(|| {
        let inputs = r#""socket": Unix(path: "$DIR/disk/log"), "fifo": Fifo(path: "$DIR/disk/fifo"),
            "tail": Tail(path: "$DIR/disk/app/*.log")"#;
        let daemon = Daemon::start(&config("", inputs));
        append(&daemon, "disk/app/a.log", "below\n");
        daemon.wait_for_text("out", "below");
        let disk = Tmpfs::mount(daemon.path("disk"), 1 << 20);
        append(&daemon, "disk/app/a.log", "above\n");
        wait_until("the socket and the FIFO", || {
            has_listener(&daemon, "disk/log") && daemon.path("disk/fifo").exists()
        });
        Sender::unix(daemon.path("disk/log")).send_raw("by socket");
        append(&daemon, "disk/fifo", "by fifo\n");
        ["above", "by socket", "by fifo"].iter().for_each(|text| drop(daemon.wait_for_text("out", text)));
        drop(disk);
        append(&daemon, "disk/app/a.log", "revealed\n");
        daemon.wait_for_text("out", "revealed");
        wait_until("the socket", || has_listener(&daemon, "disk/log"));
        assert_eq!(daemon.lines("out").len(), 5);
    });
}

#[test]
fn socket_and_tailed_path_follow_a_directory_swapped_behind_a_symlink() {
    let inputs = r#""socket": Unix(path: "$DIR/link/log"), "tail": Tail(path: "$DIR/link/a.log")"#;
    let mut daemon = Daemon::prepare(&config("", inputs));
    append(&daemon, "release/logs/a.log", "old\n");
    symlink(daemon.path("release/logs"), daemon.path("link")).unwrap();
    daemon.launch();
    daemon.wait_for_text("out", "old");
    fs::rename(daemon.path("release"), daemon.path("previous")).unwrap();
    append(&daemon, "release/logs/a.log", "swapped\n");
    daemon.wait_for_text("out", "swapped");
    wait_until("the socket", || has_listener(&daemon, "link/log"));
    assert_eq!(log(&daemon, &mut Sender::unix(daemon.path("link/log")), "text")["input"], "socket");
}

#[test]
fn run_dir_follows_a_mount_and_its_end_and_loses_nothing() {
    namespace::private(|| {
        let mut daemon = Daemon::start(&config("", "").replace("Json", "Raw"));
        let (mut sender, mut disk) = (Sender::tcp(daemon.port("in")), None);
        for round in 1..=2 {
            sender.send(1000);
            disk = disk.is_none().then(|| Tmpfs::mount(&daemon.run_dir, 256 << 20));
            wait_until("the repair", || daemon.stderr().matches("has been made again").count() == round);
            wait_until("an answer", || daemon.ctl(&["status", "--json"]).stdout.contains(r#""state":"running""#));
            let status = daemon.status();
            for queue in status.json["queues"].as_array().unwrap().iter().filter(|queue| queue["inherited"] == false) {
                assert!(daemon.run_dir.join(format!("queues/{}.ring", queue["name"].as_str().unwrap())).exists());
            }
            daemon.signal("worker", Signal::SIGKILL);
            daemon.expect_exactly("out", &[sender.send(1000)]);
        }
        daemon.stop();
        daemon.launch();
        daemon.stop();
        daemon.counts("out", &[sender.sent()]).assert_exact();
    });
}

#[test]
fn multicast_input_joins_on_an_interface_that_appears_later_and_takes_one_copy() {
    namespace::private(|| {
        let inputs =
            r#""four": Udp(listen: "239.1.2.3:5514", readers: 2), "six": Udp(listen: "[ff05::123]:5514", readers: 2)"#;
        let mut daemon = Daemon::start(&config("", inputs));
        add_interface();
        let index = nix::net::if_::if_nametoindex("late").unwrap();
        for (group, table, member) in [("239.1.2.3:5514", "igmp", "030201EF"), ("[ff05::123]:5514", "igmp6", "ff05")] {
            let table = || fs::read_to_string(format!("/proc/thread-self/net/{table}")).unwrap();
            wait_until("the group to be joined", || {
                table().split_once("late").is_some_and(|(_, rest)| rest.contains(member))
            });
            let group: SocketAddr = group.parse().unwrap();
            let socket = Socket::new(Domain::for_address(group), Type::DGRAM, None).unwrap();
            socket.bind_device(Some(b"late")).unwrap();
            if group.is_ipv6() {
                socket.set_multicast_if_v6(index).unwrap();
            }
            UdpSocket::from(socket).send_to(format!("<13>app: to {group}").as_bytes(), group).unwrap();
            daemon.wait_for_text("out", &format!("to {group}"));
        }
        daemon.stop();
        assert_eq!(daemon.lines("out").len(), 2);
    });
}

#[test]
fn link_local_input_waits_for_its_interface_and_follows_it() {
    namespace::private(|| {
        let inputs = r#""udp": Udp(listen: "[fe80::2%late]:514"), "stream": Tcp(listen: "[fe80::2%late]:514"),
            "other": Udp(listen: "[fe80::2%never]:514"), "group": Udp(listen: "[ff02::123%late]:514")"#;
        let daemon = Daemon::start(&config("", inputs));
        assert!(error_of(&daemon, "udp").unwrap().contains("on late: No such device"));
        for _ in 0..2 {
            add_interface();
            ["udp", "stream", "group"].iter().for_each(|name| wait_until_open(&daemon, name));
            let address = format!("[fe80::2%{}]:514", nix::net::if_::if_nametoindex("late").unwrap()).parse().unwrap();
            assert_eq!(log(&daemon, &mut Sender::tcp_to(address), "text")["input"], "stream");
            UdpSocket::bind("[::]:0").unwrap().send_to(format!("<13>app: to {address}").as_bytes(), address).unwrap();
            daemon.wait_for_text("out", &format!("to {address}"));
            ip("link delete late");
            wait_until("the errors", || {
                ["udp", "stream", "group"].iter().all(|name| error_of(&daemon, name).is_some())
            });
        }
    });
}

/// A device called `late`, which leads nowhere.
fn add_interface() {
    ip("tuntap add late mode tap");
    ip("address add 192.0.2.1/24 dev late");
    ip("address add fe80::2/64 dev late nodad");
    ip("address add 2001:db8::2/64 dev late nodad");
    ip("link set late up");
    ip("route add ff05::/16 dev late");
}

#[test]
fn ipv6_wildcard_alone_warns_that_it_takes_no_ipv4() {
    namespace::private(|| {
        let inputs =
            r#""alone": Udp(listen: "[::]:601"), "six": Udp(listen: "[::]:514"), "four": Udp(listen: "0.0.0.0:514")"#;
        let daemon = Daemon::start(&config("", inputs));
        daemon.wait_for_stderr("input alone: [::]:601 takes no IPv4");
        assert!(!daemon.stderr().contains("input six"));
    });
}
