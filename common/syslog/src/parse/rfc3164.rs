//! Reads a BSD header and its many variants. Whatever is in doubt stays in the text.

use super::host::{self, LocalWord};
use super::stamp::{self, Stamp};
use super::tag;
use crate::record::{BOM, Header, MAX_NAME_BYTES, Name, Span, flag};
use crate::time::PLAIN_STAMP_BYTES;

/// Cisco sends up to two counters, a name, and a card's place or an uptime.
const MAX_PREFIXES: usize = 4;
/// What a BSD syslogd itself writes in the place of a host: its count of repeats, and AIX's words before the host.
const REPEATED: &[u8] = b"last message repeated ";
const FORWARDED: &[u8] = b"Message forwarded from ";

/// What is known of the senders.
#[derive(Clone, Copy)]
pub(super) struct Senders<'a> {
    /// They call syslog(3), which writes no year, zone or counter.
    pub local: bool,
    pub name_their_host: bool,
    pub machine_name: &'a [u8],
}

/// Fills in `header` from `raw`, whose PRI ends at `start`, and returns the timestamp.
#[inline(always)]
pub(super) fn read(raw: &[u8], start: usize, senders: Senders<'_>, header: &mut Header) -> Option<Stamp> {
    let text = &raw[start..];
    // A year, a zone or a colon may go on with the timestamp; a lower-case letter cannot.
    let ends_plainly = senders.local || text.get(PLAIN_STAMP_BYTES).is_some_and(u8::is_ascii_lowercase);
    let Some(stamp) = stamp::plain(text).filter(|_| ends_plainly) else {
        return read_variant(raw, start, senders, header);
    };
    header.set(flag::PLAIN_TIME, true);
    read_host_and_body(raw, start + PLAIN_STAMP_BYTES, senders, header);
    Some(stamp)
}

#[inline(never)]
fn read_variant(raw: &[u8], start: usize, senders: Senders<'_>, header: &mut Header) -> Option<Stamp> {
    let position = |rest: &[u8]| raw.len() - rest.len();
    let text = raw[start..].strip_prefix(b" ").unwrap_or(&raw[start..]);
    if let Some((stamp, rest)) = timestamp(text, senders.local, false) {
        let is_plain = text.len() - rest.len() == PLAIN_STAMP_BYTES && stamp::plain(text).is_some();
        header.set(flag::PLAIN_TIME, is_plain);
        // "2024-05-07 12:33:20 INFO started" is how programs write their own logs, mostly with no PRI or with a comma.
        let is_spaced = text[0].is_ascii_digit() && text.get(10) == Some(&b' ') && matches!(text[4], b'-' | b'/');
        let is_from_device = || start > 0 && text.get(19) != Some(&b',') && host::starts_with_device_name(rest);
        let has_version = start > 0 && raw[start - 1] == b' ';
        let is_programs_own = is_spaced && !has_version && !is_from_device();
        let senders = Senders { name_their_host: senders.name_their_host && !is_programs_own, ..senders };
        read_host_and_body(raw, position(rest), senders, header);
        return Some(stamp);
    }
    if !senders.local
        && let Some(stamp) = read_cisco(raw, position(text), header)
    {
        return stamp;
    }
    if let Some((stamp, rest)) = epoch_time(text).filter(|_| start > 0 && !senders.local) {
        read_host_and_body(raw, position(rest), senders, header);
        return Some(stamp);
    }
    // sysklogd's `logger -b` sends a host and no time. Only a tag with a pid tells that from prose.
    let has_pid = |length: &usize| tag::read(&text[length + 1..]).is_some_and(|tag| !tag.pid.is_empty());
    if start > 0 && !senders.local && host::unexpected(text).filter(has_pid).is_some() {
        read_host_and_body(raw, position(text), senders, header);
        return None;
    }
    // With no header at all, "error: disk full" is a sentence.
    let is_sentence = start == 0 && tag::read(text).is_some_and(|tag| tag.pid.is_empty());
    if is_sentence {
        place_text(raw, start, header)
    } else {
        read_body(raw, start, header)
    }
    None
}

/// Reads Meraki's `1718112345.123456789 `. A number with a shorter fraction may be anything.
pub(super) fn epoch_time(text: &[u8]) -> Option<(Stamp, &[u8])> {
    let (stamp, rest) = stamp::epoch(text).filter(|(stamp, _)| stamp.fraction_digits == 6)?;
    Some((stamp, rest.strip_prefix(b" ")?))
}

