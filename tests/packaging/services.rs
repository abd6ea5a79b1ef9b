//! Each init system's service, as `init/install` puts it under /usr/local.

use std::fs;
use std::os::unix::net::UnixDatagram;

use super::machine::{CONFIG, Machine, PID_FILE};
use crate::harness::{TIMEOUT, retry_interrupted, skip, wait_until};

/// What every service does for a running daemon. `refused` is the exit status of a restart with a broken config.
fn reload_restart_and_stop(machine: &Machine, service: &str, refused: i32) {
    machine.expect_logged("built-in config", "/var/log/syslog");
    machine.expect(0, &format!("{service} status"));
    let pid = machine.daemon_pid();
    machine.expect(0, &format!("{service} start"));

    machine.configure(CONFIG, "/var/log/reloaded");
    machine.expect(0, &format!("{service} reload"));
    machine.expect_logged("new config", "/var/log/reloaded");

    machine.break_config();
    assert!(machine.expect(1, &format!("{service} reload")).contains("inptus"));
    assert!(machine.expect(refused, &format!("{service} restart")).contains("inptus"));
    machine.expect_logged("broken config", "/var/log/reloaded");
    assert_eq!(machine.daemon_pid(), pid);

    assert!(machine.expect(1, &format!("{service} upgrade")).contains("inptus"));

    machine.configure(CONFIG, "/var/log/upgraded");
    machine.expect(0, &format!("cd /usr/local/sbin; cp ringlogd new; mv new ringlogd; {service} upgrade"));
    machine.expect(0, &format!("test /proc/{pid}/exe -ef /usr/local/sbin/ringlogd"));
    machine.expect_logged("in place", "/var/log/upgraded");
    machine.need_a_restart("/var/log/moved");
    machine.expect(0, &format!("{service} upgrade"));
    machine.expect_logged("by a restart", "/var/log/moved");
    assert_ne!(machine.daemon_pid(), pid);

    let pid = machine.daemon_pid();
    machine.configure(CONFIG, "/var/log/restarted");
    machine.expect(0, &format!("{service} restart"));
    assert_ne!(machine.daemon_pid(), pid);
    machine.expect(0, &format!("seq -f 'last %g' 500 | logger --socket-errors=on; {service} stop"));
    assert_eq!(machine.scratch.read("/var/log/restarted").matches(": last ").count(), 500);
    machine.expect_clean_stop();
    machine.expect(3, &format!("{service} status"));
    machine.expect(0, &format!("{service} stop"));

    machine.break_config();
    assert!(machine.expect(refused, &format!("{service} start")).contains("inptus"));
    machine.expect(3, &format!("{service} status"));
    fs::remove_file(CONFIG).unwrap();
}

const SYSV: &str = "/etc/init.d/ringlogd";

#[test]
fn sysv_script_gives_lsb_exit_statuses() {
    Machine::with(None, |machine| {
        machine.install("sysv");
        for (action, code) in [("status", 3), ("reload", 7), ("try-restart", 0), ("status", 3), ("dance", 2)] {
            machine.expect(code, &format!("{SYSV} {action}"));
        }
        machine.expect(4, &format!("setpriv --reuid 65534 {SYSV} start"));
        machine.expect(0, &format!("{SYSV} start; {SYSV} force-reload"));
        reload_restart_and_stop(machine, SYSV, 6);
    });
}

#[test]
fn sysv_script_copes_with_a_crashed_or_hung_daemon() {
    Machine::with(None, |machine| {
        machine.install("sysv");
        machine.configure("/etc/other.ron", "/var/log/other");
        let settings = "RINGLOGD_OPTIONS='--config /etc/other.ron'\nRINGLOGD_STOP_TIMEOUT=0\n";
        machine.scratch.write("/etc/default/ringlogd", settings);
        machine.expect(0, &format!("{SYSV} start"));
        machine.crash_daemon();
        machine.wait_for_code(1, &format!("{SYSV} status"));

        let bystander = machine.expect(0, &format!("sleep 600 & echo $! | tee {PID_FILE}"));
        machine.expect(0, &format!("{SYSV} stop; kill -0 {bystander}"));
        machine.expect(3, &format!("{SYSV} status"));

        machine.expect(0, &format!("{SYSV} start"));
        machine.expect_logged("after the crash", "/var/log/other");
        machine.expect(0, &format!("kill -STOP {}; {SYSV} stop", machine.daemon_pid()));
        wait_until("the daemon to end", || machine.daemon_processes().is_empty());
    });
}

const OPENRC: &str = "rc-service ringlogd";

/// On a machine with no other service, and the state that a boot leaves.
fn start_under_openrc(machine: &Machine, settings: &str) {
    machine.expect(0, "rm -r /etc/init.d/*; touch /etc/insserv.conf");
    machine.install("openrc");
    machine.expect(0, &format!("echo '{settings}' >>/etc/conf.d/ringlogd"));
    machine.boot_openrc();
    machine.expect(3, &format!("{OPENRC} status"));
    machine.expect(1, &format!("{OPENRC} reload"));
    machine.expect(0, &format!("{OPENRC} checkconfig; {OPENRC} start"));
}

#[test]
fn openrc_runs_the_daemon_under_start_stop_daemon() {
    Machine::with(Some("openrc"), |machine| {
        start_under_openrc(machine, "");
        reload_restart_and_stop(machine, OPENRC, 1);

        machine.expect(0, &format!("{OPENRC} start"));
        machine.crash_daemon();
        machine.wait_for_code(32, &format!("{OPENRC} status"));
        machine.expect(0, &format!("{OPENRC} restart"));
        machine.expect_logged("after the crash", "/var/log/syslog");
    });
}

