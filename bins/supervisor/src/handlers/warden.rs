//! The warden: a process that ends the handlers if the supervisor is killed.
//!
//! A parent-death signal would miss a handler's own children, and would leave it no time to flush at the end of
//! its input. The warden runs as the handlers' user, and does nothing but read a pipe until that closes.

use std::collections::HashMap;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::prctl;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setsid};
use ringlog_plan::Account;
use ringlog_sys::privilege::{become_user, renounce_privileges};
use ringlog_sys::process::spawn_helper;

const TERM_GRACE: Duration = Duration::from_secs(2);
const LOOK: Duration = Duration::from_millis(20);

pub struct Warden {
    pub pid: Pid,
    pub user: Option<Account>,
    /// Carries pairs: a process group to watch and its milliseconds until TERM, or its negative once it is gone.
    lifeline: PipeWriter,
}

impl Warden {
    pub fn start(user: &Option<Account>) -> io::Result<Self> {
        let (reader, lifeline) = io::pipe()?;
        fcntl(&lifeline, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let pid = spawn_helper(&[reader.as_fd()], || i32::from(keep_watch(user, &reader).is_err()))?;
        Ok(Warden { pid, user: user.clone(), lifeline })
    }

    pub fn add(&self, group: Pid, grace: Duration) {
        self.tell(group.as_raw(), grace.as_millis() as i32);
    }

    pub fn remove(&self, group: Pid) {
        self.tell(-group.as_raw(), 0);
    }

    /// A warden that has died is replaced, and told everything again.
    fn tell(&self, group: i32, milliseconds: i32) {
        let _ = (&self.lifeline).write([group, milliseconds].map(i32::to_ne_bytes).as_flattened());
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
    let (mut groups, mut pair) = (HashMap::new(), [[0; 4]; 2]);
    while lifeline.read_exact(pair.as_flattened_mut()).is_ok() {
        match pair.map(i32::from_ne_bytes) {
            [group @ (1..), grace] => groups.insert(group, (Signal::SIGTERM, Duration::from_millis(grace as u64))),
            [gone, _] => groups.remove(&-gone),
        };
    }
    let start = Instant::now();
    while !groups.is_empty() {
        std::thread::sleep(LOOK);
        groups.retain(|&group, next| {
            let signal = (next.1 <= start.elapsed()).then_some(next.0);
            if signal.is_some() {
                *next = (Signal::SIGKILL, next.1 + TERM_GRACE);
            }
            killpg(Pid::from_raw(group), signal).is_ok() && signal != Some(Signal::SIGKILL)
        });
    }
    Ok(())
}
