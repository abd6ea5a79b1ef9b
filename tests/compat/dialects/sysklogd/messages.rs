//! How local messages are read, chosen and written.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{CONFIG, Host, reload, start};
use crate::harness::{Sender, procfs, wait_until};

/// Sends each message, stops the daemon, and returns the lines of `/var/log/all` without their times.
fn lines_of(host: &Host, options: &str, flags: &str, messages: &[&str]) -> Vec<String> {
    let mut daemon = start(host, &format!("*.*;syslog.none -/var/log/all {options}\n"), &format!("-s {flags}"));
    messages.iter().for_each(|message| Sender::unix("/dev/log").send_raw(message));
    assert!(daemon.terminate().success());
    let machine = nix::unistd::gethostname().unwrap().into_string().unwrap();
    let time_bytes = if options.is_empty() { 16 } else { 33 };
    let lines = host.scratch.lines("/var/log/all");
    host.clear_logs();
    lines.iter().map(|line| line[time_bytes..].replacen(&format!("{machine} "), "HERE ", 1)).collect()
}

/// Asserts which files get each message. Its last word must be its own.
#[track_caller]
fn assert_routes(host: &Host, config: &str, flags: &str, routes: &[(&str, &[&str])]) {
    let mut daemon = start(host, config, &format!("-s {flags}"));
    routes.iter().for_each(|(message, _)| Sender::unix("/dev/log").send_raw(message));
    assert!(daemon.terminate().success());
    for (message, files) in routes {
        assert_eq!(host.logs_with(message.rsplit(' ').next().unwrap()), *files, "{message}");
    }
}

#[test]
fn text_in_any_script_arrives_unchanged_through_each_socket() {
    Host::with(|host| {
        let _daemon = start(host, "user.* -/var/log/all\n", "-s -8 -l -p /run/one -p /run/two");
        for (socket, text) in [("/run/one", "smörgåsbord £5 ½"), ("/run/two", "„Žluťoučký“ – 日本語")]
        {
            Sender::unix(socket).send_raw(format!("<13>app: {text}"));
            host.scratch.wait_for_text("/var/log/all", &format!(" app: {text}"));
        }
    });
}

#[test]
fn parentheses_around_a_whole_bsd_tag_are_removed() {
    Host::with(|host| {
        let cases = [
            ("<14>Mar  4 09:15:02 (sd-pam): one", "HERE sd-pam: one"),
            ("<14>Mar  4 09:15:02 (sd-pam)[71]: two", "HERE sd-pam[71]: two"),
            ("<14>(agent)[72]: three", "HERE agent[72]: three"),
            ("<14>tool(beta)[73]: four", "HERE tool(beta)[73]: four"),
            ("<14>(half[74]: five", "HERE (half[74]: five"),
            ("<14>plain[75]: (six)", "HERE plain[75]: (six)"),
            ("<14>1 - - (modern) 76 - - seven", "HERE (modern)[76]: seven"),
        ];
        assert_eq!(lines_of(host, "", "", &cases.map(|(message, _)| message)), cases.map(|(_, line)| line));
        assert_routes(host, "!sd-pam\n*.* -/var/log/pam\n", "", &[("<14>(sd-pam)[7]: session-closed", &["pam"])]);
    });
}

#[test]
fn local_message_keeps_its_host_only_with_h() {
    Host::with(|host| {
        let messages = [
            "<14>1 2026-03-04T09:15:02Z guest app 9 - - modern",
            "<14>Mar  4 09:15:02 guest app[9]: classic",
            "<14>Mar  4 09:15:02 app[9]: nameless",
        ];
        let kept = lines_of(host, "", "-H", &messages);
        assert_eq!(kept, ["guest app[9]: modern", "guest app[9]: classic", "HERE app[9]: nameless"]);
        assert_eq!(lines_of(host, "", "", &messages[..1]), ["HERE app[9]: modern"]);
    });
}

#[test]
fn rfc5424_option_writes_every_field() {
    Host::with(|host| {
        let messages = [
            r#"<94>1 2026-03-04T09:15:02.5Z - vsftpd - XFER [file@32473 name="a b"][by@32473 user="c"] sent"#,
            "<94>1 - - vsftpd - LOGIN - welcome\n",
            "<94>Mar  4 09:15:02 vsftpd[8]: classic",
        ];
        let expected = [
            r#"HERE vsftpd - XFER [file@32473 name="a b"][by@32473 user="c"] sent"#,
            "HERE vsftpd - LOGIN - welcome",
            "HERE vsftpd 8 - - classic",
        ];
        assert_eq!(lines_of(host, ";RFC5424", "", &messages), expected);
    });
}

