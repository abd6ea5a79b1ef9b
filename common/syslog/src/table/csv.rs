//! A table in CSV with a header row. It is stricter than the parser of messages, since a person can fix the file.

use std::borrow::Cow;

use super::builder::{Builder, Fault, value_too_large};
use crate::fields::{Kind, MAX_FIELDS, TreeWriter, Value};

pub(super) fn read(text: &str, key: Option<&str>, delimiter: u8, table: &mut Builder) -> Result<(), Fault> {
    let (mut rows, mut names, mut cells) = (Rows { text, at: 0, delimiter }, Vec::new(), Vec::new());
    let header = rows.next(&mut names)?.unwrap_or(0);
    let key = key_column(&names, key, delimiter).map_err(|fault| Fault(header, fault))?;
    let mut tree = TreeWriter::default();
    while let Some(at) = rows.next(&mut cells)? {
        if cells.len() != names.len() {
            let hint = "give each row every cell, and put a cell that holds the delimiter in double quotes";
            return Err(Fault(
                at,
                format!("the header has {} cells and this row {}; {hint}", names.len(), cells.len()),
            ));
        }
        tree.begin(Kind::Object);
        for (column, (name, cell)) in names.iter().zip(&cells).enumerate() {
            if column != key && !name.is_empty() {
                tree.push(name.as_bytes(), Value::text(cell.as_bytes()));
            }
        }
        if tree.is_cut() {
            return Err(value_too_large(at));
        }
        table.add(at, &cells[key], tree.finish())?;
    }
    Ok(())
}

fn key_column(names: &[Cow<str>], key: Option<&str>, delimiter: u8) -> Result<usize, String> {
    if let Some(at) = (1..names.len()).find(|&at| !names[at].is_empty() && names[..at].contains(&names[at])) {
        return Err(format!("two columns are called {:.64?}; rename one", names[at]));
    }
    if let [only] = names
        && let Some(other) = [',', ';', '\t'].into_iter().find(|&it| it != char::from(delimiter) && only.contains(it))
    {
        return Err(format!("the header is a single cell with {other:?} in it; set `delimiter` to that"));
    }
    let Some(key) = key else { return Ok(0) };
    let exact = names.iter().position(|name| name == key);
    exact.or_else(|| names.iter().position(|name| name.eq_ignore_ascii_case(key))).ok_or_else(|| {
        let known: String = names.join(", ").chars().take(200).flat_map(char::escape_debug).collect();
        format!("the header has no column {key:?}; set `key` to one of {known}")
    })
}

struct Rows<'a> {
    text: &'a str,
    at: usize,
    delimiter: u8,
}

impl<'a> Rows<'a> {
    /// Reads the next row that has anything in it, and returns where that starts.
    fn next(&mut self, cells: &mut Vec<Cow<'a, str>>) -> Result<Option<usize>, Fault> {
        while self.at < self.text.len() {
            let start = self.at;
            cells.clear();
            loop {
                cells.push(self.cell()?);
                let next = self.peek();
                self.at += 1;
                match next {
                    // The LF of a CRLF is a blank row.
                    None | Some(b'\r' | b'\n') => break,
                    Some(byte) if byte != self.delimiter => {
                        let fault = "text follows a closing quote; write a quote inside a cell twice";
                        return Err(Fault(self.at - 1, fault.to_owned()));
                    }
                    _ if cells.len() >= MAX_FIELDS => {
                        return Err(Fault(start, format!("this row has more than {MAX_FIELDS} cells; remove some")));
                    }
                    _ => {}
                }
            }
            if cells.iter().any(|cell| !cell.is_empty()) {
                return Ok(Some(start));
            }
        }
        Ok(None)
    }

    /// Blanks around it are not part of it, unless they are inside its quotes.
    fn cell(&mut self) -> Result<Cow<'a, str>, Fault> {
        self.skip_blanks();
        let (start, bytes) = (self.at, self.text.as_bytes());
        if self.peek() != Some(b'"') {
            self.at += memchr::memchr3(self.delimiter, b'\r', b'\n', &bytes[start..]).unwrap_or(bytes.len() - start);
            return Ok(self.text[start..self.at].trim_ascii_end().into());
        }
        while self.peek() == Some(b'"') {
            let never_closed = || Fault(start, "this quote is never closed; add the closing one".to_owned());
            self.at += 2 + memchr::memchr(b'"', &bytes[self.at + 1..]).ok_or_else(never_closed)?;
        }
        let inside = &self.text[start + 1..self.at - 1];
        self.skip_blanks();
        Ok(if inside.contains(['"', '\r']) {
            inside.replace("\"\"", "\"").replace("\r\n", "\n").into()
        } else {
            inside.into()
        })
    }

    fn skip_blanks(&mut self) {
        while self.peek().is_some_and(|byte| byte != self.delimiter && matches!(byte, b' ' | b'\t')) {
            self.at += 1;
        }
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }
}
