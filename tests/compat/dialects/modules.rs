//! rsyslog's omstdout, omuxsock, impstats, output channels, throttled actions, imfile's age limit and imptcp's records.

use std::fs;
use std::io::Write;
use std::time::{Duration, SystemTime};

use super::differences::{TCP, TEXT, send, with_rsyslog};
use super::host::Host;
use crate::harness::{Collector, Sender, net, wait_until};

fn numbered(count: u32) -> impl Iterator<Item = String> {
    (1..=count).map(|number| format!("<14>web app:{number}"))
}

#[test]
fn exec_only_settings_pass_the_messages_that_rsyslog_does() {
    with_rsyslog(|host| {
        let config = format!(
            r#"{TCP}{TEXT}$ActionFileDefaultTemplate Text
            $ActionExecOnlyEveryNthTime 3
            $ActionExecOnlyEveryNthTimeTimeout 600
            user.* /var/log/third
            $ActionExecOnlyOnceEveryInterval 600
            user.* /var/log/once
            user.* /var/log/still-once
            user.* action(type="omfile" file="/var/log/both" action.execOnlyEveryNthTime="2" action.execOnlyOnceEveryInterval="600")
            user.* action(type="omfile" file="/var/log/all")"#
        );
        let files = host.same_from_each(&config, |daemon| {
            send(numbered(7));
            host.scratch.wait_for_lines("/var/log/all", 7);
            daemon.terminate();
            ["third", "once", "still-once", "both"].map(|name| host.scratch.read(&format!("/var/log/{name}")))
        });
        assert_eq!(files, ["3\n6\n", "1\n", "1\n", "2\n"]);
    });
}

#[test]
fn omuxsock_takes_its_socket_and_template_from_directives() {
    with_rsyslog(|host| {
        let config = format!(
            "$ModLoad omuxsock\n{TCP}{TEXT}$OMUxSockSocket /run/out\n$OMUxSockDefaultTemplate Text\nuser.* :omuxsock:\n"
        );
        let collector = Collector::unix("/run/out".as_ref());
        let received = host.same_from_each(&config, |_| {
            let before = collector.bytes_received();
            send(numbered(1));
            wait_until("the datagram", || collector.bytes_received() > before);
            collector.received().concat().split_off(before as usize)
        });
        assert_eq!(received, b"1\n");
    });
}

