//! Gives a timestamp the year and the offset that it leaves out.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use wide::u8x16;

use super::stamp::{self, Minute, Stamp};
use crate::time::{MICROS_PER_SECOND, PLAIN_STAMP_BYTES, Time};

/// Senders' clocks differ, so several minutes are in use at once.
const CACHED_MINUTES: usize = 32;
/// Answers are worked out for the time of receipt rounded down to 2^26 µs, about a minute. So they can be
/// cached, and yet depend on the message alone.
const ERA_BITS: u32 = 26;
/// Half a year and a day: a yearless date that exists is never further off than this.
const MAX_YEARLESS_SECONDS: i64 = 184 * 24 * 3600;

/// The second since the epoch at which a minute starts, and its minutes east of UTC.
type Start = (i64, i16);

#[derive(Clone, Copy, Debug, Default)]
struct Cached {
    minute: Minute,
    era: i64,
    start: Option<Start>,
}

/// The same for a minute in the form of RFC 3164, found by its text.
#[derive(Clone, Copy, Debug, Default)]
struct CachedText {
    /// `Mmm dd hh:mm:`, and the space after the seconds. All zeroes in an unused entry, which no stamp is.
    text: u8x16,
    era: i64,
    micros: i64,
    offset_minutes: i16,
}

#[derive(Debug)]
pub(super) struct Calendar {
    /// The senders' zone.
    pub zone: TimeZone,
    cache: [Cached; CACHED_MINUTES],
    by_text: [CachedText; CACHED_MINUTES],
}

impl Calendar {
    pub fn new(zone: TimeZone) -> Self {
        Self { zone, cache: Default::default(), by_text: Default::default() }
    }

    /// The microseconds and the offset of `Mmm dd hh:mm:ss `. Only its seconds are read, if the rest is known.
    #[inline(always)]
    pub fn resolve_plain(&mut self, stamp: &[u8; PLAIN_STAMP_BYTES], received: i64) -> Option<(i64, i16)> {
        const SECONDS: u8x16 = u8x16::from_array([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0]);
        let [tens @ 0..6, ones @ 0..10] = [stamp[13], stamp[14]].map(|digit| digit.wrapping_sub(b'0')) else {
            return None;
        };
        let second = 10 * tens + ones;
        let (text, era) = (u8x16::from_array(*stamp) | SECONDS, received >> ERA_BITS);
        let index = (usize::from(stamp[8]) * 7 + usize::from(stamp[10]) * 10 + usize::from(stamp[11])) % CACHED_MINUTES;
        if self.by_text[index].text != text || self.by_text[index].era != era {
            let start = self.start_of_plain(stamp, received)?;
            self.by_text[index] =
                CachedText { text, era, micros: start.micros(), offset_minutes: start.offset_minutes() };
        }
        Some((self.by_text[index].micros + i64::from(second) * MICROS_PER_SECOND, self.by_text[index].offset_minutes))
    }

    #[inline(never)]
    fn start_of_plain(&mut self, text: &[u8], received: i64) -> Option<Time> {
        self.resolve(&Stamp { micros: 0, ..stamp::plain(text)? }, received)
    }

    /// The reading of `stamp` that is nearest to `received`, or `None` for a date that does not exist.
    #[inline(always)]
    pub fn resolve(&mut self, stamp: &Stamp, received: i64) -> Option<Time> {
        let (minute, era) = (stamp.minute, received >> ERA_BITS);
        let cached = &mut self.cache[(usize::from(minute.hour) * 7 + usize::from(minute.minute)) % CACHED_MINUTES];
        if cached.minute != minute || cached.era != era {
            *cached = Cached { minute, era, start: nearest_start(minute, &self.zone, era << ERA_BITS) };
        }
        let (second, offset) = cached.start?;
        Some(Time::new(second * MICROS_PER_SECOND + i64::from(stamp.micros), offset, stamp.fraction_digits, stamp.zulu))
    }
}

#[inline(never)]
fn nearest_start(minute: Minute, zone: &TimeZone, now: i64) -> Option<Start> {
    let now = Time::new(now, 0, 0, false);
    let distance = |start: &Start| (start.0 - now.micros() / MICROS_PER_SECOND).abs();
    if let Some(year) = minute.year {
        return starts(minute, year as i16, zone)?.into_iter().min_by_key(distance);
    }
    let this_year = now.civil().year();
    let readings = (this_year - 1..=this_year + 1).filter_map(|year| starts(minute, year, zone)).flatten();
    readings.min_by_key(distance).filter(|start| distance(start) <= MAX_YEARLESS_SECONDS)
}

/// The two readings of a minute. They differ only in the hour that the autumn's change of clocks repeats.
fn starts(minute: Minute, year: i16, zone: &TimeZone) -> Option<[Start; 2]> {
    let [month, day, hour, minutes] = [minute.month, minute.day, minute.hour, minute.minute].map(|part| part as i8);
    let civil = DateTime::new(year, month, day, hour, minutes, 0, 0).ok()?;
    let as_utc = Offset::UTC.to_timestamp(civil).ok()?.as_second();
    let in_minutes = |offset: Offset| (offset.seconds() / 60) as i16;
    let offsets = match minute.offset_minutes {
        Some(offset) => [offset; 2],
        None => match zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Gap { before: offset, .. } => {
                [in_minutes(offset); 2]
            }
            AmbiguousOffset::Fold { before, after } => [before, after].map(in_minutes),
        },
    };
    Some(offsets.map(|offset| (as_utc - i64::from(offset) * 60, offset)))
}
