//! The daemon as PID 1 of a container: a read-only root with no accounts and no kernel log, and few privileges or none.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use nix::libc;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{
    Daemon, Finished, Process, RINGLOGD, Sender, Signal, TIMEOUT, procfs, run, signal, skip, wait_for, wait_until,
};

const SHIPPED: &str = include_str!("../../config/examples/container.ron");
const PORT: u16 = 5514;
const ZONE: &str = "Asia/Tokyo";

const DOCKER: &str = "setpriv --bounding-set=-all,+chown,+dac_override,+fsetid,+fowner,+mknod,+net_raw,+setgid,+setuid,\
                      +setfcap,+setpcap,+net_bind_service,+sys_chroot,+kill,+audit_write";
const FEWEST: &str = "setpriv --nnp --bounding-set=-all,+chown,+dac_override,+fowner,+setgid,+setuid,+setpcap,+kill";
const NO_CAPABILITIES: &str = "setpriv --nnp --bounding-set=-all";
const ANY_UID: &str = "setpriv --nnp --bounding-set=-all --reuid=43210 --regid=43210 --clear-groups";
const STAYS_ROOT: &str = "children and handlers keep uid 0";

struct Container {
    daemon: Daemon,
    privileges: &'static str,
    /// Our end of its standard output, once it runs.
    stdout: Option<BufReader<UnixStream>>,
    _mounts: Vec<Tmpfs>,
}

impl Container {
    /// It must be the whole of the test.
    fn with(privileges: &'static str, config: &str, body: impl FnOnce(&mut Container)) {
        if skip::without_program("setpriv") || skip::without_zone(ZONE) {
            return;
        }
        namespace::private(|| {
            if !skip::without_pid_namespaces() {
                body(&mut Container::prepare(privileges, config));
            }
        });
    }

    fn prepare(privileges: &'static str, config: &str) -> Self {
        let mut daemon = Daemon::prepare("");
        let root = daemon.path("root");
        let sizes = [("", 1 << 20), ("dev/shm", 64 << 10), ("run", 64 << 20), ("var/lib", 64 << 20)];
        let mut mounts = Vec::from(sizes.map(|(path, bytes)| Tmpfs::mount(root.join(path), bytes)));
        for (path, _) in &sizes[1..] {
            fs::set_permissions(root.join(path), Permissions::from_mode(0o1777)).unwrap();
        }
        // For setpriv, the shell and the C library.
        for dir in ["usr", "bin", "lib", "lib64"].into_iter().filter(|dir| Path::new("/").join(dir).exists()) {
            fs::create_dir(root.join(dir)).unwrap();
            namespace::bind(Path::new("/").join(dir), root.join(dir));
        }
        for (source, target) in [(RINGLOGD, "ringlogd"), ("/dev/null", "dev/null")] {
            File::create(root.join(target)).unwrap();
            namespace::bind(source, root.join(target));
        }
        fs::create_dir(root.join("proc")).unwrap();
        symlink("/proc/self/fd/1", root.join("dev/stdout")).unwrap();
        daemon.write("root/etc/ringlogd/ringlogd.ron", config);
        mounts[0].set_read_only(true);
        mounts.reverse();
        daemon.run_dir = root.join("run/ringlogd");
        Container { daemon, privileges, stdout: None, _mounts: mounts }
    }

