//! Templates and properties: real rsyslog, ringlogd and the converted config must write the same bytes.

use std::collections::BTreeMap;
use std::fs;

use super::differences::with_rsyslog;
use super::host::Host;
use crate::harness::{Process, Sender, net, run, wait_until};

const CONFIG: &str = "/etc/rsyslog.conf";
const MESSAGES: [&[u8]; 12] = [
    b"<165>1 2021-01-03T09:15:02.123456-03:30 web1 postfix/smtpd:x 812 ID47 [a@1 ip=\"192.0.2.1\"] GET /a//b 200  7;x;;y",
    b"<38>1 2024-12-30T23:59:50Z web2 - - - - it's \"quoted\", \\n \\\" \\x and \\",
    b"<19>1 2023-01-01T00:00:00+05:45 web3 app 9 - - a\ttab, a\nnewline, \x1b[1m, \0 and \x08",
    b"<14>1 2024-02-29T12:00:00.500000+00:00 web4 app - - - caf\xc3\xa9 \xff \xc3\xa8 id=17 id=4 id=256",
    b"<14>1 2026-12-31T12:00:00Z web5 app - - - ",
    b"<14>1 2026-03-04T12:00:00Z web5 app - - - 0",
    b"<14>1 2026-03-04T12:00:00Z web5 app - - - ..",
    b"<14>1 2026-03-04T12:00:00Z web5 app - - - 1500",
    b"<22>2026-03-04T09:15:02+01:00 mx postfix/smtp[9]: status=sent abc ab",
    b"<13>2026-03-04T09:15:02+01:00 mx t\tg:no space",
    br#"<14>1 2026-03-04T12:00:00Z web6 app - - - @cee:{"User":{"name":"a/b \"c\"","id":7},"tags":["x",1.50,null,true,[],{"k":"v"}],"none":{},"empty":"","a:b}":1}"#,
    b"<14>1 2026-03-04T12:00:00Z web7 app - - - the end",
];

/// The files that one daemon leaves, as text with escapes.
fn files_of(host: &Host, mut daemon: Process) -> BTreeMap<String, String> {
    net::wait_for_tcp(10514);
    let framed = MESSAGES.map(|message| [format!("{} ", message.len()).as_bytes(), message].concat());
    Sender::tcp(10514).send_raw(framed.concat());
    wait_until("the last message", || host.scratch.lines("/var/log/count").len() == MESSAGES.len());
    assert!(daemon.terminate().success());
    let read =
        |path: std::path::PathBuf| (path.display().to_string(), fs::read(path).unwrap().escape_ascii().to_string());
    let files = host.log_files().into_iter().map(read).collect();
    host.clear_logs();
    files
}

/// Writes [`MESSAGES`] through each of `templates`: a built-in one's name, what follows `$template NAME,`, what
/// follows `template(name="NAME"`, or a string. `script` runs first. Returns rsyslog's files.
#[track_caller]
fn compare(host: &Host, preamble: &str, script: &str, templates: &[&str]) -> BTreeMap<String, String> {
    let (mut definitions, mut actions) = (String::new(), String::new());
    for (index, &template) in templates.iter().enumerate() {
        let name = if template.starts_with("RSYSLOG_") { template.to_owned() } else { format!("t{index}") };
        definitions += &match template {
            _ if name == template => String::new(),
            _ if template.starts_with(['"', '=']) => format!("$template {name},{template}\n"),
            _ if template.starts_with("type=") => format!("template(name=\"{name}\" {template}\n"),
            _ => format!("template(name=\"{name}\" type=\"string\" string=\"{template}\\n\")\n"),
        };
        actions += &format!("action(type=\"omfile\" file=\"/var/log/{index}\" template=\"{name}\")\n");
    }
    let input = r#"module(load="imtcp") input(type="imtcp" address="127.0.0.1" port="10514" name="edge" ruleset="r")"#;
    let count = r#"action(type="omfile" file="/var/log/count" template="Count")"#;
    let ruleset = format!("ruleset(name=\"r\") {{\n{script}\n{actions}{count}\n}}");
    host.put("/etc/hosts", "127.0.0.1 sender\n");
    host.put(CONFIG, &format!("{preamble}\n{input}\n$template Count,\"%pri%\\n\"\n{definitions}{ruleset}\n"));
    let expected = files_of(host, host.start_rsyslog());
    assert!(expected.len() > templates.len(), "rsyslog refused some: {}", host.scratch.read("rsyslog.stderr"));
    let converted = host.convert(CONFIG);
    for (name, arguments) in
        [("rsyslogd", &["-n", "-iNONE"][..]), ("ringlogd", &["--foreground", "--config", &converted])]
    {
        let ours = files_of(host, host.start(name, arguments));
        assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(expected.keys()), "as {name}");
        let different = ours.iter().zip(expected.values()).filter(|((_, ours), theirs)| ours != theirs);
        let faults =
            Vec::from_iter(different.map(|((path, ours), theirs)| format!("{path}\n has {ours}\n not {theirs}")));
        assert!(faults.is_empty(), "as {name}:\n{}", faults.join("\n"));
    }
    expected
}

