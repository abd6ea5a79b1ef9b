//! The lines that a pool holds: which one a handler gets next, and which one causes failures. No I/O.
//!
//! An outage fails every line, so failures alone prove nothing. A line is marked dead only when it fails in a handler
//! that has delivered another line since this one last failed. It must also have failed as some handler's first line,
//! since a handler may fail after any number of good lines.

use std::collections::{BTreeSet, VecDeque};

use ringlog_ipc::dead_letters::Letter;

use crate::destination::driver::MAX_SPAN;

/// The failures after which a line can be marked dead.
const TRIES: u32 = 5;
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Lines {
    /// Numbered from `first`, which is the oldest that is not done.
    lines: VecDeque<PoolLine>,
    pub first: u64,
    /// The oldest that no handler has had.
    untried: u64,
    /// Those that a handler had, and did not deliver.
    pub returned: BTreeSet<u64>,
    /// Those that are to become dead letters, with the reason if a handler gave one.
    pub dead: Vec<(u64, Option<String>)>,
    /// How many in all are delivered or dead, in any order.
    pub done: u64,
    bytes: usize,
    /// Ticks whenever a line is assigned.
    clock: u64,
}

#[derive(Default)]
struct PoolLine {
    /// None once it is done.
    text: Option<Box<[u8]>>,
    assigned_at: u64,
    failed: Option<Box<Failures>>,
}

#[derive(Default)]
struct Failures {
    /// It is assigned alone. One failed probe is not enough, or a long outage would leave no line to be batched.
    suspect: bool,
    count: u32,
    last_at: u64,
    as_first_line: bool,
}

/// What a handler has shown since it started, or last refused a line.
#[derive(Default)]
pub struct HandlerHistory {
    /// When the latest line that it delivered was assigned.
    proven_at: Option<u64>,
    /// It is to try another line than the one that keeps failing. If that works, the fault lies with the line.
    pub probing: bool,
}

/// What a handler can take, and what the rest of the pool is doing.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub lines: usize,
    pub bytes: usize,
    /// It holds no line.
    pub idle: bool,
    /// Some slot has, or is about to have, a handler that has delivered nothing.
    pub has_new_handler: bool,
    /// False when only the gaps are to be filled.
    pub untried: bool,
}

impl HandlerHistory {
    pub fn is_new(&self) -> bool {
        self.proven_at.is_none()
    }

    fn works_since(&self, failed: &Failures) -> bool {
        self.proven_at.is_some_and(|at| at > failed.last_at)
    }

    fn may_try(&self, failed: &Failures, has_new_handler: bool) -> bool {
        failed.count < 2 || self.is_new() || (self.works_since(failed) && (failed.as_first_line || !has_new_handler))
    }
}

impl Lines {
    /// A newline would draw a second answer, which would acknowledge some other line.
    pub fn push(&mut self, text: &[u8]) {
        let text: Box<[u8]> = match memchr::memchr(b'\n', text) {
            None => text.into(),
            Some(_) => Vec::from_iter(text.split(|&byte| byte == b'\n')).join(&b"#012"[..]).into(),
        };
        self.bytes += text.len();
        self.lines.push_back(PoolLine { text: Some(text), ..PoolLine::default() });
    }

    pub fn has_room(&self, wanted: usize) -> bool {
        self.untried_count() < wanted && self.bytes < MAX_BYTES && self.lines.len() < MAX_SPAN
    }

    pub fn shrink(&mut self) {
        self.lines.shrink_to_fit();
    }

    pub fn waiting(&self) -> u64 {
        self.first + self.lines.len() as u64 - self.done
    }

    pub fn is_done(&self, number: u64) -> bool {
        self.line(number).text.is_none()
    }

    fn untried_count(&self) -> usize {
        self.lines.len() - (self.untried - self.first) as usize
    }

    /// How many are ready for a handler.
    pub fn ready_count(&self) -> usize {
        self.untried_count() + self.returned.len()
    }

    /// Whether a line is ready that has never failed on its own.
    pub fn has_fresh(&self) -> bool {
        let is_fresh = |&number: &u64| self.line(number).failed.as_ref().is_none_or(|failed| failed.count == 0);
        self.untried_count() > 0 || self.returned.iter().any(is_fresh)
    }