/// Reads a timestamp with its closing colon and space, and returns what follows.
fn timestamp(text: &[u8], local: bool, any_zone: bool) -> Option<(Stamp, &[u8])> {
    // Cisco marks a clock that was never set with `*`, and one that was set but has lost its NTP servers with `.`.
    let clock_is_unset = text.starts_with(b"*");
    let text = if matches!(text, [b'*' | b'.', ..]) { &text[1..] } else { text };
    let (mut stamp, mut rest) = stamp::iso(text).or_else(|| stamp::bsd(text))?;
    stamp.clock_is_unset = clock_is_unset;
    if !local {
        let any_zone = any_zone || stamp.fraction_digits > 0 && stamp.minute.year.is_none();
        rest = stamp::suffixes(&mut stamp, rest, any_zone);
    } else if text.get(10) == Some(&b' ') && text[0].is_ascii_digit() {
        // The program's own date: stamping on receipt would lose it.
        return None;
    }
    stamp::ends_word(rest).then_some(())?;
    let rest = rest.strip_prefix(b":").unwrap_or(rest);
    Some((stamp, rest.strip_prefix(b" ").unwrap_or(rest)))
}

/// Reads `[counter: ][host: ][counter: ][card:]timestamp: `. After a counter and a host, the timestamp may be an
/// uptime or be missing, and then the inner result is `None`.
fn read_cisco(raw: &[u8], mut at: usize, header: &mut Header) -> Option<Option<Stamp>> {
    let (mut host, mut counted) = (Span::default(), false);
    for _ in 0..MAX_PREFIXES {
        let text = &raw[at..];
        // An ASA puts a colon, and no space, before its time.
        let is_bare_colon = matches!(text, [b':', b'A'..=b'Z' | b'0'..=b'9', ..]);
        if is_bare_colon {
            (counted, at) = (true, at + 1);
        } else if let Some(length) = card_length(text) {
            (counted, at) = (true, at + length);
        } else {
            let length = text.iter().take(MAX_NAME_BYTES + 2).position(|byte| *byte == b' ')?;
            let is_before_card = || card_length(&text[length + 1..]).map(|_| &text[..length]);
            let word = text[..length].strip_suffix(b":").or_else(is_before_card)?;
            if word.iter().all(u8::is_ascii_digit) {
                counted = true;
            } else if counted && is_uptime(word) && is_mnemonic(&text[length + 1..]) {
                // It says nothing of the date.
            } else if host.is_empty() && (host::name_length(word) == word.len() || host::is_ipv6(word)) {
                host = Span::written(at..at + word.len());
            } else {
                return None;
            }
            at += length + 1;
        }
        if counted && !host.is_empty() && is_mnemonic(&raw[at..]) {
            header.names[Name::Host as usize] = host;
            read_body(raw, at, header);
            return Some(None);
        }
        let Some((stamp, rest)) = timestamp(&raw[at..], false, true) else { continue };
        let rest = if is_bare_colon { rest } else { after_zone_name(rest) };
        // IOS XR and the call managers put a space before the time's colon.
        let rest = rest.strip_prefix(b": ").map_or(rest, <[u8]>::trim_ascii_start);
        // Without a counter or a mnemonic, this is a tag and then text that starts with a date.
        (counted || is_mnemonic(rest)).then_some(())?;
        let rest_start = raw.len() - rest.len();
        if host.is_empty() && !raw[..rest_start].ends_with(b": ") {
            let senders = Senders { local: false, name_their_host: true, machine_name: b"" };
            read_host_and_body(raw, rest_start, senders, header);
        } else {
            header.names[Name::Host as usize] = host;
            read_body(raw, rest_start, header);
        }
        return Some(Some(stamp));
    }
    None
}

/// The length of IOS XR's `RP/0/RSP0/CPU0:`, which is joined to the time.
fn card_length(text: &[u8]) -> Option<usize> {
    let is_part = |byte: &&u8| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'/');
    let card = &text[..text.iter().take(32).take_while(is_part).count()];
    let is_joined = matches!(text[card.len()..], [b':', next, ..] if next != b' ');
    (is_joined && card.iter().filter(|byte| **byte == b'/').count() >= 2).then_some(card.len() + 1)
}

