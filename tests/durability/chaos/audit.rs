//! The checks after a round.
//!
//! For each output, the daemon's own `routed` must equal `written` + `queued` + `dropped`. The files must bear that
//! out: what an output has, plus what it has counted as dropped, is the same number for all of them. Any message beyond
//! that number must be counted by its input, or be at the very end of a series whose connection or socket was closed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Duration;

use super::{Chaos, INPUTS, rules, traces};
use crate::harness::{Sent, SequenceChecker, Status, wait_for};

/// Those that every variant has.
const OUTPUTS: [&str; 3] = ["safe", "small", "far"];
/// About the most that one process has in hand.
pub const BATCH: u64 = 2500;

/// The known limits of the guarantees that a round has run into. None excuses a loss.
#[derive(Default)]
pub struct LimitsMet {
    /// Or stopped with the state disk full. So the daemon started again with another config, and each of three workers may repeat a batch.
    pub killed_before_a_reload: bool,
    /// So a batch of waiting lines that was being written may be counted as dropped as well.
    pub damaged_while_resuming: bool,
    /// So messages that a killed worker had given to only some outputs may be counted as dropped by their input.
    pub damaged_before_a_worker: bool,
    /// Each stop logs the part of a line that a stream had sent by then.
    pub stops: u64,
    /// Each stop, upgrade and reload may end a record whose lines are being joined.
    pub drains: u64,
}

pub fn counted_outputs() -> impl Iterator<Item = &'static str> {
    OUTPUTS.into_iter().chain(rules::OUTPUTS).chain(traces::OUTPUTS).chain(["hosts", "store"])
}

pub fn drops(status: &Status) -> BTreeMap<&'static str, i64> {
    let of_input = |input| status.input(input, "dropped") + status.input(input, "kernel_dropped");
    let inputs = ("inputs", INPUTS.map(of_input).iter().sum());
    let outputs = counted_outputs().map(|output| (output, status.output(output, "dropped")));
    outputs.chain([inputs, ("joined", of_input("joined"))]).map(|(name, count)| (name, count as i64)).collect()
}

pub fn is_quiet(status: &Status) -> bool {
    let is_empty = |queue: &serde_json::Value| queue["ring_bytes"] == 0 && queue["spool_bytes"] == 0;
    status.json["state"] == "running"
        && status.json["queues"].as_array().unwrap().iter().all(is_empty)
        && status.json["outputs"].as_object().unwrap().values().all(|output| output["queued"] == 0)
}

/// The most messages that one output lacks and another has, just before messages that none has.
fn partly_delivered(missing: &[BTreeSet<u64>; 3]) -> usize {
    let is_nowhere = |number: &u64| missing.iter().all(|set| set.contains(number));
    let of_output = |own: &BTreeSet<u64>| {
        let before = |&gone: &u64| (0..gone).rev().take_while(|n| own.contains(n) && !is_nowhere(n)).count();
        own.iter().filter(|number| is_nowhere(number)).map(before).sum()
    };
    missing.iter().map(of_output).max().unwrap()
}

#[test]
fn only_messages_next_to_a_common_loss_count_as_partly_delivered() {
    let count = |missing: [&[u64]; 3]| partly_delivered(&missing.map(|set| set.iter().copied().collect()));
    assert_eq!(count([&[3, 4, 5, 6], &[5, 6], &[4, 5, 6]]), 2);
    assert_eq!(count([&[3, 5, 6, 7], &[5, 6], &[5, 6]]), 0);
    assert_eq!(count([&[3, 4], &[], &[]]), 0);
}

