//! What rsyslog's JSON library takes beyond RFC 8259, apart from single quotes and trailing commas.

use memchr::{memchr, memmem};

use crate::fields::{TreeWriter, Value, after_number};

/// Passes over comments too.
pub(super) fn skip_comments(mut text: &[u8]) -> &[u8] {
    loop {
        let end = match text {
            [b'/', b'*', rest @ ..] => memmem::find(rest, b"*/").map(|end| end + 4),
            [b'/', b'/', rest @ ..] => memchr(b'\n', rest).map(|end| end + 2).or(Some(text.len())),
            _ => None,
        };
        let Some(end) = end else { return text };
        text = text[end..].trim_ascii_start();
    }
}

/// Reads a word in any letter case, or a number. An integer has 64 bits. What JSON could not write becomes a text.
pub(super) fn word_or_number<'t>(name: &[u8], text: &'t [u8], out: &mut TreeWriter) -> Option<&'t [u8]> {
    let (word, rest) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count());
    let is = |known: &str| word.eq_ignore_ascii_case(known.as_bytes());
    let mut digits = itoa::Buffer::new();
    let value = match word {
        _ if is("true") || is("false") => Value::boolean(is("true")),
        _ if is("null") => Value::NULL,
        _ if is("nan") => Value::text(b"NaN"),
        _ if is("infinity") => Value::text(b"Infinity"),
        _ if is("-infinity") => Value::text(b"-Infinity"),
        [b'-', number @ ..] | number if !number.is_empty() && number.iter().all(u8::is_ascii_digit) => {
            let limit = if word[0] == b'-' { i64::MIN } else { i64::MAX };
            Value::number(digits.format(str::from_utf8(word).ok()?.parse().unwrap_or(limit)).as_bytes())
        }
        _ if after_number(word) == Some(b"") => Value::number(word),
        [b'-', b'.' | b'0'..=b'9', ..] | [b'0'..=b'9', ..] => {
            let number = str::from_utf8(word).ok()?.trim_end_matches(['e', 'E', '+', '-']);
            number.parse::<f64>().ok().map(|_| Value::text(word))?
        }
        _ => return None,
    };
    out.push(name, value);
    Some(rest)
}
