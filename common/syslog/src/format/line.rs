//! The standard text lines: traditional, RFC 3339, RFC 3164 and RFC 5424.

use super::fields;
use super::text::{Newlines, escaped, number};
use crate::fields::Scope;
use crate::record::{BOM, Name, Record, flag};
use crate::scan::{self, zero_unless_printable_from};
use crate::time::{PLAIN_STAMP_BYTES, TimeWriter};

/// The longest host, app, pid and msgid that RFC 5424 allows.
const RFC5424_NAME_LIMITS: [usize; 4] = [255, 48, 128, 32];

#[inline]
pub(super) fn pri(record: &Record<'_>, out: &mut Vec<u8>) {
    out.push(b'<');
    number(record.priority().code(), out);
    out.push(b'>');
}

/// Like the next, it writes the start of the line, and returns the part of the message that is the rest, unescaped.
#[inline(always)]
pub(super) fn traditional<'a>(record: &Record<'a>, times: &mut TimeWriter, out: &mut Vec<u8>) -> &'a [u8] {
    if record.header.has(flag::PLAIN) {
        return record.raw_from(host_start(record).saturating_sub(PLAIN_STAMP_BYTES));
    }
    times.rfc3164(record.time(), out);
    host_and_body(record, out)
}

#[inline]
pub(super) fn rfc3339<'a>(record: &Record<'a>, times: &mut TimeWriter, out: &mut Vec<u8>) -> &'a [u8] {
    // fail2ban and logwatch do not know `Z`.
    times.rfc3339(record.time().with_numeric_offset(), out);
    host_and_body(record, out)
}

#[inline]
fn host_start(record: &Record<'_>) -> usize {
    record.header.names[Name::Host as usize].range().start
}

/// ` host app[pid]: text`, taken in one piece as far as the message has that form.
#[inline(always)]
fn host_and_body<'a>(record: &Record<'a>, out: &mut Vec<u8>) -> &'a [u8] {
    out.push(b' ');
    if record.header.has(flag::PLAIN_HOST | flag::PLAIN_BODY) {
        return record.raw_from(host_start(record));
    }
    host_and_body_from_parts(record, out)
}

#[inline(never)]
fn host_and_body_from_parts<'a>(record: &Record<'a>, out: &mut Vec<u8>) -> &'a [u8] {
    escaped(record.host(), Newlines::Escaped, out);
    out.push(b' ');
    if record.header.has(flag::PLAIN_BODY) {
        return record.raw_from(record.header.body_start.get().into());
    }
    if !record.app().is_empty() {
        escaped(record.app(), Newlines::Escaped, out);
        if !record.pid().is_empty() {
            out.push(b'[');
            escaped(record.pid(), Newlines::Escaped, out);
            out.push(b']');
        }
        out.extend_from_slice(b": ");
    }
    // These lines have no place for structured data, but where it is all there is, it beats an empty line.
    if record.msg().is_empty() { record.structured_data().as_bytes() } else { record.msg() }
}

#[inline(never)]
pub(super) fn rfc5424(record: &Record<'_>, times: &mut TimeWriter, newlines: Newlines, out: &mut Vec<u8>) {
    pri(record, out);
    out.extend_from_slice(b"1 ");
    times.rfc3339(record.time(), out);
    for (name, limit) in Name::ALL.into_iter().zip(RFC5424_NAME_LIMITS) {
        out.push(b' ');
        rfc5424_name(record.name(name), limit, out);
    }
    out.push(b' ');
    match (record.structured_data(), record.fields.scope(Scope::Message)) {
        (_, Some(object)) => fields::structured_data(record, object, newlines, out),
        (data, None) if data.is_empty() => out.push(b'-'),
        (data, None) => escaped(data.as_bytes(), newlines, out),
    }
    if !record.msg().is_empty() {
        out.push(b' ');
        if record.led_msg().strip_suffix(record.msg()).is_some_and(|lead| lead.ends_with(BOM)) {
            out.extend_from_slice(BOM);
        }
        escaped(record.msg(), newlines, out);
    }
}

/// A header field is printable ASCII with no space, so that no name can shift the fields after it.
#[inline]
fn rfc5424_name(name: &[u8], limit: usize, out: &mut Vec<u8>) {
    let name = &name[..name.len().min(limit)];
    if name.is_empty() {
        out.push(b'-');
    } else if scan::any_zero(name, |bytes| zero_unless_printable_from(bytes, b'!')) {
        out.extend(name.iter().map(|&byte| if byte.is_ascii_graphic() { byte } else { b'_' }));
    } else {
        out.extend_from_slice(name);
    }
}
