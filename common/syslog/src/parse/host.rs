//! Decides whether the word after a timestamp is a host name.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::tag;
use crate::record::MAX_NAME_BYTES;
use crate::scan::{self, is, within};

/// The length of the host at the start of `text`, where one is expected. A space always follows it.
#[inline(always)]
pub(super) fn expected(text: &[u8]) -> Option<usize> {
    let length = name_length(text);
    match text.get(length) {
        Some(b' ') if (1..=MAX_NAME_BYTES).contains(&length) => Some(length),
        _ => unusual(text, length),
    }
}

/// The same where a host is rare, so that the word must look like one and a tag must follow it.
pub(super) fn unexpected(text: &[u8]) -> Option<usize> {
    let length = expected(text)?;
    let (word, tag) = (&text[..length], tag::read(&text[length + 1..])?);
    let is_prose = word.iter().all(u8::is_ascii_alphabetic);
    // "disk full: text" names no host.
    let likely = !is_prose || word == b"localhost" || !(tag.pid.is_empty() || is_title(word));
    (likely && (name_length(word) == length || is_ipv6(word))).then_some(length)
}

/// Whether `text` starts with an IPv4 address, or with a name such as `edge-sw` or `fw2` that is no word of prose.
pub(super) fn starts_with_device_name(text: &[u8]) -> bool {
    let word = &text[..name_length(text)];
    let is_coined = word.iter().any(|byte| byte.is_ascii_digit() || *byte == b'-');
    is_ipv4(word) || is_coined && word[0].is_ascii_alphabetic()
}

/// What the word before a tag is, in a message from this machine.
pub(super) enum LocalWord {
    Host(usize),
    /// `lb-1 haproxy[7]:` has a host and `nightly-backup job[7]:` has none, and their form is the same.
    InDoubt(usize),
    Text,
}

/// A local message's host is replaced, so a word that is wrongly taken for one is lost.
#[inline(always)]
pub(super) fn local(text: &[u8], machine_name: &[u8]) -> LocalWord {
    let Some(length) = expected(text) else { return LocalWord::Text };
    let Some(tag) = tag::read(&text[length + 1..]) else { return LocalWord::Text };
    let word = &text[..length];
    if is_ipv6(word) || is_ipv4(word) || [first_label(machine_name), b"localhost"].contains(&first_label(word)) {
        LocalWord::Host(length)
    } else if !tag.pid.is_empty() && !is_title(word) {
        LocalWord::InDoubt(length)
    } else {
        LocalWord::Text
    }
}

/// As in `Google Chrome[12]:`.
fn is_title(word: &[u8]) -> bool {
    word[0].is_ascii_uppercase() && word[1..].iter().all(u8::is_ascii_lowercase)
}

fn first_label(name: &[u8]) -> &[u8] {
    name.split(|byte| *byte == b'.').next().unwrap_or_default()
}

/// How many bytes at the start of `text` can be in a DNS name or an IPv4 address.
#[inline(always)]
pub(super) fn name_length(text: &[u8]) -> usize {
    scan::first(text, |bytes| {
        let letters = within(bytes | wide::u8x16::splat(0x20), b'a', b'z');
        !(letters | within(bytes, b'0', b'9') | within(bytes, b'-', b'.') | is(bytes, b'_'))
    })
}

/// An IPv6 address; or, before a tag, a name such as `(none)` or `source@relay/host`.
fn unusual(text: &[u8], stop: usize) -> Option<usize> {
    // Parentheses after a word, as in `In(166)`, make it no name.
    let is_extra = |byte: &u8| matches!(byte, b'/' | b'@' | 0x80..) || text[0] == b'(' && matches!(byte, b'(' | b')');
    let could_be_address = match text.get(stop)? {
        b':' => text.get(stop + 1) != Some(&b' '),
        byte => stop == 0 && *byte == b'[',
    };
    if !could_be_address && !is_extra(&text[stop]) {
        return None;
    }
    let length = text.iter().take(MAX_NAME_BYTES + 1).position(|byte| *byte == b' ')?;
    let word = &text[..length];
    let is_name = || word.iter().all(|byte| is_extra(byte) || name_length(&[*byte]) == 1);
    (is_ipv6(word) || is_name() && tag::read(&text[length + 1..]).is_some()).then_some(length)
}

fn is_ipv4(word: &[u8]) -> bool {
    str::from_utf8(word).is_ok_and(|word| word.parse::<Ipv4Addr>().is_ok())
}

pub(super) fn is_ipv6(word: &[u8]) -> bool {
    let bare = word.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]")).unwrap_or(word);
    let address = bare.split(|byte| *byte == b'%').next().unwrap_or_default();
    str::from_utf8(address).is_ok_and(|address| address.parse::<Ipv6Addr>().is_ok())
}
