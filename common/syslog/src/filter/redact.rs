//! The actions that hide secrets, in the message and in the fields.

use std::ops::Range;

use memchr::memmem;

use super::cards::each_card;
use super::draft::Changes;
use super::edit::{Part, Stretch, rebuild};
use super::finder::Finder;
use crate::fields::{Fields, Kind, Scope, TreeWriter, Value};
use crate::pattern::Pattern;
use crate::record::Record;
use crate::structured::{Item, unescape};

/// A value that stands in a redacted message more often than this is hidden without a closer look.
const MAX_OCCURRENCES: usize = 64;

/// Stretches of a text: sorted, and none touching another.
type Hidden = Vec<Range<usize>>;

#[derive(Clone, Debug)]
pub(super) struct Redact {
    secret: Secret,
    in_message: Hidden,
    in_field: Hidden,
    unescaped: Vec<u8>,
}

#[derive(Clone, Debug)]
enum Secret {
    Matches(Finder),
    Cards,
}

impl Redact {
    /// Without a pattern it hides card numbers.
    pub fn new(pattern: Option<&Pattern>) -> Self {
        let secret = pattern.map_or(Secret::Cards, |pattern| Secret::Matches(Finder::new(pattern, false)));
        Self { secret, in_message: Vec::new(), in_field: Vec::new(), unescaped: Vec::new() }
    }

    /// Returns false if fields were left out for a limit.
    pub fn apply(&mut self, record: &Record<'_>, tree: &mut TreeWriter, next: &mut Changes) -> bool {
        self.find(record);
        if !self.in_message.is_empty() {
            rebuild(record, &mut next.message, |stretch, out| self.hide(&stretch, out));
            next.has_message = true;
        }
        let (mut is_whole, mut fields) = (true, record.fields);
        // Most records hold no secret, and are not copied.
        if !fields.scopes().members().any(|(_, object)| self.holds_secret(record.raw, object)) {
            return true;
        }
        let mut earlier;
        for scope in Scope::ALL {
            let Some(object) = record.fields.scope(scope) else { continue };
            tree.begin_scope();
            self.copy_members(record.raw, object, tree);
            is_whole &= !tree.is_cut();
            // Markers can be longer than what they hide. The old text goes, whether or not the new fits.
            fields.with_scope(scope, &mut next.fields, |_, out| out.extend_from_slice(tree.finish().bytes));
            if Fields(&next.fields).check_size().is_err() {
                fields.with_scope(scope, &mut next.fields, |_, _| {});
                is_whole = false;
            }
            earlier = next.fields.clone();
            fields = Fields(&earlier);
        }
        next.has_fields = true;
        is_whole
    }

    /// Searches the whole message, for a match that spans its parts, and each part, for one that is anchored.
    fn find(&mut self, record: &Record<'_>) {
        let Self { secret, in_message: hidden, unescaped, .. } = self;
        hidden.clear();
        let msg_start = record.raw.len() - record.msg().len();
        if msg_start > 0 && matches!(secret, Secret::Matches(_)) {
            secret.find(record.raw, 0, hidden);
        }
        secret.find(record.msg(), msg_start, hidden);
        for span in record.header.names.into_iter().filter(|span| !span.is_supplied() && !span.is_empty()) {
            secret.find(record.text(span), span.range().start, hidden);
        }
        let (data, data_start) = (record.structured_data(), record.sd_range().start);
        for item in data.items() {
            let Item::Param { value, .. } = item else { continue };
            let (text, start) = (&data.as_bytes()[value.clone()], data_start + value.start);
            let (Secret::Matches(finder), true) = (&*secret, text.contains(&b'\\')) else {
                secret.find(text, start, hidden);
                continue;
            };
            // A value with escapes is hidden whole, so that no escape is split.
            unescaped.clear();
            unescape(text, unescaped);
            let whole = start..start + text.len();
            let touched = hidden.iter().any(|hidden| hidden.start < whole.end && whole.start < hidden.end);
            hidden.extend((touched || finder.is_match(unescaped)).then_some(whole));
        }
        join(hidden);
    }

    fn hide(&self, stretch: &Stretch<'_>, out: &mut Vec<u8>) {
        let text = stretch.text;
        let Some(start) = stretch.start else { return out.extend_from_slice(text) };
        let is_word =
            |part: &Range<usize>| stretch.part != Part::Gap || text[part.clone()].iter().any(u8::is_ascii_alphanumeric);
        self.secret.write(text, parts_within(&self.in_message, start, text.len()).filter(is_word), stretch.part, out);
    }

    fn holds_secret(&mut self, message: &[u8], parent: Value<'_>) -> bool {
        parent.members().any(|(name, value)| {
            self.finds_in_name(name)
                || if value.kind.has_members() {
                    self.holds_secret(message, value)
                } else {
                    self.finds_in_value(message, name, value.bytes)
                }
        })
    }

