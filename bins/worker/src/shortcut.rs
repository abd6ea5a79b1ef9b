//! Routing for an input whose outputs have only selectors, which needs no rule program.

use std::collections::BTreeMap;

use ringlog_child::Batcher;
use ringlog_queue::Position;
use ringlog_syslog::{Priority, Record, Selector};

pub struct Shortcut(Vec<Target>);

/// A batcher that takes the input.
struct Target {
    batcher: usize,
    /// The account and selector of each output behind it that does.
    outputs: Vec<(u16, Selector)>,
    /// By the index of a priority, the accounts that take it, once a message has had it.
    takers: Vec<Option<Box<[u16]>>>,
}

impl Shortcut {
    /// `places` has the batcher and the account of each output.
    pub fn new(outputs: &[(u16, Selector)], places: &[(usize, u16)]) -> Self {
        let mut by_batcher: BTreeMap<usize, Vec<_>> = BTreeMap::new();
        for &(output, selector) in outputs {
            let (batcher, account) = places[usize::from(output)];
            by_batcher.entry(batcher).or_default().push((account, selector));
        }
        Shortcut(
            by_batcher.into_iter().map(|(batcher, outputs)| Target { batcher, outputs, takers: Vec::new() }).collect(),
        )
    }

    #[inline(always)]
    pub fn route(&mut self, record: &Record, position: Position, batchers: &mut [Batcher]) {
        match &mut self.0[..] {
            // Without a loop, the parser's results go straight into the batch.
            [only] => only.route(record, position, batchers),
            targets => {
                for target in targets {
                    target.route(record, position, batchers);
                }
            }
        }
    }
}

impl Target {
    #[inline(always)]
    fn route(&mut self, record: &Record, position: Position, batchers: &mut [Batcher]) {
        let (batcher, priority) = (&mut batchers[self.batcher], record.priority());
        let accounts = match self.takers.get(usize::from(priority.index())) {
            Some(Some(accounts)) => accounts,
            _ => self.find_takers(priority),
        };
        match *accounts {
            [] => {}
            [only] => add(batcher, record, position, &[only]),
            _ => add(batcher, record, position, accounts),
        }
    }

    #[cold]
    fn find_takers(&mut self, priority: Priority) -> &[u16] {
        let index = usize::from(priority.index());
        self.takers.resize(self.takers.len().max(index + 1), None);
        let selects = |&(account, selector): &(u16, Selector)| selector.matches(priority).then_some(account);
        self.takers[index].insert(self.outputs.iter().filter_map(selects).collect())
    }
}

#[inline(always)]
fn add(batcher: &mut Batcher, record: &Record, position: Position, accounts: &[u16]) {
    batcher.add(
        record.envelope(),
        position,
        accounts,
        #[inline(always)]
        |batch| batch.push_routed(record, accounts),
    );
}
