//! The hosts, and who gets a place among them. It does no I/O.
//!
//! A datagram's source can be forged, so a host that has only sent a few is *new*, and gives way to later ones. A
//! *known* host never does. It has connected, or has kept sending datagrams.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use ringlog_ipc::senders::report::Counts;
use ringlog_ipc::senders::{Host, HostId, HostState, MAX_NAMED, NamedHost, SendersStatus};
use ringlog_plan::SenderSettings;

/// In how many different seconds a host's datagrams must have come for it to be known.
const SECONDS_TO_BE_KNOWN: u8 = 3;
/// One part in this many of the table is kept for hosts that connect.
const RESERVED_SHARE: usize = 4;
/// How many new hosts may give way to datagrams in a round. That bounds what a flood makes it write.
const MAX_REPLACEMENTS: usize = 1000;

pub struct Table {
    settings: SenderSettings,
    /// In step with the file's slots.
    slots: Vec<Option<Entry>>,
    by_id: HashMap<HostId, usize>,
    free: BTreeSet<usize>,
    /// Those that are still to be emptied in the file.
    pub emptied: BTreeSet<usize>,
    /// The slots of the new hosts, after the time of their first message.
    new: BTreeSet<(i64, usize)>,
    replacements: usize,
}

pub struct Entry {
    pub host: Host,
    /// Or else when it was loaded.
    pub heard_at: Instant,
    pub named_at: Option<Instant>,
    /// What is still to be said of it. Its state changes only then.
    pub news: Option<News>,
    /// The file has it, if only as it was before a change.
    pub is_stored: bool,
    pub is_changed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum News {
    New,
    Silent,
    Back,
}

impl Table {
    pub fn new(settings: SenderSettings) -> Self {
        let (slots, by_id, free, emptied, new, replacements) = Default::default();
        Table { settings, slots, by_id, free, emptied, new, replacements }
    }

    pub fn slots(&self) -> &[Option<Entry>] {
        &self.slots
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.slots.iter_mut().flatten()
    }

    pub fn get_mut(&mut self, id: &HostId) -> Option<&mut Entry> {
        self.slots[*self.by_id.get(id)?].as_mut()
    }

    /// False if there is no room for the host, or none for it to be known.
    pub fn hear(&mut self, id: HostId, counts: Counts, now: Instant) -> bool {
        let Some(slot) = self.by_id.get(&id).copied().or_else(|| self.admit(id, counts, now)) else { return false };
        let max_hosts = self.settings.max_hosts;
        let has_room =
            counts.is_connected || self.by_id.len() - self.new.len() < max_hosts - max_hosts / RESERVED_SHARE;
        let Some(entry) = &mut self.slots[slot] else { return false };
        let (place, is_later) =
            ((entry.host.first_heard, slot), counts.heard / 1_000_000 != entry.host.last_heard / 1_000_000);
        entry.host.add(counts);
        (entry.heard_at, entry.is_changed) = (now, true);
        match &mut entry.host.state {
            HostState::New(seconds) => {
                *seconds = SECONDS_TO_BE_KNOWN.min(seconds.saturating_add(is_later.into()));
                let is_due = counts.is_connected || *seconds == SECONDS_TO_BE_KNOWN;
                if is_due && has_room {
                    self.new.remove(&place);
                    (entry.host.state, entry.news) = (HostState::Known, self.settings.report_new.then_some(News::New));
                }
                return has_room || !is_due;
            }
            HostState::Known => _ = entry.news.take_if(|news| *news == News::Silent),
            HostState::Silent => entry.news = Some(News::Back),
        }
        true
    }

    /// Forgets the hosts that are long gone, and notes those that have been silent since a time after `hearing_since`.
    pub fn begin_round(&mut self, hearing_since: Option<Instant>, wall_clock: i64) {
        let (SenderSettings { silent_after, forget_after, .. }, now) = (self.settings, Instant::now());
        self.replacements = 0;
        for slot in 0..self.slots.len() {
            let Some(entry) = &mut self.slots[slot] else { continue };
            let silence = hearing_since.map(|since| now.saturating_duration_since(entry.heard_at.max(since)));
            let is_watched = entry.host.state == HostState::Known && silent_after.is_some();
            // A watched host is reported before it is forgotten, whatever the clock has done.
            if !is_watched
                && i128::from(wall_clock) - i128::from(entry.host.last_heard) > forget_after.as_micros() as i128
            {
                self.remove(slot);
            } else if is_watched && silence >= silent_after {
                entry.news.get_or_insert(News::Silent);
            } else if entry.host.state == HostState::Silent && silent_after.is_none() {
                (entry.host.state, entry.is_changed) = (HostState::Known, true);
            }
        }
    }

    pub fn status(&self) -> SendersStatus {
        let silent = self.slots.iter().flatten().map(|entry| &entry.host).filter(|it| it.state == HostState::Silent);
        let named = |host: &Host| NamedHost { address: host.id.address, name: host.name().to_owned() };
        SendersStatus {
            known: (self.by_id.len() - self.new.len()) as u64,
            new: self.new.len() as u64,
            silent: silent.clone().count() as u64,
            silent_hosts: silent.take(MAX_NAMED).map(named).collect(),
        }
    }

