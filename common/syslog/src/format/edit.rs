//! The options that change a value's text, such as `upper` and `2..9`.

use std::ops::ControlFlow::{self, Break, Continue};

use super::text::{Hex, json_escaped, octal, rsyslog_json_escaped};
use crate::fields::after_number;
#[cfg(feature = "filters")]
use crate::pattern::Longest;
use crate::pattern::Pattern;
use crate::setting::named_variants;

named_variants! {
    EDITS,
    #[derive(Clone, Debug)]
    pub(crate) enum Edit {
        /// Bytes `first..=last`. The first byte is 1, and the last is -1.
        Bytes { first: isize, last: isize },
        Take(Box<Take>),
        /// In the place of any value.
        Text(String),
        /// In the place of an empty one.
        Default(String),
        /// Before one that is not empty.
        Prefix(String),
        /// The width to which one that is not empty is filled with spaces.
        Pad(usize),
        Map(Vec<(String, String)>),
        Upper = "upper",
        Lower = "lower",
        Json = "json",
        RsyslogJson = "rsyslog_json",
        RsyslogJsonOnce = "rsyslog_json_once",
        Csv = "csv",
        Sql = "sql",
        StdSql = "std_sql",
        EscapeQuotes = "escape_quotes",
        Backslash = "backslash",
        Quote = "quote",
        QuoteUnlessNumber = "quote_unless_number",
        QuoteUnlessDigits = "quote_unless_digits",
        Boolean = "boolean",
        Nil = "nil",
        SpaceIfMissing = "sp_if_no_1st_sp",
        DropLastLf = "drop_last_lf",
        EscapeTab = "escape_tab",
        EscapeControls = "escape_cc",
        SpaceControls = "space_cc",
        DropControls = "drop_cc",
        CompressSpace = "compress_space",
        SecpathReplace = "secpath_replace",
        SecpathDrop = "secpath_drop",
    }
}

/// Takes one piece out of a value.
#[derive(Clone, Debug)]
pub(crate) struct Take {
    pub what: Wanted,
    /// Counted from 0.
    pub nth: usize,
    pub or_else: Fallback,
}

#[derive(Clone, Debug)]
pub(crate) enum Wanted {
    /// With `in_runs`, separators that follow each other count as one.
    Part {
        separator: u8,
        in_runs: bool,
    },
    Match(Search),
}

#[derive(Clone, Debug)]
pub(crate) struct Search {
    pattern: Pattern,
    pub group: usize,
    /// Built on first use, so that root, which only passes templates on, compiles nothing.
    #[cfg(feature = "filters")]
    compiled: std::sync::OnceLock<Longest>,
}

/// What a value that lacks the piece becomes.
#[derive(Clone, Debug)]
pub(crate) enum Fallback {
    Text(String),
    /// No later option changes it.
    FinalText(String),
    Whole,
}

/// A result that needed no copy. `Break` ends the editing.
type Borrowed<'t> = ControlFlow<&'t [u8], &'t [u8]>;

impl Search {
    pub fn new(pattern: Pattern) -> Self {
        Self {
            pattern,
            group: 0,
            #[cfg(feature = "filters")]
            compiled: Default::default(),
        }
    }

    #[cfg(feature = "filters")]
    fn find<'t>(&self, text: &'t [u8], nth: usize) -> Option<&'t [u8]> {
        self.compiled.get_or_init(|| Longest::new(&self.pattern, false)).find(text, nth, self.group)
    }

    #[cfg(not(feature = "filters"))]
    fn find<'t>(&self, _: &'t [u8], _: usize) -> Option<&'t [u8]> {
        None
    }
}

impl Take {
    #[inline(never)]
    fn out_of<'t>(&'t self, text: &'t [u8]) -> Borrowed<'t> {
        let found = match self.what {
            Wanted::Match(ref search) => search.find(text, self.nth),
            Wanted::Part { separator, in_runs } => {
                let next = |rest: &'t [u8], _| {
                    let rest = &rest[memchr::memchr(separator, rest)? + 1..];
                    Some(&rest[rest.iter().take_while(|byte| in_runs && **byte == separator).count()..])
                };
                (0..self.nth).try_fold(text, next).and_then(|rest| rest.split(|byte| *byte == separator).next())
            }
        };
        match (found, &self.or_else) {
            (Some(found), _) => Continue(found),
            (None, Fallback::Text(fixed)) => Continue(fixed.as_bytes()),
            (None, Fallback::FinalText(fixed)) => Break(fixed.as_bytes()),
            (None, Fallback::Whole) => Continue(text),
        }
    }
}

/// Applies `edits` from left to right.
#[inline]
pub(super) fn edited<'t>(mut text: &'t [u8], mut edits: &'t [Edit], buffers: &'t mut [Vec<u8>; 2]) -> &'t [u8] {
    while let Some((edit, later)) = edits.split_first() {
        match edit.borrow(text) {
            Some(Continue(part)) => (text, edits) = (part, later),
            Some(Break(result)) => return result,
            None => return copied(text, edits, buffers),
        }
    }
    text
}

/// The first of `edits` needs a copy.
#[inline(never)]
fn copied<'t>(text: &[u8], edits: &[Edit], [result, spare]: &'t mut [Vec<u8>; 2]) -> &'t [u8] {
    edits[0].copy(text, result);
    for edit in &edits[1..] {
        let borrowed = edit.borrow(result);
        let is_last = matches!(borrowed, Some(Break(_)));
        match borrowed {
            Some(Continue(part) | Break(part)) => part.clone_into(spare),
            None => edit.copy(result, spare),
        }
        std::mem::swap(result, spare);
        if is_last {
            break;
        }
    }
    result
}

