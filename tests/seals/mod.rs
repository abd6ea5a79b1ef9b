//! Seals: `verify` finds each kind of tampering, and raises no alarm for what a host does in the ordinary way.

mod clock;
mod faults;
mod intruder;
mod numbered;
mod retention;
mod rotation;
mod stored;
mod tampering;

use std::fs;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Daemon, Finished, Sender, run, wait_for, wait_until};

/// A daemon whose TCP input goes to the sealed file `logs/out`, and the key that its first start gave.
struct Host {
    daemon: Daemon,
    key: String,
    sent: u64,
}

impl Deref for Host {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}

impl DerefMut for Host {
    fn deref_mut(&mut self) -> &mut Daemon {
        &mut self.daemon
    }
}

fn config(settings: &str, file: &str) -> String {
    format!(
        r#"(state_dir: "$DIR/state", {settings}
            inputs: {{"tcp": Tcp(listen: "127.0.0.1:$PORT_tcp")}},
            outputs: {{"out": (from: ["tcp"], to: File(path: "$DIR/logs/out", seal: true, {file}))}},
        )"#
    )
}

impl Host {
    /// `file` has further keys of the file.
    fn start(file: &str) -> Self {
        Host::launch(Daemon::prepare(&config("", file)))
    }

    fn launch(mut daemon: Daemon) -> Self {
        daemon.launch();
        let config = daemon.config_path.to_str().unwrap();
        let key = wait_for("the key", || Some(daemon.ctl(&["seal-key", "--config", config])).filter(|it| it.code == 0));
        Host { key: key.stdout.trim().to_owned(), daemon, sent: 0 }
    }

    /// A stopped one, with a file of 1,000 lines in several blocks.
    fn with_lines() -> Self {
        let mut host = Host::start("");
        host.log_and_seal(500);
        host.log(500);
        host.stop();
        host
    }

    /// A stopped one, with so many rotated files of 100 lines and a live one.
    fn with_rotated(file: &str, rotations: usize) -> Self {
        let mut host = Host::start(file);
        for rotation in 0..rotations {
            // A rotation during the first seal may be counted among the files that are older than the seals.
            if rotation == 0 {
                host.log_and_seal(100)
            } else {
                host.log(100)
            }
            host.ctl(&["rotate"]).success();
        }
        host.log(100);
        host
    }

    fn send(&mut self, count: u64) {
        let line = |number| format!("<38>Mar  4 09:15:02 web sshd[7]: message {number}\n");
        Sender::tcp(self.port("tcp")).send_raw(String::from_iter((self.sent + 1..=self.sent + count).map(line)));
        self.sent += count;
    }

    /// Returns once the lines are written.
    fn log(&mut self, count: u64) {
        let before = self.status().output("out", "written");
        self.send(count);
        self.wait_for_status("the lines to be written", |status| status.output("out", "written") >= before + count);
    }

    fn log_and_seal(&mut self, count: u64) {
        self.log(count);
        wait_until("the lines to be sealed", || !self.verify().stdout.contains("not yet proven"));
    }

    fn verify(&self) -> Finished {
        self.verify_with(&[])
    }

    fn verify_with(&self, more: &[&str]) -> Finished {
        self.ctl(&[&["verify", "--config", self.config_path.to_str().unwrap(), "--key", &self.key], more].concat())
    }

    /// Asserts the exit status of `verify`, and that it says these things.
    #[track_caller]
    fn expect(&self, code: i32, texts: &[&str]) -> String {
        let Finished { code: actual, stdout, stderr } = self.verify();
        assert_eq!(actual, code, "{stdout}{stderr}");
        texts.iter().for_each(|text| assert!(stdout.contains(&self.expand(text)), "no {text:?} in:\n{stdout}"));
        stdout
    }

    #[track_caller]
    fn expect_all_proven(&self) -> String {
        self.expect(0, &[&format!("The logs are intact: {} lines in", self.sent)])
    }

    /// Writes the file again in place.
    fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<String>)) {
        let mut lines = self.lines(name);
        edit(&mut lines);
        fs::write(self.path(name), String::from_iter(lines.iter().map(|line| format!("{line}\n")))).unwrap();
    }

    /// In order of their names, which is that of their age.
    fn files(&self, pattern: &str) -> Vec<PathBuf> {
        let mut files = Vec::from_iter(glob::glob(self.path(pattern).to_str().unwrap()).unwrap().flatten());
        files.sort_by_key(|path| path.to_str().unwrap().trim_end_matches(".gz").to_owned());
        files
    }

    fn indexes(&self) -> Vec<PathBuf> {
        self.files("state/index/logs/*/*.index")
    }

    /// Those of the indexes.
    fn chains(&self) -> Vec<PathBuf> {
        self.files("state/seal/chains/1/*.*.seal")
    }

    fn seal_log(&self) -> PathBuf {
        self.path("state/seal/chains/1/daemon.seal")
    }

    fn shell(&self, script: &str) {
        run(Command::new("sh").args(["-ec", script]).current_dir(self.dir())).success();
    }

    /// Runs a change on a stopped host, and puts everything back afterwards.
    fn trying(&self, change: impl FnOnce()) {
        self.shell("mkdir saved; cp -a logs state saved");
        change();
        self.shell("rm -rf logs state; mv saved/* .; rmdir saved");
    }
}

fn cut(path: &PathBuf, bytes: u64) {
    let file = fs::File::options().write(true).open(path).unwrap();
    file.set_len(file.metadata().unwrap().len() - bytes).unwrap();
}
