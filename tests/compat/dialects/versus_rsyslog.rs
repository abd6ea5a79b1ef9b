//! Real rsyslog and ringlogd get the same config and traffic, and must leave the same bytes, owners and modes.
//!
//! Two things are left out: each daemon's messages about itself, and the digits of the time on a local message,
//! which both stamp on receipt.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use ringlog_syslog::{Facility, Framer, Framing, Severity};

use super::host::Host;
use super::traffic::{self, Outcome, Way};
use crate::harness::{Collector, Peer, Process, run, skip, wait_until};

const CONFIG: &str = "/etc/rsyslog.conf";
const LISTEN: &str = "module(load=\"imtcp\")\ninput(type=\"imtcp\" address=\"127.0.0.1\" port=\"10514\")\n";

/// Gives `trial` a way to start rsyslog, then ringlogd under rsyslog's name, then ringlogd with the converted config.
/// Returns the number of destinations that were compared.
#[track_caller]
fn compare(host: &Host, trial: impl Fn(&dyn Fn() -> Process) -> Outcome) -> usize {
    let expected = trial(&|| host.start_rsyslog());
    trial(&|| host.start("rsyslogd", &["-n", "-iNONE"])).assert_same_as(&expected, "ringlogd");
    let converted = host.convert(CONFIG);
    trial(&|| host.start("ringlogd", &["--foreground", "--config", &converted])).assert_same_as(&expected, "its RON");
    expected.destinations()
}

fn files_after(host: &Host, mut daemon: Process, ways: &[Way], has_settled: impl Fn() -> bool) -> Outcome {
    traffic::send(host, ways);
    wait_until("the slower destinations", has_settled);
    assert!(daemon.terminate().success());
    Outcome::take_files(host)
}

fn forwarded(collector: &Collector) -> Vec<String> {
    let mut messages = Vec::new();
    for stream in collector.received() {
        let each = |bytes: &[u8], _| messages.push(String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned());
        Framer::new(Framing::Auto, 1 << 16).feed(&stream, each);
    }
    messages
}

/// The `etc` of Debian's packages, fetched once for each build directory. None where they cannot be had.
fn debian_configs() -> Option<PathBuf> {
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join("debian-configs");
    if !kept.exists() {
        let downloads = tempfile::tempdir_in(kept.parent()?).unwrap();
        let script = "apt-get download -qq rsyslog postfix haproxy && for p in *.deb; do dpkg --extract $p root; done";
        Command::new("sh").args(["-c", script]).current_dir(&downloads).output().ok()?;
        fs::rename(downloads.path().join("root/etc"), &kept).ok()?;
    }
    Some(kept)
}

#[test]
fn debians_stock_config_and_drop_ins_give_rsyslogs_files() {
    let etc = debian_configs();
    if skip::without_peer(Peer::Rsyslog) || skip::unless(etc.is_some(), "apt-get download, for Debian's configs") {
        return;
    }
    Host::with(|host| {
        let etc = etc.unwrap();
        let ways = [
            Way::Unix("/dev/log"),
            Way::Unix("/var/spool/postfix/dev/log"),
            Way::Unix("/var/lib/haproxy/dev/log"),
            Way::Tcp(10514),
        ];
        fs::copy(etc.join("rsyslog.conf"), CONFIG).unwrap();
        assert_eq!(compare(host, |start| files_after(host, start(), &ways[..1], || true)), 6);

        for drop_in in ["rsyslog.d/postfix.conf", "rsyslog.d/49-haproxy.conf"] {
            fs::copy(etc.join(drop_in), Path::new("/etc").join(drop_in)).unwrap();
        }
        host.put("/etc/rsyslog.d/listen.conf", LISTEN);
        ["/var/spool/postfix/dev", "/var/lib/haproxy/dev"].map(fs::create_dir_all).into_iter().for_each(Result::unwrap);
        assert_eq!(compare(host, |start| files_after(host, start(), &ways, || true)), 7);
    });
}

#[test]
fn legacy_style_config_gives_rsyslogs_files_fifo_and_forwarding() {
    if skip::without_peer(Peer::Rsyslog) {
        return;
    }
    Host::with(|host| {
        host.put(CONFIG, include_str!("configs/rsyslog-legacy.conf"));
        host.put("/etc/rsyslog.d/listen.conf", &LISTEN.replace("10514", "10601"));
        fs::create_dir_all("/var/spool/postfix/dev").unwrap();
        nix::unistd::mkfifo("/run/noc.fifo", nix::sys::stat::Mode::S_IRWXU).unwrap();
        let ways = [Way::Unix("/dev/log"), Way::Unix("/var/spool/postfix/dev/log"), Way::Tcp(10601)];
        let compared = compare(host, |start| {
            let mut fifo =
                fs::File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open("/run/noc.fifo").unwrap();
            let (collector, mut piped) = (Collector::tcp(10514), String::new());
            let has_all = || forwarded(&collector).iter().any(|line| line.contains("done 2"));
            let mut outcome = files_after(host, start(), &ways, has_all);
            fifo.read_to_string(&mut piped).unwrap();
            outcome.add("the FIFO", piped.split_inclusive('\n'));
            outcome.add("the relay", forwarded(&collector).iter().map(String::as_str));
            outcome
        });
        assert_eq!(compared, 14);
    });
}

