//! All that a child knows of the plan. A reload leaves a child alone when its assignment stays the same.

use std::path::{Path, PathBuf};

use ringlog_plan::{Input, NameSettings, Output, Process, SandboxMode, Source, SpoolSettings, Tenant};
pub use ringlog_queue::store::CarriedInput;
use ringlog_sys::recv_buffer::RecvBuffer;
pub use ringlog_syslog::Route;
use ringlog_syslog::{Rules, TablePlace};
use serde::{Deserialize, Serialize};

use crate::index::{IndexSettings, Store};
use crate::monitor::MonitorJob;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub process: Process,
    pub hostname: String,
    pub host: HostState,
    pub max_message_size: usize,
    pub sandbox: SandboxMode,
    /// For a process that parses, for housekeeping, and for the table of senders.
    pub names: Option<NameSettings>,
    /// Where some output has an index: for housekeeping, and for a process that parses.
    pub indexes: Option<IndexSettings>,
    /// It parses, and an index or an output needs the records' serial numbers.
    pub numbers_records: bool,
    /// For the notify process.
    pub utmp: Option<PathBuf>,
    pub monitor: Option<MonitorJob>,
    /// It reads a network input, and tells a monitor whom it hears.
    pub reports_senders: bool,
    /// The inputs that it reads or parses.
    pub inputs: Vec<Input>,
    /// The outputs that it writes.
    pub outputs: Vec<Output>,
    /// For a reader.
    pub tenants: Vec<Tenant>,
    /// For a process that parses, and for one that may have to route what release 0.1 queued.
    pub rules: Rules,
    /// For a process that parses: where each look-up table is in [`Descriptor::Tables`].
    pub tables: Vec<TablePlace>,
    /// The outputs for which it parses, in the config's order.
    pub output_order: Vec<String>,
    pub takes: Vec<TakenQueue>,
    pub gives: Vec<GivenQueue>,
}

/// What an assignment depends on beside the config. When it changes, the child gets a new assignment, as at a reload.
/// Each is None for a child that does not use it. The numbers are checksums, which are only compared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostState {
    /// The TZif file of this machine's zone, if it has one.
    pub zone: Option<Vec<u8>>,
    /// Of the files of the zones that its inputs name.
    pub named_zones: Option<u32>,
    /// Of the system's bundle of certificate authorities.
    pub authorities: Option<u32>,
    /// Of what its Landlock rules lead to, for zones, authorities and the resolver.
    pub rules: [Option<u32>; 3],
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TakenQueue {
    pub name: String,
    pub content: Content,
    /// Another config left it behind. It has no producer, and is drained first.
    pub inherited: bool,
    /// None where that was not stored with the queue.
    pub carries: Option<Vec<CarriedInput>>,
    /// The input or output of each of its accounts; None for one that another process takes care of.
    /// Empty where they were not stored with the queue.
    pub accounts: Vec<Option<String>>,
    pub has_spool: bool,
    /// For files: what bounds the lines that wait for them.
    pub spool: Option<SpoolSettings>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Messages,
    FileRecords,
    /// Records for the one output of this name.
    Records(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GivenQueue {
    pub name: String,
    pub content: Content,
    /// The accounts of a queue of messages.
    pub inputs: Vec<String>,
    /// What each output behind the queue takes. These are the accounts of a queue of records.
    pub routes: Vec<Route>,
    pub spool: Option<SpoolSettings>,
}

/// Says what a descriptor that comes with an assignment is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Descriptor {
    Page,
    /// An input's socket, pipe or device.
    Source(String),
    #[deprecated = "a reader asks for it with `TailRequest::Bookmark`"]
    Bookmark(String),
    Ring(String),
    Cursor(String),
    /// A file that only this end of a queue is given, so that the other cannot lock it out.
    Lock(String),
    DataWaker(String),
    RoomWaker(String),
    Spool(String),
    RecvBuffer,
    /// The lines that a reader is joining into records.
    HeldLines,
    /// The buffer of one of an input's sets of streams, and the last connection that the set has, or zero.
    Streams {
        input: String,
        set: u64,
        last: u64,
    },
    Journal,
    /// The images of the look-up tables, sealed.
    Tables,
    Store(Store),
    HttpListener,
    /// Either end of the socket on which readers report their senders.
    SenderReports,
}

impl Assignment {
    pub fn input(&self, name: &str) -> Option<&Input> {
        self.inputs.iter().find(|input| input.name == name)
    }

    pub fn output(&self, name: &str) -> Option<&Output> {
        self.outputs.iter().find(|output| output.name == name)
    }

    pub fn files(&self) -> impl Iterator<Item = &Output> {
        self.outputs.iter().filter(|output| output.file().is_some())
    }

    /// The name of each rule that it counts, and the key of that rule's counters.
    pub fn counted_rules(&self) -> impl Iterator<Item = (String, String)> {
        let of_inputs = self.inputs.iter().map(|input| input.own_filters(&self.rules));
        let queued = self.gives.iter().flat_map(|queue| &queue.routes).map(Route::own_filters);
        let lists = of_inputs.chain(self.rules.all()).chain(queued).chain(self.outputs.iter().map(Output::own_filters));
        crate::rule_counts::keys(lists.filter(|_| self.process.parses))
    }

    /// None for a process that has no datagram socket.
    pub fn recv_buffer_size(&self) -> Option<u64> {
        let slots = self.read_inputs().filter_map(|input| match input.source {
            Source::Udp { .. } => Some(32),
            // The kernel's queue for one of these is short.
            Source::Unix(_) => Some(12),
            _ => None,
        });
        slots.max().map(|slots| RecvBuffer::file_size(slots, self.max_message_size))
    }

    pub fn tracks_senders(&self) -> bool {
        matches!(self.monitor, Some(MonitorJob::Senders { .. }))
    }

    /// The files in `state_dir` that it keeps open, and opens again on [`crate::ToChild::CheckBookmarks`].
    pub fn kept_files(&self, state_dir: &Path) -> impl Iterator<Item = PathBuf> {
        let inputs = self.process.inputs.iter().filter(|_| self.process.has_bookmarks());
        let table = self.tracks_senders().then(|| crate::senders::file::path(state_dir));
        inputs.map(|input| crate::tail::bookmark_path(state_dir, input)).chain(table)
    }

    /// The inputs whose sources this process holds.
    pub fn read_inputs(&self) -> impl Iterator<Item = &Input> {
        let read: std::collections::HashSet<&String> = self.process.inputs.iter().collect();
        self.inputs.iter().filter(move |input| read.contains(&input.name))
    }
}

/// Whether a reader that stays can go on with what it has open for an input whose source changes so.
pub fn keeps_connections(old: &Source, new: &Source) -> bool {
    match (old, new) {
        (Source::Tcp(old), Source::Tcp(new)) | (Source::Relp(old), Source::Relp(new)) => {
            // A client that was let in under other rules must show its certificate again.
            old.listen == new.listen && old.tls == new.tls
        }
        (Source::UnixStream(old, _), Source::UnixStream(new, _)) => old.path == new.path,
        _ => old == new,
    }
}
