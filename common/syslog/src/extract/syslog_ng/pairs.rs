//! syslog-ng's `kv-parser()`, in which a value without quotes runs up to the next name.

use serde::{Deserialize, Serialize};

use crate::character::Character;
use crate::fields::{TreeWriter, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SyslogNgPairs {
    /// Comes before each name.
    pub prefix: String,
    pub assign: Character,
    /// Ends a value, as do spaces before a name.
    pub delimiter: String,
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.-".contains(byte)
}

fn without_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| **byte == b' ').count()..]
}

impl SyslogNgPairs {
    /// It never fails.
    pub(crate) fn read(&self, mut text: &[u8], out: &mut TreeWriter) -> Option<()> {
        out.keeps_last = true;
        let (mut name, mut value) = (self.prefix.clone().into_bytes(), Vec::new());
        // Values with broken quotes overlap, so only the limit on the fields' size keeps this from quadratic time.
        while let Some(at) = memchr::memchr(self.assign.0, text).filter(|_| !out.is_cut()) {
            let end = at - text[..at].iter().rev().take_while(|byte| **byte == b' ').count();
            let own = &text[end - text[..end].iter().rev().take_while(|byte| is_in_name(byte)).count()..end];
            text = &text[at + 1..];
            if own.is_empty() {
                continue;
            }
            name.splice(self.prefix.len().., own.iter().copied());
            value.clear();
            text = self.read_value(text, &mut value);
            out.push(&name, Value::text(&value));
        }
        Some(())
    }

    /// Returns where the search for the next name starts.
    fn read_value<'t>(&self, text: &'t [u8], value: &mut Vec<u8>) -> &'t [u8] {
        let spaces = text.len() - without_spaces(text).len();
        let text = match self.find_end(text, false, spaces) {
            Some((_, rest)) => return rest,
            None => &text[spaces..],
        };
        let Some((&quote, mut rest)) = text.split_first().filter(|(first, _)| b"\"'".contains(first)) else {
            let (length, rest) = self.find_end(text, false, text.len()).unwrap_or((text.len(), b""));
            value.extend_from_slice(&text[..length]);
            return rest;
        };
        loop {
            rest = match rest {
                [b'\\', escaped, rest @ ..] => {
                    let control = b"bfnrt".iter().position(|letter| letter == escaped);
                    value.extend((control.is_none() && ![b'\\', quote].contains(escaped)).then_some(b'\\'));
                    value.push(control.map_or(*escaped, |index| b"\x08\x0c\n\r\t"[index]));
                    rest
                }
                [byte, after @ ..] if *byte == quote => match self.after_end(after, true) {
                    None if !after.is_empty() => break,
                    next => return next.unwrap_or(after),
                },
                [byte, rest @ ..] => {
                    value.push(*byte);
                    rest
                }
                [] => break,
            };
        }
        // Where the quotes are broken, the value is the text as it stands, and may hold further pairs.
        let left = self.find_end(rest, true, rest.len()).map_or(0, |(_, after)| after.len());
        text[..text.len() - left].clone_into(value);
        text
    }

    /// The length of the value at the start of `text`, and what follows its delimiter, if that starts `within`.
    fn find_end<'t>(&self, text: &'t [u8], is_quoted: bool, within: usize) -> Option<(usize, &'t [u8])> {
        // Each space of a run gives the same answer, and asking again would take quadratic time.
        let is_new =
            |&at: &usize| at == 0 || text[at - 1..=at] != *b"  " || text[at..].starts_with(self.delimiter.as_bytes());
        (0..within).filter(is_new).find_map(|at| Some((at, self.after_end(&text[at..], is_quoted)?)))
    }

    /// What follows, if a value ends at the start of `text`.
    fn after_end<'t>(&self, text: &'t [u8], is_quoted: bool) -> Option<&'t [u8]> {
        let after_delimiter = |text: &'t [u8]| text.strip_prefix(self.delimiter.as_bytes());
        let Some(rest) = text.strip_prefix(b" ") else { return after_delimiter(text) };
        if is_quoted {
            return Some(rest);
        }
        after_delimiter(text).or_else(|| {
            let next = without_spaces(rest);
            let name = next.iter().take_while(|byte| is_in_name(byte)).count();
            let is_name = name > 0 && without_spaces(&next[name..]).first() == Some(&self.assign.0);
            if next.is_empty() || is_name { Some(next) } else { after_delimiter(next) }
        })
    }
}
