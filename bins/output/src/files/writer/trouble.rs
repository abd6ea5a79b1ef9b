//! Saying that a file cannot be written, and that it can again. An output is only as well as its worst file.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Writer;
use ringlog_child::Link;
use ringlog_ipc::OutputState;
use ringlog_sys::clock::Backoff;

/// Those of one output's files, by path.
pub struct Troubles {
    files: BTreeMap<Vec<u8>, Trouble>,
    /// How many of them are losing lines.
    dropping: usize,
    /// A path with fields can have thousands.
    complaints: Backoff,
}

struct Trouble {
    is_dropping: bool,
    lost: u64,
    was_announced: bool,
}

impl Default for Troubles {
    fn default() -> Self {
        let complaints = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        Troubles { files: BTreeMap::new(), dropping: 0, complaints }
    }
}

impl Troubles {
    pub fn has(&self, path: &[u8]) -> bool {
        self.files.contains_key(path)
    }

    /// Returns the lines that were lost, if the trouble had been announced.
    pub fn end(&mut self, link: &Link, output: &str, path: &[u8]) -> Option<u64> {
        let trouble = self.files.remove(path)?;
        self.dropping -= usize::from(trouble.is_dropping);
        link.set_output_state(output, self.state(), None);
        trouble.was_announced.then_some(trouble.lost)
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
    pub(super) fn note_trouble(&mut self, index: usize, reason: &str, lines_wait: bool, lost: u64) {
        let file = &self.slots[index].file;
        for name in &file.outputs {
            let output = &mut self.outputs[self.output_by_name[name]];
            let (earlier_state, troubles) = (output.troubles.state(), &mut output.troubles);
            let known = troubles.files.get(&file.path).map(|trouble| trouble.is_dropping);
            let new = Trouble { is_dropping: false, lost: 0, was_announced: false };
            let trouble = troubles.files.entry(file.path.clone()).or_insert(new);
            troubles.dropping = troubles.dropping + usize::from(!lines_wait) - usize::from(trouble.is_dropping);
            (trouble.is_dropping, trouble.lost) = (!lines_wait, trouble.lost + lost);
            let error = format!("cannot write {}: {reason}", String::from_utf8_lossy(&file.path));
            let is_news = known != Some(!lines_wait)
                && (known.is_none() && output.fixed_slot.is_some() || troubles.complaints.is_over());
            if is_news && *name == file.outputs[0] {
                let fate = if lines_wait { "wait" } else { "are dropped" };
                tracing::error!("output {name}: {error}; its lines {fate} until that is fixed");
                trouble.was_announced = true;
                if known.is_some() || output.fixed_slot.is_none() {
                    troubles.complaints.fail();
                }
            }
            if is_news || troubles.state() != earlier_state {
                self.link.set_output_state(name, troubles.state(), Some(error));
            }
        }
    }

    #[inline]
    pub(super) fn note_written(&mut self, index: usize) {
        let slot = &self.slots[index];
        if !self.outputs[slot.opener].troubles.has(&slot.file.path) {
            return;
        }
        for name in &slot.file.outputs {
            let troubles = &mut self.outputs[self.output_by_name[name]].troubles;
            if let Some(lost) = troubles.end(&self.link, name, &slot.file.path) {
                let path = String::from_utf8_lossy(&slot.file.path);
                let losses = if lost > 0 { format!("; {lost} lines were lost") } else { String::new() };
                tracing::warn!("output {name}: writing {path} again{losses}");
            }
        }
    }
}
