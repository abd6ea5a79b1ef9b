//! Outputs: which records go to a destination, and in what form.

use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;
use ringlog_syslog::{Field, Filter, Format, Formatter, Place, Route, Rule};
use serde::{Deserialize, Serialize};

use super::{Destination, FileTarget, WhenFull};

/// By default, an output's dead letters are in `state_dir`, under its name and this.
pub const DEAD_LETTERS_EXTENSION: &str = ".dead-letters";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub name: String,
    pub rule: Rule,
    /// The rules of earlier outputs that have a `Stop` filter. What one of them stops, this output does not get.
    pub stopped_by: Vec<Rule>,
    /// It is offered only what an `Emit` gives it.
    pub is_emitted: bool,
    /// How many of its first filters the config does not list: its `when`, and what keeps handlers from their own errors.
    pub implied_filters: usize,
    /// None passes each message's bytes on unchanged, as `ringlog-pipe` does.
    pub format: Option<Format>,
    pub throttle: Option<Throttle>,
    pub compress_repeats: Option<Duration>,
    pub to: Destination,
    /// For a destination that can refuse records.
    pub dead_letters: Option<DeadLetterFiles>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeadLetterFiles {
    /// What the path of each of them starts with.
    pub base: PathBuf,
    pub max_size: u64,
    pub when_full: WhenFull,
}

/// An output takes one record in `every`, and of those at most `burst` in each `interval`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Throttle {
    pub every: u32,
    /// The count towards `every` starts again after this long.
    pub within: Option<Duration>,
    pub burst: u32,
    pub interval: Option<Duration>,
}

impl Output {
    /// The filters that the config lists.
    pub fn own_filters(&self) -> (Place<'_>, &[Filter]) {
        (Place::Output(&self.name), self.rule.filters.get(self.implied_filters..).unwrap_or_default())
    }

    pub fn file(&self) -> Option<&FileTarget> {
        if let Destination::File(target) = &self.to { Some(target) } else { None }
    }

    /// Whether its records need their ids.
    pub fn uses_ids(&self) -> bool {
        let is_in_format = matches!(&self.format, Some(Format::Template(template)) if template.has_field(&Field::Id));
        is_in_format || self.dead_letters.is_some() || self.file().is_some_and(|file| file.path.has_field(&Field::Id))
    }

    pub fn formatter(&self, zone: &TimeZone) -> Formatter {
        let formatter = self.format.as_ref().map(|format| Formatter::new(format, zone.clone()));
        formatter.unwrap_or_else(Formatter::verbatim).keeping_newlines(self.to.keeps_newlines())
    }
}

impl From<&Output> for Route {
    fn from(output: &Output) -> Self {
        let Rule { from, select, filters } = output.rule.clone();
        let (stopped_by, &Output { is_emitted, implied_filters, .. }) = (output.stopped_by.clone(), output);
        Route { output: output.name.clone(), from, select, filters, stopped_by, is_emitted, implied_filters }
    }
}
