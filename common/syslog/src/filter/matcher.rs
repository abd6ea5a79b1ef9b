//! A condition, compiled.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::net::IpAddr;

use memchr::memmem::Finder;
use regex::bytes::Regex;

use super::context::Context;
use super::convert::Number;
use super::evaluate::Evaluator;
use crate::field::Field;
use crate::filter_spec::{AddressRange, Condition, Relation};
use crate::record::Record;
use crate::scan::lower_case;
use crate::selector::Selector;
use crate::table::Tables;

/// Tests records against one condition.
#[derive(Clone, Debug)]
pub struct Matcher(RefCell<(Test, Context)>);

impl Matcher {
    pub fn new(condition: &Condition) -> Self {
        Self(RefCell::new((Test::new(condition, false, &Tables::default()), Context::default())))
    }

    pub fn matches(&self, record: &Record<'_>) -> bool {
        let (test, context) = &mut *self.0.borrow_mut();
        test.holds(record, context)
    }
}

#[derive(Clone, Debug)]
pub(super) enum Test {
    Text(Field, TextTest),
    /// Tests the field in lower case.
    LoweredText(Field, TextTest),
    PeerInRange(Field, AddressRange),
    Select(Selector),
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
    Exists(Field),
    Compare {
        fields: Box<[Field; 2]>,
        relation: Relation,
        ignores_case: bool,
    },
    Is(Box<Evaluator>),
}

#[derive(Clone, Debug)]
pub(super) enum TextTest {
    Equals(Vec<u8>),
    Prefix(Vec<u8>),
    Suffix(Vec<u8>),
    Contains(Box<Finder<'static>>),
    Regex(Regex),
    /// Sorted.
    OneOf(Vec<Vec<u8>>),
    InRange(AddressRange),
    Between(i64, i64),
    Number(Relation, f64),
}

impl Test {
    pub fn new(condition: &Condition, ignore_case: bool, tables: &Tables) -> Self {
        let bytes = |text: &String| if ignore_case { text.to_ascii_lowercase() } else { text.clone() }.into_bytes();
        let text = |field: &Field, test| if ignore_case { Self::LoweredText } else { Self::Text }(field.clone(), test);
        let each = |parts: &[Condition]| parts.iter().map(|part| Self::new(part, ignore_case, tables)).collect();
        let number =
            |field: &Field, relation, limit: &f64| Self::Text(field.clone(), TextTest::Number(relation, *limit));
        match condition {
            Condition::Equals(field, wanted) => text(field, TextTest::Equals(bytes(wanted))),
            Condition::Prefix(field, wanted) => text(field, TextTest::Prefix(bytes(wanted))),
            Condition::Suffix(field, wanted) => text(field, TextTest::Suffix(bytes(wanted))),
            Condition::Contains(field, wanted) => {
                text(field, TextTest::Contains(Box::new(Finder::new(&bytes(wanted)).into_owned())))
            }
            Condition::OneOf(field, choices) => {
                let mut choices: Vec<_> = choices.iter().map(bytes).collect();
                choices.sort();
                text(field, TextTest::OneOf(choices))
            }
            Condition::Regex(field, pattern) => Self::Text(field.clone(), TextTest::Regex(pattern.regex(ignore_case))),
            Condition::InRange(field @ (Field::Peer | Field::FromHostIp), range) => {
                Self::PeerInRange(field.clone(), *range)
            }
            Condition::InRange(field, range) => Self::Text(field.clone(), TextTest::InRange(*range)),
            Condition::Between(field, low, high) => Self::Text(field.clone(), TextTest::Between(*low, *high)),
            Condition::Select(selector) => Self::Select(*selector),
            Condition::IgnoreCase(inner) => Self::new(inner, true, tables),
            Condition::All(parts) => Self::All(each(parts)),
            Condition::Any(parts) => Self::Any(each(parts)),
            Condition::Not(inner) => Self::Not(Box::new(Self::new(inner, ignore_case, tables))),
            Condition::Exists(field) => Self::Exists(field.clone()),
            Condition::Less(field, limit) => number(field, Relation::Less, limit),
            Condition::AtMost(field, limit) => number(field, Relation::AtMost, limit),
            Condition::Greater(field, limit) => number(field, Relation::Greater, limit),
            Condition::AtLeast(field, limit) => number(field, Relation::AtLeast, limit),
            Condition::Compare(one, relation, other) => Self::Compare {
                fields: Box::new([one.clone(), other.clone()]),
                relation: *relation,
                ignores_case: ignore_case,
            },
            Condition::Is(expression) => Self::Is(Box::new(Evaluator::new(expression, tables))),
        }
    }

    pub fn holds(&mut self, record: &Record<'_>, context: &mut Context) -> bool {
        match self {
            Self::Text(field, test) => test.holds(record.value(field, &mut context.value)),
            Self::LoweredText(field, test) => {
                test.holds(lower_case(record.value(field, &mut context.value), &mut context.other))
            }
            Self::PeerInRange(field, range) => record.peer_as(field).is_some_and(|peer| range.contains(peer)),
            Self::Select(selector) => selector.matches(record.priority()),
            Self::All(parts) => parts.iter_mut().all(|part| part.holds(record, context)),
            Self::Any(parts) => parts.iter_mut().any(|part| part.holds(record, context)),
            Self::Not(inner) => !inner.holds(record, context),
            Self::Exists(field) => record.typed_value(field, &mut context.value).is_some(),
            Self::Compare { fields, relation, ignores_case } => {
                let one = record.typed_value(&fields[0], &mut context.value);
                let both = one.zip(record.typed_value(&fields[1], &mut context.other));
                both.is_some_and(|(one, other)| relation.holds(order(one.bytes, other.bytes, *ignores_case)))
            }
            Self::Is(expression) => expression.is_true(record, context),
        }
    }
}

fn order(one: &[u8], other: &[u8], ignores_case: bool) -> Ordering {
    match Number::read(one).zip(Number::read(other)) {
        Some((one, other)) => one.compare(other),
        None if ignores_case => one.iter().map(u8::to_ascii_lowercase).cmp(other.iter().map(u8::to_ascii_lowercase)),
        None => one.cmp(other),
    }
}

impl TextTest {
    #[inline]
    fn holds(&self, value: &[u8]) -> bool {
        match self {
            Self::Equals(wanted) => value == wanted,
            Self::Prefix(wanted) => value.starts_with(wanted),
            Self::Suffix(wanted) => value.ends_with(wanted),
            Self::Contains(finder) => finder.find(value).is_some(),
            Self::Regex(regex) => regex.is_match(value),
            Self::OneOf(choices) => choices.binary_search_by(|choice| choice.as_slice().cmp(value)).is_ok(),
            Self::InRange(range) => parsed::<IpAddr>(value).is_some_and(|address| range.contains(address)),
            Self::Between(low, high) => parsed::<i64>(value).is_some_and(|number| (*low..=*high).contains(&number)),
            Self::Number(relation, limit) => {
                Number::read(value).is_some_and(|number| relation.holds(number.compare(Number::Real(*limit))))
            }
        }
    }
}

fn parsed<T: std::str::FromStr>(value: &[u8]) -> Option<T> {
    str::from_utf8(value).ok()?.parse().ok()
}
