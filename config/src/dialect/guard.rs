//! The records that reach one rule: a selector, and the conditions that a selector cannot express.
//!
//! Whatever depends on the priority alone ends up in a selector, where it costs one look-up.

use ringlog_syslog::{Condition, Expression, Facility, Field, Priority, Selector};

use crate::error::{Origin, Result};
use crate::written::{Destination, Output};

/// Bounds time and memory, since a block or a call repeats its conditions. It is counted in [`size`]s.
pub(super) const MAX_WORK: usize = 2_000_000;
pub(super) const ALWAYS: Condition = Condition::All(Vec::new());
const NEVER: Condition = Condition::Any(Vec::new());

/// How much of [`MAX_WORK`] a config has taken.
pub(super) struct Work {
    spent: usize,
    /// For a config that takes too much.
    hint: &'static str,
}

impl Work {
    pub fn new(hint: &'static str) -> Self {
        Work { spent: 0, hint }
    }

    pub fn spend(&mut self, work: usize, origin: &Origin) -> Result<()> {
        self.spent += work;
        if self.spent > MAX_WORK {
            let fault = format!("by this line, the rules unfold into more than {MAX_WORK} tests");
            return Err(origin.refuse(fault, self.hint));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Guard {
    pub select: Selector,
    /// All of them hold.
    terms: Vec<Condition>,
}

impl Guard {
    pub fn selecting(select: Selector) -> Self {
        Guard { select, terms: Vec::new() }
    }

    pub fn and(mut self, condition: &Condition) -> Self {
        self.add(with_selectors(condition.clone()));
        self
    }

    pub fn condition(&self) -> Condition {
        all([Condition::Select(self.select)].into_iter().chain(self.terms.iter().cloned()))
    }

    /// What it asks beside its selector.
    pub fn when(&self) -> Option<Condition> {
        Some(all(self.terms.iter().cloned())).filter(|when| *when != ALWAYS)
    }

    pub fn output(self, to: Destination) -> Output {
        Output { select: self.select, when: self.when(), ..Output::new(to) }
    }

    fn add(&mut self, condition: Condition) {
        match condition {
            Condition::Select(select) => self.select = self.select.intersection(&select),
            Condition::All(parts) => parts.into_iter().for_each(|part| self.add(part)),
            Condition::Any(parts) if parts.is_empty() => self.select = Selector::NONE,
            term => self.terms.push(term),
        }
    }
}

/// The same test, with a selector for whatever looks only at the priority.
pub(super) fn with_selectors(condition: Condition) -> Condition {
    match condition {
        Condition::Not(inner) => not(with_selectors(*inner)),
        Condition::All(parts) => all(parts.into_iter().map(with_selectors)),
        Condition::Any(parts) => any(parts.into_iter().map(with_selectors)),
        test => match as_selector(&test) {
            Some(Selector::ALL) => ALWAYS,
            Some(Selector::NONE) => NEVER,
            select => select.map_or(test, Condition::Select),
        },
    }
}

pub(super) fn not(condition: Condition) -> Condition {
    match condition {
        Condition::Not(inner) => *inner,
        Condition::Select(select) => Condition::Select(select_where(|priority| !select.matches(priority))),
        Condition::All(parts) if parts.is_empty() => NEVER,
        Condition::Any(parts) if parts.is_empty() => ALWAYS,
        Condition::Any(parts) if parts.iter().any(|part| matches!(part, Condition::Select(_))) => {
            let (selects, others): (Vec<_>, _) =
                parts.into_iter().partition(|part| matches!(part, Condition::Select(_)));
            all([not(any(selects)), not(any(others))])
        }
        other => Condition::Not(Box::new(other)),
    }
}

pub(super) fn all(parts: impl IntoIterator<Item = Condition>) -> Condition {
    let parts = parts.into_iter().flat_map(|part| if let Condition::All(inner) = part { inner } else { vec![part] });
    let parts = merge_selectors(parts, Selector::ALL, Selector::intersection);
    if parts.contains(&NEVER) { NEVER } else { joined(parts, Condition::All) }
}

pub(super) fn any(parts: impl IntoIterator<Item = Condition>) -> Condition {
    let parts = parts.into_iter().flat_map(|part| if let Condition::Any(inner) = part { inner } else { vec![part] });
    let parts = merge_selectors(parts, Selector::NONE, Selector::union);
    if parts.contains(&ALWAYS) { ALWAYS } else { joined(parts, Condition::Any) }
}

/// Puts one selector first, unless it is `neutral`.
fn merge_selectors(
    parts: impl Iterator<Item = Condition>,
    neutral: Selector,
    merge: fn(&Selector, &Selector) -> Selector,
) -> Vec<Condition> {
    let (mut merged, mut others) = (neutral, Vec::new());
    for part in parts {
        match part {
            Condition::Select(select) => merged = merge(&merged, &select),
            other => others.push(other),
        }
    }
    (merged != neutral).then_some(Condition::Select(merged)).into_iter().chain(others).collect()
}

fn joined(parts: Vec<Condition>, join: fn(Vec<Condition>) -> Condition) -> Condition {
    <[Condition; 1]>::try_from(parts).map_or_else(join, |[only]| only)
}

pub(super) fn one_of(field: Field, choices: Vec<String>) -> Condition {
    match <[String; 1]>::try_from(choices) {
        Ok([only]) => Condition::Equals(field, only),
        Err(choices) => Condition::OneOf(field, choices),
    }
}

/// Like `*.*`, it leaves marks out.
pub(super) fn select_where(wanted: impl Fn(Priority) -> bool) -> Selector {
    Selector::from_fn(wanted).intersection(&Selector::ALL)
}

/// The selector for a single test that looks only at the priority.
fn as_selector(condition: &Condition) -> Option<Selector> {
    let (field, holds): (_, &dyn Fn(&str) -> bool) = match condition {
        Condition::Select(select) => return Some(*select),
        Condition::Equals(field, wanted) => (field, &|text| text == *wanted),
        Condition::Prefix(field, start) => (field, &|text| text.starts_with(start.as_str())),
        Condition::Contains(field, part) => (field, &|text| text.contains(part.as_str())),
        Condition::OneOf(field, choices) => (field, &|text| choices.iter().any(|choice| choice == text)),
        Condition::Between(field, low, high) => {
            (field, &|text| text.parse().is_ok_and(|n| (*low..=*high).contains(&n)))
        }
        _ => return None,
    };
    priority_text(field, Priority::default())?;
    Some(select_where(|priority| priority_text(field, priority).is_some_and(|text| holds(&text))))
}

fn priority_text(field: &Field, priority: Priority) -> Option<String> {
    // The extra facilities share the code of `user`, but occur only in RON. With no number they are not listed.
    let number = |code: u8| if priority.facility < Facility::MARK { code.to_string() } else { String::new() };
    Some(match field {
        Field::Facility => priority.facility.to_string(),
        Field::Severity => priority.severity.to_string(),
        Field::PriText => priority.to_string(),
        Field::SeverityCode => priority.severity.code().to_string(),
        Field::FacilityCode => number(priority.facility.code()),
        Field::Pri => number(priority.code()),
        _ => return None,
    })
}

/// Roughly in proportion to its memory.
pub(super) fn size(condition: &Condition) -> usize {
    use Condition::*;
    1 + match condition {
        All(parts) | Any(parts) => parts.iter().map(size).sum(),
        Not(inner) | IgnoreCase(inner) => size(inner),
        Equals(_, text) | Prefix(_, text) | Suffix(_, text) | Contains(_, text) => text.len() / 64,
        OneOf(_, choices) => choices.iter().map(|text| 1 + text.len() / 64).sum(),
        Is(expression) => expression_size(expression),
        _ => 0,
    }
}

pub(super) fn expression_size(expression: &Expression) -> usize {
    1 + match expression {
        Expression::Text(text) => text.len() / 64,
        Expression::Template(template) => template.to_string().len() / 8,
        Expression::Test(condition) => size(condition),
        Expression::Apply(_, values) => values.iter().map(expression_size).sum(),
        Expression::Number(_) | Expression::Field(_) => 0,
    }
}
