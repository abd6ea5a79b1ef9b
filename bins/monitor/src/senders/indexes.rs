//! A host's entry, and the sets of slots that let a round visit only the hosts that have something due.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ringlog_ipc::senders::{Host, HostState};

pub struct Entry {
    pub host: Host,
    /// Or else when it was loaded.
    pub heard_at: Instant,
    pub named_at: Option<Instant>,
    /// What is still to be said of it. Its state changes only then.
    pub news: Option<News>,
    /// The file has it, if only as it was before a change.
    pub is_stored: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum News {
    New,
    Silent,
    Back,
}

#[derive(Default)]
pub struct Indexes {
    reports_silence: bool,
    name_ttl: Duration,
    /// After the time of their first message.
    pub new: BTreeSet<(i64, usize)>,
    pub silent: BTreeSet<usize>,
    /// Those whose silence would be news, after the time of their last message.
    pub watched: BTreeSet<(Instant, usize)>,
    /// Likewise. A watched host is reported before it is forgotten, whatever the clock has done.
    pub forgettable: BTreeSet<(i64, usize)>,
    pub with_news: BTreeSet<usize>,
    /// Those that may be due for a name.
    pub unnamed: BTreeSet<usize>,
}

impl Entry {
    pub fn of(host: Host, heard_at: Instant, is_stored: bool) -> Self {
        Entry { host, heard_at, named_at: None, news: None, is_stored }
    }
}

impl Indexes {
    pub fn new(reports_silence: bool, name_ttl: Duration) -> Self {
        Indexes { reports_silence, name_ttl, ..Indexes::default() }
    }

    pub fn clear(&mut self) {
        *self = Indexes::new(self.reports_silence, self.name_ttl);
    }

    /// Puts the slot into each set in which its entry belongs, or takes it out of those.
    pub fn set(&mut self, slot: usize, Entry { host, heard_at, named_at, news, .. }: &Entry, is_in: bool) {
        match host.state {
            HostState::New(_) => set(&mut self.new, (host.first_heard, slot), is_in),
            HostState::Silent => set(&mut self.silent, slot, is_in),
            HostState::Known => {}
        }
        match (host.state == HostState::Known && self.reports_silence, news) {
            (true, None) => set(&mut self.watched, (*heard_at, slot), is_in),
            (true, Some(_)) => {}
            (false, _) => set(&mut self.forgettable, (host.last_heard, slot), is_in),
        }
        if news.is_some() {
            set(&mut self.with_news, slot, is_in);
        }
        if host.id.certified.is_empty() && named_at.is_none_or(|at| at + self.name_ttl <= *heard_at) {
            set(&mut self.unnamed, slot, is_in);
        }
    }
}

fn set<T: Ord>(set: &mut BTreeSet<T>, value: T, is_in: bool) {
    _ = if is_in { set.insert(value) } else { set.remove(&value) };
}
