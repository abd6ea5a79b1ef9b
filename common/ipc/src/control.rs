//! The commands of `ringlogctl`, and both ends of the control socket, which only root and the daemon's owner can use.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::{Mode, umask};
use ringlog_plan::SignalAction;
use ringlog_queue::store::damage::set_aside;
use ringlog_sys::channel::Channel;
use ringlog_sys::files::unless_missing;
use ringlog_syslog::Selector;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::TapFilter;

pub const SOCKET: &str = "control";
const BACKLOG: i32 = 128;
/// In `state_dir`: the drops that were made while no daemon ran. A [`Discarded`] in JSON is on each line but the first.
const DROPS: &str = "drops";
const DROPS_FORMAT: &str = "ringlogd drops 1\n";

/// How the refusal of an upgrade ends if a restart would do.
pub const NEEDS_RESTART: &str = "the upgrade needs a restart";
/// How the answer to a command from a later release ends.
pub const UNKNOWN_COMMAND: &str = "does not know this command";

/// Every answer has this form.
pub type Answer<T> = Result<T, String>;

/// Unless it says otherwise, each is answered with remarks for the operator.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Answered with the status.
    Status,
    Reload,
    Upgrade,
    Act(SignalAction),
    /// A pool, with or without its role, or one process.
    Restart(String),
    /// Answered again and again, with a socket and an eventfd for each process that parses or starts to.
    /// The one answer without descriptors says that all are in place.
    Tap(TapRequest),
    /// Answered, once this queue has no consumer, with the routes of the files behind it.
    Hold(String),
    /// Keeps a hold alive, and gets no answer.
    StillHolding,
    /// Ends a hold.
    Discarded(Discarded),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TapRequest {
    pub selector: Selector,
    #[serde(default)]
    pub filter: TapFilter,
    /// How far the viewer may fall behind each process.
    pub buffer_bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Discarded {
    pub queue: String,
    pub records: u64,
    /// How many of them each output would have taken.
    pub outputs: BTreeMap<String, u64>,
}

/// What a client goes on waiting for after an upgrade.
#[derive(Serialize, Deserialize)]
pub enum Carried {
    Command,
    Upgrade,
    Taps(TapRequest, bool),
    Answer(Answer<Vec<String>>),
}

impl Discarded {
    pub fn leave_note(&self, state_dir: &Path) -> io::Result<()> {
        let mut note = File::options().append(true).create(true).open(state_dir.join(DROPS))?;
        let start = if note.metadata()?.len() == 0 { DROPS_FORMAT } else { "" };
        note.write_all(format!("{start}{}\n", serde_json::to_string(self)?).as_bytes())
    }

    /// Reads what [`Self::leave_note`] has left, and deletes it.
    pub fn take_notes(state_dir: &Path) -> Vec<Self> {
        let path = state_dir.join(DROPS);
        let text = match std::fs::read(&path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => {
                let _ = unless_missing(error, ()).map_err(|error| set_aside(&path, format!("cannot be read: {error}")));
                return Vec::new();
            }
        };
        let lines = text.strip_prefix(DROPS_FORMAT).map(|rest| Vec::from_iter(rest.lines().map(serde_json::from_str)));
        if lines.as_ref().is_none_or(|lines| lines.iter().any(Result::is_err)) {
            set_aside(&path, "is damaged or from a later release");
        } else if let Err(error) = std::fs::remove_file(&path) {
            tracing::warn!("cannot delete {}: {error}; its drops will be announced again", path.display());
        }
        lines.into_iter().flatten().flatten().collect()
    }
}

pub fn newer_binary_remark(installed: &str) -> String {
    format!("the running binary is no longer the one installed at {installed}; `ringlogctl upgrade` moves to that")
}

pub(crate) fn listen(run_dir: &Path) -> io::Result<Socket> {
    let listener = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
    let _ = std::fs::remove_file(run_dir.join(SOCKET));
    let earlier = umask(Mode::from_bits_truncate(0o177));
    let bound = in_run_dir(run_dir, |address| listener.bind(address));
    umask(earlier);
    bound.and_then(|()| listener.listen(BACKLOG)).map(|()| listener)
}

/// The socket's mode already says this, but a mode can be changed by mistake.
pub fn is_allowed(client: &Channel) -> bool {
    let owner = nix::unistd::geteuid().as_raw();
    getsockopt(client, sockopt::PeerCredentials).is_ok_and(|peer| [0, owner].contains(&peer.uid()))
}

pub fn connect(run_dir: &Path) -> io::Result<Channel> {
    let socket = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
    in_run_dir(run_dir, |address| socket.connect(address))?;
    Ok(OwnedFd::from(socket).into())
}

/// A socket's address holds only a short path.
fn in_run_dir(run_dir: &Path, job: impl FnOnce(&SockAddr) -> io::Result<()>) -> io::Result<()> {
    ringlog_sys::safe_path::within(&File::open(run_dir)?.into(), || job(&SockAddr::unix(SOCKET)?))
}
