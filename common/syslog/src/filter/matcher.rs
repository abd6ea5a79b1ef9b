//! A condition, compiled.

use std::cell::RefCell;
use std::net::IpAddr;

use memchr::memmem::Finder;
use regex::bytes::Regex;

use crate::field::Field;
use crate::filter_spec::{AddressRange, Condition};
use crate::record::Record;
use crate::scan::lower_case;
use crate::selector::Selector;

/// Tests records against one condition.
#[derive(Clone, Debug)]
pub struct Matcher {
    test: Test,
    scratch: RefCell<Scratch>,
}

impl Matcher {
    pub fn new(condition: &Condition) -> Self {
        Self { test: Test::new(condition, false), scratch: RefCell::default() }
    }

    pub fn matches(&self, record: &Record<'_>) -> bool {
        self.test.holds(record, &mut self.scratch.borrow_mut())
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Scratch {
    value: Vec<u8>,
    lowered: Vec<u8>,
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
}

impl Test {
    pub fn new(condition: &Condition, ignore_case: bool) -> Self {
        let bytes = |text: &String| if ignore_case { text.to_ascii_lowercase() } else { text.clone() }.into_bytes();
        let text = |field: &Field, test| if ignore_case { Self::LoweredText } else { Self::Text }(field.clone(), test);
        let each = |parts: &[Condition]| parts.iter().map(|part| Self::new(part, ignore_case)).collect();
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
            Condition::IgnoreCase(inner) => Self::new(inner, true),
            Condition::All(parts) => Self::All(each(parts)),
            Condition::Any(parts) => Self::Any(each(parts)),
            Condition::Not(inner) => Self::Not(Box::new(Self::new(inner, ignore_case))),
        }
    }

    pub fn holds(&self, record: &Record<'_>, scratch: &mut Scratch) -> bool {
        match self {
            Self::Text(field, test) => test.holds(record.value(field, &mut scratch.value)),
            Self::LoweredText(field, test) => {
                test.holds(lower_case(record.value(field, &mut scratch.value), &mut scratch.lowered))
            }
            Self::PeerInRange(field, range) => record.peer_as(field).is_some_and(|peer| range.contains(peer)),
            Self::Select(selector) => selector.matches(record.priority()),
            Self::All(parts) => parts.iter().all(|part| part.holds(record, scratch)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(record, scratch)),
            Self::Not(inner) => !inner.holds(record, scratch),
        }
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
        }
    }
}

fn parsed<T: std::str::FromStr>(value: &[u8]) -> Option<T> {
    str::from_utf8(value).ok()?.parse().ok()
}
