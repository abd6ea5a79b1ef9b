//! Reads the timestamps that senders write: RFC 3164's, ISO 8601's, and the variants of each.

use crate::time::{MONTH_NAMES, PLAIN_STAMP_BYTES};

const WEEKDAYS: [&[u8]; 7] = [b"Mon ", b"Tue ", b"Wed ", b"Thu ", b"Fri ", b"Sat ", b"Sun "];

/// Zone abbreviations and their minutes east. One that has several meanings leaves the input's zone in force.
#[rustfmt::skip]
const ZONES: [(&str, Option<i16>); 32] = [
    ("UTC", Some(0)), ("GMT", Some(0)), ("WET", Some(0)), ("WEST", Some(60)), ("CET", Some(60)), ("CEST", Some(120)),
    ("MET", Some(60)), ("MEST", Some(120)), ("EET", Some(120)), ("EEST", Some(180)), ("MSK", Some(180)),
    ("SGT", Some(480)), ("HKT", Some(480)), ("AWST", Some(480)), ("JST", Some(540)), ("KST", Some(540)),
    ("AEST", Some(600)), ("AEDT", Some(660)), ("NZST", Some(720)), ("NZDT", Some(780)), ("BRT", Some(-180)),
    ("EST", Some(-300)), ("EDT", Some(-240)), ("MST", Some(-420)), ("MDT", Some(-360)), ("PST", Some(-480)),
    ("PDT", Some(-420)), ("HST", Some(-600)), ("CST", None), ("CDT", None), ("BST", None), ("IST", None),
];

/// A date and time to the minute, as written. The date may not exist.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Minute {
    pub year: Option<u16>,
    pub month: u8,
    pub day: u8,
    pub hour: u8,
    pub minute: u8,
    pub offset_minutes: Option<i16>,
}

/// A timestamp as written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Stamp {
    pub minute: Minute,
    /// Microseconds into the minute.
    pub micros: u32,
    pub fraction_digits: u8,
    pub zulu: bool,
    /// The sender says that its clock has never been set.
    pub clock_is_unset: bool,
}

/// Reads exactly `Mmm dd hh:mm:ss `, the form of RFC 3164.
#[inline(always)]
pub(super) fn plain(text: &[u8]) -> Option<Stamp> {
    let [m1, m2, m3, b' ', d1, d2, b' ', clock @ .., b' '] = text.first_chunk::<PLAIN_STAMP_BYTES>()? else {
        return None;
    };
    let mut stamp = clock_time(clock)?;
    stamp.minute.month = month(&[*m1, *m2, *m3])?;
    stamp.minute.day = pair(if *d1 == b' ' { b'0' } else { *d1 }, *d2)?;
    Some(stamp)
}

/// Reads `[Www ][yyyy ]Mmm d [yyyy ]hh:mm:ss[.fff][ PM][offset]`, and returns what follows.
pub(super) fn bsd(text: &[u8]) -> Option<(Stamp, &[u8])> {
    let text = WEEKDAYS.iter().find_map(|day| text.strip_prefix(*day)).unwrap_or(text);
    let (mut stamp, rest) = bare_bsd(text)?;
    let rest = half_of_day(&mut stamp, rest).unwrap_or(rest);
    let Some((offset, rest)) = numeric_offset(rest) else { return Some((stamp, rest)) };
    stamp.minute.offset_minutes = Some(offset);
    Some((stamp, rest))
}

/// Reads `[yyyy ]Mmm d [yyyy ]hh:mm:ss[.fff]`, and returns what follows.
pub(super) fn bare_bsd(text: &[u8]) -> Option<(Stamp, &[u8])> {
    let (first_year, text) = spaced_year(text);
    let (name, text) = text.split_first_chunk::<3>()?;
    let month = month(&[name[0].to_ascii_uppercase(), name[1].to_ascii_lowercase(), name[2].to_ascii_lowercase()])?;
    let (day, text) = match text {
        [b' ', b' ', units, b' ', rest @ ..] | [b' ', units, b' ', rest @ ..] => (pair(b'0', *units)?, rest),
        [b' ', tens, units, b' ', rest @ ..] | [b' ', b' ', tens, units, b' ', rest @ ..] => {
            (pair(*tens, *units)?, rest)
        }
        _ => return None,
    };
    let (second_year, text) = spaced_year(text);
    let (mut stamp, rest) = time_of_day(text)?;
    stamp.minute = Minute { year: first_year.or(second_year), month, day, ..stamp.minute };
    Some((stamp, rest))
}

