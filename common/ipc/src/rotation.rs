//! Rotation. An output says when a file is due, housekeeping compresses, and root's helpers change the names.

use std::cmp::Reverse;
use std::fmt;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use ringlog_plan::{Period, Rotation};
use serde::{Deserialize, Serialize};

use super::FileIdentity;

pub const COMPRESSED_ENDINGS: [&str; 5] = [".gz", ".xz", ".bz2", ".zst", ".lz4"];

/// One of an output's files, by the path at which it is written.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LogPath {
    pub output: String,
    pub path: Vec<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RotationRequest {
    /// From the writer: make an archive of the file, if it is still this one. With `busy`, more lines are waiting.
    /// Answered with whether it did.
    Rotate { log: LogPath, identity: FileIdentity, busy: bool },
    /// From the writer of a path with fields: rotate the files whose period is over, and those that were written in or
    /// after this second of the epoch, if together they are `at_least` so many. Answered with their paths, and the first failure.
    RotateMany { output: String, written_since: Option<i64>, at_least: usize },
    /// From housekeeping, like the rest. Prunes the archives of all of an output's files, and rotates those with fields
    /// whose period is over. Answered with the files that have archives to compress, each with the stamp of
    /// the oldest unless it is numbered, and the first failure.
    Sweep { output: String },
    /// Prunes a file's archives. With `compress`, it is answered with a [`Draft`] if one is still to be compressed.
    Tidy { log: LogPath, compress: bool },
    /// Answered with a [`Draft`] for this archive, if it is still there. Unlike `Tidy`, it lists no directory.
    Compress { log: LogPath, stamp: Stamp },
    /// Puts a finished draft in the place of its source. Answered with false if the source has changed meanwhile.
    Publish { log: LogPath, draft: Draft },
}

impl RotationRequest {
    /// Its output, and its file's path if it is about one file.
    pub fn subject(&self) -> (&String, &[u8]) {
        match self {
            Self::Sweep { output } | Self::RotateMany { output, .. } => (output, &[]),
            Self::Rotate { log, .. }
            | Self::Tidy { log, .. }
            | Self::Compress { log, .. }
            | Self::Publish { log, .. } => (&log.output, &log.path),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RotationCommand {
    /// To outputs: rotate every open file that has `rotate`.
    RotateAll,
    /// To housekeeping, and to the file's writers. An empty path stands for many of the output's files.
    Rotated(LogPath),
}

/// Comes with two descriptors: the archive, and the empty file into which it is to be compressed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Draft {
    /// It is zero for a numbered archive.
    pub stamp: Stamp,
    pub size: u64,
    /// For a numbered archive, whose name may change meanwhile: its inode, and the seconds and nanoseconds of its
    /// last change. An inode alone may have passed to a later file.
    pub numbered: Option<(u64, i64, i64)>,
}

/// What tells a file's archives apart, and orders them: `YYYYMMDD-HHMMSS[-N]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub date: u32,
    pub time: u32,
    pub serial: u32,
}

/// The forms in which an archive can exist.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Plain,
    Draft,
    Compressed,
}

impl Form {
    pub const ALL: [Form; 3] = [Form::Draft, Form::Compressed, Form::Plain];

    pub fn suffix(self) -> &'static str {
        match self {
            Form::Plain => "",
            Form::Draft => ".gz.part",
            Form::Compressed => ".gz",
        }
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:08}-{:06}", self.date, self.time)?;
        if self.serial > 0 { write!(f, "-{}", self.serial) } else { Ok(()) }
    }
}

/// Splits an archive's name or path into that of its file, its stamp and its form.
pub fn split_archive_name(name: &[u8]) -> Option<(&[u8], Stamp, Form)> {
    let strip = |form: Form| Some((name.strip_suffix(form.suffix().as_bytes())?, form));
    let (rest, form) = Form::ALL.into_iter().find_map(strip)?;
    let dot = memchr::memrchr(b'.', rest)?;
    let text = str::from_utf8(&rest[dot + 1..]).ok()?;
    let mut numbers = text.splitn(3, '-').map(|number| number.parse().ok());
    let stamp = Stamp { date: numbers.next()??, time: numbers.next()??, serial: numbers.next().unwrap_or(Some(0))? };
    let is_exact = stamp.date < 100_000_000 && stamp.time < 1_000_000 && stamp.to_string() == text;
    is_exact.then_some((&rest[..dot], stamp, form))
}

/// Which of a file's archives one is. The oldest sorts first: a rotation with numbers leaves no stamped archive, so
/// any that are there came later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ArchiveId {
    Numbered(Reverse<u32>),
    Stamped(Stamp),
}

impl ArchiveId {
    /// The oldest numbered archive has this name during the rotation that ends its time.
    pub const EXPIRED: Self = Self::number(Rotation::MAX_NUMBERED);

    pub const fn number(number: u32) -> Self {
        ArchiveId::Numbered(Reverse(number))
    }
}

/// Like [`split_archive_name`], but it also takes the numbers that `rotation` gives. Higher ones are another program's.
pub fn archive_of<'a>(name: &'a [u8], rotation: Option<&Rotation>) -> Option<(&'a [u8], ArchiveId, Form)> {
    if let Some((live, stamp, form)) = split_archive_name(name) {
        return Some((live, ArchiveId::Stamped(stamp), form));
    }
    let numbers = rotation?.numbers()?;
    let compressed = name.strip_suffix(Form::Compressed.suffix().as_bytes());
    let (rest, form) = compressed.map_or((name, Form::Plain), |rest| (rest, Form::Compressed));
    let dot = memchr::memrchr(b'.', rest)?;
    let text = str::from_utf8(&rest[dot + 1..]).ok()?;
    let number = text.parse().ok().filter(|number: &u32| number.to_string() == text)?;
    let id = ArchiveId::number(number);
    (number < numbers || id == ArchiveId::EXPIRED).then_some((&rest[..dot], id, form))
}

