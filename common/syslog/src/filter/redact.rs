//! The actions that hide secrets, in the message and in the fields.

use std::ops::Range;

use super::draft::Changes;
use super::edit::{Part, Stretch, rebuild};
use super::secret::{Hidden, Secret, Unescaped, join, occurrences, overlapping, parts_within, with_doubled_quotes};
use crate::fields::{Fields, Kind, Scope, TreeWriter, Value};
use crate::record::Record;
use crate::structured::{Item, unescape};

/// The bytes of one message that may be searched for its fields' values. Past that, every value in doubt is hidden.
const SEARCH_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(super) struct Redact {
    secret: Secret,
    in_message: Hidden,
    /// The text of a record with fields as its parser saw it, and what is hidden of that.
    unescaped: Unescaped,
    in_unescaped: Hidden,
    in_field: Hidden,
    parameter: Vec<u8>,
    searched: usize,
}

impl Redact {
    pub fn new(secret: Secret) -> Self {
        let (in_message, unescaped, in_unescaped, in_field, parameter) = Default::default();
        Self { secret, in_message, unescaped, in_unescaped, in_field, parameter, searched: 0 }
    }

    /// Returns false if fields were left out or hidden for a limit.
    pub fn apply(&mut self, record: &Record<'_>, tree: &mut TreeWriter, next: &mut Changes) -> bool {
        self.hide_in_message(record, next);
        let (mut is_whole, mut fields) = (true, record.fields);
        self.searched = 0;
        // Most records hold no secret, and are not copied.
        if !fields.scopes().members().any(|(_, object)| self.holds_secret(record.raw, object)) {
            return true;
        }
        self.searched = 0;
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
        is_whole && self.searched <= SEARCH_BYTES
    }

    /// Hides each text and number of a field's value wherever the message has it.
    pub fn hide_value(&mut self, value: Value<'_>, record: &Record<'_>, next: &mut Changes) {
        let (mut values, mut pending) = (Vec::new(), vec![value]);
        while let Some(value) = pending.pop() {
            pending.extend(value.members().map(|(_, member)| member));
            if matches!(value.kind, Kind::Text | Kind::Number) && !value.bytes.is_empty() {
                values.extend(with_doubled_quotes(value.bytes).into_iter().chain([value.bytes.to_vec()]));
            }
        }
        self.secret = Secret::Values(values);
        self.hide_in_message(record, next);
    }

    fn hide_in_message(&mut self, record: &Record<'_>, next: &mut Changes) {
        self.find(record);
        if !self.in_message.is_empty() {
            rebuild(record, &mut next.message, |stretch, out| self.hide(&stretch, out));
            next.has_message = true;
        }
    }

    /// Searches the whole message, for a match that spans its parts, and each part, for one that is anchored.
    fn find(&mut self, record: &Record<'_>) {
        let Self { secret, in_message: hidden, unescaped, in_unescaped, parameter, .. } = self;
        hidden.clear();
        let msg_start = record.raw.len() - record.msg().len();
        if msg_start > 0 && matches!(secret, Secret::Matches(_)) {
            secret.find(record.raw, 0, hidden);
        }
        secret.find(record.msg(), msg_start, hidden);
        // A sender chooses a value, and must not be able to wipe its own host or program out with it.
        let names = record.header.names.into_iter().filter(|span| !span.is_supplied() && !span.is_empty());
        for span in names {
            if !matches!(secret, Secret::Values(_)) || record.text(span).contains(&b'=') {
                secret.find(record.text(span), span.range().start, hidden);
            }
        }
        let (data, data_start) = (record.structured_data(), record.sd_range().start);
        for item in data.items() {
            let Item::Param { value, .. } = item else { continue };
            let (text, start) = (&data.as_bytes()[value.clone()], data_start + value.start);
            if !text.contains(&b'\\') {
                secret.find(text, start, hidden);
                continue;
            }
            // A value with escapes is hidden whole, so that no escape is split.
            parameter.clear();
            in_unescaped.clear();
            unescape(text, parameter);
            secret.find(parameter, 0, in_unescaped);
            let whole = start..start + text.len();
            let touched = hidden.iter().any(|hidden| hidden.start < whole.end && whole.start < hidden.end);
            hidden.extend((touched || !in_unescaped.is_empty()).then_some(whole));
        }
        in_unescaped.clear();
        unescaped.read(if record.fields.0.is_empty() { b"" } else { record.msg() }, msg_start);
        if !unescaped.text.is_empty() {
            secret.find(&unescaped.text, 0, in_unescaped);
            hidden.extend(in_unescaped.drain(..).map(|part| unescaped.origin(part)));
        }
        join(hidden);
        in_unescaped.extend(hidden.iter().map(|part| unescaped.place_of(part)).filter(|part| !part.is_empty()));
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
            self.finds_in(name)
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
            self.finds_in(old_name);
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

    fn finds_in(&mut self, text: &[u8]) -> bool {
        self.in_field.clear();
        self.secret.find(text, 0, &mut self.in_field);
        join(&mut self.in_field);
        !self.in_field.is_empty()
    }

    /// A pattern such as `password=\S+` does not match the value that was parsed out of its match.
    fn finds_in_value(&mut self, message: &[u8], name: &[u8], text: &[u8]) -> bool {
        self.finds_in(text);
        let Self { secret, in_message, unescaped, in_unescaped, in_field, searched, .. } = self;
        if !in_message.is_empty() && !text.is_empty() && matches!(secret, Secret::Matches(_)) {
            in_field.extend(hidden_of(text, name, message, in_message, searched));
            in_field.extend(hidden_of(text, name, &unescaped.text, in_unescaped, searched));
            let is_hidden = |doubled: Vec<u8>| !hidden_of(&doubled, name, message, in_message, searched).is_empty();
            in_field.extend(with_doubled_quotes(text).is_some_and(is_hidden).then_some(0..text.len()));
            join(in_field);
        }
        !in_field.is_empty()
    }
}

/// What the message hides of a field's value. That is nothing if it also shows the value, since a sender could otherwise
/// wipe out any field by repeating it in a secret. A match that starts with the field's name counts all the same.
fn hidden_of(value: &[u8], name: &[u8], message: &[u8], hidden: &[Range<usize>], searched: &mut usize) -> Hidden {
    // A search has a fixed cost too.
    let mut may_search = |text: &[u8]| {
        *searched += 16 + text.len();
        *searched <= SEARCH_BYTES
    };
    let around = |found: &Range<usize>| {
        &message[found.start.saturating_sub(value.len())..message.len().min(found.end + value.len())]
    };
    if hidden.iter().map(around).all(|near| may_search(near) && memchr::memmem::find(near, value).is_none()) {
        return Vec::new();
    } else if !may_search(message) {
        return std::iter::once(0..value.len()).collect();
    }
    let starts_with_name = |found: &Range<usize>| {
        let start = &message[found.start.saturating_sub(name.len())..message.len().min(found.start + 1 + name.len())];
        !name.is_empty() && occurrences(start, name).next().is_some()
    };
    let (mut parts, mut is_shown, mut is_named) = (Vec::new(), false, false);
    for at in occurrences(message, value) {
        let earlier = parts.len();
        parts.extend(parts_within(hidden, at, value.len()));
        is_shown |= parts.len() == earlier;
        is_named = is_named || overlapping(hidden, at, value.len()).next().is_some_and(starts_with_name);
    }
    if is_shown && !is_named { Vec::new() } else { parts }
}
