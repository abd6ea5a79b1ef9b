//! QRadar's Log Event Extended Format: `LEEF:1.0|vendor|product|version|id|key=value<tab>key=value`.
//! Version 2.0 may name another delimiter in a sixth part. Its attributes have no quotes and no escapes.

use memchr::memchr;

use super::cef::{after_marker, is_within, read_header};
use crate::fields::{Kind, TreeWriter, Value};

const HEADER: [&str; 5] = ["version", "vendor", "product", "device_version", "event_id"];

pub(super) fn read(text: &[u8], out: &mut TreeWriter) -> Option<()> {
    let text = after_marker(text, b"LEEF:")?;
    out.open(b"leef", Kind::Object);
    let rest = read_header(text, &HEADER, out)?;
    out.close();
    let named = if text.starts_with(b"1") { None } else { read_delimiter(rest) };
    let (delimiter, mut rest) = named.unwrap_or(('\t', rest));
    let mut buffer = [0; 4];
    let delimiter = delimiter.encode_utf8(&mut buffer).as_bytes();
    while !rest.is_empty() {
        let end = memchr::memchr_iter(delimiter[0], rest).find(|&at| rest[at..].starts_with(delimiter));
        let attribute;
        (attribute, rest) = end.map_or((rest, &[][..]), |end| (&rest[..end], &rest[end + delimiter.len()..]));
        let Some(equals) = memchr(b'=', attribute) else { continue };
        let key = attribute[..equals].trim_ascii();
        if !key.is_empty() && !is_within(key, b"leef") {
            out.push(key, Value::text(&attribute[equals + 1..]));
        }
    }
    Some(())
}

/// Reads `^|`, `x5E|`, `0x5E|`, `\t|`, or `|` alone for a tab. None if the attributes start at once.
fn read_delimiter(text: &[u8]) -> Option<(char, &[u8])> {
    let end = if text.starts_with(b"||") { 1 } else { text.iter().take(7).position(|&byte| byte == b'|')? };
    let written = str::from_utf8(&text[..end]).ok()?;
    let digits = written.strip_prefix('0').unwrap_or(written).strip_prefix(['x', 'X']);
    let delimiter = match (written, digits.filter(|digits| !digits.is_empty())) {
        ("" | "\\t", _) => '\t',
        (_, Some(digits)) => char::from_u32(u16::from_str_radix(digits, 16).ok()?.into())?,
        _ => written.parse().ok()?,
    };
    Some((delimiter, &text[end + 1..]))
}
