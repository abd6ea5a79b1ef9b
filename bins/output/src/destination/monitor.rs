//! Wraps every driver: one that delivers nothing does not show as `ok`, a line that is cut is logged, and one that is
//! refused becomes a dead letter.

use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_ipc::OutputState;
use ringlog_ipc::handlers::STALLED;
use ringlog_plan::DeadLetterFiles;
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Formatter, Record};

use super::dead_letters::DeadLetters;
use super::driver::{Counts, Driver, MAX_SPAN};
use super::status::Status;

/// How long lines may wait with none delivered, as [`STALLED`] says. A failover, after 10 s, comes first.
const STALL_TIMEOUT: Duration = Duration::from_secs(12);
/// Fewer than this are taken for bad lines, and not for a fault of the destination.
const DROPS_IN_A_ROW: u64 = 5;
const DROPPING: &str = "it is dropping every line";

pub struct Monitor {
    pub driver: Box<dyn Driver>,
    pub status: Rc<Status>,
    pub dead_letters: Option<DeadLetters>,
    line: Vec<u8>,
    pub accepted: u64,
    /// Delivered or given up on.
    done: u64,
    abandoned: u64,
    /// Since when lines have waited with none done.
    waiting_since: Option<Instant>,
    /// When the destination last had a fault of its own, which it logs itself.
    reported_at: Option<Instant>,
    stall_logged: bool,
    drops_in_a_row: u64,
    /// When a run of drops stops counting as a fault, if it does not go on.
    dropping_until: Option<Instant>,
    /// In place of [`DROPPING`], for a destination that gives reasons.
    refusing: Option<String>,
    max_line_bytes: usize,
    unannounced_cuts: u64,
    cut_warnings: Backoff,
}

impl Monitor {
    pub fn new(driver: Box<dyn Driver>, status: Rc<Status>, dead_letters: Option<DeadLetterFiles>) -> Self {
        Monitor {
            dead_letters: dead_letters.map(|files| DeadLetters::new(status.clone(), files)),
            max_line_bytes: driver.properties().max_line_bytes.unwrap_or(usize::MAX),
            driver,
            status,
            line: Vec::new(),
            accepted: 0,
            done: 0,
            abandoned: 0,
            waiting_since: None,
            reported_at: None,
            stall_logged: false,
            drops_in_a_row: 0,
            dropping_until: None,
            refusing: None,
            unannounced_cuts: 0,
            cut_warnings: Backoff::new(Duration::from_secs(5), Duration::from_secs(600)),
        }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        let is_near = |first: u64| self.accepted - first < MAX_SPAN as u64;
        let has_room = |letters: &DeadLetters| letters.has_room() && letters.unsaved().next().is_none_or(is_near);
        self.driver.has_room() && self.dead_letters.as_ref().is_none_or(has_room)
    }

    /// The driver's, but a refused line is not done until it is stored.
    pub fn counts(&self) -> Counts {
        let own = self.driver.counts();
        let Some(mut unsaved) = self.dead_letters.as_ref().map(DeadLetters::unsaved) else { return own };
        let count = unsaved.len() as u64;
        let settled = unsaved.next().map_or(own.settled, |first| first.min(own.settled));
        let done_out_of_order = own.settled + own.done_out_of_order - count - settled;
        Counts { settled, done_out_of_order, abandoned: own.abandoned - count }
    }

    pub fn is_done(&self, line: u64) -> bool {
        let is_unsaved = self.dead_letters.as_ref().is_some_and(|letters| letters.holds(line));
        !is_unsaved && (line < self.driver.counts().settled || self.driver.is_done(line))
    }

    fn count_progress(&mut self, now: Instant) {
        // By the driver's counts, since a dead letter is stored later than the lines around it are delivered.
        let Counts { settled, done_out_of_order, abandoned } = self.driver.counts();
        let done = settled + done_out_of_order;
        let progress = done.saturating_sub(std::mem::replace(&mut self.done, done));
        let dropped = abandoned - std::mem::replace(&mut self.abandoned, abandoned);
        if progress > dropped {
            (self.drops_in_a_row, self.dropping_until) = (0, None);
        } else if dropped > 0 {
            self.drops_in_a_row += dropped;
            self.dropping_until = (self.drops_in_a_row >= DROPS_IN_A_ROW).then(|| now + STALL_TIMEOUT);
        }
        self.dropping_until.take_if(|until| *until <= now);
        self.waiting_since = (self.counts().settled < self.accepted)
            .then(|| self.waiting_since.filter(|_| progress == 0).unwrap_or(now));
    }

