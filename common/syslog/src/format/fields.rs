//! Named fields as JSON, and as RFC 5424 structured data.

use super::text::{Hex, Newlines, escaped, json_escaped, number, rsyslog_json_escaped};
use crate::fields::{Fields, Kind, MAX_FIELD_DEPTH, Scope, Value};
use crate::record::Record;
use crate::structured::{FIELDS_ELEMENT, Item, MAX_ITEMS, escape};

/// RFC 5424's limit.
const MAX_PARAM_NAME_BYTES: usize = 32;
/// Fields must not push the text past a collector's usual 64 KiB. The rest is for the header and for escapes.
const MAX_LINE_BYTES: usize = 60 << 10;

impl<'a> Value<'a> {
    /// An object or array is built in `scratch`, as JSON.
    #[inline]
    pub fn as_text<'s>(self, scratch: &'s mut Vec<u8>) -> &'s [u8]
    where
        'a: 's,
    {
        if !self.kind.has_members() {
            return self.bytes;
        }
        scratch.clear();
        self.write_json(scratch);
        scratch
    }

    /// Appends it with no spaces. Invalid UTF-8 becomes U+FFFD.
    pub fn write_json(self, out: &mut Vec<u8>) {
        JsonStyle::Compact.write(self, out);
    }

    /// Appends it as rsyslog prints a variable: `{ "path": "\/tmp", "ports": [ 22, 80 ] }`.
    pub fn write_spaced_json(self, out: &mut Vec<u8>) {
        JsonStyle::Rsyslog { is_spaced: true }.write(self, out);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum JsonStyle {
    Compact,
    Rsyslog { is_spaced: bool },
}

impl JsonStyle {
    pub fn write(self, value: Value<'_>, out: &mut Vec<u8>) {
        self.write_within(value, MAX_FIELD_DEPTH, out);
    }

    fn write_within(self, value: Value<'_>, levels: usize, out: &mut Vec<u8>) {
        let brackets = match value.kind {
            Kind::Null => return out.extend_from_slice(b"null"),
            Kind::Bool | Kind::Number => return json_escaped(value.bytes, out),
            Kind::Text => return self.quote(value.bytes, out),
            Kind::Array => *b"[]",
            Kind::Object => *b"{}",
        };
        let space = (self == Self::Rsyslog { is_spaced: true }).then_some(b' ');
        out.push(brackets[0]);
        for (index, (name, member)) in value.members().enumerate().filter(|_| levels > 0) {
            out.extend((index > 0).then_some(b','));
            out.extend(space);
            if value.kind == Kind::Object {
                self.quote(name, out);
                out.push(b':');
                out.extend(space);
            }
            self.write_within(member, levels - 1, out);
        }
        out.extend(space);
        out.push(brackets[1]);
    }

    #[inline]
    fn quote(self, text: &[u8], out: &mut Vec<u8>) {
        out.push(b'"');
        if self == Self::Compact {
            json_escaped(text, out)
        } else {
            rsyslog_json_escaped(text, Hex::Lower, out)
        }
        out.push(b'"');
    }
}

/// The keys that fields add to the `Json` format, each after a comma.
pub(super) fn json_keys(fields: Fields<'_>, out: &mut Vec<u8>) {
    if let Some(object) = fields.scope(Scope::Message) {
        out.extend_from_slice(br#","fields":"#);
        object.write_json(out);
    }
    if fields.are_truncated() {
        out.extend_from_slice(br#","fields_truncated":true"#);
    }
}

/// The sender's elements, and then one with the fields. That replaces any of the sender's with its id.
pub(super) fn structured_data(record: &Record<'_>, object: Value<'_>, newlines: Newlines, out: &mut Vec<u8>) {
    let (data, text) = (record.structured_data(), record.structured_data().as_bytes());
    let mut ids = data.items().filter_map(|item| if let Item::Id(id) = item { Some(id) } else { None }).peekable();
    while let Some(id) = ids.next() {
        if text[id.clone()] != *FIELDS_ELEMENT {
            escaped(&text[id.start - 1..ids.peek().map_or(text.len(), |next| next.start - 1)], newlines, out);
        }
    }
    let mut element = Element {
        text: [b"[", FIELDS_ELEMENT].concat(),
        // The element's id and the flag are items too.
        params_left: MAX_ITEMS.saturating_sub(data.items().count() + 3),
        max_bytes: MAX_LINE_BYTES.saturating_sub(record.raw().len()),
        is_cut: record.fields().are_truncated(),
    };
    element.add(object, MAX_FIELD_DEPTH, &mut Vec::new());
    element.text.extend_from_slice(if element.is_cut { br#" fields_truncated="true"]"# } else { b"]" });
    escaped(&element.text, newlines, out);
}

/// It holds no more than a collector reads.
struct Element {
    text: Vec<u8>,
    params_left: usize,
    max_bytes: usize,
    is_cut: bool,
}

impl Element {
    /// `path` has the names that lead to `parent`, each followed by a dot.
    fn add(&mut self, parent: Value<'_>, levels: usize, path: &mut Vec<u8>) {
        let start = path.len();
        for (index, (name, value)) in parent.members().enumerate().filter(|_| levels > 0) {
            path.truncate(start);
            let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"=]\"".contains(&byte);
            match name {
                _ if parent.kind == Kind::Array => number(index, path),
                [] => path.push(b'_'),
                _ => name.iter().for_each(|&byte| {
                    if is_allowed(byte) { path.push(byte) } else { path.extend(format!("%{byte:02X}").bytes()) }
                }),
            }
            if value.kind.has_members() {
                path.push(b'.');
                self.add(value, levels - 1, path);
            } else {
                self.add_param(path, value.bytes);
            }
        }
    }

    fn add_param(&mut self, name: &[u8], value: &[u8]) {
        let (start, out) = (self.text.len(), &mut self.text);
        out.push(b' ');
        if name.len() <= MAX_PARAM_NAME_BYTES {
            out.extend_from_slice(name);
        } else {
            // Long names differ at their ends, and the FNV-1a hash keeps them apart in any case.
            let hash =
                name.iter().fold(0x811c_9dc5_u32, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
            out.extend_from_slice(format!("{hash:08x}~").as_bytes());
            out.extend_from_slice(&name[name.len() + 9 - MAX_PARAM_NAME_BYTES..]);
        }
        out.extend_from_slice(b"=\"");
        escape(value, out);
        out.push(b'"');
        if self.params_left == 0 || out.len() > self.max_bytes {
            out.truncate(start);
            self.is_cut = true;
        } else {
            self.params_left -= 1;
        }
    }
}
