//! The lists of filters that inputs and outputs share, and the names by which single filters are counted.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::action::{Action, Filter};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// For every input, after its own.
    pub common: Vec<Filter>,
    /// What `Call` runs.
    pub lists: BTreeMap<String, Vec<Filter>>,
}

/// Where a list of filters stands in a config.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place<'a> {
    Input(&'a str),
    Common,
    List(&'a str),
    Output(&'a str),
}

/// What is counted of a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Outcome {
    Dropped,
    /// A text did not parse or convert, or a key or a list was not found.
    Failed,
    /// It left something out or undone for a limit.
    Limited,
}

impl Outcome {
    pub const ALL: [Self; 3] = [Self::Dropped, Self::Failed, Self::Limited];
}

impl Rules {
    pub fn all(&self) -> impl Iterator<Item = (Place<'_>, &[Filter])> {
        let lists = self.lists.iter().map(|(name, filters)| (Place::List(name), &filters[..]));
        [(Place::Common, &self.common[..])].into_iter().chain(lists)
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(name) => write!(f, "inputs.{name}"),
            Self::Common => write!(f, "filters"),
            Self::List(name) => write!(f, "rules.{name}"),
            Self::Output(name) => write!(f, "outputs.{name}"),
        }
    }
}

impl Place<'_> {
    /// Each filter here, at any depth, with its name: `inputs.local.2.1` is the first inside the input's second.
    pub fn named(self, filters: &[Filter]) -> Vec<(String, &Filter)> {
        fn add<'a>(outer: &dyn fmt::Display, filters: &'a [Filter], all: &mut Vec<(String, &'a Filter)>) {
            for (number, filter) in (1..).zip(filters) {
                let name = format!("{outer}.{number}");
                all.push((name.clone(), filter));
                add(&name, filter.then.filters(), all);
            }
        }
        let mut all = Vec::new();
        add(&self, filters, &mut all);
        all
    }
}

/// Each filter at any depth, with those inside one straight after it.
pub fn each_filter(filters: &[Filter]) -> impl Iterator<Item = &Filter> {
    let mut open = vec![filters.iter()];
    std::iter::from_fn(move || {
        loop {
            if let Some(filter) = open.last_mut()?.next() {
                open.push(filter.then.filters().iter());
                return Some(filter);
            }
            open.pop();
        }
    })
}

impl Action {
    /// Whether it can have an [`Outcome`].
    pub fn is_counted(&self) -> bool {
        use Action::*;
        let is_plain = matches!(self, Keep | Set(..) | SetFrom(..) | Facility(_) | Severity(_) | MarkUid | Remove(_));
        !is_plain && !matches!(self, Scrub(_) | Do(_) | First(_) | Fork(_) | Branches(_))
    }
}
