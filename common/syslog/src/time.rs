//! A record's time, as its sender wrote it, and the text forms of that time.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

pub(crate) const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub(crate) const MONTH_NAMES: [&[u8; 3]; 12] =
    [b"Jan", b"Feb", b"Mar", b"Apr", b"May", b"Jun", b"Jul", b"Aug", b"Sep", b"Oct", b"Nov", b"Dec"];
/// The length of `Mmm dd hh:mm:ss` and the space after it.
pub(crate) const PLAIN_STAMP_BYTES: usize = 16;
/// 0001-01-03 and 9999-12-28: with any offset, the year has four digits.
const EARLIEST: i64 = -62_135_424_000 * MICROS_PER_SECOND;
const LATEST: i64 = 253_401_955_200 * MICROS_PER_SECOND;
const MAX_OFFSET_MINUTES: i16 = 24 * 60 - 1;

/// An instant, with the offset and precision in which it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time {
    micros: i64,
    offset_minutes: i16,
    fraction_digits: u8,
    zulu: bool,
}

impl Time {
    /// Values out of range are clamped, since they may come from a hostile process.
    #[inline]
    pub(crate) fn new(micros: i64, offset_minutes: i16, fraction_digits: u8, zulu: bool) -> Self {
        Self {
            micros: micros.clamp(EARLIEST, LATEST),
            offset_minutes: offset_minutes.clamp(-MAX_OFFSET_MINUTES, MAX_OFFSET_MINUTES),
            fraction_digits: fraction_digits.min(6),
            zulu: zulu && offset_minutes == 0,
        }
    }

    /// Microseconds since the epoch, as a clock in `zone` shows them.
    pub fn in_zone(micros: i64, zone: &TimeZone) -> Self {
        let offset = zone.to_offset(Self::new(micros, 0, 6, false).timestamp());
        Self::new(micros, (offset.seconds() / 60) as i16, 6, false)
    }

    /// Microseconds since the epoch.
    #[inline]
    pub fn micros(self) -> i64 {
        self.micros
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.micros).unwrap_or_default()
    }

    /// Minutes east of UTC.
    #[inline]
    pub fn offset_minutes(self) -> i16 {
        self.offset_minutes
    }

    /// How many digits followed the seconds, up to six.
    #[inline]
    pub fn fraction_digits(self) -> u8 {
        self.fraction_digits
    }

    /// Whether the offset was written as `Z`.
    #[inline]
    pub fn is_zulu(self) -> bool {
        self.zulu
    }

    /// The date and time on the sender's clock.
    pub fn civil(self) -> DateTime {
        Offset::from_seconds(i32::from(self.offset_minutes) * 60).unwrap_or(Offset::UTC).to_datetime(self.timestamp())
    }

    #[inline]
    pub(crate) fn with_numeric_offset(self) -> Self {
        Self { zulu: false, ..self }
    }
}

/// A time zone that remembers its last answer.
#[derive(Clone, Debug)]
pub(crate) struct LocalZone {
    pub zone: TimeZone,
    /// A second since the epoch, and the offset in force during it.
    last: (i64, i16),
}

impl LocalZone {
    pub fn new(zone: TimeZone) -> Self {
        Self { zone, last: (i64::MIN, 0) }
    }

    #[inline]
    pub fn time(&mut self, micros: i64) -> Time {
        let second = micros.div_euclid(MICROS_PER_SECOND);
        if second != self.last.0 {
            self.last = (second, Time::in_zone(micros, &self.zone).offset_minutes);
        }
        Time::new(micros, self.last.1, 6, false)
    }
}

/// Writes times. It keeps the text of the last minute, so most cost only their seconds.
#[derive(Clone, Debug)]
pub(crate) struct TimeWriter {
    /// When that minute began, in microseconds, and its offset.
    minute: (i64, i16),
    rfc3339: [u8; 32],
    rfc3164: [u8; 15],
}

