//! The table of senders. Readers send [`report`]s to a monitor, which keeps the [`file`] that `ringlogctl` reads.

pub mod file;
pub mod report;

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// A longer name is cut.
pub const MAX_NAME_BYTES: usize = 192;
/// How many silent hosts the status names. With their names, they fit one message to the supervisor.
pub const MAX_NAMED: usize = 100;
/// The time constant of a host's rate.
const RATE_SECONDS: f64 = 60.0;

/// What tells one host from another. No message's text is part of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId {
    pub address: IpAddr,
    /// The verified name in its certificate, or empty.
    pub certified: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostState {
    /// Only datagrams have come, whose source may be forged, in so many different seconds.
    New(u8),
    Known,
    Silent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub id: HostId,
    /// The name of its address, where it has no certificate. Empty if none is known.
    pub resolved: String,
    pub state: HostState,
    /// Microseconds since the epoch.
    pub first_heard: i64,
    pub last_heard: i64,
    /// With the dropped ones.
    pub received: u64,
    pub dropped: u64,
    /// Its messages as of `last_heard`, each weighing less as it ages.
    pub recent: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SendersStatus {
    /// With the silent ones.
    pub known: u64,
    pub new: u64,
    pub silent: u64,
    /// The first [`MAX_NAMED`] of those.
    pub silent_hosts: BTreeSet<NamedHost>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NamedHost {
    pub address: IpAddr,
    pub name: String,
}

impl Host {
    /// With no message counted yet.
    pub fn first_heard_at(id: HostId, time: i64) -> Self {
        let (resolved, received, dropped, recent) = Default::default();
        Host { id, resolved, state: HostState::New(1), first_heard: time, last_heard: time, received, dropped, recent }
    }

    /// Empty if none is known.
    pub fn name(&self) -> &str {
        if self.id.certified.is_empty() { &self.resolved } else { &self.id.certified }
    }

    pub fn add(&mut self, counts: report::Counts) {
        self.recent = self.recent * weight(counts.heard.saturating_sub(self.last_heard)) + counts.received as f64;
        self.last_heard = counts.heard;
        self.received = self.received.saturating_add(counts.received);
        self.dropped = self.dropped.saturating_add(counts.dropped);
    }

    /// Messages a second, over about the last minute, or since it was first heard if that is less.
    pub fn rate(&self, now: i64) -> f64 {
        let seconds = RATE_SECONDS * (1.0 - weight(now.saturating_sub(self.first_heard)));
        self.recent * weight(now.saturating_sub(self.last_heard)) / seconds.max(1.0)
    }
}

/// That of a message which is so many microseconds old.
fn weight(age: i64) -> f64 {
    // This tends to `exp`, for which every process would have to load the C library's mathematics.
    const STEPS: i32 = 1 << 26;
    (1.0 + age.max(0) as f64 / 1e6 / RATE_SECONDS / f64::from(STEPS)).powi(-STEPS)
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.name() {
            "" => write!(f, "{}", self.id.address),
            name => write!(f, "{} ({name})", self.id.address),
        }
    }
}

/// A name that is one short word in a log line, and needs no escapes in JSON or in a label.
pub fn plain_name(bytes: &[u8]) -> String {
    let plain = |&byte: &u8| if byte.is_ascii_graphic() && !b"\"\\".contains(&byte) { char::from(byte) } else { '?' };
    bytes.iter().take(MAX_NAME_BYTES).map(plain).collect()
}

fn octets(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_of_a_steady_sender_is_right_from_its_start_and_fades_once_it_stops() {
        let id = HostId { address: [192, 0, 2, 1].into(), certified: String::new() };
        let mut host = Host::first_heard_at(id, 0);
        for second in 1..=600 {
            host.add(report::Counts { heard: second * 1_000_000, received: 50, ..Default::default() });
            assert!((host.rate(second * 1_000_000) - 50.0).abs() < 1.0, "{second}");
        }
        assert!(host.rate(1200 * 1_000_000) < 0.01);
    }

    #[test]
    fn name_stays_one_short_word() {
        assert_eq!(plain_name("a b\n\"\\é.test".as_bytes()), "a?b?????.test");
        assert_eq!(plain_name(&[b'a'; 300]).len(), MAX_NAME_BYTES);
    }
}
