//! A field as a rule writes it: `%name:type%`, `%name:type:extra%`, `%name:type{"option":1}%`, or all in JSON.

use super::types::{TYPES, Type};
use crate::extract::json::JsonReader;
use crate::fields::{Kind, TreeWriter, Value};
use crate::setting::{SettingError, refusal};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Definition {
    /// `-` keeps nothing, and `.` keeps the members of an object.
    pub name: Vec<u8>,
    pub kind: Type,
    /// A literal's text, or what ends the field.
    pub extra: Vec<u8>,
    /// For a number: the highest that matches, and whether it is kept as one and not as text.
    pub most: u64,
    pub is_number: bool,
    /// The rule's own priority and then the type's. The lowest is tried first.
    pub rank: (u64, u8),
}

pub(super) const USUAL_PRIORITY: u64 = 30_000;

/// `text` follows a `%`. `rest` becomes what follows the closing one.
pub(super) fn read<'t>(text: &'t str, is_old: bool, rest: &mut &'t str) -> Result<Vec<Definition>, SettingError> {
    let malformed = || refusal!("a field cannot be read; write %name:type%, and %% or \\x25 for a percent sign");
    let (mut tree, mut options) = (TreeWriter::default(), Value::EMPTY_OBJECT);
    let (mut text, mut written, mut extra) = (text.trim_start(), Vec::new(), None);
    let is_json = !is_old && text.starts_with(['{', '[']);
    if !is_json {
        let (name, after) = text.split_once(':').filter(|(name, _)| !name.is_empty()).ok_or_else(malformed)?;
        let kind;
        (kind, text) = after.split_at(after.find([':', '{', '%']).ok_or_else(malformed)?);
        written = vec![("name", name.as_bytes()), ("type", kind.trim_end().as_bytes())];
    }
    if !is_old && text.starts_with(['{', '[']) {
        let after;
        (options, after) = JsonReader::<true>::default().value(text.as_bytes(), &mut tree).ok_or_else(malformed)?;
        text = &text[text.len() - after.len()..];
    }
    if let Some(after) = text.strip_prefix(':') {
        let (escaped, after) = after.split_at(after.find('%').ok_or_else(malformed)?);
        (extra, text) = (Some(unescape(escaped)), after);
    }
    *rest = text.strip_prefix('%').ok_or_else(malformed)?;
    written.extend(extra.as_deref().map(|extra| ("extradata", extra)));
    match options.kind {
        Kind::Array => options.members().map(|(_, options)| define(&written, options, is_old)).collect(),
        _ => Ok(vec![define(&written, options, is_old)?]),
    }
}

fn define(written: &[(&str, &[u8])], options: Value<'_>, is_old: bool) -> Result<Definition, SettingError> {
    let lossy = String::from_utf8_lossy;
    let of_json = options.members().map(|(name, value)| (name, value.bytes));
    let all: Vec<_> = written.iter().map(|&(name, value)| (name.as_bytes(), value)).chain(of_json).collect();
    let named = all.iter().rfind(|(option, _)| *option == b"type").map_or(&b""[..], |(_, value)| value);
    let Some(&(_, kind, rank)) = TYPES.iter().find(|(name, ..)| name.as_bytes() == named) else {
        let names: Vec<&str> = TYPES.iter().map(|(name, ..)| *name).collect();
        return Err(refusal!("the field type {:?} is not supported; use one of {}", lossy(named), names.join(", ")));
    };
    let (name, extra) = (b"-".to_vec(), Vec::new());
    let mut field = Definition { name, kind, extra, most: u64::MAX, is_number: false, rank: (USUAL_PRIORITY, rank) };
    let is_whole = matches!(kind, Type::Number | Type::HexNumber);
    for (option, value) in all {
        match (option, value, lossy(value).parse::<u64>()) {
            (b"type", ..) | (b"format", b"string", _) | (b"maxval", _, Ok(0)) => {}
            (b"name", ..) => field.name = value.to_vec(),
            (b"extradata" | b"text", ..) => field.extra = value.to_vec(),
            (b"priority", _, Ok(priority)) => field.rank.0 = priority,
            (b"maxval", _, Ok(most)) if is_whole => field.most = most,
            (b"format", b"number", _) if is_whole || kind == Type::Float => field.is_number = true,
            _ => {
                let (option, value, kind) = (lossy(option), lossy(value), lossy(named));
                return Err(refusal!("the option {option:?} of {kind} is not supported as {value:?}; remove it"));
            }
        }
    }
    if field.extra.is_empty() && matches!(kind, Type::CharTo | Type::CharSep | Type::StringTo | Type::Literal) {
        return Err(refusal!("{} needs a text to look for; write it as in %name:char-to:,%", lossy(named)));
    }
    if is_old {
        field.rank = (0, 0);
        match kind {
            Type::CharTo | Type::CharSep => field.extra.truncate(1),
            Type::QuotedString => field.kind = Type::QuotedText,
            Type::Rest => field.rank.0 = u64::MAX,
            _ => {}
        }
    }
    Ok(field)
}

impl Definition {
    /// Where liblognorm has a fault that is not repeated here.
    pub fn difference(&self) -> Option<&'static str> {
        match self.kind {
            Type::Cef => Some(
                "`cef` reads the extension as Parse(Cef) does; liblognorm drops its first letter, and refuses loose forms",
            ),
            Type::StringTo if self.extra.len() == 1 => {
                Some("`string-to` matches here; in liblognorm it never does with one character")
            }
            Type::CeeSyslog => Some("`cee-syslog` matches anywhere in a rule; in liblognorm 2, only at its start"),
            _ => None,
        }
    }
}

/// Undoes `\xHH` and C's other escapes.
pub(super) fn unescape(text: &str) -> Vec<u8> {
    let (mut rest, mut out) = (text.as_bytes(), Vec::new());
    let hex = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits.get(..2)?).ok()?, 16).ok();
    while let Some(&first) = rest.first() {
        let (byte, length) = match rest {
            [b'\\', b'x', digits @ ..] if let Some(byte) = hex(digits) => (byte, 4),
            [b'\\', letter, ..] if let Some(at) = b"0abfnrt'\"?\\".iter().position(|known| known == letter) => {
                (b"\0\x07\x08\x0c\n\r\t'\"?\\"[at], 2)
            }
            _ => (first, 1),
        };
        out.push(byte);
        rest = &rest[length..];
    }
    out
}