    fn report(&mut self, now: Instant) {
        let is_stalled = self.waiting_since.is_some_and(|since| since + STALL_TIMEOUT <= now);
        let obstacle = self.dead_letters.as_ref().and_then(|letters| letters.error.as_deref());
        self.status.observe(match (obstacle, self.dropping_until) {
            (Some(error), _) => Some((OutputState::Unreachable, error)),
            (_, Some(_)) => Some((OutputState::Failing, self.refusing.as_deref().unwrap_or(DROPPING))),
            _ => is_stalled.then_some((OutputState::Unreachable, STALLED)),
        });
        if self.stall_log_due().is_some_and(|due| due <= now) {
            self.stall_logged = true;
            tracing::warn!("output {}: {STALLED}; its records wait", self.status.output);
        } else if !is_stalled && std::mem::take(&mut self.stall_logged) {
            tracing::info!("output {}: it takes lines again", self.status.output);
        }
    }

    fn stall_log_due(&self) -> Option<Instant> {
        let since = self.waiting_since.filter(|_| !self.stall_logged && self.status.is_reported_ok())?;
        Some(self.reported_at.map_or(since, |at| at.max(since)) + STALL_TIMEOUT)
    }

    fn announce_cuts(&mut self) {
        let count @ 1.. = std::mem::take(&mut self.unannounced_cuts) else { return };
        let (output, limit, s) = (&self.status.output, self.max_line_bytes, if count == 1 { "" } else { "s" });
        tracing::warn!("output {output}: cut {count} line{s} at the limit of {limit} bytes");
        self.cut_warnings.fail();
    }

    #[inline]
    pub fn write(&mut self, record: &Record, formatter: &mut Formatter) {
        self.line.clear();
        formatter.write(record, &mut self.line);
        if self.line.len() > self.max_line_bytes {
            cut(&mut self.line, self.max_line_bytes);
            self.unannounced_cuts += 1;
        }
        self.accepted += 1;
        self.driver.accept(&self.line, record);
    }

    /// For a line that was formatted before.
    pub fn write_line(&mut self, line: &[u8], record: &Record) {
        self.accepted += 1;
        self.driver.accept(line, record);
    }

    pub fn advance(&mut self) {
        let was_faulty = !self.status.is_reported_ok();
        self.driver.advance();
        if let Some(letters) = &mut self.dead_letters {
            for (number, letter) in self.driver.take_refused() {
                if self.dropping_until.is_none() && !letter.reason.is_empty() {
                    self.refusing = Some(format!("it is refusing every record, one for: {}", letter.reason));
                }
                letters.add(number, letter);
            }
            letters.advance();
        }
        let now = Instant::now();
        self.reported_at = was_faulty.then_some(now).or(self.reported_at);
        self.count_progress(now);
        self.report(now);
        if self.unannounced_cuts > 0 && self.cut_warnings.is_over() {
            self.announce_cuts();
        }
    }

    pub fn register(&mut self, poll: &mut PollSet) {
        self.driver.register(poll);
        self.dead_letters.iter().for_each(|letters| letters.register(poll));
        let stall = self.waiting_since.filter(|_| !self.status.has_observed_fault()).map(|at| at + STALL_TIMEOUT);
        let cuts = self.cut_warnings.until().filter(|_| self.unannounced_cuts > 0);
        [stall, self.stall_log_due(), self.dropping_until, cuts].into_iter().flatten().for_each(|at| poll.until(at));
    }

    pub fn shrink(&mut self) {
        self.line = Vec::new();
        self.driver.shrink();
    }

    pub fn wind_down(&mut self) -> bool {
        self.announce_cuts();
        self.driver.wind_down() && !self.dead_letters.as_ref().is_some_and(DeadLetters::is_busy)
    }
}

/// It splits no UTF-8 character, for which some receivers refuse the whole line.
#[cold]
fn cut(line: &mut Vec<u8>, limit: usize) {
    let start_of_character = (limit.saturating_sub(3)..=limit).rev().find(|&at| line[at] & 0xc0 != 0x80);
    line.truncate(start_of_character.unwrap_or(limit));
}
