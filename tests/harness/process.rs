//! Programs that a test starts: run to their end, or kept running and killed with their descendants.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::wait::poll;
use super::{procfs, wait_for};

/// Looks on `PATH`, and in the `sbin` directories that an ordinary user's `PATH` lacks.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let dirs = std::env::split_paths(&path).chain(["/usr/local/sbin", "/usr/sbin", "/sbin"].map(PathBuf::from));
    dirs.map(|dir| dir.join(name)).find(|program| program.is_file())
}

/// False if the process has gone.
pub fn signal(pid: u32, signal: Signal) -> bool {
    assert!(pid > 1, "{pid} is not a process that a test started");
    kill(Pid::from_raw(pid as i32), signal).is_ok()
}

/// Kills a process and its descendants as if at one instant: all are stopped first, so none sees another die.
pub fn kill_tree(root: u32) {
    fn freeze(pid: u32) -> Vec<u32> {
        signal(pid, Signal::SIGSTOP);
        // A parent that waits in vfork or on a hung file system never stops, so this wait is short.
        for _ in (0..200).take_while(|_| procfs::is_alive(pid) && !procfs::is_stopped(pid)) {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        procfs::children(pid).into_iter().flat_map(freeze).chain([pid]).collect()
    }
    let pids = freeze(root);
    for &pid in &pids {
        signal(pid, Signal::SIGKILL);
    }
    poll(|| pids.iter().all(|&pid| !procfs::is_alive(pid)).then_some(()));
}

/// A running program. Dropping it kills it and its descendants.
pub struct Process {
    child: Child,
}

impl Process {
    /// Appends its standard output and error to `log`. Its standard input is whatever `command` says.
    #[track_caller]
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let log = fs::OpenOptions::new().create(true).append(true).open(log).unwrap();
        Self::spawn_as_is(command.stdout(log.try_clone().unwrap()).stderr(log))
    }

    #[track_caller]
    fn spawn_as_is(command: &mut Command) -> Self {
        match command.spawn() {
            Ok(child) => Process { child },
            Err(error) => panic!("cannot start {command:?}: {error}"),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// For a command with a piped standard input. Dropping the result closes the pipe.
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("a piped standard input")
    }

    pub fn signal(&self, number: Signal) {
        signal(self.pid(), number);
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a program to exit", || self.exit_status())
    }

    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.exit_status().is_none() {
            kill_tree(self.pid());
            poll(|| self.exit_status());
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    /// As a shell gives it: 128 and the signal's number for a program that was killed.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "a program failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// Runs a program to its end. Its output goes through files, so a daemon that it leaves behind holds nothing up.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    let (stdout, stderr) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
    command.stdin(Stdio::null()).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let mut process = Process::spawn_as_is(command);
    let Some(status) = poll(|| process.exit_status()) else {
        panic!("{command:?} did not finish:\n{}{}", contents(stdout), contents(stderr));
    };
    let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
    Finished { code, stdout: contents(stdout), stderr: contents(stderr) }
}

fn contents(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
