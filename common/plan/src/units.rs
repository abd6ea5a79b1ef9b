//! Sizes and durations, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Bytes: `4096` or `"10MiB"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// A duration: `"500ms"`, `"7d"`, or a number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval(pub Duration);

type Units = [(&'static str, u64)];

const SIZE_UNITS: &Units = &[("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];
#[rustfmt::skip]
const OTHER_SIZE_UNITS: &Units = &[
    ("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10), ("", 1),
    ("TB", 1_000_000_000_000), ("GB", 1_000_000_000), ("MB", 1_000_000), ("kB", 1000),
];
const TIME_UNITS: &Units = &[("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const OTHER_TIME_UNITS: &Units = &[("w", 604_800_000), ("min", 60_000), ("", 1000)];

fn parse_amount(text: &str, units: [&Units; 2]) -> Option<u64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let &(_, scale) = units.into_iter().flatten().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    digits.checked_mul(scale.into())?.div_ceil(divisor).try_into().ok()
}

/// In the largest unit that leaves no remainder.
fn write_amount(f: &mut fmt::Formatter, amount: u64, units: &Units) -> fmt::Result {
    match units.iter().find(|&&(_, scale)| amount >= scale && amount.is_multiple_of(scale)) {
        Some((unit, scale)) => write!(f, "{}{unit}", amount / scale),
        None => f.write_str("0"),
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hint = r#"write a number of bytes, or "64KiB", "10MiB" or "2GiB""#;
        let bytes = parse_amount(text, [SIZE_UNITS, OTHER_SIZE_UNITS]);
        bytes.map(Size).ok_or_else(|| format!("{text:?} is not a size; {hint}"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_amount(f, self.0, SIZE_UNITS)
    }
}

impl Interval {
    pub const fn seconds(seconds: u64) -> Self {
        Interval(Duration::from_secs(seconds))
    }

    pub const fn milliseconds(milliseconds: u64) -> Self {
        Interval(Duration::from_millis(milliseconds))
    }
}

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hint = r#"write a number of seconds, or "500ms", "5s", "10m", "2h" or "7d""#;
        let milliseconds = parse_amount(text, [TIME_UNITS, OTHER_TIME_UNITS]);
        milliseconds.map(Interval::milliseconds).ok_or_else(|| format!("{text:?} is not a duration; {hint}"))
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write_amount(f, self.0.as_millis().try_into().unwrap_or(u64::MAX), TIME_UNITS)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text_or_number(deserializer, "a size such as 4096 or \"10MiB\"")?.parse().map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Interval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text_or_number(deserializer, "a duration such as 5 or \"500ms\"")?.parse().map_err(de::Error::custom)
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Interval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A string, or the digits of a whole number that is not negative.
#[doc(hidden)]
pub fn text_or_number<'de, D: Deserializer<'de>>(from: D, expected: &'static str) -> Result<String, D::Error> {
    struct Either(&'static str);

    impl Visitor<'_> for Either {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str(self.0)
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
            Ok(text.to_owned())
        }

        fn visit_u64<E: de::Error>(self, number: u64) -> Result<String, E> {
            Ok(number.to_string())
        }

        /// How RON presents a bare word.
        fn visit_unit<E: de::Error>(self) -> Result<String, E> {
            Err(E::invalid_type(de::Unexpected::Other("a word without quotes"), &self))
        }
    }

    from.deserialize_any(Either(expected))
}
