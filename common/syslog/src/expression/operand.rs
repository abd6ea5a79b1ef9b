//! One value in an expression, and rsyslog's rules for reading it as a number and comparing it.

use std::cmp::Ordering;

use crate::fields::{Kind, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sort {
    Text,
    /// A literal, or the result of a calculation.
    Integer(i64),
    /// A field's value that is not a text. `Null` stands for no value at all.
    Json(Kind),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operand<'a> {
    pub sort: Sort,
    /// Its text. For an array or object, that is its encoded members unless text was asked for.
    pub bytes: &'a [u8],
}

impl<'a> Operand<'a> {
    /// A null reads as an empty text.
    pub fn of(value: Value<'a>) -> Self {
        let sort = if matches!(value.kind, Kind::Text | Kind::Null) { Sort::Text } else { Sort::Json(value.kind) };
        Operand { sort, bytes: value.bytes }
    }

    pub fn value(self) -> Value<'a> {
        let kind = match self.sort {
            Sort::Text => Kind::Text,
            Sort::Integer(_) => Kind::Number,
            Sort::Json(kind) => kind,
        };
        Value { kind, bytes: self.bytes }
    }

    /// Of a text, the digits at its start.
    pub fn number(self) -> i64 {
        self.read().0
    }

    /// None for a text with more than a number in it. An empty text is 0.
    pub fn whole_number(self) -> Option<i64> {
        let (number, is_whole) = self.read();
        is_whole.then_some(number)
    }

    fn read(self) -> (i64, bool) {
        match self.sort {
            Sort::Integer(number) => (number, true),
            Sort::Text => {
                let (sign, text) = self.bytes.strip_prefix(b"-").map_or((1, self.bytes), |rest| (-1, rest));
                let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
                let add = |sum: i64, digit: &u8| sum.wrapping_mul(10).wrapping_add((digit - b'0').into());
                (text[..count].iter().fold(0, add).wrapping_mul(sign), count == text.len())
            }
            Sort::Json(Kind::Number) => {
                let text = str::from_utf8(self.bytes).unwrap_or_default();
                (text.parse().unwrap_or_else(|_| text.parse::<f64>().unwrap_or(0.0) as i64), true)
            }
            Sort::Json(kind) => ((kind == Kind::Bool && self.bytes == b"true").into(), true),
        }
    }

    /// `!=`, which for two texts gives what C's `strcmp` does.
    pub fn difference(self, other: Self) -> i64 {
        let is_text = |sort| matches!(sort, Sort::Text | Sort::Json(Kind::Array | Kind::Object));
        match (self.sort, other.sort) {
            (Sort::Integer(_), Sort::Text) => other.difference(self),
            (_, sort)
                if !is_text(sort)
                    && let Some(number) = self.whole_number() =>
            {
                (number != other.number()).into()
            }
            _ => match self.bytes.iter().zip(other.bytes).find(|(one, two)| one != two) {
                Some((&one, &two)) => i64::from(one) - i64::from(two),
                None => self.bytes.len().cmp(&other.bytes.len()) as i64,
            },
        }
    }

    /// As numbers if both are, or else as texts.
    pub fn order(self, other: Self) -> Ordering {
        let numbers = self.whole_number().zip(other.whole_number());
        numbers.map_or_else(|| self.bytes.cmp(other.bytes), |(one, two)| one.cmp(&two))
    }
}