#[test]
fn object_style_config_gives_rsyslogs_files_program_input_and_forwarding() {
    if skip::without_peer(Peer::Rsyslog) {
        return;
    }
    Host::with(|host| {
        host.put(CONFIG, include_str!("configs/rsyslog-objects.conf"));
        let program = "/usr/local/libexec/count-bytes";
        host.put(
            program,
            "#!/bin/sh\necho OK\nwhile read -r line; do echo \"$* $line\" >>/run/counted; echo OK; done\n",
        );
        fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
        let ways =
            [Way::Tcp(10514), Way::Udp(10514), Way::Unix("/srv/tenants/acme/dev/log"), Way::UnixWithPids("/dev/log")];
        let compared = compare(host, |start| {
            host.put("/run/counted", "");
            fs::set_permissions("/run/counted", Permissions::from_mode(0o666)).unwrap();
            let (collector, counted) = (Collector::tcp(20514), || host.scratch.read("/run/counted"));
            let has_all = || {
                !counted().is_empty()
                    && forwarded(&collector).iter().filter(|line| line.contains("done 3")).count() == 2
            };
            let mut outcome = files_after(host, start(), &ways, has_all);
            outcome.add("the program", counted().split_inclusive('\n'));
            outcome.add("the relay", forwarded(&collector).iter().map(String::as_str));
            outcome
        });
        assert_eq!(compared, 9);
    });
}

#[test]
fn templates_filters_expressions_and_calls_give_rsyslogs_files() {
    if skip::without_peer(Peer::Rsyslog) {
        return;
    }
    Host::with(|host| {
        host.put(CONFIG, include_str!("configs/rsyslog-language.conf"));
        let has_all = || host.scratch.lines("/var/log/calls/queued").len() == 16;
        let ways = [Way::Unix("/dev/log"), Way::Tcp(10514)];
        assert_eq!(compare(host, |start| files_after(host, start(), &ways, has_all)), 31);
    });
}

fn random_selector(random: &mut fastrand::Rng) -> String {
    // rsyslog has no name in a selector for the facilities 12 to 15.
    let facilities: Vec<_> = (0..12).chain(16..24).filter_map(Facility::from_code).map(Facility::name).collect();
    let severities: Vec<_> =
        Severity::all().map(Severity::name).chain(["warn", "error", "panic", "ERR", "3"]).collect();
    let part = |_| {
        let names: Vec<_> = (0..random.usize(1..4)).map(|_| *random.choice(&facilities).unwrap()).collect();
        let names = if random.u8(..3) == 0 { "*".to_owned() } else { names.join(",") };
        match random.choice(["", "", "=", "!", "!=", "*", "none"]).unwrap() {
            whole @ ("*" | "none") => format!("{names}.{whole}"),
            prefix => format!("{names}.{prefix}{}", random.choice(&severities).unwrap()),
        }
    };
    let parts: Vec<String> = (0..5).map(part).collect();
    parts[..random.usize(1..=5)].join(";")
}

#[test]
fn random_selectors_and_stops_give_rsyslogs_files() {
    if skip::without_peer(Peer::Rsyslog) {
        return;
    }
    Host::with(|host| {
        let mut random = fastrand::Rng::with_seed(7);
        let mut config = format!("{LISTEN}*.* /var/log/all\n");
        for rule in 0..300 {
            let stop = if rule > 200 && rule % 20 == 0 { "& stop\n" } else { "" };
            config += &format!("{}\t/var/log/rule-{rule}\n{stop}", random_selector(&mut random));
        }
        host.put(CONFIG, &config);
        assert!(compare(host, |start| files_after(host, start(), &[Way::Tcp(10514)], || true)) > 200);
    });
}

#[test]
fn fail2ban_finds_the_failed_logins_in_each_dialects_default_format() {
    if skip::without_program("fail2ban-regex") {
        return;
    }
    Host::with(|host| {
        host.put(CONFIG, "module(load=\"imuxsock\")\nauth,authpriv.* /var/log/auth.log\nuser.* /var/log/user.log\n");
        host.put("/etc/syslog.conf", "auth,authpriv.* /var/log/auth.log\nuser.* /var/log/user.log\n");
        for (name, arguments) in
            [("rsyslogd", &["-n"][..]), ("syslogd", &["-F", "-s"]), ("ringlogd", &["--foreground"])]
        {
            let mut daemon = host.start(name, arguments);
            traffic::send(host, &[Way::Unix("/dev/log"); 3]);
            assert!(daemon.terminate().success());
            let filter = "/etc/fail2ban/filter.d/sshd.conf";
            let found =
                run(Command::new("fail2ban-regex").args(["--out", "ip", "/var/log/auth.log", filter])).success();
            assert_eq!(found, "192.0.2.7\n".repeat(3), "as {name}");
            host.clear_logs();
        }
    });
}