#[test]
fn openrc_runs_the_daemon_under_supervise_daemon() {
    Machine::with(Some("openrc"), |machine| {
        start_under_openrc(machine, "supervisor=supervise-daemon");
        reload_restart_and_stop(machine, OPENRC, 1);

        machine.expect(0, &format!("{OPENRC} start"));
        expect_return_from_a_crash(machine);
        machine.expect(0, &format!("{OPENRC} stop"));

        // The config is sound, but anyone can write state_dir.
        machine.expect(0, "chmod 777 /var/lib/ringlogd; echo RINGLOGD_START_TIMEOUT=0 >>/etc/conf.d/ringlogd");
        // supervise-daemon can miss the end of a daemon that it is just starting again, and then waits this long.
        machine.expect(0, "echo RINGLOGD_STOP_TIMEOUT=1 >>/etc/conf.d/ringlogd");
        assert!(machine.expect(1, &format!("{OPENRC} start")).contains("does not start"));
        machine.expect(3, &format!("{OPENRC} status"));
    });
}

fn expect_return_from_a_crash(machine: &Machine) {
    let crashed = machine.daemon_pid();
    machine.crash_daemon();
    wait_until("a new daemon", || machine.daemon_pid() != crashed);
    machine.expect_logged("after the crash", "/var/log/syslog");
}

#[test]
fn runit_starts_reloads_revives_and_stops_the_daemon() {
    Machine::with(Some("runit"), |machine| {
        machine.install("runit");
        let sv = |action: &str| format!("sv -w {} {action} /etc/sv/ringlogd", TIMEOUT.as_secs());
        machine.expect(0, "runsv /etc/sv/ringlogd &");
        machine.wait_for_code(0, &sv("status"));
        machine.expect(0, &sv("start"));
        machine.expect_logged("under runit", "/var/log/syslog");
        expect_return_from_a_crash(machine);

        machine.configure(CONFIG, "/var/log/reloaded");
        machine.expect(0, &sv("reload"));
        machine.wait_for_code(0, "logger reloaded; grep reloaded /var/log/reloaded");
        machine.expect(0, &sv("stop"));
        machine.expect_clean_stop();
    });
}

/// systemd itself cannot run here, so the test plays its part around the real journald.
#[test]
fn systemd_unit_is_valid_and_its_command_takes_messages_from_journald() {
    Machine::with(Some("systemd"), |machine| {
        machine.install("systemd");
        let unit = "/usr/local/lib/systemd/system/ringlogd.service";
        assert_eq!(machine.expect(0, &format!("systemd-analyze verify --man=no {unit}")), "");
        let unit = machine.scratch.read(unit);
        let command = |key: &str| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap();

        let upstream = "[Journal]\nForwardToSyslog=no\nReadKMsg=no\nAudit=\nStorage=none\n";
        machine.scratch.write("/etc/systemd/journald.conf", upstream);
        machine.scratch.write("/etc/machine-id", &format!("{:032}\n", 1));
        machine.expect(0, "ln -s /run/systemd/journal/dev-log /dev/log; /lib/systemd/systemd-journald &");
        machine.wait_for_code(0, "systemd-cat true; logger --socket-errors=on early");

        let manager = UnixDatagram::bind("/run/notify").unwrap();
        manager.set_read_timeout(Some(TIMEOUT)).unwrap();
        let environment = "NOTIFY_SOCKET=/run/notify JOURNAL_STREAM=0:0";
        machine.expect(0, &format!("{environment} systemd-cat -t echoed {} &", command("ExecStart=")));
        let mut state = [0; 64];
        let length = retry_interrupted(|| manager.recv(&mut state)).unwrap();
        assert_eq!(&state[..length], b"READY=1");
        machine.expect_logged("through journald", "/var/log/syslog");

        machine.break_config();
        machine.expect(1, command("ExecReload="));
        machine.scratch.wait_for_text("/var/log/syslog", "inptus");
        machine.expect_logged("after the refusal", "/var/log/syslog");
        let lines = machine.scratch.lines("/var/log/syslog");
        assert!(!lines.iter().any(|line| line.contains("echoed") && line.contains("inptus")), "{lines:#?}");
    });
}

#[test]
fn shipped_logrotate_file_leaves_no_old_file_open() {
    if skip::without_program("logrotate") {
        return;
    }
    Machine::with(None, |machine| {
        machine.install("sysv");
        let rotate = "logrotate --force /etc/logrotate.d/ringlogd";
        machine.expect(0, &format!("{SYSV} start"));
        machine.break_config();
        for round in ["first", "second", "third"] {
            machine.expect_logged(round, "/var/log/syslog");
            assert_eq!(machine.expect(0, rotate), "");
            wait_until("only the new files to be open", || {
                let open = machine.sh("find /proc/[0-9]*/fd -lname '/var/log/*' -printf '%l\\n'").stdout;
                open.contains("/var/log/syslog\n") && !open.contains(".1") && !open.contains("deleted")
            });
        }
        machine.expect_logged("fourth", "/var/log/syslog");
        let all = "cd /var/log; zcat -f syslog.3.gz syslog.2.gz syslog.1 syslog | sed -n 's/.* root: //p'";
        assert_eq!(machine.expect(0, all), "first\nsecond\nthird\nfourth\n");

        machine.expect(0, &format!("{SYSV} stop"));
        assert_eq!(machine.expect(0, rotate), "");
    });
}
