//! The classic dialects, from text to a written config. tests/compat/dialects compares them with the real daemon.

use std::fmt::Write;
use std::path::Path;

use proptest::prelude::*;

use super::posix_regex::{self, Syntax};
use crate::config_file::ConfigFile;
use crate::{Dialect, Error, Opener, Overrides, Translation};

pub(super) fn read(name: &str, text: &str) -> Result<Translation, Error> {
    Opener::default().translate(&ConfigFile::new(Path::new(name), text), None)?.whole()
}

#[track_caller]
pub(super) fn refusal(name: &str, text: &str) -> String {
    read(name, text).and_then(|read| read.plan(&Overrides::default())).expect_err(text).summary()
}

/// Each config, and then its refusal. Two spaces stand for a line break.
pub(super) fn refusals(name: &str, configs: &str) -> String {
    let configs = configs.trim().lines().map(str::trim);
    configs.map(|config| format!("{config}\n    {}\n", refusal(name, &config.replace("  ", "\n")))).collect()
}

pub(super) fn printed(name: &str, text: &str) -> String {
    let translation = read(name, text).unwrap_or_else(|error| panic!("{error}"));
    translation.plan(&Overrides::default()).unwrap_or_else(|error| panic!("{error}"));
    translation.notes.iter().map(|note| format!("// {note}\n")).collect::<String>() + &translation.config.to_ron()
}

#[test]
fn a_files_name_chooses_its_dialect() {
    let names = [
        "/etc/rsyslog.conf",
        "rsyslog-test.conf",
        "syslog.conf",
        "rsyslog.ron",
        "a.conf",
        "syslog.conf/a",
        "syslog-ng.conf",
    ];
    let dialects = names.map(|name| Dialect::of_path(Path::new(name)).to_string());
    assert_eq!(dialects, ["rsyslog", "rsyslog", "sysklogd", "ron", "ron", "ron", "syslog-ng"]);
    assert!(refusal("site.conf", "*.* /var/log/all").contains("--dialect rsyslog"));
}

