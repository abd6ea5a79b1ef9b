//! Writes numbers, addresses and a sender's text, so that the text stays text.

use std::io::Write;
use std::net::IpAddr;

use wide::u8x16;

use crate::scan::{self, is, within, zero_at, zero_below, zero_unless_printable_from};

const DEL: u8 = 0x7f;

#[inline]
pub(crate) fn number(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// An IPv4 peer of a dual-stack socket is written as IPv4.
pub(crate) fn address(address: IpAddr, out: &mut Vec<u8>) {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            for octet in address.octets() {
                number(octet, out);
                out.push(b'.');
            }
            out.pop();
        }
        IpAddr::V6(address) => write!(out, "{address}").expect("writing to a Vec cannot fail"),
    }
}

/// The text of the address that was last asked for.
#[derive(Debug, Default)]
pub(crate) struct AddressText {
    address: Option<IpAddr>,
    text: Vec<u8>,
}

impl AddressText {
    #[inline]
    pub fn of(&mut self, wanted: IpAddr) -> &[u8] {
        if self.address != Some(wanted) {
            self.address = Some(wanted);
            self.text.clear();
            address(wanted, &mut self.text);
        }
        &self.text
    }
}

/// Writes a byte as `#012`.
pub(super) fn octal(byte: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(&[b'#', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Newlines {
    Escaped,
    Kept,
}

/// Appends `text` with each control byte but tab in octal. Some destinations can take a message's newlines.
#[inline]
pub(super) fn escaped(text: &[u8], newlines: Newlines, out: &mut Vec<u8>) {
    if scan::any_zero(text, control_rank) { escape_controls(text, newlines, out) } else { out.extend_from_slice(text) }
}

/// Ranks the control bytes as zero.
#[inline(always)]
pub(super) fn control_rank(bytes: u8x16) -> u8x16 {
    zero_below(bytes, b' ').min(zero_at(bytes, DEL))
}

#[inline(never)]
fn escape_controls(mut text: &[u8], newlines: Newlines, out: &mut Vec<u8>) {
    let controls = |bytes| within(bytes, 0, 0x1f) | is(bytes, DEL);
    loop {
        let (clean, rest) = text.split_at(scan::first(text, |bytes| controls(bytes) & !is(bytes, b'\t')));
        out.extend_from_slice(clean);
        let Some((control, rest)) = rest.split_first() else { return };
        match (*control, newlines) {
            (b'\n', Newlines::Kept) => out.push(b'\n'),
            (control, _) => octal(control, out),
        }
        text = rest;
    }
}

/// Appends `text` so that a terminal only shows it: a tab becomes a space, and the bytes of other C0 and C1
/// controls, DEL and invalid UTF-8 are written in octal.
pub fn terminal_safe(text: &[u8], out: &mut Vec<u8>) {
    for chunk in text.utf8_chunks() {
        for (at, character) in chunk.valid().char_indices() {
            let bytes = &chunk.valid().as_bytes()[at..at + character.len_utf8()];
            match character {
                '\t' => out.push(b' '),
                _ if character.is_control() => bytes.iter().for_each(|byte| octal(*byte, out)),
                _ => out.extend_from_slice(bytes),
            }
        }
        chunk.invalid().iter().for_each(|byte| octal(*byte, out));
    }
}

/// Ranks as zero the bytes that cannot be copied into a JSON string unseen.
#[inline(always)]
fn json_rank(bytes: u8x16) -> u8x16 {
    zero_unless_printable_from(bytes, b' ').min(zero_at(bytes, b'"')).min(zero_at(bytes, b'\\'))
}

#[inline]
pub(super) fn is_plain_json(text: &[u8]) -> bool {
    !scan::any_zero(text, json_rank)
}

/// Appends the inside of a JSON string. Invalid UTF-8 becomes U+FFFD.
#[inline]
pub fn json_escaped(text: &[u8], out: &mut Vec<u8>) {
    if is_plain_json(text) { out.extend_from_slice(text) } else { escape_json(text, out) }
}

#[inline(never)]
fn escape_json(mut text: &[u8], out: &mut Vec<u8>) {
    loop {
        let (clean, rest) = text.split_at(scan::first(text, |bytes| is(json_rank(bytes), 0)));
        out.extend_from_slice(clean);
        let Some(&special) = rest.first() else { return };
        if special.is_ascii() {
            escape_json_byte(special, Hex::Lower, out);
            text = &rest[1..];
            continue;
        }
        let wide;
        (wide, text) = rest.split_at(scan::first(rest, |bytes| within(bytes, 0, DEL)));
        for chunk in wide.utf8_chunks() {
            out.extend_from_slice(chunk.valid().as_bytes());
            if !chunk.invalid().is_empty() {
                out.extend_from_slice("\u{fffd}".as_bytes());
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Hex {
    Lower,
    Upper,
}

/// Appends the inside of a JSON string as rsyslog does: a slash is escaped too, and no byte past ASCII is looked at.
pub(super) fn rsyslog_json_escaped(mut text: &[u8], hex: Hex, out: &mut Vec<u8>) {
    let specials = |bytes| within(bytes, 0, 0x1f) | is(bytes, b'"') | is(bytes, b'\\') | is(bytes, b'/');
    loop {
        let (clean, rest) = text.split_at(scan::first(text, specials));
        out.extend_from_slice(clean);
        match rest.first() {
            None => return,
            Some(b'/') => out.extend_from_slice(b"\\/"),
            Some(0x08) => out.extend_from_slice(b"\\b"),
            Some(0x0c) => out.extend_from_slice(b"\\f"),
            Some(&special) => escape_json_byte(special, hex, out),
        }
        text = &rest[1..];
    }
}

fn escape_json_byte(byte: u8, case: Hex, out: &mut Vec<u8>) {
    let hex = |digit: u8| [b"0123456789abcdef", b"0123456789ABCDEF"][case as usize][usize::from(digit)];
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\r' => out.extend_from_slice(b"\\r"),
        b'\t' => out.extend_from_slice(b"\\t"),
        _ => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
    }
}

/// Appends what stands between two `quote`s as syslog-ng writes it. With `"` that is valid JSON, whatever the bytes.
pub(crate) fn backslash_escaped(text: &[u8], quote: u8, out: &mut Vec<u8>) {
    for chunk in text.utf8_chunks() {
        for byte in chunk.valid().bytes() {
            match byte {
                0x08 => out.extend_from_slice(b"\\b"),
                0x0c => out.extend_from_slice(b"\\f"),
                ..b' ' | b'\\' => escape_json_byte(byte, Hex::Lower, out),
                _ => out.extend((byte == quote).then_some(b'\\').into_iter().chain([byte])),
            }
        }
        chunk.invalid().iter().for_each(|byte| write!(out, "\\\\x{byte:02x}").expect("writing to a Vec cannot fail"));
    }
}
