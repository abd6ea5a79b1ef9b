//! `rotate`: its client is answered once every process with a file to rotate has said how that went.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use nix::unistd::Pid;
use ringlog_plan::{Destination, Output, SignalAction};

use super::Answer;
use super::commands::Awaited;
use crate::Supervisor;
use crate::children::Slot;
use ringlog_ipc::ToChild;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(PartialEq)]
pub struct Rotating {
    serial: u64,
    /// The processes that have yet to confirm it, and their names.
    writers: BTreeMap<Pid, String>,
    /// The first of each output.
    failures: BTreeMap<String, String>,
}

impl Supervisor {
    pub(super) fn begin_rotation(&mut self) -> Result<Rotating> {
        let rotates = |output: &Output| matches!(&output.to, Destination::File(file) if file.rotate.is_some());
        if !self.plan.outputs.iter().any(rotates) {
            bail!("no output has `rotate`; after another program has rotated the files, use `reopen`");
        }
        self.act(SignalAction::Rotate);
        self.control.rotations += 1;
        let mut rotating =
            Rotating { serial: self.control.rotations, writers: BTreeMap::new(), failures: BTreeMap::new() };
        for slot in &self.slots {
            let Slot { assignment, process, .. } = slot;
            let mut written = assignment.process.outputs.iter().filter_map(|name| assignment.output(name));
            let Some(output) = written.find(|output| rotates(output)) else { continue };
            slot.order(&ToChild::Confirm(rotating.serial), &[]);
            match process {
                Some(process) => rotating.writers.insert(process.pid, slot.id().to_string()),
                None => rotating.failures.insert(output.name.clone(), format!("{} is not running", slot.id())),
            };
        }
        Ok(rotating)
    }

    /// None while it is under way.
    pub(super) fn rotation_outcome(&self, rotating: &Rotating, waited: Duration) -> Option<Answer<Vec<String>>> {
        let is_running = |pid| self.slots.iter().flat_map(|slot| &slot.process).any(|process| process.pid == pid);
        if waited < TIMEOUT && rotating.writers.keys().any(|&pid| is_running(pid)) {
            return None;
        }
        let failed = rotating.failures.iter().map(|(output, error)| format!("output {output}: {error}"));
        let silent = rotating.writers.values().map(|name| format!("{name} has not confirmed the rotation"));
        let errors: Vec<String> = failed.chain(silent).collect();
        Some(if errors.is_empty() { Ok(Vec::new()) } else { Err(errors.join("\n")) })
    }

    pub(crate) fn rotation_failed(&mut self, output: &str, error: &str) {
        for rotating in self.rotations_awaited() {
            rotating.failures.entry(output.to_owned()).or_insert_with(|| error.to_owned());
        }
    }

    pub(crate) fn rotation_confirmed(&mut self, slot: usize, serial: u64) {
        let Some(pid) = self.slots[slot].process.as_ref().map(|process| process.pid) else { return };
        for rotating in self.rotations_awaited().filter(|rotating| rotating.serial == serial) {
            rotating.writers.remove(&pid);
        }
    }

    fn rotations_awaited(&mut self) -> impl Iterator<Item = &mut Rotating> {
        self.control.clients.iter_mut().filter_map(|client| match &mut client.awaits {
            Awaited::Rotation(rotating) => Some(rotating),
            _ => None,
        })
    }
}
