//! Which of a process's outputs each record of a frame is for.

use std::collections::HashMap;
use std::rc::Rc;

use ringlog_child::{ChildContext, Delivery, Link};
use ringlog_ipc::{Counter, CounterKind, Route};
use ringlog_plan::Output;
use ringlog_queue::Position;
use ringlog_syslog::{Record, Run};

use crate::unrouted::OldRecords;

/// Takes a record's position, a number that rises among the outputs of one record, the output, and the record.
type Visitor<'a> = dyn FnMut(Position, usize, usize, &Record) + 'a;

pub struct Demux {
    link: Rc<Link>,
    /// For each queue that the process takes, the output of each account. The last is for direct batches.
    outputs_of_accounts: Vec<Vec<Option<usize>>>,
    old_records: OldRecords,
    pub routed: Vec<Counter>,
}

impl Demux {
    pub fn new(child: &ChildContext, outputs: &[&Output], routes: Vec<Route>) -> Self {
        let indexes: HashMap<&String, usize> = outputs.iter().map(|output| &output.name).zip(0..).collect();
        let index = |name: &Option<String>| indexes.get(name.as_ref()?).copied();
        let of_queues = child.assignment.takes.iter().map(|queue| queue.accounts.iter().map(index).collect());
        Demux {
            link: child.link.clone(),
            outputs_of_accounts: of_queues.chain([(0..outputs.len()).map(Some).collect()]).collect(),
            old_records: OldRecords::new(child, routes),
            routed: outputs.iter().map(|output| child.link.page.counter(CounterKind::Routed, &output.name)).collect(),
        }
    }

    /// Calls `each`, a [`Visitor`], with every record and output that go together.
    /// `queue` is an index among the assignment's, or None for a direct batch.
    #[inline(always)]
    pub fn split(
        &mut self,
        queue: Option<usize>,
        delivery: &Delivery,
        mut each: impl FnMut(Position, usize, usize, &Record),
    ) {
        let queue = queue.unwrap_or(self.outputs_of_accounts.len() - 1);
        let mut named = 0;
        for (first, run) in delivery.runs() {
            let outputs = &self.outputs_of_accounts[queue];
            if !run.is_routed() || outputs.is_empty() {
                self.route(delivery, first, &run, &mut each);
                continue;
            }
            delivery.visit(first, run.routed_records(), |position, (record, accounts)| {
                for account in accounts.iter() {
                    named += 1;
                    if let Some(&Some(output)) = outputs.get(account) {
                        each(position, account, output, &record);
                    }
                }
            });
        }
        if !self.outputs_of_accounts[queue].is_empty() {
            delivery.check_outputs(named);
        }
    }

    #[cold]
    fn route(&mut self, delivery: &Delivery, first: u32, run: &Run, each: &mut Visitor) {
        delivery.visit(first, run.records(), |position, record| {
            self.link.beat();
            let mut next_rank = 0;
            self.old_records.route(&record, &mut |output, record| {
                let rank = output.max(next_rank);
                next_rank = rank + 1;
                self.routed[output].add(1);
                each(position, rank, output, record);
            });
        });
    }
}