    /// Its standard output is what the command gets as standard input.
    fn command(&self) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" >&0 </dev/null"#, "sh", "unshare", "--pid", "--kill-child", "--mount-proc"]);
        command.arg("--root").arg(self.daemon.path("root")).args(self.privileges.split(' ')).arg("/ringlogd");
        command.env("TZ", ZONE);
        command
    }

    fn start(&mut self) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(TIMEOUT)).unwrap();
        self.stdout = Some(BufReader::new(ours));
        self.daemon.launch_command(self.command().stdin(OwnedFd::from(theirs)));
        self.daemon.wait_for_stderr("started");
    }

    /// As the test numbers it.
    fn pid(&self) -> u32 {
        procfs::children(self.daemon.pid())[0]
    }

    fn processes_named(&self, start: &str) -> Vec<u32> {
        let is_named = |&pid: &u32| procfs::status_field(pid, "Name").is_some_and(|name| name.starts_with(start));
        procfs::tree(self.pid()).into_iter().filter(is_named).collect()
    }

    #[track_caller]
    fn expect_printed(&mut self, text: &str) {
        let mut line = String::new();
        self.stdout.as_mut().unwrap().read_line(&mut line).unwrap();
        assert!(line.contains("+09:00 ") && line.ends_with(&format!("app: {text}\n")), "{line}");
    }

    fn health(&self, flags: &[&str]) -> Finished {
        self.daemon.ctl(&[&["health"], flags].concat())
    }

    fn stop(&mut self, number: Signal) {
        signal(self.pid(), number);
        assert!(self.daemon.wait_for_exit().success());
        assert_eq!(self.daemon.ctl(&["status"]).code, 3);
    }

    /// Returns what the daemon has said.
    fn run_through_its_life(&mut self, children_uid: &str) -> String {
        self.start();
        let (mut tcp, mut local) = (Sender::tcp(PORT), Sender::unix(self.daemon.path("root/run/syslog/log")));
        for command in ["reopen", "reload", "upgrade"] {
            self.daemon.ctl(&[command]).success();
            for sender in [&mut tcp, &mut local, &mut Sender::udp(PORT)] {
                sender.send_raw(format!("<14>app: {command}\n"));
                self.expect_printed(command);
            }
        }
        let children = ["rl-reader", "rl-worker", "rl-output"].map(|name| self.processes_named(name));
        assert!(children.iter().all(|pids| !pids.is_empty()));
        for pid in children.concat() {
            let field = |name| procfs::status_field(pid, name).unwrap();
            assert_eq!(field("Uid"), [children_uid; 4].join("\t"));
            assert_eq!([field("CapPrm"), field("NoNewPrivs"), field("Seccomp")], ["0000000000000000", "1", "2"]);
        }
        assert_eq!(self.health(&["--strict"]).success(), "healthy\n");
        tcp.send_raw("<14>app: last\n");
        self.daemon.wait_for_status("the last line", |status| status.input("tcp", "received") == 4);
        self.stop(Signal::SIGTERM);
        self.expect_printed("last");
        let said = self.daemon.stderr();
        assert!(!["cannot", "without", "restarting"].iter().any(|word| said.contains(word)), "{said}");
        said
    }
}

#[test]
fn children_drop_root_with_dockers_capabilities() {
    Container::with(DOCKER, SHIPPED, |it| assert!(!it.run_through_its_life("65534").contains(STAYS_ROOT)));
}

#[test]
fn children_drop_root_with_the_capabilities_that_the_manual_lists() {
    Container::with(FEWEST, SHIPPED, |it| assert!(!it.run_through_its_life("65534").contains(STAYS_ROOT)));
}

#[test]
fn root_without_capabilities_runs_and_says_that_children_keep_its_uid() {
    Container::with(NO_CAPABILITIES, SHIPPED, |it| assert!(it.run_through_its_life("0").contains(STAYS_ROOT)));
}

