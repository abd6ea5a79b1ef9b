//! ArcSight's Common Event Format: `CEF:0|vendor|product|version|id|name|severity|key=a value key=another`.
//! The crates for it allocate a map of strings for each message.

use super::quoting::{find_unescaped, push_unescaped};
use crate::fields::{Kind, TreeWriter};

const HEADER: [&str; 7] = ["version", "vendor", "product", "device_version", "event_id", "name", "severity"];

pub(super) fn read(text: &[u8], out: &mut TreeWriter) -> Option<()> {
    out.open(b"cef", Kind::Object);
    let extension = read_header(after_marker(text, b"CEF:")?, &HEADER, out)?;
    out.close();
    read_extension(extension.trim_ascii_end(), |key| !is_within(key, b"cef"), out);
    Some(())
}

/// A value lasts until the space before the next key, and a key is known by its unescaped `=`.
pub(super) fn read_extension(extension: &[u8], is_wanted: impl Fn(&[u8]) -> bool, out: &mut TreeWriter) {
    let (mut open, mut has_escapes, mut at) = (None::<(&[u8], usize)>, false, 0);
    loop {
        let (equals, passed_escapes) = find_unescaped(&extension[at..], b'=');
        has_escapes |= passed_escapes;
        let next = equals.map(|equals| at + equals).map(|equals| key_start(&extension[..equals])..equals);
        if let Some(key) = &next {
            at = key.end + 1;
            if key.is_empty() {
                continue;
            }
        }
        if let Some((key, start)) = open.filter(|(key, _)| is_wanted(key)) {
            let end = next.as_ref().map_or(extension.len(), |next| next.start - 1);
            push_unescaped(key, &extension[start..end], has_escapes, meaning_in_value, out);
        }
        let Some(key) = next else { return };
        (open, has_escapes) = (Some((&extension[key], at)), false);
    }
}

/// Where the key at the end of `text` starts. It is empty if there is none, as before the `=` in an unescaped URL.
fn key_start(text: &[u8]) -> usize {
    let is_in_key = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-' | b'[' | b']' | b',');
    match text.iter().rposition(|byte| !is_in_key(byte)) {
        None => 0,
        Some(before) if text[before] == b' ' => before + 1,
        Some(_) => text.len(),
    }
}

fn meaning_in_value(byte: u8) -> Option<u8> {
    match byte {
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        b'\\' | b'=' | b'|' => Some(byte),
        _ => None,
    }
}

/// What follows `CEF:` or `LEEF:`, which is a version. One name may come first: a host or a tag in an unusual header.
pub(super) fn after_marker<'t>(text: &'t [u8], marker: &[u8]) -> Option<&'t [u8]> {
    let text = text.trim_ascii_start();
    let after_name = || {
        let length = text.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"._-/[]".contains(byte))?;
        let rest = text[length..].strip_prefix(b":").unwrap_or(&text[length..]);
        rest.trim_ascii_start().strip_prefix(marker)
    };
    let rest = text.strip_prefix(marker).or_else(after_name)?.trim_ascii_start();
    let length = rest.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b'.'))?;
    (length > 0 && rest[length] == b'|').then_some(rest)
}

/// Reads parts with `|` after each, and returns the rest. The last `|` may be missing.
pub(super) fn read_header<'t>(mut text: &'t [u8], names: &[&str], out: &mut TreeWriter) -> Option<&'t [u8]> {
    for (count, name) in (1..).zip(names) {
        let (end, has_escapes) = find_unescaped(text, b'|');
        let end = end.or((count == names.len() && !text.is_empty() && !text.contains(&b'=')).then_some(text.len()))?;
        let meaning = |byte| matches!(byte, b'|' | b'\\').then_some(byte);
        push_unescaped(name.as_bytes(), &text[..end], has_escapes, meaning, out);
        text = text.get(end + 1..).unwrap_or_default();
    }
    Some(text)
}

/// Whether a field of this name could pass for the header, or for a part of it.
pub(super) fn is_within(key: &[u8], object: &[u8]) -> bool {
    matches!(key.strip_prefix(object), Some([] | [b'.', ..]))
}
