//! Counters that outlive the pages of children, and how counters add up to the status.

use std::collections::{BTreeMap, HashMap, HashSet};

use ringlog_plan::Plan;
use ringlog_syslog::Outcome;
use serde::{Deserialize, Serialize};

use crate::status::Status;
use crate::{CounterKind, Page, rule_counts};

/// By kind, and by input or output.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Totals(#[serde(with = "crate::handover::pairs")] HashMap<(CounterKind, String), u64>);

impl Totals {
    pub fn add(&mut self, kind: CounterKind, name: &str, count: u64) {
        if count > 0 {
            let total = self.0.entry((kind, name.to_owned())).or_default();
            *total = total.saturating_add(count);
        }
    }

    pub fn get(&self, kind: CounterKind, name: &str) -> u64 {
        self.0.get(&(kind, name.to_owned())).copied().unwrap_or(0)
    }

    /// Takes over the counters of a page that is no longer in use. `handed_over` says that its process ended in order.
    pub fn absorb(&mut self, page: &Page, handed_over: bool) {
        for (key, count) in page.counts() {
            let kind = match key.0 {
                CounterKind::Connections | CounterKind::HeldBack => continue,
                CounterKind::InHand => CounterKind::OutputDropped,
                CounterKind::Early => {
                    self.settle_early(page, &key.1, handed_over);
                    continue;
                }
                CounterKind::Skipped => continue,
                other => other,
            };
            if kind == CounterKind::Unreleased {
                self.0.remove(key);
            }
            self.add(kind, &key.1, count);
        }
    }

    /// Sets an output's skipped records against those that were early before, and adds the page's own early ones.
    fn settle_early(&mut self, page: &Page, output: &str, handed_over: bool) {
        use CounterKind::*;
        let [early, skipped] = [Early, Skipped].map(|kind| self.0.remove(&(kind, output.to_owned())).unwrap_or(0));
        let skipped = skipped.saturating_add(page.counter(Skipped, output).get());
        self.add(Written, output, skipped.saturating_sub(early));
        let early = early.saturating_sub(skipped).saturating_add(page.counter(Early, output).get());
        // A kill also loses the list that a predecessor had handed over, so all of them will be delivered again.
        self.add(if handed_over { Early } else { Routed }, output, early);
    }

    /// Fills in what a new page takes over from its predecessor.
    pub fn prepare(&self, page: &Page) {
        for ((kind, name), _) in page.counts().filter(|((kind, _), _)| *kind == CounterKind::Unreleased) {
            page.counter(*kind, name).set(self.get(*kind, name));
        }
    }

    /// The lines that wait for each output's files.
    pub fn waiting_lines(&self) -> BTreeMap<String, u64> {
        let diverted = self.0.iter().filter(|((kind, _), _)| *kind == CounterKind::Diverted);
        let net = diverted.map(|((_, name), lines)| (name, lines.saturating_sub(self.get(CounterKind::Resumed, name))));
        net.filter(|(_, lines)| *lines > 0).map(|(name, lines)| (name.clone(), lines)).collect()
    }

    /// Forgets the counts of the rules that a new plan no longer has.
    pub fn retain_rules_of(&mut self, plan: &Plan) {
        let keys: HashSet<String> = rule_counts::keys(plan.filter_lists()).map(|(_, key)| key).collect();
        self.0.retain(|(kind, key), _| !matches!(kind, CounterKind::Rule(_)) || keys.contains(key));
    }

    pub fn fill_in(&self, status: &mut Status) {
        use CounterKind::*;
        status.damaged_files = self.get(DamagedFiles, "");
        status.senders_untracked = self.get(Untracked, "");
        status.held_back = self.get(HeldBack, "") > 0;
        for ((kind, key), &count) in &self.0 {
            let Rule(outcome) = kind else { continue };
            let rule = status.rules.entry(rule_counts::name_in(key).to_owned()).or_default();
            let total = match outcome {
                Outcome::Dropped => &mut rule.dropped,
                Outcome::Failed => &mut rule.failed,
                Outcome::Limited => &mut rule.limited,
            };
            *total = total.saturating_add(count);
        }
        for (name, input) in &mut status.inputs {
            [input.received, input.dropped, input.connections] =
                [Received, InputDropped, Connections].map(|kind| self.get(kind, name));
        }
        for (name, output) in &mut status.outputs {
            let sum = |kind| self.get(kind, name);
            let net = |more, less| sum(more).saturating_sub(sum(less));
            (output.routed, output.throttled, output.dead_letters) = (sum(Routed), sum(Throttled), sum(DeadLetters));
            output.dropped = sum(OutputDropped).saturating_add(output.throttled);
            // What is skipped and was never early in this run was delivered by an earlier one.
            output.written = sum(Written).saturating_add(net(Skipped, Early));
            output.queued = sum(InHand).saturating_add(net(Diverted, Resumed)).saturating_sub(net(Early, Skipped));
        }
    }
}