    /// Whether a line waits that a later one may have passed.
    pub fn has_gaps(&self) -> bool {
        !self.returned.is_empty()
    }

    pub fn text(&self, number: u64) -> &[u8] {
        self.line(number).text.as_deref().unwrap_or_default()
    }

    /// Whether the line must stay the only one that its handler holds.
    pub fn is_suspect(&self, number: u64) -> bool {
        self.line(number).failed.as_ref().is_some_and(|failed| failed.suspect)
    }

    /// Replaces the contents of `batch` with the lines for one handler.
    pub fn assign(&mut self, history: &HandlerHistory, capacity: Capacity, batch: &mut Vec<u64>) {
        batch.clear();
        let mut bytes = 0;
        while let Some(number) = self.choose(history, capacity).filter(|_| batch.len() < capacity.lines) {
            let alone = history.probing || self.is_suspect(number);
            bytes += self.text(number).len() + 1;
            if (alone && !capacity.idle) || (!batch.is_empty() && (alone || bytes > capacity.bytes)) {
                break;
            }
            if !self.returned.remove(&number) {
                self.untried += 1;
            }
            self.clock += 1;
            self.line_mut(number).assigned_at = self.clock;
            batch.push(number);
            if alone {
                break;
            }
        }
    }

    fn choose(&self, history: &HandlerHistory, capacity: Capacity) -> Option<u64> {
        let untried = (capacity.untried && self.untried_count() > 0).then_some(self.untried);
        let failed = |number: &u64| self.line(*number).failed.as_deref();
        let mut returned = self.returned.iter().copied();
        if history.probing {
            return returned.chain(untried).min_by_key(|number| failed(number).map_or(0, |failed| failed.count));
        }
        returned
            .find(|number| failed(number).is_none_or(|failed| history.may_try(failed, capacity.has_new_handler)))
            .or(untried)
    }

    pub fn delivered(&mut self, number: u64, by: &mut HandlerHistory) {
        *by = HandlerHistory { proven_at: by.proven_at.max(Some(self.line(number).assigned_at)), probing: false };
        self.finish(number);
    }

    /// Takes back lines that a handler read and did not deliver. Returns the history of whoever comes next.
    pub fn failed(&mut self, numbers: &[u64], by: &HandlerHistory) -> HandlerHistory {
        let (now, mut wants_probe) = (self.clock, false);
        let others_wait = self.untried_count() > 0 || self.has_gaps();
        for &number in numbers {
            let failed = self.line_mut(number).failed.get_or_insert_default();
            failed.count += u32::from(numbers.len() == 1);
            failed.suspect = !by.probing || failed.count > 1;
            let is_dead = failed.count >= TRIES && failed.as_first_line && by.works_since(failed);
            wants_probe = !is_dead && failed.count >= TRIES - 1 && by.is_new() && !by.probing;
            failed.as_first_line |= numbers.len() == 1 && by.is_new();
            failed.last_at = now;
            if is_dead { self.dead.push((number, None)) } else { self.returned.extend([number]) }
        }
        HandlerHistory { proven_at: None, probing: wants_probe && others_wait }
    }

    pub fn take_dead(&mut self) -> Vec<(u64, Letter)> {
        let dead = std::mem::take(&mut self.dead);
        let letter = |(number, reason): (u64, Option<String>)| {
            let text = self.text(number);
            let unexplained = || Letter { text: text.into(), ..Letter::default() };
            let letter = reason.map_or_else(unexplained, |reason| Letter::of_line(text, &reason));
            self.finish(number);
            (number, letter)
        };
        dead.into_iter().map(letter).collect()
    }

    fn finish(&mut self, number: u64) {
        self.done += 1;
        self.bytes -= self.line_mut(number).text.take().map_or(0, |text| text.len());
        while self.lines.pop_front_if(|line| line.text.is_none()).is_some() {
            self.first += 1;
        }
    }

    fn line(&self, number: u64) -> &PoolLine {
        &self.lines[(number - self.first) as usize]
    }

    fn line_mut(&mut self, number: u64) -> &mut PoolLine {
        &mut self.lines[(number - self.first) as usize]
    }
}
