//! The output: takes records from workers, and writes lines to destinations.
//!
//! It holds its queues and the files and sockets of its own outputs, and trusts no worker. It releases a record
//! only once its line is written or acknowledged. After a SIGKILL, the journal makes that exactly once for a file.
//! `files/mod.rs` has the path of a record to a file, and `forwarder.rs` the path to any other destination.

mod acked_ranges;
mod demux;
mod destination;
mod direct;
mod files;
mod forwarder;
mod forwarders;
mod render;
mod resend;
mod throttle;
mod unrouted;

use anyhow::Result;
pub use destination::check_build;
pub use direct::direct_sinks;
use files::Files;
use forwarders::Forwarders;
use ringlog_child::{ChildContext, IdleStrategy, InQueues, Received, RoleLoop, Sink};
use ringlog_ipc::{Content, Drain};
use ringlog_plan::Destination;
use ringlog_sys::poll::PollSet;

struct Outputs {
    files: Option<(InQueues, Files)>,
    others: Forwarders,
}

pub fn start(child: &mut ChildContext) -> Result<Box<dyn RoleLoop>> {
    let assignment = child.assignment.clone();
    let (files, others): (Vec<_>, Vec<_>) =
        assignment.outputs.iter().partition(|o| matches!(o.to, Destination::File(_)));
    let files = match files.is_empty() {
        true => None,
        false => Some((InQueues::new(child, &Content::FileRecords)?, Files::new(child, &files)?)),
    };
    Ok(Box::new(Outputs { files, others: Forwarders::new(child, &others)? }))
}

impl RoleLoop for Outputs {
    fn step(&mut self) -> Result<usize> {
        let in_files = self.files.as_mut().map_or(0, |(queues, files)| files.step(queues));
        Ok(in_files + self.others.step())
    }

    fn register(&mut self, poll: &mut PollSet) {
        if let Some((queues, files)) = &mut self.files {
            queues.register(poll);
            files.register(poll);
        }
        self.others.register(poll);
    }

    fn handle(&mut self, received: &Received) {
        self.files.iter_mut().for_each(|(_, files)| files.handle(received));
        self.others.handle(received);
    }

    fn begin_drain(&mut self, drain: &Drain) {
        if let Some((queues, files)) = &mut self.files {
            files.written_up_to().inspect(|&end| queues.drain_at_least_to(end));
            queues.begin_drain(drain);
        }
        self.others.begin_drain(drain);
    }

    fn idle_strategy(&self) -> IdleStrategy {
        if self.others.is_latency_bound { IdleStrategy::Spin } else { IdleStrategy::LingerOnRings }
    }

    /// The others shrink one by one, since any may be idle while the process is busy.
    fn shrink(&mut self) -> bool {
        self.files.as_mut().is_none_or(|(queues, files)| {
            queues.shrink();
            files.shrink()
        })
    }

    fn is_drained(&mut self) -> bool {
        let done =
            |(queues, files): &mut (InQueues, Files)| (queues.is_drained() || files.is_blocked()) && files.is_drained();
        self.files.as_mut().is_none_or(done) & self.others.is_drained()
    }
}
