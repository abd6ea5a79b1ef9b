//! Which outputs may want a record.
//!
//! Where many outputs each ask for their own value of one field, as tenants' files do with the uid, the value is
//! looked up instead of tried on each. That only narrows the choice: those that are found still run their filters.

use std::collections::HashMap;

use crate::field::Field;
use crate::filter_spec::{Action, Condition, Filter};
use crate::record::Record;
use crate::route::Route;
use crate::selector::Selector;

/// With fewer outputs on a field, their filters are quicker than a look-up.
const MIN_INDEXED: usize = 4;

/// An output's number, and its selector.
pub type Target = (u16, Selector);

#[derive(Clone, Debug)]
pub struct RouteIndex {
    /// The first is for any input, and the rest for those that some output names.
    candidates: Vec<Candidates>,
    by_input: HashMap<String, Choice>,
}

/// Stands for the targets of one input.
#[derive(Clone, Copy, Debug)]
pub struct Choice(usize);

#[derive(Clone, Debug, Default)]
struct Candidates {
    /// In order, and with those for any input among them.
    unindexed: Vec<Target>,
    indexes: Vec<Index>,
}

type Index = (Field, HashMap<Vec<u8>, Vec<Target>>);

#[derive(Clone, Debug, Default)]
pub struct Scratch {
    value: Vec<u8>,
    /// Empty where the targets are the unindexed ones.
    found: Vec<Target>,
}

impl Default for RouteIndex {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl RouteIndex {
    pub fn new(routes: &[Route]) -> Self {
        let keys: Vec<_> = routes.iter().map(|route| route.filters.first().and_then(gate_key)).collect();
        let mut uses: HashMap<&Field, usize> = HashMap::new();
        keys.iter().flatten().for_each(|(field, _)| *uses.entry(field).or_default() += 1);
        let (mut candidates, mut by_input) = (vec![Candidates::default()], HashMap::new());
        for (output, route) in routes.iter().enumerate().filter(|(_, route)| !route.is_emitted) {
            let key = keys[output].as_ref().filter(|(field, _)| uses[field] >= MIN_INDEXED);
            let target = (output as u16, route.select);
            let Some(inputs) = &route.from else {
                candidates[0].add(target, key);
                candidates[1..].iter_mut().filter(|_| key.is_none()).for_each(|own| own.add(target, None));
                continue;
            };
            for input in inputs {
                let &mut Choice(own) = by_input.entry(input.clone()).or_insert_with(|| {
                    candidates.push(Candidates { unindexed: candidates[0].unindexed.clone(), indexes: Vec::new() });
                    Choice(candidates.len() - 1)
                });
                candidates[own].add(target, key);
            }
        }
        RouteIndex { candidates, by_input }
    }

    pub fn of_input(&self, input: &str) -> Choice {
        self.by_input.get(input).copied().unwrap_or(Choice(0))
    }

    /// The targets of an input, unless they depend on a record's fields.
    #[inline(always)]
    pub fn fixed(&self, Choice(own): Choice) -> Option<&[Target]> {
        let is_fixed = self.candidates[own].indexes.is_empty() && self.candidates[0].indexes.is_empty();
        is_fixed.then_some(&self.candidates[own].unindexed)
    }

    /// Finds the targets for a record, and returns how many there are.
    #[inline(always)]
    pub fn narrow(&self, choice: Choice, record: &Record, scratch: &mut Scratch) -> usize {
        scratch.found.clear();
        self.fixed(choice).map_or_else(|| self.look_up(choice.0, record, scratch), <[Target]>::len)
    }

    /// One of those, which are in the outputs' order.
    #[inline(always)]
    pub fn target<'s>(&'s self, Choice(own): Choice, scratch: &'s Scratch, at: usize) -> &'s Target {
        scratch.found.get(at).unwrap_or_else(|| &self.candidates[own].unindexed[at])
    }

