//! Gathers a table's rows, and lays out its image.

use std::collections::BTreeMap;

use zerocopy::IntoBytes;

use super::image::{Header, SUMMARY_STEP, Section, probe, push_row, row, row_of};
use super::key::{MAX_KEY_BYTES, Network, hash, is_mistyped_network};
use crate::fields::{MAX_FIELD_DEPTH, MAX_FIELD_NAME_BYTES, MAX_FIELDS, MAX_PARSED_BYTES, Value};

/// With these and the limit on a file's size, the largest table fits into the planner's memory.
const MAX_ROWS: usize = 4_000_000;
const MAX_IMAGE_BYTES: usize = 512 << 20;

/// What is wrong at an offset in the file. The text is the fault, a semicolon, and what to try.
#[derive(Debug)]
pub(super) struct Fault(pub usize, pub String);

/// Rows that were left out for one reason: how many, and the offset of the first in the file.
#[derive(Clone, Copy, Default)]
pub(super) struct Skipped {
    pub count: usize,
    pub first: usize,
}

pub(super) struct Builder {
    pub header: Header,
    pub rows: usize,
    pub repeated: Skipped,
    pub keyless: Skipped,
    /// Other warnings, each with the first offset at which it applies.
    pub notes: BTreeMap<&'static str, usize>,
    image: Vec<u8>,
    texts: Vec<Row>,
    networks: Vec<(Network, Row)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    in_image: u32,
    in_file: u32,
}

impl Skipped {
    fn add(&mut self, at: usize) {
        *self = Skipped { count: self.count + 1, first: if self.count == 0 { at } else { self.first.min(at) } };
    }
}

pub(super) fn value_too_large(at: usize) -> Fault {
    let limits = format!(
        "{} KiB, {MAX_FIELDS} fields, {MAX_FIELD_DEPTH} levels and names of {MAX_FIELD_NAME_BYTES} bytes",
        MAX_PARSED_BYTES >> 10
    );
    Fault(at, format!("this value does not fit into a record's fields; keep it within {limits}"))
}

impl Builder {
    /// The same file must give the same image, so `seed` comes from the file.
    pub fn new(seed: u32, ignores_case: bool) -> Self {
        let flags = if ignores_case { Header::IGNORES_CASE } else { 0 };
        let header = Header { flags: flags.into(), seed: seed.into(), ..Header::default() };
        let (repeated, keyless, notes, texts, networks) = Default::default();
        Builder { header, rows: 0, repeated, keyless, notes, image: vec![0; size_of::<Header>()], texts, networks }
    }

    pub fn set_default(&mut self, at: usize, value: Value<'_>) -> Result<(), Fault> {
        self.store(at, b"", value).map(|row| self.header.default_row = row.in_image.into())
    }

    /// Adds a row whose key is a network if it reads as one, and is text otherwise.
    pub fn add(&mut self, at: usize, key: &str, value: Value<'_>) -> Result<(), Fault> {
        if let Some(network) = Network::read(key.as_bytes()) {
            self.header.flags |= Header::HAS_NETWORKS;
            self.add_network(at, network, value)
        } else if is_mistyped_network(key) {
            Err(Fault(at, format!("{key:?} is not a network; write one such as 10.0.0.0/8 or 2001:db8::/32")))
        } else if key.is_empty() {
            // It would be the answer for each record that lacks the field.
            self.keyless.add(at);
            Ok(())
        } else {
            self.add_text(at, key, value)
        }
    }

    pub fn add_text(&mut self, at: usize, key: &str, value: Value<'_>) -> Result<(), Fault> {
        if key.len() > MAX_KEY_BYTES {
            return Err(Fault(at, format!("this key has {} bytes; keep it within {MAX_KEY_BYTES}", key.len())));
        }
        let (row, end) = (self.store_counted(at, key.as_bytes(), value)?, self.image.len());
        if self.header.flags.get() & Header::IGNORES_CASE != 0 {
            self.image[end - key.len()..].make_ascii_lowercase();
        }
        self.texts.push(row);
        Ok(())
    }

    pub fn add_number(&mut self, at: usize, number: u32, value: Value<'_>) -> Result<(), Fault> {
        self.add_network(at, Network { is_ipv6: false, first: number.into(), prefix: 32 }, value)
    }

    fn add_network(&mut self, at: usize, network: Network, value: Value<'_>) -> Result<(), Fault> {
        self.store_counted(at, b"", value).map(|row| self.networks.push((network, row)))
    }

    fn store_counted(&mut self, at: usize, key: &[u8], value: Value<'_>) -> Result<Row, Fault> {
        self.rows += 1;
        if self.rows > MAX_ROWS {
            return Err(Fault(at, format!("the table has more than {MAX_ROWS} rows; split it into two")));
        }
        self.store(at, key, value)
    }

    fn store(&mut self, at: usize, key: &[u8], value: Value<'_>) -> Result<Row, Fault> {
        if value.bytes.len() > MAX_PARSED_BYTES {
            return Err(value_too_large(at));
        }
        let row = Row { in_image: self.image.len() as u32, in_file: at as u32 };
        self.make_room(at, 5 + key.len() + value.bytes.len())?;
        push_row(key, value, &mut self.image);
        Ok(row)
    }

