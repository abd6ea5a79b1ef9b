//! The small parts of rsyslog's text: blanks, comments, names and strings.

use crate::dialect::Scanner;
use crate::error::Result;

pub(super) fn skip_blank(scanner: &mut Scanner) -> Result<()> {
    loop {
        if scanner.is_at_line_end() && scanner.peek().is_some() {
            scanner.skip_line();
        } else if let Some(comment) = scanner.rest().strip_prefix("/*") {
            let end = comment.find("*/");
            scanner.at +=
                4 + end.ok_or_else(|| scanner.here().refuse("this comment never ends", "add the closing `*/`"))?;
        } else {
            return Ok(());
        }
    }
}

/// Goes to the end of the statement that began at `start` and has failed. False if its brackets or quotes never close.
pub(super) fn skip_statement(scanner: &mut Scanner, start: usize) -> bool {
    let (fault, mut depth) = (std::mem::replace(&mut scanner.at, start), 0usize);
    loop {
        if scanner.is_at_line_end() {
            let (end, is_skipped) = (scanner.at, skip_blank(scanner).is_ok());
            let goes_on = scanner.rest().starts_with(['&', '{'])
                || ["and", "or", "then", "else"].iter().any(|word| scanner.clone().take_keyword(word))
                || scanner.text_since(start)[..end - start].trim_end().ends_with("then");
            if !is_skipped || scanner.peek().is_none() || depth == 0 && scanner.at >= fault && !goes_on {
                return is_skipped && depth == 0;
            }
        }
        match scanner.peek() {
            Some(quote @ ('"' | '\'' | '`')) if scanner.quoted(quote).is_ok() => continue,
            Some('"' | '\'' | '`') | None => return false,
            // It closes the block that the statement is in.
            Some('}') if depth == 0 && scanner.at > start => return true,
            Some('(' | '{') => depth += 1,
            Some(')' | '}') => depth = depth.saturating_sub(1),
            Some(_) => {}
        }
        scanner.take_letter();
    }
}

/// Takes `text` if it is next, on this line or a later one.
pub(super) fn take(scanner: &mut Scanner, text: &str) -> Result<bool> {
    skip_blank(scanner)?;
    Ok(scanner.take(text))
}

pub(super) fn take_keyword(scanner: &mut Scanner, keyword: &str) -> Result<bool> {
    skip_blank(scanner)?;
    Ok(scanner.take_keyword(keyword))
}

pub(super) fn expect(scanner: &mut Scanner, text: &str) -> Result<()> {
    if take(scanner, text)? {
        return Ok(());
    }
    Err(scanner.here().refuse(format!("expected `{text}`"), "look for a missing bracket or quote before this"))
}

pub(super) fn name(scanner: &mut Scanner) -> String {
    scanner.take_while(|letter| letter.is_ascii_alphanumeric() || "_-.".contains(letter))
}

/// A string, a number, or an array of them.
pub(super) fn values(scanner: &mut Scanner) -> Result<Vec<String>> {
    if !take(scanner, "[")? {
        return Ok(vec![value(scanner)?]);
    }
    let mut values = vec![value(scanner)?];
    while take(scanner, ",")? {
        values.push(value(scanner)?);
    }
    expect(scanner, "]")?;
    Ok(values)
}

pub(super) fn value(scanner: &mut Scanner) -> Result<String> {
    skip_blank(scanner)?;
    match scanner.peek() {
        Some(quote @ ('"' | '\'')) => Ok(unescape(&scanner.quoted(quote)?)),
        Some('0'..='9' | '-') => Ok(name(scanner)),
        Some('`') => {
            let (start, command) = (scanner.at, unescape(&scanner.quoted('`')?));
            scanner.backticks.expand(&command).map_err(|error| scanner.since(start).blame(error))
        }
        _ => Err(scanner.here().refuse("expected a value", "write it in plain quotes: \"value\"")),
    }
}

/// Escaped bytes that are not UTF-8 are read as Latin-1.
fn unescape(mut rest: &str) -> String {
    let mut bytes = Vec::new();
    while let Some((plain, escape)) = rest.split_once('\\') {
        let code = |digits: Option<&str>, radix| u8::from_str_radix(digits?, radix).ok();
        let (byte, length) = match escape.bytes().next().unwrap_or_default() {
            letter if let Some(at) = b"abtnvfr".iter().position(|known| *known == letter) => (7 + at as u8, 1),
            b'x' if let Some(byte) = code(escape.get(1..3), 16) => (byte, 3),
            b'0'..=b'3' if let Some(byte) = code(escape.get(..3), 8) => (byte, 3),
            letter @ (b'\\' | b'"' | b'\'' | b'`' | b'$' | b'?') => (letter, 1),
            _ => (b'\\', 0),
        };
        bytes.extend(plain.bytes().chain([byte]));
        rest = &escape[length..];
    }
    bytes.extend(rest.bytes());
    let chunks = bytes.utf8_chunks();
    chunks.flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(|&byte| char::from(byte)))).collect()
}
