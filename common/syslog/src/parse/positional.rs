//! Reads a BSD header as rsyslog does: a time if there is one, a word as the host, and the next word as the tag.

use super::host;
use super::rfc3164::place_text;
use super::stamp::{self, Stamp};
use crate::record::{Header, MAX_NAME_BYTES, Name, Span, flag};
use crate::time::PLAIN_STAMP_BYTES;

/// rsyslog's limit, without the colon.
const MAX_TAG_BYTES: usize = 510;

/// Fills in `header` from `raw`, whose PRI ends at `start`, and returns the timestamp.
#[inline(never)]
pub(super) fn read(raw: &[u8], start: usize, has_host: bool, header: &mut Header) -> Option<Stamp> {
    let text = &raw[start..];
    if matches!(text.trim_ascii_start(), [b'{' | b'[', ..]) {
        read_text(raw, start, header);
        return None;
    }
    let (stamp, rest) = timestamp(text).map_or((None, text), |(stamp, rest)| (Some(stamp), rest));
    let mut at = raw.len() - rest.len();
    header.set(flag::PLAIN_TIME, stamp::plain(text).is_some() && at == start + PLAIN_STAMP_BYTES);
    if let Some(length) = host_length(rest).filter(|_| has_host) {
        header.names[Name::Host as usize] = Span::written(at..at + length);
        header.set(flag::PLAIN_HOST, length < rest.len());
        at = raw.len().min(at + length + 1);
    }
    read_tag(raw, at, header);
    stamp
}

/// The length of the host at the start of `text`, which a space or the end follows.
#[inline]
pub(super) fn host_length(text: &[u8]) -> Option<usize> {
    let length = Some(host::name_length(text)).filter(|length| (1..=MAX_NAME_BYTES).contains(length))?;
    text.get(length).is_none_or(|&next| next == b' ' && text[length - 1].is_ascii_alphanumeric()).then_some(length)
}

/// Only RFC 3339 with its zone, or RFC 3164's form with an optional year, fraction and colon.
fn timestamp(text: &[u8]) -> Option<(Stamp, &[u8])> {
    let has_zone = |(_, rest): &(Stamp, &[u8])| {
        matches!(text[..text.len() - rest.len()], [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _])
    };
    let iso = stamp::iso(text).filter(has_zone).filter(|_| text[4] == b'-' && text[10] == b'T');
    let (stamp, rest) = iso.or_else(|| {
        let (stamp, rest) = stamp::bare_bsd(text.strip_prefix(b" ").unwrap_or(text))?;
        Some((stamp, rest.strip_prefix(b":").unwrap_or(rest)))
    })?;
    Some((stamp, if rest.is_empty() { rest } else { rest.strip_prefix(b" ")? }))
}

/// A tag ends before a space or after a colon.
fn read_tag(raw: &[u8], at: usize, header: &mut Header) {
    let text = &raw[at..raw.len().min(at + MAX_TAG_BYTES)];
    let word = &text[..memchr::memchr2(b' ', b':', text).unwrap_or(text.len())];
    let app = memchr::memchr(b'[', word).unwrap_or(word.len());
    if app == 0 {
        return read_text(raw, at, header);
    }
    let span = |start: usize, length: usize| Span::written(at + start..at + start + length.min(MAX_NAME_BYTES));
    header.names[Name::App as usize] = span(0, app);
    if let Some(bracket) = memchr::memchr(b']', &word[app..]) {
        header.names[Name::Pid as usize] = span(app + 1, bracket - 1);
    }
    let has_colon = raw.get(at + word.len()) == Some(&b':');
    let end = at + word.len() + usize::from(has_colon);
    header.body_start.set(at as u16);
    header.set(flag::PLAIN_BODY, true);
    header.set(flag::TAG_COLON, has_colon);
    header.msg_lead = u8::from(raw.get(end) == Some(&b' '));
    place_text(raw, end + usize::from(header.msg_lead), header);
}

fn read_text(raw: &[u8], at: usize, header: &mut Header) {
    header.body_start.set(at as u16);
    header.set(flag::PLAIN_BODY, true);
    place_text(raw, at, header);
}
