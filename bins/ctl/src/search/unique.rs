//! Lets a record through once, though several outputs wrote it. What one output wrote twice goes through twice.

use std::collections::HashMap;
use std::hash::Hash;

use super::hits::Hit;

/// At least so many of the latest records, and of the latest lines, are remembered.
const REMEMBERED: usize = 200_000;

type RecordId = (i64, u64, u32);
/// A line's hash, and whether it is only context. Its time is left out, since the text's may not be the index's.
type LineId = (u64, u32);

#[derive(Default)]
pub struct Unique {
    /// In one merge the copies of a record are together. While following, they can come in different ones.
    follows: bool,
    /// Comparing lines is slow, so it starts when one turns up whose record is not known.
    pub compares_lines: bool,
    /// With the output that it is taken from.
    last: Option<(RecordId, u32)>,
    records: Recent<RecordId, u32>,
    lines: Recent<LineId, Copies>,
}

#[derive(Default)]
struct Copies {
    shown: u32,
    /// Those that were shown as no known record, and which one from an index may yet turn out to be.
    unclaimed: u32,
    /// How many the first output to have it has had, and each other.
    first: Option<(u32, u32)>,
    others: Vec<(u32, u32)>,
}

impl Unique {
    pub fn new(follows: bool) -> Self {
        Unique { follows, compares_lines: follows, ..Unique::default() }
    }

    pub fn is_new(&mut self, hit: &Hit, output: u32) -> bool {
        let is_known = hit.serial != 0;
        if is_known && self.output_of((hit.time, hit.serial, hit.input), output) != output {
            return false;
        }
        if hit.hash == 0 || !self.compares_lines {
            return true;
        }
        let copies = self.lines.entry((hit.hash, hit.is_context), Copies::default);
        let is_new = copies.count(output) > copies.shown || is_known && copies.unclaimed == 0;
        copies.shown += u32::from(is_new);
        copies.unclaimed = copies.unclaimed + u32::from(is_new && !is_known) - u32::from(!is_new && is_known);
        is_new
    }

    fn output_of(&mut self, record: RecordId, output: u32) -> u32 {
        if self.follows {
            return *self.records.entry(record, || output);
        }
        self.last = self.last.filter(|(last, _)| *last == record);
        self.last.get_or_insert((record, output)).1
    }
}

impl Copies {
    /// Counts one more of this output's, and returns how many that makes.
    fn count(&mut self, output: u32) -> u32 {
        let first = self.first.get_or_insert((output, 0));
        if first.0 != output && self.others.iter().all(|(other, _)| *other != output) {
            self.others.push((output, 0));
        }
        let (_, count) = self.others.iter_mut().find(|(other, _)| *other == output).unwrap_or(first);
        *count += 1;
        *count
    }
}

/// A map that forgets its older half when it is full.
#[derive(Default)]
struct Recent<K, V>(HashMap<K, V>, HashMap<K, V>);

impl<K: Hash + Eq + Copy, V> Recent<K, V> {
    fn entry(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        let Recent(newer, older) = self;
        if newer.len() >= REMEMBERED {
            std::mem::swap(newer, older);
            newer.clear();
        }
        newer.entry(key).or_insert_with(|| older.remove(&key).unwrap_or_else(new))
    }
}
