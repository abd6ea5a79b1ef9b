//! Reports that a file cannot be written, and that it can again. An output has the state of its worst file.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use ringlog_child::Link;
use ringlog_ipc::OutputState;
use ringlog_sys::clock::Backoff;

use super::Writer;

/// Why a text was not written whole.
#[derive(Clone)]
pub struct Fault {
    pub reason: String,
    pub code: Option<i32>,
    /// Trying again would break a limit, or repeat lines.
    pub is_permanent: bool,
}

impl Fault {
    pub fn permanent(reason: impl ToString) -> Self {
        Fault { reason: reason.to_string(), code: None, is_permanent: true }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Fault { reason: error.to_string(), code: error.raw_os_error(), is_permanent: false }
    }
}

/// The failing files of one output, by path.
pub struct Failures {
    files: BTreeMap<Vec<u8>, Failure>,
    /// How many of them are losing lines.
    dropping: usize,
    /// A path with fields can have thousands.
    log_backoff: Backoff,
}

#[derive(Default)]
struct Failure {
    is_dropping: bool,
    lost: u64,
    was_announced: bool,
}

impl Default for Failures {
    fn default() -> Self {
        let log_backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        Failures { files: BTreeMap::new(), dropping: 0, log_backoff }
    }
}

impl Failures {
    /// Returns the lines that were lost, if the failure had been announced.
    pub fn end(&mut self, link: &Link, output: &str, path: &[u8]) -> Option<u64> {
        let failure = self.files.remove(path)?;
        self.dropping -= usize::from(failure.is_dropping);
        link.set_output_state(output, self.state(), None);
        failure.was_announced.then_some(failure.lost)
    }

    fn state(&self) -> OutputState {
        match (self.files.len(), self.dropping) {
            (0, _) => OutputState::Ok,
            (_, 0) => OutputState::Unreachable,
            _ => OutputState::Failing,
        }
    }
}

impl Writer {
    #[inline]
    pub(super) fn is_failing(&self, index: usize) -> bool {
        self.outputs[self.slots[index].opener].failures.files.contains_key(&self.slots[index].file.path)
    }

    pub(super) fn report_failure(&mut self, index: usize, reason: &str, lines_wait: bool, lost: u64) {
        let file = &self.slots[index].file;
        for name in &file.settings.outputs {
            let output = &mut self.outputs[self.output_by_name[name]];
            let (earlier_state, failures) = (output.failures.state(), &mut output.failures);
            let known = failures.files.get(&file.path).map(|failure| failure.is_dropping);
            let failure = failures.files.entry(file.path.clone()).or_default();
            failures.dropping = failures.dropping + usize::from(!lines_wait) - usize::from(failure.is_dropping);
            (failure.is_dropping, failure.lost) = (!lines_wait, failure.lost + lost);
            let error = format!("cannot write {}: {reason}", String::from_utf8_lossy(&file.path));
            let should_log = known != Some(!lines_wait)
                && (known.is_none() && output.fixed_slot.is_some() || failures.log_backoff.is_over());
            if should_log && *name == file.settings.outputs[0] {
                let outcome = if lines_wait { "wait" } else { "are dropped" };
                tracing::error!("output {name}: {error}; its lines {outcome} until that is fixed");
                failure.was_announced = true;
                if known.is_some() || output.fixed_slot.is_none() {
                    failures.log_backoff.fail();
                }
            }
            if should_log || failures.state() != earlier_state {
                self.link.set_output_state(name, failures.state(), Some(error));
            }
        }
    }

    #[inline]
    pub(super) fn report_recovery(&mut self, index: usize) {
        let slot = &self.slots[index];
        if !self.is_failing(index) {
            return;
        }
        for name in &slot.file.settings.outputs {
            let failures = &mut self.outputs[self.output_by_name[name]].failures;
            if let Some(lost) = failures.end(&self.link, name, &slot.file.path) {
                let path = String::from_utf8_lossy(&slot.file.path);
                let losses = if lost > 0 { format!("; {lost} lines were lost") } else { String::new() };
                tracing::warn!("output {name}: writing {path} again{losses}");
            }
        }
    }
}
