//! rsyslog's message modification modules, beside the real ones.

use std::fs;
use std::net::Ipv4Addr;

use super::differences::{TCP, send, with_rsyslog};
use super::host::Host;
use crate::harness::{Sender, net, run, wait_until};

const MODULES: &str = "$ModLoad mmjsonparse\n$ModLoad mmnormalize\n$ModLoad mmfields\n$ModLoad mmpstrucdata\n\
    $ModLoad mmutf8fix\n$ModLoad mmanon\n$ModLoad mmrm1stspace\n";
const FIELDS: &str = "%msg% => %parsesuccess% %$!% %$.%";

/// A comparison shows the first line that differs, and not all.
#[derive(Debug)]
struct Lines(Vec<String>);

impl PartialEq for Lines {
    fn eq(&self, rsyslogs: &Self) -> bool {
        self.0.iter().zip(&rsyslogs.0).for_each(|(own, rsyslogs)| assert_eq!(own, rsyslogs));
        self.0.len() == rsyslogs.0.len()
    }
}

/// Each case is some rules and the texts for them. Returns the lines that rsyslog, ringlogd and its RON all write.
fn compare(host: &Host, template: &str, cases: &[(String, Vec<Vec<u8>>)]) -> Vec<String> {
    let (mut config, mut stream) = (format!("{MODULES}{TCP}$template T,\"%pri% {template}\\n\"\n"), Vec::new());
    for (number, (rules, texts)) in cases.iter().enumerate() {
        let pri = 8 + number;
        config += &format!("if $pri == '{pri}' and $hostname == 'h' then {{\n{rules}\n/var/log/out;T\n}}\n");
        for text in texts {
            let header = if text.starts_with(b"1 ") { "" } else { "Jan  1 00:00:00 h app:" };
            stream.extend([format!("<{pri}>{header}").as_bytes(), text, b"\n"].concat());
        }
    }
    let count: usize = cases.iter().map(|(_, texts)| texts.len()).sum();
    let read = || fs::read("/var/log/out").unwrap_or_default();
    let lines = host.same_from_each(&format!("main_queue(queue.workerThreads=\"1\")\n{config}"), |_| {
        net::wait_for_tcp(10514);
        Sender::tcp(10514).send_raw(&stream);
        wait_until("every line", || read().iter().filter(|&&byte| byte == b'\n').count() >= count);
        let shown = |line: &[u8]| str::from_utf8(line).map_or_else(|_| line.escape_ascii().to_string(), str::to_owned);
        Lines(read().split(|&byte| byte == b'\n').map(shown).collect())
    });
    lines.0
}

fn case(rules: &str, texts: &[&str]) -> (String, Vec<Vec<u8>>) {
    (rules.to_owned(), texts.iter().map(|text| text.as_bytes().to_vec()).collect())
}

#[track_caller]
fn assert_has(lines: &[String], wanted: &str) {
    assert!(lines.iter().any(|line| line.ends_with(wanted)), "no line ends in {wanted}");
}

/// Runs of up to `most` pieces, each after a space.
fn soup(pieces: &[&[u8]], most: usize, count: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(514);
    let text = |_| {
        (0..random.usize(1..=most)).fold(b" ".to_vec(), |text, _| [&text, *random.choice(pieces).unwrap()].concat())
    };
    (0..count).map(text).collect()
}

