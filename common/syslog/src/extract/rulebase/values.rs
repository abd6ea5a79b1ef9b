//! What each type of field makes of the start of a text.

use memchr::{memchr, memmem};

use super::definition::Definition;
use super::shapes::{self, is_space, run};
use super::types::Type;
use crate::extract::cef;
use crate::extract::json::JsonReader;
use crate::fields::{Kind, TreeWriter, Value, after_number};

const CEF_HEADER: [&str; 6] = ["DeviceVendor", "DeviceProduct", "DeviceVersion", "SignatureID", "Name", "Severity"];

/// Holds a value that is not a part of the text.
#[derive(Clone, Debug, Default)]
pub(super) struct Scratch {
    pub tree: TreeWriter,
    json: JsonReader<true>,
    text: Vec<u8>,
}

impl Definition {
    /// How much of `text` it matches, and the value.
    pub fn read<'a>(&self, text: &'a [u8], scratch: &'a mut Scratch) -> Option<(usize, Value<'a>)> {
        let some = |length: usize| Some(length).filter(|&length| length > 0);
        let until_extra = || run(text, |byte| !self.extra.contains(&byte));
        let quoted = || Some(memchr(b'"', text.strip_prefix(b"\"")?)? + 2);
        let length = match self.kind {
            Type::Literal => text.starts_with(&self.extra).then_some(self.extra.len()),
            Type::Whitespace => some(run(text, is_space)),
            Type::Alpha => some(run(text, |byte| byte.is_ascii_alphabetic())),
            Type::Rest => Some(text.len()),
            Type::CharTo => some(until_extra()).filter(|&length| length < text.len()),
            Type::CharSep => Some(until_extra()),
            Type::StringTo => Some(memmem::find(text.get(1..)?, &self.extra)? + 1),
            Type::QuotedString => quoted(),
            Type::QuotedText | Type::OpQuotedString if text.starts_with(b"\"") => {
                return quoted().map(|length| (length, Value::text(&text[1..length - 1])));
            }
            Type::QuotedText => None,
            Type::Word | Type::OpQuotedString => some(run(text, |byte| byte != b' ')),
            Type::String => return Some((string(text, &mut scratch.text)?, Value::text(&scratch.text))),
            Type::Number | Type::HexNumber => return self.whole_number(text, &mut scratch.text),
            Type::Float => return self.float(text),
            Type::Json | Type::CeeSyslog => return self.json(text, scratch),
            Type::Cef | Type::NameValueList | Type::Iptables | Type::V2Iptables => {
                self.read_to_end(text, &mut scratch.tree)?;
                return Some((text.len(), scratch.tree.finish()));
            }
            shape => Some(text.len() - shapes::after(shape, text)?.len()),
        }?;
        Some((length, Value::text(&text[..length])))
    }

    fn whole_number<'a>(&self, text: &'a [u8], digits: &'a mut Vec<u8>) -> Option<(usize, Value<'a>)> {
        let (radix, start) = if self.kind == Type::Number { (10, text) } else { (16, text.strip_prefix(b"0x")?) };
        let (number, rest) = shapes::number(start, radix);
        let length = text.len() - rest.len();
        let is_ended = radix == 10 || rest.first().is_some_and(|&byte| is_space(byte));
        (length > 0 && is_ended && number <= self.most).then_some(())?;
        if !self.is_number {
            return Some((length, Value::text(&text[..length])));
        }
        itoa::Buffer::new().format(number as i64).as_bytes().clone_into(digits);
        Some((length, Value::number(digits)))
    }

    /// A lone `-` or `.` matches too.
    fn float<'a>(&self, text: &'a [u8]) -> Option<(usize, Value<'a>)> {
        let (_, rest) = shapes::number(text.strip_prefix(b"-").unwrap_or(text), 10);
        let rest = rest.strip_prefix(b".").map_or(rest, |fraction| shapes::number(fraction, 10).1);
        let bytes = &text[..text.len() - rest.len()];
        let is_number = self.is_number && after_number(bytes) == Some(b"");
        (!bytes.is_empty()).then_some((bytes.len(), if is_number { Value::number(bytes) } else { Value::text(bytes) }))
    }

    fn json<'a>(&self, text: &[u8], scratch: &'a mut Scratch) -> Option<(usize, Value<'a>)> {
        let is_cee = self.kind == Type::CeeSyslog;
        let json = if is_cee { text.strip_prefix(b"@cee:")?.trim_ascii_start() } else { text };
        json.starts_with(b"{").then_some(())?;
        let (value, rest) = scratch.json.value(json, &mut scratch.tree)?;
        (!is_cee || rest.is_empty()).then_some((text.len() - rest.len(), value))
    }

    fn read_to_end(&self, text: &[u8], out: &mut TreeWriter) -> Option<()> {
        out.begin(Kind::Object);
        out.repeat_as_rsyslog();
        if self.kind == Type::Cef {
            let extension = cef::read_header(text.strip_prefix(b"CEF:0|")?, &CEF_HEADER, out)?;
            out.open(b"Extensions", Kind::Object);
            cef::read_extension(extension, |_| true, out);
            return Some(());
        }
        let (mut rest, mut count) = (text, 0);
        while !rest.is_empty() {
            if self.kind == Type::Iptables {
                rest = &rest[run(rest, is_space)..];
            }
            let word;
            (word, rest) = rest.split_at(run(rest, |byte| !is_space(byte)));
            let (name, value) = word.split_at(run(word, |byte| byte != b'='));
            let value = value.get(1..).map(Value::text);
            let is_name =
                |is_allowed: fn(&u8) -> bool| (!name.is_empty() && name.iter().all(is_allowed)).then_some(name);
            match self.kind {
                Type::Iptables => out.push(name, value.unwrap_or(Value::text(b"[*PRESENT*]"))),
                Type::V2Iptables => {
                    out.push(is_name(u8::is_ascii_uppercase)?, value.unwrap_or(Value::NULL));
                    rest = rest.strip_prefix(b" ").unwrap_or(rest);
                }
                _ => {
                    out.push(is_name(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte))?, value?);
                    rest = &rest[run(rest, is_space)..];
                }
            }
            count += 1;
        }
        (self.kind == Type::NameValueList || count > usize::from(self.kind == Type::V2Iptables)).then_some(())
    }
}

/// A word, or a text in quotes, with backslash escapes and doubled quotes. A space or the end must follow.
fn string(text: &[u8], value: &mut Vec<u8>) -> Option<usize> {
    let inside = text.strip_prefix(b"\"");
    let (is_quoted, mut rest) = (inside.is_some(), inside.unwrap_or(text));
    value.clear();
    let after = loop {
        let byte;
        (byte, rest) = match rest {
            [] | [b' ', ..] if !is_quoted => break rest,
            [b'\\', after @ ..] if !is_quoted && after.starts_with(b" ") => break after,
            [b'\\', byte, rest @ ..] => (byte, rest),
            [b'"', byte @ b'"', rest @ ..] if is_quoted => (byte, rest),
            [b'"', after @ ..] if is_quoted => break after,
            _ => rest.split_first()?,
        };
        value.push(*byte);
    };
    Some(text.len() - after.len()).filter(|&length| length > 0 && matches!(after, [] | [b' ', ..]))
}