/// Reads `yyyy-mm-ddThh:mm:ss[.fff][zone]`, also with slashes or a space for the `T`, and returns what follows.
#[inline(always)]
pub(super) fn iso(text: &[u8]) -> Option<(Stamp, &[u8])> {
    let [y1, y2, y3, y4, b'-' | b'/', m1, m2, b'-' | b'/', d1, d2, b'T' | b't' | b' ', text @ ..] = text else {
        return None;
    };
    let year = u16::from(pair(*y1, *y2)?) * 100 + u16::from(pair(*y3, *y4)?);
    let (mut stamp, rest) = time_of_day(text)?;
    stamp.minute = Minute { year: Some(year), month: pair(*m1, *m2)?, day: pair(*d1, *d2)?, ..stamp.minute };
    if let [b'Z' | b'z', rest @ ..] = rest {
        (stamp.minute.offset_minutes, stamp.zulu) = (Some(0), true);
        return Some((stamp, rest));
    }
    let Some((offset, rest)) = numeric_offset(rest) else { return Some((stamp, rest)) };
    stamp.minute.offset_minutes = Some(offset);
    Some((stamp, rest))
}

/// Reads ten digits of seconds since the epoch and their fraction, and returns what follows.
pub(super) fn epoch(text: &[u8]) -> Option<(Stamp, &[u8])> {
    let (digits, text) = text.split_first_chunk::<10>().filter(|(digits, _)| digits.iter().all(u8::is_ascii_digit))?;
    let seconds = digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    let time = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::from_second(seconds).ok()?);
    let [month, day, hour, minute] = [time.month(), time.day(), time.hour(), time.minute()].map(|part| part as u8);
    let minute = Minute { year: Some(time.year() as u16), month, day, hour, minute, offset_minutes: Some(0) };
    let mut stamp = Stamp { minute, micros: time.second() as u32 * 1_000_000, zulu: true, ..Stamp::default() };
    let rest = fraction(&mut stamp, text);
    (2001..2100).contains(&time.year()).then_some((stamp, rest))
}

/// Reads ` AM` or ` PM`, and the fraction that Cisco's call managers put after it.
fn half_of_day<'a>(stamp: &mut Stamp, text: &'a [u8]) -> Option<&'a [u8]> {
    let [b' ', half @ (b'A' | b'P'), b'M', text @ ..] = text else { return None };
    let mut read = *stamp;
    let rest = if stamp.fraction_digits == 0 { fraction(&mut read, text) } else { text };
    // In "PM sshd[1]: text" the word is a host.
    let is_host = text.strip_prefix(b" ").is_some_and(|next| super::tag::read(next).is_some());
    ((1..=12).contains(&read.minute.hour) && ends_word(rest) && !is_host).then_some(())?;
    read.minute.hour = read.minute.hour % 12 + if *half == b'P' { 12 } else { 0 };
    *stamp = read;
    Some(rest)
}

/// Reads the year and the zone that some devices put after the time, in either order, and returns what follows.
/// With `any_zone`, capitals before a colon are a zone even if they are not a known one.
pub(super) fn suffixes<'a>(stamp: &mut Stamp, mut text: &'a [u8], any_zone: bool) -> &'a [u8] {
    let mut has_zone = stamp.minute.offset_minutes.is_some();
    while let [b' ', word @ ..] = text {
        let (year, zone) = (year(word).filter(|_| stamp.minute.year.is_none()), zone(word, any_zone));
        match (year, zone.filter(|_| !has_zone)) {
            (Some((year, rest)), _) if ends_word(rest) => (stamp.minute.year, text) = (Some(year), rest),
            (_, Some((offset, rest))) if ends_word(rest) => {
                (stamp.minute.offset_minutes, has_zone, text) = (offset, true, rest);
            }
            _ => break,
        }
    }
    text
}

/// Whether a timestamp can end just before `text`.
pub(super) fn ends_word(text: &[u8]) -> bool {
    matches!(text, [] | [b':'] | [b' ', ..] | [b':', b' ', ..])
}

