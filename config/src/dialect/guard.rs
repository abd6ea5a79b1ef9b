//! The records that reach one rule: a selector, and the conditions that a selector cannot express.
//!
//! Whatever depends on the priority alone ends up in the selector, where it costs one look-up, and a test whose
//! outcome is already known is left out, so that the result stays readable.

use ringlog_syslog::{Condition, Facility, Field, Priority, Selector};

use crate::written::{Destination, Output};

/// Bounds time and memory, since one condition can bear on every later rule. It is counted in [`size`]s.
pub(super) const MAX_WORK: usize = 2_000_000;
const ALWAYS: Condition = Condition::All(Vec::new());
const NEVER: Condition = Condition::Any(Vec::new());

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

    pub fn and(&self, condition: &Condition) -> Self {
        let mut narrowed = self.clone();
        narrowed.add(self.reduce(condition));
        narrowed
    }

    /// Without the records that one of `stops` has taken away.
    pub fn unless(&self, stops: &[Condition]) -> Self {
        let mut narrowed = self.clone();
        narrowed.add(not(any(stops.iter().map(|stop| self.reduce(stop)))));
        narrowed
    }

    pub fn condition(&self) -> Condition {
        all([Condition::Select(self.select)].into_iter().chain(self.terms.iter().cloned()))
    }

    pub fn output(self, to: Destination) -> Output {
        Output { select: self.select, when: Some(all(self.terms)).filter(|when| *when != ALWAYS), ..Output::new(to) }
    }

    pub fn term_count(&self) -> usize {
        self.terms.len()
    }

    fn add(&mut self, condition: Condition) {
        match condition {
            Condition::Select(select) => self.select = self.select.intersection(&select),
            Condition::All(parts) => parts.into_iter().for_each(|part| self.add(part)),
            Condition::Any(parts) if parts.is_empty() => self.select = Selector::NONE,
            term => {
                self.terms.retain(|known| !matches!(known, Condition::Not(other) if excludes(&term, other)));
                self.terms.push(term);
            }
        }
    }

    /// What is left of `condition` for a record that passes this guard.
    fn reduce(&self, condition: &Condition) -> Condition {
        if self.terms.contains(condition) {
            return ALWAYS;
        }
        if self.terms.iter().any(|term| excludes(term, condition)) {
            return NEVER;
        }
        match (condition, as_selector(condition)) {
            (_, Some(select)) if select.intersection(&self.select) == self.select => ALWAYS,
            (_, Some(select)) if select.intersection(&self.select).is_empty() => NEVER,
            (_, Some(select)) => Condition::Select(select),
            (Condition::Not(inner), _) => not(self.reduce(inner)),
            (Condition::All(parts), _) => all(parts.iter().map(|part| self.reduce(part))),
            (Condition::Any(parts), _) => any(parts.iter().map(|part| self.reduce(part))),
            (leaf, _) => leaf.clone(),
        }
    }
}

/// Whether `other` cannot hold where `known` does.
fn excludes(known: &Condition, other: &Condition) -> bool {
    use Condition::{Equals, Not, Prefix};
    match (known, other) {
        (Not(inner), _) => **inner == *other,
        (Equals(field, one), Equals(same, two)) => field == same && one != two,
        (Equals(field, whole), Prefix(same, start)) | (Prefix(field, start), Equals(same, whole)) => {
            field == same && !whole.starts_with(start)
        }
        (Prefix(field, one), Prefix(same, two)) => field == same && !one.starts_with(two) && !two.starts_with(one),
        _ => false,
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
        _ => 0,
    }
}