    /// Grows by powers of two, so that the capacity too stays within the limit.
    fn make_room(&mut self, at: usize, bytes: usize) -> Result<(), Fault> {
        let needed = self.image.len() + bytes;
        if needed > MAX_IMAGE_BYTES {
            let limit = MAX_IMAGE_BYTES >> 20;
            return Err(Fault(at, format!("the table needs more than {limit} MiB of memory; remove columns or rows")));
        }
        self.image.reserve_exact(needed.next_power_of_two() - self.image.len());
        Ok(())
    }

    /// `end` is that of the file. With `fills_gaps`, a number stands for those up to the next one too.
    pub fn finish(&mut self, end: usize, fills_gaps: bool) -> Result<Vec<u8>, Fault> {
        self.header.slots = self.add_slots(end)?;
        let mut networks = std::mem::take(&mut self.networks);
        networks.sort_unstable();
        networks.dedup_by(|(network, later), (known, first)| {
            (network == known).then(|| self.skip_repeat(first.in_image, *later)).is_some()
        });
        let (narrow, wide) = networks.split_at(networks.partition_point(|(network, _)| !network.is_ipv6));
        self.header.narrow = self.add_ranges::<8>(end, narrow, fills_gaps)?;
        self.header.wide = self.add_ranges::<20>(end, wide, fills_gaps)?;
        self.image[..size_of::<Header>()].copy_from_slice(self.header.as_bytes());
        Ok(std::mem::take(&mut self.image))
    }

    /// A repeat with the same value changes nothing, so it is not worth a warning.
    fn skip_repeat(&mut self, first: u32, later: Row) {
        self.rows -= 1;
        if row(&self.image, first) != row(&self.image, later.in_image) {
            self.repeated.add(later.in_file as usize);
        }
    }

    fn add_slots(&mut self, end: usize) -> Result<Section, Fault> {
        let (start, bytes) = (self.image.len(), 8 * (2 * self.texts.len()).next_power_of_two());
        self.make_room(end, bytes)?;
        self.image.resize(start + bytes, 0);
        for text in std::mem::take(&mut self.texts) {
            let (rows, slots) = self.image.split_at_mut(start);
            let (slots, (key, _)) = (slots.as_chunks_mut().0, row(rows, text.in_image).expect("it has been stored"));
            let hash = hash(key, self.header.seed.get());
            let slot = &mut slots[probe(rows, slots, key, hash).expect("half of the slots are free")];
            match row_of(slot) {
                0 => *slot = (hash >> 32 | u64::from(text.in_image) << 32).to_le_bytes(),
                first => self.skip_repeat(first, text),
            }
        }
        Ok(self.section_from(start))
    }

    /// `networks` are sorted, so each comes after those that hold it.
    fn add_ranges<const BYTES: usize>(
        &mut self,
        end: usize,
        networks: &[(Network, Row)],
        fills_gaps: bool,
    ) -> Result<[Section; 2], Fault> {
        let (start, highest) = (self.image.len(), u128::MAX >> (8 * (20 - BYTES)));
        let mut open: Vec<(u128, u32)> = Vec::new();
        for next in networks.iter().map(Some).chain([None]) {
            let has_ended = |(last, _): &mut (u128, u32)| next.is_none_or(|(network, _)| *last < network.first);
            while let Some((last, _)) = open.pop_if(has_ended) {
                if last < highest && !fills_gaps {
                    self.begin_range::<BYTES>(end, start, last + 1, open.last().map_or(0, |(_, outer)| *outer))?;
                }
            }
            if let Some((network, row)) = next {
                self.begin_range::<BYTES>(end, start, network.first, row.in_image)?;
                open.push((network.last(), row.in_image));
            }
        }
        let (all, summary_start) = (self.section_from(start), self.image.len());
        for at in (start..summary_start).step_by(SUMMARY_STEP * BYTES) {
            self.make_room(end, BYTES)?;
            self.image.extend_from_within(at..at + BYTES);
        }
        Ok([self.section_from(summary_start), all])
    }

    /// It replaces the latest range since `start`, if that begins at the same number.
    fn begin_range<const BYTES: usize>(
        &mut self,
        end: usize,
        start: usize,
        first: u128,
        row: u32,
    ) -> Result<(), Fault> {
        let first = &first.to_le_bytes()[..BYTES - 4];
        if self.image[start..].last_chunk::<BYTES>().is_some_and(|latest| latest.starts_with(first)) {
            self.image.truncate(self.image.len() - BYTES);
        }
        self.make_room(end, BYTES)?;
        self.image.extend_from_slice(first);
        self.image.extend_from_slice(&row.to_le_bytes());
        Ok(())
    }

    fn section_from(&self, start: usize) -> Section {
        Section { start: (start as u32).into(), end: (self.image.len() as u32).into() }
    }
}
