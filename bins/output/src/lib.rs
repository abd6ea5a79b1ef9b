//! The output: takes records from workers, and writes lines to destinations.
//!
//! It holds its queues and the files and sockets of its own outputs, and trusts no worker. It releases a record
//! only once its line is written or acknowledged. After a SIGKILL, the journal makes that exactly once for a file.

mod destination;
mod direct;
mod files;
mod lane;
mod render;
mod sorting;

use anyhow::Result;
use ringlog_plan::Destination;
use ringlog_sys::poll::PollSet;

pub use destination::check_build;
pub use direct::direct_sinks;

use files::Files;
use lane::Lane;
use ringlog_child::{ChildContext, IdleStrategy, InQueues, Received, RoleLoop};
use ringlog_ipc::{Content, Drain};

/// The bytes of records that are gathered for one round of writes to files.
const GATHER_BYTES: usize = 448 << 10;

struct Outputs {
    files: Option<(InQueues, Files)>,
    lanes: Vec<(InQueues, Lane)>,
    has_handlers: bool,
}

pub fn start(child: &mut ChildContext) -> Result<Box<dyn RoleLoop>> {
    let assignment = child.assignment.clone();
    let has_handlers = assignment.outputs.iter().any(|output| matches!(output.to, Destination::Program(_)));
    let mut outputs = Outputs { files: None, lanes: Vec::new(), has_handlers };
    let (files, others): (Vec<_>, Vec<_>) =
        assignment.outputs.iter().partition(|o| matches!(o.to, Destination::File(_)));
    if !files.is_empty() {
        outputs.files = Some((InQueues::new(child, &Content::FileRecords)?, Files::new(child, &files)?));
    }
    for output in others {
        outputs.lanes.push((InQueues::new(child, &Content::Records(output.name.clone()))?, Lane::new(child, output)?));
    }
    Ok(Box::new(outputs))
}

fn write_files(in_queues: &mut InQueues, files: &mut Files) -> usize {
    files.tick();
    let next = in_queues.next_queue().filter(|_| !files.is_blocked());
    // The journal remembers one queue's mark, so what that covers is released before any other queue is written from.
    let Some(queue) = next.map(|next| queue_behind(in_queues, files).unwrap_or(next)) else { return 0 };
    let place = in_queues.place(queue);
    let (records, end) = in_queues.take_turn(queue, GATHER_BYTES, |delivery| files.add(Some(place), delivery));
    files.flush();
    if let Some(end) = end.filter(|_| !files.has_given_up()) {
        in_queues.release(queue, end);
        files.note_release(queue_behind(in_queues, files).is_some());
    }
    records
}

fn queue_behind(in_queues: &InQueues, files: &Files) -> Option<usize> {
    in_queues.queue_behind(files.predecessors_mark()?)
}

fn feed_lane(in_queues: &mut InQueues, lane: &mut Lane) -> usize {
    let mut records = 0;
    if let Some(queue) = in_queues.next_queue() {
        let place = in_queues.place(queue);
        for _ in 0..256 {
            let taken =
                lane.has_room().then(|| in_queues.take(queue, |delivery| lane.add(Some((queue, place)), delivery)));
            let Some(count) = taken.flatten() else { break };
            records += count;
        }
    }
    records.max(lane.advance(|queue, position, note| in_queues.release_with(queue, position, note)))
}

impl RoleLoop for Outputs {
    fn step(&mut self) -> Result<usize> {
        let in_files = self.files.as_mut().map_or(0, |(in_queues, files)| write_files(in_queues, files));
        Ok(in_files + self.lanes.iter_mut().map(|(in_queues, lane)| feed_lane(in_queues, lane)).sum::<usize>())
    }

    fn register(&mut self, poll: &mut PollSet) {
        if let Some((in_queues, files)) = &mut self.files {
            in_queues.register(poll);
            files.register(poll);
        }
        for (in_queues, lane) in &mut self.lanes {
            if lane.has_room() {
                in_queues.register(poll);
            }
            lane.register(poll);
        }
    }

    fn handle(&mut self, order: &Received) {
        self.files.iter_mut().for_each(|(_, files)| files.handle(order));
        self.lanes.iter_mut().for_each(|(_, lane)| lane.handle(order));
    }

    fn begin_drain(&mut self, drain: &Drain) {
        if let Some((in_queues, _)) = &mut self.files {
            in_queues.begin_drain(drain);
        }
        for (in_queues, lane) in &mut self.lanes {
            lane.begin_drain(drain, in_queues.begin_drain(drain));
        }
    }

    fn idle_strategy(&self) -> IdleStrategy {
        match &self.files {
            // A handler idles from its answer until the next line, so a nap would set its pace.
            _ if self.has_handlers => IdleStrategy::Spin,
            Some((in_queues, _)) if self.lanes.is_empty() => in_queues.idle_strategy(),
            _ => IdleStrategy::Linger,
        }
    }

    fn is_drained(&mut self) -> bool {
        let files_done =
            self.files.as_ref().is_none_or(|(in_queues, files)| in_queues.is_drained() || files.is_blocked());
        if let Some((_, files)) = self.files.as_mut().filter(|_| files_done) {
            files.finish();
        }
        // Every lane must get to wind down, so none is skipped.
        self.lanes.iter_mut().fold(files_done, |all, (in_queues, lane)| lane.is_drained(in_queues.is_drained()) & all)
    }
}
