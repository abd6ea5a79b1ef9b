//! Filters as a config writes them. Deserialising one checks it.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::field::Field;
use crate::pattern::Pattern;
use crate::priority::{Facility, Severity};
use crate::selector::Selector;
use crate::setting::{SettingError, format_as, refusal, serde_as_text, serde_checked};

/// How deep conditions may nest.
pub const MAX_CONDITION_DEPTH: usize = 24;

/// An action, taken on the records that meet a condition, or on all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<Condition>,
    pub then: Action,
}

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

    fn check_within(&self, levels: usize) -> Result<(), SettingError> {
        let below = levels.checked_sub(1).ok_or_else(|| {
            refusal!("conditions nest more than {MAX_CONDITION_DEPTH} deep; split this one into several filters")
        })?;
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().try_for_each(|part| part.check_within(below)),
            Self::Not(inner) | Self::IgnoreCase(inner) => inner.check_within(below),
            Self::Between(_, low, high) if low > high => {
                Err(refusal!("no number is between {low} and {high}; put the lower one first"))
            }
            _ => Ok(()),
        }
    }
}

/// What a filter does to a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Action {
    /// Accepts the record and skips the remaining filters.
    Keep,
    Drop,
    /// On an output: it takes the record and later outputs do not. On an input: no output sees it.
    Stop,
    /// Replaces every match in a field. `$1` and `${name}` in the replacement stand for groups.
    Rewrite(Field, Pattern, String),
    /// Replaces every match, anywhere in the sender's text, with `[REDACTED]`.
    Redact(Pattern),
    Set(Field, String),
    Facility(Facility),
    Severity(Severity),
    /// Puts the kernel's uid of the sender before the text, as `[uid 33] `.
    MarkUid,
}

impl Action {
    /// Checks what the types cannot. Code that builds an action without deserialising it calls this.
    pub fn check(&self) -> Result<(), SettingError> {
        if let Self::Rewrite(_, pattern, with) = self {
            pattern.check_replacement(with)?;
        }
        let (Self::Rewrite(field, ..) | Self::Set(field, _)) = self else { return Ok(()) };
        match field {
            Field::Sd(..) if matches!(self, Self::Set(..)) => {
                Err(refusal!("Set cannot add structured data; to change a parameter that is there, use Rewrite"))
            }
            Field::Host | Field::App | Field::Pid | Field::Msgid | Field::Msg | Field::Sd(..) => Ok(()),
            Field::Facility | Field::Severity => {
                Err(refusal!("to change the {field:?}, use the action {field:?}(\"name\")"))
            }
            _ => Err(refusal!("a filter cannot change {field:?}; it can change Host, App, Pid, Msgid, Msg and Sd(..)")),
        }
    }
}

serde_checked!(Condition, resolve_aliases);
serde_checked!(Action);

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
