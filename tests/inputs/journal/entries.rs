//! What an entry becomes: its header, its sender and its fields.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::{config, follower, on_a_private_host};
use crate::harness::{Daemon, Journald, Process, Sender, Tenant, procfs, wait_until};

const PROBES: &str = r#"matches: ["PROBE=1"]"#;

fn probe(fields: &[(&str, &[u8])]) -> Vec<u8> {
    Journald::entry(&[&[("PROBE", &b"1"[..])], fields].concat())
}

#[test]
fn user_can_forge_no_sender_host_or_kernel_message() {
    on_a_private_host(|| {
        let _journald = Journald::start();
        let daemon = Daemon::start(&config(r#"matches: ["MESSAGE=forged", "MESSAGE=real"]"#, "Json"));
        Tenant::connect(1234, Journald::NATIVE).unwrap().send_raw(Journald::entry(&[
            ("MESSAGE", b"forged"),
            ("SYSLOG_FACILITY", b"0"),
            ("PRIORITY", b"2"),
            ("SYSLOG_IDENTIFIER", b"kernel: oops [1]"),
            ("_UID", b"0"),
            ("_TRANSPORT", b"kernel"),
            ("_HOSTNAME", b"elsewhere"),
            ("NOTE", b"a\n_UID=0\n\n__CURSOR=s=1\nMESSAGE=real\n"),
        ]));
        let forged = daemon.wait_for_json("out", 1).remove(0);
        assert_eq!(forged["sender"], json!({"pid": std::process::id(), "uid": 1234, "gid": 1234}));
        assert_eq!([&forged["facility"], &forged["severity"], &forged["app"]], ["user", "crit", "kernel__oops__1_"]);
        assert_eq!(forged["host"], fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim());
        assert_eq!([&forged["fields"]["_UID"], &forged["fields"]["_TRANSPORT"]], ["1234", "journal"]);

        fs::write("/dev/kmsg", "2,1,5000,-;real\n").unwrap();
        let real = daemon.wait_for_json("out", 2).remove(1);
        assert_eq!(
            [&real["facility"], &real["app"], &real["sender"]],
            [&json!("kern"), &json!("kernel"), &Value::Null]
        );
    });
}

#[test]
fn odd_entries_are_kept_within_the_limits() {
    on_a_private_host(|| {
        let _journald = Journald::start();
        let daemon = Daemon::start(&config(&format!(r#"{PROBES}, facility: "local3""#), "Json"));
        let names = Vec::from_iter((0..400).map(|number| format!("F{number}")));
        let many = Vec::from_iter(names.iter().map(|name| (name.as_str(), &[b'v'; 200][..])));
        let entries = [
            probe(&[]),
            probe(&[("MESSAGE", b"one\ntwo\n"), ("PRIORITY", b"9"), ("BLOB", b"\0\x01\xff"), ("T", b"a"), ("T", b"b")]),
            probe(&[("MESSAGE", &[b'x'; 150_000]), ("LONG", &[b'y'; 20_000])]),
            probe(&[&many[..], &[("MESSAGE", b"crowded")]].concat()),
        ];
        entries.iter().for_each(|entry| Sender::unix(Journald::NATIVE).send_raw(entry));
        let [bare, odd, huge, crowded] = daemon.wait_for_json("out", 4).try_into().unwrap();
        assert_eq!([&bare["msg"], &bare["facility"], &bare["severity"]], ["", "local3", "notice"]);
        assert_eq!((&bare["app"], &bare["pid"]), (&bare["fields"]["_COMM"], &bare["fields"]["_PID"]));
        assert_eq!([&odd["msg"], &odd["severity"], &odd["fields"]["BLOB"]], ["one\ntwo", "notice", "\0\x01\u{fffd}"]);
        let mut repeated = odd["fields"]["T"].as_array().unwrap().clone();
        repeated.sort_by_key(Value::to_string);
        assert_eq!((repeated, &odd["fields"]["MESSAGE"]), (vec![json!("a"), json!("b")], &Value::Null));
        assert!((65_400..65_536).contains(&huge["msg"].as_str().unwrap().len()) && huge["truncated"] == true);
        assert_eq!(huge["fields"]["LONG"].as_str().unwrap().len(), 16 << 10);
        assert_eq!([&crowded["msg"], &crowded["fields"]["_UID"]], ["crowded", "0"]);
        assert!((150..256).contains(&crowded["fields"].as_object().unwrap().len()));
    });
}

#[test]
fn rates_go_by_the_entries_own_times_and_tenants_get_their_files() {
    on_a_private_host(|| {
        let journald = Journald::start();
        let mut daemon = Daemon::prepare(
            r#"(inputs: {"journal": Journal(rate: (per_second: 20, burst: 10))},
                tenants: {"calm": (uids: [1234], file: "$DIR/calm")},
                outputs: {"flood": (when: Equals(Uid, "1235"), to: File(path: "$DIR/flood"))})"#,
        );
        let [mut calm, mut flood] = [1234, 1235].map(|uid| Tenant::connect(uid, Journald::SYSLOG).unwrap());
        for _ in 0..30 {
            calm.send(1);
            // The pause is what is being tested: it keeps this sender within the rate.
            std::thread::sleep(std::time::Duration::from_millis(55));
        }
        flood.send(2000);
        journald.sync();
        daemon.launch();
        daemon.expect_exactly("calm", &[calm.send(0)]);
        daemon.stop();
        let kept = daemon.read("flood").matches("seq=").count();
        assert!((10..1000).contains(&kept), "{kept}");
        daemon.wait_for_stderr(&format!("rate limit: dropped {} messages from uid 1235", 2000 - kept));
    });
}

#[test]
fn auth_line_is_proven_only_while_it_is_fresh_and_its_sender_is_root() {
    on_a_private_host(|| {
        let journald = Journald::start();
        let mut daemon = Daemon::prepare(&config(r#"prove_auth: (), matches: ["SYSLOG_FACILITY=10"]"#, "Traditional"));
        // As for sudo, the kernel reports the user's uid for a process whose effective uid is 0.
        let setuid = Tenant::connect(1234, Journald::SYSLOG).unwrap();
        let mut sleep = Command::new("setpriv");
        let sleep = Process::spawn(sleep.args(["--reuid=1234", "sleep", "60"]), &daemon.path("sleep.stderr"));
        wait_until("the user's process", || procfs::status_field(sleep.pid(), "Name").as_deref() == Some("sleep"));
        setuid.send_raw("<85>sudo[1]: stale");
        std::thread::sleep(std::time::Duration::from_millis(2100));
        daemon.launch();
        follower(&daemon);
        Tenant::connect(1234, Journald::SYSLOG).unwrap().with_pid(sleep.pid()).send_raw("<85>sudo[1]: unprivileged");
        setuid.send_raw("<85>sshd[1]: unlisted");
        setuid.send_raw("<85>sudo[1]: fresh");
        journald.sender().send_raw("<85>sshd[1]: root");
        let texts = Vec::from_iter(
            daemon.wait_for_lines("out", 5).into_iter().map(|it| it.split_once("]: ").unwrap().1.to_owned()),
        );
        assert_eq!(texts, ["[uid 1234] stale", "[uid 1234] unprivileged", "[uid 1234] unlisted", "fresh", "root"]);
    });
}
