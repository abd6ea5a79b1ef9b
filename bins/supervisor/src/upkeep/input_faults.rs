//! What is wrong with each input, for the status. A reader's word lasts only as long as its assignment.

use std::collections::HashMap;
use std::time::Instant;

use ringlog_plan::ProcessId;

use crate::Supervisor;
use ringlog_ipc::status::Status;
use ringlog_ipc::tail::Fault;

const MAX_BYTES: usize = 500;

/// By input and kind.
type Texts = HashMap<(String, Fault), String>;

/// By reader, with the start of its assignment.
#[derive(Default)]
pub struct InputFaults(HashMap<ProcessId, (Instant, Texts)>);

impl Supervisor {
    /// `input` must be one that the slot's process reads.
    pub(crate) fn note_input_fault(&mut self, slot: usize, input: &str, kind: Fault, text: Option<&str>) {
        let slot = &self.slots[slot];
        let Some(process) = &slot.process else { return };
        let fresh = || (process.started_at, HashMap::new());
        let known = self.lookout.input_faults.0.entry(slot.id().clone()).or_insert_with(fresh);
        if known.0 != process.started_at {
            *known = fresh();
        }
        let key = (input.to_owned(), kind);
        match text {
            Some(text) => {
                known.1.insert(key, text[..text.floor_char_boundary(MAX_BYTES)].replace(char::is_control, "?"))
            }
            None => known.1.remove(&key),
        };
    }

    pub(crate) fn add_input_faults(&self, status: &mut Status) {
        let said = self.slots.iter().filter_map(|slot| {
            let (since, faults) = self.lookout.input_faults.0.get(slot.id())?;
            (slot.process.as_ref()?.started_at == *since).then_some(faults)
        });
        let mut said: Vec<_> = said.flatten().collect();
        said.sort();
        let said = said.into_iter().map(|((input, _), text)| (input.as_str(), text.clone()));
        for (name, text) in self.sources.faults().chain(said) {
            if let Some(input) = status.inputs.get_mut(name) {
                input.error.get_or_insert(text);
            }
        }
    }
}
