//! A ringlogd in a directory of its own, with `run/`, `state/`, `ringlogd.ron` and `ringlogd.stderr`.

use std::ffi::OsString;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use super::wait::poll;
use super::{Finished, Process, Scratch, Signal, Status, procfs, run, signal, wait_for, wait_until};

pub const RINGLOGD: &str = env!("CARGO_BIN_EXE_ringlogd");
pub const RINGLOGCTL: &str = env!("CARGO_BIN_EXE_ringlogctl");
pub const RINGLOG_PIPE: &str = env!("CARGO_BIN_EXE_ringlog-pipe");

const STDERR: &str = "ringlogd.stderr";

/// Has every method of its [`Scratch`]. Dropping it kills what still runs.
pub struct Daemon {
    /// A command line that runs ringlogd in its own place, such as `prlimit --nofile=64`.
    pub wrapper: Vec<String>,
    pub program: PathBuf,
    pub extra_args: Vec<String>,
    pub environment: Vec<(String, OsString)>,
    pub config_path: PathBuf,
    pub run_dir: PathBuf,
    pub state_dir: PathBuf,
    supervisor: Option<Process>,
    /// A killed supervisor leaves its status snapshot in `/dev/shm`.
    snapshots: Vec<PathBuf>,
    scratch: Scratch,
}

impl Deref for Daemon {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

impl Daemon {
    /// Starts it and waits until it listens. `config` may use `$DIR` and `$PORT_name`, and needs no directories.
    #[track_caller]
    pub fn start(config: &str) -> Self {
        let mut daemon = Self::prepare(config);
        daemon.launch();
        daemon
    }

    /// Writes the config and starts nothing, so that the test can set things up before [`Self::launch`].
    pub fn prepare(config: &str) -> Self {
        Self::prepare_in(Scratch::new(), config)
    }

    pub fn prepare_in(scratch: Scratch, config: &str) -> Self {
        Daemon {
            wrapper: Vec::new(),
            program: RINGLOGD.into(),
            extra_args: Vec::new(),
            environment: Vec::new(),
            config_path: scratch.write("ringlogd.ron", config),
            run_dir: scratch.path("run"),
            state_dir: scratch.path("state"),
            supervisor: None,
            snapshots: Vec::new(),
            scratch,
        }
    }

    /// Takes effect at the next launch or reload.
    pub fn set_config(&self, config: &str) {
        self.write(self.config_path.to_str().unwrap(), config);
    }

    /// ringlogd with this config and these directories, but without `--foreground`.
    pub fn command(&self) -> Command {
        let mut words = self.wrapper.iter().map(String::as_str).chain(self.program.to_str());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg("--config").arg(&self.config_path);
        command.arg("--run-dir").arg(&self.run_dir).arg("--state-dir").arg(&self.state_dir);
        command.args(self.extra_args.iter().map(|arg| self.expand(arg)));
        command.envs(self.environment.iter().cloned()).stdin(Stdio::null());
        command
    }

    /// Starts it, for the first time or again in the same directories, and waits until it listens.
    #[track_caller]
    pub fn launch(&mut self) {
        self.launch_command(self.command().arg("--foreground"));
    }

    /// For a command line of the test's own, which must stay in the foreground and use `run_dir`.
    #[track_caller]
    pub fn launch_command(&mut self, command: &mut Command) {
        assert!(self.supervisor.is_none(), "the daemon is already running");
        let mut supervisor = Process::spawn(command, &self.path(STDERR));
        wait_until("ringlogd to listen", || {
            assert_eq!(supervisor.exit_status(), None, "ringlogd exited at its start");
            // An unresponsive supervisor's status comes from a snapshot, which may be a killed predecessor's.
            let status = self.ctl(&["status", "--json"]);
            status.code == 0 && !status.stdout.to_lowercase().contains(r#""unresponsive""#)
        });
        self.supervisor = Some(supervisor);
        self.note_snapshot();
    }

    fn note_snapshot(&mut self) {
        let mapped = self.supervisor.iter().flat_map(|supervisor| procfs::mapped_files(supervisor.pid()));
        self.snapshots.extend(mapped.filter(|file| file.parent() == Some(Path::new("/dev/shm"))));
    }

    /// Puts a program in the daemon's place, as a package manager does. Before the launch, this also makes that place.
    pub fn install(&mut self, program: impl AsRef<Path>) {
        self.program = self.path("ringlogd");
        // This process must not write it, or a child that another test forks could keep it from being executed.
        run(Command::new("install").arg(program.as_ref()).arg(self.path("ringlogd.new"))).success();
        fs::rename(self.path("ringlogd.new"), &self.program).unwrap();
    }

    /// Sends TERM, and asserts that it exits 0.
    #[track_caller]
    pub fn stop(&mut self) {
        signal(self.pid(), Signal::SIGTERM);
        let status = self.wait_for_exit();
        assert!(status.success(), "ringlogd stopped with {status}");
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.supervisor.take().expect("a running daemon").wait()
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.launch();
    }

    /// SIGKILLs every process at one instant.
    pub fn kill_everything(&mut self) {
        // An upgrade makes another.
        self.note_snapshot();
        self.supervisor = None;
    }

    /// Does to a stopped daemon's files what a reboot would.
    pub fn reboot(&mut self) {
        assert!(self.supervisor.is_none(), "stop or kill the daemon before a reboot");
        if self.run_dir.exists() {
            fs::remove_dir_all(&self.run_dir).unwrap();
        }
    }

    /// The supervisor's.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.supervisor.as_ref().expect("a running daemon").pid()
    }

