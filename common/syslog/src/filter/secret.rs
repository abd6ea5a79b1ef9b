//! Finds secrets in a text, and writes the text without them.

use std::ops::Range;

use memchr::memmem;

use super::cards::each_card;
use super::edit::Part;
use super::finder::Finder;

pub(super) const MARKER: &[u8] = b"[REDACTED]";
/// With more values than this to look for, all the text is hidden.
const MAX_VALUES: usize = 64;

/// Stretches of a text. After [`join`] they are sorted, and none touches another.
pub(super) type Hidden = Vec<Range<usize>>;

#[derive(Clone, Debug)]
pub(super) enum Secret {
    Matches(Box<Finder>),
    Cards,
    Values(Vec<Vec<u8>>),
}

/// A text with its backslash escapes undone, as JSON, CEF and quoted values have them.
#[derive(Clone, Debug, Default)]
pub(super) struct Unescaped {
    /// Empty if it has none.
    pub text: Vec<u8>,
    /// Where each byte of that comes from, and then the end.
    origins: Vec<usize>,
}

impl Secret {
    /// Adds what is to be hidden of a text that starts at `start`.
    pub fn find(&mut self, text: &[u8], start: usize, hidden: &mut Hidden) {
        let mut add =
            |found: Range<usize>| hidden.extend((!found.is_empty()).then_some(start + found.start..start + found.end));
        match self {
            Self::Cards => each_card(text, add),
            Self::Matches(finder) => finder.each(text, |groups| {
                add(groups.get(0));
                true
            }),
            Self::Values(values) if values.len() > MAX_VALUES => add(0..text.len()),
            Self::Values(values) => {
                values.iter().for_each(|value| occurrences(text, value).for_each(|at| add(at..at + value.len())));
            }
        }
    }

    pub fn write(&self, text: &[u8], hidden: impl Iterator<Item = Range<usize>>, part: Part, out: &mut Vec<u8>) {
        let mut done = 0;
        for hidden in hidden {
            out.extend_from_slice(&text[done..hidden.start]);
            done = hidden.end;
            match (self, part) {
                (Self::Cards, _) => {
                    out.extend(text[hidden].iter().map(|&byte| if byte.is_ascii_digit() { b'*' } else { byte }))
                }
                (_, Part::Msg) => out.extend_from_slice(MARKER),
                (_, Part::DataValue) => out.extend_from_slice(b"[REDACTED\\]"),
                _ => out.extend_from_slice(b"REDACTED"),
            }
        }
        out.extend_from_slice(&text[done..]);
    }
}

impl Unescaped {
    /// `written` starts at `start` in the message.
    pub fn read(&mut self, written: &[u8], start: usize) {
        self.text.clear();
        self.origins.clear();
        if memchr::memchr(b'\\', written).is_none() {
            return;
        }
        let unit = |at: usize| {
            let digits = written.get(at..at + 6)?.strip_prefix(b"\\u")?;
            u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
        };
        let mut at = 0;
        while at < written.len() {
            let (length, byte) = match written[at..] {
                [b'\\', ..]
                    if let Some(Ok(letter)) = char::decode_utf16([at, at + 6].into_iter().map_while(unit)).next() =>
                {
                    self.text.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
                    (6 * letter.len_utf16(), None)
                }
                [b'\\', b'n', ..] => (2, Some(b'\n')),
                [b'\\', b'r', ..] => (2, Some(b'\r')),
                [b'\\', b't', ..] => (2, Some(b'\t')),
                [b'\\', plain, ..] if plain.is_ascii_punctuation() => (2, Some(plain)),
                _ => (1, Some(written[at])),
            };
            self.text.extend(byte);
            self.origins.resize(self.text.len(), start + at);
            at += length;
        }
        self.origins.push(start + at);
    }

    /// Where a stretch of it stands in the message.
    pub fn origin(&self, part: Range<usize>) -> Range<usize> {
        self.origins[part.start]..self.origins[part.end]
    }

    /// The reverse.
    pub fn place_of(&self, part: &Range<usize>) -> Range<usize> {
        let place = |at| self.origins.partition_point(|&origin| origin < at).min(self.text.len());
        place(part.start)..place(part.end)
    }
}

pub(super) fn join(hidden: &mut Hidden) {
    hidden.sort_unstable_by_key(|hidden| hidden.start);
    hidden.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
}

/// The stretches that overlap the `length` bytes from `start` on.
pub(super) fn overlapping(hidden: &[Range<usize>], start: usize, length: usize) -> impl Iterator<Item = &Range<usize>> {
    let later = &hidden[hidden.partition_point(|hidden| hidden.end <= start)..];
    later.iter().take_while(move |hidden| hidden.start < start + length)
}

/// What is hidden of those bytes, counted from `start`.
pub(super) fn parts_within(hidden: &[Range<usize>], start: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
    let part = move |hidden: &Range<usize>| hidden.start.saturating_sub(start)..length.min(hidden.end - start);
    overlapping(hidden, start, length).map(part).filter(|part| !part.is_empty())
}

/// Where `text` stands in `message`, other than as a part of a longer word.
pub(super) fn occurrences<'a>(message: &'a [u8], text: &'a [u8]) -> impl Iterator<Item = usize> {
    let is_within_word =
        |at: usize| at > 0 && message.get(at - 1..=at).is_some_and(|pair| pair.iter().all(u8::is_ascii_alphanumeric));
    memmem::find_iter(message, text).filter(move |&at| !is_within_word(at) && !is_within_word(at + text.len()))
}

/// As CSV writes a text between quotes.
pub(super) fn with_doubled_quotes(text: &[u8]) -> Option<Vec<u8>> {
    let doubled = text.iter().flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'"')));
    text.contains(&b'"').then(|| doubled.collect())
}