/// Where a file stands among the rotated ones of its path. The oldest sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Age {
    /// `NAME.1`, where a higher number is older, or `NAME.old`.
    Numbered(Reverse<u32>),
    /// `NAME-20260304`, `NAME-2026-03-04` or the like, by its digits.
    Dated(Vec<u8>),
    Stamped(Stamp),
}

/// Splits a name that the daemon, logrotate or savelog gives a rotated file, compressed or not.
pub fn split_rotated_name(name: &[u8]) -> Option<(&[u8], Age)> {
    if let Some((live, stamp, _)) = split_archive_name(name) {
        return Some((live, Age::Stamped(stamp)));
    }
    let rest = COMPRESSED_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending.as_bytes())).unwrap_or(name);
    if let Some(live) = rest.strip_suffix(b".old") {
        return Some((live, Age::Numbered(Reverse(1))));
    }
    let tail = rest.iter().rposition(|byte| !matches!(byte, b'0'..=b'9' | b'-' | b'_' | b'.')).map_or(0, |at| at + 1);
    // A name can end in digits of its own, as an address does.
    let is_year = |at: usize| matches!(rest[at + 1..], [b'2', b'0', b'0'..=b'9', b'0'..=b'9', _, _, ..]);
    if let Some(at) = (tail.max(1)..rest.len()).find(|&at| !rest[at].is_ascii_digit() && is_year(at)) {
        return Some((&rest[..at], Age::Dated(rest[at..].iter().copied().filter(u8::is_ascii_digit).collect())));
    }
    let dot = memchr::memrchr(b'.', rest).filter(|&dot| dot >= tail.max(1))?;
    Some((&rest[..dot], Age::Numbered(Reverse(str::from_utf8(&rest[dot + 1..]).ok()?.parse().ok()?))))
}

/// When the hour, day, week or month that holds `time` ends. Weeks start on Monday.
pub fn period_end(period: Period, time: Timestamp, zone: &TimeZone) -> Timestamp {
    let local = zone.to_datetime(time);
    let next_day = match period {
        Period::Hour => {
            let past = i64::from(local.minute()) * 60 + i64::from(local.second());
            return Timestamp::from_second(time.as_second() - past + 3600).unwrap_or(Timestamp::MAX);
        }
        Period::Day => local.date().tomorrow(),
        Period::Week => local.date().checked_add((7 - local.weekday().to_monday_zero_offset()).days()),
        Period::Month => local.date().last_of_month().tomorrow(),
    };
    next_day.and_then(|day| zone.to_timestamp(day.at(0, 0, 0, 0))).unwrap_or(Timestamp::MAX)
}

/// When a file was last written.
pub fn modified(metadata: &std::fs::Metadata) -> Timestamp {
    Timestamp::from_second(std::os::unix::fs::MetadataExt::mtime(metadata)).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_rotation_gives_are_archives() {
        let stamp = Stamp { date: 20260304, time: 91502, serial: 12 };
        assert_eq!(split_archive_name(b"a.log.20260304-091502-12.gz"), Some((&b"a.log"[..], stamp, Form::Compressed)));
        for other in ["a.log", "a.1", "a.2.gz", "a.2026-03-04", "a.20260304-091502-0", "a.20260304-091502.bak"] {
            assert_eq!(split_archive_name(other.as_bytes()), None, "{other}");
        }
    }

    #[test]
    fn rotated_files_of_other_programs_sort_oldest_first() {
        for names in [
            ["10.0.0.1.10.gz", "10.0.0.1.2.xz", "10.0.0.1.1"],
            ["10.0.0.1-20251231.gz", "10.0.0.1-2026-01-07", "10.0.0.1.20260114-000000"],
        ] {
            let split = names.map(|name| split_rotated_name(name.as_bytes()).unwrap());
            assert!(split.is_sorted_by(|one, next| one.1 < next.1), "{split:?}");
            assert_eq!(split.map(|(live, _)| live), [b"10.0.0.1"; 3]);
        }
        for other in ["a.log", "a.gz", "web-1", "1", "a.1.bak"] {
            assert_eq!(split_rotated_name(other.as_bytes()), None, "{other}");
        }
    }

    #[test]
    fn periods_end_by_the_local_calendar() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        for (period, time, end) in [
            (Period::Hour, "2026-10-25T02:30:00+02:00", "2026-10-25T02:00:00+01:00"),
            (Period::Hour, "2026-10-25T02:30:00+01:00", "2026-10-25T03:00:00+01:00"),
            (Period::Day, "2026-10-25T00:00:00+02:00", "2026-10-26T00:00:00+01:00"),
            (Period::Week, "2026-03-02T00:00:00+01:00", "2026-03-09T00:00:00+01:00"),
            (Period::Week, "2026-03-08T23:59:59+01:00", "2026-03-09T00:00:00+01:00"),
            (Period::Month, "2026-12-31T12:00:00+01:00", "2027-01-01T00:00:00+01:00"),
        ] {
            assert_eq!(period_end(period, time.parse().unwrap(), &zone), end.parse().unwrap(), "{period:?} {time}");
        }
    }
}