impl Edit {
    #[inline]
    fn borrow<'t>(&'t self, text: &'t [u8]) -> Option<Borrowed<'t>> {
        let index = |place: isize| if place < 0 { text.len().saturating_add_signed(place) } else { place as usize - 1 };
        Some(Continue(match self {
            Self::Bytes { first, last } => {
                text.get(index(*first)..text.len().min(index(*last) + 1)).unwrap_or_default()
            }
            Self::Take(take) => return Some(take.out_of(text)),
            Self::Text(fixed) => fixed.as_bytes(),
            Self::Map(pairs) => pairs.iter().find(|pair| pair.0.as_bytes() == text).map_or(text, |it| it.1.as_bytes()),
            Self::Default(fixed) if text.is_empty() => fixed.as_bytes(),
            Self::Nil if text.is_empty() => b"-",
            Self::Default(_) | Self::Nil => text,
            Self::SpaceIfMissing if matches!(text, [] | [b' ', ..]) => b"",
            Self::SpaceIfMissing => b" ",
            Self::DropLastLf => text.strip_suffix(b"\n").unwrap_or(text),
            Self::EscapeTab if memchr::memchr(b'\t', text).is_none() => text,
            Self::Csv | Self::SecpathReplace | Self::SecpathDrop => return None,
            _ if text.is_empty() => text,
            Self::Boolean if text == b"0" => b"false",
            Self::Boolean => b"true",
            Self::QuoteUnlessNumber if is_json_number(text) => text,
            Self::QuoteUnlessDigits if text.iter().all(u8::is_ascii_digit) && is_json_number(text) => text,
            _ => return None,
        }))
    }

    /// For what [`Self::borrow`] cannot give.
    fn copy(&self, text: &[u8], out: &mut Vec<u8>) {
        out.clear();
        let bytes = text.iter().copied();
        let mark_each = |marked: &[u8], mark: u8, out: &mut Vec<u8>| {
            text.iter().for_each(|byte| out.extend(marked.contains(byte).then_some(mark).into_iter().chain([*byte])));
        };
        match self {
            Self::Prefix(fixed) => [fixed.as_bytes(), text].iter().for_each(|part| out.extend_from_slice(part)),
            Self::Pad(width) => out.extend(bytes.chain(std::iter::repeat(b' ')).take(text.len().max(*width))),
            Self::Upper => out.extend(bytes.map(|byte| byte.to_ascii_uppercase())),
            Self::Lower => out.extend(bytes.map(|byte| byte.to_ascii_lowercase())),
            Self::Json => json_escaped(text, out),
            Self::RsyslogJson => rsyslog_json_escaped(text, Hex::Upper, out),
            Self::RsyslogJsonOnce => escape_json_once(text, out),
            Self::Csv => {
                out.push(b'"');
                mark_each(b"\"", b'"', out);
                out.push(b'"');
            }
            Self::Sql => mark_each(b"'\\", b'\\', out),
            Self::StdSql => mark_each(b"'", b'\'', out),
            Self::EscapeQuotes => mark_each(b"\"\\", b'\\', out),
            Self::Backslash => bytes.for_each(|byte| match byte {
                ..b' ' => out.extend([b'\\', b'0', b'0' + (byte >> 3), b'0' + (byte & 7)]),
                _ => out.extend(b"'\"\\".contains(&byte).then_some(b'\\').into_iter().chain([byte])),
            }),
            Self::Quote | Self::QuoteUnlessNumber | Self::QuoteUnlessDigits => {
                [b"\"", text, b"\""].iter().for_each(|part| out.extend_from_slice(part));
            }
            Self::EscapeTab => bytes.for_each(|byte| if byte == b'\t' { octal(byte, out) } else { out.push(byte) }),
            Self::EscapeControls => bytes.for_each(|byte| match byte.is_ascii_control() {
                true => out.extend([b'#', b'0' + byte / 100, b'0' + byte / 10 % 10, b'0' + byte % 10]),
                false => out.push(byte),
            }),
            Self::SpaceControls => out.extend(bytes.map(|byte| if byte.is_ascii_control() { b' ' } else { byte })),
            Self::DropControls => out.extend(bytes.filter(|byte| !byte.is_ascii_control())),
            Self::CompressSpace => {
                out.extend(bytes);
                out.dedup_by(|next, last| (*last, *next) == (b' ', b' '));
            }
            Self::SecpathReplace | Self::SecpathDrop => {
                let kept = bytes.filter(|byte| *byte != b'/' || matches!(self, Self::SecpathReplace));
                out.extend(kept.map(|byte| if byte == b'/' { b'_' } else { byte }));
                match out.as_mut_slice() {
                    [] => out.push(b'_'),
                    [dot @ b'.'] | [dot @ b'.', b'.'] => *dot = b'_',
                    _ => {}
                }
            }
            _ => out.extend_from_slice(text),
        }
    }
}

/// Leaves what looks like one of JSON's escapes as it is.
fn escape_json_once(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = text.windows(2).position(|pair| pair[0] == b'\\' && b"\"/\\bfnrtu".contains(&pair[1])) {
        rsyslog_json_escaped(&text[..at], Hex::Upper, out);
        out.extend_from_slice(&text[at..at + 2]);
        text = &text[at + 2..];
    }
    rsyslog_json_escaped(text, Hex::Upper, out);
}

fn is_json_number(text: &[u8]) -> bool {
    after_number(text).is_some_and(<[u8]>::is_empty)
}
