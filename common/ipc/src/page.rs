//! A child's control page. Each assignment of each process gets a new one.
//!
//! ```text
//! written by the child:       0 HEARTBEAT   8 PROGRESS   16 SLOW
//! written by the supervisor:  64 latch   72 ENDING   80 BUDGET_MS   128.. a limit for each queue taken,
//!                             then what closes of each input read
//! written by the child:       then a word for each of `kinds`
//! ```

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringlog_queue::store::Count;
use ringlog_sys::latch::Latch;
use ringlog_sys::mapping::{Mapping, sealed_memory};
use ringlog_syslog::Outcome;

use super::{Assignment, Content};

const HEARTBEAT: usize = 0;
const PROGRESS: usize = 8;
const SLOW: usize = 16;
const LATCH: usize = 64;
const ENDING: usize = 72;
const BUDGET_MS: usize = 80;
const LIMITS: usize = 128;

/// What is counted, for an input or an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum CounterKind {
    Received,
    InputDropped,
    /// A level, not a total.
    Connections,
    Written,
    OutputDropped,
    /// Records that were routed to an output and are in no queue's accounts.
    Routed,
    /// A level: records that only this process's memory holds.
    InHand,
    /// A level: records that are delivered, though they wait in their queue behind one that is not.
    Early,
    /// Records that a predecessor had delivered, once they have left their queue.
    Skipped,
    /// A level that a successor starts with: lines that are counted, of records that are not yet released.
    Unreleased,
    /// Lines that were put aside to wait for their file, and those that have since been written or lost.
    Diverted,
    Resumed,
    /// Stored files that it found damaged. The name is empty.
    DamagedFiles,
    /// A level: 1 while it waits for room in a full queue that has `when_full: Block`. The name is empty.
    HeldBack,
    /// Messages from hosts for which the table of senders had no room. The name is empty.
    Untracked,
    /// Records that an output's throttle dropped.
    Throttled,
    /// Under a key from [`Assignment::counted_rules`].
    Rule(Outcome),
    /// Dropped records that are kept as dead letters.
    DeadLetters,
}

/// The order to drain and stop.
#[derive(Clone, Debug)]
pub struct Drain {
    pub ending: Ending,
    /// After this long the child is killed.
    pub budget: Duration,
    /// For each queue taken, the first frame to leave alone. Zero asks to stop as soon as possible.
    pub limits: Vec<u64>,
    /// For each input read.
    pub closing: Vec<Closing>,
}

/// What nobody will read of an input once its reader has drained.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Closing {
    /// Its socket or pipe.
    pub source: bool,
    /// The connections that only this process holds.
    pub connections: bool,
    /// The streams that the supervisor keeps.
    pub kept: bool,
    /// A service manager holds the socket too, so it must go on taking what comes.
    pub stays_open: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The daemon is stopping, so what the kernel holds must be taken now.
    Shutdown,
    /// A successor takes over the sockets.
    Replaced,
    /// The process keeps its connections, and gets another assignment.
    Reassigned,
    /// Likewise, but some of its sockets will close, so what the kernel holds must be taken now.
    Narrowed,
}

impl Ending {
    const ALL: [Self; 4] = [Self::Shutdown, Self::Replaced, Self::Reassigned, Self::Narrowed];

    pub fn keeps_process(self) -> bool {
        matches!(self, Self::Reassigned | Self::Narrowed)
    }

    pub fn closes_sockets(self) -> bool {
        matches!(self, Self::Shutdown | Self::Narrowed)
    }
}

pub struct Page {
    memory: Rc<Mapping>,
    latch: Latch,
    queues: usize,
    inputs: usize,
    kinds: HashMap<(CounterKind, String), usize>,
}

/// One word of a page, which only its child writes.
#[derive(Clone)]
pub struct Counter {
    memory: Rc<Mapping>,
    offset: usize,
}

impl Counter {
    #[inline]
    pub fn add(&self, count: u64) {
        self.set(self.get().wrapping_add(count));
    }

    pub fn subtract(&self, count: u64) {
        self.add(count.wrapping_neg());
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.memory.store(self.offset, value, Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.memory.load(self.offset, Relaxed)
    }
}

impl Page {
    pub fn create(assignment: &Assignment) -> io::Result<(Self, File)> {
        let size = LIMITS + 8 * (assignment.takes.len() + assignment.process.inputs.len() + kinds(assignment).count());
        let file = sealed_memory("control-page", size as u64)?;
        Ok((Page::attach(&file, assignment)?, file))
    }

