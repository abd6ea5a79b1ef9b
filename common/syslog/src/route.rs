//! What an output takes, as data.

use serde::{Deserialize, Serialize};

use crate::filter_spec::{Filter, Place};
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
    /// It is offered only what an `Emit` gives it.
    pub is_emitted: bool,
    /// How many of its first filters are not among those that the config lists.
    pub implied_filters: usize,
}

impl Route {
    pub fn to(output: impl Into<Route>) -> Self {
        output.into()
    }

    pub fn takes_input(&self, input: &str) -> bool {
        takes_input(&self.from, input)
    }

    /// The filters that the config lists.
    pub fn own_filters(&self) -> (Place<'_>, &[Filter]) {
        (Place::Output(&self.output), self.filters.get(self.implied_filters..).unwrap_or_default())
    }
}

fn takes_input(from: &Option<Vec<String>>, input: &str) -> bool {
    from.as_ref().is_none_or(|names| names.iter().any(|name| name == input))
}
