//! `state_dir/senders`: a header and then a slot for each host, of 256 bytes each. Numbers are little-endian.
//!
//! ```text
//! header  0 "RLSEND01"   8 u64 how many times `ringlogctl` has emptied slots
//! slot    0 u32 crc32 of the rest   4 state: 1.. new, 254 known, 255 silent   5 1 if the name is certified
//!         6 bytes of name   8 address, as IPv6   24 i64 first heard, µs   32 i64 last heard
//!         40 u64 received   48 u64 dropped   56 f64 recent messages   64 name
//! ```
//! An empty slot is all zeroes. Slots are changed in place, under the file's lock, so damage costs only those that it hits.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ringlog_queue::spool::frames::read_up_to;
use zerocopy::little_endian::{F64, I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Host, HostId, HostState, MAX_NAME_BYTES, octets, plain_name};

const FORMAT: [u8; 8] = *b"RLSEND01";
const SLOT_BYTES: usize = size_of::<Stored>();
/// As many as `max_hosts` can be. What lies beyond is never read.
const MAX_SLOTS: usize = 1_000_000;
/// How many slots one call reads or writes.
pub const SLOTS_AT_ONCE: usize = 256;
const KNOWN: u8 = 254;
const SILENT: u8 = 255;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stored {
    checksum: U32,
    state: u8,
    is_certified: u8,
    name_length: u8,
    unused: u8,
    address: [u8; 16],
    first_heard: I64,
    last_heard: I64,
    received: U64,
    dropped: U64,
    recent: F64,
    name: [u8; MAX_NAME_BYTES],
}
const _: () = assert!(SLOT_BYTES == 256);

pub enum Slot {
    Empty,
    Damaged,
    Used(Host),
}

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("senders")
}

/// The number in its header. None for a file that is empty, and `InvalidData` for one of another format.
pub fn read_edits(file: &File) -> io::Result<Option<u64>> {
    let mut header = [[0; 8]; 2];
    match (read_up_to(file, header.as_flattened_mut(), 0)?, header) {
        (0, _) => Ok(None),
        (_, [FORMAT, edits]) => Ok(Some(u64::from_le_bytes(edits))),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is damaged or from a later release")),
    }
}

pub fn write_edits(file: &File, edits: u64) -> io::Result<()> {
    file.write_all_at([FORMAT, edits.to_le_bytes()].as_flattened(), 0)
}

/// Calls `each` with every slot and its number.
pub fn read_slots(file: &File, mut each: impl FnMut(usize, Slot)) -> io::Result<()> {
    let mut buffer = vec![0; SLOTS_AT_ONCE * SLOT_BYTES];
    for first in (0..MAX_SLOTS).step_by(SLOTS_AT_ONCE) {
        let length = read_up_to(file, &mut buffer, offset(first))?;
        buffer[..length].chunks(SLOT_BYTES).zip(first..).for_each(|(bytes, number)| each(number, decode(bytes)));
        if length < buffer.len() {
            break;
        }
    }
    Ok(())
}

/// Fills or empties the slots from `first` on.
pub fn write_slots<'a>(file: &File, first: usize, hosts: impl Iterator<Item = Option<&'a Host>>) -> io::Result<()> {
    let slots = Vec::from_iter(hosts.map(|host| host.map_or([0; SLOT_BYTES], encode)));
    file.write_all_at(slots.as_flattened(), offset(first))
}

fn offset(slot: usize) -> u64 {
    ((1 + slot) * SLOT_BYTES) as u64
}

impl Stored {
    fn expected_checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[size_of::<U32>()..])
    }
}

fn encode(host: &Host) -> [u8; SLOT_BYTES] {
    let (mut name, length) = ([0; MAX_NAME_BYTES], host.name().len().min(MAX_NAME_BYTES));
    name[..length].copy_from_slice(&host.name().as_bytes()[..length]);
    let mut stored = Stored {
        checksum: 0.into(),
        state: match host.state {
            HostState::New(seconds) => seconds,
            HostState::Known => KNOWN,
            HostState::Silent => SILENT,
        },
        is_certified: (!host.id.certified.is_empty()).into(),
        name_length: length as u8,
        unused: 0,
        address: octets(host.id.address),
        first_heard: host.first_heard.into(),
        last_heard: host.last_heard.into(),
        received: host.received.into(),
        dropped: host.dropped.into(),
        recent: host.recent.into(),
        name,
    };
    stored.checksum = stored.expected_checksum().into();
    zerocopy::transmute!(stored)
}

fn decode(bytes: &[u8]) -> Slot {
    let Some(stored) = Stored::read_from_bytes(bytes).ok().filter(|it| it.checksum == it.expected_checksum()) else {
        return if bytes.iter().all(|&byte| byte == 0) { Slot::Empty } else { Slot::Damaged };
    };
    let name = plain_name(&stored.name[..MAX_NAME_BYTES.min(stored.name_length.into())]);
    let (certified, resolved) = if stored.is_certified == 0 { (String::new(), name) } else { (name, String::new()) };
    Slot::Used(Host {
        id: HostId { address: IpAddr::from(stored.address).to_canonical(), certified },
        resolved,
        state: match stored.state {
            KNOWN => HostState::Known,
            SILENT => HostState::Silent,
            seconds => HostState::New(seconds),
        },
        first_heard: stored.first_heard.get(),
        last_heard: stored.last_heard.get(),
        received: stored.received.get(),
        dropped: stored.dropped.get(),
        recent: stored.recent.get(),
    })
}
