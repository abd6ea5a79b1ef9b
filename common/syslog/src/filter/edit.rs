//! Builds a changed copy of a record. The message itself is changed, so the old text is gone from every format.

use std::ops::Range;

use crate::record::{MAX_GROWTH_BYTES, MAX_NAME_BYTES, Name, Record, RecordBuffer, Span, flag};
use crate::structured::Item;

/// How long the text between two header fields may become, so that every position fits its place in the header.
const MAX_GAP_BYTES: usize = 1024;

/// What a stretch of a record is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Part {
    Name(Name),
    /// Header text that is in no field: the timestamp, a counter, punctuation.
    Gap,
    /// An id or a parameter's name in the structured data.
    DataName,
    /// A parameter's value, with its escapes.
    DataValue,
    Msg,
}

/// One stretch of a record, for an editor to copy or replace.
pub(super) struct Stretch<'a> {
    pub part: Part,
    pub text: &'a [u8],
    /// Where it starts in the message, unless it is a name that the message lacks.
    pub start: Option<usize>,
}

/// Copies `record` into `copy`, letting `edit` append the new text of each stretch.
pub(super) fn rebuild(record: &Record<'_>, copy: &mut RecordBuffer, edit: impl FnMut(Stretch<'_>, &mut Vec<u8>)) {
    copy.raw.clear();
    copy.supplied.clear();
    copy.header = *record.header;
    let mut builder = Builder { record, copy, edit, done: 0, longest: longest_allowed(record) };
    let msg_start = record.raw.len() - record.msg().len();
    let lead_start = record.raw.len() - record.led_msg().len();
    let data = Some(record.sd_range()).filter(|data| !data.is_empty() && data.end <= lead_start);
    let header_end = data.as_ref().map_or(lead_start, |data| data.start);
    builder.keep_to(crate::parse::read_priority(record.raw).map_or(0, |(_, end)| end).min(header_end));
    for name in Name::ALL {
        builder.name(name, header_end);
    }
    builder.gap_to(header_end);
    builder.copy.header.body_start.set(builder.copy.raw.len() as u16);
    let data_end = data.map_or(0, |data| builder.data(data));
    builder.copy.header.sd_end.set(data_end as u32);
    builder.keep_to(msg_start);
    builder.copy.header.msg_start.set(builder.copy.raw.len() as u32);
    builder.edit_to(Part::Msg, record.raw.len());
    builder.finish();
}

/// The length past which the edited message is cut.
pub(super) fn longest_allowed(record: &Record<'_>) -> usize {
    record.raw.len() + MAX_GROWTH_BYTES.saturating_sub(record.header.grown.get().into())
}

struct Builder<'a, E> {
    record: &'a Record<'a>,
    copy: &'a mut RecordBuffer,
    edit: E,
    /// How much of the old message has been dealt with.
    done: usize,
    longest: usize,
}

impl<E: FnMut(Stretch<'_>, &mut Vec<u8>)> Builder<'_, E> {
    fn keep_to(&mut self, end: usize) {
        self.copy.raw.extend_from_slice(&self.record.raw[self.done..end]);
        self.done = end;
    }

    fn edit_to(&mut self, part: Part, end: usize) {
        let text = &self.record.raw[self.done..end];
        (self.edit)(Stretch { part, text, start: Some(self.done) }, &mut self.copy.raw);
        self.done = end;
    }

    fn gap_to(&mut self, end: usize) {
        let longest = self.copy.raw.len() + MAX_GAP_BYTES;
        self.edit_to(Part::Gap, end);
        self.copy.raw.truncate(longest);
    }

    fn name(&mut self, name: Name, header_end: usize) {
        let (old, part) = (self.record.header.names[name as usize], Part::Name(name));
        let range = old.range();
        let is_written = !old.is_supplied() && !old.is_empty() && self.done <= range.start && range.end <= header_end;
        if is_written {
            self.gap_to(range.start);
        }
        let start = self.copy.raw.len();
        if is_written {
            self.edit_to(part, range.end);
        } else {
            (self.edit)(Stretch { part, text: self.record.name(name), start: None }, &mut self.copy.raw);
        }
        if self.copy.raw.len() > start + MAX_NAME_BYTES {
            self.copy.raw.truncate(start + MAX_NAME_BYTES);
            self.copy.header.set(flag::TRUNCATED, true);
        }
        // A line always has a host, and an RFC 5424 header has no empty field.
        let is_empty = self.copy.raw.len() == start;
        if is_empty && (name == Name::Host || self.record.is_rfc5424()) {
            self.copy.raw.push(b'-');
        }
        self.copy.header.names[name as usize] = if is_empty && name != Name::Host {
            Span::default()
        } else if is_written {
            Span::written(start..self.copy.raw.len())
        } else {
            Span::supply(&self.copy.raw[start..], &mut self.copy.supplied)
        };
        if !is_written {
            self.copy.raw.truncate(start);
        }
    }

    /// Returns where the structured data now ends.
    fn data(&mut self, data: Range<usize>) -> usize {
        let edit = |builder: &mut Self, part, range: Range<usize>| {
            builder.keep_to(data.start + range.start);
            builder.edit_to(part, data.start + range.end);
        };
        for item in self.record.structured_data().items() {
            match item {
                Item::Id(id) => edit(self, Part::DataName, id),
                Item::Param { name, value } => {
                    edit(self, Part::DataName, name);
                    edit(self, Part::DataValue, value);
                }
            }
        }
        self.keep_to(data.end);
        self.copy.raw.len()
    }

    fn finish(self) {
        let (record, copy) = (self.record, self.copy);
        copy.header.from_host = Span::supply(record.text(record.header.from_host), &mut copy.supplied);
        settle_length(copy, self.longest);
    }
}

/// Cuts an edited message that has grown past `longest`, and notes its lengths.
pub(super) fn settle_length(copy: &mut RecordBuffer, longest: usize) {
    let header = &mut copy.header;
    if copy.raw.len() > longest {
        copy.raw.truncate(longest);
        header.set(flag::TRUNCATED, true);
        if header.sd_end.get() > longest as u32 {
            // What is left of the structured data is no longer well-formed, so it becomes the text.
            (header.sd_end, header.msg_lead) = (0.into(), 0);
            header.msg_start.set(header.body_start.get().into());
        }
    }
    header.grown.set((MAX_GROWTH_BYTES.saturating_sub(longest - copy.raw.len())) as u16);
    header.raw_length.set(copy.raw.len() as u32);
    header.supplied_length.set(copy.supplied.len() as u16);
    header.set(flag::PLAIN, false);
}
