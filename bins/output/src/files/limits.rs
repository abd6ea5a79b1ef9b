//! When a file is due for rotation, and how much of a text it takes before then.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ringlog_plan::{FileTarget, Period, Rotation};
use ringlog_sys::poll::PollSet;

use ringlog_ipc::rotation::period_end;

/// The wall clock can jump during a sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// What the outputs that share a file ask of it.
#[derive(Default)]
pub struct Limits {
    /// With the output that has it.
    pub rotation: Option<(String, Rotation)>,
    pub max_size: Option<u64>,
}

impl Limits {
    pub fn add(&mut self, output: &str, target: &FileTarget) {
        self.rotation = self.rotation.take().or(target.rotate.map(|rotation| (output.to_owned(), rotation)));
        self.max_size = self.max_size.into_iter().chain(target.max_size).min();
    }

    pub fn any(&self) -> bool {
        self.rotation.is_some() || self.max_size.is_some()
    }

    pub fn rotation_size(&self) -> Option<u64> {
        self.rotation.as_ref()?.1.size
    }

    pub fn period(&self) -> Option<Period> {
        self.rotation.as_ref()?.1.every
    }

    /// The bytes of the whole lines that `max_size` lets into a file of this size.
    pub fn allowed(&self, size: u64, text: &[u8]) -> usize {
        match self.max_size.map(|most| most.saturating_sub(size)) {
            Some(room) if room < text.len() as u64 => {
                memchr::memrchr(b'\n', &text[..room as usize]).map_or(0, |at| at + 1)
            }
            _ => text.len(),
        }
    }

    /// The bytes up to the end of the line with which a file of this size reaches the rotation size.
    pub fn before_rotation(&self, size: u64, text: &[u8]) -> usize {
        match self.rotation_size().map(|limit| limit.saturating_sub(size)) {
            Some(room) if room < text.len() as u64 => line_end(text, room as usize),
            _ => text.len(),
        }
    }
}

/// The first place at or after `at` where a line starts or the text ends.
pub fn line_end(text: &[u8], at: usize) -> usize {
    let Some(last) = at.checked_sub(1) else { return 0 };
    memchr::memchr(b'\n', &text[last..]).map_or(text.len(), |newline| at + newline)
}

/// Says when any of several periods has ended, so that quiet files are rotated too.
pub struct Calendar {
    periods: Vec<Period>,
    next: Option<Timestamp>,
}

impl Calendar {
    /// It is due at once, for the periods that ended while nothing ran.
    pub fn new(periods: Vec<Period>) -> Self {
        Calendar { next: (!periods.is_empty()).then_some(Timestamp::MIN), periods }
    }

    #[inline]
    pub fn take_due(&mut self, zone: &TimeZone) -> bool {
        let Some(now) = self.next.and_then(|next| Some(Timestamp::now()).filter(|&now| next <= now)) else {
            return false;
        };
        self.next = self.periods.iter().map(|&period| period_end(period, now, zone)).min();
        true
    }

    pub fn register(&self, poll: &mut PollSet) {
        if let Some(next) = self.next {
            poll.at_most(
                Duration::try_from(next.duration_since(Timestamp::now())).unwrap_or_default().min(LONGEST_SLEEP),
            );
        }
    }
}
