//! A throwaway copy of this machine, with its own mounts, network and processes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{
    Finished, Peer, Process, RINGLOGD, Scratch, procfs, run, skip, wait_for, wait_until, workspace_root,
};

pub const CONFIG: &str = "/etc/ringlogd/ringlogd.ron";
pub const PID_FILE: &str = "/run/ringlogd/ringlogd.pid";

/// A script in `init/`, told to take the programs under test.
pub fn packager(script: &str) -> Command {
    let mut command = Command::new(workspace_root().join("init").join(script));
    command.arg("--binaries").arg(binaries()).env_remove("PREFIX").env_remove("DESTDIR");
    command
}

/// Runs one that prints the path of what it has built. Not through `run`, whose timeout a loaded machine can outlast.
pub fn build(script: &mut Command, dir: &Path) -> String {
    let built = script.arg("--output").arg(dir).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    String::from_utf8(built.stdout).unwrap().trim().to_owned()
}

pub fn binaries() -> &'static Path {
    Path::new(RINGLOGD).parent().unwrap()
}

/// A plain `cargo test` builds it, and `cargo test --test blackbox` does not.
pub fn without_generator() -> bool {
    skip::unless(binaries().join("examples/manuals").exists(), "`cargo build --examples`")
}

pub struct Machine {
    /// Its end is the end of every process in the machine.
    _first_process: Process,
    first_pid: u32,
    pub scratch: Scratch,
}

impl Machine {
    /// Runs `body` on a machine to which the init system that `tests/fetch-peers` unpacked as `init` is added.
    /// It must be the whole of the test, but for skips.
    pub fn with(init: Option<&str>, body: impl FnOnce(&Machine)) {
        let tree = init.map(|name| Peer::unpacked_root().join("init").join(name));
        let unpacked = tree.as_ref().is_none_or(|tree| tree.exists());
        if skip::unless(unpacked, "an init system (run tests/fetch-peers)") || without_generator() {
            return;
        }
        if ["nsenter", "setpriv", "logger"].into_iter().any(skip::without_program) {
            return;
        }
        namespace::private(|| {
            if skip::without_overlays() || skip::without_pid_namespaces() {
                return;
            }
            let scratch = Scratch::new();
            let changes = scratch.path("changes");
            let _changes = Tmpfs::mount(&changes, 1 << 30);
            ["etc", "usr", "var"].into_iter().for_each(|dir| overlay(dir, tree.as_deref(), &changes));
            let _emptied = ["/run", "/var/log"].map(|dir| Tmpfs::mount(dir, 256 << 20));
            // OpenRC would add real control groups. journald only reads them, and does not start without.
            let _hidden = (init == Some("openrc")).then(|| Tmpfs::mount("/sys", 1 << 20));
            namespace::private_dev();
            // Without it the daemon would consume the real kernel log.
            File::create("/dev/kmsg").unwrap();
            body(&Machine::boot());
        });
    }

    fn boot() -> Self {
        let scratch = Scratch::new();
        let mut command = Command::new("unshare");
        // A waiting shell reaps orphans.
        command.args(["--pid", "--kill-child", "--mount-proc", "sh", "-c", ": >/run/booted; sleep infinity & wait"]);
        let first_process = Process::spawn(&mut command, &scratch.path("boot.stderr"));
        wait_until("the machine to boot", || Path::new("/run/booted").exists());
        let first_pid = procfs::children(first_process.pid())[0];
        Machine { _first_process: first_process, first_pid, scratch }
    }

    pub fn install(&self, init: &str) {
        run(packager("install").args(["--init", init])).success();
    }

    /// Leaves the state that a boot with OpenRC would.
    pub fn boot_openrc(&self) {
        let dirs = "daemons exclusive failed hotplugged inactive options scheduled started starting stopping tmp";
        self.expect(0, &format!("mkdir /run/openrc; cd /run/openrc; mkdir {dirs}; echo default >softlevel"));
    }

