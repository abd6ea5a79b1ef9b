//! Routes the records that release 0.1 queued, which have passed their input's filters but not their outputs'.

use std::collections::HashMap;
use std::rc::Rc;

use jiff::tz::TimeZone;
use ringlog_child::ChildContext;
use ringlog_ipc::{Assignment, Route};
use ringlog_plan::Rule;
use ringlog_syslog::{Entry, Observer, Program, Record, Tables};

pub struct OldRecords {
    assignment: Rc<Assignment>,
    zone: TimeZone,
    routes: Vec<Route>,
    /// Built for the first such record. For each of its outputs, the index among `routes` if it is one of them.
    program: Option<(Program, Vec<Option<usize>>)>,
    entries: HashMap<String, Entry>,
}

struct Takers<'a> {
    indexes: &'a [Option<usize>],
    each: &'a mut dyn FnMut(usize, &Record),
}

impl OldRecords {
    pub fn new(child: &ChildContext, routes: Vec<Route>) -> Self {
        let (assignment, zone) = (child.assignment.clone(), child.zone.clone());
        OldRecords { assignment, zone, routes, program: None, entries: HashMap::new() }
    }

    /// Calls `each` with the index of each route that takes the record, and the form in which it does.
    pub fn route(&mut self, record: &Record, each: &mut dyn FnMut(usize, &Record)) {
        let (program, indexes) = self.program.get_or_insert_with(|| {
            let (routes, indexes) = with_stoppers(&self.routes);
            (Program::new(&self.assignment.rules, routes, Tables::default(), self.zone.clone()), indexes)
        });
        let input = record.envelope().input;
        let entry = self.entries.entry(input.to_owned()).or_insert_with(|| program.add_input(input, &[], 0));
        program.run(*entry, record, 0, &mut Takers { indexes, each });
    }
}

/// Puts before each route those of other processes that can stop a record for it.
fn with_stoppers(routes: &[Route]) -> (Vec<Route>, Vec<Option<usize>>) {
    let (mut all, mut known) = (Vec::new(), Vec::<&Rule>::new());
    for (index, route) in routes.iter().enumerate() {
        for rule in &route.stopped_by {
            if !known.contains(&rule) {
                known.push(rule);
                let (Rule { from, select, filters }, (output, stopped_by)) = (rule.clone(), Default::default());
                all.push((
                    Route { output, from, select, filters, stopped_by, is_emitted: false, implied_filters: 0 },
                    None,
                ));
            }
        }
        all.push((route.clone(), Some(index)));
    }
    all.into_iter().unzip()
}

impl Observer for Takers<'_> {
    fn emit(&mut self, record: &Record, outputs: &[u16]) {
        let own = outputs.iter().filter_map(|&output| self.indexes[usize::from(output)]);
        own.for_each(|index| (self.each)(index, record));
    }
}
