//! rsyslog's modules for files, the kernel log and marks, and its failover idiom.

use std::io::Write;

use super::host::Host;
use crate::harness::{Collector, Peer, Sender, skip};

#[test]
fn imfile_gives_rsyslogs_lines() {
    if skip::without_peer(Peer::Rsyslog) {
        return;
    }
    Host::with(|host| {
        let config = r#"
            global(workDirectory="/var/spool/rsyslog")
            module(load="imfile")
            template(name="Timeless" type="string" string="%pri-text% %syslogtag%|%programname%|%msg%\n")
            ruleset(name="app") { action(type="omfile" file="/var/log/app" template="Timeless") }
            input(type="imfile" file="/run/app/*.log" tag="app:" severity="info" ruleset="app")
            $InputFileName /run/old.log
            $InputFileTag old
            $InputFileFacility mail
            $InputRunFileMonitor
            mail.* /var/log/old;Timeless
        "#;
        host.put("/etc/rsyslog.conf", config);
        for file in ["/run/app/a.log", "/run/old.log"] {
            host.put(file, "first line\n<3>error: second\n");
        }
        let lines = |daemon| {
            let lines = ["/var/log/app", "/var/log/old"].map(|file| host.scratch.wait_for_lines(file, 2));
            drop(daemon);
            host.clear_logs();
            lines
        };
        let expected = lines(host.start_rsyslog());
        assert_eq!(lines(host.start("rsyslogd", &["-n"])), expected);
    });
}

#[test]
fn imklog_immark_and_failover_work_from_legacy_directives() {
    Host::with(|host| {
        let config = "$ModLoad imuxsock\n$ModLoad imklog\n$ModLoad immark\n$MarkMessagePeriod 1\n*.info /var/log/all\n\
            user.* @@127.0.0.1:20514\n$ActionExecOnlyWhenPreviousIsSuspended on\n& @@127.0.0.1:20515\n";
        host.put("/etc/rsyslog.conf", config);
        let standby = Collector::tcp(20515);
        let _daemon = host.start("rsyslogd", &["-n"]);
        let mut kernel = std::fs::File::options().write(true).open("/dev/kmsg").unwrap();
        kernel.write_all(b"30,1,1000,-;init: from a program\n6,2,2000,-;eth0: link up\n").unwrap();
        assert!(host.scratch.wait_for_text("/var/log/all", "link up").contains(" kernel: "));
        assert!(host.logs_with("from a program").is_empty());
        host.scratch.wait_for_text("/var/log/all", "-- MARK --");
        Sender::unix("/dev/log").send_raw("<14>app: hello");
        assert!(standby.wait_for_lines(1)[0].ends_with(" app: hello"));
    });
}
