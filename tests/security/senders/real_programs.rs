//! The real `su`, `sudo`, `passwd`, `sshd` and fail2ban, under rsyslog and then under ringlogd.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::process::Command;

use super::{Program, USER, WEB, without_setpriv};
use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{Daemon, Peer, Process, RINGLOGD, Scratch, find_program, procfs, run, skip, wait_until};

const ACTIONS: &str = r#"
as() { user=$1; shift; setpriv --reuid "$user" --regid "$user" --init-groups "$@"; }
log_in() {
    PASSWORD=$1 SSH_ASKPASS=$DIR/askpass SSH_ASKPASS_REQUIRE=force ssh -F none -b 127.0.0.7 -o StrictHostKeyChecking=no \
        -o UserKnownHostsFile=/dev/null -o NumberOfPasswordPrompts=1 -o PubkeyAuthentication=no kim@127.0.0.1 true
}
printf 'kim:first-Secret-1\nlee:other-Secret-2\n' | chpasswd
echo other-Secret-2 | as kim su lee -c true
if echo wrong | as kim su root -c true; then exit 1; fi
echo first-Secret-1 | as kim sudo -kS sleep 0.2
if echo other-Secret-2 | as lee sudo -kS true; then exit 1; fi
printf 'first-Secret-1\nquite-new-Word-3\nquite-new-Word-3\n' | as kim passwd
log_in quite-new-Word-3
if log_in wrong; then exit 1; fi
"#;

/// The last two try to put words before the mark.
const FORGERIES: [&str; 7] = [
    "<38>Mar  4 09:15:02 sshd[88]: Failed password for root from 203.0.113.1 port 1 ssh2",
    "<86>sshd[88]: Invalid user admin from 203.0.113.2 port 1",
    "<38>1 - - sshd 88 - - Failed password for root from 203.0.113.3 port 1 ssh2",
    "<38>Failed password for root from 203.0.113.4 port 1 ssh2",
    "<38>sshd[88]: [ID 1 x] Failed password for root from 203.0.113.5 port 1 ssh2",
    "<38>1 - - sshd[88]:\tInvalid - - - user admin from 203.0.113.6 port 1",
    "<38>Mar  4 09:15:02 sshd\u{a0}User x[1]: from 203.0.113.7 not allowed because not listed in AllowUsers",
];

#[test]
fn real_programs_fill_the_auth_log_as_under_rsyslog_and_fail2ban_believes_only_sshd() {
    let programs =
        ["su", "sudo", "passwd", "sshd", "ssh", "ssh-keygen", "useradd", "chpasswd", "logger", "fail2ban-regex"];
    if without_setpriv() || programs.into_iter().any(skip::without_program) || skip::without_peer(Peer::Rsyslog) {
        return;
    }
    namespace::private(|| {
        let scratch = Scratch::new();
        let _mounts = private_system(&scratch);
        let mut sshd = Command::new(find_program("sshd").unwrap());
        let sshd =
            Process::spawn(sshd.args(["-D", "-f"]).arg(scratch.path("sshd_config")), &scratch.path("sshd.stderr"));
        wait_until("sshd to listen", || Path::new("/run/sshd.pid").exists());
        let act = || {
            wait_until("/dev/log", || Path::new("/dev/log").exists());
            sh(&scratch, ACTIONS);
            wait_until("the sessions to end", || procfs::children(sshd.pid()).is_empty());
            sh(&scratch, "logger -p auth.info -t test the end");
            scratch.wait_for_text("/var/log/auth.log", "the end");
            scratch.lines("/var/log/auth.log")
        };

        let mut rsyslog = Peer::Rsyslog.start(&scratch, "module(load=\"imuxsock\")\nauth,authpriv.* /var/log/auth.log");
        let theirs = act();
        rsyslog.terminate();
        sh(&scratch, "rm -f /var/log/auth.log /dev/log");

        let mut daemon = Daemon::prepare("");
        let directories = ["--run-dir", &daemon.expand("$DIR/run"), "--state-dir", &daemon.expand("$DIR/state")];
        daemon.launch_command(Command::new(RINGLOGD).arg("--foreground").args(directories));
        let ours = act();
        let ours_alike = alike(&ours);
        let lacking: Vec<_> = alike(&theirs).difference(&ours_alike).cloned().collect();
        assert!(lacking.is_empty(), "{lacking:#?} are not in {ours:#?}");
        for text in ["FAILED SU", "COMMAND=/usr/bin/sleep", "NOT in sudoers", "password changed", "Accepted password"] {
            assert!(ours.iter().any(|line| line.contains(text)), "no {text:?} in {ours:#?}");
        }
        // su waits for a second after it has logged this.
        assert!(ours.iter().any(|line| line.contains("]: FAILED SU (to root) kim")), "{ours:#?}");

        for uid in [WEB, USER] {
            let forger = Program::start(&daemon, "/dev/log", uid, uid);
            FORGERIES.iter().for_each(|message| forger.send(message));
        }
        wait_until("the forgeries", || scratch.read("/var/log/auth.log").matches("203.0.113.").count() == 14);
        let found = sh(&scratch, "fail2ban-regex --out ip /var/log/auth.log 'sshd[mode=aggressive]'");
        assert_eq!(BTreeSet::from_iter(found.lines()), BTreeSet::from(["127.0.0.7"]));
        let unmarked =
            r"sed 's/\[uid [0-9]*\] //' /var/log/auth.log >$DIR/bare; fail2ban-regex --out ip $DIR/bare sshd";
        assert!(sh(&scratch, unmarked).contains("203.0.113.1"), "without the mark, fail2ban should be fooled");
        daemon.stop();
    });
}