#[test]
fn properties_and_their_options_give_rsyslogs_bytes() {
    let dates = "rfc3339 rfc3164 mysql pgsql unixtimestamp subseconds year month day hour minute second wday wdayname \
        ordinal week iso-week iso-week-year tzoffshour tzoffsmin tzoffsdirection";
    let each_date =
        |more| String::from_iter(dates.split(' ').map(|form| format!("%timereported:::date-{form}{more}%|")));
    let templates = [
        "%app-name%|%programname%|%syslogtag%|%procid%|%msgid%|%structured-data%|%rawmsg-after-pri%|%inputname%|%iut%",
        "%$myhostname%|%$MYHOSTNAME:2:4:uppercase%|%$bom%|%$now%|%$wday%|%$year-utc%|%parsesuccess%|%inputname:1:2%",
        &each_date(""),
        &each_date(",date-utc"),
        "%timestamp:::date-rfc3164-buggyday,date-utc%|%timestamp:1:6%|%msg:::date-year%",
        "%msg:2:$%|%msg:2:%|%msg::3%|%msg:9:4%|%msg:3:1:pos-end-relative%|%msg:30:28:pos-end-relative%|%msg:3:$:pos-end-relative%",
        "%msg:2:12:fixed-width%|%procid:1:6:fixed-width%|%msg:::uppercase,lowercase%|%msg:::compressspace,csv%",
        "%msg:F,32:2%|%msg:F,59:3:lowercase%|%msg:F:1%|%msg:F,32,2:2,3%|%msg:F,32:9:csv%|%msg:::sp-if-no-1st-sp%",
        "%msg:R:[a-c][a-c]*--end%|%msg:R,ERE,0,BLANK:a|ab|abc--end%|%msg:R,ERE,1,ZERO,1:id=([0-9]+)--end%",
        "%msg:R,ERE,2,FIELD:(GET|GET /a)(/*)--end:uppercase%|%msg:R,ERE,1,DFLT:(x)?#[0-9]{3}--end:lowercase%|%msg:R,ERE:[é]+--end%",
        r#""%msg:R,BRE,1,BLANK:\("[a-z]*"\),%*--end%|%msg:R,ERE:s'?|'s:?--end%|%msg:R,ERE:t+?a--end%\n""#,
        "%msg:::json%|%msg:::jsonr%|%MSG:::jsonf%|%msg:1:9:jsonfr:Short%|%syslogtag:::json%",
        "%msg:::escape-cc%|%msg:::space-cc%|%msg:::drop-cc,drop-last-lf%|%msg:::secpath-drop%|%msg:::secpath-replace%",
        r#""\065\066 \% \\ \t \195\169 {%pri%}\n\n""#,
        r#""'%msg%' %msg:::csv%\n",sql"#,
        r#""'%msg%'\n", STDSQL"#,
        r#"type="string" option.json="on" string="\"%msg%\" %msg:::jsonf%\n")"#,
        r#"type="list" option.jsonf="on") {
            property(name="msg" outname="first" format="jsonf" onEmpty="skip")
            constant(outname="a/b" value="\"1\"" format="jsonf")
            property(name="timereported" outname="@timestamp" dateFormat="rfc3339" format="jsonf")
            property(name="syslogseverity" outname="Level" format="jsonf" datatype="number")
            property(name="msg" outname="auto" format="jsonf" datatype="auto" onEmpty="null")
            property(name="msg" outname="bool" format="jsonf" datatype="bool" mandatory="on")
            property(name="msg" outname="n" format="jsonf" datatype="number" regex.expression="[1-9][0-9]*" regex.nomatchmode="BLANK")
            property(name="msg" outname="last" format="jsonfr" onEmpty="skip")
        }"#,
        r#"type="list") {
            property(name="msg" position.from="2") constant(value="|%|")
            property(name="hostname" position.from="1" position.to="-1" caseConversion="upper") constant(value="|")
            property(name="msg" position.from="4" position.to="2" position.relativeToEnd="on") constant(value="|")
            property(name="procid" position.from="1" position.to="5" fixedWidth="on") constant(value="|")
            property(name="msg" field.number="2" field.delimiter="32" securePath="drop") constant(value="|")
            property(name="msg" regex.expression="id=([0-9]+)" regex.type="ERE" regex.submatch="1" regex.match="2")
            property(name="timestamp" dateFormat="ordinal" date.inUTC="on" controlCharacters="space") constant(value="\n")
        }"#,
        "=RSYSLOG_FileFormat",
        r#"type="plugin" plugin="RSYSLOG_TraditionalFileFormat")"#,
        "RSYSLOG_SyslogProtocol23Format",
        "RSYSLOG_SysklogdFileFormat",
        "RSYSLOG_DebugFormat",
    ];
    let filters = r##"
        :app-name, isequal, "postfix/smtpd:x" /var/log/app-name;Count
        :structured-data, startswith, "-" /var/log/no-data;Count
        :msg, contains, "a#012newline" /var/log/escaped;Count
        :msg, ereregex, "caf[é]{2} " /var/log/class;Count
    "##;
    with_rsyslog(|host| {
        let files = compare(host, "$LocalHostName renamed", filters, &templates);
        assert!(files["/var/log/0"].starts_with("postfix/smtpd:x|postfix|postfix/smtpd:x[812]|812|ID47|"));
        assert_eq!(
            ["app-name", "escaped", "class"].map(|it| &files[&format!("/var/log/{it}")]),
            ["165\\n", "19\\n", "14\\n"]
        );
    });
}