#[test]
fn any_uid_runs_it_and_can_name_standard_output_by_pid_1() {
    let config = SHIPPED.replace("Stdout()", r#"File(path: "/proc/1/fd/1")"#);
    Container::with(ANY_UID, &config, |it| assert!(!it.run_through_its_life("43210").contains(STAYS_ROOT)));
}

#[test]
fn pipe_of_another_user_gets_every_line_under_its_name() {
    Container::with(ANY_UID, &SHIPPED.replace("Stdout()", r#"File(path: "/dev/stdout")"#), |container| {
        let (ours, theirs) = std::io::pipe().unwrap();
        container.daemon.launch_command(container.command().stdin(theirs));
        Sender::tcp(PORT).send(5000);
        container.daemon.wait_for_status("a full pipe", |status| status.state_of("stdout") == "unreachable");
        assert_eq!(container.health(&[]).code, 0);
        let strict = container.health(&["--strict"]);
        assert!(strict.code == 1 && strict.stdout.contains("output stdout is unreachable"), "{strict:?}");
        assert_eq!(BufReader::new(ours).lines().take(5000).count(), 5000);
        assert_eq!(container.daemon.expect_counters("stdout", [5000, 0, 0]).restarts("output"), 0);
    });
}

/// Profiles from before these calls refuse them with EPERM.
#[test]
fn calls_that_a_seccomp_profile_refuses_cost_only_landlock() {
    Container::with(DOCKER, SHIPPED, |container| {
        let refused = [
            libc::SYS_landlock_create_ruleset,
            libc::SYS_close_range,
            libc::SYS_openat2,
            libc::SYS_pidfd_open,
            libc::SYS_io_uring_setup,
            libc::SYS_syslog,
            libc::SYS_keyctl,
        ];
        let (rules, refusal) = (refused.map(|call| (call, Vec::new())), SeccompAction::Errno(libc::EPERM as u32));
        let filter =
            SeccompFilter::new(rules.into(), SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into().unwrap());
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        container.start();
        let status = container.daemon.ctl(&["status"]).success();
        assert!(status.contains("limits, seccomp") && !status.contains("landlock"), "{status}");
        container.stop(Signal::SIGINT);
        container.run_through_its_life("65534");
    });
}

fn expect_refusal(container: &mut Container, text: &str) {
    let refused = run(&mut container.command());
    assert!(refused.code != 0 && refused.stderr.contains(text), "{refused:?}");
}

#[test]
fn user_that_root_cannot_become_fails_the_start() {
    Container::with(NO_CAPABILITIES, &SHIPPED.replace("inputs:", "user: 900, inputs:"), |container| {
        expect_refusal(container, "the daemon may not change its uid, so nothing can run as 900");
        container.privileges = "setpriv --bounding-set=-all,+setuid,+setgid";
        expect_refusal(container, "needs CAP_SETPCAP too");
        container.privileges = ANY_UID;
        fs::remove_dir_all(&container.daemon.run_dir).unwrap();
        fs::remove_dir_all(container.daemon.path("root/run/syslog")).unwrap();
        fs::remove_dir_all(container.daemon.path("root/var/lib/ringlogd")).unwrap();
        container.start();
        container.daemon.wait_for_stderr("`user` is ignored unless the daemon is started as root");
    });
}

#[test]
fn orphans_are_reaped_and_a_handler_that_stays_root_has_no_capability() {
    let config = r#"(
        inputs: {"in": Tcp(listen: "127.0.0.1:5514")},
        outputs: {"h": (from: ["in"], to: Program(command: ["/bin/sh", "-c", "(sleep 999 &); exec cat"], protocol: NoAck))},
    )"#;
    Container::with("setpriv --bounding-set=-all,+net_bind_service", config, |container| {
        container.start();
        Sender::tcp(PORT).send(1);
        let is_adopted = |pid: &u32| procfs::children(container.pid()).contains(pid);
        let orphan = wait_for("an orphan", || container.processes_named("sleep").into_iter().find(is_adopted));
        assert_eq!(procfs::status_field(orphan, "CapPrm").unwrap(), "0000000000000000");
        signal(orphan, Signal::SIGKILL);
        wait_until("the orphan to be reaped", || procfs::status_field(orphan, "State").is_none());
        container.stop(Signal::SIGINT);
    });
}

#[test]
fn term_is_not_lost_while_the_config_is_being_read() {
    Container::with(DOCKER, "", |container| {
        let (config, mut writer) = std::io::pipe().unwrap();
        let mut command = container.command();
        command.args(["--config", "/proc/self/fd/1"]).stdin(config);
        let mut outer = Process::spawn(&mut command, &container.daemon.path("stderr"));
        let has_planner = |pid: &u32| !procfs::children(*pid).is_empty();
        signal(wait_for("the planner", || procfs::children(outer.pid()).pop().filter(has_planner)), Signal::SIGTERM);
        std::io::Write::write_all(&mut writer, SHIPPED.replace("Stdout()", "Notify()").as_bytes()).unwrap();
        drop(writer);
        assert!(outer.wait().success(), "{}", container.daemon.read("stderr"));
    });
}

#[test]
fn health_fails_for_a_supervisor_that_is_stuck_dead_or_stopped() {
    let mut daemon = Daemon::prepare(r#"(outputs: {"out": (to: File(path: "$DIR/out"))})"#);
    let expect = |daemon: &Daemon, verdict: &str| {
        let health = daemon.ctl(&["health"]);
        assert!(health.code == 1 && health.stdout.starts_with(&format!("unhealthy: ringlogd {verdict}")), "{health:?}");
    };
    expect(&daemon, "is stopped");
    daemon.launch();
    wait_until("health", || daemon.ctl(&["health"]).code == 0);
    signal(daemon.pid(), Signal::SIGSTOP);
    wait_until("the stop", || procfs::is_stopped(daemon.pid()));
    expect(&daemon, "does not answer");
    daemon.kill_everything();
    expect(&daemon, "is dead");
}
