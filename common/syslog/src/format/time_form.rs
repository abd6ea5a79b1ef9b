//! The forms in which a template writes a time.

use std::io::Write;

use super::text::number;
use crate::time::{MICROS_PER_SECOND, Time, TimeWriter};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TimeForm {
    /// With the fraction digits that the sender wrote.
    Rfc3339,
    Rfc3164,
    /// With a zero before a day of one digit.
    Rfc3164Zero,
    Unix,
    Subseconds,
    Mysql,
    Pgsql,
    /// These bytes of `2026-03-04T09:15:02.123456+01:00`.
    Slice(usize, usize),
    OffsetSign,
    /// Which stretch of so many minutes the time is in, within its hour.
    PartOfHour(i8),
    Weekday,
    WeekdayName,
    Ordinal,
    Week,
    MondayWeek,
    IsoWeek,
    IsoWeekYear,
}

pub(super) const TIME_FORMS: [(&str, TimeForm); 28] = [
    ("date", TimeForm::DATE),
    ("year", TimeForm::YEAR),
    ("month", TimeForm::MONTH),
    ("day", TimeForm::DAY),
    ("hour", TimeForm::HOUR),
    ("minute", TimeForm::MINUTE),
    ("second", TimeForm::SECOND),
    ("rfc3339", TimeForm::Rfc3339),
    ("micros", TimeForm::Slice(0, 32)),
    ("rfc3164", TimeForm::Rfc3164),
    ("rfc3164_zero", TimeForm::Rfc3164Zero),
    ("unix", TimeForm::Unix),
    ("subseconds", TimeForm::Subseconds),
    ("offset", TimeForm::Slice(26, 32)),
    ("offset_sign", TimeForm::OffsetSign),
    ("offset_hour", TimeForm::Slice(27, 29)),
    ("offset_minute", TimeForm::Slice(30, 32)),
    ("mysql", TimeForm::Mysql),
    ("pgsql", TimeForm::Pgsql),
    ("half_hour", TimeForm::PartOfHour(30)),
    ("quarter_hour", TimeForm::PartOfHour(15)),
    ("weekday", TimeForm::Weekday),
    ("weekday_name", TimeForm::WeekdayName),
    ("ordinal", TimeForm::Ordinal),
    ("week", TimeForm::Week),
    ("monday_week", TimeForm::MondayWeek),
    ("iso_week", TimeForm::IsoWeek),
    ("iso_week_year", TimeForm::IsoWeekYear),
];
/// So many of [`TIME_FORMS`] also stand alone, as in `{year}`, for the time of receipt.
pub(super) const STANDALONE_TIME_FORMS: usize = 7;
const WEEKDAY_NAMES: [&[u8; 3]; 7] = [b"Sun", b"Mon", b"Tue", b"Wed", b"Thu", b"Fri", b"Sat"];

impl TimeForm {
    pub const DATE: Self = Self::Slice(0, 10);
    pub const YEAR: Self = Self::Slice(0, 4);
    pub const MONTH: Self = Self::Slice(5, 7);
    pub const DAY: Self = Self::Slice(8, 10);
    pub const HOUR: Self = Self::Slice(11, 13);
    pub const MINUTE: Self = Self::Slice(14, 16);
    pub const SECOND: Self = Self::Slice(17, 19);

    /// `out` is empty.
    #[inline]
    pub(super) fn write(self, time: Time, times: &mut TimeWriter, out: &mut Vec<u8>) {
        let mut padded = |value: i16, digits: usize| write!(out, "{value:0digits$}").unwrap_or_default();
        let weekday = |date: jiff::civil::DateTime| date.weekday().to_sunday_zero_offset();
        match self {
            Self::Rfc3339 => times.rfc3339(time, out),
            Self::Rfc3164 => times.rfc3164(time, out),
            Self::Rfc3164Zero => {
                times.rfc3164(time, out);
                out[4] = out[4].max(b'0');
            }
            Self::Unix => number(time.micros().div_euclid(MICROS_PER_SECOND), out),
            Self::Mysql => out.extend(times.full(time)[..19].iter().filter(|byte| byte.is_ascii_digit())),
            Self::Pgsql => out.extend(times.full(time)[..19].iter().map(|&b| if b == b'T' { b' ' } else { b })),
            Self::Subseconds => {
                out.extend_from_slice(&times.full(time)[20..20 + usize::from(time.fraction_digits().max(1))]);
            }
            Self::Slice(start, end) => out.extend_from_slice(&times.full(time)[start..end]),
            // As in rsyslog, `Z` counts as `-00:00`.
            Self::OffsetSign => out.push(if time.is_zulu() { b'-' } else { times.full(time)[26] }),
            Self::PartOfHour(minutes) => padded((time.civil().minute() / minutes).into(), 2),
            Self::Weekday => padded(weekday(time.civil()).into(), 1),
            Self::WeekdayName => out.extend_from_slice(WEEKDAY_NAMES[weekday(time.civil()) as usize]),
            Self::Ordinal => padded(time.civil().day_of_year(), 3),
            Self::Week => {
                let date = time.civil();
                padded((date.day_of_year() + 5) / 7 + i16::from(weekday(date) < weekday(date.first_of_year())), 2);
            }
            Self::MondayWeek => {
                let date = time.civil();
                padded((date.day_of_year() + 6 - i16::from(date.weekday().to_monday_zero_offset())) / 7, 2);
            }
            Self::IsoWeek => padded(time.civil().iso_week_date().week().into(), 2),
            Self::IsoWeekYear => padded(time.civil().iso_week_date().year(), 4),
        }
    }
}