impl Chaos {
    /// Checks the round's counters, clears its files, and returns how many messages it had and how many drops.
    pub(super) fn check_round(&mut self, harms: bool) -> (u64, i64) {
        // A backlog may take long to deliver, but must not stand still.
        let written = |status: &Status| counted_outputs().map(|name| status.output(name, "written")).sum::<u64>();
        let mut status = self.daemon.status();
        while !is_quiet(&status) {
            status = self.daemon.wait_for_status("a delivery", |now| is_quiet(now) || written(now) != written(&status));
            std::thread::sleep(Duration::from_millis(50));
        }
        let mut last_complaint = String::new();
        let dropped = wait_for("the counters to balance", || {
            let complain = |complaint: String| {
                let is_news = complaint.split(':').next() != last_complaint.split(':').next();
                is_news.then(|| println!("{complaint}"));
                last_complaint = complaint;
            };
            self.audit(harms).map_err(complain).ok()
        });
        let others =
            [self.safe_file(), self.daemon.path("spare"), self.daemon.path("disk/small"), self.collector.path("far")];
        let ruled = rules::OUTPUTS.into_iter().chain(["stumps", "traces", "h/out"]).map(|name| self.daemon.path(name));
        let ruled = ruled.chain(self.daemon.files_in("hosts"));
        self.earlier_files.drain(..).chain(others).chain(ruled).for_each(|file| _ = fs::remove_file(file));
        self.clear_store();
        self.daemon.ctl(&["reopen"]).success();
        self.collector.ctl(&["reopen"]).success();
        (self.series.drain(..).chain(self.traces.drain(..)).map(|(sent, _)| sent.count).sum(), dropped)
    }

    /// Stops the daemon, which must by then have announced every drop that it has counted.
    pub(super) fn check_announcements(&mut self) {
        let counted = drops(&self.daemon.status());
        self.daemon.stop();
        assert_eq!(self.announced(), counted);
    }

