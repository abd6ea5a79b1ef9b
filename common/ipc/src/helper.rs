//! What the supervisor hands to the processes that it forks: helpers, the launcher of handlers, and reapers.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use nix::unistd::Pid;
use ringlog_plan::{Account, ProgramTarget, Settings};
use ringlog_sys::channel::Channel;
use ringlog_sys::mapping::Mapping;
use serde::{Deserialize, Serialize};

use crate::handover::Passed;
use crate::tail::KeptFile;
use crate::{Assignment, Request, Ticket, ToChild};

/// The code of those processes. The supervisor is given it, and runs it only after a fork.
#[derive(Clone, Copy)]
pub struct ForkedCode {
    /// Carries out a request and answers the child. Returns outcome flags, as an exit status.
    pub serve: fn(Job) -> i32,
    pub launcher: fn(&Channel) -> i32,
    pub reaper: fn(&Channel, &Option<Account>) -> i32,
}

/// A request that its child's assignment permits.
pub struct Job<'a> {
    pub request: Request,
    pub assignment: &'a Assignment,
    pub settings: &'a Settings,
    pub asker: Pid,
    pub channel: &'a Channel,
    pub ticket: Ticket,
    /// For a path with fields: a word that its output's helpers share, which counts towards `max_created`.
    pub created: Option<&'a Mapping>,
    /// For a tailed input: its inotify descriptor, and the channel that takes a copy of each opened file.
    pub tail: Option<(BorrowedFd<'a>, &'a Channel)>,
    /// For a tailed input: the next few files that a predecessor had open.
    pub inherited: Vec<&'a (KeptFile, Passed<OwnedFd>)>,
}

/// The outcome flags: what a helper did to a log file.
pub const SET_ASIDE: i32 = 2;
pub const NO_ACL: i32 = 4;
pub const FIXED_ACCESS: i32 = 8;

/// A value and the descriptors that go with it.
pub type Granted<T> = io::Result<(T, Vec<OwnedFd>)>;

/// Each comes with a channel as its first descriptor.
#[derive(Serialize, Deserialize)]
pub enum ToLauncher {
    /// Start a handler, with a second descriptor as its standard output. The channel gets its pid or a `Failure`,
    /// with the pipes to its input, from its standard error, and from its output if it answers.
    /// The handler waits for a message on the channel before it runs.
    Launch(ProgramTarget),
    /// Start `journalctl`, with the channel as its standard error and a second descriptor as its standard output.
    Journalctl(crate::journal::Journalctl),
    /// Start another launcher, which serves the channel.
    Copy,
    /// Execute the second descriptor, and go on as a launcher. The channel closes once that is done.
    /// A launcher of another release may get this.
    Execute,
}

/// `pid` is a handler's, and that of its process group.
#[derive(Serialize, Deserialize)]
pub enum ToReaper {
    /// Comes with the handler's standard error.
    Started { pid: i32, output: String, close_timeout: std::time::Duration },
    /// Answered with [`FromReaper::Ended`].
    Ended { pid: i32 },
    /// Say what was left out, and exit.
    Finish,
}

/// A reaper runs as the handlers' user, so the supervisor trusts none of this.
#[derive(Serialize, Deserialize)]
pub enum FromReaper {
    Log { output: String, text: String },
    Ended { pid: i32, last_line: Option<String> },
}

/// The message that answers a request.
pub fn answer<T: Serialize>(ticket: Ticket, result: Granted<T>) -> (ToChild, Vec<OwnedFd>) {
    match result.and_then(|(value, descriptors)| Ok((serde_json::to_value(value)?, descriptors))) {
        Ok((value, descriptors)) => (ToChild::Answer(ticket, Ok(value)), descriptors),
        Err(error) => (ToChild::Answer(ticket, Err(error.into())), Vec::new()),
    }
}

/// The error for a request that the child's assignment does not cover.
pub fn not_assigned() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "refused: the config does not name that for this process")
}
