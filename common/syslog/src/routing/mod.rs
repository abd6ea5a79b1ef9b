//! Which outputs take a record, and in what form. It depends on the record alone, so a replay agrees.

mod index;

pub use index::Choice;
use index::RouteIndex;

use crate::filter::{FilterChain, Verdict};
use crate::record::Record;
use crate::route::{Route, Rule};

pub struct Router {
    index: RouteIndex,
    scratch: index::Scratch,
    /// None for an output that takes whatever it selects.
    filters: Vec<Option<Box<RouteFilters>>>,
    unchanged: Vec<u16>,
}

struct RouteFilters {
    stopped_by: Vec<(Rule, FilterChain)>,
    filters: FilterChain,
}

impl Router {
    pub fn new(routes: &[Route]) -> Self {
        let compile = |route: &Route| {
            let stopped_by = route.stopped_by.iter().map(|rule| (rule.clone(), FilterChain::new(&rule.filters)));
            let compiled = RouteFilters { stopped_by: stopped_by.collect(), filters: FilterChain::new(&route.filters) };
            (!compiled.filters.is_empty() || !compiled.stopped_by.is_empty()).then(|| Box::new(compiled))
        };
        let (scratch, unchanged) = Default::default();
        Router { index: RouteIndex::new(routes), scratch, filters: routes.iter().map(compile).collect(), unchanged }
    }

    pub fn has_filters(&self) -> bool {
        self.filters.iter().any(Option::is_some)
    }

    pub fn of_input(&self, input: &str) -> Choice {
        self.index.of_input(input)
    }

    /// The number of an output that is alone in taking an input, and tests nothing but its selector.
    pub fn sole_output(&self, choice: Choice) -> Option<u16> {
        match self.index.fixed(choice)? {
            &[(output, _)] if self.filters[usize::from(output)].is_none() => Some(output),
            _ => None,
        }
    }

    /// Calls `emit` with each form of the record and the numbers of the outputs that take it so, in their order.
    #[inline(always)]
    pub fn route(&mut self, choice: Choice, record: &Record, mut emit: impl FnMut(&Record, &[u16])) {
        let priority = record.priority();
        self.unchanged.clear();
        for &(output, select) in self.index.of_record(choice, record, &mut self.scratch) {
            match &mut self.filters[usize::from(output)] {
                _ if !select.matches(priority) => {}
                None => self.unchanged.push(output),
                Some(compiled) => compiled.apply(output, record, &mut self.unchanged, &mut emit),
            }
        }
        if !self.unchanged.is_empty() {
            emit(record, &self.unchanged);
        }
    }
}

impl Rule {
    /// Whether it keeps the record from later outputs. `filters` are its own, compiled.
    #[inline]
    pub fn stops(&self, filters: &mut FilterChain, record: &Record) -> bool {
        let taken = self.select.matches(record.priority()) && self.takes_input(record.envelope().input);
        taken && filters.apply(*record).0 == Verdict::Stop
    }
}

impl RouteFilters {
    fn apply(&mut self, output: u16, record: &Record, unchanged: &mut Vec<u16>, emit: &mut dyn FnMut(&Record, &[u16])) {
        if self.stopped_by.iter_mut().any(|(rule, filters)| rule.stops(filters, record)) {
            return;
        }
        match self.filters.apply(*record) {
            (Verdict::Drop, _) => {}
            (_, same) if same.is_original(record) => unchanged.push(output),
            (_, changed) => {
                if !unchanged.is_empty() {
                    emit(record, unchanged);
                    unchanged.clear();
                }
                emit(&changed, &[output]);
            }
        }
    }
}
