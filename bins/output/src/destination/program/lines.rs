//! The lines that a pool holds: which one a handler gets next, and which one is to blame for failures. No I/O.
//!
//! An outage fails every line, so failures alone prove nothing. A line is condemned only when it fails in a
//! *witness*: a handler that has delivered another line since this one last failed. It must also have failed
//! as some handler's first line, since a handler may simply wear out.

use std::collections::{BTreeSet, VecDeque};

/// The failures that it takes to condemn a line.
const TRIES: u32 = 5;
const MAX_BYTES: usize = 8 << 20;
/// How far the other handlers may get ahead of a line that is stuck.
const MAX_SPAN: usize = 1 << 17;

#[derive(Default)]
pub struct Lines {
    /// Numbered from `first`, which is the oldest that is not done.
    lines: VecDeque<Line>,
    first: u64,
    /// The oldest that no handler has had.
    untried: u64,
    returned: BTreeSet<u64>,
    condemned: Vec<u64>,
    done: u64,
    bytes: usize,
    /// Ticks whenever a line is dealt.
    clock: u64,
}

#[derive(Default)]
struct Line {
    /// None once it is done.
    text: Option<Box<[u8]>>,
    dealt_at: u64,
    blame: Option<Box<Blame>>,
}

#[derive(Default)]
struct Blame {
    /// It is dealt alone. One failed probe is not enough, or a long outage would leave no line to be batched.
    suspect: bool,
    failures: u32,
    failed_at: u64,
    failed_first: bool,
}

/// What a handler has shown since it started, or last refused a line.
#[derive(Default)]
pub struct Standing {
    /// When the latest line that it delivered was dealt.
    proven_at: Option<u64>,
    /// It is to try some other line than the one that keeps failing, to become a witness.
    pub probing: bool,
}

/// What a handler can take, and what the rest of the pool is doing.
#[derive(Clone, Copy)]
pub struct Demand {
    pub lines: usize,
    pub bytes: usize,
    /// It holds no line.
    pub idle: bool,
    /// Some seat has, or is about to have, a handler that has delivered nothing.
    pub newcomer: bool,
    /// False when only the gaps are to be filled.
    pub untried: bool,
}

impl Standing {
    pub fn is_new(&self) -> bool {
        self.proven_at.is_none()
    }

    fn is_witness(&self, blame: &Blame) -> bool {
        self.proven_at.is_some_and(|at| at > blame.failed_at)
    }

    fn may_try(&self, blame: &Blame, newcomer: bool) -> bool {
        blame.failures < 2 || self.is_new() || (self.is_witness(blame) && (blame.failed_first || !newcomer))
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
        self.lines.push_back(Line { text: Some(text), ..Line::default() });
    }

    pub fn has_room(&self, wanted: usize) -> bool {
        self.untried_count() < wanted && self.bytes < MAX_BYTES && self.lines.len() < MAX_SPAN
    }

    pub fn settled(&self) -> u64 {
        self.first
    }

    /// How many in all are delivered or set aside, in any order.
    pub fn done(&self) -> u64 {
        self.done
    }

    pub fn waiting(&self) -> u64 {
        self.first + self.lines.len() as u64 - self.done
    }

    pub fn is_done(&self, number: u64) -> bool {
        self.line(number).text.is_none()
    }

    pub fn untried_count(&self) -> usize {
        self.lines.len() - (self.untried - self.first) as usize
    }

    /// How many are ready for a handler.
    pub fn ready_count(&self) -> usize {
        self.untried_count() + self.returned.len()
    }

    /// Whether a line is ready that has never failed on its own.
    pub fn has_fresh(&self) -> bool {
        let is_fresh = |&number: &u64| self.line(number).blame.as_ref().is_none_or(|blame| blame.failures == 0);
        self.untried_count() > 0 || self.returned.iter().any(is_fresh)
    }

    /// Whether a line waits that a later one may have overtaken.
    pub fn has_gaps(&self) -> bool {
        !self.returned.is_empty()
    }

