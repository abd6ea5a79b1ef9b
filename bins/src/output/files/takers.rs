//! Which file outputs may want a record.
//!
//! Where many outputs each ask for their own value of one field, as tenants' files do with the uid, the value is
//! looked up instead of tried on each. That only narrows the choice: those that are found still run their filters.

use std::collections::HashMap;

use ringlog_config::plan::Output;
use ringlog_syslog::{Action, Condition, Field, Filter, Record, Selector};

/// With fewer outputs on a field, their filters are quicker than a look-up.
const MIN_INDEXED: usize = 4;

/// An output's place, and its selector.
pub type Taker = (usize, Selector);

#[derive(Default)]
pub struct Takers {
    /// For each input that some output names, and for any other.
    by_input: HashMap<String, Choice>,
    for_any_input: Choice,
}

#[derive(Default)]
struct Choice {
    /// In order, and with those for any input among them.
    unindexed: Vec<Taker>,
    indexes: Vec<Index>,
}

type Index = (Field, HashMap<Vec<u8>, Vec<Taker>>);

/// The takers of one input.
pub struct OfInput<'a> {
    unindexed: &'a [Taker],
    indexes: [&'a [Index]; 2],
}

#[derive(Default)]
pub struct Scratch {
    value: Vec<u8>,
    found: Vec<Taker>,
}

impl Takers {
    pub fn new(outputs: &[&Output]) -> Self {
        let keys: Vec<_> = outputs.iter().map(|output| output.rule.filters.first().and_then(gate_key)).collect();
        let mut uses: HashMap<&Field, usize> = HashMap::new();
        keys.iter().flatten().for_each(|(field, _)| *uses.entry(field).or_default() += 1);
        let mut takers = Takers::default();
        for (place, output) in outputs.iter().enumerate() {
            let key = keys[place].as_ref().filter(|(field, _)| uses[field] >= MIN_INDEXED);
            let (taker, Takers { by_input, for_any_input }) = ((place, output.rule.select), &mut takers);
            let Some(inputs) = &output.rule.from else {
                for_any_input.add(taker, key);
                by_input.values_mut().filter(|_| key.is_none()).for_each(|choice| choice.add(taker, None));
                continue;
            };
            for input in inputs {
                let so_far = || Choice { unindexed: for_any_input.unindexed.clone(), indexes: Vec::new() };
                by_input.entry(input.clone()).or_insert_with(so_far).add(taker, key);
            }
        }
        takers
    }

    pub fn of_input(&self, input: &str) -> OfInput<'_> {
        let shared = &self.for_any_input;
        match self.by_input.get(input) {
            Some(own) => OfInput { unindexed: &own.unindexed, indexes: [&own.indexes, &shared.indexes] },
            None => OfInput { unindexed: &shared.unindexed, indexes: [&[], &shared.indexes] },
        }
    }
}

impl Choice {
    fn add(&mut self, taker: Taker, key: Option<&Key>) {
        let add_once = |takers: &mut Vec<Taker>| {
            takers.pop_if(|last| last.0 == taker.0);
            takers.push(taker);
        };
        let Some((field, values)) = key else { return add_once(&mut self.unindexed) };
        let place = self.indexes.iter().position(|(known, _)| known == *field).unwrap_or_else(|| {
            self.indexes.push(((*field).clone(), HashMap::new()));
            self.indexes.len() - 1
        });
        values.iter().for_each(|value| add_once(self.indexes[place].1.entry(value.clone().into_bytes()).or_default()));
    }
}

impl OfInput<'_> {
    /// In the outputs' order, on which the journal relies.
    #[inline]
    pub fn of_record<'s>(&'s self, record: &Record, scratch: &'s mut Scratch) -> &'s [Taker] {
        if self.indexes.iter().all(|indexes| indexes.is_empty()) {
            self.unindexed
        } else {
            self.look_up(record, scratch)
        }
    }

    fn look_up<'s>(&'s self, record: &Record, Scratch { value, found }: &'s mut Scratch) -> &'s [Taker] {
        found.clear();
        for (field, index) in self.indexes.into_iter().flatten() {
            found.extend(index.get(record.value(field, value)).into_iter().flatten());
        }
        if found.is_empty() {
            return self.unindexed;
        }
        found.extend(self.unindexed);
        found.sort_by_key(|(place, _)| *place);
        found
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
    use ringlog_config::plan::{Destination, Rule};
    use ringlog_syslog::{Credentials, Envelope, Message, ParseSettings, Parser};

    use super::*;

    fn output(from: Option<&str>, when: Option<Condition>) -> Output {
        let gate = when.map(|wanted| Filter { when: Some(Condition::Not(Box::new(wanted))), then: Action::Drop });
        let from = from.map(|input| vec![input.to_owned()]);
        let rule = Rule { from, select: "*.*".parse().unwrap(), filters: Vec::from_iter(gate) };
        let to = Destination::Notify { users: None };
        Output { name: String::new(), rule, stopped_by: Vec::new(), format: None, compress_repeats: None, to }
    }

    #[test]
    fn a_record_is_offered_to_its_own_tenants_outputs_and_not_to_a_thousand() {
        let by_uid = |uid: u32| output(Some("local"), Some(Condition::OneOf(Field::Uid, vec![uid.to_string()])));
        let by_tenant = |name: u32| output(None, Some(Condition::Equals(Field::Tenant, format!("t{name}"))));
        let outputs: Vec<_> =
            (0..1000).map(by_uid).chain([output(None, None)]).chain((0..1000).map(by_tenant)).collect();
        let takers = Takers::new(&Vec::from_iter(&outputs));
        let mut parser = Parser::new(&ParseSettings::default(), "here", jiff::tz::TimeZone::UTC).unwrap();
        for (input, expected) in [("local", &[700, 1000, 1006][..]), ("other", &[1000, 1006])] {
            let sender = Some(Credentials { uid: 700, ..Credentials::default() });
            let envelope = Envelope { input, sender, tenant: "t5", ..Envelope::default() };
            let record = parser.parse(&envelope, Message { bytes: b"text", truncated: false }, None);
            let (of_input, mut scratch) = (takers.of_input(input), Scratch::default());
            assert_eq!(Vec::from_iter(of_input.of_record(&record, &mut scratch).iter().map(|taker| taker.0)), expected);
        }
    }
}
