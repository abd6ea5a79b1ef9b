//! A private copy of this machine, on which a daemon can be given a real config with its real paths.

use std::fmt::Debug;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::stat::Mode;

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{Peer, Process, RINGLOGCTL, RINGLOGD, Scratch, run, skip, wait_until};

const DISK_BYTES: u64 = 256 << 20;

pub struct Host {
    /// With a writer, a FIFO is a kernel log that stays empty.
    _kernel_log: fs::File,
    _disks: Vec<Tmpfs>,
    /// Half an hour off UTC, so that a wrong zone shows, and far from midnight, so that the date stays.
    pub zone: &'static str,
    pub scratch: Scratch,
}

impl Host {
    /// Runs the calling test on one. It must be the whole of the test, but for skips.
    #[track_caller]
    pub fn with(body: impl FnOnce(&Host)) {
        namespace::private(|| {
            let has_adm = nix::unistd::Group::from_name("adm").is_ok_and(|group| group.is_some());
            if !(skip::without_overlays() || skip::unless(has_adm, "the group adm")) {
                body(&Host::new());
            }
        });
    }

    fn new() -> Self {
        let scratch = Scratch::new();
        namespace::private_dev();
        // Both daemons would otherwise take messages out of the real kernel log.
        nix::unistd::mkfifo("/dev/kmsg", Mode::S_IRWXU).unwrap();
        let kernel_log = fs::File::options().read(true).write(true).open("/dev/kmsg").unwrap();
        namespace::bind("/dev/kmsg", "/proc/kmsg");
        let mut disks = vec![Tmpfs::mount(scratch.path("layers"), DISK_BYTES)];
        for (layer, dir) in ["/etc", "/srv", "/usr/local", "/var/lib"].into_iter().enumerate() {
            let [upper, work] = ["upper", "work"].map(|name| scratch.path(&format!("layers/{name}{layer}")));
            [&upper, &work].map(fs::create_dir).into_iter().for_each(Result::unwrap);
            let options = format!("lowerdir={dir},upperdir={},workdir={}", upper.display(), work.display());
            run(Command::new("mount").args(["-t", "overlay", "overlay", "-o", &options, dir])).success();
        }
        let emptied = ["/run", "/var/log", "/var/spool", "/var/lib/ringlogd", "/etc/rsyslog.d", "/etc/syslog.d"];
        disks.extend(emptied.map(|dir| Tmpfs::mount(dir, DISK_BYTES)));
        for dir in ["/var/spool/rsyslog", "/var/lib/rsyslog"] {
            fs::create_dir_all(dir).unwrap();
        }
        fs::remove_file("/etc/syslog.conf").ok();
        let hour = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 % 24;
        let zone = if (6..18).contains(&hour) { "NEAR-0:30" } else { "FAR-12:30" };
        Host { _kernel_log: kernel_log, _disks: disks, zone, scratch }
    }

    /// ringlogd, through a symlink of this name.
    pub fn command(&self, name: &str) -> Command {
        let link = self.scratch.path(name);
        if !link.exists() {
            symlink(RINGLOGD, &link).unwrap();
        }
        let mut command = Command::new(link);
        command.env("TZ", self.zone).stdin(Stdio::null());
        command
    }

    /// `arguments` must keep it in the foreground.
    #[track_caller]
    pub fn start(&self, name: &str, arguments: &[&str]) -> Process {
        let mut daemon = Process::spawn(self.command(name).args(arguments), &self.scratch.path("ringlogd.stderr"));
        wait_until("ringlogd to listen", || {
            assert_eq!(daemon.exit_status(), None, "ringlogd exited at its start");
            run(Command::new(RINGLOGCTL).arg("status")).code == 0
        });
        daemon
    }

    /// The real one, with `/etc/rsyslog.conf`.
    pub fn start_rsyslog(&self) -> Process {
        let mut command = Peer::Rsyslog.command().unwrap();
        command.args(["-n", "-iNONE"]).env("TZ", self.zone).stdin(Stdio::null());
        Process::spawn(&mut command, &self.scratch.path("rsyslog.stderr"))
    }

    /// Returns the path of the RON that `ringlogctl convert` makes of a config.
    #[track_caller]
    pub fn convert(&self, config: &str) -> String {
        let ron = run(Command::new(RINGLOGCTL).args(["convert", config])).success();
        fs::write("/run/converted.ron", ron).unwrap();
        "/run/converted.ron".to_owned()
    }

    /// Runs `trial` while rsyslog runs with `config`, and then while ringlogd does, with that and with its conversion.
    /// Returns what all three gave.
    #[track_caller]
    pub fn same_from_each<T: PartialEq + Debug>(&self, config: &str, trial: impl Fn(&mut Process) -> T) -> T {
        self.put("/etc/rsyslog.conf", config);
        let converted = self.convert("/etc/rsyslog.conf");
        let outcome = |mut daemon: Process| {
            let outcome = trial(&mut daemon);
            drop(daemon);
            self.clear_logs();
            run(Command::new("sh").args(["-c", "rm -rf /var/lib/ringlogd/* /run/ringlogd /var/spool/rsyslog/*"]))
                .success();
            outcome
        };
        let expected = outcome(self.start_rsyslog());
        assert_eq!(outcome(self.start("rsyslogd", &["-n", "-iNONE"])), expected, "ringlogd, and then rsyslog");
        assert_eq!(outcome(self.start("ringlogd", &["--foreground", "--config", &converted])), expected, "the RON");
        expected
    }

    /// What `--check` prints for `/etc/rsyslog.conf`.
    #[track_caller]
    pub fn check(&self) -> String {
        run(self.command("rsyslogd").arg("-N1")).success()
    }

    /// Writes `text` as it is, creating directories as needed.
    pub fn put(&self, path: &str, text: &str) {
        fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn log_files(&self) -> Vec<PathBuf> {
        self.scratch.files_in("/var/log")
    }

    /// The files below `/var/log` that hold `text`, by their names there.
    pub fn logs_with(&self, text: &str) -> Vec<String> {
        let names = self.log_files().into_iter().map(|path| path.to_string_lossy().into_owned());
        names.filter(|path| self.scratch.read(path).contains(text)).map(|path| path.replace("/var/log/", "")).collect()
    }

    pub fn clear_logs(&self) {
        for path in fs::read_dir("/var/log").unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
        }
    }
}
