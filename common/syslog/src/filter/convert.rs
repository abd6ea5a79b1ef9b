//! Reads a field's text as a number, a boolean, a time or a severity.

use std::cmp::Ordering;
use std::io::Write;

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::fmt::temporal::{Pieces, PiecesOffset};
use jiff::tz::Offset;

use crate::fields::{Kind, Value};
use crate::filter_spec::Type;
use crate::format::number;
use crate::priority::Severity;
use crate::time::Time;

/// Whole numbers are compared exactly, however large.
#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    pub fn read(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text.trim_ascii()).ok()?;
        let real = || text.parse().ok().filter(|real: &f64| real.is_finite()).map(Self::Real);
        text.parse().ok().map(Self::Whole).or_else(real)
    }

    pub fn compare(self, other: Self) -> Ordering {
        match (self, other) {
            (Self::Whole(one), Self::Whole(other)) => one.cmp(&other),
            _ => self.real().partial_cmp(&other.real()).unwrap_or(Ordering::Equal),
        }
    }

    fn real(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Real(real) => real,
        }
    }
}

/// None if the value has no such form. `out` holds the result's text.
pub(super) fn convert<'a>(value: Value<'a>, to: Type, out: &'a mut Vec<u8>) -> Option<Value<'a>> {
    out.clear();
    let as_number = || match value.kind {
        Kind::Bool => Some(Number::Whole((value == Value::boolean(true)).into())),
        Kind::Number | Kind::Text => Number::read(value.bytes),
        _ => None,
    };
    match to {
        Type::Text => return Some(Value::text(value.as_text(out))),
        Type::Boolean => {
            let is_among =
                |words: [&str; 4]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(value.bytes));
            let (is_true, is_false) = (is_among(["true", "yes", "on", "1"]), is_among(["false", "no", "off", "0"]));
            return (is_true || is_false).then(|| Value::boolean(is_true));
        }
        Type::Float => write!(out, "{:?}", as_number()?.real()).ok()?,
        Type::Integer => match as_number()? {
            Number::Whole(whole) => number(whole, out),
            // Past 2^53 the digits are no longer those that were written.
            Number::Real(real) if real.fract() == 0.0 && real.abs() <= (1u64 << 53) as f64 => number(real as i64, out),
            Number::Real(_) => return None,
        },
    }
    Some(Value::number(out))
}

/// Without a format, the text is RFC 3339 or a count since the epoch. What it does not say is taken from `own`.
pub(super) fn read_time(text: &[u8], format: Option<&str>, own: Time) -> Option<Time> {
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    let (civil, offset): (DateTime, _) = match format {
        Some(format) => {
            let mut read = strtime::parse(format, text).ok()?;
            read.set_year(read.year().or(Some(own.civil().year()))).ok()?;
            (read.to_datetime().ok()?, read.offset().map(PiecesOffset::from))
        }
        None if let Some(micros) = since_epoch(text) => return checked(micros, own.offset_minutes(), own.is_zulu()),
        None => {
            let read = Pieces::parse(text).ok()?;
            (read.date().to_datetime(read.time()?), read.offset())
        }
    };
    let own_offset = Offset::from_seconds(i32::from(own.offset_minutes()) * 60).ok()?;
    let numeric = offset.map_or(own_offset, |offset| offset.to_numeric_offset());
    let is_zulu = offset.map_or(own.is_zulu(), |offset| offset == PiecesOffset::Zulu);
    checked(numeric.to_timestamp(civil).ok()?.as_microsecond(), (numeric.seconds() / 60) as i16, is_zulu)
}

/// The count's size tells seconds from milli-, micro- and nanoseconds, for every time from 1973 to 2286.
fn since_epoch(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let scale: usize = match whole.len() {
        1..=10 => 9,
        12..=13 => 6,
        15..=16 => 3,
        18..=19 => 0,
        _ => return None,
    };
    let digit = |byte: u8| byte.is_ascii_digit().then(|| i128::from(byte - b'0'));
    let mut digits = whole.bytes().chain(fraction.bytes().chain(std::iter::repeat(b'0')).take(scale));
    let nanos = digits.try_fold(0, |sum, byte| Some(sum * 10 + digit(byte)?))?;
    i64::try_from(nanos / 1000).ok().filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit()))
}

/// None for a time that a record cannot hold.
fn checked(micros: i64, offset_minutes: i16, is_zulu: bool) -> Option<Time> {
    let digits = [(1_000_000, 0), (1000, 3), (1, 6)].into_iter().find(|(unit, _)| micros % unit == 0)?.1;
    let time = Time::new(micros, offset_minutes, digits, is_zulu);
    (time.micros() == micros && time.offset_minutes() == offset_minutes).then_some(time)
}

/// Syslog's names and numbers, and the levels that devices and logging libraries write.
pub(super) fn read_severity(text: &[u8]) -> Option<Severity> {
    const LEVELS: [(&str, u8); 9] = [
        ("emergency", 0),
        ("fatal", 2),
        ("critical", 2),
        ("severe", 3),
        ("notification", 5),
        ("information", 6),
        ("informational", 6),
        ("verbose", 7),
        ("trace", 7),
    ];
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    match LEVELS.iter().find(|(level, _)| level.eq_ignore_ascii_case(text)) {
        Some(&(_, code)) => Severity::from_code(code),
        None => text.parse().ok(),
    }
}
