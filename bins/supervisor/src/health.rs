//! How each output is doing. Its state ends with the process that reported it, and its last error with its config.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ringlog_ipc::OutputState;
use ringlog_ipc::status::{OutputStatus, Status};
use ringlog_plan::{Destination, Plan};

use crate::children::Children;

/// An output that has delivered none of the records that wait for it in this long is not `ok`, whatever it says.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Health {
    /// An output keeps its last error once it is well again.
    pub last_errors: HashMap<String, String>,
    /// For each output whose records wait: how many it had written when that last changed, and when that was.
    waiting_since: HashMap<String, (u64, Instant)>,
}

impl Health {
    pub fn forget_changed_outputs(&mut self, old: &Plan, new: &Plan) {
        self.last_errors.retain(|name, _| new.output(name).is_some_and(|output| old.outputs.contains(output)));
    }

    /// Called on every tick.
    pub fn note_progress(&mut self, status: &Status) {
        let mut earlier = std::mem::take(&mut self.waiting_since);
        for (name, output) in status.outputs.iter().filter(|(_, output)| output.queued > 0 && output.queued_bytes > 0) {
            let same = earlier.remove(name).filter(|(written, _)| *written == output.written);
            self.waiting_since.insert(name.clone(), same.unwrap_or((output.written, Instant::now())));
        }
    }

    /// Of several processes that write one output, the worst off speaks for it.
    pub fn fill_in(&self, children: &Children, status: &mut Status) {
        for (name, output) in &mut status.outputs {
            output.last_error = self.last_errors.get(name).cloned();
        }
        let is_stalled = |(name, output): &(&String, &mut OutputStatus)| {
            let since = self.waiting_since.get(*name).filter(|(written, _)| *written == output.written);
            since.is_some_and(|(_, since)| since.elapsed() >= STALL_TIMEOUT)
        };
        for slot in children.iter() {
            for name in &slot.assignment.process.outputs {
                let Some(output) = status.outputs.get_mut(name) else { continue };
                let reported = slot.process.as_ref().and_then(|process| process.output_states.get(name));
                output.state = output.state.max(reported.copied().unwrap_or_default());
                if slot.keeps_dying() {
                    let cause = slot.last_exit.as_deref().unwrap_or("it cannot be started");
                    output.state = output.state.max(OutputState::Unreachable);
                    output.last_error = Some(format!("its process {} keeps dying: {cause}", slot.id()));
                }
            }
        }
        for (_, output) in status.outputs.iter_mut().filter(is_stalled).filter(|(_, o)| o.state == OutputState::Ok) {
            output.state = OutputState::Unreachable;
            output.last_error = Some(format!("it has delivered nothing for over {} s", STALL_TIMEOUT.as_secs()));
        }
    }

    /// A warning for each output that has been failing in a process whose assignment began after `since`.
    pub fn failures_since(&self, children: &Children, plan: &Plan, since: Instant) -> Vec<String> {
        let processes = children.processes().filter(|process| process.started_at >= since);
        let failing = processes.flat_map(|new| &new.output_states);
        let warning = |(name, state): (&String, &OutputState)| {
            let fate = match (state, &plan.output(name)?.to) {
                (OutputState::Failing, _) => "are dropped",
                (OutputState::Unreachable, Destination::File(_)) => "wait",
                _ => return None,
            };
            Some(format!(
                "warning: output {name}: {}; its records {fate} until that is fixed",
                self.last_errors.get(name)?
            ))
        };
        failing.filter_map(warning).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}