    /// The drops that the latest daemon has logged.
    pub(super) fn announced(&self) -> BTreeMap<&'static str, i64> {
        let log = self.daemon.stderr();
        let sum = |starts: &[String]| {
            let rests = log[self.stderr_start..]
                .lines()
                .flat_map(|line| starts.iter().find_map(|start| line.strip_prefix(start)));
            rests.map(|rest| rest.split(' ').next().unwrap().parse::<i64>().unwrap()).sum()
        };
        let of_inputs =
            INPUTS.map(|name| ["dropped", "the kernel dropped"].map(|verb| format!("ringlogd: input {name}: {verb} ")));
        let outputs = counted_outputs().map(|name| (name, sum(&[format!("ringlogd: output {name}: dropped ")])));
        outputs
            .chain([
                ("inputs", sum(of_inputs.as_flattened())),
                ("joined", sum(&["ringlogd: input joined: dropped ".to_owned()])),
            ])
            .collect()
    }

    fn read(&self, output: &str) -> SequenceChecker {
        let mut checker = SequenceChecker::default();
        match output {
            "safe" => self.earlier_files.iter().chain([&self.safe_file()]).for_each(|file| checker.follow(file)),
            "small" => checker.follow(&self.daemon.path("disk/small")),
            "spare" => checker.follow(&self.daemon.path("spare")),
            _ => checker.follow(&self.collector.path("far")),
        }
        checker
    }

    /// Returns the drops of the round, or what does not add up yet.
    fn audit(&self, harms: bool) -> Result<i64, String> {
        let status = self.daemon.status();
        let connections = status.input("tcp", "connections") + status.input("joined", "connections");
        if !is_quiet(&status) || connections > 0 || !is_quiet(&self.collector.status()) {
            return Err(format!("still busy: {}", status.json));
        }
        let is_true = |name: &&str| status.balanced_counters(name).is_some() && status.state_of(name) == "ok";
        if let Some(output) = counted_outputs().chain(["spare", "own"]).find(|name| !is_true(name)) {
            return Err(format!("status of {output}: {}", status.json["outputs"][output]));
        }
        self.audit_metrics(&status)?;
        let counted = |name: &str| drops(&status)[name] + self.carried[name];
        let (sent, checkers) =
            (Vec::from_iter(self.series.iter().map(|(sent, _)| *sent)), OUTPUTS.map(|name| self.read(name)));
        let output_counts = checkers.each_ref().map(|checker| checker.counts(&sent));
        let routed = [0, 1, 2].map(|index| output_counts[index].delivered as i64 + counted(OUTPUTS[index]));
        let counters = format!("routed {routed:?}, counted {:?}; {output_counts:?}", OUTPUTS.map(counted));
        let missing = |sent: Sent| checkers.each_ref().map(|checker| BTreeSet::from_iter(checker.missing(sent)));
        let partly = sent.iter().map(|&sent| partly_delivered(&missing(sent)) as i64).sum::<i64>();
        let partly = if self.limits_met.damaged_before_a_worker { partly.min(counted("inputs")) } else { 0 };
        let counted_twice = -partly..=partly + BATCH as i64 * i64::from(self.limits_met.damaged_while_resuming);
        // A relay may have delivered what is then damaged before it has heard so.
        let relayed = -partly..=if harms { i64::MAX } else { 0 };
        if !counted_twice.contains(&(routed[1] - routed[0])) || !relayed.contains(&(routed[2] - routed[0])) {
            return Err(format!("the outputs disagree: {counters}"));
        }
        if !harms && let Some(name) = counted_outputs().find(|&name| name != "store" && counted(name) != 0) {
            return Err(format!("drops without a cause: {} of {name}; {counters}", counted(name)));
        }
        // Damage can cost the end of the line that a full disk tore.
        let is_whole =
            output_counts[1].damaged <= harms.into() && output_counts[0].damaged + output_counts[2].damaged == 0;
        let spare = self.read("spare").counts(&sent);
        let allowed_repeats = 3 * BATCH * u64::from(self.limits_met.killed_before_a_reload);
        let repeated = output_counts[0].repeated.max(output_counts[1].repeated).max(spare.repeated);
        if !is_whole
            || repeated > allowed_repeats
            || output_counts.iter().any(|counts| counts.reordered > 0)
            || spare.reordered + spare.damaged + spare.unexpected > 0
        {
            return Err(format!("torn, repeated or out of order: {counters}; spare {spare:?}"));
        }
        let uneven = if self.limits_met.damaged_before_a_worker { counted("inputs") } else { 0 };
        self.audit_rules(&sent, routed[0], uneven, rules::OUTPUTS.map(counted))?;
        self.audit_traces(["joined", "traces", "handlers"].map(counted), allowed_repeats)?;
        if self.daemon.lines("stumps").len() as u64 > self.limits_met.stops {
            return Err(format!("torn lines: {}", self.daemon.read("stumps")));
        }
        let in_hosts = self.audit_hosts(&sent, allowed_repeats)?;
        if (in_hosts + counted("hosts") - routed[0]).abs() > uneven {
            return Err(format!("the hosts' files disagree: {in_hosts} and {} dropped; {counters}", counted("hosts")));
        }
        let (stored, letters) = self.audit_store(&sent)?;
        let excess = stored.delivered as i64 + counted("store") - routed[0];
        if stored.repeated > allowed_repeats
            || stored.damaged + stored.unexpected > 0
            || if harms {
                excess < -uneven || letters > counted("store")
            } else {
                excess != 0 || letters != counted("store")
            }
        {
            return Err(format!(
                "the store disagrees: {letters} dead letters, {} dropped, {stored:?}; {counters}",
                counted("store")
            ));
        }
        let due: u64 = self
            .series
            .iter()
            .map(|&(sent, cut)| {
                let missing = missing(sent);
                let is_nowhere = |number: &u64| cut && missing.iter().all(|set| set.contains(number));
                sent.count - (0..sent.count).rev().take_while(is_nowhere).count() as u64
            })
            .sum();
        if routed[0] + counted("inputs") < due as i64 {
            return Err(format!(
                "lost before any output: {due} due, {} counted by inputs; {counters}",
                counted("inputs")
            ));
        }
        Ok(counted_outputs().chain(["inputs", "joined"]).map(counted).sum())
    }
}