    fn look_up(&self, own: usize, record: &Record, Scratch { value, found }: &mut Scratch) -> usize {
        let Candidates { unindexed, indexes } = &self.candidates[own];
        for (field, index) in indexes.iter().chain(self.candidates[0].indexes.iter().filter(|_| own > 0)) {
            found.extend(index.get(record.value(field, value)).into_iter().flatten());
        }
        if found.is_empty() {
            return unindexed.len();
        }
        found.extend(unindexed);
        found.sort_by_key(|(output, _)| *output);
        found.len()
    }
}

impl Candidates {
    fn add(&mut self, target: Target, key: Option<&Key>) {
        let add_once = |targets: &mut Vec<Target>| {
            targets.pop_if(|last| last.0 == target.0);
            targets.push(target);
        };
        let Some((field, values)) = key else { return add_once(&mut self.unindexed) };
        let at = self.indexes.iter().position(|(known, _)| known == *field).unwrap_or_else(|| {
            self.indexes.push(((*field).clone(), HashMap::new()));
            self.indexes.len() - 1
        });
        values.iter().for_each(|value| add_once(self.indexes[at].1.entry(value.clone().into_bytes()).or_default()));
    }
}

/// A field, and the only values of it with which a record can pass.
type Key<'a> = (&'a Field, Vec<String>);

/// An output's `when` is its first filter, which drops what does not match.
fn gate_key(filter: &Filter) -> Option<Key<'_>> {
    match (&filter.when, &filter.then) {
        (Some(Condition::Not(wanted)), Action::Drop) => key(wanted),
        _ => None,
    }
}

fn key(wanted: &Condition) -> Option<Key<'_>> {
    match wanted {
        Condition::Equals(field, value) => Some((field, vec![value.clone()])),
        Condition::OneOf(field, values) => Some((field, values.clone())),
        // The kernel's numbers have one spelling each.
        Condition::Between(field @ (Field::Uid | Field::Gid), low, high) if high.abs_diff(*low) < 256 => {
            Some((field, (*low..=*high).map(|number| number.to_string()).collect()))
        }
        Condition::All(parts) => {
            parts.iter().filter_map(key).min_by_key(|(field, _)| !matches!(field, Field::Uid | Field::Tenant))
        }
        Condition::Any(parts) => parts.iter().map(key).reduce(|all, part| {
            let ((field, mut values), (other, more)) = (all?, part?);
            values.extend(more);
            (field == other).then_some((field, values))
        })?,
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Credentials, Envelope, Message, ParseSettings, Parser};

    fn output(from: Option<&str>, when: Option<Condition>) -> Route {
        let gate = when.map(|wanted| Filter { when: Some(Condition::Not(Box::new(wanted))), then: Action::Drop });
        let from = from.map(|input| vec![input.to_owned()]);
        let (select, filters) = ("*.*".parse().unwrap(), Vec::from_iter(gate));
        Route {
            output: String::new(),
            from,
            select,
            filters,
            stopped_by: Vec::new(),
            is_emitted: false,
            implied_filters: 0,
        }
    }

    #[test]
    fn a_record_is_offered_to_its_own_tenants_outputs_and_not_to_a_thousand() {
        let by_uid = |uid: u32| output(Some("local"), Some(Condition::OneOf(Field::Uid, vec![uid.to_string()])));
        let by_tenant = |name: u32| output(None, Some(Condition::Equals(Field::Tenant, format!("t{name}"))));
        let outputs: Vec<_> =
            (0..1000).map(by_uid).chain([output(None, None)]).chain((0..1000).map(by_tenant)).collect();
        let index = RouteIndex::new(&outputs);
        let mut parser = Parser::new(&ParseSettings::default(), "here", jiff::tz::TimeZone::UTC).unwrap();
        for (input, expected) in [("local", &[700, 1000, 1006][..]), ("other", &[1000, 1006])] {
            let sender = Some(Credentials { uid: 700, ..Credentials::default() });
            let envelope = Envelope { input, sender, tenant: "t5", ..Envelope::default() };
            let record = parser.parse(&envelope, Message { bytes: b"text", truncated: false }, None);
            let (choice, mut scratch) = (index.of_input(input), Scratch::default());
            let found = 0..index.narrow(choice, &record, &mut scratch);
            assert_eq!(Vec::from_iter(found.map(|at| index.target(choice, &scratch, at).0)), expected);
        }
    }
}
