//! Times as people type them.

use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan};

use crate::text::{local_time, say};

#[derive(Clone, Copy, Debug)]
pub enum When {
    Exact(Timestamp),
    Local(DateTime),
    /// So many days from today.
    Day(i8, Time),
    Clock(Time),
    FromNow(Span),
}

impl FromStr for When {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(&text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()).ok_or_else(|| {
            anyhow!(
                "it is not a time; write one such as 02:10, 'yesterday 02:10', 2026-03-04, '2026-03-04 02:10', \
                 2026-03-04T02:10:00Z, today, now, -15m or '2h ago'"
            )
        })
    }
}

fn parse(text: &str) -> Option<When> {
    let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
    let on_day = || if rest.is_empty() { Some(Time::midnight()) } else { clock(rest) };
    match first {
        "now" if rest.is_empty() => Some(When::FromNow(Span::new())),
        "yesterday" => Some(When::Day(-1, on_day()?)),
        "today" => Some(When::Day(0, on_day()?)),
        "tomorrow" => Some(When::Day(1, on_day()?)),
        _ if text.starts_with(['-', '+']) || text.ends_with(" ago") => text.parse().ok().map(When::FromNow),
        _ if let Some(seconds) = text.strip_prefix('@') => {
            Timestamp::from_second(seconds.parse().ok()?).ok().map(When::Exact)
        }
        _ if let Ok(exact) = text.parse() => Some(When::Exact(exact)),
        _ if let Some(time) = clock(text) => Some(When::Clock(time)),
        _ if let Ok(local) = text.parse() => Some(When::Local(local)),
        _ => Some(When::Local(first.parse::<Date>().ok()?.to_datetime(on_day()?))),
    }
}

fn clock(text: &str) -> Option<Time> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b':' | b'.'));
    let padding = if text.find(':')? == 1 { "0" } else { "" };
    format!("{padding}{text}").parse().ok().filter(|_| is_plain)
}

impl When {
    /// `day` is for a time that names none.
    fn resolve(self, day: Date, now: Timestamp, zone: &TimeZone) -> Result<Timestamp> {
        let today = zone.to_datetime(now).date();
        Ok(match self {
            When::Exact(exact) => exact,
            When::Local(local) => zone.to_timestamp(local)?,
            When::Day(days, time) => zone.to_timestamp(today.checked_add(days.days())?.to_datetime(time))?,
            When::Clock(time) => zone.to_timestamp(day.to_datetime(time))?,
            When::FromNow(span) => now.to_zoned_datetime(zone.clone()).checked_add(span)?.timestamp(),
        })
    }
}

/// In microseconds. A time with no day is today's, unless the other end names a day.
pub fn range(since: Option<When>, until: Option<When>, now: Timestamp, zone: &TimeZone) -> Result<RangeInclusive<i64>> {
    let day = |time| zone.to_datetime(time).date();
    let on = |when: When, day| when.resolve(day, now, zone).context("--since or --until is out of range");
    let today = |when: Option<When>| when.map(|when| on(when, day(now))).transpose();
    let (mut start, mut end) = (today(since)?, today(until)?);
    match (since.zip(start), until.zip(end)) {
        (Some((When::FromNow(_), _)), _) | (_, Some((When::FromNow(_), _))) => {}
        (Some((_, start)), Some((clock @ When::Clock(_), _))) => {
            let same_day = on(clock, day(start))?;
            end = Some(if same_day < start { on(clock, day(start).tomorrow()?)? } else { same_day });
        }
        (Some((clock @ When::Clock(_), _)), Some((_, end))) => {
            let same_day = on(clock, day(end))?;
            start = Some(if same_day > end { on(clock, day(end).yesterday()?)? } else { same_day });
        }
        _ => {}
    }
    let shown = |time: Timestamp| local_time(time.as_second());
    if let Some((start, end)) = start.zip(end) {
        ensure!(start <= end, "--since ({}) is later than --until ({})", shown(start), shown(end));
    }
    if let Some(start) = start.filter(|&start| start > now) {
        say(format_args!("--since ({}) is in the future", shown(start)));
    }
    Ok(start.map_or(i64::MIN, Timestamp::as_microsecond)..=end.map_or(i64::MAX, Timestamp::as_microsecond))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_times_are_local_and_a_bare_one_takes_the_day_of_the_other() {
        let (zone, now) = (TimeZone::fixed(jiff::tz::offset(1)), "2026-03-04T12:00:00+01:00".parse().unwrap());
        for (since, until, expected) in [
            ("02:10", "2:15:30", ["04T02:10:00", "04T02:15:30"]),
            ("Yesterday  02:10", "02:15", ["03T02:10:00", "03T02:15:00"]),
            ("yesterday 23:50", "00:10", ["03T23:50:00", "04T00:10:00"]),
            ("23:50", "2026-03-02 0:10", ["01T23:50:00", "02T00:10:00"]),
            ("-15m", "now", ["04T11:45:00", "04T12:00:00"]),
            ("2 days ago", "11:00", ["02T12:00:00", "04T11:00:00"]),
            ("-1h30m", "15m ago", ["04T10:30:00", "04T11:45:00"]),
            ("2026-03-01", "today", ["01T00:00:00", "04T00:00:00"]),
            ("2026-03-01T02:10:00.5Z", "2026-03-01 04:00", ["01T03:10:00.5", "01T04:00:00"]),
            ("@1772323200", "2026-03-01T02:00:00-05:00", ["01T01:00:00", "01T08:00:00"]),
        ] {
            let [start, end] = expected.map(|it| format!("2026-03-{it}+01:00").parse::<Timestamp>().unwrap());
            let found = range(Some(since.parse().unwrap()), Some(until.parse().unwrap()), now, &zone).unwrap();
            assert_eq!(found, start.as_microsecond()..=end.as_microsecond(), "{since} to {until}");
        }
        for bad in ["", "15m", "25:00", "2026-02-30", "yesterday noon", "02:10+05:00", "-15", "1234"] {
            assert!(bad.parse::<When>().is_err(), "{bad}");
        }
    }
}