    pub fn text(&self, number: u64) -> &[u8] {
        self.line(number).text.as_deref().unwrap_or_default()
    }

    /// Whether the line must stay the only one that its handler holds.
    pub fn is_suspect(&self, number: u64) -> bool {
        self.line(number).blame.as_ref().is_some_and(|blame| blame.suspect)
    }

    /// Replaces the contents of `hand` with the lines for one handler.
    pub fn deal(&mut self, standing: &Standing, demand: Demand, hand: &mut Vec<u64>) {
        hand.clear();
        let mut bytes = 0;
        while let Some(number) = self.choose(standing, demand).filter(|_| hand.len() < demand.lines) {
            let alone = standing.probing || self.is_suspect(number);
            bytes += self.text(number).len() + 1;
            if (alone && !demand.idle) || (!hand.is_empty() && (alone || bytes > demand.bytes)) {
                break;
            }
            if !self.returned.remove(&number) {
                self.untried += 1;
            }
            self.clock += 1;
            self.line_mut(number).dealt_at = self.clock;
            hand.push(number);
            if alone {
                break;
            }
        }
    }

    fn choose(&self, standing: &Standing, demand: Demand) -> Option<u64> {
        let untried = (demand.untried && self.untried_count() > 0).then_some(self.untried);
        let blame = |number: &u64| self.line(*number).blame.as_deref();
        let mut returned = self.returned.iter().copied();
        if standing.probing {
            return returned.chain(untried).min_by_key(|number| blame(number).map_or(0, |blame| blame.failures));
        }
        returned.find(|number| blame(number).is_none_or(|blame| standing.may_try(blame, demand.newcomer))).or(untried)
    }

    pub fn delivered(&mut self, number: u64, by: &mut Standing) {
        *by = Standing { proven_at: by.proven_at.max(Some(self.line(number).dealt_at)), probing: false };
        self.finish(number);
    }

    /// Takes back lines that their handler never read.
    pub fn take_back(&mut self, numbers: &[u64]) {
        self.returned.extend(numbers);
    }

    /// Takes back lines that a handler read and did not deliver. Returns the standing of whoever comes next.
    pub fn failed(&mut self, numbers: &[u64], by: &Standing) -> Standing {
        let (now, mut wants_witness) = (self.clock, false);
        let others_wait = self.untried_count() > 0 || self.has_gaps();
        for &number in numbers {
            let blame = self.line_mut(number).blame.get_or_insert_default();
            blame.failures += u32::from(numbers.len() == 1);
            blame.suspect = !by.probing || blame.failures > 1;
            let guilty = blame.failures >= TRIES && blame.failed_first && by.is_witness(blame);
            wants_witness = !guilty && blame.failures >= TRIES - 1 && by.is_new() && !by.probing;
            blame.failed_first |= numbers.len() == 1 && by.is_new();
            blame.failed_at = now;
            if guilty { self.condemn(number) } else { self.take_back(&[number]) }
        }
        Standing { proven_at: None, probing: wants_witness && others_wait }
    }

    /// For a line that has been dealt.
    pub fn condemn(&mut self, number: u64) {
        self.condemned.push(number);
    }

    pub fn condemned(&self) -> &[u64] {
        &self.condemned
    }

    /// The condemned lines are safe elsewhere.
    pub fn forget_condemned(&mut self) {
        std::mem::take(&mut self.condemned).into_iter().for_each(|number| self.finish(number));
    }

    fn finish(&mut self, number: u64) {
        self.done += 1;
        self.bytes -= self.line_mut(number).text.take().map_or(0, |text| text.len());
        while self.lines.pop_front_if(|line| line.text.is_none()).is_some() {
            self.first += 1;
        }
    }

    fn line(&self, number: u64) -> &Line {
        &self.lines[(number - self.first) as usize]
    }

    fn line_mut(&mut self, number: u64) -> &mut Line {
        &mut self.lines[(number - self.first) as usize]
    }
}
