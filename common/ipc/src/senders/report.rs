//! What a reader has heard since its last report. A report is one message on a socket: a series of entries, each
//! followed by its host's certified name.
//!
//! Reports can wait in that socket through an upgrade, so each starts with its format.

use std::net::IpAddr;

use zerocopy::little_endian::{I64, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{HostId, MAX_NAME_BYTES, octets, plain_name};

pub const MAX_BYTES: usize = 16 << 10;
const FORMAT: &[u8] = b"RLHEARD1";

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// When the last message came, in microseconds since the epoch.
    pub heard: i64,
    /// With the dropped ones.
    pub received: u64,
    pub dropped: u64,
    /// Some came on a connection, which shows that the address is real.
    pub is_connected: bool,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    address: [u8; 16],
    heard: I64,
    received: U64,
    dropped: U64,
    is_connected: u8,
    name_length: u8,
}

impl Counts {
    #[inline]
    pub fn add(&mut self, later: Counts) {
        self.heard = later.heard;
        self.received += later.received;
        self.dropped += later.dropped;
        self.is_connected |= later.is_connected;
    }
}

/// Takes as many hosts as fit.
pub fn encode(hosts: impl Iterator<Item = (HostId, Counts)>) -> Vec<u8> {
    let mut report = FORMAT.to_vec();
    for (HostId { address, certified }, counts) in hosts {
        let name = &certified.as_bytes()[..certified.len().min(MAX_NAME_BYTES)];
        let entry = Entry {
            address: octets(address),
            heard: counts.heard.into(),
            received: counts.received.into(),
            dropped: counts.dropped.into(),
            is_connected: counts.is_connected.into(),
            name_length: name.len() as u8,
        };
        report.extend(entry.as_bytes());
        report.extend(name);
        if report.len() + size_of::<Entry>() + MAX_NAME_BYTES > MAX_BYTES {
            break;
        }
    }
    report
}

/// It ends where the bytes make no sense.
pub fn decode(report: &[u8]) -> impl Iterator<Item = (HostId, Counts)> {
    let mut bytes = report.strip_prefix(FORMAT).unwrap_or_default();
    std::iter::from_fn(move || {
        let (entry, rest) = Entry::read_from_prefix(bytes).ok()?;
        let (name, rest) = rest.split_at_checked(entry.name_length.into())?;
        bytes = rest;
        let id = HostId { address: IpAddr::from(entry.address).to_canonical(), certified: plain_name(name) };
        let (heard, received, dropped) = (entry.heard.get(), entry.received.get(), entry.dropped.get());
        Some((id, Counts { heard, received, dropped, is_connected: entry.is_connected != 0 }))
    })
}
