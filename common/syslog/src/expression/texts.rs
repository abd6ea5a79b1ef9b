//! Functions on texts, which count in bytes.

use super::operand::{Operand, Sort};

/// What rsyslog gives for a part that is not there.
const NO_PART: &[u8] = b"***FIELD NOT FOUND***";

pub(super) fn without_first_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| **byte == b' ').count()..]
}

pub(super) fn without_last_spaces(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)]
}

/// A negative `length` is taken from that of the whole text.
pub(super) fn substring(text: &[u8], start: i64, length: i64) -> &[u8] {
    let rest = usize::try_from(start).ok().and_then(|start| text.get(start..)).unwrap_or_default();
    let length = if length < 0 { length + text.len() as i64 } else { length };
    &rest[..length.clamp(0, rest.len() as i64) as usize]
}

/// Counts from 1. A delimiter that is not a text is the code of a byte.
pub(super) fn part<'a>(text: &'a [u8], delimiter: Operand, number: i64) -> &'a [u8] {
    let code = [delimiter.number() as u8];
    let delimiter = if delimiter.sort == Sort::Text { delimiter.bytes } else { &code };
    match usize::try_from(number.saturating_sub(1)) {
        Ok(_) if delimiter.is_empty() => b"",
        Ok(index) => split(text, delimiter).nth(index).unwrap_or(NO_PART),
        Err(_) => NO_PART,
    }
}

/// An empty delimiter is found nowhere.
pub(super) fn split<'a>(text: &'a [u8], delimiter: &[u8]) -> impl Iterator<Item = &'a [u8]> {
    let (ends, mut start) = (memchr::memmem::find_iter(text, delimiter).take_while(|_| !delimiter.is_empty()), 0);
    ends.chain([text.len()]).map(move |end| &text[std::mem::replace(&mut start, end + delimiter.len())..end])
}

/// Stops once `out` is past `limit`.
pub(super) fn replace(text: &[u8], old: &[u8], new: &[u8], limit: usize, out: &mut Vec<u8>) {
    for (index, part) in split(text, old).enumerate() {
        if out.len() > limit {
            return;
        }
        out.extend_from_slice(if index == 0 { b"" } else { new });
        out.extend_from_slice(part);
    }
}

pub(super) fn is_on(value: Operand) -> bool {
    let is_off = |word: &&str| value.bytes.trim_ascii().eq_ignore_ascii_case(word.as_bytes());
    !["", "0", "false", "off", "no"].iter().any(is_off)
}