#[test]
fn variables_give_rsyslogs_bytes_in_lines_and_paths() {
    let script = r#"
        set $.empty = exec_template("All");
        action(type="mmjsonparse")
        set $.Local!x = $!user!id;
        set $/last = $hostname;
        set $.message = exec_template("Message");
        action(type="omfile" dynaFile="Path" template="Count")
        if $$myhostname == "renamed" then /var/log/renamed;Count
    "#;
    let preamble = r#"module(load="mmjsonparse") global(localHostname="renamed")
        template(name="All" type="string" string="%$!%|%$!all-json%|%$!all-json-plain%")
        template(name="Message" type="string" string="%jsonmesg%")
        template(name="Path" type="string" string="/var/log/by-user/%$!user!name:::secpath-replace%-%$/last%")"#;
    let templates = [
        "%$!%|%$!all-json%|%$!all-json-plain%|%$.local%|%$.empty%|%parsesuccess%",
        "%$!USER!name%|%$!user%|%$!tags%|%$!tags[1]%|%$!tags[2]%|%$!tags[5]!k%|%$!none%|%!user!id%|%$!missing!x%",
        "%$!User!Name:::jsonf%|%$!user:::json%|%$!user!name:1:3:uppercase%|%$.local!x:::jsonf:Out%",
        // The time of receipt differs.
        r#"%$.message:R,ERE:^.*timegenerated--end%|%$.message:R,ERE:programname.*--end%"#,
        r#"type="list" option.jsonf="on") {
            property(name="$!empty" format="jsonf" onEmpty="skip")
            property(name="$!user!id" outname="ID" format="jsonf" datatype="number" onEmpty="skip")
            property(name="$!a:b}" format="jsonf" datatype="auto" onEmpty="skip")
        }"#,
    ];
    with_rsyslog(|host| {
        let files = compare(host, preamble, script, &templates);
        assert!(files["/var/log/1"].contains(r#"|[ \"x\", 1.50, null, true, [ ], { \"k\": \"v\" } ]|1.50||v|{ }|7|"#));
        assert_eq!(files["/var/log/by-user/a_b \"c\"-web6"], "14\\n");
        assert_eq!(files["/var/log/renamed"], files["/var/log/count"]);
    });
}

#[test]
fn the_parsers_settings_for_escapes_and_slashes_give_rsyslogs_bytes() {
    let settings = [
        r#"parser.escapeControlCharactersCStyle="on" parser.escape8BitCharactersOnReceive="on""#,
        r#"parser.controlCharacterEscapePrefix="@" parser.escapeControlCharacterTab="off" parser.permitSlashInProgramName="on""#,
    ];
    with_rsyslog(|host| {
        let templates = ["%syslogtag%|%programname%|%app-name%|%msg%|%msg:1:9:json%", "RSYSLOG_FileFormat"];
        let [c_style, prefixed] = settings.map(|it| compare(host, &format!("global({it})"), "", &templates));
        assert!(c_style["/var/log/0"].contains(r"caf\\xC3\\xA9"));
        assert!(prefixed["/var/log/0"].contains(r"a\ttab, a@012newline"));
        assert!(prefixed["/var/log/0"].contains("postfix/smtp[9]:|postfix/smtp|postfix/smtp|"));
    });
}

#[test]
fn check_names_the_template_where_ringlogd_does_not_follow_rsyslog() {
    let config = r#"module(load="imuxsock")
        template(name="Unused" type="string" string="%uuid%")
        template(name="Path" type="string" string="/var/log/%syslogtag%")
        template(name="Json" type="list" option.jsonf="on") { property(name="msg" format="jsonf" datatype="number") }
        action(type="omfile" dynaFile="Path" template="Json")
    "#;
    Host::with(|host| {
        host.put(CONFIG, config);
        let checked = run(host.command("ringlogd").args(["--check", "--config", CONFIG]));
        let said = checked.stdout + &checked.stderr;
        assert!(
            said.contains("rsyslog.conf:3: `syslogtag`: in a file's name, a slash or a leading dot becomes `_`"),
            "{said}"
        );
        assert!(
            said.contains("rsyslog.conf:4: `msg`: a value that is no valid JSON number is written in quotes"),
            "{said}"
        );
        assert!(checked.code == 0 && !said.contains("uuid"), "{said}");
    });
}
