//! A list of filters, compiled.

use super::matcher::{Scratch, Test};
use super::redact::Redact;
use super::rewrite::{Rewrite, mark_uid, set};
use super::screen::{Candidates, Screen};
use crate::field::Field;
use crate::filter_spec::{Action, Filter};
use crate::priority::{Facility, Priority, Severity};
use crate::record::{Record, RecordBuffer};

/// What a list of filters decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    Drop,
    Stop,
}

#[derive(Clone, Debug)]
enum Effect {
    Decide(Verdict),
    Rewrite(Box<Rewrite>),
    Redact(Box<Redact>),
    Set(Field, String),
    Reroute(Option<Facility>, Option<Severity>),
    MarkUid,
}

#[derive(Clone, Debug)]
struct Step {
    /// This filter's bit in the screen's answer, or 0 if it is always tried.
    bit: Candidates,
    /// How many screened filters stand in a row from this one on.
    screened_in_a_row: usize,
    when: Option<Test>,
    then: Effect,
}

/// Runs filters in order. The result depends on the record alone, so a replay agrees.
#[derive(Clone, Debug, Default)]
pub struct FilterChain {
    steps: Vec<Step>,
    screen: Option<Screen>,
    scratch: Scratch,
    /// The record as changed so far, and the buffer for the next change.
    changed: RecordBuffer,
    spare: RecordBuffer,
}

impl FilterChain {
    pub fn new(filters: &[Filter]) -> Self {
        let (screen, bits) = Screen::new(filters).unzip();
        let bits = bits.unwrap_or_else(|| vec![0; filters.len()]);
        let steps = filters.iter().enumerate().map(|(index, filter)| Step {
            bit: bits[index],
            screened_in_a_row: bits[index..].iter().take_while(|bit| **bit != 0).count(),
            when: filter.when.as_ref().map(|condition| Test::new(condition, false)),
            then: Effect::new(&filter.then),
        });
        Self { steps: steps.collect(), screen, ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The verdict, which is `Keep` at the list's end, and the record with the changes made up to then.
    #[inline]
    pub fn apply<'a>(&'a mut self, record: Record<'a>) -> (Verdict, Record<'a>) {
        if self.is_empty() {
            return (Verdict::Keep, record);
        }
        let (verdict, is_changed) = self.run(&record);
        (verdict, if is_changed { self.changed.record(record.envelope) } else { record })
    }

    fn run(&mut self, original: &Record<'_>) -> (Verdict, bool) {
        let (mut steps, mut is_changed) = (self.steps.iter_mut(), false);
        // Each turn runs up to the next change, after which the screen must look again.
        'changed: loop {
            let record = if is_changed { self.changed.record(original.envelope) } else { *original };
            let mut candidates = None;
            while let Some(step) = steps.next() {
                let screened = || self.screen.as_mut().map_or(Candidates::MAX, |screen| screen.candidates(&record));
                if step.bit != 0 && *candidates.get_or_insert_with(screened) & step.bit == 0 {
                    // Usually the screen rules out every filter, and then the whole row is passed over.
                    if candidates == Some(0) && step.screened_in_a_row > 1 {
                        steps.nth(step.screened_in_a_row - 2);
                    }
                    continue;
                }
                if step.when.as_ref().is_some_and(|test| !test.holds(&record, &mut self.scratch)) {
                    continue;
                }
                if let Effect::Decide(verdict) = step.then {
                    return (verdict, is_changed);
                }
                if step.then.change(&record, &mut self.spare) {
                    std::mem::swap(&mut self.changed, &mut self.spare);
                    is_changed = true;
                    continue 'changed;
                }
            }
            return (Verdict::Keep, is_changed);
        }
    }
}

impl Effect {
    fn new(action: &Action) -> Self {
        match action {
            Action::Keep => Self::Decide(Verdict::Keep),
            Action::Drop => Self::Decide(Verdict::Drop),
            Action::Stop => Self::Decide(Verdict::Stop),
            Action::Rewrite(field, pattern, with) => Self::Rewrite(Box::new(Rewrite::new(field, pattern, with))),
            Action::Redact(pattern) => Self::Redact(Box::new(Redact::new(pattern))),
            Action::Set(field, text) => Self::Set(field.clone(), text.clone()),
            Action::Facility(facility) => Self::Reroute(Some(*facility), None),
            Action::Severity(severity) => Self::Reroute(None, Some(*severity)),
            Action::MarkUid => Self::MarkUid,
        }
    }

    /// Fills `copy` and returns true, unless the record stays as it is.
    fn change(&mut self, record: &Record<'_>, copy: &mut RecordBuffer) -> bool {
        match self {
            Self::Decide(_) => false,
            Self::Rewrite(rewrite) => rewrite.apply(record, copy),
            Self::Redact(redact) => redact.apply(record, copy),
            Self::MarkUid => mark_uid(record, copy),
            Self::Set(field, text) => {
                set(record, field, text.as_bytes(), copy);
                true
            }
            Self::Reroute(facility, severity) => {
                let old = record.priority();
                copy.copy_from(record);
                copy.header.set_priority(Priority {
                    facility: facility.unwrap_or(old.facility),
                    severity: severity.unwrap_or(old.severity),
                });
                true
            }
        }
    }
}
