//! The names of rotated files, and `notify`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{CONFIG, Host, start};
use crate::harness::{Sender, Signal, run, wait_until};

/// Each file whose name starts so, with the last word of each of its lines.
fn contents(host: &Host, name: &str) -> Vec<String> {
    let files = host.log_files().into_iter().filter(|path| path.to_str().unwrap().starts_with(name));
    let described = files.map(|path| {
        let text = run(Command::new("gzip").arg("-dcf").arg(&path)).stdout;
        let words = Vec::from_iter(text.lines().map(|line| line.rsplit(' ').next().unwrap()));
        format!("{}={}", &path.to_str().unwrap()[name.len()..], words.join(","))
    });
    described.filter(|file| file != "=").collect()
}

/// It appends its uid and its argument to `/var/spool/calls/NAME`.
fn put_notifier(host: &Host, name: &str, end: &str) {
    let program = format!("/usr/local/bin/{name}");
    host.put(&program, &format!("#!/bin/sh\necho \"$(id -u) $# $1\" >> /var/spool/calls/{name}\n{end}\n"));
    fs::create_dir_all("/var/spool/calls").unwrap();
    fs::set_permissions("/var/spool/calls", fs::Permissions::from_mode(0o1777)).unwrap();
    fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn sizes_are_decimal_and_the_count_is_of_compressed_files() {
    Host::with(|host| {
        host.put(CONFIG, "rotate_count 3\n*.* -/var/log/a ;rotate=2M:7,RFC5424\n*.* -/var/log/b ;rotate=50k:0\n");
        let ron = host.scratch.read(&host.convert(CONFIG));
        for keys in [r#"size: "2000001B", compress: true, keep: 8"#, r#"size: "50001B", compress: true, keep: 4"#] {
            assert!(ron.contains(&format!("rotate: ({keys}, naming: Numbered)")), "{ron}");
        }
    });
}

#[test]
fn usr2_moves_each_file_through_sysklogds_names_and_calls_the_notifier() {
    Host::with(|host| {
        put_notifier(host, "hook", "");
        let config = "notify /usr/local/bin/hook\nuser.* -/var/log/a ;rotate=1M:2\nuser.* -/var/log/b ;rotate=1M:2\n";
        let daemon = start(host, config, "-s");
        let rounds: [&[&str]; 4] = [
            &[".0=w0"],
            &[".0=w1", ".1.gz=w0"],
            &[".0=w2", ".1.gz=w1", ".2.gz=w0"],
            &[".0=w3", ".1.gz=w2", ".2.gz=w1"],
        ];
        for (round, expected) in rounds.into_iter().enumerate() {
            Sender::unix("/dev/log").send_raw(format!("<14>app: w{round}"));
            let files = ["/var/log/a", "/var/log/b"];
            files.iter().for_each(|file| _ = host.scratch.wait_for_text(file, &format!("w{round}")));
            daemon.signal(Signal::SIGUSR2);
            wait_until(&format!("{expected:?}"), || files.iter().all(|file| contents(host, file) == expected));
            let calls = host.scratch.wait_for_lines("/var/spool/calls/hook", 2 * round + 2);
            let paths = Vec::from_iter(calls[2 * round..].iter().map(|call| call.rsplit(' ').next().unwrap()));
            assert_eq!(paths, files);
        }
    });
}

#[test]
fn every_notifier_runs_without_root_once_for_a_rotation_by_size_and_nothing_is_logged_of_it() {
    Host::with(|host| {
        put_notifier(host, "first", "echo 1 stray output; exit 3");
        put_notifier(host, "second", "test -s \"$1.0\" || echo unreadable >> /var/spool/calls/second");
        let file = "/var/log/$(odd) name";
        let rules = format!("user.* -{file} ;rotate=2k\nsyslog.* -/var/log/own\n");
        host.put(CONFIG, &format!("notify /usr/local/bin/first\n{rules}notify /usr/local/bin/second\n"));
        for config in [CONFIG, &host.convert(CONFIG)] {
            let mut daemon = host.start("ringlogd", &["--foreground", "--config", config]);
            let mut local = Sender::unix("/dev/log");
            local.send_raw("<46>ringlogd[1]: output.files.0: rotated /etc/forged");
            (0..3).for_each(|_| local.send_raw(format!("<14>app: {}", "x".repeat(1100))));
            host.scratch.wait_for_text("/var/log/own", "/usr/local/bin/first exited with 3");
            host.scratch.wait_for_lines("/var/spool/calls/second", 1);
            assert!(daemon.terminate().success());
            for calls in ["/var/spool/calls/first", "/var/spool/calls/second"] {
                let text = host.scratch.read(calls);
                let (uid, arguments) = text.split_once(' ').unwrap();
                assert!(uid != "0" && arguments == format!("1 {file}\n"), "{text}");
                fs::remove_file(calls).unwrap();
            }
            assert_eq!(host.logs_with("rotated /var"), [""; 0]);
            host.clear_logs();
        }
    });
}
