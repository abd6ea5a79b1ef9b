//! Repeat compression: "last message repeated N times".

use std::time::Duration;

use super::rewrite::set;
use crate::envelope::{Envelope, OwnedEnvelope};
use crate::field::Field;
use crate::fields::Fields;
use crate::format::number;
use crate::record::{Name, Record, RecordBuffer, flag};

/// Holds back a record that repeats the one before it, and gives a count in its place. Its only clock is the
/// records' time of receipt and the `now` that it is told.
#[derive(Clone, Debug)]
pub struct RepeatFilter {
    window_micros: i64,
    /// When the record that others are compared with was let through.
    since: Option<i64>,
    repeats: u64,
    /// That record, or its latest repeat.
    last: RecordBuffer,
    fields: Vec<u8>,
    envelope: OwnedEnvelope,
    summary_text: Vec<u8>,
    summary: RecordBuffer,
}

impl RepeatFilter {
    /// Repeats are held back for `window` after the record that was let through.
    pub fn new(window: Duration) -> Self {
        let (last, fields, envelope, summary_text, summary) = Default::default();
        let window_micros = window.as_micros().try_into().unwrap_or(i64::MAX);
        Self { window_micros, since: None, repeats: 0, last, fields, envelope, summary_text, summary }
    }

    /// Calls `emit` with what is to be written now: nothing for a repeat, or else any pending count and then
    /// `record`. Returns whether `record` was let through.
    pub fn offer(&mut self, record: &Record<'_>, mut emit: impl FnMut(&Record<'_>)) -> bool {
        let received = record.envelope.received;
        let in_window =
            self.since.is_some_and(|since| (0..self.window_micros).contains(&received.saturating_sub(since)));
        let is_repeat = in_window
            && record.fields.0 == self.fields
            && same_message(record, &self.last.record(&self.envelope.get()));
        if is_repeat {
            self.repeats += 1;
        } else {
            self.flush(&mut emit);
            self.since = Some(received);
            emit(record);
        }
        self.last.copy_from(record);
        record.fields.0.clone_into(&mut self.fields);
        self.envelope.copy_from(record.envelope);
        !is_repeat
    }

    /// When the pending count is due, in microseconds since the epoch, if there is one.
    pub fn deadline(&self) -> Option<i64> {
        self.since.filter(|_| self.repeats > 0).map(|since| since.saturating_add(self.window_micros))
    }

    /// Emits the pending count if it is due at `now`.
    pub fn flush_due(&mut self, now: i64, emit: impl FnMut(&Record<'_>)) {
        if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.flush(emit);
        }
    }

    /// Emits the pending count, under the last repeat's header. A single repeat is emitted as it came.
    pub fn flush(&mut self, mut emit: impl FnMut(&Record<'_>)) {
        let envelope = self.envelope.get();
        let last = Record { fields: Fields(&self.fields), ..self.last.record(&envelope) };
        match std::mem::take(&mut self.repeats) {
            0 => {}
            1 => emit(&last),
            repeats => {
                b"last message repeated "[..].clone_into(&mut self.summary_text);
                number(repeats, &mut self.summary_text);
                self.summary_text.extend_from_slice(b" times");
                set(&last, &Field::Msg, &self.summary_text, &mut self.summary);
                self.summary.header.set(flag::TRUNCATED, false);
                emit(&Record { fields: last.fields, serial: last.serial, ..self.summary.record(&envelope) });
            }
        }
    }
}

/// Equal in all but time, and from the same sender, so that nobody can hide another's message.
fn same_message(one: &Record<'_>, other: &Record<'_>) -> bool {
    one.msg() == other.msg()
        && one.priority() == other.priority()
        && Name::ALL.into_iter().all(|name| one.name(name) == other.name(name))
        && one.structured_data() == other.structured_data()
        && origin(one.envelope) == origin(other.envelope)
}

/// The envelope without what differs between two runs of one program.
fn origin<'a>(envelope: &Envelope<'a>) -> (Envelope<'a>, Option<u32>) {
    (Envelope { received: 0, sender: None, ..*envelope }, envelope.sender.map(|sender| sender.uid))
}
