//! Whether an output takes a record, and the line that it makes of it.

use jiff::tz::TimeZone;
use ringlog_config::plan::{Output, Rule};
use ringlog_sys::watch::Watch;
use ringlog_syslog::{FilterChain, Formatter, Record, RepeatFilter, Verdict};

use crate::clock;

pub struct Renderer {
    filters: FilterChain,
    stopped_by: Vec<(Rule, FilterChain)>,
    repeats: Option<RepeatFilter>,
    formatter: Formatter,
    /// Every record is written as it is.
    plain: bool,
}

impl Renderer {
    pub fn new(output: &Output, zone: &TimeZone) -> Self {
        Renderer {
            filters: FilterChain::new(&output.rule.filters),
            stopped_by: output.stopped_by.iter().map(|rule| (rule.clone(), FilterChain::new(&rule.filters))).collect(),
            repeats: output.compress_repeats.map(RepeatFilter::new),
            formatter: (output.format.as_ref().map_or_else(Formatter::verbatim, |f| Formatter::new(f, zone.clone())))
                .keeping_newlines(output.to.keeps_newlines()),
            plain: output.rule.filters.is_empty() && output.stopped_by.is_empty() && output.compress_repeats.is_none(),
        }
    }

    /// Calls `write` for each line that is due, given a record that passed the output's `from` and `select`.
    #[inline(always)]
    pub fn render(&mut self, record: &Record, mut write: impl FnMut(&Record, &mut Formatter)) {
        if self.plain { write(record, &mut self.formatter) } else { self.filter(record, &mut write) }
    }

    fn filter(&mut self, record: &Record, write: &mut dyn FnMut(&Record, &mut Formatter)) {
        if self.stopped_by.iter_mut().any(|(rule, filters)| rule.stops(filters, record)) {
            return;
        }
        match (self.filters.apply(*record), &mut self.repeats) {
            ((Verdict::Drop, _), _) => {}
            ((_, record), None) => write(&record, &mut self.formatter),
            ((_, record), Some(repeats)) => drop(repeats.offer(&record, |record| write(record, &mut self.formatter))),
        }
    }

    pub fn compresses_repeats(&self) -> bool {
        self.repeats.is_some()
    }

    /// Calls `write` for a count of repeats that is due, or for any count if this is the end.
    pub fn flush_repeats(&mut self, at_end: bool, mut write: impl FnMut(&Record, &mut Formatter)) {
        if let Some(repeats) = &mut self.repeats {
            repeats
                .flush_due(if at_end { i64::MAX } else { clock::now() }, |record| write(record, &mut self.formatter));
        }
    }

    pub fn watch(&self, watch: &mut Watch) {
        if let Some(deadline) = self.repeats.as_ref().and_then(RepeatFilter::deadline) {
            watch.at_most(std::time::Duration::from_micros(deadline.saturating_sub(clock::now()).max(0) as u64));
        }
    }
}
