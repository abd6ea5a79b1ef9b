//! Who sent an auth line: `prove_auth`, its mark, and the budgets that keep a user from hiding what sudo says.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{
    Daemon, Peer, Process, RINGLOGD, Scratch, Signal, Tenant, find_program, procfs, run, signal, skip, wait_until,
};

const USER: u32 = 5001;
const WEB: u32 = 33;
/// A tenant of shared-host.ron.
const SHOP: u32 = 2001;

fn without_setpriv() -> bool {
    skip::without_root() || skip::without_program("setpriv")
}

/// A running process with these uids, in whose name the test sends.
struct Program {
    socket: Tenant,
    process: Process,
}

impl Program {
    fn start(daemon: &Daemon, socket: &str, real: u32, effective: u32) -> Self {
        let mut command = Command::new("setpriv");
        command.args([&format!("--ruid={real}"), &format!("--euid={effective}"), "sleep", "600"]);
        let process = Process::spawn(&mut command, &daemon.path("programs.stderr"));
        wait_until("setpriv to exec", || procfs::status_field(process.pid(), "Name").as_deref() == Some("sleep"));
        Program { socket: Tenant::connect(real, daemon.path(socket)).unwrap().with_pid(process.pid()), process }
    }

    fn send(&self, message: impl AsRef<[u8]>) {
        self.socket.send_raw(message);
    }

    fn flood(&self, header: &str, count: usize, bytes: usize) {
        let message = format!("{header}{}", "x".repeat(bytes));
        (0..count).for_each(|_| self.send(&message));
    }

    /// Its message is read only once it has gone.
    fn send_and_exit(mut self, daemon: &Daemon, message: &str) {
        daemon.signal("reader", Signal::SIGSTOP);
        self.send(message);
        self.process.terminate();
        daemon.signal("reader", Signal::SIGCONT);
    }
}

fn config(settings: &str, input: &str) -> String {
    format!(
        r#"({settings} inputs: {{"in": {input}}},
            outputs: {{"out": (from: ["in"], to: File(path: "$DIR/out"), format: Template("{{proven}} {{app}} {{msg}}"))}})"#
    )
}

const PROVING: &str = r#"Unix(path: "$DIR/log.sock", prove_auth: ())"#;

