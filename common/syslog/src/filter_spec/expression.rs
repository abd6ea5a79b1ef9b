//! Values that are worked out from a record, by the rules of rsyslog's language.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::condition::{Condition, MAX_CONDITION_DEPTH};
use super::value_pairs::ValuePairs;
use crate::field::Field;
use crate::format::Template;
use crate::pattern::Pattern;
use crate::setting::{SettingError, refusal};

/// A value for a variable or a test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expression {
    Text(String),
    Number(i64),
    Field(Field),
    Template(Template),
    /// 1 if the condition holds, or else 0.
    Test(Box<Condition>),
    Apply(Function, Vec<Expression>),
}

/// What `Apply` does with its values. docs/rainerscript.md describes each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Function {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Equals,
    Differs,
    Less,
    AtMost,
    Greater,
    AtLeast,
    OneOf,
    Contains,
    Prefix,
    Suffix,
    Matches(Pattern),
    InRange,
    IsOn,
    Join,
    Length,
    Lower,
    Upper,
    TrimStart,
    TrimEnd,
    Substring,
    Part,
    Replace,
    Wrap,
    Extract(Pattern),
    Hex,
    Ipv4Text,
    Ipv4Number,
    Hash32,
    Hash64,
    Random,
    FormatTime,
    ParseTime,
    ParseLocalTime,
    IsTime,
    ParseJson,
    Member,
    MemberIgnoringCase,
    Split,
    Append,
    Lookup(String),
    LastError,
    ValuePairs(Box<ValuePairs>),
}

impl Function {
    /// How many values it takes.
    pub fn arity(&self) -> RangeInclusive<usize> {
        use Function::*;
        match self {
            LastError => 0..=0,
            Length | Lower | Upper | TrimStart | TrimEnd | Hex | Ipv4Text | Ipv4Number | Random | IsOn => 1..=1,
            Matches(_) | Lookup(_) | ParseTime | ParseLocalTime | ParseJson => 1..=1,
            IsTime => 1..=2,
            Hash32 | Hash64 => 1..=3,
            Join | Add | Subtract | Multiply | Divide | Remainder => 1..=usize::MAX,
            Equals | Differs | Less | AtMost | Greater | AtLeast | InRange => 2..=2,
            FormatTime | Member | MemberIgnoringCase | Split => 2..=2,
            Wrap | Append => 2..=3,
            OneOf | Contains | Prefix | Suffix => 2..=usize::MAX,
            Substring | Part | Replace => 3..=3,
            Extract(_) => 4..=4,
            Function::ValuePairs(pairs) => 2 + pairs.names.len()..=2 + pairs.names.len(),
        }
    }
}

impl Expression {
    pub fn check(&self) -> Result<(), SettingError> {
        self.check_within(MAX_CONDITION_DEPTH)
    }

    /// The names of the tables that it looks in.
    pub fn tables(&self) -> Vec<&str> {
        match self {
            Self::Test(condition) => condition.tables(),
            Self::Apply(function, values) => {
                let own = if let Function::Lookup(table) = function { Some(table.as_str()) } else { None };
                own.into_iter().chain(values.iter().flat_map(Self::tables)).collect()
            }
            Self::Text(_) | Self::Number(_) | Self::Field(_) | Self::Template(_) => Vec::new(),
        }
    }

    pub(super) fn check_within(&self, levels: usize) -> Result<(), SettingError> {
        let below = levels.checked_sub(1).ok_or_else(|| {
            refusal!("this expression nests more than {MAX_CONDITION_DEPTH} deep; put a part of it into a variable")
        })?;
        match self {
            Self::Test(condition) => condition.check_within(below),
            Self::Apply(function, values) if !function.arity().contains(&values.len()) => {
                let (count, (least, most)) = (values.len(), function.arity().into_inner());
                let wanted = if count < least { format!("at least {least}") } else { format!("at most {most}") };
                Err(refusal!("the function {function:?} has {count} values; give it {wanted}"))
            }
            Self::Apply(_, values) => values.iter().try_for_each(|value| value.check_within(below)),
            Self::Text(_) | Self::Number(_) | Self::Field(_) | Self::Template(_) => Ok(()),
        }
    }
}

impl Condition {
    /// The names of the tables that it looks in.
    pub fn tables(&self) -> Vec<&str> {
        let expressions =
            self.tests().into_iter().filter_map(|test| if let Self::Is(it) = test { Some(it) } else { None });
        expressions.flat_map(Expression::tables).collect()
    }
}
