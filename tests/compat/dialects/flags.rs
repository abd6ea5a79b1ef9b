//! The command lines that existing init scripts use.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::host::Host;
use crate::harness::{Collector, Sender, Signal, kill_tree, procfs, run, signal, wait_until};

/// Ends a daemon that is in the background, however its test does.
struct Background(u32);

impl Drop for Background {
    fn drop(&mut self) {
        if procfs::is_alive(self.0) {
            kill_tree(self.0);
        }
    }
}

#[test]
fn symlinks_use_each_daemons_config_and_pid_file_and_reload_on_hup() {
    Host::with(|host| {
        let daemons = [
            ("rsyslogd", &[][..], "/etc/rsyslog.conf", "$ModLoad imuxsock\n"),
            ("syslogd", &["-m", "0", "-s", "-s", "-r", "10M:10"], "/etc/syslog.conf", ""),
        ];
        for (name, arguments, config, start) in daemons {
            host.put(config, &format!("{start}*.* /var/log/{name}\n"));
            run(host.command(name).args(arguments)).success();
            let pid_file = format!("/run/{name}.pid");
            let daemon = Background(fs::read_to_string(&pid_file).unwrap().trim().parse().unwrap());
            Sender::unix("/dev/log").send_raw("<14>app: before");
            host.scratch.wait_for_text(&format!("/var/log/{name}"), "app: before");

            host.put(config, &format!("{start}*.* /var/log/{name}-reloaded\n"));
            signal(daemon.0, Signal::SIGHUP);
            wait_until("the new rule", || {
                Sender::unix("/dev/log").send_raw("<14>app: after");
                host.scratch.read(&format!("/var/log/{name}-reloaded")).contains("app: after")
            });
            signal(daemon.0, Signal::SIGTERM);
            wait_until("the daemon to stop", || !procfs::is_alive(daemon.0));
            assert!(!Path::new(&pid_file).exists());
        }
    });
}

#[test]
fn rsyslogd_n1_checks_the_config_and_names_the_dialect() {
    Host::with(|host| {
        host.put("/run/site.conf", "$ModLoad imudp\n$UDPServerRun 514\n$MainMsgQueueSize 9\n*.* /var/log/all\n");
        let plan = run(host.command("rsyslogd").args(["-N1", "-4", "-f", "/run/site.conf"])).success();
        assert!(
            plan.starts_with("Dialect: rsyslog.") && plan.contains("0.0.0.0:514") && !plan.contains("[::]"),
            "{plan}"
        );
        assert!(plan.contains("/run/site.conf:3: `$MainMsgQueueSize` tunes rsyslog"), "{plan}");
        host.put("/run/site.conf", "*.* /var/log/all\nmail.bad /var/log/mail\n");
        let refused = run(host.command("rsyslogd").args(["-N", "1", "-f", "/run/site.conf"]));
        assert!(refused.code == 78 && refused.stderr.contains("/run/site.conf:2"), "{refused:?}");
    });
}

#[test]
fn syslogd_never_opens_port_514_in_silence() {
    Host::with(|host| {
        host.put("/etc/syslog.conf", "*.* /var/log/all\n*.* @127.0.0.1:20514\n");
        let plan = |name, flags: &str| run(host.command(name).arg("--check").args(flags.split_whitespace())).success();
        let has = |plan: &str| {
            ["0.0.0.0:514", "127.0.0.1:20514", "listening on UDP port 514"].map(|text| plan.contains(text))
        };
        assert_eq!(has(&plan("syslogd", "")), [true, true, true]);
        assert_eq!(has(&plan("syslogd", "-s")), [false, true, false]);
        assert_eq!(has(&plan("syslogd", "-ss")), [false, false, false]);
        let own_flags = plan("ringlogd", "--config /etc/syslog.conf");
        assert!(has(&own_flags) == [false, true, false] && own_flags.contains("514 is not opened"), "{own_flags}");
    });
}

