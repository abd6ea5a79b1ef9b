//! Processes, and the queues between them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Account, SpoolSettings};

pub const DEFAULT_RING_BYTES: u32 = 1 << 20;
/// From the network to files. The scheduler runs a stage for milliseconds at a time, in which a stream fills a smaller
/// ring.
pub const NETWORK_RING_BYTES: u32 = 4 << 20;
/// Starts the name of a pool that many relays share by default. No name in a config can have a colon.
pub const SHARED_POOL_PREFIX: &str = "relays:";

/// In the order in which messages flow, which is also the order of a drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Supervisor,
    Reader,
    Worker,
    Output,
    Notify,
    Housekeeping,
    Monitor,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Role::Supervisor => "supervisor",
            Role::Reader => "reader",
            Role::Worker => "worker",
            Role::Output => "output",
            Role::Notify => "notify",
            Role::Housekeeping => "housekeeping",
            Role::Monitor => "monitor",
        }
    }
}

/// A process's stable name, such as `reader.network.0`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub role: Role,
    pub pool: String,
    pub index: u32,
}

impl ProcessId {
    pub fn supervisor() -> Self {
        ProcessId { role: Role::Supervisor, pool: "main".to_owned(), index: 0 }
    }
}

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.role.name(), self.pool, self.index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReaderLoop {
    /// One datagram socket, on `recvmmsg`.
    Dedicated,
    /// Any other mix of sockets, FIFOs and standard input.
    Epoll,
    Tail,
    Kernel,
    Journal,
}

/// A child runs the stages that it has: it reads `inputs`, it `parses`, and it writes the `outputs`
/// that no queue feeds by calling them directly.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub id: ProcessId,
    /// None when the daemon was started without root.
    pub user: Option<Account>,
    /// For a reader.
    pub reader_loop: Option<ReaderLoop>,
    /// The inputs that it reads. Where several readers name one, each gets its own `SO_REUSEPORT` socket.
    pub inputs: Vec<String>,
    pub parses: bool,
    /// The outputs that it writes.
    pub outputs: Vec<String>,
}

impl Process {
    /// Whether `ringlogctl restart` means it by this name. A relay's name stands for the process that it shares.
    pub fn is_called(&self, name: &str) -> bool {
        let ProcessId { role, pool, index } = &self.id;
        let relays = self.outputs.iter().filter(|_| pool.starts_with(SHARED_POOL_PREFIX));
        let forms =
            |pool| [String::clone(pool), format!("{}.{pool}", role.name()), format!("{}.{pool}.{index}", role.name())];
        relays.chain([pool]).flat_map(forms).any(|known| known == name)
    }

    /// Whether it may have to read or write a local time.
    pub fn needs_zone(&self) -> bool {
        self.parses || !matches!(self.id.role, Role::Reader | Role::Monitor)
    }

    /// Whether it reads inputs that keep their places in bookmarks. No sender waits for such a reader.
    pub fn has_bookmarks(&self) -> bool {
        matches!(self.reader_loop, Some(ReaderLoop::Tail | ReaderLoop::Kernel | ReaderLoop::Journal))
    }
}

/// One producer, one consumer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub producer: ProcessId,
    pub consumer: ProcessId,
    pub feeds: Feeds,
    pub ring_bytes: u64,
    /// The only inputs whose messages it may carry.
    pub inputs: Vec<String>,
    /// For a queue before an output.
    pub spool: Option<SpoolSettings>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Feeds {
    /// Unparsed messages, for the consumer to parse. A reader with several splits its traffic among them by sender.
    Parser,
    /// Records for these file outputs, which share the queue.
    Files(Vec<String>),
    /// Records for one output that can be unreachable.
    Output(String),
}

impl Queue {
    /// The stable name of what the queue feeds, by which a backlog finds its consumer under another config.
    pub fn target(&self) -> String {
        match &self.feeds {
            Feeds::Output(name) => format!("to.{name}"),
            Feeds::Parser | Feeds::Files(_) => self.consumer.to_string(),
        }
    }

    pub fn outputs(&self) -> &[String] {
        match &self.feeds {
            Feeds::Parser => &[],
            Feeds::Files(names) => names,
            Feeds::Output(name) => std::slice::from_ref(name),
        }
    }
}

/// One line of what `--check` says about sizes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SizeNote {
    /// A pool, or the way from one pool to another.
    pub subject: String,
    pub value: String,
    pub origin: String,
}
