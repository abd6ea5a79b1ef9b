//! Times as rsyslog's functions read and write them. Those take more than the RFCs do, such as a 31st of February.

use jiff::civil::Date;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::operand::Operand;

const MONTHS: [&[u8; 3]; 12] =
    [b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec"];
/// Of a text that is given back because it is no time.
const MAX_ECHO_BYTES: usize = 63;

struct Written {
    /// With the offset in seconds. A BSD time has neither.
    year_and_offset: Option<(i64, i64)>,
    month: i64,
    /// From the start of the month.
    seconds: i64,
}

pub(super) fn write(time: Operand, format: &[u8], out: &mut Vec<u8>) {
    let layout = match format {
        b"date-rfc3164" => Some("%b %e %H:%M:%S"),
        b"date-rfc3339" => Some("%-Y-%m-%dT%H:%M:%SZ"),
        _ => None,
    };
    match layout.zip(time.whole_number().and_then(|seconds| Timestamp::from_second(seconds).ok())) {
        Some((layout, time)) => _ = BrokenDownTime::from(Offset::UTC.to_datetime(time)).format(layout, out),
        None => out.extend(time.bytes.iter().take(MAX_ECHO_BYTES)),
    }
}

/// Seconds since 1970, or 0 before that. A BSD time is in `zone` or else in UTC, and gets its year from `now`.
pub(super) fn read(text: &[u8], now: i64, zone: Option<&TimeZone>) -> Option<i64> {
    let Written { year_and_offset, month, seconds } = rfc3339(Cursor(text)).or_else(|| rfc3164(Cursor(text)))?;
    let today = Offset::UTC.to_datetime(Timestamp::from_microsecond(now).ok()?);
    let years_ahead = match month - i64::from(today.month()) {
        -11 => 1,
        2.. => -1,
        _ => 0,
    };
    let (year, offset) = year_and_offset.unwrap_or((i64::from(today.year()) + years_ahead, 0));
    let first_day = Date::new(year as i16, month as i8, 1).ok()?.at(0, 0, 0, 0);
    let time = first_day.checked_add(SignedDuration::from_secs(seconds - offset)).ok()?;
    let time = zone.filter(|_| year_and_offset.is_none()).unwrap_or(&TimeZone::UTC).to_timestamp(time).ok()?;
    Some(if year < 1970 { 0 } else { time.as_second() })
}

pub(super) fn is_time(value: Operand, format: Option<&[u8]>) -> bool {
    let may_be = |name: &str| format.is_none_or(|format| format == name.as_bytes());
    may_be("date-rfc3164") && rfc3164(Cursor(value.bytes)).is_some()
        || may_be("date-rfc3339") && rfc3339(Cursor(value.bytes)).is_some()
        || may_be("date-unix") && value.whole_number().is_some()
}

fn rfc3339(mut text: Cursor) -> Option<Written> {
    let (year, month) = (text.number_before(0, 2099, b'-')?, text.number_before(1, 12, b'-')?);
    let seconds = (text.number_before(1, 31, b'T')? - 1) * 86_400 + text.time_of_day()?;
    let sign = [(b'Z', 0), (b'+', 1), (b'-', -1)].into_iter().find(|(letter, _)| text.take(*letter))?.1;
    let minutes = if sign == 0 { 0 } else { text.number_before(0, 23, b':')? * 60 + text.number(0, 59)? };
    text.is_at_end().then_some(Written { year_and_offset: Some((year, sign * minutes * 60)), month, seconds })
}

/// A year may stand before the month or after the day, and is ignored.
fn rfc3164(mut text: Cursor) -> Option<Written> {
    let has_year = text.0.first()?.is_ascii_digit();
    if has_year {
        text.number_before(1970, 2100, b' ')?;
    }
    let name;
    (name, text.0) = text.0.split_at_checked(3)?;
    let month = 1 + MONTHS.iter().position(|month| month.eq_ignore_ascii_case(name))? as i64;
    text.take(b' ').then(|| text.take(b' '))?;
    let (day, mut ahead) = (text.number_before(1, 31, b' ')?, text);
    if !has_year && ahead.number_before(1971, 2099, b' ').is_some() {
        text = ahead;
    }
    let seconds = (day - 1) * 86_400 + text.time_of_day()?;
    text.take(b':');
    text.is_at_end().then_some(Written { year_and_offset: None, month, seconds })
}

#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn take(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).map(|rest| self.0 = rest).is_some()
    }

    /// No digits at all are 0.
    fn number(&mut self, least: i64, most: i64) -> Option<i64> {
        let digits;
        (digits, self.0) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let add = |sum: i64, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
        Some(digits.iter().fold(0, add)).filter(|number| (least..=most).contains(number))
    }

    fn number_before(&mut self, least: i64, most: i64, end: u8) -> Option<i64> {
        self.number(least, most).filter(|_| self.take(end))
    }

    /// In seconds, without their fraction.
    fn time_of_day(&mut self) -> Option<i64> {
        let minutes = self.number_before(0, 23, b':')? * 60 + self.number_before(0, 59, b':')?;
        let seconds = minutes * 60 + self.number(0, 60)?;
        if self.take(b'.') {
            self.number(0, i64::MAX);
        }
        Some(seconds)
    }

    fn is_at_end(&self) -> bool {
        matches!(self.0, [] | [b' ', ..])
    }
}
