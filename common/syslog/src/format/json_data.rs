//! Structured data as JSON.

use std::ops::Range;

use super::json::name;
use super::text::json_escaped;
use crate::scan::{self, zero_at, zero_unless_printable_from};
use crate::structured::{Item, StructuredData, unescape};

#[derive(Clone, Debug)]
struct Param {
    /// An index into `DataWriter::ids`.
    element: usize,
    name: Range<usize>,
    value: Range<usize>,
    written: bool,
}

/// Writes structured data as an object of objects. No key is repeated: elements with one id are merged, and the
/// values of a repeated parameter make an array.
#[derive(Debug, Default)]
pub(super) struct DataWriter {
    ids: Vec<Range<usize>>,
    params: Vec<Param>,
    unescaped: Vec<u8>,
}

impl DataWriter {
    #[inline]
    pub fn write(&mut self, data: StructuredData<'_>, out: &mut Vec<u8>) {
        if data.is_empty() { out.extend_from_slice(b"null") } else { self.write_elements(data, out) }
    }

    fn write_elements(&mut self, data: StructuredData<'_>, out: &mut Vec<u8>) {
        self.collect(data);
        let text = data.as_bytes();
        // The quotes are the data's own unless a backslash escapes one.
        let clean = !scan::any_zero(text, |bytes| zero_unless_printable_from(bytes, b' ').min(zero_at(bytes, b'\\')));
        out.push(b'{');
        for element in 0..self.ids.len() {
            key(&text[self.ids[element].clone()], clean, out);
            out.push(b'{');
            for first in 0..self.params.len() {
                if self.params[first].element == element && !self.params[first].written {
                    self.write_param(text, first, clean, out);
                }
            }
            out.push(b'}');
        }
        out.push(b'}');
    }

    fn collect(&mut self, data: StructuredData<'_>) {
        self.ids.clear();
        self.params.clear();
        let (text, mut element) = (data.as_bytes(), 0);
        for item in data.items() {
            match item {
                Item::Id(id) => {
                    let known = self.ids.iter().position(|other| text[other.clone()] == text[id.clone()]);
                    element = known.unwrap_or(self.ids.len());
                    self.ids.extend(known.is_none().then_some(id));
                }
                Item::Param { name, value } => self.params.push(Param { element, name, value, written: false }),
            }
        }
    }

    fn write_param(&mut self, text: &[u8], first: usize, clean: bool, out: &mut Vec<u8>) {
        let (element, name) = (self.params[first].element, &text[self.params[first].name.clone()]);
        let is_repeat = |other: &Param| other.element == element && &text[other.name.clone()] == name;
        key(name, clean, out);
        if !self.params[first + 1..].iter().any(is_repeat) {
            return value(&text[self.params[first].value.clone()], clean, &mut self.unescaped, out);
        }
        let mut before = b'[';
        for param in self.params[first..].iter_mut().filter(|param| is_repeat(param)) {
            out.push(std::mem::replace(&mut before, b','));
            value(&text[param.value.clone()], clean, &mut self.unescaped, out);
            param.written = true;
        }
        out.push(b']');
    }
}

#[inline(always)]
fn key(text: &[u8], clean: bool, out: &mut Vec<u8>) {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    out.push(b'"');
    name(text, clean, out);
    out.extend_from_slice(b"\":");
}

#[inline(always)]
fn value(text: &[u8], clean: bool, unescaped: &mut Vec<u8>, out: &mut Vec<u8>) {
    out.push(b'"');
    if clean {
        out.extend_from_slice(text);
    } else {
        unescaped.clear();
        unescape(text, unescaped);
        json_escaped(unescaped, out);
    }
    out.push(b'"');
}