/// `00:04:31`, `1d02h`, `3w2d` or `1y5w`.
fn is_uptime(word: &[u8]) -> bool {
    let units = word.iter().filter(|byte| !byte.is_ascii_digit());
    word[0].is_ascii_digit() && [&b"::"[..], b"::.", b"dh", b"wd", b"yw"].iter().any(|form| units.clone().eq(*form))
}

/// Whether `text` starts like Cisco's `%SYS-5-RELOAD`.
#[inline]
fn is_mnemonic(text: &[u8]) -> bool {
    matches!(text, [b'%', b'A'..=b'Z', ..])
}

/// IOS lets its owner call the zone anything, and writes that name just before the time's colon.
fn after_zone_name(text: &[u8]) -> &[u8] {
    let letters = text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    text[letters..].strip_prefix(b": ").filter(|rest| is_mnemonic(rest)).unwrap_or(text)
}

#[inline(always)]
fn read_host_and_body(raw: &[u8], at: usize, senders: Senders<'_>, header: &mut Header) {
    let text = &raw[at..];
    let found = if senders.name_their_host {
        host::expected(text).filter(|_| !text.starts_with(REPEATED) && !text.starts_with(FORWARDED))
    } else if !senders.local {
        host::unexpected(text)
    } else {
        match host::local(text, senders.machine_name) {
            LocalWord::Host(length) => Some(length),
            LocalWord::InDoubt(length) => {
                // The tag is read, and the word stays before it in a written line.
                read_body(raw, at + length + 1, header);
                return header.body_start.set(at as u16);
            }
            LocalWord::Text => None,
        }
    };
    let body_start = match found {
        Some(1) if text[0] == b'-' => at + 2,
        Some(length) => {
            header.names[Name::Host as usize] = Span::written(at..at + length);
            header.set(flag::PLAIN_HOST, true);
            at + length + 1
        }
        None if senders.local && !senders.name_their_host => at,
        None => skip_displaced_host(raw, at, senders.local, header),
    };
    read_body(raw, body_start, header);
}

/// Reads a host that is not a plain word right after the time, and returns where the body starts.
#[inline(never)]
fn skip_displaced_host(raw: &[u8], at: usize, local: bool, header: &mut Header) -> usize {
    let text = &raw[at..];
    let lead = if text.starts_with(FORWARDED) { FORWARDED.len() } else { usize::from(text.starts_with(b" ")) };
    let length = host::name_length(&text[lead..]);
    let rest = &text[lead + length..];
    let body = match lead {
        // In `fw1: %ASA-6-302014: text` the first word is a host, not a tag.
        0 => rest.strip_prefix(b": ").filter(|body| !local && is_mnemonic(body)),
        // A second space after the time may as well be the place of a missing host.
        1 => rest.strip_prefix(b" ").filter(|body| length > 0 && tag::read(body).is_some()),
        _ => rest.strip_prefix(b": "),
    };
    let Some(body) = body.filter(|_| length <= MAX_NAME_BYTES) else { return at };
    header.names[Name::Host as usize] = Span::written(at + lead..at + lead + length);
    raw.len() - body.len()
}

#[inline(always)]
fn read_body(raw: &[u8], at: usize, header: &mut Header) {
    let text = &raw[at..];
    header.body_start.set(at as u16);
    header.set(flag::PLAIN_BODY, true);
    let Some(tag) = tag::read(text) else {
        let lone_colon = text.strip_prefix(b": ").is_some_and(is_mnemonic);
        return place_text(raw, if lone_colon { at + 2 } else { at }, header);
    };
    header.names[Name::App as usize] = Span::written(at..at + tag.app_length);
    header.names[Name::Pid as usize] = Span::written(at + tag.pid.start..at + tag.pid.end);
    header.set(flag::TAG_COLON, tag.colon);
    header.msg_lead = u8::from(text.get(tag.length) == Some(&b' '));
    place_text(raw, at + tag.length + usize::from(header.msg_lead), header);
}

/// Notes that the text starts at `at`, or after the BOM there.
#[inline(always)]
pub(super) fn place_text(raw: &[u8], at: usize, header: &mut Header) {
    let bom = if raw[at..].starts_with(BOM) { BOM.len() } else { 0 };
    header.msg_lead += bom as u8;
    header.msg_start.set((at + bom) as u32);
}
