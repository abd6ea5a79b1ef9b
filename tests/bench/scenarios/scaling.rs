//! Each dimension at one size and at ten times that. The cost of a line, and the memory, should stay level.

use std::fmt;

use super::{stall, tcp};
use crate::bench::Bench;
use crate::contender::Contender;
use crate::job::{Files, Input, Job};
use crate::table::{Outcome, Table, readable};
use crate::traffic::Streams;

#[derive(Clone, Copy)]
enum Size {
    Messages(u64),
    Outputs(usize),
    Connections(usize),
    /// Messages that wait for a stalled relay.
    Spooled(u64),
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Size::Messages(count) => write!(f, "{} messages", readable(count as f64)),
            Size::Outputs(count) => write!(f, "{count} outputs"),
            Size::Connections(count) => write!(f, "{} connections", readable(count as f64)),
            Size::Spooled(count) => write!(f, "{} spooled", readable(count as f64)),
        }
    }
}

pub fn run(bench: &Bench) -> Table {
    let few = bench.scaled(300_000);
    let sizes = [
        [Size::Messages(few), Size::Messages(10 * few)],
        [Size::Outputs(2), Size::Outputs(20)],
        [Size::Connections(100), Size::Connections(1000)],
        [Size::Spooled(few), Size::Spooled(10 * few)],
    ];
    bench.vary(sizes.as_flattened(), |&size| match size {
        Size::Messages(count) => to_files(count, 4, 1),
        Size::Outputs(files) => to_files(few, 4, files),
        Size::Connections(connections) => to_files(4 * few, connections, 1),
        Size::Spooled(count) => {
            let (delivery, relayed) = stall::deliver(Contender::Ringlogd, &Streams::plain(4, count));
            delivery.outcome().checked("relay", &relayed)
        }
    })
}

fn to_files(messages: u64, connections: usize, files: usize) -> Outcome {
    let job = Job { input: Input::Tcp { connections }, files: Files::Copies(files), relay: false };
    tcp::deliver(&job, &job.start(Contender::Ringlogd), &Streams::plain(connections, messages)).outcome()
}
