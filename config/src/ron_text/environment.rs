//! `Env("${NAME:-default}")`, a value that comes from the environment.
//!
//! Each one is replaced by a quoted text before the parser runs. Where the parser wants a number or a choice instead,
//! the quotes come off, but only a value that is a single word. A variable can therefore never add a key or an entry.

use std::ffi::OsString;
use std::ops::Range;

use crate::error::Error;
use crate::written::Size;

/// In one file. Each that is not a text costs a pass of the parser.
const MAX_VALUES: usize = 256;
/// Of one file's values together.
const MAX_BYTES: usize = 1 << 20;
const EXAMPLE: &str = r#"write Env("${NAME}") or Env("${NAME:-default}")"#;

pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;
type Fault = (Error, Range<usize>);

/// The values that have been put into a text, in order.
pub(super) struct Substitutions(Vec<Substitution>);

pub(super) struct Substitution {
    /// Of the `Env(...)` in the file.
    written: Range<usize>,
    /// Of the value in the new text.
    filled: Range<usize>,
    pub value: String,
}

/// Returns the text with its values filled in, or each fault with its place.
pub(super) fn fill(text: &str, variables: Variables) -> Result<(String, Substitutions), Vec<Fault>> {
    let (mut out, mut done, mut all, mut faults) = (String::new(), 0, Vec::new(), Vec::new());
    let (mut at, mut room) = (0, MAX_BYTES);
    while at < text.len() {
        let start = at;
        at = token_end(text, start);
        if &text[start..at] != "Env" || !text[skip_blanks(text, at)..].starts_with('(') {
            continue;
        }
        if all.len() + faults.len() == MAX_VALUES {
            let error = Error::new(format!("the file has more than {MAX_VALUES} values from the environment"));
            faults.push((error.hint("move some entries to a drop-in"), start..at));
            break;
        }
        let value = argument(text, &mut at).and_then(|pattern| expand(&pattern, variables, &mut room));
        match value {
            Ok(value) => {
                out += &text[done..start];
                let quoted = format!("{value:?}");
                all.push(Substitution { written: start..at, filled: out.len()..out.len() + quoted.len(), value });
                out += &quoted;
                done = at;
            }
            Err(error) => faults.push((error, start..at)),
        }
    }
    if faults.is_empty() { Ok((out + &text[done..], Substitutions(all))) } else { Err(faults) }
}

impl Substitutions {
    /// The one at this place in the new text.
    pub fn at(&self, offset: usize) -> Option<&Substitution> {
        self.0.iter().find(|it| it.filled.contains(&offset))
    }

    /// Where a part of the new text is in the file.
    pub fn in_source(&self, span: Range<usize>) -> Range<usize> {
        let outside = |offset: usize| {
            let before = self.0.iter().rfind(|it| it.filled.end <= offset);
            before.map_or(offset, |it| it.written.end + offset - it.filled.end)
        };
        let start = self.at(span.start).map_or_else(|| outside(span.start), |it| it.written.start);
        let end = self.at(span.end.saturating_sub(1)).map_or_else(|| outside(span.end), |it| it.written.end);
        start..end.max(start)
    }
}

impl Substitution {
    /// Blanks out its quotes, which moves nothing. False if they are gone already, or it is not a single word.
    pub fn unquote(&self, text: &mut String) -> bool {
        let is_word = !self.value.is_empty() && self.value.chars().all(|it| is_in_name(it) || ".-".contains(it));
        let can = is_word && text[self.filled.clone()].starts_with('"');
        if can {
            text.replace_range(self.filled.clone(), &format!(" {} ", self.value));
        }
        can
    }
}

/// Reads the brackets after `Env`, and moves `at` past them.
fn argument(text: &str, at: &mut usize) -> Result<String, Error> {
    let next = |from: usize| {
        let start = skip_blanks(text, from);
        let end = token_end(text, start);
        (&text[start..end], end)
    };
    let (quoted, end) = next(next(*at).1);
    let (closing, end) = next(end);
    let pattern = ron::from_str::<String>(quoted).ok().filter(|_| closing == ")");
    let pattern = pattern.ok_or_else(|| Error::new("`Env` takes one text in quotes").hint(EXAMPLE))?;
    *at = end;
    if matches!(next(end).0, ":" | "(") {
        return Err(Error::new("`Env` stands only for a value").hint("write keys, names and kinds out"));
    }
    Ok(pattern)
}

