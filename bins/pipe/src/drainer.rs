//! Delivering the lines that another instance left behind.
//!
//! A copy of this process, with an empty input, runs in the abandoned directory until that is drained. So no file
//! is moved, and a SIGKILL at any instant leaves the directory as it would leave any other.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, dup2_stdin, getpid, getppid};
use ringlog_sys::poll::wait_readable;
use ringlog_sys::process::spawn_helper;

use super::directory::InstanceDir;
use super::lifecycle::Lifecycle;
use super::{Pipe, block_signals};

pub struct Drainer {
    pid: Pid,
    /// Its other end closes when the copy exits.
    alive: PipeReader,
}

impl Drainer {
    pub fn start(pipe: &Pipe, instance: InstanceDir) -> io::Result<Self> {
        let ((alive, held), (nothing, _), parent) = (io::pipe()?, io::pipe()?, getpid());
        let (claim, log) = (instance.claim.try_clone()?, pipe.log.as_ref().map(File::as_fd));
        let kept: Vec<_> = [claim.as_fd(), held.as_fd(), nothing.as_fd()].into_iter().chain(log).collect();
        let pid = spawn_helper(&kept, || {
            let prepared = block_signals().and_then(|()| dup2_stdin(&nothing));
            if prepared.and_then(|()| prctl::set_pdeathsig(Signal::SIGTERM)).is_err() || getppid() != parent {
                return 1;
            }
            let drained = pipe.supervise(&instance, &mut Lifecycle::new(pipe, &instance, None));
            i32::from(drained.inspect_err(|error| pipe.say(&format!("{error:#}"))).is_err())
        })?;
        Ok(Drainer { pid, alive })
    }

    pub fn is_over(&self, within: Duration) -> bool {
        wait_readable(&self.alive, within).unwrap_or(true)
    }

    pub fn stop(&self) {
        if !self.is_over(Duration::ZERO) {
            let _ = kill(self.pid, Signal::SIGTERM);
        }
    }
}
