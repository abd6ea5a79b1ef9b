//! Takes the program's results to where they go: records to their outputs' batchers and to viewers, counts to the page.

use std::collections::HashMap;

use ringlog_child::{Batcher, ChildContext, Sink};
use ringlog_ipc::{Counter, CounterKind, Route};
use ringlog_queue::Position;
use ringlog_syslog::{Observer, Outcome, Program, Record};

use crate::tap::Taps;

/// Sets a message's further entries apart, so that a store takes none for a repeat. No small multiple of it is near zero.
const COPY_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

pub struct Dispatch {
    pub batchers: Vec<Batcher>,
    pub taps: Taps,
    /// For each of the program's outputs, its batcher and its account there.
    pub places: Vec<(usize, u16)>,
    /// For each of the program's rules that is counted, a counter for each outcome.
    counters: Vec<Option<[Counter; 3]>>,
    position: Position,
    /// For each batcher, the accounts of the entry that is being put together.
    accounts: Vec<Vec<u16>>,
    /// The batchers that have been given the current message.
    given: Vec<usize>,
    /// For each batcher, how many entries it has had of the current message. None for that of files, where a search
    /// needs the message's own serial number on each.
    pub copies: Vec<Option<u64>>,
}

impl Dispatch {
    /// Also returns the routes of all the sinks, in the config's order.
    pub fn new(sinks: Vec<(Box<dyn Sink>, Vec<Route>)>, order: &[String]) -> (Self, Vec<Route>) {
        let (mut batchers, mut by_name) = (Vec::new(), HashMap::new());
        for (batcher, (sink, routes)) in sinks.into_iter().enumerate() {
            batchers.push(Batcher::new(sink, routes.len()));
            let placed = routes.into_iter().zip(0..).map(|(route, account)| ((batcher, account), route));
            by_name.extend(placed.map(|placed| (placed.1.output.clone(), placed)));
        }
        let (places, routes) = order.iter().filter_map(|name| by_name.remove(name)).unzip();
        let (accounts, (taps, counters, position, given)) = (vec![Vec::new(); batchers.len()], Default::default());
        let copies = vec![None; batchers.len()];
        (Dispatch { batchers, taps, places, counters, position, accounts, given, copies }, routes)
    }

    pub fn count_rules_of(&mut self, program: &Program, child: &ChildContext) {
        let keys: HashMap<String, String> = child.assignment.counted_rules().collect();
        let counters =
            |key: &String| Outcome::ALL.map(|outcome| child.link.page.counter(CounterKind::Rule(outcome), key));
        self.counters = program.rule_names().iter().map(|name| keys.get(name).map(counters)).collect();
    }

    #[inline(always)]
    pub fn begin_message(&mut self, position: Position) {
        self.position = position;
    }

    /// Returns whether any output has taken it.
    #[inline(always)]
    pub fn end_message(&mut self) -> bool {
        let is_taken = !self.given.is_empty();
        while let Some(batcher) = self.given.pop() {
            self.batchers[batcher].end_message(self.position);
            self.copies[batcher] = self.copies[batcher].and(Some(0));
        }
        is_taken
    }

    #[inline(always)]
    fn add_entry(&mut self, batcher: usize, record: &Record) {
        let accounts = &mut self.accounts[batcher];
        let earlier = self.copies[batcher].as_mut().map_or(0, |count| std::mem::replace(count, *count + 1));
        let record = &record.with_serial(record.serial().wrapping_add(earlier.wrapping_mul(COPY_STEP)));
        self.batchers[batcher].add_one_of(
            record.envelope(),
            self.position,
            accounts,
            #[inline(always)]
            |batch| batch.push_routed(record, accounts),
        );
        accounts.clear();
    }
}

impl Observer for Dispatch {
    #[inline]
    fn emit(&mut self, record: &Record, outputs: &[u16]) {
        let earlier = self.given.len();
        for &output in outputs {
            let (batcher, account) = self.places[usize::from(output)];
            match self.accounts[batcher].last() {
                None => self.given.push(batcher),
                // The journal says how far an entry is written by its accounts, so those must rise.
                Some(&last) if last >= account => self.add_entry(batcher, record),
                Some(_) => {}
            }
            self.accounts[batcher].push(account);
        }
        for at in earlier..self.given.len() {
            self.add_entry(self.given[at], record);
        }
    }

    #[inline]
    fn acted(&mut self, rule: usize, outcome: Option<Outcome>, _: &Record) {
        if let Some(outcome) = outcome
            && let Some(counters) = &self.counters[rule]
        {
            counters[outcome as usize].add(1);
        }
    }

    #[inline]
    fn accepted(&mut self, record: &Record) {
        self.taps.copy(record);
    }
}
