//! The other syslog daemons: finding them, and starting them with a config.
//!
//! Their packages conflict, so `tests/fetch-peers` unpacks both under `$RINGLOGD_PEERS` (by default
//! `target/peers/root`). One that is not there is looked for among the installed programs.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{Process, Scratch, find_program, workspace_root};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Rsyslog,
    SyslogNg,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Peer::Rsyslog => "rsyslog",
            Peer::SyslogNg => "syslog-ng",
        }
    }

    fn program_name(self) -> &'static str {
        match self {
            Peer::Rsyslog => "rsyslogd",
            Peer::SyslogNg => "syslog-ng",
        }
    }

    /// A system's own rsyslog often lacks RELP or TLS, or is kept out of a test's directory by AppArmor.
    pub fn is_found(self) -> bool {
        let Some(mut command) = self.command() else { return false };
        let Peer::Rsyslog = self else { return true };
        let scratch = Scratch::new();
        let modules =
            ["imptcp", "imrelp", "omrelp", "omprog", "lmnsd_ossl"].map(|it| format!("module(load=\"{it}\")\n"));
        let config = scratch.write("trial.conf", &(modules.concat() + "*.* $DIR/out\n"));
        super::run(command.args(["-N1", "-f"]).arg(config)).code == 0
    }

    /// The program, with what it needs to find its libraries and modules.
    pub fn command(self) -> Option<Command> {
        let root = Self::unpacked_root();
        let unpacked = root.join("usr/sbin").join(self.program_name());
        if !unpacked.exists() {
            return find_program(self.program_name()).map(Command::new);
        }
        let dirs = |pattern: &str| glob::glob(root.join(pattern).to_str().unwrap()).unwrap().flatten();
        let libraries = dirs("usr/lib/syslog-ng").chain(dirs("*/*-linux-*")).chain(dirs("usr/lib/*-linux-*"));
        let (option, modules) = match self {
            Peer::Rsyslog => ("-M", "usr/lib/*/rsyslog"),
            Peer::SyslogNg => ("--module-path", "usr/lib/syslog-ng/[0-9]*"),
        };
        let mut command = Command::new(unpacked);
        command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap()).arg(option).arg(dirs(modules).next()?);
        Some(command)
    }

    /// Starts it in the foreground, with its state in `$DIR/NAME`; wait for its socket with [`super::net`].
    /// `config` may use `$DIR` and `$PORT_name`, and needs no work directory or `@version`.
    #[track_caller]
    pub fn start(self, scratch: &Scratch, config: &str) -> Process {
        let name = self.name();
        let state = scratch.path(name);
        fs::create_dir_all(&state).unwrap();
        let mut command = self.command().expect("a peer that was found");
        let preamble = match self {
            Peer::Rsyslog => {
                command.args(["-n", "-iNONE"]);
                "global(workDirectory=\"$DIR/rsyslog\")"
            }
            Peer::SyslogNg => {
                command.args(["--foreground", "--no-caps"]);
                for (option, file) in [("--persist-file", "persist"), ("--pidfile", "pid"), ("--control", "control")] {
                    command.arg(option).arg(state.join(file));
                }
                "@version: current"
            }
        };
        command.arg("-f").arg(scratch.write(&format!("{name}.conf"), &format!("{preamble}\n{config}\n")));
        Process::spawn(command.stdin(Stdio::null()), &scratch.path(&format!("{name}.stderr")))
    }

    /// Where `tests/fetch-peers` unpacks.
    pub fn unpacked_root() -> PathBuf {
        workspace_root().join(std::env::var_os("RINGLOGD_PEERS").unwrap_or("target/peers/root".into()))
    }
}
