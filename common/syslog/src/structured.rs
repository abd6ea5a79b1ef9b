//! RFC 5424 structured data, read in place.

use std::ops::Range;

use crate::scan::{self, is, within};

/// The most ids and parameters in one message. With more, the data stays in the text.
pub(crate) const MAX_ITEMS: usize = 256;
/// The element that holds a record's fields. RFC 5612 sets 32473 aside, so it is no vendor's enterprise number.
pub(crate) const FIELDS_ELEMENT: &[u8] = b"fields@32473";

/// A record's structured data: `[id name="value"]...`, or nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StructuredData<'a>(pub(crate) &'a [u8]);

/// Where an element's id or one of its parameters stands in the data.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Item {
    Id(Range<usize>),
    /// The value still has its escapes.
    Param {
        name: Range<usize>,
        value: Range<usize>,
    },
}

impl<'a> StructuredData<'a> {
    /// The well-formed elements at the start of `text`, unless a broken one follows them.
    pub(crate) fn at_start_of(text: &'a [u8]) -> Option<Self> {
        let mut items = Self(text).items();
        items.by_ref().for_each(drop);
        (items.at > 0 && !items.in_element && text.get(items.at) != Some(&b'[')).then(|| Self(&text[..items.at]))
    }

    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Appends the first value of a parameter, without its escapes. Nothing is appended if there is none.
    pub fn write_value(&self, id: &str, param: &str, out: &mut Vec<u8>) {
        if let Some(value) = self.values(id, param).next() {
            unescape(&self.0[value], out);
        }
    }

    /// Where each value of a parameter stands.
    pub(crate) fn values(self, id: &str, param: &str) -> impl Iterator<Item = Range<usize>> {
        let mut wanted = false;
        self.items().filter_map(move |item| match item {
            Item::Id(found) => {
                wanted = &self.0[found] == id.as_bytes();
                None
            }
            Item::Param { name, value } => (wanted && &self.0[name] == param.as_bytes()).then_some(value),
        })
    }

    #[inline]
    pub(crate) fn items(self) -> Items<'a> {
        Items { text: self.0, at: 0, in_element: false, count: 0 }
    }
}

/// Reads items until the text ends or stops being well-formed.
pub(crate) struct Items<'a> {
    text: &'a [u8],
    at: usize,
    in_element: bool,
    count: usize,
}

impl Items<'_> {
    #[inline]
    fn name_at(&self, start: usize) -> Option<Range<usize>> {
        let ends = |bytes| !within(bytes, b'!', b'~') | is(bytes, b'=') | is(bytes, b']') | is(bytes, b'"');
        let length = scan::first(&self.text[start..], ends);
        (length > 0).then_some(start..start + length)
    }

    #[inline]
    fn quoted_at(&self, equals: usize) -> Option<Range<usize>> {
        self.text[equals..].starts_with(b"=\"").then_some(())?;
        let mut end = equals + 2;
        loop {
            end += scan::first(self.text.get(end..)?, |bytes| is(bytes, b'"') | is(bytes, b'\\'));
            if *self.text.get(end)? == b'"' {
                return Some(equals + 2..end);
            }
            end += 2;
        }
    }
}

impl Iterator for Items<'_> {
    type Item = Item;

    #[inline(always)]
    fn next(&mut self) -> Option<Item> {
        if self.in_element && self.text.get(self.at) == Some(&b']') {
            (self.at, self.in_element) = (self.at + 1, false);
        }
        self.count += 1;
        match (self.text.get(self.at)?, self.in_element) {
            _ if self.count > MAX_ITEMS => None,
            (b'[', false) => {
                let id = self.name_at(self.at + 1)?;
                (self.at, self.in_element) = (id.end, true);
                Some(Item::Id(id))
            }
            (b' ', true) => {
                let name = self.name_at(self.at + 1)?;
                let value = self.quoted_at(name.end)?;
                self.at = value.end + 1;
                Some(Item::Param { name, value })
            }
            _ => None,
        }
    }
}

/// Appends a value without its escapes. A backslash before any other byte is kept, as the RFC says.
pub(crate) fn unescape(mut value: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'\\', value) {
        let escapes = matches!(value.get(at + 1), Some(b'"' | b'\\' | b']'));
        let kept = at + usize::from(escapes);
        out.extend_from_slice(&value[..at]);
        out.push(value[kept]);
        value = &value[kept + 1..];
    }
    out.extend_from_slice(value);
}

/// Appends text as a parameter's value.
pub(crate) fn escape(text: &[u8], out: &mut Vec<u8>) {
    for &byte in text {
        if matches!(byte, b'"' | b'\\' | b']') {
            out.push(b'\\');
        }
        out.push(byte);
    }
}
