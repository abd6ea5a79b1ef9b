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
use ringlog_child::{Intake, Kit, Received, Rest, RoleLoop};
use ringlog_ipc::{Content, Drain};

/// The bytes of records that are gathered for one round of writes to files.
const GATHER_BYTES: usize = 448 << 10;

struct Outputs {
    files: Option<(Intake, Files)>,
    lanes: Vec<(Intake, Lane)>,
    has_handlers: bool,
}

pub fn start(kit: &mut Kit) -> Result<Box<dyn RoleLoop>> {
    let assignment = kit.assignment.clone();
    let has_handlers = assignment.outputs.iter().any(|output| matches!(output.to, Destination::Program(_)));
    let mut outputs = Outputs { files: None, lanes: Vec::new(), has_handlers };
    let (files, others): (Vec<_>, Vec<_>) =
        assignment.outputs.iter().partition(|o| matches!(o.to, Destination::File(_)));
    if !files.is_empty() {
        outputs.files = Some((Intake::new(kit, &Content::FileRecords)?, Files::new(kit, &files)?));
    }
    for output in others {
        outputs.lanes.push((Intake::new(kit, &Content::Records(output.name.clone()))?, Lane::new(kit, output)?));
    }
    Ok(Box::new(outputs))
}

fn write_files(intake: &mut Intake, files: &mut Files) -> usize {
    files.tick();
    let next = intake.next_queue().filter(|_| !files.is_blocked());
    // The journal remembers one queue's mark, so what that covers is released before any other queue is written from.
    let Some(queue) = next.map(|next| queue_behind(intake, files).unwrap_or(next)) else { return 0 };
    let place = intake.place(queue);
    let (records, end) = intake.take_turn(queue, GATHER_BYTES, |delivery| files.add(Some(place), delivery));
    files.flush();
    if let Some(end) = end.filter(|_| !files.has_given_up()) {
        intake.release(queue, end);
        files.note_release(queue_behind(intake, files).is_some());
    }
    records
}

fn queue_behind(intake: &Intake, files: &Files) -> Option<usize> {
    intake.queue_behind(files.predecessors_mark()?)
}

fn feed_lane(intake: &mut Intake, lane: &mut Lane) -> usize {
    let mut records = 0;
    if let Some(queue) = intake.next_queue() {
        let place = intake.place(queue);
        for _ in 0..256 {
            let taken =
                lane.has_room().then(|| intake.take(queue, |delivery| lane.add(Some((queue, place)), delivery)));
            let Some(count) = taken.flatten() else { break };
            records += count;
        }
    }
    records.max(lane.advance(|queue, position, note| intake.release_with(queue, position, note)))
}

impl RoleLoop for Outputs {
    fn step(&mut self) -> Result<usize> {
        let in_files = self.files.as_mut().map_or(0, |(intake, files)| write_files(intake, files));
        Ok(in_files + self.lanes.iter_mut().map(|(intake, lane)| feed_lane(intake, lane)).sum::<usize>())
    }

    fn register(&mut self, poll: &mut PollSet) {
        if let Some((intake, files)) = &mut self.files {
            intake.register(poll);
            files.register(poll);
        }
        for (intake, lane) in &mut self.lanes {
            if lane.has_room() {
                intake.register(poll);
            }
            lane.register(poll);
        }
    }

    fn handle(&mut self, order: &Received) {
        self.files.iter_mut().for_each(|(_, files)| files.handle(order));
        self.lanes.iter_mut().for_each(|(_, lane)| lane.handle(order));
    }

    fn begin_drain(&mut self, drain: &Drain) {
        if let Some((intake, _)) = &mut self.files {
            intake.begin_drain(drain);
        }
        for (intake, lane) in &mut self.lanes {
            lane.begin_drain(drain, intake.begin_drain(drain));
        }
    }

    fn rest(&self) -> Rest {
        match &self.files {
            // A handler idles from its answer until the next line, so a nap would set its pace.
            _ if self.has_handlers => Rest::Spin,
            Some((intake, _)) if self.lanes.is_empty() => intake.rest(),
            _ => Rest::Nap,
        }
    }

    fn is_drained(&mut self) -> bool {
        let files_done = self.files.as_ref().is_none_or(|(intake, files)| intake.is_drained() || files.is_blocked());
        if let Some((_, files)) = self.files.as_mut().filter(|_| files_done) {
            files.finish();
        }
        // Every lane must get to wind down, so none is skipped.
        self.lanes.iter_mut().fold(files_done, |all, (intake, lane)| lane.is_drained(intake.is_drained()) & all)
    }
}
