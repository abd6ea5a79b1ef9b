//! imjournal, beside rsyslog's own and a real journald.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;

use super::host::Host;
use crate::harness::{Journald, Peer, Sender, Tenant, skip, wait_until};

/// What the stock configs of RHEL 7, of RHEL 8, and of RHEL 9 and Fedora have before their rules.
const HEADS: [&str; 3] = [
    "$ModLoad imuxsock\n$ModLoad imjournal\n$WorkDirectory /var/lib/rsyslog
     $ActionFileDefaultTemplate RSYSLOG_TraditionalFileFormat\n$IncludeConfig /etc/rsyslog.d/*.conf
     $OmitLocalLogging on\n$IMJournalStateFile imjournal.state",
    r#"module(load="imuxsock" SysSock.Use="off")  module(load="imjournal" StateFile="imjournal.state")
       global(workDirectory="/var/lib/rsyslog")  module(load="builtin:omfile" Template="RSYSLOG_TraditionalFileFormat")
       include(file="/etc/rsyslog.d/*.conf" mode="optional")"#,
    r#"global(workDirectory="/var/lib/rsyslog")  module(load="builtin:omfile" Template="RSYSLOG_TraditionalFileFormat")
       module(load="imuxsock" SysSock.Use="off")
       module(load="imjournal" UsePid="system" StateFile="imjournal.state")
       include(file="/etc/rsyslog.d/*.conf" mode="optional")"#,
];
const RULES: &str = "
    *.info;mail.none;authpriv.none;cron.none /var/log/messages
    authpriv.* /var/log/secure
    mail.* -/var/log/maillog
    cron.* /var/log/cron
    *.emerg :omusrmsg:*
    uucp,news.crit /var/log/spooler
    local7.* /var/log/boot.log
";
/// The priorities of a last line for each of those files.
const LAST: [u8; 6] = [14, 86, 22, 78, 66, 190];

fn with_entries(body: impl FnOnce(&Host, &Journald)) {
    if skip::without_peer(Peer::Rsyslog) || Journald::is_missing() {
        return;
    }
    Host::with(|host| {
        let journald = Journald::start();
        fs::write("/dev/kmsg", "4,1,5000,-;usb 1-1: new device\n").unwrap();
        let mut stream = UnixStream::connect("/run/systemd/journal/stdout").unwrap();
        stream.write_all(b"web\n\n30\n1\n0\n0\n0\n<3>from a service\n").unwrap();
        let entries: [&[(&str, &[u8])]; 7] = [
            &[("MESSAGE", b"bare")],
            &[("NO_MESSAGE", b"1")],
            &[("MESSAGE", b"two\nlines\tand \x01 \0 \xc3\xa9\n"), ("SYSLOG_IDENTIFIER", b"Google Chrome")],
            &[("MESSAGE", b" leading and trailing "), ("SYSLOG_PID", b"77"), ("PRIORITY", b"3")],
            &[("MESSAGE", b"odd facility"), ("SYSLOG_FACILITY", b"DHCP4"), ("SYSLOG_IDENTIFIER", b"(sd-pam)")],
            &[("MESSAGE", b"mail"), ("SYSLOG_FACILITY", b"2"), ("SYSLOG_IDENTIFIER", b"postfix/smtp")],
            &[("MESSAGE", b"repeated"), ("AGAIN", b"a"), ("AGAIN", b"b\0c")],
        ];
        entries.iter().for_each(|entry| Sender::unix(Journald::NATIVE).send_raw(Journald::entry(entry)));
        let user = Tenant::connect(1234, Journald::SYSLOG).unwrap();
        for priority in (8..192).filter(|priority| priority % 8 != 0) {
            user.send_raw(format!("<{priority}>Mar  4 09:15:02 app[{priority}]: priority {priority}"));
        }
        user.send_raw("<13>no tag here");
        journald.sync();
        LAST.iter().for_each(|priority| user.send_raw(format!("<{priority}>app: the end")));
        body(host, &journald);
    });
}

/// Each file without the daemon's own messages, once `count` files have their last line.
fn logs(host: &Host, count: usize) -> BTreeMap<String, Vec<String>> {
    let ends = |name: &String| host.scratch.read(&format!("/var/log/{name}")).matches("the end").count();
    let expected = |name: &String| {
        if name == "messages" {
            3
        } else if name == "all" {
            LAST.len()
        } else {
            1
        }
    };
    let finished = || host.logs_with("the end").into_iter().filter(|name| ends(name) >= expected(name));
    wait_until("the last lines", || finished().count() == count);
    let is_own = |line: &String| line.contains(" rsyslogd") || line.contains(" ringlogd");
    let lines = |name: &String| host.scratch.lines(&format!("/var/log/{name}")).into_iter().filter(|it| !is_own(it));
    finished().map(|name| (name.clone(), lines(&name).collect())).collect()
}

fn forget_rsyslogs_place() {
    fs::remove_file("/var/lib/rsyslog/imjournal.state").ok();
}

#[test]
fn stock_rules_of_rhel_and_fedora_give_the_same_bytes() {
    with_entries(|host, _| {
        for head in HEADS {
            let files = host.same_from_each(&format!("{head}{RULES}"), |daemon| {
                let files = logs(host, LAST.len());
                daemon.terminate();
                forget_rsyslogs_place();
                files
            });
            assert!(files["messages"].iter().any(|line| line.ends_with(" kernel: usb 1-1: new device")));
            assert_eq!(files["secure"].len(), 8);
            assert!(!host.check().contains("/dev/log"));
        }
    });
}

#[test]
fn properties_and_variables_are_the_same() {
    with_entries(|host, _| {
        let config = r#"
            module(load="imjournal" UsePid="syslog" DefaultSeverity="4" DefaultFacility="local2" Ratelimit.Interval="0"
                   PersistStateInterval="5" IgnoreNonValidStatefile="on" FSync="off" Remote="off")
            template(name="all" type="string" string="%timereported:::date-rfc3339% %pri% %hostname% %fromhost% %fromhost-ip% %inputname% [%syslogtag%|%programname%|%procid%|%msg%|%rawmsg%] %$!_uid% %$!%\n")
            if $inputname == "imjournal" then action(type="omfile" file="/var/log/all" template="all")
            if $!_TRANSPORT == "stdout" or $!_SYSTEMD_UNIT == "a.service" or ($msg == "the end" and $pri == 190) then /var/log/web
        "#;
        // journalctl moves this field to the front.
        let boot_id = regex::Regex::new(r#""_BOOT_ID": "\w+", |, "_BOOT_ID": "\w+""#).unwrap();
        let (all, web) = host.same_from_each(config, |_| {
            let files = logs(host, 2);
            (
                Vec::from_iter(files["all"].iter().map(|line| boot_id.replace(line, "").into_owned())),
                files["web"].clone(),
            )
        });
        assert!(all.len() > 170 && all.iter().any(|line| line.contains(r#""_UID": "1234""#)));
        assert!(web.len() == 2 && web[0].ends_with(" web: from a service"), "{web:?}");
    });
}

#[test]
fn first_start_goes_on_where_rsyslog_stopped() {
    with_entries(|host, journald| {
        let config = format!("{}{RULES}", HEADS[2]);
        host.put("/etc/rsyslog.conf", &config);
        let mut rsyslog = host.start_rsyslog();
        let before = logs(host, LAST.len())["secure"].len();
        rsyslog.terminate();
        journald.sender().send_raw("<86>app: in between");
        // Debian's rsyslog is too old for this parameter of RHEL 9's.
        host.put("/etc/rsyslog.conf", &config.replace("UsePid", "FileCreateMode=\"0644\" UsePid"));
        let _daemon = host.start("rsyslogd", &["-n", "-iNONE"]);
        host.scratch.wait_for_text("/var/log/secure", "in between");
        assert_eq!(host.scratch.lines("/var/log/secure").len(), before + 1);
    });
}