#[test]
fn selectors_keep_secrets_in_a_file_whose_mode_stays() {
    Host::with(|host| {
        host.put("/var/log/secure", "");
        fs::set_permissions("/var/log/secure", fs::Permissions::from_mode(0o600)).unwrap();
        let config = "authpriv,auth.* /var/log/secure\n*.*;authpriv,auth.none;\\\n\tlocal2.!=warn -/var/log/rest\n\
            local2.=warn /var/log/audit\nconsole.* -/var/log/console\nnews.* -/var/log/unused\n";
        let routes: [(_, &[_]); 4] = [
            ("<87>su: the-secret", &["secure"]),
            ("<148>app: the-warning", &["audit"]),
            ("<147>app: the-error", &["rest"]),
            ("<118>app: the-prompt", &["console", "rest"]),
        ];
        assert_routes(host, config, "", &routes);
        let mode = |name| fs::metadata(format!("/var/log/{name}")).unwrap().permissions().mode() & 0o777;
        assert_eq!(["secure", "unused"].map(mode), [0o600, 0o644]);
    });
}

#[test]
fn program_and_host_blocks_divide_the_messages() {
    Host::with(|host| {
        let programs = "#!-ntpd,named\n*.* -/var/log/rest\n#!ntpd\n*.* /var/log/time\n#!named\n*.* /var/log/dns\n";
        let routes: [(_, &[_]); 3] =
            [("<30>ntpd[3]: in-step", &["time"]), ("<30>named: a-zone", &["dns"]), ("<30>ntpdate: a-jump", &["rest"])];
        assert_routes(host, programs, "", &routes);
        let hosts = "#-north,south\n*.* -/var/log/rest\n#+north\n*.* /var/log/north\n#+south\n*.* /var/log/south\n";
        let routes: [(_, &[_]); 3] = [
            ("<30>1 - north app - - - it-snows", &["north"]),
            ("<30>1 - SOUTH app - - - it-shines", &["south"]),
            ("<30>1 - - app - - - it-rains", &["rest"]),
        ];
        assert_routes(host, hosts, "-H", &routes);
    });
}

#[test]
fn property_blocks_test_the_text_the_msgid_and_the_structured_data() {
    Host::with(|host| {
        let config = r#"
            :msg, !icase_regex, "^routine .*"
            user.* -/var/log/notable
            :msg, icase_contains, "DENIED"
            user.* /var/log/denied
            :msg, icase_regex, "bad key from .* port [0-9]"
            user.* /var/log/keys
            :msgid, isequal, "M7"
            user.* /var/log/msgid
            :data, regex, "zone=\"dmz\""
            user.* /var/log/zone
        "#;
        let routes: [(_, &[_]); 5] = [
            ("<13>cron: Routine job first-row", &[]),
            ("<13>app: access Denied second-row", &["denied", "notable"]),
            ("<13>sshd: Bad key from 192.0.2.1 port 22 third-row", &["keys", "notable"]),
            (r#"<13>1 - - app - M7 [net@32473 zone="dmz"] routine fourth-row"#, &["msgid", "zone"]),
            (r#"<13>1 - - app - M77 [net@32473 zone="lan"] routine fifth-row"#, &[]),
        ];
        assert_routes(host, config, "", &routes);
    });
}

#[test]
fn hangups_take_up_new_includes_and_leak_no_descriptor() {
    Host::with(|host| {
        let daemon = start(host, "include /etc/syslog.d/*.conf\n*.* -/var/log/all\n", "-b 127.0.0.1:5140");
        let mut first = None;
        for round in 0..20 {
            let file = format!("/var/log/round{round}");
            host.put("/etc/syslog.d/site.conf", &format!("user.* -{file}\n"));
            reload(host, &daemon);
            Sender::unix("/dev/log").send_raw("<14>app: near");
            Sender::udp(5140).send_raw("<14>app: far");
            host.scratch.wait_for_lines(&file, 2);
            let count = || procfs::descriptors(daemon.pid()).len();
            // A request that is under way holds a few.
            let most = *first.get_or_insert_with(count) + 4;
            wait_until("the old descriptors to be closed", || count() <= most);
        }
    });
}

/// The flag counts in minutes, so the conversion stands in for it, with a shorter time.
#[test]
fn marks_reach_a_rule_for_every_facility() {
    Host::with(|host| {
        host.put(CONFIG, "*.* -/var/log/all\n*.*;mark.none -/var/log/quiet\n");
        let ron = host.convert(CONFIG);
        host.put(&ron, &host.scratch.read(&ron).replace(r#"mark_interval: "20m""#, r#"mark_interval: "50ms""#));
        let mut daemon = host.start("ringlogd", &["--foreground", "--config", &ron]);
        host.scratch.wait_for_text("/var/log/all", "-- MARK --");
        assert!(daemon.terminate().success());
        assert_eq!(host.logs_with("-- MARK --"), ["all"]);
    });
}