#[test]
fn mmjsonparse_mmfields_and_mmpstrucdata_make_rsyslogs_fields() {
    #[rustfmt::skip]
    let json = [
        r#" @cee: {"a":1,"b":{"c":[true,null,"x/\u00e9\ud83d\ude00\n"]},"d":-1.50e+3} "#, r#"@cee:{"a":1,"b":2,"A":{"x":1,"x":2}}"#,
        r#" @cee:{'a':'x"y',/* c */"b":[1,],"c":TRUE,"d":007,"e":-0,"f":99999999999999999999,}"#, r#" @cee:{"a":{}}"#,
        r#" @cee: {"a":1} x"#, r#" @cee:{"a":1"#, " @cee:[1]", " @cee:{a:1}", r#" @cee:{"a":"\x"}"#, " @cee:{,}", " @cee:",
        r#" {"a":"\ud83d"}"#, "  plain text", "",
    ];
    let data = [r#"1 - h app - - [Who@1 IP="a\]\"\n" n="1" ip="b"][x@1][who@2 a="/"] text"#, "1 - h app - - - text"];
    let cases = [
        case(r#"action(type="mmjsonparse")"#, &json),
        case(":mmjsonparse:", &json[..1]),
        case(r#"action(type="mmjsonparse" cookie="" container="$.in!side" name="x")"#, &json),
        case(r#"action(type="mmjsonparse" cookie="<11>Jan  1 00:00:00 h app:" useRawMsg="on")"#, &json),
        case(r#"action(type="mmjsonparse" cookie="") action(type="mmfields")"#, &[r#" {"F2":0,"z":1}"#]),
        case(
            r#"action(type="mmfields" jsonRoot="!a") action(type="mmfields" jsonRoot="!a" separator=";")"#,
            &[" a;b,c"],
        ),
        case(
            r#"action(type="mmfields" separator=":" jsonRoot="!f")"#,
            &[r#" a::"b:c":"#, "", ":", " 1:2:3:4:5:6:7:8:9:10"],
        ),
        case(r#"action(type="mmpstrucdata")"#, &data),
        case(r#"action(type="mmpstrucdata" jsonRoot="$!sd" sd_name.lowercase="off")"#, &data),
    ];
    with_rsyslog(|host| {
        let lines = compare(host, FIELDS, &cases);
        assert_has(&lines, r#"=> OK { "a": { "x": 2 }, "b": 2 } "#);
        assert_has(&lines, r#"=> FAIL { "msg": "plain text" } "#);
    });
}

#[test]
fn mmanon_mmutf8fix_and_mmrm1stspace_leave_rsyslogs_text() {
    #[rustfmt::skip]
    let addresses: [&[u8]; 20] = [
        b"192.168.7.21", b"1.2.3", b"256", b"01", b".", b":", b":", b"::", b"::", b"fe80", b"aB", b"7", b":12345 ", b" ", b"x",
        b"1:2:3:4:", b"2001:db8:a:b", b"::ffff:", b"a:b:c:d:e:f:", b"]",
    ];
    let bytes: [&[u8]; 12] = [
        b"a",
        b"\xc3\xa9",
        b"\xc3",
        b"\xc0",
        b"\x80",
        b"\xe0",
        b"\xed\xa0",
        b"\xf0\x9f\x98",
        b"\xf4\x90",
        b"\xff",
        b"~",
        b"\t",
    ];
    // Before an embedded address, rsyslog takes any number of digits for a group and overruns its buffer.
    let has_long_group =
        |text: &Vec<u8>| text.windows(5).any(|run| run.iter().all(u8::is_ascii_hexdigit)) && text.contains(&b'.');
    let mut addresses = soup(&addresses, 7, 4000);
    addresses.retain(|text| !has_long_group(text));
    // It also reads past the end of a text that stops within such an address.
    addresses.iter_mut().filter(|text| text.contains(&b'.')).for_each(|text| text.push(b'!'));
    addresses.push(b" from 192.0.2.77 and 2001:db8:1:2::3".to_vec());
    let anon = |params: &str| (format!("action(type=\"mmanon\" {params})"), addresses.clone());
    let fix = |params: &str| (format!("action(type=\"mmutf8fix\" {params})"), soup(&bytes, 6, 500));
    let headers = [" a", "  a", "a", " ", "1 - h app - - -  a", "1 - h app - - - \u{feff}a"];
    let cases = [
        anon(""),
        anon(r#"ipv4.bits="5" ipv6.bits="9" embeddedIpv4.bits="12""#),
        anon(r#"mode="simple" replacementChar="*" ipv4.bits="32" ipv6.enable="off" embeddedIpv4.enable="off""#),
        anon(r#"ipv4.mode="rewrite" ipv4.bits="9" ipv6.bits="128" embeddedIpv4.enable="off""#),
        anon(r#"ipv4.enable="off""#),
        fix(""),
        fix(r#"mode="controlcharacters" replacementChar="?""#),
        case(r#"action(type="mmutf8fix" mode="controlcharacters")"#, &headers),
        case(r#"action(type="mmrm1stspace")"#, &headers),
    ];
    with_rsyslog(|host| {
        assert_has(&compare(host, "%syslogtag%|%msg%", &cases), "| from 192.0.0.0 and 2001:db8:0:0:0:0:0:0");
    });
}

#[test]
fn mmanon_keeps_an_address_consistent_across_a_restart_and_says_how() {
    Host::with(|host| {
        let rules = r#"action(type="mmanon" ipv4.mode="random-consistent" ipv4.bits="24")
            $template T,"%msg:2:$%\n"
            user.* /var/log/out;T"#;
        host.put("/etc/rsyslog.conf", &format!("{TCP}{rules}\n"));
        assert!(host.check().contains(":3: `ipv4.mode`: addresses are hashed with the kernel's boot ID"));
        for round in 1..=2 {
            let mut daemon = host.start("rsyslogd", &["-n"]);
            send(["<13>h app: 10.1.2.3", "<13>h app: 10.1.2.4"]);
            host.scratch.wait_for_lines("/var/log/out", 2 * round);
            daemon.terminate();
        }
        let seen: Vec<Ipv4Addr> = host.scratch.lines("/var/log/out").iter().map(|line| line.parse().unwrap()).collect();
        assert!(seen[..2] == seen[2..] && seen[0] != seen[1] && seen[0].octets()[0] == 10, "{seen:?}");
        assert_ne!(seen[0], Ipv4Addr::new(10, 1, 2, 3));
    });
}

#[rustfmt::skip]
const TYPES: [(&str, &str); 30] = [
    ("word", "a\"b"), ("number", "0123"), ("float", "-1.50"), ("hexnumber", "0x1fA "), ("rest", "a b"), ("alpha", "aB"),
    ("whitespace", "  "), ("char-to:,:", "ab:c,"), ("char-sep:\\x2c", "ab,"), ("string-to:ab", "abaab"),
    ("quoted-string", "\"a b\""), ("op-quoted-string", "\"a b\""), ("ipv4", "10.0.25.255"), ("ipv6", "fe80::a:1"),
    ("ipv6", "1:2:3:4:5:6:7:8"), ("ipv6", "::ffff:1.2.3.4"), ("mac48", "00:1a:22:33:44:55"),
    ("date-rfc3164", "Oct  9 2020 10:11:12"), ("date-rfc5424", "2020-01-31T23:04:60.6+01:00"), ("date-iso", "2020-12-30"),
    ("time-24hr", "23:11:12"), ("time-12hr", "12:11:59"), ("duration", "1:02:03"), ("kernel-timestamp", "[12345.123456]"),
    ("json", r#"{"a":[1,"b"]} "#), ("name-value-list", "a=1 b.c= A=x"), ("v2-iptables", "IN=a OUT= DF"),
    ("iptables", "IN=a OUT= DF"), ("string", r#""a ""b\"c" "#), ("string", r#"a\\b "#),
];

/// The text, and others that differ from it in one place.
fn variants(text: &str) -> impl Iterator<Item = String> {
    let changed = move |at: usize| {
        let replaced =
            ["", "0", "9", " ", ":", "a", "\""].map(|with| format!("{}{with}{}", &text[..at], &text[at + 1..]));
        replaced.into_iter().chain([text[..at].to_owned(), format!("{}{}", &text[..=at], &text[at..])])
    };
    (0..text.len()).flat_map(changed).chain([text.to_owned()])
}

#[test]
fn mmnormalize_reads_each_type_as_liblognorm_does_in_both_syntaxes() {
    with_rsyslog(|host| {
        let cases = [("old", "", "string"), ("new", "version=2\n", "iptables")].map(|(name, version, unknown)| {
            let (mut rules, mut texts) = (version.to_owned(), Vec::new());
            for (number, (kind, text)) in TYPES.into_iter().enumerate().filter(|(_, (kind, _))| *kind != unknown) {
                rules += &format!("rule=: {number}<%v:{kind}%\nrule=more: {number}<%v:{kind}%%r:char-sep:|%|\n");
                texts.extend(
                    variants(text).flat_map(|text| ["", "|"].map(|end| format!(" {number}<{text}{end}").into())),
                );
            }
            host.put(&format!("/etc/{name}.rb"), &rules);
            (format!("action(type=\"mmnormalize\" rulebase=\"/etc/{name}.rb\")"), texts)
        });
        assert_has(&compare(host, FIELDS, &cases), r#"=> OK { "v": "10.0.25.255" } "#);
    });
}

#[test]
fn mmnormalize_chooses_the_rule_that_liblognorm_does() {
    let rules = r#"# A comment with a %.
prefix= %host:word%
extendprefix=\x20

rule=ssh,fail:Failed for %user:word% from %ip:ipv4%
rule=ssh:Failed for %user:word% from %name:word% port %port:number%
rule=:Failed for root%tail:rest%
rule=:Fine 100%% \x25 %-:number% %
    n:number
    %
rule=short:a
rule=long:a%more:char-sep:,%
rule=:twice %a:word% %b:word% %A:word%
prefix=
rule=any: x %all:rest%
annotate=ssh:+service="login" +port="22"
annotate=fail:+result="no"
annotate=ssh:+one="1" +two="2"
"#;
    let newer = r#"version=2
include=/etc/included.rb
rule=: n %n:number{"format":"number","maxval":99}% %f:float{"format":"number"}%
rule=: n %{"type":"word", "name":"w", "priority":5}% %[{"type":"literal","text":"=","name":"l"},
    {"type":"char-to","extradata":";"}]%;
rule=: j %.:json%%e:rest%
rule=:%c:cee-syslog%
rule=: %c:cef%
"#;
    #[rustfmt::skip]
    let texts = [
        " web Failed for bob from 10.0.0.1", " web Failed for bob from 10.0.0.1 port 7", " web Failed for root from 1.2.3.4",
        " web Failed for root again", " web Failed for bob from", " web Failed", " web Fail!", " web Fine 100% % 1 2",
        " web Fine 100% % 1 x", " web a", " web ab", " web ab,", " x y z", " x ", "", " n 07 1.50", " n 100 1", " n 7 =b;",
        r#" j {"a":1,"e":2} z"#, r#"@cee: {"a":1}"#, r" CEF:0|v\|w|p|1|2|n|3| a=b\=c d e=f",
    ];
    let cases = [
        case(r#"action(type="mmnormalize" rulebase="/etc/old.rb")"#, &[&texts[..], &[" web twice 1 2 3"]].concat()),
        case(r#"action(type="mmnormalize" rulebase="/etc/new.rb" path="$.n")"#, &texts),
        case("$MMNormalizeRuleBase /etc/old.rb\n$MMNormalizeUseRawMsg on\n:mmnormalize:", &texts[..1]),
        case(
            r#"action(type="mmnormalize" rule=["rule=:%a:alpha%:", "rule=t:%n:number%"] variable="syslogtag")"#,
            &[" x"],
        ),
        case(
            r#"action(type="mmfields") action(type="mmnormalize" rule="rule=:%n:number%" variable="$!f2")"#,
            &["a,1", "a"],
        ),
    ];
    with_rsyslog(|host| {
        host.put("/etc/old.rb", rules);
        host.put("/etc/included.rb", &format!("version=2\n{rules}"));
        host.put("/etc/new.rb", newer);
        let lines = compare(host, FIELDS, &cases);
        assert_has(&lines, r#"=> FAIL  { "n": { "originalmsg": " web Fail!", "unparsed-data": "ail!" } }"#);
        assert!(host.check().contains("/etc/new.rb:8: `cef` reads the extension as Parse(Cef) does"));
    });
}

#[test]
fn mmnormalize_agrees_on_random_rules_that_overlap() {
    let mut random = fastrand::Rng::with_seed(3);
    let parts = ["a", "ab", " ", ",", "1", "word", "number", "alpha", "char-sep:,", "char-to:,", "whitespace"];
    with_rsyslog(|host| {
        let rulebase = |number: usize| {
            let mut rules = ["", "version=2\n"][number % 2].to_owned();
            for tag in 0..8 {
                let part = |place| match random.choice(parts).unwrap() {
                    literal if literal.len() <= 2 => literal.to_owned(),
                    kind => format!("%f{place}:{kind}%"),
                };
                let sample: String = (0..=tag % 4).map(part).collect();
                rules += &format!("rule=t{tag}: {sample}{}\n", if random.u8(..8) == 0 { "%r:rest%" } else { "" });
            }
            host.put(&format!("/etc/{number}.rb"), &rules);
            let texts = soup(&[b"a", b"ab", b" ", b",", b"1"], 5, 150);
            (format!("action(type=\"mmnormalize\" rulebase=\"/etc/{number}.rb\")"), texts)
        };
        let lines = compare(host, FIELDS, &Vec::from_iter((0..60).map(rulebase)));
        assert!(lines.iter().filter(|line| line.contains("event.tags")).count() > 1000);
    });
}

#[test]
fn fault_in_a_rulebase_is_shown_at_its_own_line() {
    Host::with(|host| {
        host.put("/etc/rsyslog.conf", &format!("{TCP}action(type=\"mmnormalize\" rulebase=\"/etc/a.rb\")\n"));
        for (line, fault) in [
            ("rule=:%a:checkpoint-lea%", "the field type \"checkpoint-lea\" is not supported"),
            ("rule=:100% sure\r\nrule=:b", "a field in this rule is not closed"),
            ("include=/etc/a.rb", "the includes form a loop"),
        ] {
            host.put("/etc/a.rb", &format!("\u{feff}version=2\r\n\r\n# c\r\n{line}\r\n"));
            let refusal = run(host.command("rsyslogd").arg("-N1")).stderr;
            assert!(refusal.contains(fault) && refusal.contains("/etc/a.rb:4"), "{refusal}");
        }
    });
}
