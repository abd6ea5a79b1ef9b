//! `rotate`: its client is answered once every process with a file to rotate has said how that went.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use nix::unistd::Pid;
use ringlog_ipc::ToChild;
use ringlog_ipc::control::Answer;
use ringlog_plan::{Destination, Output, SignalAction};

use crate::daemon::Daemon;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(PartialEq)]
pub struct Rotation {
    serial: u64,
    /// The processes that have yet to confirm it, and their names.
    writers: BTreeMap<Pid, String>,
    /// The first of each output.
    failures: BTreeMap<String, String>,
}

impl Rotation {
    pub fn begin(daemon: &mut Daemon) -> Result<Self> {
        let rotates = |output: &Output| matches!(&output.to, Destination::File(file) if file.rotate.is_some());
        if !daemon.plan.outputs.iter().any(rotates) {
            bail!("no output has `rotate`; after another program has rotated the files, use `reopen`");
        }
        daemon.act(SignalAction::Rotate);
        let serial = ringlog_sys::process::random()?;
        let mut rotation = Rotation { serial, writers: BTreeMap::new(), failures: BTreeMap::new() };
        for slot in daemon.children.iter() {
            let mut written = slot.assignment.process.outputs.iter().filter_map(|name| slot.assignment.output(name));
            let Some(output) = written.find(|output| rotates(output)) else { continue };
            slot.send(&ToChild::Confirm(serial), &[]);
            match slot.pid() {
                Some(pid) => rotation.writers.insert(pid, slot.id().to_string()),
                None => rotation.failures.insert(output.name.clone(), format!("{} is not running", slot.id())),
            };
        }
        Ok(rotation)
    }

    /// None while it is under way.
    pub fn outcome(&self, daemon: &Daemon, waited: Duration) -> Option<Answer<Vec<String>>> {
        if waited < TIMEOUT && self.writers.keys().any(|&pid| daemon.children.index_of(pid).is_some()) {
            return None;
        }
        let failed = self.failures.iter().map(|(output, error)| format!("output {output}: {error}"));
        let silent = self.writers.values().map(|name| format!("{name} has not confirmed the rotation"));
        let errors: Vec<String> = failed.chain(silent).collect();
        Some(if errors.is_empty() { Ok(Vec::new()) } else { Err(errors.join("\n")) })
    }

    pub fn failed(&mut self, output: &str, error: &str) {
        self.failures.entry(output.to_owned()).or_insert_with(|| error.to_owned());
    }

    pub fn confirmed(&mut self, writer: Pid, serial: u64) {
        self.writers.retain(|pid, _| (*pid, self.serial) != (writer, serial));
    }
}
