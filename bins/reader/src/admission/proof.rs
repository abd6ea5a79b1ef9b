//! Who sent an auth line. A datagram carries its sender's real uid, which for `su` and `sudo` is the user's, so the
//! effective uid is looked up in `/proc`. A stream's credentials have the effective uid already.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result};
use nix::sys::stat::stat;
use ringlog_plan::{Input, Source};
use ringlog_syslog::{AuthLines, Credentials};

/// A sender has separate budgets for each class of line, so that a flood of one class costs no line of another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Class {
    /// No auth line, or one on an input without `prove_auth`.
    Ordinary,
    /// An auth line of neither class below.
    Unprivileged,
    /// An auth line with a listed tag, from a process that has exited or is hidden. It may be the last line of `su`.
    Unknown,
    /// An auth line from a process whose effective uid is 0. Its tag does not count here, since whoever runs `su`
    /// can choose that.
    Privileged,
}

pub struct Prover {
    lines: RefCell<AuthLines>,
    is_stream: bool,
    has_warned: Cell<bool>,
}

impl Prover {
    /// None for an input without `prove_auth`.
    pub fn of(input: &Input, hostname: &str) -> Result<Option<Self>> {
        let Some(proof) = &input.admission.proof else { return Ok(None) };
        let lines = AuthLines::new(&input.parse, hostname, &proof.programs);
        Ok(Some(Prover {
            lines: RefCell::new(lines.with_context(|| format!("input {}", input.name))?),
            is_stream: matches!(input.source, Source::UnixStream(..)),
            has_warned: Cell::new(false),
        }))
    }

    #[inline]
    pub fn classify(&self, sender: Credentials, bytes: &[u8]) -> Class {
        match sender.uid {
            _ if !self.lines.borrow().is_auth(bytes) => Class::Ordinary,
            0 => Class::Privileged,
            _ if self.is_stream => Class::Unprivileged,
            _ => self.look_up(sender.pid, bytes),
        }
    }

    pub fn has_listed_tag(&self, bytes: &[u8]) -> bool {
        self.lines.borrow_mut().has_listed_tag(bytes)
    }

    #[cold]
    fn look_up(&self, pid: u32, bytes: &[u8]) -> Class {
        match effective_uid(pid) {
            Some(1..) => Class::Unprivileged,
            // `stat` gives root for a process that is reaped during the call, and a second call then fails.
            Some(0) if effective_uid(pid).is_some() && is_own_pid_namespace() => Class::Privileged,
            _ => {
                if !self.has_warned.get() && (effective_uid(1).is_none() || !is_own_pid_namespace()) {
                    self.has_warned.set(true);
                    tracing::warn!(
                        "`prove_auth` cannot see senders in /proc, so the lines of su and sudo are marked too; mount \
                         /proc for the daemon's pid namespace, and with `hidepid` add `gid=` and the reader's group"
                    );
                }
                if self.has_listed_tag(bytes) { Class::Unknown } else { Class::Unprivileged }
            }
        }
    }
}

/// A process's directory belongs to its effective uid even where, as for a setuid program, the files in it are root's.
/// So the sandbox need not let the reader open anything. A sender outside the daemon's pid namespace has pid 0.
fn effective_uid(pid: u32) -> Option<u32> {
    stat(&*format!("/proc/{pid}")).ok().map(|stat| stat.st_uid)
}

/// In the `/proc` of another pid namespace, a sender's pid names some other process.
fn is_own_pid_namespace() -> bool {
    std::fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*std::process::id().to_string())
}
