//! Builds a batch.

use std::net::IpAddr;

use zerocopy::{FromBytes, IntoBytes};

use super::{MAX_FILE_BYTES, PROVEN, RunHeader, VERSION, VERSION_SHIFT};
use crate::bytes::Bytes;
use crate::envelope::Envelope;
use crate::record::{Header, MAX_NAME_BYTES, Record, flag};

/// One on the heap.
pub type BatchWriter = Batch<Vec<u8>>;

/// A batch under construction. Entries go to the run that was last begun.
#[derive(Clone, Debug, Default)]
pub struct Batch<B> {
    bytes: B,
    /// The current envelope, encoded. It enters `bytes` with the run's first entry.
    envelope: Vec<u8>,
    /// Where the open run starts in `bytes`, if `run_count` is not 0.
    run_start: usize,
    run_count: u32,
    earlier_count: usize,
}

impl<B: Bytes> Batch<B> {
    /// Starts a run. One that gets no entry leaves nothing in the batch.
    pub fn begin_run(&mut self, envelope: &Envelope<'_>) {
        self.write_run_totals();
        self.earlier_count = self.count();
        self.run_count = 0;
        self.envelope.clear();
        encode(envelope, &mut self.envelope);
    }

    #[inline(always)]
    pub fn push_message(&mut self, bytes: &[u8], truncated: bool) {
        self.count_entry();
        let (length, text) = self.bytes.append(4 + bytes.len()).split_at_mut(4);
        length.copy_from_slice(&((bytes.len() as u32) << 1 | u32::from(truncated)).to_le_bytes());
        text.copy_from_slice(bytes);
    }

    /// Adds a record to the current run, whose envelope it then has.
    #[inline(always)]
    pub fn push_record(&mut self, record: &Record<'_>) {
        self.push_routed(record, &[]);
    }

    /// Likewise, marked with the outputs that take it.
    #[inline(always)]
    pub fn push_routed(&mut self, record: &Record<'_>, outputs: &[u16]) {
        self.count_entry();
        let has_fields = !record.fields.0.is_empty() || record.header.has(flag::FIELDS);
        let has_serial = record.serial != 0 || record.header.has(flag::SERIAL);
        let optional = if has_fields { 2 + record.fields.0.len() } else { 0 } + if has_serial { 8 } else { 0 };
        let length = size_of::<Header>() + record.raw.len() + record.supplied.len() + optional + 2 + 2 * outputs.len();
        let (header, mut rest) = Header::mut_from_prefix(self.bytes.append(length)).expect("it has room for that");
        let mut put = |bytes: &[u8]| rest.split_off_mut(..bytes.len()).expect("it has room").copy_from_slice(bytes);
        *header = *record.header;
        put(record.raw);
        if !record.supplied.is_empty() {
            put(record.supplied);
        }
        if has_fields {
            header.set(flag::FIELDS, true);
            put(&(record.fields.0.len() as u16).to_le_bytes());
            put(record.fields.0);
        }
        if has_serial {
            header.set(flag::SERIAL, true);
            put(&record.serial.to_le_bytes());
        }
        let (count, indexes) = rest.as_chunks_mut().0.split_first_mut().expect("it has room");
        *count = (outputs.len() as u16).to_le_bytes();
        indexes.iter_mut().zip(outputs).for_each(|(index, output)| *index = output.to_le_bytes());
    }

    /// Empties the batch, and returns one that holds only this record, with its envelope.
    #[inline]
    pub fn of_one(&mut self, record: &Record<'_>) -> &[u8] {
        self.clear();
        self.begin_run(record.envelope);
        self.push_record(record);
        self.bytes()
    }

    /// For moving them while it has entries, or replacing them while it has none.
    #[inline]
    pub fn storage(&mut self) -> &mut B {
        &mut self.bytes
    }

    /// The batch so far.
    pub fn bytes(&mut self) -> &[u8] {
        self.write_run_totals();
        &self.bytes
    }

    /// The batch's size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The number of entries in all runs.
    #[inline]
    pub fn count(&self) -> usize {
        self.earlier_count + self.run_count as usize
    }

    /// Empties the batch but keeps the current envelope, so that pushing can go on.
    pub fn clear(&mut self) {
        self.bytes.truncate(0);
        (self.run_count, self.earlier_count) = (0, 0);
    }

    #[inline]
    fn count_entry(&mut self) {
        if self.run_count == 0 {
            self.open_run();
        }
        self.run_count += 1;
    }

    fn open_run(&mut self) {
        if self.envelope.is_empty() {
            encode(&Envelope::default(), &mut self.envelope);
        }
        self.run_start = self.bytes.len();
        self.bytes.extend_from(&self.envelope);
    }

    fn write_run_totals(&mut self) {
        if self.run_count > 0 {
            let run = &mut self.bytes[self.run_start..];
            let entries_length = (run.len() - self.envelope.len()) as u32;
            run[..4].copy_from_slice(&(entries_length | VERSION << VERSION_SHIFT).to_le_bytes());
            run[4..8].copy_from_slice(&self.run_count.to_le_bytes());
        }
    }
}

fn encode(envelope: &Envelope<'_>, out: &mut Vec<u8>) {
    let [input, tenant, peer_name] =
        [envelope.input, envelope.tenant, envelope.peer_name].map(|name| cut(name, MAX_NAME_BYTES));
    let file = cut(envelope.file, MAX_FILE_BYTES);
    let header = RunHeader {
        length_and_version: 0.into(),
        count: 0.into(),
        received: envelope.received.into(),
        file_length: (file.len() as u16).into(),
        input_length: input.len() as u8,
        tenant_length: tenant.len() as u8,
        peer_name_length: peer_name.len() as u8,
        peer_length: envelope.peer.map_or(0, |peer| if peer.is_ipv4() { 4 } else { 16 }),
        sender_length: envelope.sender.map_or(0, |_| 12),
    };
    out.extend_from_slice(header.as_bytes());
    out.push(if envelope.proven { PROVEN } else { 0 });
    match envelope.peer {
        Some(IpAddr::V4(peer)) => out.extend_from_slice(&peer.octets()),
        Some(IpAddr::V6(peer)) => out.extend_from_slice(&peer.octets()),
        None => {}
    }
    if let Some(sender) = envelope.sender {
        out.extend_from_slice([sender.pid, sender.uid, sender.gid].map(u32::to_le_bytes).as_flattened());
    }
    for text in [input, tenant, peer_name, file].into_iter().filter(|text| !text.is_empty()) {
        out.extend_from_slice(text);
    }
}

#[inline]
fn cut(text: &str, limit: usize) -> &[u8] {
    &text.as_bytes()[..text.floor_char_boundary(limit)]
}
