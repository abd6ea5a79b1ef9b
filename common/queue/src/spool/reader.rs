//! Finding a frame in a spool by its number.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use ringlog_sys::files::is_shortage;

use super::dir::SpoolDir;
use super::frames::{FIRST_FRAME, Version, read_up_to};

/// More than any producer writes to one. What lies beyond is never read.
pub(crate) const MAX_SEGMENT_BYTES: u64 = 16 << 20;
/// After this long, a part of a segment that cannot be read is taken for damage, if the rest can be.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct SpoolReader {
    dir: SpoolDir,
    current: Option<Reading>,
    pub(crate) failing_since: Option<Instant>,
    /// Retries have been in vain, and no frame has been read since.
    has_given_up: bool,
    pub(crate) damage: Vec<u8>,
}

struct Reading {
    first: u64,
    file: File,
    version: Version,
    offset: u64,
}

pub enum Found {
    Here {
        records: u32,
    },
    /// The spool has no whole frame before this number.
    Later(u64),
    /// The spool cannot be read just now, which says nothing about what it holds.
    Unreadable,
}

/// One look for a frame.
struct Wanted<'a> {
    sequence: u64,
    shares: &'a mut Vec<u8>,
    payload: &'a mut Vec<u8>,
    past_errors: bool,
    /// What was passed over on the way.
    damage: Vec<u8>,
}

impl SpoolReader {
    pub fn new(dir: SpoolDir) -> Self {
        SpoolReader { dir, current: None, failing_since: None, has_given_up: false, damage: Vec::new() }
    }

    pub(crate) fn read(&mut self, sequence: u64, shares: &mut Vec<u8>, payload: &mut Vec<u8>) -> Found {
        let past_errors = self.has_given_up || self.failing_since.is_some_and(|since| since.elapsed() >= RETRY_TIMEOUT);
        let mut wanted = Wanted { sequence, shares, payload, past_errors, damage: Vec::new() };
        match self.find(&mut wanted) {
            Ok(found) => {
                if matches!(found, Found::Later(_)) && (self.damage.len() as u64) < MAX_SEGMENT_BYTES {
                    self.damage.append(&mut wanted.damage);
                }
                (self.failing_since, self.has_given_up) = (None, past_errors && matches!(found, Found::Later(_)));
                found
            }
            Err(error) => {
                if self.failing_since.is_none() {
                    tracing::error!("cannot read a spool, and will keep trying: {error}");
                    self.failing_since = Some(Instant::now());
                }
                Found::Unreadable
            }
        }
    }

    /// Lets go of the open segment, so that deleting it frees its space.
    pub(crate) fn close(&mut self) {
        (self.current, self.has_given_up) = (None, false);
    }

    fn find(&mut self, wanted: &mut Wanted) -> io::Result<Found> {
        if let Some(found) = self.current.as_mut().map(|reading| reading.seek(wanted)).transpose()?.flatten() {
            return Ok(found);
        }
        let segments = self.dir.segments()?;
        let (earlier, later) = segments.split_at(segments.partition_point(|&first| first <= wanted.sequence));
        let already_read = self.current.as_ref().map(|reading| reading.first);
        if let Some(&first) = earlier.last().filter(|&&first| Some(first) != already_read) {
            self.current = match Reading::open(&self.dir, first) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                Err(error) if wanted.past_errors && !is_shortage(&error) && self.disk_works(&error, later) => None,
                other => other?,
            };
            if let Some(found) = self.current.as_mut().map(|reading| reading.seek(wanted)).transpose()?.flatten() {
                return Ok(found);
            }
        }
        Ok(Found::Later(later.first().copied().unwrap_or(u64::MAX)))
    }

    /// A disk that is away for a while must not cost its whole spool.
    fn disk_works(&self, error: &io::Error, later: &[u64]) -> bool {
        error.raw_os_error() != Some(Errno::EIO as i32)
            || later.first().is_some_and(|&next| Reading::open(&self.dir, next).is_ok())
    }
}

impl Reading {
    /// None for a segment of a later release.
    fn open(dir: &SpoolDir, first: u64) -> io::Result<Option<Self>> {
        let file = dir.open(first)?;
        Ok(Version::of_segment(&file)?.map(|version| Reading { first, file, version, offset: FIRST_FRAME }))
    }

    /// None at the segment's end. The offset stays on the frame that was found, which may be asked for again.
    fn seek(&mut self, wanted: &mut Wanted) -> io::Result<Option<Found>> {
        loop {
            match self.step(wanted) {
                Ok(Some(found)) => return Ok(Some(found)),
                Ok(None) => {}
                Err(_) if wanted.past_errors && Version::of_segment(&self.file).is_ok() => {}
                Err(error) => return Err(error),
            }
            // At the end, a frame may still be on its way, so the offset stays.
            let size = self.file.metadata()?.len().min(MAX_SEGMENT_BYTES);
            let next = self.version.search(&self.file, self.offset, size, wanted.past_errors)?.map(|(frame, _)| frame);
            let mut passed = vec![0; next.map_or(size, |frame| frame.offset).saturating_sub(self.offset) as usize];
            // It is only for people to look at, and may be what could not be read.
            let length = read_up_to(&self.file, &mut passed, self.offset).unwrap_or(0);
            wanted.damage.extend(&passed[..length]);
            let Some(frame) = next else { return Ok(None) };
            self.offset = frame.offset;
        }
    }

    /// Goes from header to header. None where that ends at anything but a whole frame that is not too early.
    fn step(&mut self, wanted: &mut Wanted) -> io::Result<Option<Found>> {
        while let Some(frame) = self.version.frame_at(&self.file, self.offset)?.filter(|f| f.end() <= MAX_SEGMENT_BYTES)
        {
            // A header of version 1 has no checksum of its own.
            let must_check = frame.sequence >= wanted.sequence || self.version == Version::One;
            if must_check && !frame.read(&self.file, wanted.shares, wanted.payload)? {
                break;
            }
            match frame.sequence.cmp(&wanted.sequence) {
                std::cmp::Ordering::Less => self.offset = frame.end(),
                std::cmp::Ordering::Equal => return Ok(Some(Found::Here { records: frame.records })),
                std::cmp::Ordering::Greater => return Ok(Some(Found::Later(frame.sequence))),
            }
        }
        Ok(None)
    }
}
