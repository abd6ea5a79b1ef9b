//! Writes names and values as syslog-ng's `$(format-json)` and `$(format-welf)` do.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::stack::Arguments;
use crate::fields::{Kind, Value};
use crate::filter_spec::{PairsForm, ValuePairs};
use crate::format::backslash_escaped;
use crate::structured::{Item, StructuredData, unescape};

/// The values are an object of fields, the structured data, and one for each of the `names`.
pub(super) fn write(pairs: &ValuePairs, values: Arguments, out: &mut Vec<u8>) {
    let mut all = BTreeMap::new();
    let mut add = |name: &[u8], kind, bytes: Cow<'_, [u8]>| {
        if !(pairs.omit_empty && bytes.is_empty()) {
            all.insert(pairs.renamed(name.to_vec()), (kind, bytes.into_owned()));
        }
    };
    let mut scratch = Vec::new();
    for (name, value) in values.at(0).value().members().filter(|(name, _)| pairs.selects(name)) {
        add(name, value.kind, value.as_text(&mut scratch).into());
    }
    let (data, mut id) = (values.at(1).bytes, &b""[..]);
    for item in StructuredData(data).items() {
        match item {
            Item::Id(range) => id = &data[range],
            Item::Param { name, value } => {
                let (name, mut text) = ([b".SDATA.", id, b".", &data[name]].concat(), Vec::new());
                unescape(&data[value], &mut text);
                if pairs.selects(&name) {
                    add(&name, Kind::Text, text.into());
                }
            }
        }
    }
    for ((name, keeps_empty), value) in pairs.names.iter().zip(values.after_first().skip(1)) {
        let Value { kind, bytes } = value.value();
        if *keeps_empty || !bytes.is_empty() {
            add(name.as_bytes(), kind, bytes.into());
        }
    }
    if pairs.form == PairsForm::Welf { write_welf(all, out) } else { write_json(&all, pairs, out) }
}

type Sorted = BTreeMap<Vec<u8>, (Kind, Vec<u8>)>;

/// In rising order, with `id` first.
fn write_welf(mut all: Sorted, out: &mut Vec<u8>) {
    for (index, (name, (_, text))) in all.remove_entry(&b"id"[..]).into_iter().chain(all).enumerate() {
        let quote = text.contains(&b' ').then_some(b'"');
        out.extend((index > 0).then_some(b' ').into_iter().chain(name).chain([b'=']).chain(quote));
        backslash_escaped(&text, quote.unwrap_or(b'\\'), out);
        out.extend(quote);
    }
}

/// In falling order.
fn write_json(all: &Sorted, pairs: &ValuePairs, out: &mut Vec<u8>) {
    let mut open: Vec<&[u8]> = Vec::new();
    out.push(b'{');
    for (name, (kind, bytes)) in all.iter().rev() {
        let mut levels = if pairs.form == PairsForm::FlatJson { vec![&name[..]] } else { levels(name) };
        let own = levels.pop().unwrap_or_default();
        let shared = open.iter().zip(&levels).take_while(|(one, other)| one == other).count();
        out.extend(open.drain(shared..).map(|_| b'}'));
        for level in &levels[shared..] {
            write_name(level, out);
            out.push(b'{');
        }
        write_name(own, out);
        match kind {
            Kind::Null if pairs.typed => out.extend_from_slice(b"null"),
            Kind::Number | Kind::Bool if pairs.typed => out.extend_from_slice(bytes),
            _ => write_text(bytes, out),
        }
        open = levels;
    }
    out.extend(std::iter::repeat_n(b'}', open.len() + 1));
}

/// The dots in an enterprise's number, as in `id@1.2.name`, open nothing. Nor does one at the start.
fn levels(name: &[u8]) -> Vec<&[u8]> {
    let (mut levels, mut start, mut is_in_number) = (Vec::new(), 0, false);
    for (at, byte) in name.iter().enumerate() {
        let goes_on = byte.is_ascii_digit() || *byte == b'.' && name.get(at + 1).is_some_and(u8::is_ascii_digit);
        is_in_number = *byte == b'@' || is_in_number && goes_on;
        if *byte == b'.' && !is_in_number && at > start && at + 1 < name.len() {
            levels.push(&name[std::mem::replace(&mut start, at + 1)..at]);
        }
    }
    levels.push(&name[start..]);
    levels
}

fn write_name(name: &[u8], out: &mut Vec<u8>) {
    out.extend((out.last() != Some(&b'{')).then_some(b','));
    write_text(name, out);
    out.push(b':');
}

fn write_text(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    backslash_escaped(text, b'"', out);
    out.push(b'"');
}
