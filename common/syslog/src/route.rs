//! What an output takes, as data.

use serde::{Deserialize, Serialize};

use crate::filter::{Filter, FilterChain, Verdict};
use crate::record::Record;
use crate::selector::Selector;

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
        takes_input(&self.from, input)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub output: String,
    pub from: Option<Vec<String>>,
    pub select: Selector,
    pub filters: Vec<Filter>,
    pub stopped_by: Vec<Rule>,
}

impl Route {
    pub fn to(output: impl Into<Route>) -> Self {
        output.into()
    }

    pub fn takes_input(&self, input: &str) -> bool {
        takes_input(&self.from, input)
    }
}

fn takes_input(from: &Option<Vec<String>>, input: &str) -> bool {
    from.as_ref().is_none_or(|names| names.iter().any(|name| name == input))
}
