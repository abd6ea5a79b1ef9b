//! Corners of inputs, outputs and global settings in which ringlogd must do as the real rsyslog does.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use rcgen::DnType;

use super::host::Host;
use crate::harness::certificates::Authority;
use crate::harness::{Collector, Daemon, Peer, Sender, net, run, skip, wait_until};

pub const TCP: &str = "module(load=\"imtcp\")\ninput(type=\"imtcp\" address=\"127.0.0.1\" port=\"10514\")\n";
pub const TEXT: &str = "template(name=\"Text\" type=\"string\" string=\"%msg%\\n\")\n";

pub fn with_rsyslog(body: impl FnOnce(&Host)) {
    if !skip::without_peer(Peer::Rsyslog) {
        Host::with(body);
    }
}

/// Sends each as a line to the input of [`TCP`].
pub fn send<T: AsRef<str>>(messages: impl IntoIterator<Item = T>) {
    net::wait_for_tcp(10514);
    Sender::tcp(10514).send_raw(String::from_iter(messages.into_iter().map(|it| format!("{}\n", it.as_ref()))));
}

fn append(path: &str, text: &str) {
    fs::File::options().append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

fn access(path: &str) -> (u32, u32, u32) {
    fs::metadata(path).map(|file| (file.uid(), file.gid(), file.mode() & 0o777)).unwrap()
}

#[test]
fn header_is_split_at_its_first_words_and_a_missing_host_is_looked_up() {
    let messages = [
        "<38>web sshd[7]: hi",
        "<13>Mar  4 01:02:03 web app:ERROR: disk",
        "<13>Mar  4 01:02:03 app: no host",
        "<13>hello world again",
        "<13>oneword",
        "no priority at all",
        "<13> Mar  4 01:02:03 web app: a space first",
        "<13> lead app: x",
        "<13>Mar  4 2025 01:02:03 web app: a year",
        "<13>Mar  4 01:02:03.123: web app: a fraction and a colon",
        "<13>Mar  4 01:02:03 UTC web app: a zone",
        "<13>Tue Mar  4 01:02:03 web app: a weekday",
        "<13>2025-03-04 01:02:03 web app: no T",
        "<13>2025-03-04T01:02:03 web app: no zone",
        "<13>2025-03-04T01:02:03Z web app[1]x: after the pid",
        "<13>{\"a\": 1}",
        "<13>Mar  4 01:02:03 {\"a\": 1}",
        "<13>Mar  4 01:02:03 web  two: spaces",
        "<13>Mar  4 01:02:03 web- app: x",
        "<13>Mar  4 01:02:03 web",
        "<13>Mar  4 01:02:03 ::1 app: x",
        "<13>Mar  4 01:02:03 web [UFW BLOCK] x",
        "<13>Mar  4 01:02:03 web app[b c]: x",
        "<189>52: *Mar  4 01:02:03.456: %SYS-5-CONFIG_I: x",
        "<166>:Mar 04 01:02:03 UTC: %ASA-6-302014: x",
        "<134>Mar  4 01:02:03 fw CEF:0|Acme|Wall|1|100|hit|5|src=192.0.2.1",
        "<189>date=2025-03-04 time=01:02:03 devname=\"fw\"",
    ];
    with_rsyslog(|host| {
        host.put("/etc/hosts", "127.0.0.1 sender\n");
        let template = "$template T,\"%hostname%|%syslogtag%|%programname%|%procid%|%msg%\\n\"\n";
        let lines = host.same_from_each(&format!("{TCP}{template}*.*;syslog.none /var/log/all;T\n"), |_| {
            send(messages);
            host.scratch.wait_for_lines("/var/log/all", messages.len())
        });
        assert_eq!(lines[..3], ["web|sshd[7]:|sshd|7| hi", "web|app:|app|-|ERROR: disk", "sender|app:|app|-| no host"]);
    });
}

#[test]
fn module_settings_reach_only_later_actions_and_files_belong_to_the_dropped_user() {
    with_rsyslog(|host| {
        let config = format!(
            r#"{TCP}{TEXT}
            $PrivDropToUser daemon
            $PrivDropToGroup adm
            user.* action(type="omfile" file="/var/log/new/before")
            module(load="builtin:omfile" template="Text" fileCreateMode="0600")
            user.* action(type="omfile" file="/var/log/new/after")"#
        );
        std::os::unix::fs::chown("/var/log", Some(1), None).unwrap();
        let [before, after] = host.same_from_each(&config, |daemon| {
            // rsyslog listens before it gives up root, and reads only afterwards.
            send(["<14>2025-03-04T01:02:03Z web app: x"]);
            let files = ["/var/log/new/before", "/var/log/new/after"];
            let seen = files.map(|file| (host.scratch.wait_for_lines(file, 1), access(file), access("/var/log/new")));
            daemon.terminate();
            seen
        });
        assert_eq!(before, (vec!["2025-03-04T01:02:03Z web app: x".to_owned()], (1, 4, 0o644), (1, 4, 0o700)));
        assert_eq!((after.0, after.1), (vec![" x".to_owned()], (1, 4, 0o600)));
    });
}

#[test]
fn imfile_holds_a_record_through_a_pause_and_joins_its_lines_as_each_mode_does() {
    with_rsyslog(|host| {
        let config = r#"
            global(workDirectory="/var/spool/rsyslog")
            module(load="imfile")
            $template T,"%syslogtag% %msg%\n"
            input(type="imfile" file="/run/start" tag="start" startmsg.regex="^S")
            input(type="imfile" file="/run/own" tag="own" startmsg.regex="^S" escapeLF="on" escapeLF.replacement="[$1]")
            input(type="imfile" file="/run/end" tag="end" endmsg.regex="two$")
            input(type="imfile" file="/run/indent" tag="indent" readMode="2")
            input(type="imfile" file="/run/blank" tag="blank" readMode="1")
            local0.* /var/log/all;T"#;
        let files = ["/run/start", "/run/own", "/run/end", "/run/indent", "/run/blank"];
        let reset = || files.into_iter().for_each(|file| host.put(file, "S\tone\n"));
        reset();
        let lines = host.same_from_each(config, |daemon| {
            // Longer than a `Tail` waits by default.
            std::thread::sleep(std::time::Duration::from_millis(1200));
            files
                .into_iter()
                .for_each(|file| append(file, if file == "/run/blank" { " two\n\n" } else { " two\nS next\n" }));
            let mut lines = host.scratch.wait_for_lines("/var/log/all", 5);
            daemon.terminate();
            reset();
            lines.sort();
            lines
        });
        let joined = [
            "blank S\tone#012 two",
            "end S\tone\\n two",
            "indent S\tone#012 two",
            "own S\tone[$1] two",
            "start S\tone\\n two",
        ];
        assert_eq!(lines, joined);
    });
}

#[test]
fn datagram_and_octet_count_keep_the_templates_final_newline() {
    with_rsyslog(|host| {
        let config = format!(
            "{TCP}{TEXT}$template Bare,\"%msg%\"\nuser.* @127.0.0.1:20514;Text\n& @127.0.0.1:20515;Bare\n& @@(o)127.0.0.1:20516;Text\n"
        );
        let received = host.same_from_each(&config, |daemon| {
            let collectors = [Collector::udp(20514), Collector::udp(20515), Collector::tcp(20516)];
            send(["<14>web app: x"]);
            wait_until("the messages", || collectors.iter().all(|collector| collector.bytes_received() > 0));
            daemon.terminate();
            collectors.map(|collector| String::from_utf8(collector.received().concat()).unwrap())
        });
        assert_eq!(received, [" x\n", " x", "3  x\n"]);
    });
}

#[test]
fn rate_limit_applies_to_each_of_roots_processes() {
    with_rsyslog(|host| {
        let config = format!(
            "$ModLoad imuxsock\n$SystemLogRateLimitInterval 60\n$SystemLogRateLimitBurst 3\n{TEXT}user.* /var/log/all;Text\n"
        );
        let lines = host.same_from_each(&config, |_| {
            wait_until("the socket", || {
                std::os::unix::net::UnixDatagram::unbound().unwrap().connect("/dev/log").is_ok()
            });
            let mut sender = Sender::unix("/dev/log");
            (1..=9).for_each(|number| sender.send_raw(format!("<14>app: {number}")));
            run(Command::new("logger").args(["-u", "/dev/log", "other"])).success();
            host.scratch.wait_for_text("/var/log/all", "other");
            host.scratch.read("/var/log/all")
        });
        assert_eq!(lines, " 1\n 2\n 3\n other\n");
        assert!(host.check().contains("rsyslog.conf:2: `$SystemLogRateLimitInterval`: each of root's processes"));
    });
}

#[test]
fn port_stays_closed_without_its_module_and_one_that_is_bound_twice_is_read_once() {
    with_rsyslog(|host| {
        let config =
            format!("$UDPServerRun 10515\n{TCP}{}{TEXT}user.* /var/log/first;Text\n", TCP.split_once('\n').unwrap().1);
        let outcome = host.same_from_each(&config, |_| {
            send(["<14>web app: x"]);
            host.scratch.wait_for_lines("/var/log/first", 1);
            (host.scratch.read("/var/log/first"), std::net::UdpSocket::bind("0.0.0.0:10515").is_ok())
        });
        assert_eq!(outcome, (" x\n".to_owned(), true));
        let notes = host.check();
        assert!(notes.contains(":1: `$UDPServerRun` is ignored") && notes.contains(":4: an earlier input"), "{notes}");
    });
}

/// Debian's rsyslog cannot be the judge here: with OpenSSL, its verdict on one client changes from try to try.
#[test]
fn permitted_peer_matches_a_common_name_and_wildcards_within_labels() {
    let mut collector = Daemon::prepare(
        r#"global(DefaultNetstreamDriverCAFile="$DIR/ca.pem" DefaultNetstreamDriverCertFile="$DIR/server.pem"
                  DefaultNetstreamDriverKeyFile="$DIR/server.key")
        module(load="imtcp" StreamDriver.Mode="1" StreamDriver.AuthMode="x509/name"
               PermittedPeer=["cn-named", "web*.example.test", "*.b.*"])
        input(type="imtcp" address="127.0.0.1" port="$PORT_tls")
        user.* $DIR/all"#,
    );
    collector.extra_args = vec!["--dialect".into(), "rsyslog".into()];
    let (authority, clients) = (Authority::with_usual_files(&collector), ["named", "web1.example", "a.b", "web2"]);
    let output = |client: &str| {
        authority
            .issue(&collector, client, |it| it.distinguished_name.push(DnType::CommonName, format!("cn-{client}")));
        let tls = format!(
            r#"ca: "$DIR/ca.pem", name: "server.test", certificate: "$DIR/{client}.pem", key: "$DIR/{client}.key""#
        );
        let to = collector.expand(&format!(r#"Tcp(address: "127.0.0.1:$PORT_tls", tls: ({tls}))"#));
        format!(
            r#""{}": (from: ["in"], to: {to}, format: Template("<14>edge app: {client}")),"#,
            client.replace('.', "-")
        )
    };
    let outputs = clients.map(output).concat();
    collector.launch();
    let edge =
        Daemon::start(&format!(r#"(inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}}, outputs: {{{outputs}}})"#));
    Sender::tcp(edge.port("in")).send(1);
    collector.wait_for_stderr("its certificate for \"web2.test\" is refused");
    let lines = collector.wait_for_lines("all", 3);
    let senders = BTreeSet::from_iter(lines.iter().filter_map(|line| line.rsplit(' ').next()));
    assert_eq!(senders, ["named", "web1.example", "a.b"].into());
}

#[test]
fn imklog_keeps_the_kernels_timestamp_unless_it_parses_it() {
    with_rsyslog(|host| {
        let rule = "$template T,\"%pri% %syslogtag%|%msg%\\n\"\nkern,daemon.* /var/log/all;T\n";
        let all = [r#"permitNonKernelFacility="on""#, r#"parseKernelTimestamp="on""#];
        let [kept, parsed] = all.map(|settings| {
            host.same_from_each(&format!("module(load=\"imklog\" {settings})\n{rule}"), |_| {
                append("/dev/kmsg", "<30>[    5.000001] init[1]: x\n<6>[  123.456789] eth0: up\n");
                host.scratch.wait_for_text("/var/log/all", "eth0");
                host.scratch.lines("/var/log/all")
            })
        });
        assert_eq!(kept, ["30 kernel:|[    5.000001] init[1]: x", "6 kernel:|[  123.456789] eth0: up"]);
        assert_eq!(parsed, ["6 kernel:| eth0: up"]);
    });
}

#[test]
fn omprog_inherits_the_environment_and_writes_to_its_output_file() {
    with_rsyslog(|host| {
        host.put(
            "/usr/local/bin/say",
            "#!/bin/sh\nwhile read -r line; do echo \"$line in $TZ\"; echo error >&2; done\n",
        );
        fs::set_permissions("/usr/local/bin/say", fs::Permissions::from_mode(0o755)).unwrap();
        let action =
            r#"user.* action(type="omprog" binary="/usr/local/bin/say" template="Text" output="/var/log/said")"#;
        let (lines, access) = host.same_from_each(&format!("module(load=\"omprog\")\n{TCP}{TEXT}{action}\n"), |_| {
            send(["<14>web app: x"]);
            (host.scratch.wait_for_lines("/var/log/said", 2), access("/var/log/said"))
        });
        assert_eq!((lines, access), (vec![format!("x in {}", host.zone), "error".to_owned()], (0, 0, 0o600)));
    });
}
