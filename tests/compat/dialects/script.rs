//! The parts of rsyslog's language that the generated programs do not reach.

use std::fs;

use super::host::Host;
use crate::harness::{Process, Sender, net, wait_until};

#[test]
fn backticks_and_later_functions_work_in_the_daemon() {
    Host::with(|host| {
        host.put("/etc/site", "north");
        host.put(
            "/etc/rsyslog.conf",
            r#"module(load="imtcp")
            input(type="imtcp" address="127.0.0.1" port=`echo $PORT` ruleset="net")
            template(name="v" type="string" string="%$.v%\n")
            template(name="v" type="string" string="second\n")
            ruleset(name="net") {
                include(text=`echo $STATEMENT`)
                foreach ($.word in split($msg, ",")) do {
                    if $.word endswith ".log" then set $.v = $.v & toupper($.word);
                    elseif is_in_subnet($.word, "10.0.0.0/8") then set $.v = $.v & "inside";
                }
                set $.v = tocef(0, `cat /etc/site`, getenv("FIRST"), 1, "a=b", $.v, 5, "m=" & cef_ext_escape("x=\\"));
                set $.v = $.v & " " & (parse_time("Jan  2 03:04:05") - parse_time_localtz("Jan  2 03:04:05"));
                action(type="omfile" file="/var/log/off" config.enabled=`echo $NOT_SET`)
                action(type="omfile" file=`echo /var/log/$DIR/${FIRST}x.log` template="v" config.enabled=`echo $ON`)
            }"#,
        );
        let variables =
            [("PORT", "10514"), ("FIRST", "a|b"), ("DIR", "d"), ("ON", "on"), ("STATEMENT", "set $.v = 7;")];
        let mut command = host.command("rsyslogd");
        command.args(["-n", "-iNONE"]).envs(variables).env("TZ", "EAST-2");
        let mut daemon = Process::spawn(&mut command, &host.scratch.path("ringlogd.stderr"));
        net::wait_for_tcp(10514);
        Sender::tcp(10514).send_raw("<13>1 - h app - - - a.log,11.0.0.1,10.0.0.1\n");
        wait_until("the line", || host.scratch.read("/var/log/d/a|bx.log").ends_with('\n'));
        assert!(daemon.terminate().success());
        let line = fs::read_to_string("/var/log/d/a|bx.log").unwrap();
        assert_eq!(line, "CEF:0|north|a\\|b|1|a\\=b|7A.LOGinside|5|m=x\\=\\\\ 7200\n");
        assert_eq!(host.log_files().len(), 1);
    });
}

#[test]
fn a_mark_goes_through_the_statements_as_syslog_info() {
    Host::with(|host| {
        host.put(
            "/etc/rsyslog.conf",
            "module(load=\"immark\" interval=\"1\")\nmail.* stop\nsyslog.=info /var/log/marks\n& stop\n*.* /var/log/rest\n",
        );
        let mut daemon = host.start("rsyslogd", &["-n", "-iNONE"]);
        wait_until("a mark", || !host.logs_with("-- MARK --").is_empty());
        assert!(daemon.terminate().success());
        assert_eq!(host.logs_with("-- MARK --"), ["marks"]);
    });
}