    pub fn attach(file: &File, assignment: &Assignment) -> io::Result<Self> {
        let (memory, queues) = (Rc::new(Mapping::writable(file)?), assignment.takes.len());
        let inputs = assignment.process.inputs.len();
        let kinds = kinds(assignment).zip((LIMITS + 8 * (queues + inputs)..).step_by(8)).collect();
        Ok(Page { latch: Latch::at(memory.clone(), LATCH)?, memory, queues, inputs, kinds })
    }

    /// Grows whenever the child's loop turns.
    pub fn heartbeat(&self) -> Counter {
        self.word(HEARTBEAT)
    }

    /// Grows whenever the child has handled records.
    pub fn progress(&self) -> Counter {
        self.word(PROGRESS)
    }

    /// Not zero during a call that is known to take long, such as `fsync`.
    pub fn slow(&self) -> Counter {
        self.word(SLOW)
    }

    /// `name` must be an input that the process reads, an output that it writes, or an account of a queue that it takes.
    pub fn counter(&self, kind: CounterKind, name: &str) -> Counter {
        self.word(self.kinds[&(kind, name.to_owned())])
    }

    pub fn counts(&self) -> impl Iterator<Item = (&(CounterKind, String), u64)> {
        self.kinds.iter().map(|(key, &offset)| (key, self.memory.load(offset, Relaxed)))
    }

    pub fn open_connections(&self) -> u64 {
        let of_inputs = self.counts().filter(|((kind, _), _)| *kind == CounterKind::Connections);
        of_inputs.fold(0, |sum, (_, count)| sum.saturating_add(count))
    }

    pub fn order_drain(&self, drain: &Drain) {
        self.word(ENDING).set(drain.ending as u64);
        self.word(BUDGET_MS).set(drain.budget.as_millis() as u64);
        for (index, &limit) in drain.limits.iter().enumerate().take(self.queues) {
            self.word(LIMITS + 8 * index).set(limit);
        }
        for (index, &closing) in drain.closing.iter().enumerate().take(self.inputs) {
            let flags = [closing.stays_open, closing.kept, closing.connections, closing.source];
            self.word(LIMITS + 8 * (self.queues + index))
                .set(flags.iter().fold(0, |bits, &it| bits << 1 | u64::from(it)));
        }
        self.latch.set();
    }

    pub fn drain_order(&self) -> Option<Drain> {
        let load = |index| self.word(LIMITS + 8 * index).get();
        let closing = |bits: u64| {
            let [source, connections, kept, stays_open] = [1, 2, 4, 8].map(|bit| bits & bit != 0);
            Closing { source, connections, kept, stays_open }
        };
        self.latch.is_set().then(|| Drain {
            ending: Ending::ALL[self.word(ENDING).get() as usize],
            budget: Duration::from_millis(self.word(BUDGET_MS).get()),
            limits: (0..self.queues).map(load).collect(),
            closing: (self.queues..self.queues + self.inputs).map(load).map(closing).collect(),
        })
    }

    fn word(&self, offset: usize) -> Counter {
        Counter { memory: self.memory.clone(), offset }
    }
}

fn kinds(assignment: &Assignment) -> impl Iterator<Item = (CounterKind, String)> {
    let each =
        |kinds: &'static [CounterKind], name: &String| kinds.iter().copied().zip(std::iter::repeat(name.clone()));
    use CounterKind::*;
    let lost = assignment.takes.iter().flat_map(|queue| {
        let kind = if queue.content == Content::Messages { InputDropped } else { OutputDropped };
        queue.accounts.iter().flatten().map(move |name| (kind, name.clone()))
    });
    let of_output = &[
        Written,
        OutputDropped,
        Routed,
        InHand,
        Early,
        Skipped,
        Unreleased,
        Diverted,
        Resumed,
        Throttled,
        DeadLetters,
    ];
    let read =
        assignment.process.inputs.iter().flat_map(move |name| each(&[Received, InputDropped, Connections], name));
    read.chain(assignment.process.outputs.iter().flat_map(move |name| each(of_output, name)))
        .chain(lost)
        .chain(assignment.counted_rules().flat_map(|(_, key)| Outcome::ALL.map(|it| (Rule(it), key.clone()))))
        .chain([DamagedFiles, HeldBack, Untracked].map(|kind| (kind, String::new())))
}

impl From<Count> for CounterKind {
    fn from(count: Count) -> Self {
        match count {
            Count::InputDropped => CounterKind::InputDropped,
            Count::OutputDropped => CounterKind::OutputDropped,
            Count::Routed => CounterKind::Routed,
        }
    }
}
