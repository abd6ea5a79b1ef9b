//! JSON, as RFC 8259 has it. serde_json will not do: it recurses, rounds long numbers and refuses invalid UTF-8.
//!
//! One stray byte in a user's name must not hide a whole event from the rules. So invalid UTF-8 in a string stays as it
//! is, and half a surrogate pair becomes U+FFFD.

use super::lax;
use crate::fields::{Kind, TreeWriter, Value, after_number};
use crate::scan::{self, is, within};

const COOKIE: &[u8] = b"@cee:";

/// With `LAX` it takes what rsyslog takes, such as single quotes, comments and trailing commas.
#[derive(Clone, Debug, Default)]
pub(crate) struct JsonReader<const LAX: bool = true> {
    /// The closing brackets of the arrays and objects around the innermost one.
    outer: Vec<u8>,
    /// A name that had escapes, without them.
    name: Vec<u8>,
    /// Even with `LAX`, names in another letter case are no repeats.
    pub(super) minds_case: bool,
}

impl<const LAX: bool> JsonReader<LAX> {
    /// Reads a text that is one object.
    #[inline]
    pub(super) fn object(&mut self, text: &[u8], out: &mut TreeWriter) -> Option<()> {
        let text = skip_space::<LAX>(text);
        let text = text.strip_prefix(COOKIE).map_or(text, skip_space::<LAX>).strip_prefix(b"{")?;
        skip_space::<LAX>(self.members(Kind::Object, text, out)?).is_empty().then_some(())
    }

    /// Reads the value of any kind at the start of `text`. Returns it, and what follows it and its spaces.
    pub fn value<'t, 'o>(&mut self, text: &'t [u8], out: &'o mut TreeWriter) -> Option<(Value<'o>, &'t [u8])> {
        let text = skip_space::<LAX>(text);
        if let [bracket @ (b'{' | b'['), inside @ ..] = text {
            let rest = self.members(kind_of(*bracket), inside, out)?;
            return Some((out.finish(), skip_space::<LAX>(rest)));
        }
        out.begin(Kind::Array);
        let rest = scalar::<LAX>(b"", text, out)?;
        Some((out.finish().members().next().map_or(Value::NULL, |(_, value)| value), skip_space::<LAX>(rest)))
    }

    /// Reads from just after an opening bracket to just after its closing one.
    #[inline(never)]
    fn members<'t>(&mut self, kind: Kind, text: &'t [u8], out: &mut TreeWriter) -> Option<&'t [u8]> {
        out.begin(kind);
        if LAX && !self.minds_case {
            out.repeat_as_rsyslog()
        } else {
            out.keeps_last = true
        }
        self.outer.clear();
        let (mut closer, mut text, mut is_first) = (closer_of(kind), skip_space::<LAX>(text), true);
        loop {
            if !(is_first || LAX) || *text.first()? != closer {
                let mut name: &[u8] = b"";
                if closer == b'}' {
                    (name, text) = read_name::<LAX>(text, &mut self.name)?;
                }
                if let [bracket @ (b'{' | b'['), inside @ ..] = text {
                    out.open(name, kind_of(*bracket));
                    self.outer.push(closer);
                    (closer, text, is_first) = (closer_of(kind_of(*bracket)), skip_space::<LAX>(inside), true);
                    continue;
                }
                text = scalar::<LAX>(name, text, out)?;
            }
            loop {
                let byte;
                (byte, text) = skip_space::<LAX>(text).split_first()?;
                if *byte == b',' {
                    break;
                }
                (*byte == closer).then_some(())?;
                let Some(outer) = self.outer.pop() else { return Some(text) };
                closer = outer;
                out.close();
            }
            (text, is_first) = (skip_space::<LAX>(text), false);
        }
    }
}

fn kind_of(bracket: u8) -> Kind {
    if bracket == b'{' { Kind::Object } else { Kind::Array }
}

fn closer_of(kind: Kind) -> u8 {
    if kind == Kind::Object { b'}' } else { b']' }
}

#[inline(always)]
pub(super) fn skip_space<const LAX: bool>(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] = text {
        text = rest;
    }
    if LAX && text.starts_with(b"/") { lax::skip_comments(text) } else { text }
}

/// Reads `"name":` and the spaces after it.
#[inline(always)]
fn read_name<'t: 'n, 'n, const LAX: bool>(text: &'t [u8], buffer: &'n mut Vec<u8>) -> Option<(&'n [u8], &'t [u8])> {
    let (name, has_escapes, rest) = string::<LAX>(text)?;
    let rest = skip_space::<LAX>(skip_space::<LAX>(rest).strip_prefix(b":")?);
    if !has_escapes {
        return Some((name, rest));
    }
    buffer.clear();
    unescape(name, buffer);
    Some((buffer, rest))
}

#[inline(always)]
fn scalar<'t, const LAX: bool>(name: &[u8], text: &'t [u8], out: &mut TreeWriter) -> Option<&'t [u8]> {
    let (value, rest) = match text.first()? {
        b'"' | b'\'' => match string::<LAX>(text)? {
            (plain, false, rest) => (Value::text(plain), rest),
            (escaped, true, rest) => {
                out.push_with(name, Kind::Text, |out| unescape(escaped, out));
                return Some(rest);
            }
        },
        _ if LAX => return lax::word_or_number(name, text, out),
        b't' => (Value::boolean(true), text.strip_prefix(b"true")?),
        b'f' => (Value::boolean(false), text.strip_prefix(b"false")?),
        b'n' => (Value::NULL, text.strip_prefix(b"null")?),
        _ => {
            let rest = after_number(text)?;
            (Value::number(&text[..text.len() - rest.len()]), rest)
        }
    };
    out.push(name, value);
    Some(rest)
}

/// The string between the quotes as it is written, whether it has escapes, and what follows it.
#[inline(always)]
fn string<const LAX: bool>(text: &[u8]) -> Option<(&[u8], bool, &[u8])> {
    let (quote, text) = match text {
        [b'"', rest @ ..] => (b'"', rest),
        [b'\'', rest @ ..] if LAX => (b'\'', rest),
        _ => return None,
    };
    let ends = |bytes| is(bytes, quote) | is(bytes, b'\\');
    let (mut at, mut has_escapes) = (0, false);
    loop {
        at += scan::first(&text[at..], |bytes| if LAX { ends(bytes) } else { ends(bytes) | within(bytes, 0, 0x1f) });
        at += match &text[at..] {
            [end, rest @ ..] if *end == quote => return Some((&text[..at], has_escapes, rest)),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            escape => code_unit(escape).map(|_| 6)?,
        };
        has_escapes = true;
    }
}

/// Reads `\u00e9`.
fn code_unit(text: &[u8]) -> Option<u32> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)?))
}

/// `text` has passed [`string`].
fn unescape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'\\', text) {
        out.extend_from_slice(&text[..at]);
        text = &text[at..];
        let (code, length) = match (code_unit(text), text.get(6..).and_then(code_unit)) {
            (Some(high @ 0xd800..0xdc00), Some(low @ 0xdc00..0xe000)) => {
                (0x10000 + ((high - 0xd800) << 10 | (low - 0xdc00)), 12)
            }
            (Some(unit), _) => (unit, 6),
            (None, _) => match text[1] {
                b'b' => (8, 2),
                b't' => (9, 2),
                b'n' => (10, 2),
                b'f' => (12, 2),
                b'r' => (13, 2),
                itself => (itself.into(), 2),
            },
        };
        let letter = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
        out.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
        text = &text[length..];
    }
    out.extend_from_slice(text);
}
