//! The hosts, and who gets a place among them. It does no I/O.
//!
//! A datagram's source can be forged, so a host that has only sent a few is *new*, and gives way to later ones. A
//! *known* host never does. It has connected, or has kept sending datagrams.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use ringlog_ipc::senders::report::Counts;
use ringlog_ipc::senders::{Host, HostId, HostState, MAX_NAMED, NamedHost, SendersStatus};
use ringlog_plan::SenderSettings;

use super::indexes::{Entry, Indexes, News};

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
    /// The slots that are still to be filled or emptied in the file.
    pub changed: BTreeSet<usize>,
    indexes: Indexes,
    replacements: usize,
}

impl Table {
    pub fn new(settings: SenderSettings, name_ttl: Duration) -> Self {
        let (slots, by_id, free, changed, replacements) = Default::default();
        let indexes = Indexes::new(settings.silent_after.is_some(), name_ttl);
        Table { settings, slots, by_id, free, changed, indexes, replacements }
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn get(&self, slot: usize) -> Option<&Entry> {
        self.slots.get(slot)?.as_ref()
    }

    pub fn find(&self, id: &HostId) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    pub fn change<T>(&mut self, slot: usize, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let entry = self.slots.get_mut(slot)?.as_mut()?;
        self.indexes.set(slot, entry, false);
        let result = change(entry);
        self.indexes.set(slot, entry, true);
        self.changed.insert(slot);
        Some(result)
    }

    pub fn note_stored(&mut self) {
        for slot in std::mem::take(&mut self.changed) {
            self.slots[slot].iter_mut().for_each(|entry| entry.is_stored = true);
        }
    }

    pub fn with_news(&self, news: News) -> impl Iterator<Item = (usize, &Host)> {
        let entries = self.indexes.with_news.iter().filter_map(|&slot| Some((slot, self.get(slot)?)));
        entries.filter(move |(_, entry)| entry.news == Some(news)).map(|(slot, entry)| (slot, &entry.host))
    }

    /// Shows `keeps` each host that may be due for a name. Unless it returns true, only a change brings the host back.
    pub fn retain_unnamed(&mut self, mut keeps: impl FnMut(&Host, &mut Option<Instant>) -> bool) {
        let slots = &mut self.slots;
        self.indexes.unnamed.retain(|&slot| slots[slot].as_mut().is_some_and(|it| keeps(&it.host, &mut it.named_at)));
    }

    /// Whether the next round has something to do, whatever the time.
    pub fn has_work(&self) -> bool {
        !(self.changed.is_empty() && self.indexes.with_news.is_empty() && self.indexes.unnamed.is_empty())
    }

    /// When the next host will have been silent for long enough, if it is heard no more.
    pub fn next_silence(&self, hearing_since: Instant) -> Option<(Instant, usize)> {
        let &(heard_at, slot) = self.indexes.watched.first()?;
        Some((heard_at.max(hearing_since) + self.settings.silent_after?, slot))
    }

    /// How long it is until the next host is to be forgotten.
    pub fn next_expiry(&self, wall_clock: i64) -> Option<(Duration, usize)> {
        let &(last_heard, slot) = self.indexes.forgettable.first()?;
        let age = Duration::from_micros(wall_clock.saturating_sub(last_heard).max(0) as u64);
        Some((self.settings.forget_after.saturating_sub(age), slot))
    }

    /// False if there is no room for the host, or none for it to be known.
    pub fn hear(&mut self, id: HostId, counts: Counts, now: Instant) -> bool {
        let Some(slot) = self.find(&id).or_else(|| self.admit(id, counts, now)) else { return false };
        let SenderSettings { max_hosts, report_new, .. } = self.settings;
        let has_room = counts.is_connected || self.known() < max_hosts - max_hosts / RESERVED_SHARE;
        let is_tracked = self.change(slot, |entry| {
            let is_later = counts.heard / 1_000_000 != entry.host.last_heard / 1_000_000;
            entry.host.add(counts);
            entry.heard_at = now;
            match &mut entry.host.state {
                HostState::New(seconds) => {
                    *seconds = SECONDS_TO_BE_KNOWN.min(seconds.saturating_add(is_later.into()));
                    let is_due = counts.is_connected || *seconds == SECONDS_TO_BE_KNOWN;
                    if is_due && has_room {
                        (entry.host.state, entry.news) = (HostState::Known, report_new.then_some(News::New));
                    }
                    return has_room || !is_due;
                }
                HostState::Known => _ = entry.news.take_if(|news| *news == News::Silent),
                HostState::Silent => entry.news = Some(News::Back),
            }
            true
        });
        is_tracked == Some(true)
    }

    /// Forgets the hosts that are long gone, and notes those that have been silent since a time after `hearing_since`.
    pub fn begin_round(&mut self, hearing_since: Option<Instant>, wall_clock: i64) {
        let now = Instant::now();
        self.replacements = 0;
        while let Some((Duration::ZERO, slot)) = self.next_expiry(wall_clock) {
            self.remove(slot);
        }
        while let Some((_, slot)) = hearing_since.and_then(|since| self.next_silence(since)).filter(|it| it.0 <= now) {
            self.change(slot, |entry| entry.news = Some(News::Silent));
        }
        while let Some(&slot) = self.indexes.silent.first().filter(|_| self.settings.silent_after.is_none()) {
            self.change(slot, |entry| entry.host.state = HostState::Known);
        }
    }

    pub fn status(&self) -> SendersStatus {
        let silent = self.indexes.silent.iter().filter_map(|&slot| Some(&self.get(slot)?.host));
        let named = |host: &Host| NamedHost { address: host.id.address, name: host.name().to_owned() };
        SendersStatus {
            known: self.known() as u64,
            new: self.indexes.new.len() as u64,
            silent: self.indexes.silent.len() as u64,
            silent_hosts: silent.take(MAX_NAMED).map(named).collect(),
        }
    }

    pub fn remove(&mut self, slot: usize) {
        let Some(entry) = self.slots.get_mut(slot).and_then(Option::take) else { return };
        self.by_id.remove(&entry.host.id);
        self.indexes.set(slot, &entry, false);
        self.free.insert(slot);
        self.changed.insert(slot);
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
                self.changed.extend(unused.map(|_| slot));
            }
        }
    }

    /// Starts again from no hosts, and returns those that it had.
    pub fn take(&mut self) -> impl Iterator<Item = Entry> + use<> {
        (self.by_id, self.free, self.changed) = Default::default();
        self.indexes.clear();
        std::mem::take(&mut self.slots).into_iter().flatten()
    }

    /// Takes back an entry from before the loading. The file may be a copy of the last one, so no counts are added up.
    pub fn merge(&mut self, mut entry: Entry) {
        if let Some(slot) = self.find(&entry.host.id) {
            let is_better = |stored: &Entry| stored.host.received > entry.host.received;
            if self.slots[slot].as_ref().is_some_and(is_better) {
                return;
            }
            self.remove(slot);
        }
        entry.is_stored = false;
        let may_replace = entry.host.state >= HostState::Known;
        self.make_room(may_replace).into_iter().zip([entry]).for_each(|(slot, entry)| self.put(slot, entry));
    }

    fn known(&self) -> usize {
        self.by_id.len() - self.indexes.new.len()
    }

    fn admit(&mut self, id: HostId, counts: Counts, now: Instant) -> Option<usize> {
        let slot = self.make_room(counts.is_connected || self.replacements < MAX_REPLACEMENTS)?;
        self.put(slot, Entry::of(Host::first_heard_at(id, counts.heard), now, false));
        Some(slot)
    }

    fn make_room(&mut self, may_replace: bool) -> Option<usize> {
        if self.by_id.len() >= self.settings.max_hosts {
            let &(_, oldest) = self.indexes.new.first().filter(|_| may_replace)?;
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
        self.indexes.set(slot, &entry, true);
        self.changed.extend((!entry.is_stored).then_some(slot));
        self.slots[slot] = Some(entry);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn table(max_hosts: usize) -> Table {
        let forget_after = Duration::from_secs(100);
        Table::new(SenderSettings { max_hosts, silent_after: None, forget_after, report_new: false }, forget_after)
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
        let entry = |host| table.get(table.find(&id(host))?);
        assert!((1..=3).all(|host| entry(host).is_some_and(|it| it.host.state == HostState::Known)));
        assert_eq!((table.slots.len(), table.status().known, table.status().new), (100, 3, 97));
    }

    #[test]
    fn round_has_work_only_for_the_hosts_that_were_heard() {
        let mut table = table(20_000);
        (0..20_000).for_each(|host| assert!(hear(&mut table, host, 0, true)));
        table.retain_unnamed(|_, named_at| named_at.replace(Instant::now()).is_some());
        table.note_stored();
        table.begin_round(None, 1_000_000);
        assert!(!table.has_work());
        hear(&mut table, 7, 2, true);
        assert_eq!((Vec::from_iter(&table.changed), table.indexes.unnamed.len()), (vec![&7], 0));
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
        assert_eq!((table.status().new, table.find(&id(1)).is_none()), (1, true));
        assert!(hear(&mut table, 3, 101, true) && table.find(&id(2)).is_some());
    }
}