    pub fn hang_up(&self) {
        signal(self.pid(), Signal::SIGHUP);
    }

    /// The pids of a role (`output`) or a pool (`reader.network`), once each of its processes is running.
    #[track_caller]
    pub fn pids(&self, who: &str) -> Vec<u32> {
        wait_for(&format!("every {who} to be running"), || {
            let ours = procfs::tree(self.pid());
            let running = |pid: &u32| ours.contains(pid) && procfs::is_alive(*pid);
            let processes = self.status().processes_of(who);
            let pids: Option<Vec<u32>> = processes.iter().map(|process| process.pid().filter(running)).collect();
            pids.filter(|pids| !pids.is_empty())
        })
    }

    /// Signals every process of a role or pool, and returns their pids. KILL and STOP have taken effect by then.
    #[track_caller]
    pub fn signal(&self, who: &str, number: Signal) -> Vec<u32> {
        let pids = self.pids(who);
        for &pid in &pids {
            signal(pid, number);
        }
        let has_taken_effect = |&pid: &u32| match number {
            Signal::SIGKILL => !procfs::is_alive(pid),
            Signal::SIGSTOP => !procfs::is_alive(pid) || procfs::is_stopped(pid),
            _ => true,
        };
        wait_until("a signal to take effect", || pids.iter().all(has_taken_effect));
        pids
    }

    pub fn ctl_command(&self) -> Command {
        let mut command = Command::new(RINGLOGCTL);
        command.arg("--run-dir").arg(&self.run_dir);
        command
    }

    #[track_caller]
    pub fn ctl(&self, args: &[&str]) -> Finished {
        run(self.ctl_command().args(args))
    }

    #[track_caller]
    pub fn status(&self) -> Status {
        Status { json: serde_json::from_str(&self.ctl(&["status", "--json"]).success()).unwrap() }
    }

    #[track_caller]
    pub fn wait_for_status(&self, what: &str, mut condition: impl FnMut(&Status) -> bool) -> Status {
        wait_for(what, || Some(self.status()).filter(&mut condition))
    }

    /// Waits until an output's counters balance, with so many records written, queued and dropped.
    #[track_caller]
    pub fn expect_counters(&self, output: &str, expected: [u64; 3]) -> Status {
        poll(|| Some(self.status()).filter(|status| status.balanced_counters(output) == Some(expected))).unwrap_or_else(
            || panic!("gave up waiting for {output} to have {expected:?}: {}", self.status().json["outputs"][output]),
        )
    }

    /// Waits until `routed` records of an output are written or dropped, and returns how many are dropped.
    #[track_caller]
    pub fn expect_settled(&self, output: &str, routed: u64) -> u64 {
        let dropped = || {
            self.status()
                .balanced_counters(output)
                .filter(|counters| counters[0] + counters[2] == routed && counters[1] == 0)
        };
        poll(dropped).map(|counters| counters[2]).unwrap_or_else(|| {
            panic!("gave up waiting for {output} to settle {routed} records: {}", self.status().json["outputs"][output])
        })
    }

    /// Standard output and error of every launch so far.
    pub fn stderr(&self) -> String {
        self.read(STDERR)
    }

    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) -> String {
        self.wait_for_text(STDERR, text)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // Not `ctl`, since a second panic would abort the whole run.
            let mut command = self.ctl_command();
            let mut status = Process::spawn(command.arg("status"), &self.path("status.stderr"));
            poll(|| status.exit_status());
        }
        self.kill_everything();
        for snapshot in &self.snapshots {
            fs::remove_file(snapshot).ok();
        }
    }
}