#[test]
fn what_rsyslog_would_route_otherwise_is_refused_at_its_line() {
    let configs = r#"
        module(load="imjournal" UsePid="own")
        module(load="mmexternal")  action(type="mmexternal")
        *.* :ommysql:db,logs,user,secret
        *.* ^/bin/alert
        *.* :omfile:$log  $outchannel log,/var/log/a,1000,/bin/rotate
        $FileOwnr root
        set $msg = "a";
        set $.kind = "a"  stop
        set $.kind = 089;
        set $.kind = strlen("a", "b");
        set $.kind = http_request("a");
        set $.kind = lookup("missing", $msg);
        set $.kind = parse_json($msg, "\$!a") + parse_json($msg, "\$!b");
        set $.kind = `date`;
        set $.kind = `cat /no/such`;
        if re_match($msg, $!regex) then stop
        if msg contains "a" then stop
        foreach ($.i in $!list) stop
        include(text="\nstpo")
        ruleset(name="a b") { stop }  call_indirect $msg;
        if $msg contains "a" stop
        if $mgs contains "a" then stop
        :msg, regex, "\\(a\\)\\1" stop
        :msg, has, "a" stop
        mail.* /var/log/a  mail.bad /var/log/b
        mail.* /var/log/my file
        mail.* /var/log/a;Missing
        mail.* {  /var/log/a
        mail.*
        }
        stpo
        !ppp  *.* /var/log/ppp
        $template T,"%msg:R:a+%\n"  *.* /var/log/a;T
        $template T,"insert '%msg%'",sequel  *.* /var/log/a;T
        action(type="omfile" file="/var/log/a" zipLevel="6")
        action(type="omfile"  file="/var/log/a"  fiel="b")
        action(type="omfile" file="/var/log/a"
        $ActionExecOnlyOnceEveryInterval soon  *.* /var/log/a
        input(type="imudp" port="514" ruleset="missing")
        ruleset(name="a") { call b }  ruleset(name="b") { call a }  call a
        $IncludeConfig /no/such.conf
        module(load="imtcp" StreamDriver.Mode="1")  input(type="imtcp" port="6514")
        $FileGroup no-such-group  mail.* /var/log/a
        $MaxMessageSize 10
        $AllowedSender UDP, *.example.org  input(type="imudp" address="127.0.0.1" port="514")
        input(type="imudp" address="127.0.0.1" port="514")  input(type="imudp" address="0.0.0.0" port="514")
        input(type="imudp" address="127.0.0.1" port="514")  *.* @127.0.0.1
        *.* @@a:b
        action(type="omkafka" topic="a" confParam=["security.protocol=sasl_ssl", "sasl.password=secret"])
        action(type="omkafka" topic="a"  confParam="ssl.crl.location=/crl")
        *.* :omuxsock:;RSYSLOG_FileFormat
        $template T,"%$uptime%"  *.* /var/log/a;T
        $DirGroup no-such-group  mail.* /var/log/a"#;
    insta::assert_snapshot!("rsyslog_refusals", refusals("rsyslog.conf", configs));
}

#[test]
fn what_sysklogd_would_route_otherwise_is_refused_at_its_line() {
    let configs = r#"
        mail.* /var/log/a  mail.bad /var/log/b
        mail.*
        mail.* var/log/a
        mail.* /var/log/a ;rotat=1M
        mail.* /var/log/a ;rotate=big
        mail.* /var/log/a ;rotate=1M  cron.* /var/log/a ;rotate=2M
        mail.* @225.1.2.3 ;ttl=300
        secure_mode 3
        securemode 1
        listen example.org:514
        $ModLoad imuxsock
        #: a remark
        :msg, contains, "a" /var/log/a
        :tag, contains, "a"
        include /no/such.conf
        *.>=notice /var/log/a
        auth.* |exec /usr/local/sbin/guard"#;
    insta::assert_snapshot!("sysklogd_refusals", refusals("syslog.conf", configs));
}

#[test]
fn stops_and_branches_become_ordered_filters() {
    let config = r#"
        $template L,"%msg%\n"
        $ActionFileDefaultTemplate L
        $FileCreateMode 0640
        $DirCreateMode 0755
        if $programname == "a" then /var/log/a
        else if $programname == "b" then /var/log/b
        else /var/log/other
        :programname, startswith, "haproxy" { /var/log/haproxy.log
            stop }
        :programname, startswith, "nginx" /var/log/nginx.log
        & stop
        if $syslogfacility-text == "cron" or $syslogseverity > 6 then stop
        if prifilt("mail.*") and $msg contains "noise" then stop
        auth.* /var/log/auth.log
        mail.* /var/log/mail.log
        cron.* /var/log/cron.log"#;
    insta::assert_snapshot!("flow", printed("rsyslog.conf", config));
}

#[test]
fn filters_with_actions_become_plain_outputs() {
    let config = "mail.* /var/log/a\n& /var/log/b\nif $syslogseverity < 3 and $msg contains 'x' then /var/log/c\n";
    let config = read("rsyslog.conf", config).unwrap().config;
    assert!(config.filters.is_empty() && config.rules.is_empty());
    let outputs = config.outputs.values().map(|output| (output.select.to_string(), output.when.is_some()));
    assert_eq!(Vec::from_iter(outputs), [("mail.*".into(), false), ("mail.*".into(), false), ("*.crit".into(), true)]);
}

#[test]
fn the_deepest_blocks_and_the_longest_rulesets_load() {
    let deep = "if $msg contains 'a' then /var/log/a\nelse { /var/log/b\n".repeat(32) + &"}".repeat(32);
    let joined = format!("set $.a = $msg{};\n/var/log/a", " & $msg".repeat(5000));
    for config in [deep, joined, ":msg, contains, \"a\" stop\n".repeat(2000) + "*.* /var/log/a"] {
        let ron = printed("rsyslog.conf", &config);
        assert_eq!(printed("a.ron", &ron), ron);
    }
}

#[test]
fn a_refused_action_causes_no_error_in_the_rules_that_lead_to_it() {
    let config = "mail.* stop\n*.* @@a:b\n*.* @@c:d\n";
    let error = read("rsyslog.conf", config).unwrap().plan(&Overrides::default()).unwrap_err().to_string();
    assert!(error.contains("conf:2") && error.contains("conf:3") && !error.contains("no output"), "{error}");
}

#[test]
fn variables_and_expressions_print_as_ron_with_a_note_for_each_difference() {
    let config = r#"
        template(name="L" type="string" string="%$.n%\n")
        template(name="L" type="string" string="%msg%\n")
        if $!level == "error" and $syslogfacility == 0x16 then set $.n = strlen($msg) * 2 & "a" & $!list[1];
        else if $pri > 06 and parse_json($msg, "\$!j") == 0 then reset $/last = -$!j!n;
        foreach ($.i in $!j) do { if $.i!value == $.n then unset $!list[0]; }
        if not $msg contains "a" or ipv42num($fromhost-ip) > 0 or $.n != ["1", "2"] then stop
        reload_lookup_table("names", "none")
        dyn_stats(name="hosts")
        set $.n = dyn_inc("hosts", $hostname) + previous_action_suspended();
        action(type="omfile" file="/var/log/b" config.enabled="yes")
        /var/log/a;L"#;
    let ron = printed("rsyslog.conf", config);
    assert_eq!(read("a.ron", &ron).unwrap().config, read("rsyslog.conf", config).unwrap().config);
    insta::assert_snapshot!("expressions", ron);
}

#[test]
fn each_call_keeps_the_names_of_its_outputs_unless_they_must_be_shared() {
    let names = |options: &str, last: &str| {
        let action = format!("action(type=\"omfwd\" target=\"far\" {options})");
        let config = format!("ruleset(name=\"r\") {{ {action} }}\nmail.* call r\ncron.* call r\n{last}");
        Vec::from_iter(read("rsyslog.conf", &config).unwrap().config.outputs.into_keys())
    };
    let second = super::names::with_checksum("udp_far_514", "rsyslog_defaultruleset r cron.*");
    assert_eq!(names("", ""), ["udp_far_514", &second]);
    assert_eq!(names("action.execOnlyEveryNthTime=\"2\"", ""), ["udp_far_514"]);
    assert_eq!(names("", "call_indirect $msg;"), ["udp_far_514"]);
}

#[test]
fn omkafka_takes_the_librarys_settings_that_have_keys_and_notes_its_tuning() {
    let config = r#"action(type="omkafka" broker="a:1,SSL://b" topic="t{1}" key="k" partitions.auto="on"
        confParam=["security.protocol=SASL_SSL", "ssl.ca.location=/ca", "sasl.mechanisms=SCRAM-SHA-512",
                   "sasl.username=me", "sasl.password.location=/pw"] topicConfParam=["compression.codec=zstd", "acks=1"])"#;
    let printed = printed("rsyslog.conf", config);
    for part in [
        r#"Kafka(brokers: ["a:1", "b"], topic: "t{{1}}", key: "k", compression: Zstd, tls: (ca: "/ca"), "#,
        r#"sasl: (mechanism: ScramSha512, username: "me", password_file: "/pw"))"#,
        "rsyslog.conf:1: `key`: the partition comes from the key's murmur2 hash",
        "rsyslog.conf:3: `acks` tunes rsyslog",
    ] {
        assert!(printed.contains(part), "{part} is not in {printed}");
    }
}

