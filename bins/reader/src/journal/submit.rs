//! Queues an entry as a message, with the sender that journald has recorded and within that sender's rates.

use std::rc::Rc;

use ringlog_plan::JournalSource;
use ringlog_sys::clock;
use ringlog_syslog::journal::{Cursor, Entry, Style};
use ringlog_syslog::{Credentials, Envelope, Message};

use super::journalctl::uptime;
use super::place::Place;
use crate::admission::Admission;
use crate::downstream::Downstream;
use crate::input::{InputState, Origin};

/// The pid of an entry that is older than this many microseconds may be another process's by now.
const FRESH: u64 = 2_000_000;

pub struct Submitter {
    pub admission: Admission,
    input: Rc<InputState>,
    settings: JournalSource,
    message: Vec<u8>,
    /// Rates go by the entries' own times, so that reading a backlog quickly exceeds none. This adds up the
    /// microseconds from each entry to the next, and so never runs backwards.
    clock: u64,
    last_time: Option<u64>,
}

impl Submitter {
    pub fn new(admission: Admission, input: Rc<InputState>, settings: JournalSource) -> Self {
        Submitter { admission, input, settings, message: Vec::new(), clock: 0, last_time: None }
    }

    /// `place` is the entry's. Returns None for one that does not match, or else whether it was admitted.
    pub fn submit(&mut self, entry: &Entry, place: &Place, out: &mut Downstream) -> Option<bool> {
        let (plan, cursor) = (&self.input.plan, entry.cursor());
        let step = self.last_time.replace(cursor.time).map_or(0, |last| cursor.time.saturating_sub(last));
        // An hour refills any rate that is of use, and keeps the sum far from overflowing.
        self.clock += step.min(3_600_000_000);
        if !self.settings.matches.iter().all(|(name, values)| values.iter().any(|value| entry.has(name, value))) {
            return None;
        }
        let style = Style {
            claimed_pid_only: self.settings.claimed_pid_only,
            allows_any_tag: plan.parse.header_by_position && plan.admission.proof.is_none(),
            ..plan.parse.journal_style(self.input.max_message_size)
        };
        let (line_bytes, truncated) = entry.write_message(&style, &mut self.message);
        let sender = entry.sender();
        let is_gone =
            |sender: &Credentials| sender.uid != 0 && plan.admission.proof.is_some() && !self.is_fresh(cursor);
        let to_look_up = sender.map(|sender| if is_gone(&sender) { Credentials { pid: 0, ..sender } } else { sender });
        let limits = self.admission.limits(&self.input, Origin { peer: None, sender: to_look_up });
        let class = self.admission.classify(&limits, &self.message);
        let proven = limits.is_proven || self.admission.is_from_listed_program(&limits, class, &self.message);
        let size = line_bytes + entry.extra_bytes;
        if sender.is_some() && !self.admission.admit_entry(&limits, class, size, self.clock.saturating_mul(1000)) {
            return Some(false);
        }
        let (received, tenant) = (cursor.time.try_into().unwrap_or(0), limits.tenant());
        let envelope = Envelope { input: &plan.name, received, sender, proven, tenant, ..Envelope::default() };
        out.set_source(Some(place.source));
        out.begin_run(&envelope);
        out.push(&envelope, Message { bytes: &self.message, truncated }, place.position);
        Some(true)
    }

    /// Whether it was logged on this machine a moment ago.
    fn is_fresh(&self, cursor: Cursor) -> bool {
        let is_own = self.settings.directory.is_none() && !self.settings.remote;
        is_own && cursor.uptime.abs_diff(uptime()) < FRESH && cursor.time.abs_diff(clock::now() as u64) < FRESH
    }
}
