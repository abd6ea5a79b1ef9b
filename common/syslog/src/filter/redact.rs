//! The action that hides secrets.

use std::ops::Range;

use super::edit::{Part, Stretch, rebuild};
use super::finder::Finder;
use crate::pattern::Pattern;
use crate::record::{Record, RecordBuffer};
use crate::structured::{Item, unescape};

/// Hides the matches of a regex, wherever in the message they are.
#[derive(Clone, Debug)]
pub(super) struct Redact {
    finder: Finder,
    /// The stretches of the message to hide: sorted, and none touching another.
    hidden: Vec<Range<usize>>,
    unescaped: Vec<u8>,
}

impl Redact {
    pub fn new(pattern: &Pattern) -> Self {
        Self { finder: Finder::new(pattern, false), hidden: Vec::new(), unescaped: Vec::new() }
    }

    /// Fills `copy` and returns true, unless nothing matches.
    pub fn apply(&mut self, record: &Record<'_>, copy: &mut RecordBuffer) -> bool {
        self.find(record);
        if self.hidden.is_empty() {
            return false;
        }
        rebuild(record, copy, |stretch, out| self.hide(&stretch, out));
        true
    }

    /// Searches the whole message, for a match that spans fields, and each field, for one that is anchored.
    fn find(&mut self, record: &Record<'_>) {
        self.hidden.clear();
        let msg_start = record.raw.len() - record.msg().len();
        if msg_start > 0 {
            self.find_in(record.raw, 0);
        }
        self.find_in(record.msg(), msg_start);
        for span in record.header.names.into_iter().filter(|span| !span.is_supplied() && !span.is_empty()) {
            self.find_in(record.text(span), span.range().start);
        }
        let (data, data_start) = (record.structured_data(), record.sd_range().start);
        for item in data.items() {
            let Item::Param { value, .. } = item else { continue };
            let (text, start) = (&data.as_bytes()[value.clone()], data_start + value.start);
            if !text.contains(&b'\\') {
                self.find_in(text, start);
                continue;
            }
            // A value with escapes is hidden whole, so that no escape is split.
            self.unescaped.clear();
            unescape(text, &mut self.unescaped);
            let whole = start..start + text.len();
            let touched = self.hidden.iter().any(|hidden| hidden.start < whole.end && whole.start < hidden.end);
            self.hidden.extend((touched || self.finder.is_match(&self.unescaped)).then_some(whole));
        }
        self.hidden.sort_unstable_by_key(|hidden| hidden.start);
        self.hidden.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            last.end = if touches { last.end.max(next.end) } else { last.end };
            touches
        });
    }

    fn find_in(&mut self, text: &[u8], start: usize) {
        self.finder.each(text, |groups| {
            let found = groups.get(0);
            self.hidden.extend((!found.is_empty()).then_some(start + found.start..start + found.end));
            true
        });
    }

    fn hide(&self, stretch: &Stretch<'_>, out: &mut Vec<u8>) {
        let text = stretch.text;
        let Some(start) = stretch.start else { return out.extend_from_slice(text) };
        let marker: &[u8] = match stretch.part {
            Part::Msg => b"[REDACTED]",
            Part::DataValue => b"[REDACTED\\]",
            _ => b"REDACTED",
        };
        let first = self.hidden.partition_point(|hidden| hidden.end <= start);
        let mut done = 0;
        for hidden in self.hidden[first..].iter().take_while(|hidden| hidden.start < start + text.len()) {
            let hidden = hidden.start.saturating_sub(start)..text.len().min(hidden.end - start);
            let is_punctuation =
                stretch.part == Part::Gap && !text[hidden.clone()].iter().any(u8::is_ascii_alphanumeric);
            if !is_punctuation && !hidden.is_empty() {
                out.extend_from_slice(&text[done..hidden.start]);
                out.extend_from_slice(marker);
                done = hidden.end;
            }
        }
        out.extend_from_slice(&text[done..]);
    }
}