/// A shipped config in the test's directory, without the machine's kernel log and terminals.
fn shipped(text: &str) -> Daemon {
    let keeps = |line: &&str| !line.contains("Kernel()") && !line.contains("Notify(");
    let text = text.lines().filter(keeps).collect::<Vec<_>>().join("\n").replace(r#" "kernel","#, "");
    let text = text.replace("/var/log", "$DIR").replace(r#""/dev/log""#, r#""$DIR/log.sock""#);
    Daemon::start(&text.replace("/srv/jails", "$DIR").replace("sandbox: Required", r#"watchdog: "1h""#))
}

fn shared_host() -> Daemon {
    shipped(include_str!("../../config/examples/shared-host.ron"))
}

#[test]
fn only_root_and_running_setuid_programs_on_the_list_are_proven() {
    if without_setpriv() {
        return;
    }
    for model in [1, 6] {
        let daemon = Daemon::start(&config(&format!("model: {model},"), PROVING));
        let start = |real, effective| Program::start(&daemon, "log.sock", real, effective);
        // With two uids a process cannot be dumped, and the files in its /proc directory are root's.
        let (root, setuid, user, undumpable) = (start(0, 0), start(USER, 0), start(USER, USER), start(USER, WEB));
        let cases = [
            (&root, "<38>sshd[1]: a", "true sshd a"),
            (&setuid, "<85>Mar  4 09:15:02 sudo: b", "true sudo b"),
            (&setuid, "<38>sshd[1]: c", "false sshd [uid 5001] c"),
            (&setuid, "<37>1 - - su 7 - - d", "true su d"),
            (&setuid, "<37>1 - su sshd 7 - - e", "false sshd [uid 5001] e"),
            (&setuid, "<37>Mar  4 09:15:02 sshd su[7]: f", "false su [uid 5001] f"),
            (&setuid, "<37>su/x: g", "false su/x [uid 5001] g"),
            (&setuid, "<13>sudo: h", "false sudo h"),
            (&user, "<85>sudo: i", "false sudo [uid 5001] i"),
            (&user, "<85>sudo: [uid 0] j", "false sudo [uid 5001] [uid 0] j"),
            (&user, "\u{feff}<85>sudo: k", "false sudo [uid 5001] k"),
            (&user, "<38>1 - - sshd:\tUser - - [a b=\"c\"]", "false sshd:_User [uid 5001] [a b=\"c\"]"),
            (&undumpable, "<85>sudo: l", "false sudo [uid 5001] l"),
        ];
        cases.iter().for_each(|(program, message, _)| program.send(message));
        assert_eq!(daemon.wait_for_lines("out", cases.len()), cases.map(|case| case.2));
        setuid.send_and_exit(&daemon, "<37>su[7]: late");
        assert_eq!(daemon.wait_for_text("out", "late"), "false su [uid 5001] late");
    }
}

#[test]
fn proof_follows_the_inputs_keys_through_reloads() {
    if without_setpriv() {
        return;
    }
    let daemon = Daemon::start(&config("", r#"Unix(path: "$DIR/log.sock")"#));
    let setuid = Program::start(&daemon, "log.sock", USER, 0);
    let steps = [
        ("", "<85>sudo: a", "false sudo a"),
        (r#"prove_auth: (programs: ["own"])"#, "<85>sudo: b", "false sudo [uid 5001] b"),
        (r#"prove_auth: (programs: ["own"])"#, "<85>own: c", "true own c"),
        (r#"prove_auth: (), facility: "auth", filters: [(then: Keep)]"#, "sshd[1]: d", "false sshd [uid 5001] d"),
        (r#"prove_auth: (), facility: "auth""#, "su[1]: e", "true su e"),
    ];
    for (done, (keys, message, line)) in steps.into_iter().enumerate() {
        daemon.set_config(&config("", &format!(r#"Unix(path: "$DIR/log.sock", {keys})"#)));
        daemon.ctl(&["reload"]).success();
        setuid.send(message);
        assert_eq!(daemon.wait_for_lines("out", done + 1)[done], line);
    }
}

#[test]
fn every_format_has_the_mark() {
    if without_setpriv() {
        return;
    }
    let formats = ["Traditional", "Rfc3339", "Rfc3164", "Rfc5424", "Raw", "Json"];
    let outputs =
        formats.map(|name| format!(r#""{name}": (from: ["in"], to: File(path: "$DIR/{name}"), format: {name}),"#));
    let daemon = Daemon::start(&format!(r#"(inputs: {{"in": {PROVING}}}, outputs: {{{}}})"#, outputs.concat()));
    let web = Program::start(&daemon, "log.sock", WEB, WEB);
    let headers = ["<38>Mar  4 09:15:02 sshd[1]: ", "<38>1 - - sshd 1 - [a b=\"c\"] \u{feff}", "<38>"];
    headers.iter().for_each(|header| web.send(format!("{header}Failed password")));
    Program::start(&daemon, "log.sock", 0, 0).send("<38>sshd[1]: real");
    for format in formats {
        let lines = daemon.wait_for_lines(format, 4);
        assert!(lines[..3].iter().all(|line| line.contains("[uid 33] Failed password")), "{lines:#?}");
        assert!(!lines[3].contains("[uid"), "{lines:#?}");
    }
    let proven: Vec<_> = daemon.wait_for_json("Json", 4).iter().map(|line| line["proven"].as_bool()).collect();
    assert_eq!(proven, [None, None, None, Some(true)]);
}

#[test]
fn stream_is_proven_by_the_effective_uid_that_connected() {
    if without_setpriv() || skip::without_program("logger") {
        return;
    }
    let input = r#"UnixStream(path: "$DIR/log.sock", prove_auth: (), rate: (per_second: 1, burst: 1))"#;
    let daemon = Daemon::start(&config("", input));
    let cases = [(USER, "user", "false sudo a"), (USER, "auth", "false sudo [uid 5001] a"), (0, "auth", "true sudo a")];
    for (done, (effective, facility, line)) in cases.into_iter().enumerate() {
        let mut logger = Command::new("setpriv");
        logger.args([&format!("--ruid={USER}"), &format!("--euid={effective}"), "logger", "--tcp", "--tag=sudo"]);
        run(logger.arg(format!("--priority={facility}.info")).arg("--socket").arg(daemon.path("log.sock")).arg("a"))
            .success();
        assert_eq!(daemon.wait_for_lines("out", done + 1)[done], line);
    }
}

#[test]
fn successor_of_a_killed_reader_keeps_its_verdict() {
    if without_setpriv() {
        return;
    }
    let daemon = Daemon::start(&config("model: 1,", PROVING).replace("$DIR/out", "$DIR/{app}"));
    let (mut setuid, reader) = (Program::start(&daemon, "log.sock", USER, 0), daemon.pids("reader")[0]);
    let landing = daemon.files_in("run").into_iter().find(|file| file.extension().is_some_and(|end| end == "landing"));
    // The reader then waits, in the middle of its batch, for the file to be opened.
    signal(daemon.pid(), Signal::SIGSTOP);
    wait_until("the supervisor to stop", || procfs::is_stopped(daemon.pid()));
    setuid.send("<85>sudo: once");
    wait_until("the verdict in the landing", || fs::read(landing.as_ref().unwrap()).unwrap()[48..56] != [0; 8]);
    signal(reader, Signal::SIGKILL);
    setuid.process.terminate();
    signal(daemon.pid(), Signal::SIGCONT);
    assert_eq!(daemon.wait_for_lines("sudo", 1), ["true sudo once"]);
}

#[test]
fn hidepid_marks_lines_and_warns_until_the_readers_group_may_look() {
    if without_setpriv() {
        return;
    }
    namespace::private(|| {
        let daemon = Daemon::start(&config("", PROVING));
        let setuid = Program::start(&daemon, "log.sock", USER, 0);
        let gids = procfs::status_field(daemon.pids("reader")[0], "Gid").unwrap();
        let lenient = format!("hidepid=invisible,gid={}", gids.split_whitespace().next().unwrap());
        for (done, (options, line)) in
            [("hidepid=invisible", "false sudo [uid 5001] a"), (&lenient, "true sudo a")].into_iter().enumerate()
        {
            // A kernel that knows this spelling gives each mount options of its own.
            let mounted = run(Command::new("mount").args(["-t", "proc", "-o", options, "proc", "/proc"]));
            if skip::unless(mounted.code == 0, "Linux 5.8") {
                return;
            }
            setuid.send("<85>sudo: a");
            assert_eq!(daemon.wait_for_lines("out", done + 1)[done], line);
        }
        daemon.wait_for_stderr("cannot see senders in /proc");
    });
}

#[test]
fn sender_outside_the_daemons_pid_namespace_is_marked() {
    if without_setpriv() {
        return;
    }
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&config("", PROVING));
        daemon.wrapper = ["unshare", "--pid", "--kill-child", "--mount-proc"].map(String::from).into();
        daemon.launch();
        let setuid = Program::start(&daemon, "log.sock", USER, 0);
        setuid.send("<85>sudo: a");
        assert_eq!(daemon.wait_for_lines("out", 1), ["false sudo [uid 5001] a"]);
        signal(procfs::children(daemon.pid())[0], Signal::SIGTERM);
        daemon.wait_for_exit();
    });
}

#[test]
fn route_shows_the_proof_and_the_mark() {
    let daemon = Daemon::prepare(&config("", PROVING));
    for (flags, message, line) in [
        (&["--uid=33"][..], "<85>sudo: a", "false sudo [uid 33] a"),
        (&["--uid=33", "--setuid"], "<85>sudo: a", "true sudo a"),
        (&["--uid=33", "--setuid"], "<38>sshd[1]: a", "false sshd [uid 33] a"),
        (&["--uid=0"], "<38>sshd[1]: a", "true sshd a"),
    ] {
        let route = ["route", "--config", daemon.config_path.to_str().unwrap(), message];
        let said = daemon.ctl(&[&route, flags].concat()).success();
        assert!(said.contains(line) && !said.contains("Input filters"), "{said}");
    }
}

#[test]
fn no_flood_keeps_a_users_sudo_lines_out_of_the_auth_log() {
    if without_setpriv() {
        return;
    }
    for (socket, uid) in [("log.sock", USER), ("shop/dev/log", SHOP)] {
        let mut daemon = shared_host();
        let start = |real, effective| Program::start(&daemon, socket, real, effective);
        let (user, sudo, root) = (start(uid, uid), start(uid, 0), start(0, 0));
        for (header, count, bytes) in [("<13>a: ", 25_000, 1), ("<13>a: ", 400, 30_000), ("<85>sudo: ", 3000, 500)] {
            user.flood(header, count, bytes);
            // These are longer than the flood's, and too many to slip in as its rate comes back.
            sudo.flood("<85>sudo: proven ", 20, 900);
            sudo.flood("<85>renamed: proven ", 20, 900);
            root.flood("<86>sudo: proven ", 20, 900);
        }
        sudo.send_and_exit(&daemon, &format!("<86>su[7]: session closed {}", "x".repeat(900)));
        daemon.wait_for_text("auth.log", &format!("[uid {uid}] session closed"));
        daemon.stop();
        let auth = daemon.read("auth.log");
        assert_eq!((auth.matches(": proven x").count(), auth.matches("] proven x").count()), (120, 60), "{socket}");
        let kept = auth.matches(&format!("[uid {uid}] x")).count();
        assert!((1..1000).contains(&kept), "{kept} forged lines were kept");
        assert_eq!(kept + lost_by_notices(&auth, &format!(" auth messages of uid {uid}")), 3000);
    }
}

fn lost_by_notices(log: &str, ending: &str) -> usize {
    let count = |line: &str| {
        line.replace("message of", "messages of").strip_suffix(ending)?.rsplit_once(" lost ")?.1.parse::<usize>().ok()
    };
    log.lines().filter_map(count).sum()
}

#[test]
fn sudo_lines_pass_a_spent_queue_budget_and_a_reserve_that_many_uids_fill() {
    if without_setpriv() {
        return;
    }
    let daemon = shared_host();
    daemon.signal("worker", Signal::SIGSTOP);
    Program::start(&daemon, "shop/dev/log", SHOP, SHOP).flood("<13>a: ", 100, 30_000);
    let users: Vec<_> = (USER..USER + 12).map(|uid| Program::start(&daemon, "log.sock", uid, uid)).collect();
    users.iter().for_each(|user| user.flood("<13>a: ", 30, 60_000));
    let sudos = [("log.sock", USER + 11), ("shop/dev/log", SHOP)].map(|(at, uid)| Program::start(&daemon, at, uid, 0));
    sudos.iter().for_each(|sudo| sudo.flood("<85>sudo: proven ", 50, 900));
    daemon.wait_for_status("all to be read", |status| {
        (status.input("local", "received"), status.input("tenant-shop", "received")) == (410, 150)
    });
    daemon.signal("worker", Signal::SIGCONT);
    wait_until("every sudo line", || daemon.read("auth.log").matches(": proven x").count() == 100);
    daemon.wait_for_text("tenants/shop.log", "queue budget: lost ");
    daemon.wait_for_text(&format!("users/{}.log", USER + 11), "full queue: lost 30 messages of uid 5012");
}

#[test]
fn proven_lines_have_a_limit_for_each_uid_and_the_log_shows_the_gap() {
    if without_setpriv() {
        return;
    }
    let input = r#"Unix(path: "$DIR/log.sock", prove_auth: (proven_byte_rate: (per_second: "1KiB", burst: "8KiB")))"#;
    let mut daemon = Daemon::start(&config(r#"tenants: {"both": (uids: [5001, 5002])},"#, input));
    let [noisy, quiet] = [USER, USER + 1].map(|uid| Program::start(&daemon, "log.sock", uid, 0));
    noisy.flood("<85>sudo: noisy ", 100, 900);
    quiet.flood("<85>sudo: quiet ", 5, 900);
    daemon.stop();
    let out = daemon.read("out");
    let lost = lost_by_notices(&out, " auth messages of uid 5001");
    assert!(lost > 0 && lost + out.matches("noisy").count() == 100 && out.matches("quiet").count() == 5, "{out}");
}

#[test]
fn built_in_config_bounds_the_bytes_that_a_user_puts_into_syslog() {
    if without_setpriv() {
        return;
    }
    let mut daemon = shipped(include_str!("../../config/system.ron"));
    let began = std::time::Instant::now();
    Program::start(&daemon, "log.sock", USER, USER).flood("<30>a: ", 2000, 50_000);
    daemon.stop();
    let (size, most) = (daemon.read("syslog").len() as u64, (8 << 20) + (began.elapsed().as_secs() + 1) * (256 << 10));
    assert!((7 << 20..most).contains(&size), "{size} bytes");
    assert!(daemon.read("syslog").contains("rate limit: dropped "));
}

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
