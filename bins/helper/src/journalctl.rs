//! The launcher's part in reading the journal: it starts `journalctl`, without privileges and with the journal's group.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{dup2_stderr, dup2_stdout, setsid};
use ringlog_ipc::journal::{Journalctl, Seek};
use ringlog_sys::channel::Channel;
use ringlog_sys::privilege::{become_user, renounce_privileges};
use ringlog_sys::process::{restore_signals, spawn_sibling};

const PATH: &str = "/usr/bin:/bin:/usr/local/bin";

/// The reader has the other ends of `stdout` and `stderr`, and learns of any failure from those.
pub fn start(run: &Journalctl, stdout: Option<OwnedFd>, stderr: &Channel) -> io::Result<()> {
    let stdout = stdout.ok_or(nix::Error::EMFILE)?;
    let job = || {
        let Err(error) = execute(run, &stdout, stderr);
        let _ = io::stderr().write_all(format!("cannot run {}: {error}\n", run.source.program.display()).as_bytes());
        1
    };
    spawn_sibling(&[stdout.as_fd(), stderr.as_fd()], job).map(drop)
}

fn execute(run: &Journalctl, stdout: &OwnedFd, stderr: &Channel) -> io::Result<Infallible> {
    dup2_stderr(stderr).and_then(|()| dup2_stdout(stdout)).and_then(|()| setsid())?;
    restore_signals();
    // As its only group, it keeps the user's other processes from tracing this one.
    let drop_root = |user: &ringlog_plan::Account| become_user(user.uid, run.source.gid.unwrap_or(user.gid));
    run.user.as_ref().map_or(Ok(()), drop_root).and_then(|()| renounce_privileges()).map_err(io::Error::other)?;
    // Changing uid clears this. An old journalctl notices that its reader has gone only when it next writes.
    set_pdeathsig(Signal::SIGKILL)?;
    Err(Command::new(&run.source.program).args(arguments(run)).env_clear().env("PATH", PATH).exec())
}

fn arguments(Journalctl { source, seek, .. }: &Journalctl) -> Vec<OsString> {
    let mut words = Vec::from(["--output=export", "--all", "--no-pager"].map(String::from));
    words.extend(source.namespace.as_ref().map(|name| format!("--namespace={name}")));
    words.extend(source.remote.then(|| "--merge".to_owned()));
    match seek {
        Seek::Oldest => {}
        Seek::Newest => words.push("--lines=1".to_owned()),
        Seek::Time(time) => words.push(format!("--cursor=t={time:x}")),
        // `--after-cursor` would skip an entry if the cursor's own is gone, and would hide that it is.
        Seek::At(cursor) => words.push(format!("--cursor={cursor}")),
        Seek::Follow { at, names_all_boots } => {
            words.extend([format!("--cursor={at}"), "--follow".to_owned(), "--no-tail".to_owned()]);
            words.extend(names_all_boots.then(|| "--boot=all".to_owned()));
        }
    }
    let directory = source.directory.iter().flat_map(|path| ["--directory".into(), path.into()]);
    words.into_iter().map(OsString::from).chain(directory).collect()
}