#[test]
fn impstats_has_rsyslogs_header_and_ruleset_and_writes_its_own_file() {
    with_rsyslog(|host| {
        let config = r#"
            $template T,"%pri-text% %syslogtag% %msg:1:15%\n"
            module(load="impstats" interval="1" facility="19" severity="7" format="cee" ruleset="stats" log.file="/var/log/own")
            ruleset(name="stats") { if $inputname == "impstats" then /var/log/stats;T
            }
            local3.* /var/log/default"#;
        let start = regex::Regex::new(r#"^\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}: @cee: \{ "name": "#).unwrap();
        let line = host.same_from_each(config, |_| {
            let own = host.scratch.wait_for_lines("/var/log/own", 1).remove(0);
            assert!(start.is_match(&own) && host.scratch.read("/var/log/default").is_empty(), "{own}");
            host.scratch.wait_for_lines("/var/log/stats", 1).remove(0)
        });
        assert_eq!(line, r#"local3.debug rsyslogd-pstats: @cee: { "name":"#);
        assert!(host.check().contains(":3: the statistics have ringlogd's inputs, outputs and counters"));
    });
}

#[test]
fn impstats_without_log_syslog_reaches_only_its_file() {
    Host::with(|host| {
        let stats = r#"module(load="impstats" interval="1" log.syslog="off" log.file="/var/log/own")"#;
        host.put("/etc/rsyslog.conf", &format!("{stats}\n{TCP}*.* /var/log/all\n"));
        let mut daemon = host.start("rsyslogd", &["-n"]);
        send(numbered(3));
        host.scratch.wait_for_text("/var/log/own", ": origin=input received=3 dropped=0");
        daemon.terminate();
        assert_eq!([host.logs_with("origin="), host.logs_with("app:")], [["own"], ["all"]]);
    });
}

/// Debian does not build omstdout.
#[test]
fn omstdout_writes_each_style_of_action() {
    Host::with(|host| {
        let actions = "user.* :omstdout:\nmail.* :omstdout:;Text\ncron.* action(type=\"omstdout\" template=\"RSYSLOG_ForwardFormat\")";
        host.put("/etc/rsyslog.conf", &format!("$ModLoad omstdout.so\n{TCP}{TEXT}{actions}\n"));
        let _daemon = host.start("rsyslogd", &["-n"]);
        send([14, 22, 78].map(|pri| format!("<{pri}>2025-03-04T01:02:03Z web app:{pri}")));
        for line in ["2025-03-04T01:02:03Z web app: 14", "22", "<78>2025-03-04T01:02:03Z web app: 78"] {
            wait_until(line, || host.scratch.lines("ringlogd.stderr").iter().any(|written| written == line));
        }
    });
}

#[test]
fn outchannel_rotates_at_its_size_keeps_every_line_and_says_that_its_script_is_not_run() {
    Host::with(|host| {
        let channel = "$outchannel small, /var/log/small, 2048, /bin/rm /var/log/small";
        host.put("/etc/rsyslog.conf", &format!("{channel}\n{TCP}{TEXT}user.* :omfile:$small;Text\n"));
        assert!(host.check().contains(r#":1: `$outchannel`: "/bin/rm /var/log/small" is not run"#), "{}", host.check());
        let _daemon = host.start("rsyslogd", &["-n"]);
        send(numbered(2000));
        let texts = || host.log_files().into_iter().map(|file| fs::read_to_string(file).unwrap_or_default());
        wait_until("every line", || texts().map(|text| text.lines().count()).sum::<usize>() == 2000);
        assert!(texts().count() >= 4 && texts().all(|text| text.len() < 2100), "{:?}", host.log_files());
    });
}

#[test]
fn imfile_leaves_an_old_file_until_it_changes() {
    with_rsyslog(|host| {
        let config = format!(
            r#"global(workDirectory="/var/spool/rsyslog") module(load="imfile") {TEXT}
            input(type="imfile" file="/run/app/*" tag="app" ignoreOlderThan="3600")
            local0.* /var/log/all;Text"#
        );
        host.put("/run/app/new", "new\n");
        host.put("/run/app/a-old", "old\n");
        let mut old = fs::File::options().append(true).open("/run/app/a-old").unwrap();
        old.set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
        let lines = host.same_from_each(&config, |daemon| {
            host.scratch.wait_for_text("/var/log/all", "new");
            daemon.terminate();
            host.scratch.lines("/var/log/all")
        });
        assert_eq!(lines, ["new"]);
        let _daemon = host.start("rsyslogd", &["-n"]);
        host.scratch.wait_for_text("/var/log/all", "new");
        old.write_all(b"changed\n").unwrap();
        assert_eq!(host.scratch.wait_for_lines("/var/log/all", 3), ["new", "old", "changed"]);
    });
}

#[test]
fn imptcp_joins_the_lines_that_rsyslog_does() {
    with_rsyslog(|host| {
        for setting in [r#"multiLine="on""#, r#"framing.delimiter.regex="^<[0-9]{1,3}>(Jan|Mar)""#] {
            let input =
                format!(r#"module(load="imptcp") input(type="imptcp" address="127.0.0.1" port="10514" {setting})"#);
            let lines = host.same_from_each(&format!("{input}\n{TEXT}user.* /var/log/joined;Text"), |_| {
                let records = ["one\n\tat two\nCaused by: three", "four", "last"];
                net::wait_for_tcp(10514);
                let mut sender = Sender::tcp(10514);
                sender.send_raw(records.map(|text| format!("<14>Mar  4 09:15:02 web app:{text}\n")).concat());
                host.scratch.wait_for_lines("/var/log/joined", 2)[..2].to_vec()
            });
            assert_eq!(lines, ["one#012#011at two#012Caused by: three", "four"]);
        }
    });
}