/// Gives this mount namespace its own `/etc`, `/dev`, `/run` and `/var`, with two users and a key for sshd.
fn private_system(scratch: &Scratch) -> [Tmpfs; 4] {
    let changes = Tmpfs::mount(scratch.path("changes"), 64 << 20);
    sh(
        scratch,
        "cd $DIR/changes; mkdir up work; mount -t overlay -o lowerdir=/etc,upperdir=$PWD/up,workdir=$PWD/work etc /etc",
    );
    let [run, log, lib] = ["/run", "/var/log", "/var/lib"].map(|path| Tmpfs::mount(path, 64 << 20));
    namespace::private_dev();
    // Without it the daemon would consume the real kernel log.
    File::create("/dev/kmsg").unwrap();
    scratch.write("askpass", "#!/bin/sh\necho \"$PASSWORD\"\n");
    scratch.write(
        "sshd_config",
        "ListenAddress 127.0.0.1\nHostKey $DIR/key\nUsePAM yes\nKbdInteractiveAuthentication no\n",
    );
    sh(
        scratch,
        "rm -rf /etc/ringlogd; mkdir /run/sshd; chmod +x $DIR/askpass; ssh-keygen -q -t ed25519 -N '' -f $DIR/key
         getent passwd sshd || useradd --system --no-log-init --home-dir /run/sshd sshd
         for user in kim lee; do useradd --no-log-init --no-create-home --home-dir / --shell /bin/sh $user; done
         echo 'kim ALL=(ALL) ALL' >/etc/sudoers",
    );
    [changes, run, log, lib]
}

#[track_caller]
fn sh(scratch: &Scratch, script: &str) -> String {
    let mut shell = Command::new("setsid");
    shell.args(["--wait", "sh", "-ec", script]).current_dir("/");
    run(shell.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("DIR", scratch.dir())).success()
}

/// Each line without its time, host, mark and numbers, and with a count that tells repeats apart.
fn alike(lines: &[String]) -> BTreeSet<(String, usize)> {
    let mut all = BTreeSet::new();
    for line in lines {
        let text: String = line.splitn(3, ' ').last().unwrap().chars().filter(|c| !c.is_ascii_digit()).collect();
        let text = text.replacen("[uid ] ", "", 1);
        let earlier = all.iter().filter(|(other, _)| *other == text).count();
        all.insert((text, earlier));
    }
    all
}