#[test]
fn a_semicolon_may_follow_a_block() {
    let config = "if $msg contains 'a' then { /var/log/a } else { stop };\n*.* /var/log/b";
    assert_eq!(printed("rsyslog.conf", config), printed("rsyslog.conf", &config.replace(';', "")));
}

#[test]
fn turning_off_local_logging_is_noted_at_its_own_line() {
    let config = "$ModLoad imuxsock\n$OmitLocalLogging on\n*.* /var/log/a";
    let warnings = read("rsyslog.conf", config).unwrap().plan(&Overrides::default()).unwrap().warnings.concat();
    assert!(warnings.contains("rsyslog.conf:2: `$OmitLocalLogging`") && warnings.contains("no inputs"), "{warnings}");
}

#[test]
fn tls_relp_failover_and_tailing_translate_in_both_styles() {
    let config = r#"
        template(name="L" type="string" string="%rawmsg%")
        global(DefaultNetstreamDriver="ossl" DefaultNetstreamDriverCAFile="/tls/ca" DefaultNetstreamDriverCertFile="/tls/cert")
        $DefaultNetstreamDriverKeyFile /tls/key
        module(load="imtcp" StreamDriver.Name="ossl" StreamDriver.Mode="1" StreamDriver.AuthMode="x509/name" PermittedPeer=["a", "*.b"])
        input(type="imtcp" address="127.0.0.1" port="6514")
        input(type="imrelp" address="::1" port="2514" tls="on" tls.myCert="/c" tls.myPrivKey="/k" tls.authMode="fingerprint" tls.permittedPeer="SHA1:00112233445566778899AABBCCDDEEFF00112233")
        input(type="imptcp" address="127.0.0.1" port="601" RateLimit.Interval="10" RateLimit.Burst="500")
        $ModLoad imfile
        $InputFileName /srv/app/*.log
        $InputFileTag app:
        $InputFileStateFile app
        $InputFileSeverity error
        $InputRunFileMonitor
        action(type="omrelp" name="archive" target="c" port="2514" template="L" windowSize="64" tls="on" tls.caCert="/ca" tls.authMode="name" tls.permittedPeer="d")
        $ActionSendStreamDriverMode 1
        $ActionSendStreamDriverAuthMode x509/certvalid
        $ActionQueueMaxDiskSpace 2g
        *.* @@(o)first:6514;L
        $ActionExecOnlyWhenPreviousIsSuspended on
        & @@(o)[2001:db8::7]:6514;L
        & /var/log/buffer
        $ActionExecOnlyWhenPreviousIsSuspended off
        *.* :omrelp:plain:2514;L
        *.emerg root,oncall
        kern.* /dev/console;L
        *.* /dev/null"#;
    insta::assert_snapshot!("transports", printed("rsyslog.conf", config));
}

#[test]
fn sysklogd_blocks_combine_and_options_choose_formats() {
    let config = "secure_mode 1\n+web1,@\n!-a,b\n:msg, !icase_eregex, \"^\\.x\"\n*.info -/var/log/a ;pri # why\n:*\n!*\n\
        #------\nmail.*; mail.!err /var/log/b ;RFC5424,rotate=1M\nsecurity.* @far\ncron.* @@far:601 ;RFC3164\n";
    insta::assert_snapshot!("sysklogd", printed("syslog.conf", config));
}

#[test]
fn names_survive_unrelated_edits() {
    let rules = "mail.* /var/log/a.log\nauth.* @@far:514\ncron.* @@far:514\n*.* /var/log/a-log\n";
    let edits = "kern.* @@near\nlocal0.* /var/log/a_log\nlocal1.* /var/log/a/log\n";
    for (name, filter) in [("rsyslog.conf", ":msg, contains, \"x\" stop\n"), ("syslog.conf", "!-x\n")] {
        let before = read(name, rules).unwrap().config.outputs;
        let after = read(name, &format!("{edits}{filter}{rules}")).unwrap().config.outputs;
        assert_eq!(Vec::from_iter(before.keys()), Vec::from_iter(after.keys().skip(3)));
    }
    let names: Vec<String> = read("rsyslog.conf", rules).unwrap().config.outputs.into_keys().collect();
    insta::assert_snapshot!("names", names.join("\n"));
}

#[test]
fn include_loops_and_deep_includes_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    for (name, include) in [("rsyslog.conf", "$IncludeConfig"), ("syslog.conf", "include")] {
        let file = |level: usize| directory.path().join(format!("{level}.conf"));
        let write = |level, next, times| {
            std::fs::write(file(level), format!("{include} {}\n", file(next).display()).repeat(times)).unwrap();
        };
        let top = format!("{include} {}", file(0).display());
        (0..20).for_each(|level| write(level, level + 1, 1));
        assert!(refusal(name, &top).contains("15.conf:1: includes nest more than 16 deep"));
        write(2, 1, 1);
        assert!(refusal(name, &top).contains("2.conf:1: the includes form a loop"));
        (0..=10).for_each(|level| write(level, level + 1, if level < 10 { 10 } else { 0 }));
        assert!(refusal(name, &top).contains("more than 4096 files"));
    }
}

#[test]
fn deep_and_exploding_rules_are_refused() {
    let calls = (0..40).fold("call r0\nruleset(name=\"r40\") { mark.* /a\n}\n".to_owned(), |mut text, level| {
        writeln!(text, "ruleset(name=\"r{level}\") {{ call r{0} call r{0} }}", level + 1).unwrap();
        text
    });
    for (config, fault) in [
        ("*.* {".repeat(100_000), "blocks nest more than 32 deep"),
        ("if $msg == 'a' then ".repeat(100_000), "blocks nest more than 32 deep"),
        (format!("if {}", "(".repeat(100_000)), "nests more than 20 deep"),
        (format!("if {}", "not ".repeat(100_000)), "nests more than 20 deep"),
        (format!("if {}", "tolower(".repeat(100_000)), "nests more than 20 deep"),
        (format!("if {}", "$msg == 'a' and $msg == 'b' or ".repeat(100_000)), "nests more than 20 deep"),
        (format!("set $.a = {}", "1 + 1 & ".repeat(100_000)), "nests more than 20 deep"),
        (format!("set $.a = {}", "1 == ".repeat(100_000)), "nests more than 20 deep"),
        (format!("set $.a = {}", "-".repeat(100_000)), "nests more than 20 deep"),
        (calls, "more than 4096 rulesets and calls of them"),
    ] {
        let refusal = refusal("rsyslog.conf", &config);
        assert!(refusal.contains(fault), "{refusal}");
    }
}

#[test]
fn posix_regexes_keep_their_meaning() {
    for (syntax, posix, ours) in [
        (Syntax::Basic, r"^a\(b\|c\)\{2\}+?(x)$", r"^a(b|c){2}\+\?\(x\)$"),
        (Syntax::Basic, r"*a^b$c\.*", r"\*a\^b\$c\.*"),
        (Syntax::Extended, r"^(a|b){,2}\(\d\w+\>", r"^(a|b){0,2}\(d\w+\>"),
        (Syntax::Extended, r"[]\[:digit:]&[-]", r"[\]\\[:digit:]\&\[-]"),
    ] {
        assert_eq!(posix_regex::compile(posix, syntax).unwrap().as_str(), ours);
    }
}

const SAMPLES: [(&str, &str); 4] = [
    ("rsyslog.conf", include_str!("../../../tests/compat/dialects/configs/rsyslog-language.conf")),
    ("rsyslog.conf", include_str!("../../../tests/compat/dialects/configs/rsyslog-legacy.conf")),
    ("rsyslog.conf", include_str!("../../../tests/compat/dialects/configs/rsyslog-objects.conf")),
    ("syslog.conf", include_str!("../../../tests/compat/dialects/configs/syslog.conf")),
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: prop::test_runner::RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_config_is_refused_at_a_line_or_prints_as_ron_that_reads_back(
        (name, sample) in prop::sample::select(&SAMPLES[..]),
        at: prop::sample::Index,
        length in 0..20usize,
        filler in r#"[-"'\\%$(){}:;,&#!*@é\n]{0,3}"#,
    ) {
        // The includes are left out, since a damaged path could name any file.
        let mut text: String = sample.lines().filter(|line| !line.contains("/etc/")).flat_map(|line| [line, "\n"]).collect();
        let start = at.index(text.len());
        text.replace_range(start..text.len().min(start + length), &filler);
        match read(name, &text) {
            Ok(translation) => prop_assert_eq!(read("a.ron", &translation.config.to_ron()).unwrap().config, translation.config),
            Err(error) => prop_assert!(error.to_string().contains(&format!("--> {name}:")), "{error}"),
        }
    }
}
