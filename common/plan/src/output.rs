//! Outputs: which records go to a destination, and in what form.

use std::time::Duration;

use jiff::tz::TimeZone;
use ringlog_syslog::{Format, Formatter, Route, Rule};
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

impl Output {
    pub fn formatter(&self, zone: &TimeZone) -> Formatter {
        let formatter = self.format.as_ref().map(|format| Formatter::new(format, zone.clone()));
        formatter.unwrap_or_else(Formatter::verbatim).keeping_newlines(self.to.keeps_newlines())
    }
}

impl From<&Output> for Route {
    fn from(output: &Output) -> Self {
        let Rule { from, select, filters } = output.rule.clone();
        Route { output: output.name.clone(), from, select, filters, stopped_by: output.stopped_by.clone() }
    }
}
