//! Builds a tree from left to right, within the limits, and with no name twice in an object.

use super::value::{HEADER_BYTES, Kind, Value, begin_member, end_member, member_bytes, push_member};
use super::{MAX_FIELD_DEPTH, MAX_FIELD_NAME_BYTES, MAX_FIELDS, MAX_FIELDS_BYTES, MAX_PARSED_BYTES, MAX_RECORD_FIELDS};

/// An object or array under construction. What is past a limit is left out, and the rest goes on.
#[derive(Clone, Debug, Default)]
pub(crate) struct TreeWriter {
    /// Whether the last of a repeated name counts, as in JSON, and not the first.
    /// It takes the first one's place.
    pub keeps_last: bool,
    ignores_case: bool,
    bytes: Vec<u8>,
    /// The object or array that is being filled, and those around it.
    level: Level,
    outer: Vec<Level>,
    /// How many of the open ones are being left out.
    skipped: usize,
    /// Repeated names count too, which bounds the work of finding them.
    count: usize,
    is_cut: bool,
    max_count: usize,
    max_bytes: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Level {
    /// Where its header and its first member start.
    start: usize,
    body: usize,
    is_array: bool,
    /// Some members are yet to replace earlier ones.
    has_repeats: bool,
    /// A Bloom filter of the names so far, so that few need a search.
    names: [u64; 2],
}

impl TreeWriter {
    /// Starts an object or array afresh.
    #[inline]
    pub fn begin(&mut self, kind: Kind) {
        self.bytes.clear();
        self.outer.clear();
        self.level = Level { is_array: kind == Kind::Array, ..Level::default() };
        (self.skipped, self.count, self.is_cut, self.ignores_case) = (0, 0, false, false);
        (self.max_count, self.max_bytes) = (MAX_FIELDS, MAX_PARSED_BYTES);
    }

    /// Likewise, for a copy of all that a record may have in one scope.
    pub fn begin_scope(&mut self) {
        self.begin(Kind::Object);
        self.keeps_last = false;
        // The record's flags and the scope's own member take the rest.
        (self.max_count, self.max_bytes) = (MAX_RECORD_FIELDS, MAX_FIELDS_BYTES - HEADER_BYTES - 2);
    }

    /// Until the next start, the last of a repeated name counts, and names in another letter case are repeats.
    pub fn repeat_as_rsyslog(&mut self) {
        (self.keeps_last, self.ignores_case) = (true, true);
    }

    /// For what the caller has left out.
    pub fn note_cut(&mut self, is_cut: bool) {
        self.is_cut |= is_cut;
    }

    /// In an array the name is ignored.
    #[inline(always)]
    pub fn push(&mut self, name: &[u8], value: Value<'_>) {
        let Some(name) = self.admit(name, value.bytes.len()) else { return };
        if value.kind.has_members() {
            self.count += value.count();
            if self.count > self.max_count || self.outer.len() + value.depth() >= MAX_FIELD_DEPTH {
                return self.is_cut = true;
            }
        }
        push_member(name, value, &mut self.bytes);
    }

    /// Adds a value without members, whose text `write` appends.
    #[inline]
    pub fn push_with(&mut self, name: &[u8], kind: Kind, write: impl FnOnce(&mut Vec<u8>)) {
        let Some(name) = self.admit(name, 0) else { return };
        let start = begin_member(name, kind, &mut self.bytes);
        write(&mut self.bytes);
        end_member(start, &mut self.bytes);
        if self.bytes.len() > self.max_bytes {
            self.bytes.truncate(start);
            self.is_cut = true;
        }
    }

    /// What is added from now until [`Self::close`] goes into this object or array.
    pub fn open(&mut self, name: &[u8], kind: Kind) {
        let Some(name) = self.admit(name, 0) else { return self.skipped += 1 };
        let start = begin_member(name, kind, &mut self.bytes);
        let inner = Level { start, body: self.bytes.len(), is_array: kind == Kind::Array, ..Level::default() };
        self.outer.push(std::mem::replace(&mut self.level, inner));
    }