    pub fn remove(&mut self, slot: usize) {
        let Some(Entry { host, .. }) = self.slots.get_mut(slot).and_then(Option::take) else { return };
        self.by_id.remove(&host.id);
        self.new.remove(&(host.first_heard, slot));
        self.free.insert(slot);
        self.emptied.insert(slot);
    }

    /// Adds the file's next slot. After `max_hosts` has been lowered, they may be more than that.
    pub fn load(&mut self, host: Option<Host>) {
        let slot = self.slots.len();
        self.slots.push(None);
        match host {
            Some(host) if !self.by_id.contains_key(&host.id) => self.put(slot, Entry::of(host, Instant::now(), true)),
            // A power cut can leave a host in its old slot too.
            unused => {
                self.free.insert(slot);
                self.emptied.extend(unused.map(|_| slot));
            }
        }
    }

    /// Starts again from no hosts, and returns those that it had.
    pub fn take(&mut self) -> impl Iterator<Item = Entry> + use<> {
        std::mem::replace(self, Table::new(self.settings)).slots.into_iter().flatten()
    }

    /// Takes back an entry from before the loading. The file may be a copy of the last one, so no counts are added up.
    pub fn merge(&mut self, mut entry: Entry) {
        if let Some(slot) = self.by_id.get(&entry.host.id).copied() {
            let is_better = |stored: &Entry| stored.host.received > entry.host.received;
            if self.slots[slot].as_ref().is_some_and(is_better) {
                return;
            }
            self.remove(slot);
        }
        (entry.is_stored, entry.is_changed) = (false, true);
        let may_replace = entry.host.state >= HostState::Known;
        self.make_room(may_replace).into_iter().zip([entry]).for_each(|(slot, entry)| self.put(slot, entry));
    }

    fn admit(&mut self, id: HostId, counts: Counts, now: Instant) -> Option<usize> {
        let slot = self.make_room(counts.is_connected || self.replacements < MAX_REPLACEMENTS)?;
        self.put(slot, Entry::of(Host::first_heard_at(id, counts.heard), now, false));
        Some(slot)
    }

    fn make_room(&mut self, may_replace: bool) -> Option<usize> {
        if self.by_id.len() >= self.settings.max_hosts {
            let &(_, oldest) = self.new.first().filter(|_| may_replace)?;
            self.remove(oldest);
            self.replacements += 1;
        }
        Some(self.free.pop_first().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        }))
    }

    fn put(&mut self, slot: usize, entry: Entry) {
        self.by_id.insert(entry.host.id.clone(), slot);
        self.new.extend(matches!(entry.host.state, HostState::New(_)).then_some((entry.host.first_heard, slot)));
        self.slots[slot] = Some(entry);
    }
}

impl Entry {
    fn of(host: Host, heard_at: Instant, is_stored: bool) -> Self {
        Entry { host, heard_at, named_at: None, news: None, is_stored, is_changed: false }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::time::Duration;

    use super::*;

    fn table(max_hosts: usize) -> Table {
        Table::new(SenderSettings {
            max_hosts,
            silent_after: None,
            forget_after: Duration::from_secs(100),
            report_new: false,
        })
    }

    fn id(number: u32) -> HostId {
        HostId { address: Ipv4Addr::from(number).into(), certified: String::new() }
    }

    fn hear(table: &mut Table, host: u32, second: i64, is_connected: bool) -> bool {
        table.hear(
            id(host),
            Counts { heard: second * 1_000_000, received: 1, dropped: 0, is_connected },
            Instant::now(),
        )
    }

    #[test]
    fn flood_of_sources_replaces_only_new_hosts_and_few_of_those() {
        let mut table = table(100);
        hear(&mut table, 1, 0, true);
        (0..3).for_each(|second| assert!(hear(&mut table, 2, second, false)));
        assert_eq!((10..50_000).filter(|&host| hear(&mut table, host, 5, false)).count(), 98 + MAX_REPLACEMENTS);
        assert!(hear(&mut table, 3, 6, true));
        assert!((1..=3).all(|host| table.get_mut(&id(host)).is_some_and(|it| it.host.state == HostState::Known)));
        assert_eq!((table.slots.len(), table.status().known, table.status().new), (100, 3, 97));
    }

    #[test]
    fn sources_that_keep_sending_leave_room_for_hosts_that_connect() {
        let mut table = table(100);
        (0..5).for_each(|second| (0..100).for_each(|host| _ = hear(&mut table, host, second, false)));
        assert_eq!(table.status().known, 75);
        assert_eq!((100..200).filter(|&host| hear(&mut table, host, 9, true)).count(), 25);
    }

    #[test]
    fn host_that_is_long_gone_frees_its_slot_even_if_the_clock_went_back_for_it() {
        let mut table = table(2);
        for (host, second) in [(1, 50), (1, 0), (2, 50)] {
            hear(&mut table, host, second, false);
        }
        table.begin_round(None, 101_000_000);
        assert_eq!((table.status().new, table.get_mut(&id(1)).is_none()), (1, true));
        assert!(hear(&mut table, 3, 101, true) && table.get_mut(&id(2)).is_some());
    }
}
