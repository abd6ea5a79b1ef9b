//! A real systemd-journald, at its usual paths in a test's private namespaces.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::Group;

use super::{Process, Scratch, Sender, Signal, run, skip, wait_until};

/// An empty `Audit` leaves the kernel's auditing alone, where `no` would turn it off for the whole host.
const CONFIG: &str =
    "[Journal]\nRateLimitIntervalSec=0\nRateLimitBurst=0\nAudit=\nForwardToSyslog=no\nForwardToWall=no\n";
const MACHINE_ID: &str = "0123456789abcdef0123456789abcdef";

/// Dropping it kills journald.
pub struct Journald {
    process: Process,
    scratch: Scratch,
}

impl Journald {
    /// Where it takes syslog messages, and messages in its own protocol.
    pub const SYSLOG: &str = "/run/systemd/journal/dev-log";
    pub const NATIVE: &str = "/run/systemd/journal/socket";

    /// True, and announced, on a machine that lacks it.
    pub fn is_missing() -> bool {
        skip::unless(program().is_some() && Group::from_name("systemd-journal").unwrap().is_some(), "systemd")
    }

    /// `/run`, `/var/log`, `/dev` and `/etc` must be the test's own. The journal is in `/run` until [`Self::flush`].
    pub fn start() -> Self {
        assert!(!Path::new("/run/systemd").exists(), "/run is not private");
        let scratch = Scratch::new();
        fs::remove_dir_all("/etc/systemd").ok();
        scratch.write("/etc/systemd/journald.conf", CONFIG);
        scratch.write("/etc/machine-id", &format!("{MACHINE_ID}\n"));
        ["/run/log/journal", "/var/log/journal"].into_iter().for_each(make_directory);
        Journald { process: spawn(&scratch), scratch }
    }

    /// Moves the journal to `/var/log`, where each user has a file of their own.
    pub fn flush(&self) {
        self.process.signal(Signal::SIGUSR1);
        wait_until("the journal to move", || Path::new("/run/systemd/journal/flushed").exists());
    }

    pub fn rotate(&self) {
        let before = self.archives();
        self.process.signal(Signal::SIGUSR2);
        wait_until("the journal to rotate", || self.archives().iter().any(|file| !before.contains(file)));
    }

    /// The files that have been rotated.
    pub fn archives(&self) -> Vec<PathBuf> {
        let files = ["/run/log/journal", "/var/log/journal"].into_iter().flat_map(|dir| self.scratch.files_in(dir));
        files.filter(|path| path.to_string_lossy().contains('@')).collect()
    }

    /// What was sent before is in the journal afterwards.
    pub fn restart(&mut self, signal: Signal) {
        self.sync();
        self.process.signal(signal);
        self.process.wait();
        self.process = spawn(&self.scratch);
    }

    /// Waits until the journal has all that was sent to the syslog socket.
    pub fn sync(&self) {
        let mark = format!("sync {}", fastrand::u64(..));
        self.sender().send_raw(format!("<7>sync: {mark}"));
        let search = || run(Command::new("journalctl").args(["--output=cat", &format!("MESSAGE={mark}")]));
        wait_until("journald to catch up", || search().stdout.contains(&mark));
    }

    pub fn sender(&self) -> Sender {
        Sender::unix(Self::SYSLOG).with_header("<134>numbered[812]: ")
    }

    /// An entry in journald's own protocol.
    pub fn entry(fields: &[(&str, &[u8])]) -> Vec<u8> {
        let field = |(name, value): &(&str, &[u8])| {
            [name.as_bytes(), b"\n", &(value.len() as u64).to_le_bytes(), value, b"\n"].concat()
        };
        fields.iter().flat_map(field).collect()
    }
}

fn program() -> Option<PathBuf> {
    ["/usr/lib", "/lib"].map(|dir| Path::new(dir).join("systemd/systemd-journald")).into_iter().find(|it| it.exists())
}

/// As systemd-tmpfiles makes it.
fn make_directory(root: &str) {
    let directories = [root.to_owned(), format!("{root}/{MACHINE_ID}")];
    run(Command::new("install").args(["-d", "-m", "2755", "-g", "systemd-journal"]).args(directories)).success();
}

fn spawn(scratch: &Scratch) -> Process {
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set", "-audit_control,-audit_read,-audit_write,-syslog"]).arg(program().unwrap());
    command.env_clear().env("PATH", "/usr/bin:/bin").env("SYSTEMD_LOG_TARGET", "console").stdin(Stdio::null());
    fs::create_dir_all("/run/systemd/journal").unwrap();
    let process = Process::spawn(&mut command, &scratch.path("journald.stderr"));
    let listens = |path| UnixDatagram::unbound().unwrap().connect(path).is_ok();
    wait_until("journald to listen", || listens(Journald::SYSLOG) && listens(Journald::NATIVE));
    process
}
