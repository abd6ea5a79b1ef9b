//! The parsers of rsyslog's mmjsonparse, mmfields and mmpstrucdata, which make the same fields as those do.

use std::io::Write;

use super::json::{JsonReader, skip_space};
use crate::fields::{Kind, TreeWriter, Value};
use crate::structured::{Item, StructuredData, unescape};

/// RFC 5424's limit.
const MAX_NAME_BYTES: usize = 32;

/// Text that is not `cookie` and one object becomes the field `msg`, less the cookie.
pub(super) fn cee(text: &[u8], cookie: &str, reader: &mut JsonReader<true>, out: &mut TreeWriter) -> Option<()> {
    let text = text.trim_ascii_start();
    let json = text.strip_prefix(cookie.as_bytes());
    if let Some(json) = json.filter(|json| skip_space::<true>(json).starts_with(b"{"))
        && let Some((_, [])) = reader.value(json, out)
    {
        return Some(());
    }
    out.begin(Kind::Object);
    out.push(b"msg", Value::text(json.unwrap_or(text)));
    None
}

/// Names the parts `f1`, `f2` and so on. An empty last one is left out.
pub(super) fn split(text: &[u8], delimiter: u8, out: &mut TreeWriter) -> Option<()> {
    for (number, part) in (1u32..).zip(text.split_inclusive(|&byte| byte == delimiter)) {
        let mut name = std::io::Cursor::new([0; 11]);
        write!(name, "f{number}").ok()?;
        let length = name.position() as usize;
        out.push(&name.get_ref()[..length], Value::text(part.strip_suffix(&[delimiter]).unwrap_or(part)));
    }
    Some(())
}

/// Puts an object for each element under `rfc5424-sd`.
pub(super) fn elements(text: &[u8], lower_case: bool, out: &mut TreeWriter) -> Option<()> {
    out.repeat_as_rsyslog();
    out.open(b"rfc5424-sd", Kind::Object);
    for (index, item) in StructuredData::at_start_of(text)?.items().enumerate() {
        let (Item::Id(name) | Item::Param { name, .. }) = &item;
        let (written, mut buffer) = (&text[name.clone()], [0; MAX_NAME_BYTES]);
        let name = buffer.get_mut(..written.len())?;
        name.copy_from_slice(written);
        if lower_case {
            name.make_ascii_lowercase();
        }
        if let Item::Param { value, .. } = item {
            out.push_with(name, Kind::Text, |out| unescape(&text[value], out));
            continue;
        } else if index > 0 {
            out.close();
        }
        out.open(name, Kind::Object);
    }
    Some(())
}