impl Default for TimeWriter {
    fn default() -> Self {
        Self { minute: (i64::MIN, 0), rfc3339: *b"0000-00-00T00:00:00.000000+00:00", rfc3164: *b"Jan  0 00:00:00" }
    }
}

impl TimeWriter {
    /// `2026-03-04T09:15:02.123456+01:00`, always in full, so that every part has a fixed place.
    #[inline]
    pub fn full(&mut self, time: Time) -> [u8; 32] {
        let micros = self.enter_minute(time);
        let mut text = self.rfc3339;
        put_pair(&mut text, 17, micros / 1_000_000);
        put_pair(&mut text, 20, micros / 10_000 % 100);
        put_pair(&mut text, 22, micros / 100 % 100);
        put_pair(&mut text, 24, micros % 100);
        text
    }

    /// RFC 3339, with the time's own precision and form of offset.
    #[inline(always)]
    pub fn rfc3339(&mut self, time: Time, out: &mut Vec<u8>) {
        let micros = self.enter_minute(time);
        let start = out.len();
        out.extend_from_slice(&self.rfc3339);
        let text = &mut out[start..start + 32];
        put_pair(text, 17, micros / 1_000_000);
        let mut end = 19;
        if time.fraction_digits > 0 {
            put_pair(text, 20, micros / 10_000 % 100);
            put_pair(text, 22, micros / 100 % 100);
            put_pair(text, 24, micros % 100);
            end = 20 + usize::from(time.fraction_digits);
        }
        if time.zulu {
            text[end] = b'Z';
            out.truncate(start + end + 1);
        } else {
            text[end..end + 6].copy_from_slice(&self.rfc3339[26..]);
            out.truncate(start + end + 6);
        }
    }

    /// `Mar  4 09:15:02`.
    #[inline]
    pub fn rfc3164(&mut self, time: Time, out: &mut Vec<u8>) {
        let micros = self.enter_minute(time);
        let start = out.len();
        out.extend_from_slice(&self.rfc3164);
        put_pair(out, start + 13, micros / 1_000_000);
    }

    /// Makes the texts those of `time`'s minute, and returns the microseconds since it began.
    #[inline(always)]
    fn enter_minute(&mut self, time: Time) -> u32 {
        if !(0..MICROS_PER_MINUTE).contains(&time.micros.wrapping_sub(self.minute.0))
            || time.offset_minutes != self.minute.1
        {
            self.write_minute(time);
        }
        (time.micros - self.minute.0) as u32
    }

    #[inline(never)]
    fn write_minute(&mut self, time: Time) {
        self.minute = (time.micros - time.micros.rem_euclid(MICROS_PER_MINUTE), time.offset_minutes);
        let (civil, offset) = (time.civil(), time.offset_minutes.abs());
        let year = civil.year();
        let [month, day, hour, minute] = [civil.month(), civil.day(), civil.hour(), civil.minute()].map(i16::from);
        let pairs = [year / 100, year % 100, month, day, hour, minute, offset / 60, offset % 60];
        for (at, value) in [0, 2, 5, 8, 11, 14, 27, 30].into_iter().zip(pairs) {
            put_pair(&mut self.rfc3339, at, value as u32);
        }
        self.rfc3339[26] = if time.offset_minutes < 0 { b'-' } else { b'+' };
        self.rfc3164[..3].copy_from_slice(MONTH_NAMES[month as usize - 1]);
        self.rfc3164[4] = if day < 10 { b' ' } else { self.rfc3339[8] };
        self.rfc3164[5] = self.rfc3339[9];
        self.rfc3164[7..12].copy_from_slice(&self.rfc3339[11..16]);
    }
}

#[inline]
fn put_pair(text: &mut [u8], at: usize, value: u32) {
    const PAIRS: [[u8; 2]; 128] = {
        let (mut pairs, mut value) = ([[b'0'; 2]; 128], 0);
        while value < 100 {
            pairs[value as usize] = [b'0' + value / 10, b'0' + value % 10];
            value += 1;
        }
        pairs
    };
    text[at..at + 2].copy_from_slice(&PAIRS[value as usize % PAIRS.len()]);
}
