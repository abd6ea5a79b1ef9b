//! The tests that a filter can make of a record.

use std::cmp::Ordering;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::expression::Expression;
use crate::field::Field;
use crate::pattern::Pattern;
use crate::priority::{Facility, Severity};
use crate::selector::Selector;
use crate::setting::{SettingError, format_as, refusal, serde_as_text, serde_checked};

/// How deep conditions may nest.
pub const MAX_CONDITION_DEPTH: usize = 24;

/// A test of one record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Condition {
    Equals(Field, String),
    Prefix(Field, String),
    Suffix(Field, String),
    Contains(Field, String),
    Regex(Field, Pattern),
    OneOf(Field, Vec<String>),
    /// Makes every text test inside it ignore ASCII letter case.
    IgnoreCase(Box<Condition>),
    InRange(Field, AddressRange),
    /// The field is a whole number between these two, both included.
    Between(Field, i64, i64),
    Select(Selector),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    /// The record has this named field, or else this field is not empty.
    Exists(Field),
    /// The field is a number, and stands so to this one.
    Less(Field, f64),
    AtMost(Field, f64),
    Greater(Field, f64),
    AtLeast(Field, f64),
    /// Both fields exist and stand so to each other: as numbers if both are, or else as text.
    Compare(Field, Relation, Field),
    Is(Expression),
}

impl Condition {
    /// Checks what the types cannot. Code that builds a condition without deserialising it calls this.
    pub fn check(&self) -> Result<(), SettingError> {
        self.check_within(MAX_CONDITION_DEPTH)
    }

    /// The tests in it that hold no other.
    pub fn tests(&self) -> Vec<&Self> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::tests).collect(),
            Self::Not(inner) | Self::IgnoreCase(inner) => inner.tests(),
            _ => vec![self],
        }
    }

    /// The field that a single test looks at, or the first of its two.
    pub fn field(&self) -> Option<&Field> {
        use Condition::*;
        match self {
            Equals(field, _) | Prefix(field, _) | Suffix(field, _) | Contains(field, _) | OneOf(field, _) => {
                Some(field)
            }
            Regex(field, _) | InRange(field, _) | Between(field, ..) | Exists(field) | Compare(field, ..) => {
                Some(field)
            }
            Less(field, _) | AtMost(field, _) | Greater(field, _) | AtLeast(field, _) => Some(field),
            All(_) | Any(_) | Not(_) | IgnoreCase(_) | Select(_) | Is(_) => None,
        }
    }

    /// The texts with which a single test compares the whole of a field.
    pub fn wanted_values(&self) -> Option<(&Field, &[String])> {
        match self {
            Self::Equals(field, text) => Some((field, std::slice::from_ref(text))),
            Self::OneOf(field, texts) => Some((field, texts)),
            _ => None,
        }
    }

    /// A record has one name for its severity and one for its facility, so an alias is replaced with that.
    fn resolve_aliases(mut self) -> Self {
        let (field, texts) = match &mut self {
            Self::Equals(field, text) => (field, std::slice::from_mut(text)),
            Self::OneOf(field, texts) => (field, texts.as_mut_slice()),
            _ => return self,
        };
        let severity = |text: &str| text.parse().ok().map(Severity::name);
        let facility = |text: &str| text.parse().ok().map(Facility::name);
        for text in texts {
            let own = match field {
                Field::Severity => severity(text).map(str::to_owned),
                Field::Facility => facility(text).map(str::to_owned),
                Field::PriText => text
                    .split_once('.')
                    .and_then(|(first, second)| Some(format!("{}.{}", facility(first)?, severity(second)?))),
                _ => None,
            };
            if let Some(own) = own {
                *text = own;
            }
        }
        self
    }

    pub(super) fn check_within(&self, levels: usize) -> Result<(), SettingError> {
        let below = levels.checked_sub(1).ok_or_else(|| {
            refusal!("conditions nest more than {MAX_CONDITION_DEPTH} deep; split this one into several filters")
        })?;
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().try_for_each(|part| part.check_within(below)),
            Self::Not(inner) | Self::IgnoreCase(inner) => inner.check_within(below),
            Self::Between(_, low, high) if low > high => {
                Err(refusal!("no number is between {low} and {high}; put the lower one first"))
            }
            Self::Less(_, number) | Self::AtMost(_, number) | Self::Greater(_, number) | Self::AtLeast(_, number)
                if !number.is_finite() =>
            {
                Err(refusal!("a field cannot be compared with {number}; write a number such as 1000 or 0.5"))
            }
            Self::Is(expression) => expression.check_within(below),
            _ => Ok(()),
        }
    }
}

/// How two values stand to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Relation {
    Equals,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Relation {
    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equals => order.is_eq(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }
    }
}

serde_checked!(Condition, resolve_aliases);

/// A network such as `10.0.0.0/8`, or one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressRange(IpNet);

impl AddressRange {
    /// An IPv4 address in IPv6 form, as a dual-stack socket reports it, counts as IPv4 too.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address) || self.0.contains(&address.to_canonical())
    }
}

impl FromStr for AddressRange {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| {
            refusal!("{text:?} is not an address range; write one such as \"10.0.0.0/8\" or \"2001:db8::/32\"")
        })
    }
}

format_as!(AddressRange: Display => |range| range.0);
serde_as_text!(AddressRange, "an address range in quotes, such as \"10.0.0.0/8\"");
