//! Backslash escapes, which several forms share.

use crate::fields::{Kind, TreeWriter, Value};
use crate::scan::{self, is};

/// Where the first `byte` that no backslash escapes stands, and whether any escape comes before it or the end.
#[inline(always)]
pub(super) fn find_unescaped(text: &[u8], byte: u8) -> (Option<usize>, bool) {
    let (mut at, mut has_escapes) = (0, false);
    while let Some(rest) = text.get(at..) {
        at += scan::first(rest, |bytes| is(bytes, byte) | is(bytes, b'\\'));
        match text.get(at) {
            Some(b'\\') => (at, has_escapes) = (at + 2, true),
            Some(_) => return (Some(at), has_escapes),
            None => break,
        }
    }
    (None, has_escapes)
}

/// Adds a text. `meaning` says what a byte stands for after a backslash; where it gives None, both bytes stay.
#[inline(always)]
pub(super) fn push_unescaped(
    name: &[u8],
    mut text: &[u8],
    has_escapes: bool,
    meaning: impl Fn(u8) -> Option<u8>,
    out: &mut TreeWriter,
) {
    if !has_escapes {
        return out.push(name, Value::text(text));
    }
    out.push_with(name, Kind::Text, |out| {
        while let Some(at) = memchr::memchr(b'\\', text) {
            let meant = text.get(at + 1).and_then(|&byte| meaning(byte));
            out.extend_from_slice(&text[..at]);
            out.push(meant.unwrap_or(b'\\'));
            text = &text[at + 1 + usize::from(meant.is_some())..];
        }
        out.extend_from_slice(text);
    });
}
