//! Debian's stock config, and configs that use each construct.

use std::fs;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use super::{CONFIG, compare, files_after, with_host};
use crate::compat::dialects::host::Host;
use crate::compat::dialects::traffic::{Outcome, Way};
use crate::harness::{Collector, Journald, Peer, Sender, net, run, wait_until};

/// What follows the host in a message, with its priority.
const BODIES: [(u8, &str); 29] = [
    (134, "haproxy[7]: x"),
    (4, "kernel: [UFW BLOCK] IN=eth0 OUT= SRC=192.0.2.7 DF PROTO=TCP"),
    (14, "[CLOUDINIT] util.py: x"),
    (22, "postfix/smtp[9]: status=bounced"),
    (19, "postfix/qmgr[10]: status=sent a+b (x)"),
    (86, "sshd[3]: Failed password for root from 192.0.2.7 port 22 ssh2"),
    (173, "php-alice: x"),
    (173, "php/bob: \"a,b\",-,c, d"),
    (190, "nginx: GET /"),
    (27, "app: Health Check failed"),
    (26, "app: [a b] \"it's\""),
    (25, "php-fpm83[5]: SEGFAULT"),
    (14, "app:no space after the tag"),
    (15, "app:   three spaces,  two and \"quotes\" \\"),
    (14, "app: naïve 日本語"),
    (14, "no tag at all"),
    (14, ": no program"),
    (107, "my app[7]: x"),
    (78, "CRON[77]: (root) CMD (true)"),
    (
        14,
        r#"api: {"user":{"name":"b\"ob"},"n":7,"f":1.5e1,"list":["a b","",3,"it's"],"ok":true,"nil":null,"deep":[{"a":1}]}"#,
    ),
    (14, r#"api: {"a.b":"y","user":"flat"} and more"#),
    (14, r#"api: {"cut":"#),
    (14, "api: {'user':{'name':\"a\tb\"},\"n\":007,\"N\":1,\"ok\":True,}"),
    (14, r#"api: @cee: {"MSG":"a b"}"#),
    (14, r#"api: @cee: {"HOST":"other","MESSAGE":"new text","PID":"5","pairs":"a:1;b:two words; c:'3'"}"#),
    (14, r#"fw: a=1 b="two \"words\"" c=three more words, d = 4 e='x'y f= g="open"#),
    (14, "app[12: open bracket"),
    (14, "app[]: empty pid"),
    (14, "last message repeated 3 times"),
];

/// A BSD time has no year, and daemons guess alike only for a date near today.
fn stamp(host: &Host) -> String {
    let date = run(Command::new("date").arg("+%b %e 09:15:02").env("LC_ALL", "C").env("TZ", host.zone)).success();
    date.trim_end().to_owned()
}

/// `host` has its space, and is empty for a local sender.
fn messages(stamp: &str, host: &str) -> Vec<String> {
    let priorities = (0..192).map(|pri| (pri, "app[1]: every priority"));
    let all = priorities.chain(BODIES).chain([(11, "app: done")]);
    all.map(|(pri, body)| format!("<{pri}>{stamp} {host}{body}")).collect()
}

#[test]
fn debians_stock_config_gives_syslog_ngs_files_and_pipe() {
    with_host(|host| {
        let root = Peer::unpacked_root();
        for directory in ["etc/syslog-ng", "usr/share/syslog-ng"] {
            let (from, to) = (root.join(directory), format!("/{directory}"));
            if directory.starts_with("usr") {
                crate::harness::namespace::bind(root.join("usr/share"), "/usr/share");
            } else {
                run(Command::new("cp").arg("-rT").arg(from).arg(to)).success();
            }
        }
        nix::unistd::mkfifo("/dev/xconsole", nix::sys::stat::Mode::S_IRWXU).unwrap();
        let mut lines = messages(&stamp(host), "");
        lines.insert(
            0,
            "<165>1 2026-03-04T09:15:02.5+01:00 web1 app 812 ID47 [origin@1 ip=\"x\"] structured".to_owned(),
        );
        let compared = compare(host, |start| {
            // syslog-ng makes no directory.
            fs::create_dir("/var/log/news").unwrap();
            let mut fifo =
                fs::File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open("/dev/xconsole").unwrap();
            let (mut daemon, mut piped) = (start(), Vec::new());
            let mut sender = crate::compat::dialects::traffic::connect(Way::Unix("/dev/log"));
            lines.iter().for_each(|line| sender.send_raw(line));
            wait_until("the last message", || {
                fifo.read_to_end(&mut piped).ok();
                host.logs_with(": done").len() == 3 && piped.ends_with(b"done\n")
            });
            assert!(daemon.terminate().success());
            let mut outcome = Outcome::take_files(host);
            outcome.add("the pipe", str::from_utf8(&piped).unwrap().split_inclusive('\n'));
            outcome
        });
        assert_eq!(compared, 16);
    });
}

#[test]
fn sources_and_macros_read_a_message_as_syslog_ng_does() {
    with_host(|host| {
        host.put(CONFIG, include_str!("../configs/syslog-ng-reading.conf"));
        let stamp = stamp(host);
        let year = run(Command::new("date").arg("+%Y")).success().trim_end().to_owned();
        let (day, clock) = stamp.split_at(6);
        let headers = [
            format!("<38>{stamp} web1 sshd[7]: x"),
            format!("<38>{stamp}   web1   sshd[7]:x"),
            format!("<38>{stamp} sshd[7]: no host"),
            format!("<38>{stamp} gconfd (user-1): bad host"),
            format!("<38>{stamp} we(b app: odd host"),
            format!("<38>{stamp} 2001:db8::1 app: IPv6 host"),
            format!("<38>{stamp} Message forwarded from aix1: app[1]: x"),
            format!("<38>{stamp}.123 web1 app: fraction"),
            format!("<38>{stamp} {year} router app: year after"),
            format!("<38>{day} {year}{clock}: %ASA-6-1: year before"),
            format!("<38>52: *{stamp}.5: %LINK-3-UPDOWN: counter"),
            format!("<38>{stamp} web1 [  12.5] no program"),
            format!("{stamp} web1 app: no priority"),
            "<38>2026-03-04 09:15:02 web1 app: space".to_owned(),
            "<38>2026-03-04T09:15:02+0100 web1 app: short zone".to_owned(),
            "<38>web1 sshd[7]: no time".to_owned(),
            "<3>no time from the kernel".to_owned(),
            "just text".to_owned(),
            "<38>1 2026-03-04T09:15:02Z - - - - - nil".to_owned(),
        ];
        let times = ["2026-01-01T00:05:09.012345+01:00", "2026-07-05T12:30:00Z", "2027-01-03T23:59:59.9-03:30"];
        let timed = (0..24u8).map(|code| {
            let (pri, time) = (code * 8 + code % 8, times[usize::from(code % 3)]);
            [
                format!("<{pri}>{time} web1 timed[1]: x"),
                format!("<{pri}>1 {time} web2 timed 2 ID [origin@1 ip=\"x\"] x"),
            ]
        });
        // The mark makes the comparison pass over the clock of those that get the time of receipt.
        let mut lines = Vec::from_iter(headers.map(|header| header + " (local)"));
        let untimed = [lines.clone(), vec![format!("<38>{stamp} web1 app: (local) done")]].concat();
        lines.extend(timed.flatten().chain(messages(&stamp, "web1 ").split_off(192)));
        let traffic = [
            (Way::Tcp(10601), untimed.clone()),
            (Way::Tcp(10602), lines.clone()),
            (Way::Tcp(10603), lines.into_iter().filter(|line| !line.contains(">1 ")).collect()),
            (Way::Udp(10604), untimed.clone()),
            (Way::Udp(10605), untimed.clone()),
            (Way::Udp(10606), untimed.clone()),
            (Way::Unix("/run/dgram.sock"), untimed.clone()),
            (Way::Unix("/run/named.sock"), untimed),
        ];
        assert_eq!(compare(host, |start| files_after(host, start(), &traffic)), 33);
    });
}

#[test]
fn filters_rewrites_parsers_and_functions_give_syslog_ngs_lines() {
    with_host(|host| {
        host.put(CONFIG, include_str!("../configs/syslog-ng-rules.conf"));
        host.put("/etc/syslog-ng/programs", "sshd\nnginx\n");
        host.put("/etc/syslog-ng/more/a.conf", "when(name(included) test(program(CRON)));\n");
        let mut lines = messages(&stamp(host), "web1 ");
        lines.insert(0, format!("<19>{} web2 postfix[9]: x", stamp(host)));
        assert_eq!(compare(host, |start| files_after(host, start(), &[(Way::Tcp(10601), lines.clone())])), 43);
    });
}

#[test]
fn relays_programs_tailed_files_and_chained_names_give_syslog_ngs_bytes() {
    with_host(|host| {
        let config = r#"@version: 3.38
            options { use-dns(no); chain-hostnames(yes); stats-freq(0); };
            source net { syslog(port(10601)); };
            source files { file("/run/app.log" follow-freq(0.1)); };
            source many { wildcard-file(base-dir("/run/logs") filename-pattern("*.txt") recursive(yes) flags(no-parse)); };
            source local { unix-stream("/run/stream.sock"); pipe("/run/in.fifo"); };
            log {
                source(net);
                destination {
                    tcp("127.0.0.1" port(10611));
                    network("127.0.0.1" port(10612) flags(syslog-protocol) frac-digits(2));
                    syslog("127.0.0.1" port(10613) template("$PROGRAM says $MSG"));
                    udp("127.0.0.1" port(10614));
                    syslog("127.0.0.1" transport(udp) port(10615));
                    program("cat >>/run/open/program" template("$HOST $MSG\n"));
                };
            };
            log { destination { file("/var/log/all" template("$SOURCE $FULLHOST $HOST $FILE_NAME $MSGHDR$MSG\n")); }; flags(catchall); };
        "#;
        host.put(CONFIG, config);
        nix::unistd::mkfifo("/run/in.fifo", nix::sys::stat::Mode::S_IRWXU).unwrap();
        let stamp = stamp(host);
        let compared = compare(host, |start| {
            run(Command::new("sh").args(["-c", "rm -rf /run/open /run/logs; mkdir -m 777 /run/open"])).success();
            ["/run/app.log", "/run/logs/a/b.txt"].into_iter().for_each(|path| host.put(path, ""));
            let streams = [10611, 10612, 10613].map(Collector::tcp);
            let datagrams = [10614, 10615].map(Collector::udp);
            let mut daemon = start();
            let filed = |text| host.scratch.wait_for_text("/var/log/all", text);
            net::wait_for_tcp(10601);
            let mut sender = Sender::tcp(10601);
            for message in [
                format!("<38>{stamp} web1 sshd[7]: old"),
                "<14>1 2026-03-04T09:15:02.125Z web2 app 1 ID [a@1 b=\"c\"] last".into(),
            ] {
                sender.send_raw(format!("{} {message}", message.len()));
            }
            filed("last");
            fs::write("/run/app.log", format!("{stamp} web1 app[1]: tailed\nno header here\n")).unwrap();
            filed("no header here");
            fs::write("/run/logs/a/b.txt", "<13>as it is\n").unwrap();
            filed("as it is");
            fs::write("/run/in.fifo", format!("<13>{stamp} app: piped\n")).unwrap();
            filed("piped");
            Sender::unix_stream("/run/stream.sock").send_raw(format!("<13>{stamp} app: streamed\0"));
            filed("streamed");
            let received = |collector: &Collector| String::from_utf8(collector.received().concat()).unwrap();
            wait_until("the relays", || {
                streams.iter().chain(&datagrams).all(|collector| received(collector).contains("last"))
            });
            host.scratch.wait_for_text("/run/open/program", "last");
            assert!(daemon.terminate().success());
            let mut outcome = Outcome::take_files(host);
            for (index, collector) in streams.iter().chain(&datagrams).enumerate() {
                outcome.add(&format!("relay {index}"), [received(collector).as_str()]);
            }
            outcome.add("the program", [host.scratch.read("/run/open/program").as_str()]);
            outcome
        });
        assert_eq!(compared, 7);
    });
}

#[test]
fn under_systemd_the_system_source_gives_syslog_ngs_lines_from_the_journal() {
    if Journald::is_missing() {
        return;
    }
    with_host(|host| {
        let journald = Journald::start();
        fs::create_dir_all("/run/systemd/system").unwrap();
        let line = "$ISODATE $PRI $HOST $MSGHDR$MSG ${.journald._TRANSPORT} ${.journald._UID}";
        let log = format!(
            "log {{ source {{ system(); }}; destination {{ file(\"/var/log/all\" template(\"{line}\\n\")); }}; }};"
        );
        host.put(CONFIG, &format!("@version: 3.38\n{log}"));
        let native = UnixDatagram::unbound().unwrap();
        native.send_to(&Journald::entry(&[("MESSAGE", b"bare")]), Journald::NATIVE).unwrap();
        journald.sync();
        ["<86>sshd[1]: claims a pid", "<11>app: done"].into_iter().for_each(|line| journald.sender().send_raw(line));
        journald.sync();
        let compared = compare(host, |start| {
            let mut daemon = start();
            host.scratch.wait_for_text("/var/log/all", "done syslog 0");
            assert!(daemon.terminate().success());
            Outcome::take_files(host)
        });
        assert_eq!(compared, 1);
    });
}
