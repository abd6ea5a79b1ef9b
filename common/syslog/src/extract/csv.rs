//! One row of RFC 4180. The csv crates copy a byte at a time, and accept any quoting, however broken.

use crate::fields::{Kind, TreeWriter, Value};
use crate::scan::{self, is};

/// A short row gives the columns that it has, but one cell alone is no row of several.
pub(super) fn read(text: &[u8], columns: &[String], delimiter: u8, out: &mut TreeWriter) -> Option<()> {
    let mut rest = Some(text);
    for (index, name) in columns.iter().enumerate() {
        let Some(text) = rest else { return (index > 1).then_some(()) };
        let (cell, has_quotes, after) = cell(text, delimiter)?;
        match name.as_bytes() {
            b"" => {}
            name if has_quotes => out.push_with(name, Kind::Text, |out| undouble(cell, out)),
            name => out.push(name, Value::text(cell)),
        }
        rest = after.get(1..);
    }
    Some(())
}

/// The cell at the start of `text`, whether it has doubled quotes, and the rest, from its delimiter on.
#[inline(always)]
fn cell(text: &[u8], delimiter: u8) -> Option<(&[u8], bool, &[u8])> {
    // Some writers put a space after each comma. Their quotes still count.
    let padding = |text: &[u8]| text.iter().take_while(|&&byte| byte == b' ' && byte != delimiter).count();
    let [b'"', inside @ ..] = &text[padding(text)..] else {
        let (cell, rest) = text.split_at(scan::first(text, |bytes| is(bytes, delimiter)));
        return Some((cell, false, rest));
    };
    let (mut at, mut has_quotes) = (0, false);
    loop {
        at += scan::first(&inside[at..], |bytes| is(bytes, b'"'));
        let rest = inside.get(at + 1..)?;
        if !rest.starts_with(b"\"") {
            let rest = &rest[padding(rest)..];
            return rest.first().is_none_or(|&next| next == delimiter).then_some((&inside[..at], has_quotes, rest));
        }
        (at, has_quotes) = (at + 2, true);
    }
}

fn undouble(mut cell: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'"', cell) {
        out.extend_from_slice(&cell[..=at]);
        cell = &cell[at + 2..];
    }
    out.extend_from_slice(cell);
}