#[test]
fn syslogd_takes_sockets_addresses_and_allowed_senders_from_its_flags() {
    Host::with(|host| {
        host.put("/run/site.conf", "user.* /var/log/all\n");
        let flags =
            "-F -n -K -f /run/site.conf -P /run/own.pid -p /run/a -p /run/b -b 127.0.0.1:5140 -a 127.0.0.1/32:*";
        let daemon = host.start("syslogd", &flags.split(' ').collect::<Vec<_>>());
        assert_eq!(host.scratch.read("/run/own.pid").trim(), daemon.pid().to_string());
        assert!(!Path::new("/dev/log").exists());
        std::net::UdpSocket::bind("127.0.0.2:0").unwrap().send_to(b"<14>app: stranger", "127.0.0.1:5140").unwrap();
        for mut sender in [Sender::unix("/run/a"), Sender::unix("/run/b"), Sender::udp(5140)] {
            sender.send_raw("<14>app: hello");
        }
        let lines = host.scratch.wait_for_lines("/var/log/all", 3);
        assert!(lines.iter().all(|line| line.ends_with("app: hello")), "{lines:?}");
    });
}

#[test]
fn busybox_flags_are_taken_when_asked_for() {
    Host::with(|host| {
        host.put("/etc/syslog.conf", "mail.* /var/log/mail\n");
        let collector = Collector::udp(20514);
        let mut daemon = host
            .start("syslogd", &["--busybox", "-n", "-l", "7", "-s", "200", "-b", "2", "-L", "-R", "127.0.0.1:20514"]);
        let mut local = Sender::unix("/dev/log");
        for message in
            ["<15>Mar  4 09:15:02 app: debug", "<22>Mar  4 09:15:02 app: mail", "<14>Mar  4 09:15:02 app[1]: info"]
        {
            local.send_raw(message);
            wait_until("the relay", || collector.lines().iter().any(|line| line == message));
        }
        assert!(daemon.terminate().success());
        let line = host.scratch.wait_for_text("/var/log/messages", "app[1]");
        assert!(line.starts_with("Mar  4 09:15:02 ") && line.ends_with(" user.info app[1]: info"), "{line}");
        assert_eq!((host.logs_with("app: mail"), host.logs_with("app: debug")), (vec!["mail".to_owned()], vec![]));

        let _daemon = host.start("ringlogd", &["--busybox", "-t", "-n", "-S", "-O", "/var/log/short"]);
        Sender::unix("/dev/log").send_raw("<14>Mar  4 09:15:02 app: short");
        let line = host.scratch.wait_for_text("/var/log/short", "app: short");
        assert!(&line[15..] == " app: short" && !line.starts_with("Mar  4 09:15:02"), "{line}");
    });
}

#[test]
fn root_refuses_an_include_that_others_can_write() {
    Host::with(|host| {
        host.put("/etc/rsyslog.conf", "$IncludeConfig /etc/rsyslog.d/*.conf\n");
        host.put("/etc/syslog.conf", "include /etc/rsyslog.d/*.conf\n");
        host.put("/etc/rsyslog.d/open.conf", "*.* /var/log/all\n");
        fs::set_permissions("/etc/rsyslog.d/open.conf", fs::Permissions::from_mode(0o666)).unwrap();
        for (name, flags) in [("rsyslogd", "-n"), ("syslogd", "-Fs"), ("ringlogd", "--config=/etc/rsyslog.conf")] {
            let refused = run(host.command(name).arg(flags));
            assert!(refused.code == 78 && refused.stderr.contains("/etc/rsyslog.d/open.conf"), "{refused:?}");
        }
    });
}

#[test]
fn syslogd_takes_the_old_h_and_explains_the_old_r() {
    Host::with(|host| {
        host.put("/etc/syslog.conf", "*.* /var/log/all\n");
        assert!(run(host.command("syslogd").args(["-h", "--check"])).success().starts_with("Dialect: sysklogd."));
        let refused = run(host.command("syslogd").args(["-r", "-m", "0", "--check"]));
        assert!(refused.stderr.contains("reception from the network"), "{}", refused.stderr);
    });
}