/// What a variable holds is not searched for more variables.
fn expand(pattern: &str, variables: Variables, room: &mut usize) -> Result<String, Error> {
    let (mut value, mut rest, mut has_variable) = (String::new(), pattern, false);
    while let Some((before, after)) = rest.split_once('$') {
        value += before;
        if let Some(after) = after.strip_prefix('$') {
            value.push('$');
            rest = after;
            continue;
        }
        let malformed =
            || Error::new("a `$` here starts no variable").hint("write ${NAME}, ${NAME:-default}, or $$ for a dollar");
        let (inside, after) = after.strip_prefix('{').and_then(|it| it.split_once('}')).ok_or_else(malformed)?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || !name.chars().all(is_in_name) {
            return Err(malformed());
        }
        if default.is_some_and(|default| default.contains('{')) {
            return Err(Error::new(format!("the default of {name} has a brace")).hint("a default is plain text"));
        }
        let found = look_up(name, default, variables)?;
        *room = room.checked_sub(found.len()).ok_or_else(|| {
            let fault = format!("the values from the environment come to more than {}", Size(MAX_BYTES as u64));
            Error::new(fault).hint("put long values into the config itself")
        })?;
        value += &found;
        (rest, has_variable) = (after, true);
    }
    if has_variable { Ok(value + rest) } else { Err(Error::new("this text names no variable").hint(EXAMPLE)) }
}

fn look_up(name: &str, default: Option<&str>, variables: Variables) -> Result<String, Error> {
    match (variables(name).filter(|value| !value.is_empty() || default.is_none()), default) {
        (Some(value), _) => value.into_string().map_err(|_| {
            Error::new(format!("the environment variable {name} is not valid UTF-8")).hint("set it to another value")
        }),
        (None, Some(default)) => Ok(default.to_owned()),
        (None, None) => Err(Error::new(format!("the environment variable {name} is not set"))
            .hint(format!("set it for every program that reads this config, or give a default: ${{{name}:-value}}"))),
    }
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn skip_blanks(text: &str, mut at: usize) -> usize {
    while text[at..].starts_with(char::is_whitespace) || ["//", "/*"].iter().any(|it| text[at..].starts_with(it)) {
        at = token_end(text, at);
    }
    at
}

/// Unlike the tokens that errors are located by, these must agree with the parser on every comment and text.
/// One that is never closed takes the rest.
fn token_end(text: &str, start: usize) -> usize {
    let rest = &text[start..];
    let after = |from: usize, end: &str| rest[from..].find(end).map(|found| from + found + end.len());
    let word = rest.find(|letter| !is_in_name(letter)).unwrap_or(rest.len());
    let length = match rest.as_bytes() {
        [b'/', b'/', ..] => after(2, "\n"),
        [b'/', b'*', ..] => comment_length(rest),
        [b'"', ..] => quoted_length(rest, b'"'),
        [b'\'', ..] => quoted_length(rest, b'\''),
        _ if ["r", "br"].contains(&&rest[..word]) => {
            let hashes = rest[word..].bytes().take_while(|&byte| byte == b'#').count();
            let is_raw = rest[word + hashes..].starts_with('"');
            if is_raw { after(word + hashes + 1, &format!("\"{}", "#".repeat(hashes))) } else { Some(word) }
        }
        _ => Some(word.max(rest.ceil_char_boundary(1))),
    };
    start + length.unwrap_or(rest.len())
}

fn quoted_length(text: &str, quote: u8) -> Option<usize> {
    let mut at = 1;
    loop {
        match *text.as_bytes().get(at)? {
            b'\\' => at += 2,
            byte if byte == quote => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// Such comments nest.
fn comment_length(text: &str) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match text.as_bytes().get(at..at + 2)? {
            b"/*" => (at, depth) = (at + 2, depth + 1),
            b"*/" => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    Some(at)
}
