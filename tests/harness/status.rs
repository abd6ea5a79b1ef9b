//! The answer of `ringlogctl status --json`.

use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Status {
    pub json: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ProcessStatus {
    pub role: String,
    pub pool: String,
    /// None or 0 while it waits to be restarted.
    pid: Option<u32>,
    pub restarts: u64,
}

impl ProcessStatus {
    pub fn pid(&self) -> Option<u32> {
        self.pid.filter(|&pid| pid != 0)
    }
}

impl Status {
    pub fn processes(&self) -> Vec<ProcessStatus> {
        Vec::deserialize(&self.json["processes"]).unwrap()
    }

    /// `who` is a role, such as `output`, or a role and a pool, such as `reader.network`.
    pub fn processes_of(&self, who: &str) -> Vec<ProcessStatus> {
        let matches =
            |process: &ProcessStatus| who == process.role || who == format!("{}.{}", process.role, process.pool);
        self.processes().into_iter().filter(matches).collect()
    }

    pub fn restarts(&self, who: &str) -> u64 {
        self.processes_of(who).iter().map(|process| process.restarts).sum()
    }

    /// `received`, `dropped` or `kernel_dropped`.
    #[track_caller]
    pub fn input(&self, name: &str, counter: &str) -> u64 {
        self.counter("inputs", name, counter)
    }

    #[track_caller]
    pub fn state_of(&self, output: &str) -> &str {
        self.json["outputs"][output]["state"].as_str().unwrap()
    }

    /// An output's `written`, `queued` and `dropped`, if they add up to its `routed`.
    #[track_caller]
    pub fn balanced_counters(&self, output: &str) -> Option<[u64; 3]> {
        let parts = ["written", "queued", "dropped"].map(|counter| self.output(output, counter));
        (parts.iter().sum::<u64>() == self.output(output, "routed")).then_some(parts)
    }

    /// `routed`, `written`, `queued`, `dropped` or `queued_bytes`.
    #[track_caller]
    pub fn output(&self, name: &str, counter: &str) -> u64 {
        self.counter("outputs", name, counter)
    }

    #[track_caller]
    fn counter(&self, table: &str, name: &str, counter: &str) -> u64 {
        match self.json[table][name][counter].as_u64() {
            Some(value) => value,
            None => panic!("the status has no {table}.{name}.{counter}: {}", self.json),
        }
    }
}