    pub fn close(&mut self) {
        if self.skipped > 0 {
            self.skipped -= 1;
        } else if let Some(outer) = self.outer.pop() {
            self.settle_repeats();
            end_member(std::mem::replace(&mut self.level, outer).start, &mut self.bytes);
        }
    }

    /// Whether anything was left out for a limit.
    #[inline]
    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    /// The tree, with whatever was open closed.
    #[inline]
    pub fn finish(&mut self) -> Value<'_> {
        while !self.outer.is_empty() {
            self.close();
        }
        self.settle_repeats();
        Value { kind: if self.level.is_array { Kind::Array } else { Kind::Object }, bytes: &self.bytes }
    }

    /// The name under which a member is to be added, unless it is left out.
    #[inline(always)]
    fn admit<'n>(&mut self, name: &'n [u8], value_bytes: usize) -> Option<&'n [u8]> {
        if self.skipped > 0 {
            return None;
        }
        let name = if self.level.is_array { b"" } else { name };
        self.count += 1;
        if self.count > self.max_count
            || name.len() > MAX_FIELD_NAME_BYTES
            || self.outer.len() >= MAX_FIELD_DEPTH
            || self.bytes.len() + HEADER_BYTES + name.len() + value_bytes > self.max_bytes
        {
            self.is_cut = true;
            return None;
        }
        let byte = |at: usize| name.get(at).map_or(0, |&byte| u32::from(byte | 0x20));
        let sample =
            name.len() as u32 | byte(0) << 8 | byte(name.len() / 2) << 16 | byte(name.len().wrapping_sub(1)) << 24;
        let hash = sample.wrapping_mul(0x9e37_79b1) >> 20;
        let (bits, names) = ([1 << (hash / 64), 1 << (hash % 64)], self.level.names);
        let may_repeat = (names[0] & bits[0] != 0) & (names[1] & bits[1] != 0);
        self.level.names = [names[0] | bits[0], names[1] | bits[1]];
        (!may_repeat || self.level.is_array || self.make_way(name)).then_some(name)
    }

    /// False if an earlier member has this name, and stays.
    #[inline(never)]
    fn make_way(&mut self, name: &[u8]) -> bool {
        let is_repeat = self.members_from(self.level.body).any(|(own, _)| self.is_same(own, name));
        self.level.has_repeats |= is_repeat && self.keeps_last;
        !is_repeat || self.keeps_last
    }

    #[inline]
    fn settle_repeats(&mut self) {
        if std::mem::take(&mut self.level.has_repeats) {
            self.replace_repeated();
        }
    }

    /// Copies each name's first spelling and last value to the end, and then drops the originals.
    #[cold]
    fn replace_repeated(&mut self) {
        let (body, end) = (self.level.body, self.bytes.len());
        let mut start = body;
        while start < end {
            let Some((name, value)) = self.members_from(start).next() else { break };
            let is_copied = self.members_from(end).any(|(own, _)| self.is_same(own, name));
            let (mut at, mut last, next) =
                (if is_copied { end } else { start }, None, start + member_bytes(name, value));
            for (own, value) in (Value { kind: Kind::Object, bytes: &self.bytes[at..end] }).members() {
                let range = at..at + member_bytes(own, value);
                (at, last) = (range.end, if self.is_same(own, name) { Some(range) } else { last });
            }
            if let Some(last) = last {
                let (name, copy) = (start + HEADER_BYTES..start + HEADER_BYTES + name.len(), self.bytes.len());
                self.bytes.extend_from_within(last);
                self.bytes.copy_within(name, copy + HEADER_BYTES);
            }
            start = next;
        }
        self.bytes.drain(body..end);
    }

    fn members_from(&self, start: usize) -> impl Iterator<Item = (&[u8], Value<'_>)> {
        Value { kind: Kind::Object, bytes: &self.bytes[start..] }.members()
    }

    fn is_same(&self, one: &[u8], other: &[u8]) -> bool {
        if self.ignores_case { one.eq_ignore_ascii_case(other) } else { one == other }
    }
}
