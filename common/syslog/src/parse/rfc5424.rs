//! Reads an RFC 5424 header. Structured data that is missing or broken stays in the text.

use super::rfc3164::place_text;
use super::stamp::{self, Stamp};
use crate::record::{Header, MAX_NAME_BYTES, Span, flag};
use crate::scan::{self, is};
use crate::structured::StructuredData;

/// Fills in `header` from `raw`, whose version and space end at `start`, and returns the timestamp unless it is nil.
/// If this is no RFC 5424 header, it returns `None` and leaves `header` as it was.
#[inline]
pub(super) fn read(raw: &[u8], start: usize, header: &mut Header) -> Option<Option<Stamp>> {
    let (stamp, rest) = match &raw[start..] {
        [b'-', rest @ ..] => (None, rest),
        text => stamp::iso(text).map(|(stamp, rest)| (Some(stamp), rest))?,
    };
    let mut at = raw.len() - rest.strip_prefix(b" ")?.len();
    let mut names = [Span::default(); 4];
    for span in &mut names {
        let text = raw.get(at..)?;
        let length = scan::first(text, |bytes| is(bytes, b' '));
        if length > MAX_NAME_BYTES {
            return None;
        }
        if &text[..length] != b"-" {
            *span = Span::written(at..at + length);
        }
        at += length + 1;
    }
    // A date and a time with a space between them are no sign of RFC 5424, so the structured data has to be.
    if stamp.is_some() && raw[start + 10] == b' ' && !starts_with_data(raw.get(at..)?) {
        return None;
    }
    header.names = names;
    header.set(flag::RFC5424, true);
    read_data_and_text(raw, at.min(raw.len()), header);
    Some(stamp)
}

fn starts_with_data(text: &[u8]) -> bool {
    matches!(text, [b'-'] | [b'-', b' ', ..]) || StructuredData::at_start_of(text).is_some()
}

#[inline]
fn read_data_and_text(raw: &[u8], at: usize, header: &mut Header) {
    let text = &raw[at..];
    header.body_start.set(at as u16);
    let length = match text {
        [b'-'] | [b'-', b' ', ..] => 1,
        _ => {
            // "[1]st" is text, but `[id a="b"]text` only lacks its space.
            let ends_well = |data: &&[u8]| matches!(text.get(data.len()), None | Some(b' ')) || data.ends_with(b"\"]");
            let data = StructuredData::at_start_of(text).map(|data| data.as_bytes()).filter(ends_well);
            let Some(data) = data else { return place_text(raw, at, header) };
            header.sd_end.set((at + data.len()) as u32);
            data.len()
        }
    };
    place_text(raw, at + length + usize::from(text.get(length) == Some(&b' ')), header);
}
