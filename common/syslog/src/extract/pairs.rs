//! `name=value` pairs, as firewalls and logfmt write them. No standard defines them, and no crate reads all their forms.
//!
//! Nothing between quotes becomes a field of its own. Where it is in doubt where quotes end, they last to the end.

use wide::u8x16;

use super::quoting::{find_unescaped, push_unescaped};
use crate::fields::{TreeWriter, Value};
use crate::scan::{self, is, within};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pairs {
    /// A space stands for any white space.
    pub delimiter: u8,
    pub assign: u8,
    pub single_quotes: bool,
}

impl Pairs {
    /// With its punctuation known, it compiles to a faster loop.
    #[inline(never)]
    pub fn read_usual(text: &[u8], out: &mut TreeWriter) -> Option<()> {
        Self { delimiter: b' ', assign: b'=', single_quotes: true }.read(text, out)
    }

    /// What is no pair is passed over. A text must have one.
    #[inline(always)]
    pub fn read(self, mut text: &[u8], out: &mut TreeWriter) -> Option<()> {
        let mut found = None;
        loop {
            while let [first, rest @ ..] = text
                && self.is_gap(*first)
            {
                text = rest;
            }
            if text.is_empty() {
                return found;
            }
            let length = scan::first(text, |bytes| self.delimiters(bytes) | is(bytes, self.assign) | is(bytes, b'"'));
            if length > 0 && text.get(length) == Some(&self.assign) {
                text = self.read_value(self.trim(&text[..length]), &text[length + 1..], out);
                found = Some(());
            } else {
                text = &text[self.word_length(text)..];
            }
        }
    }

    /// Returns what follows the value.
    #[inline(always)]
    fn read_value<'t>(self, name: &[u8], text: &'t [u8], out: &mut TreeWriter) -> &'t [u8] {
        let text = if self.delimiter == b' ' { text } else { self.skip_padding(text) };
        let quoted = match text {
            [b'"', inside @ ..] => Some(find_unescaped(inside, b'"')),
            [b'\'', inside @ ..] if self.single_quotes => self.find_single_quote(inside),
            _ => None,
        };
        let Some((end, has_escapes)) = quoted else {
            let (value, rest) = text.split_at(self.word_length(text));
            out.push(name, Value::text(self.trim(value)));
            return rest;
        };
        let (quote, inside) = (text[0], &text[1..]);
        let (value, rest) = end.map_or((inside, &[][..]), |end| (&inside[..end], &inside[end + 1..]));
        push_unescaped(name, value, has_escapes, |byte| (byte == quote || byte == b'\\').then_some(byte), out);
        match rest {
            [next, rest @ ..] if *next == self.delimiter => rest,
            _ => &rest[self.word_length(rest)..],
        }
    }

    /// Like [`find_unescaped`], but None where the opening quote is only an apostrophe.
    #[cold]
    fn find_single_quote(self, inside: &[u8]) -> Option<(Option<usize>, bool)> {
        let (Some(end), has_escapes) = find_unescaped(inside, b'\'') else { return None };
        if inside.get(end + 1).is_some_and(u8::is_ascii_alphanumeric) {
            return None;
        }
        // After an odd number of double quotes, this one may as well stand inside a later value.
        let (mut rest, mut is_inside_others) = (&inside[..end], false);
        while let (Some(at), _) = find_unescaped(rest, b'"') {
            (rest, is_inside_others) = (&rest[at + 1..], !is_inside_others);
        }
        Some(if is_inside_others { (None, true) } else { (Some(end), has_escapes) })
    }

    /// Up to the next delimiter outside quotes, as in `["a b"]`. A quote after a letter or digit, as in `5"`, opens none.
    #[inline(always)]
    fn word_length(self, text: &[u8]) -> usize {
        let mut at = 0;
        loop {
            at += scan::first(&text[at..], |bytes| self.delimiters(bytes) | is(bytes, b'"'));
            if text.get(at) != Some(&b'"') {
                return at;
            }
            let opens = !text[..at].last().is_some_and(u8::is_ascii_alphanumeric);
            at += 1;
            if opens {
                at = find_unescaped(&text[at..], b'"').0.map_or(text.len(), |end| at + end + 1);
            }
        }
    }

    #[inline(always)]
    fn delimiters(self, bytes: u8x16) -> u8x16 {
        if self.delimiter == b' ' { is(bytes, b' ') | within(bytes, b'\t', b'\r') } else { is(bytes, self.delimiter) }
    }

    #[inline(always)]
    fn is_gap(self, byte: u8) -> bool {
        byte == self.delimiter || matches!(byte, b' ' | b'\t'..=b'\r')
    }

    fn skip_padding(self, text: &[u8]) -> &[u8] {
        &text[text.iter().take_while(|&&byte| byte != self.delimiter && self.is_gap(byte)).count()..]
    }

    #[inline(always)]
    fn trim(self, text: &[u8]) -> &[u8] {
        if self.delimiter == b' ' { text } else { text.trim_ascii_end() }
    }
}
