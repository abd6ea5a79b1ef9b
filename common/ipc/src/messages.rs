//! The messages on a child's channel.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use ringlog_plan::PathBytes;
use ringlog_sys::channel::{Channel, MAX_DESCRIPTORS};
pub use ringlog_sys::files::FileIdentity;
use ringlog_syslog::{Selector, Severity};
use serde::{Deserialize, Serialize};

use super::dead_letters::DeadLetterRequest;
use super::handlers::HandlerRequest;
use super::index::{IndexNews, IndexRequest};
use super::monitor::MonitorRequest;
use super::names::{NameCommand, NameRequest};
use super::rotation::{RotationCommand, RotationRequest};
use super::senders::SendersStatus;
use super::streams::StreamRequest;
use super::tail::TailRequest;
use super::waiting::WaitingRequest;
use super::{Assignment, Descriptor, wire};

/// How long a TLS or RELP client has to hang up, once it has been told that its session ends.
pub const SESSION_END_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(1);

pub const MAX_LOGS_IN_A_REQUEST: usize = 128;

/// From the supervisor, or from a helper of its, to a child.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToChild {
    /// Names the descriptors that it carries, for the next `Assign`.
    Descriptors(Vec<Descriptor>),
    Assign {
        assignment: Box<Assignment>,
        /// The predecessor died of its own fault.
        after_crash: bool,
        /// Tells this run of the daemon from earlier ones.
        run: u64,
    },
    /// Ends a sleep, so that the child looks at its page and beats.
    Wake,
    /// Reopen files, and read certificates again.
    Reopen,
    /// The path of a bookmark, or of the table of senders, may lead to another file now.
    CheckBookmarks,
    /// A reader is about to be replaced. It ends its TLS and RELP sessions now, while it still serves its other inputs.
    EndSessions,
    /// Try every unreachable destination now.
    Retry,
    /// Carries a socket to which a parsing process copies the records that match, as far as they fit.
    Tap(Selector),
    /// Likewise, for those of them that pass the filter.
    FilteredTap(Selector, Box<crate::TapFilter>),
    /// Asks for [`FromChild::Confirmed`], once every earlier message has been handled.
    Confirm(u64),
    Rotation(RotationCommand),
    Names(NameCommand),
    /// To housekeeping, from a writer.
    Indexed(Vec<IndexNews>),
    Answer(Ticket, Result<serde_json::Value, Failure>),
}

/// From a child to the supervisor, which trusts none of it.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromChild {
    /// The assignment is under way, with these layers of the sandbox in force.
    Ready {
        sandbox: Vec<String>,
    },
    /// A reader that was told to stay has let go of its assignment, and waits for the next.
    Paused,
    Log(Severity, String),
    Output {
        name: String,
        state: OutputState,
        error: Option<String>,
    },
    /// An error that leaves the output's state as it is.
    OutputError {
        output: String,
        error: String,
    },
    #[deprecated = "use `OutputError`"]
    Mishap {
        output: String,
        error: String,
    },
    NotRotated {
        output: String,
        error: String,
    },
    Confirmed(u64),
    /// For housekeeping. With no news, it is to look at every index.
    Indexed(Vec<IndexNews>),
    Senders(SendersStatus),
    /// Standard input has reached its end.
    InputEnded(String),
    /// No longer sent.
    #[allow(deprecated)]
    Names(super::names::NameReport),
    Ask(Ticket, Request),
}

impl ToChild {
    /// [`wire::receive`]. It is here so that it shares its code with that of a plan.
    pub fn receive(channel: &Channel) -> io::Result<Option<(Self, Vec<OwnedFd>)>> {
        wire::receive(channel, MAX_DESCRIPTORS)
    }
}

impl FromChild {
    /// A request whose answer nobody waits for.
    pub fn tell(request: Request) -> Self {
        FromChild::Ask(Ticket(u64::MAX), request)
    }
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OutputState {
    #[default]
    Ok,
    /// Its records wait.
    Unreachable,
    /// Its records are being dropped.
    Failing,
}

/// What a child cannot do for itself. The supervisor grants only what the child's own assignment names.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered with the file and an [`OpenedLog`]. With `identity`, that very file is preferred, even if renamed.
    OpenLog {
        output: String,
        path: Vec<u8>,
        identity: Option<FileIdentity>,
    },
    /// For at most [`MAX_LOGS_IN_A_REQUEST`] paths. Answered with a result for each, and the files that were opened.
    OpenLogs {
        output: String,
        paths: Vec<PathBytes>,
    },
    /// Answered with a new file for one poisonous record or some damaged bytes, and its path.
    Quarantine,
    /// From a reader that drains. Answered with a new segment of the queue's spool, which starts with this frame.
    NewSegment {
        queue: String,
        first: u64,
    },
    Waiting(WaitingRequest),
    /// Answered with the output's FIFO or terminal, or a socket connected to its path.
    OpenDevice {
        output: String,
    },
    /// Answered with the terminals of the output's users.
    OpenTerminals {
        output: String,
    },
    /// Answered with a certificate, key or password file.
    OpenSecret(PathBuf),
    /// Answered with the system's bundle of certificate authorities.
    OpenAuthorities,
    Tail(TailRequest),
    Streams(StreamRequest),
    Rotation(RotationRequest),
    Index(IndexRequest),
    Handler(HandlerRequest),
    DeadLetters(DeadLetterRequest),
    Name(NameRequest),
    Monitor(MonitorRequest),
    /// Answered with a channel to housekeeping, for name look-ups.
    OpenResolver,
}

impl Request {
    /// The output whose log files it may create or rotate.
    pub fn file_output(&self) -> Option<&String> {
        match self {
            Request::OpenLog { output, .. } | Request::OpenLogs { output, .. } => Some(output),
            Request::Rotation(request) => Some(request.subject().0),
            _ => None,
        }
    }
}

/// Pairs an answer with its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64);

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenedLog {
    /// Its last line has no newline.
    pub torn: bool,
    /// What `/proc` calls it, which changes when it is renamed or deleted.
    pub known_as: Option<Vec<u8>>,
    /// It was asked for by its identity, and another program has rotated it.
    pub is_rotated_away: bool,
}

/// An `io::Error` that can cross a channel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    code: Option<i32>,
    text: String,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Failure { code: error.raw_os_error(), text: error.to_string() }
    }
}

impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        failure.code.map_or_else(|| io::Error::other(failure.text), io::Error::from_raw_os_error)
    }
}
