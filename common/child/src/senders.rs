//! Whom a reader has heard, until that is reported to the monitor that keeps the table of senders.
//!
//! It never waits for the monitor. A SIGKILL loses the counts that were not yet reported.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ringlog_ipc::senders::HostId;
use ringlog_ipc::senders::report::{self, Counts};
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::PollSet;

const INTERVAL: Duration = Duration::from_millis(500);
/// So many hosts are reported without waiting for the interval's end. They fill about one report.
const BATCH_HOSTS: usize = 380;
/// While the monitor takes no reports, further hosts go uncounted.
const MAX_HOSTS: usize = 50_000;
const RETRY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct HeardSenders {
    /// None where nothing is to be reported.
    channel: Option<Channel>,
    /// Kept apart, so that a series of reads from one host costs no look-up.
    latest: Option<(HostId, Counts)>,
    hosts: HashMap<HostId, Counts>,
    /// A report for which the socket had no room.
    unsent: Option<Vec<u8>>,
    /// No report is due before this.
    report_at: Option<Instant>,
}

impl HeardSenders {
    pub(super) fn new(channel: Option<Channel>) -> Self {
        HeardSenders { channel, ..Self::default() }
    }

    /// `certified` is the verified name in the host's certificate, or empty.
    #[inline]
    pub fn add(&mut self, peer: Option<IpAddr>, certified: &str, counts: Counts) {
        let Some(address) = peer else { return };
        match &mut self.latest {
            _ if self.channel.is_none() || counts.received == 0 => {}
            Some((id, sum)) if id.address == address && id.certified == certified => sum.add(counts),
            _ => self.replace_latest(Some((HostId { address, certified: certified.to_owned() }, counts))),
        }
    }

    #[inline]
    pub fn tick(&mut self, now: Instant) {
        let is_full = self.hosts.len() >= BATCH_HOSTS && self.unsent.is_none();
        if self.has_news() && (is_full || self.report_at.is_none_or(|at| at <= now)) {
            self.report();
        }
    }

    pub(super) fn register(&self, poll: &mut PollSet) {
        if self.has_news() {
            poll.until(self.report_at.unwrap_or_else(Instant::now));
        }
    }

    /// Sends as much as the socket takes.
    pub(super) fn report(&mut self) {
        self.replace_latest(None);
        let Some(channel) = &self.channel else { return };
        while self.unsent.is_some() || !self.hosts.is_empty() {
            let report = self.unsent.take().unwrap_or_else(|| report::encode(self.hosts.extract_if(|_, _| true)));
            if channel.send(&report, &[]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                return (self.unsent, self.report_at) = (Some(report), Some(Instant::now() + RETRY));
            }
        }
        self.hosts.shrink_to(2 * BATCH_HOSTS);
        self.report_at = Some(Instant::now() + INTERVAL);
    }

    fn has_news(&self) -> bool {
        self.latest.is_some() || self.unsent.is_some()
    }

    fn replace_latest(&mut self, next: Option<(HostId, Counts)>) {
        let Some((id, counts)) = std::mem::replace(&mut self.latest, next) else { return };
        if self.hosts.len() < MAX_HOSTS || self.hosts.contains_key(&id) {
            self.hosts.entry(id).or_default().add(counts);
        }
    }
}