    fn copy_members(&mut self, message: &[u8], parent: Value<'_>, tree: &mut TreeWriter) {
        for (old_name, value) in parent.members() {
            let mut name = Vec::new();
            self.finds_in_name(old_name);
            self.secret.write(old_name, self.in_field.iter().cloned(), Part::DataName, &mut name);
            if value.kind.has_members() {
                tree.open(&name, value.kind);
                self.copy_members(message, value, tree);
                tree.close();
            } else if self.finds_in_value(message, old_name, value.bytes) {
                let parts = self.in_field.iter().cloned();
                tree.push_with(&name, Kind::Text, |out| self.secret.write(value.bytes, parts, Part::Msg, out));
            } else {
                tree.push(&name, value);
            }
        }
    }

    fn finds_in_name(&mut self, name: &[u8]) -> bool {
        self.in_field.clear();
        self.secret.find(name, 0, &mut self.in_field);
        join(&mut self.in_field);
        !self.in_field.is_empty()
    }

    /// A pattern such as `password=\S+` does not match the value that was parsed out of its match. So a value is also
    /// hidden as far as it stands in a hidden part of the message.
    fn finds_in_value(&mut self, message: &[u8], name: &[u8], text: &[u8]) -> bool {
        let Self { secret, in_message, in_field, .. } = self;
        in_field.clear();
        secret.find(text, 0, in_field);
        if !in_message.is_empty() && !text.is_empty() && matches!(secret, Secret::Matches(_)) {
            let mut places = occurrences(message, text).peekable();
            let is_verbatim = places.peek().is_some();
            in_field
                .extend(places.by_ref().take(MAX_OCCURRENCES).flat_map(|at| parts_within(in_message, at, text.len())));
            // A value that was written with escapes is known by its name, or by its longest word.
            let is_hidden = |word: &[u8]| {
                let mut places = occurrences(message, word).enumerate();
                !word.is_empty()
                    && places.any(|(count, at)| {
                        count >= MAX_OCCURRENCES || parts_within(in_message, at, word.len()).next().is_some()
                    })
            };
            let longest =
                || text.split(|byte| !byte.is_ascii_alphanumeric()).max_by_key(|word| word.len()).unwrap_or_default();
            if places.next().is_some()
                || !is_verbatim && in_field.is_empty() && (is_hidden(name) || is_hidden(longest()))
            {
                in_field.push(0..text.len());
            }
        }
        join(in_field);
        !in_field.is_empty()
    }
}

impl Secret {
    /// Adds what is to be hidden of a text that starts at `start`.
    fn find(&mut self, text: &[u8], start: usize, hidden: &mut Hidden) {
        let mut add =
            |found: Range<usize>| hidden.extend((!found.is_empty()).then_some(start + found.start..start + found.end));
        match self {
            Self::Cards => each_card(text, add),
            Self::Matches(finder) => finder.each(text, |groups| {
                add(groups.get(0));
                true
            }),
        }
    }

    fn write(&self, text: &[u8], hidden: impl Iterator<Item = Range<usize>>, part: Part, out: &mut Vec<u8>) {
        let mut done = 0;
        for hidden in hidden {
            out.extend_from_slice(&text[done..hidden.start]);
            done = hidden.end;
            match (self, part) {
                (Self::Cards, _) => {
                    out.extend(text[hidden].iter().map(|&byte| if byte.is_ascii_digit() { b'*' } else { byte }))
                }
                (_, Part::Msg) => out.extend_from_slice(b"[REDACTED]"),
                (_, Part::DataValue) => out.extend_from_slice(b"[REDACTED\\]"),
                _ => out.extend_from_slice(b"REDACTED"),
            }
        }
        out.extend_from_slice(&text[done..]);
    }
}

fn join(hidden: &mut Hidden) {
    hidden.sort_unstable_by_key(|hidden| hidden.start);
    hidden.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
}

/// What is hidden of the `length` bytes from `start` on, counted from there.
fn parts_within(hidden: &[Range<usize>], start: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
    let later = &hidden[hidden.partition_point(|hidden| hidden.end <= start)..];
    let within = later.iter().take_while(move |hidden| hidden.start < start + length);
    within
        .map(move |hidden| hidden.start.saturating_sub(start)..length.min(hidden.end - start))
        .filter(|part| !part.is_empty())
}

/// Where `text` stands in `message`, other than as a part of a longer word.
fn occurrences<'a>(message: &'a [u8], text: &'a [u8]) -> impl Iterator<Item = usize> {
    let is_within_word =
        |at: usize| at > 0 && message.get(at - 1..=at).is_some_and(|pair| pair.iter().all(u8::is_ascii_alphanumeric));
    memmem::find_iter(message, text).filter(move |&at| !is_within_word(at) && !is_within_word(at + text.len()))
}
