//! Outputs: which records go to a destination, and in what form.

use std::time::Duration;

use ringlog_syslog::{Filter, FilterChain, Format, Record, Selector, Verdict};
use serde::{Deserialize, Serialize};

use super::Destination;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub name: String,
    pub rule: Rule,
    /// The rules of earlier outputs that have a `Stop` filter. What one of them stops, this output does not get.
    pub stopped_by: Vec<Rule>,
    /// None passes each message's bytes on unchanged, as `ringlog-pipe` does.
    pub format: Option<Format>,
    pub compress_repeats: Option<Duration>,
    pub to: Destination,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// None takes every input.
    pub from: Option<Vec<String>>,
    pub select: Selector,
    /// An output's `when` comes first here, as a filter that drops what does not match.
    pub filters: Vec<Filter>,
}

impl Rule {
    /// Whether it keeps the record from later outputs. `filters` are its own, compiled.
    #[inline]
    pub fn stops(&self, filters: &mut FilterChain, record: &Record) -> bool {
        let taken = self.select.matches(record.priority()) && self.takes_input(record.envelope().input);
        taken && filters.apply(*record).0 == Verdict::Stop
    }

    pub fn takes_input(&self, input: &str) -> bool {
        self.from.as_ref().is_none_or(|names| names.iter().any(|name| name == input))
    }
}
