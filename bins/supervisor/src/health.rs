//! How each output is doing. Its state ends with the process that reported it, and its last error with its config.

use std::time::{Duration, Instant};

use ringlog_plan::Destination;

use super::Supervisor;
use ringlog_ipc::OutputState;
use ringlog_ipc::status::{OutputStatus, Status};

/// An output that has delivered none of the records that wait for it in this long is not `ok`, whatever it says.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);

impl Supervisor {
    /// Called on every tick.
    pub(super) fn note_progress(&mut self, status: &Status) {
        let mut earlier = std::mem::take(&mut self.ledger.waiting_since);
        for (name, output) in status.outputs.iter().filter(|(_, output)| output.queued > 0 && output.queued_bytes > 0) {
            let same = earlier.remove(name).filter(|(written, _)| *written == output.written);
            self.ledger.waiting_since.insert(name.clone(), same.unwrap_or((output.written, Instant::now())));
        }
    }

    /// Takes note of an error, and of the state if there is one, for an output that the slot's process writes.
    pub(super) fn note_health(&mut self, slot: usize, name: String, state: Option<OutputState>, error: Option<String>) {
        let slot = &mut self.slots[slot];
        let own = slot.assignment.output(&name).filter(|_| slot.assignment.process.outputs.contains(&name));
        // It may be draining under an earlier config.
        let is_current = own.is_some_and(|own| self.plan.outputs.contains(own));
        let Some(process) = slot.process.as_mut().filter(|_| is_current) else { return };
        process.output_states.extend(state.map(|state| (name.clone(), state)));
        self.ledger.last_errors.extend(error.map(|error| (name, error)));
    }

    /// Of several processes that write one output, the worst off speaks for it.
    pub(super) fn add_health(&self, status: &mut Status) {
        for (name, output) in &mut status.outputs {
            output.last_error = self.ledger.last_errors.get(name).cloned();
        }
        let is_stalled = |(name, output): &(&String, &mut OutputStatus)| {
            let since = self.ledger.waiting_since.get(*name).filter(|(written, _)| *written == output.written);
            since.is_some_and(|(_, since)| since.elapsed() >= STALL_TIMEOUT)
        };
        for slot in &self.slots {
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
    pub(super) fn failures_since(&self, since: Instant) -> Vec<String> {
        let processes = self.slots.iter().flat_map(|slot| &slot.process).filter(|process| process.started_at >= since);
        let failing = processes.flat_map(|new| &new.output_states);
        let warning = |(name, state): (&String, &OutputState)| {
            let fate = match (state, &self.plan.output(name)?.to) {
                (OutputState::Failing, _) => "are dropped",
                (OutputState::Unreachable, Destination::File(_)) => "wait",
                _ => return None,
            };
            Some(format!(
                "warning: output {name}: {}; its records {fate} until that is fixed",
                self.ledger.last_errors.get(name)?
            ))
        };
        failing.filter_map(warning).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}