    /// Runs a command line as the machine's root, in `/`.
    #[track_caller]
    pub fn sh(&self, line: &str) -> Finished {
        let mut command = Command::new("nsenter");
        command.args(["--pid", "--mount", "--target", &self.first_pid.to_string(), "sh", "-ec", line]);
        run(command.env_clear().env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"))
    }

    /// Its standard output and error together.
    #[track_caller]
    pub fn expect(&self, code: i32, line: &str) -> String {
        let finished = self.sh(line);
        let output = finished.stdout + &finished.stderr;
        assert_eq!(finished.code, code, "`{line}` printed:\n{output}");
        output
    }

    #[track_caller]
    pub fn wait_for_code(&self, code: i32, line: &str) {
        wait_until(&format!("`{line}` to exit with {code}"), || self.sh(line).code == code);
    }

    /// Sends `text` through /dev/log, and waits for it in `file`.
    #[track_caller]
    pub fn expect_logged(&self, text: &str, file: &str) {
        self.expect(0, &format!("logger --socket-errors=on '{text}'"));
        self.scratch.wait_for_text(file, text);
    }

    /// A config that sends everything from /dev/log to `file`.
    pub fn configure(&self, path: &str, file: &str) {
        let outputs = format!(r#"outputs: {{"all": (to: File(path: "{file}"))}}"#);
        self.scratch.write(path, &format!(r#"(inputs: {{"local": Unix(path: "/dev/log")}}, {outputs})"#));
    }

    /// A config that no upgrade in place can apply.
    pub fn need_a_restart(&self, file: &str) {
        self.configure(CONFIG, file);
        self.expect(0, &format!(r#"sed -i '1s|(|(state_dir: "/var/lib/moved", |' {CONFIG}"#));
    }

    pub fn break_config(&self) {
        self.scratch.write(CONFIG, "(inptus: {})");
    }

    /// As the machine numbers it.
    #[track_caller]
    pub fn daemon_pid(&self) -> u32 {
        wait_for("the pid file", || self.scratch.read(PID_FILE).trim().parse().ok())
    }

    /// The daemon's processes, as the test numbers them.
    pub fn daemon_processes(&self) -> Vec<u32> {
        let is_daemon = |pid: &u32| {
            let name = procfs::status_field(*pid, "Name").unwrap_or_default();
            procfs::is_alive(*pid) && (name == "ringlogd" || name.starts_with("rl-"))
        };
        procfs::tree(self.first_pid).into_iter().filter(is_daemon).collect()
    }

    #[track_caller]
    pub fn expect_children_to_have_the_account(&self) {
        let status = self.expect(0, "ringlogctl status");
        assert!(status.lines().any(|line| line.starts_with("reader") && line.contains(" ringlogd ")), "{status}");
    }

    pub fn crash_daemon(&self) {
        self.expect(0, &format!("kill -KILL {}", self.daemon_pid()));
    }

    #[track_caller]
    pub fn expect_clean_stop(&self) {
        self.expect(3, "ringlogctl status");
        assert_eq!(self.daemon_processes(), [0; 0]);
    }
}

fn overlay(dir: &str, added: Option<&Path>, changes: &Path) {
    let target = Path::new("/").join(dir);
    let added = added.map(|tree| tree.join(dir)).filter(|layer| layer.exists());
    let lower = std::env::join_paths(added.iter().chain([&target])).unwrap();
    let [upper, work]: [PathBuf; 2] = ["upper", "work"].map(|name| changes.join(dir).join(name));
    [&upper, &work].into_iter().for_each(|path| fs::create_dir_all(path).unwrap());
    let options = format!("lowerdir={},upperdir={},workdir={}", lower.display(), upper.display(), work.display());
    run(Command::new("mount").args(["-t", "overlay", "-o", &options, "overlay"]).arg(target)).success();
}
