//! What a status says of the daemon's health, for `ringlogctl health` and for `/ready`.

use std::collections::BTreeSet;
use std::time::Duration;

use ringlog_plan::{Feeds, Plan, ProcessId};
use serde::{Deserialize, Serialize};

use crate::OutputState;
use crate::status::{DaemonState, ProcessStatus, Status};

/// A supervisor that takes longer over giving the status is stuck.
pub const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// A worker that has left a message in its queue for so many seconds is not taking any.
const MAX_WAIT_SECONDS: u64 = 10;

/// What must work for senders to be served: the network inputs, or all of them where there is none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receiving {
    inputs: BTreeSet<String>,
    readers: BTreeSet<String>,
    workers: BTreeSet<String>,
}

impl Receiving {
    pub fn of(plan: &Plan) -> Self {
        let has_network = plan.inputs.iter().any(|input| input.source.is_network());
        let inputs = plan.inputs.iter().filter(|input| input.source.is_network() || !has_network);
        let inputs: BTreeSet<String> = inputs.map(|input| input.name.clone()).collect();
        let readers = plan.processes.iter().filter(|process| process.inputs.iter().any(|name| inputs.contains(name)));
        let readers: BTreeSet<&ProcessId> = readers.map(|process| &process.id).collect();
        let queues = plan.queues.iter().filter(|it| it.feeds == Feeds::Parser && readers.contains(&it.producer));
        let workers = queues.map(|queue| queue.consumer.to_string()).collect();
        Receiving { inputs, readers: readers.iter().map(ToString::to_string).collect(), workers }
    }

    /// Why the daemon takes no messages. An output's trouble is no reason, as long as it holds nothing back.
    pub fn faults(&self, status: &Status) -> Vec<String> {
        self.stalls(status).into_iter().chain(input_errors(status, |name| self.inputs.contains(name))).collect()
    }

    /// Those faults that are not of one input.
    pub fn stalls(&self, status: &Status) -> Vec<String> {
        match status.state {
            DaemonState::Running | DaemonState::Reloading => {}
            DaemonState::Unresponsive => return vec!["the supervisor does not answer".to_owned()],
            state => return vec![format!("ringlogd is {}", state.name())],
        }
        let is_needed =
            |process: &ProcessStatus| [&self.readers, &self.workers].iter().any(|it| it.contains(&process.name()));
        let stalled = status.queues.iter().filter(|queue| self.readers.contains(&queue.producer)).filter_map(|queue| {
            let worker = queue.consumer.as_ref().filter(|consumer| self.workers.contains(*consumer))?;
            let seconds = queue.oldest_age_seconds.filter(|&age| age >= MAX_WAIT_SECONDS)?;
            Some(format!("messages have waited {seconds} s for {worker}"))
        });
        let held_back = status.held_back.then(|| "a full spool is holding back the inputs".to_owned());
        processes_down(status, is_needed).chain(held_back).chain(stalled).collect()
    }
}

/// A process that a reload is replacing has no pid either, but has not died.
pub fn processes_down(status: &Status, counts: impl Fn(&ProcessStatus) -> bool) -> impl Iterator<Item = String> {
    let down = status.processes.iter().filter(move |process| process.pid.is_none() && counts(process));
    down.filter_map(|process| Some(format!("{} is down: {}", process.name(), process.last_exit.as_ref()?)))
}

/// All that is not working as configured, short of a process that is down.
pub fn troubles(status: &Status) -> impl Iterator<Item = String> {
    let outputs = status.outputs.iter().filter(|(_, it)| it.state != OutputState::Ok).map(|(name, it)| {
        let why = it.last_error.as_ref().map(|error| format!(": {error}"));
        format!("output {name} is {}{}", it.state_name(), why.unwrap_or_default())
    });
    let refusal = status.reload_error.iter().map(|_| "the latest reload was refused".to_owned());
    input_errors(status, |_| true).chain(outputs).chain(refusal).chain(status.left_out.iter().cloned())
}

fn input_errors(status: &Status, counts: impl Fn(&str) -> bool) -> impl Iterator<Item = String> {
    let inputs = status.inputs.iter().filter(move |(name, _)| counts(name));
    inputs.filter_map(|(name, it)| Some(format!("input {name}: {}", it.error.as_ref()?)))
}