fn zone(text: &[u8], any_zone: bool) -> Option<(Option<i16>, &[u8])> {
    let (name, rest) = text.split_at(text.iter().take(6).take_while(|byte| byte.is_ascii_uppercase()).count());
    let universal = matches!(name, b"UTC" | b"GMT");
    if let Some((offset, rest)) = numeric_offset(rest).filter(|_| universal || name.is_empty()) {
        return Some((Some(offset), rest));
    }
    if name.len() < 2 || !ends_word(rest) {
        return None;
    }
    let Some((_, offset)) = ZONES.iter().find(|(known, _)| known.as_bytes() == name) else {
        return (any_zone && rest.starts_with(b": ")).then_some((None, rest));
    };
    // In "WEST sshd[1]: text" the word is a host.
    let before_tag = rest.strip_prefix(b" ").is_some_and(|next| super::tag::read(next).is_some());
    (universal || !before_tag).then_some((*offset, rest))
}

#[inline(always)]
fn numeric_offset(text: &[u8]) -> Option<(i16, &[u8])> {
    let [sign @ (b'+' | b'-'), h1, h2, text @ ..] = text else { return None };
    let (minutes, rest) = match text {
        [b':', m1 @ b'0'..=b'5', m2, rest @ ..] | [m1 @ b'0'..=b'5', m2, rest @ ..] => (pair(*m1, *m2)?, rest),
        _ => (0, text),
    };
    let east = i16::from(pair(*h1, *h2).filter(|hours| *hours < 24)?) * 60 + i16::from(minutes);
    Some((if *sign == b'-' { -east } else { east }, rest))
}

#[inline(always)]
fn time_of_day(text: &[u8]) -> Option<(Stamp, &[u8])> {
    let (clock, text) = text.split_first_chunk()?;
    let mut stamp = clock_time(clock)?;
    let rest = fraction(&mut stamp, text);
    Some((stamp, rest))
}

/// Adds the fraction of a second that `text` may start with, and returns what follows.
#[inline(always)]
fn fraction<'a>(stamp: &mut Stamp, text: &'a [u8]) -> &'a [u8] {
    let [b'.' | b',', b'0'..=b'9', ..] = text else { return text };
    let digits = text[1..].iter().take(12).take_while(|byte| byte.is_ascii_digit()).count();
    let (fraction, rest) = text[1..].split_at(digits);
    for (digit, weight) in fraction.iter().zip([100_000, 10_000, 1_000, 100, 10, 1]) {
        stamp.micros += u32::from(digit - b'0') * weight;
    }
    stamp.fraction_digits = digits.min(6) as u8;
    rest
}

#[inline(always)]
fn clock_time(text: &[u8; 8]) -> Option<Stamp> {
    let [h1, h2, b':', m1, m2, b':', s1, s2] = *text else { return None };
    let (hour, minute, second) = (pair(h1, h2)?, pair(m1, m2)?, pair(s1, s2)?);
    // A leap second counts as the second before it.
    let micros = u32::from(second.min(59)) * 1_000_000;
    let stamp = Stamp { minute: Minute { hour, minute, ..Minute::default() }, micros, ..Stamp::default() };
    (hour < 24 && minute < 60 && second <= 60).then_some(stamp)
}

pub(super) fn year(text: &[u8]) -> Option<(u16, &[u8])> {
    let [y1, y2, y3, y4, rest @ ..] = text else { return None };
    let year = u16::from(pair(*y1, *y2)?) * 100 + u16::from(pair(*y3, *y4)?);
    (1970..2100).contains(&year).then_some((year, rest))
}

fn spaced_year(text: &[u8]) -> (Option<u16>, &[u8]) {
    match year(text) {
        Some((year, [b' ', rest @ ..])) => (Some(year), rest),
        _ => (None, text),
    }
}

#[inline(always)]
fn month(name: &[u8; 3]) -> Option<u8> {
    MONTH_NAMES.iter().position(|known| *known == name).map(|index| index as u8 + 1)
}

#[inline(always)]
pub(super) fn pair(tens: u8, units: u8) -> Option<u8> {
    let (tens, units) = (tens.wrapping_sub(b'0'), units.wrapping_sub(b'0'));
    (tens < 10 && units < 10).then(|| tens * 10 + units)
}
