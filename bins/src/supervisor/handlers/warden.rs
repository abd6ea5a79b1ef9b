//! The warden: a process that ends the handlers if the supervisor is killed.
//!
//! A parent-death signal would miss a handler's own children, and would leave it no time to flush at the end of
//! its input. The warden runs as the handlers' user, and does nothing but read a pipe until that closes.

use std::collections::HashSet;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::prctl;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use ringlog_config::plan::Account;
use ringlog_sys::privilege::{become_user, renounce_privileges};
use ringlog_sys::process::spawn_helper;

/// The time before TERM, and again before KILL.
const GRACE: Duration = Duration::from_secs(2);
const LOOK: Duration = Duration::from_millis(20);

pub struct Warden {
    pub pid: Pid,
    pub user: Option<Account>,
    /// Carries the id of each process group to watch, and its negative once it is gone.
    lifeline: PipeWriter,
}

impl Warden {
    pub fn start(user: &Option<Account>) -> io::Result<Self> {
        let (reader, lifeline) = io::pipe()?;
        fcntl(&lifeline, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let pid = spawn_helper(&[reader.as_fd()], || i32::from(keep_watch(user, &reader).is_err()))?;
        Ok(Warden { pid, user: user.clone(), lifeline })
    }

    pub fn add(&self, group: Pid) {
        let _ = (&self.lifeline).write(&group.as_raw().to_ne_bytes());
    }

    pub fn remove(&self, group: Pid) {
        let _ = (&self.lifeline).write(&(-group.as_raw()).to_ne_bytes());
    }
}

fn keep_watch(user: &Option<Account>, mut lifeline: &PipeReader) -> anyhow::Result<()> {
    // It must not keep the supervisor's input or output open.
    dup2_stdin(lifeline).and_then(|()| dup2_stdout(lifeline)).and_then(|()| dup2_stderr(lifeline))?;
    setsid()?;
    prctl::set_name(c"rl-warden")?;
    if let Some(user) = user {
        become_user(user.uid, user.gid)?;
    }
    renounce_privileges()?;
    let (mut groups, mut word) = (HashSet::new(), [0; 4]);
    while lifeline.read_exact(&mut word).is_ok() {
        match i32::from_ne_bytes(word) {
            group @ 1.. => groups.insert(Pid::from_raw(group)),
            gone => groups.remove(&Pid::from_raw(-gone)),
        };
    }
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let deadline = Instant::now() + GRACE;
        while !groups.is_empty() && Instant::now() < deadline {
            std::thread::sleep(LOOK);
            groups.retain(|&group| killpg(group, None).is_ok());
        }
        groups.iter().for_each(|&group| _ = killpg(group, signal));
    }
    Ok(())
}
