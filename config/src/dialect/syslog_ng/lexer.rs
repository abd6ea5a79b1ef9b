//! Reads a config's text into tokens, with includes, blocks and names in backticks replaced by what they stand for.

use std::collections::HashMap;
use std::sync::Arc;

use super::options::Options;
use super::pragmas::Pragmas;
use super::tokens::{Kind, Token, keyword, spell};
use crate::config_file::ConfigFile;
use crate::dialect::{Includes, Translation};
use crate::error::{Origin, Result};
use crate::written::Size;

/// Of brackets, blocks and includes together.
const MAX_DEPTH: usize = 64;
/// Of all the text that blocks and backticks stand for.
const MAX_EXPANDED_BYTES: usize = 16 << 20;
const CONTEXTS: [&str; 5] = ["source", "destination", "filter", "parser", "rewrite"];

pub(super) fn read(source: &ConfigFile, translation: &mut Translation) -> Result<(Vec<Token>, Pragmas)> {
    let (includes, pragmas) = (Includes::below(source, &translation.opener), Pragmas::new(&source.path));
    let (blocks, arguments) = Default::default();
    let mut lexer = Lexer { translation, includes, pragmas, blocks, arguments, depth: 0, expanded: 0 };
    let tokens = lexer.file(source.clone(), "root")?;
    Ok((tokens, lexer.pragmas))
}

/// Reads a filter that stands in a template.
pub(super) fn read_text(text: &str, origin: &Origin, translation: &mut Translation) -> Result<Vec<Token>> {
    let (includes, pragmas) = (Includes::below(&origin.file, &translation.opener), Pragmas::new(&origin.file.path));
    let (blocks, arguments) = Default::default();
    Lexer { translation, includes, pragmas, blocks, arguments, depth: 0, expanded: 0 }.plain(text, origin)
}

pub(super) struct Lexer<'a> {
    pub translation: &'a mut Translation,
    pub includes: Includes,
    pub pragmas: Pragmas,
    /// By context and name: the defaults of its arguments, and its body with the braces.
    blocks: HashMap<(String, String), (HashMap<String, String>, Origin)>,
    /// Those of the block that is being read.
    arguments: HashMap<String, String>,
    depth: usize,
    expanded: usize,
}

/// What is left to read.
struct Cursor<'t> {
    rest: &'t str,
    /// It ends where `rest` does, unless the text is in no file and all of it is blamed on this place.
    place: Origin,
    is_in_file: bool,
    /// Backticks, pragmas and blocks count.
    expands: bool,
}

impl Cursor<'_> {
    /// The first line of what was read since `start` was the rest.
    fn since(&self, start: &str) -> Origin {
        let (at, read) = (self.place.span.end.wrapping_sub(start.len()), &start[..start.len() - self.rest.len()]);
        let span = || at..at + read.split('\n').next().unwrap_or_default().len();
        Origin { file: self.place.file.clone(), span: if self.is_in_file { span() } else { self.place.span.clone() } }
    }

    fn take(&mut self, length: usize) -> &str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    fn take_line(&mut self) -> &str {
        self.take(self.rest.find('\n').unwrap_or(self.rest.len()))
    }
}

impl Lexer<'_> {
    pub fn file(&mut self, source: ConfigFile, context: &str) -> Result<Vec<Token>> {
        self.translation.files.insert(source.path.clone());
        self.part_of_file(&Origin { span: 0..source.text.len(), file: Arc::new(source) }, context)
    }

    fn part_of_file(&mut self, place: &Origin, context: &str) -> Result<Vec<Token>> {
        let rest = &place.file.text[place.span.clone()];
        self.list(&mut Cursor { rest, place: place.clone(), is_in_file: true, expands: true }, None, context)
    }

    fn plain(&mut self, rest: &str, origin: &Origin) -> Result<Vec<Token>> {
        self.list(&mut Cursor { rest, place: origin.clone(), is_in_file: false, expands: false }, None, "")
    }

    /// `context` is the kind of block that can be used here.
    fn list(&mut self, text: &mut Cursor, opening: Option<(&Origin, char)>, context: &str) -> Result<Vec<Token>> {
        self.depth += 1;
        let (mut tokens, mut statement) = (Vec::<Token>::new(), 0);
        loop {
            text.rest = text.rest.trim_start_matches(|letter: char| letter.is_whitespace() || letter == ',');
            let start = text.rest;
            let Some(first) = start.chars().next() else { break };
            if self.depth > MAX_DEPTH {
                let fault = format!("brackets, blocks and includes nest more than {MAX_DEPTH} deep");
                return Err(text.since(start).refuse(fault, "look for a block that uses itself"));
            }
            match first {
                '#' => _ = text.take_line(),
                '\\' if start.starts_with("\\\n") => _ = text.take(2),
                '@' if text.expands => {
                    let line = text.take_line().to_owned();
                    tokens.extend(self.pragma(&line, &text.since(start), context)?);
                    statement = tokens.len();
                }
                ')' | '}' => {
                    text.take(1);
                    if opening.is_some_and(|(_, closing)| closing == first) {
                        self.depth -= 1;
                        return Ok(tokens);
                    }
                    let hint = opening.map_or("remove it".into(), |(at, it)| format!("first close {at} with `{it}`"));
                    return Err(text.since(start).refuse(format!("unexpected `{first}`"), hint));
                }
                '{' if text.expands && tokens.get(statement).is_some_and(|first| first.keyword() == "block") => {
                    self.define_block(&tokens.split_off(statement), text)?;
                }
                '(' | '{' => {
                    tokens.push(self.brackets(text, tokens.get(statement))?);
                    if text.expands && tokens.get(statement).is_some_and(|first| first.keyword() != "block") {
                        self.expand_block(&mut tokens, context)?;
                    }
                }
                // Before 3.2, this was a statement.
                ';' if let [word, path] = &tokens[statement..]
                    && word.keyword() == "include"
                    && text.expands =>
                {
                    let included = self.include(&path.text, &path.origin, context)?;
                    tokens.splice(statement.., included);
                    statement = tokens.len();
                }
                ';' | '.' if first == ';' || start.starts_with("..") => {
                    let mark = text.take(start.bytes().take_while(|byte| *byte == b'.').count().max(1)).to_owned();
                    tokens.push(Token { kind: Kind::Mark, text: mark, origin: text.since(start) });
                    statement = if first == ';' { tokens.len() } else { statement };
                }
                '"' | '\'' => tokens.push(self.quoted(text, first)?),
                _ => tokens.extend(self.word(text)?),
            }
        }
        self.depth -= 1;
        match opening {
            Some((origin, closing)) => Err(origin.refuse("this is never closed", format!("add the `{closing}`"))),
            None => Ok(tokens),
        }
    }

    fn brackets(&mut self, text: &mut Cursor, keyword: Option<&Token>) -> Result<Token> {
        let start = text.rest;
        let opening = text.take(1).to_owned();
        let (origin, keyword) = (text.since(start), keyword.map(Token::keyword).unwrap_or_default());
        let kind = if opening == "(" {
            Kind::Parens(self.list(text, Some((&origin, ')')), "")?)
        } else {
            let context = if CONTEXTS.contains(&keyword.as_str()) { &keyword } else { "log" };
            Kind::Braces(self.list(text, Some((&origin, '}')), context)?)
        };
        Ok(Token { kind, text: opening, origin })
    }

    fn word(&mut self, text: &mut Cursor) -> Result<Vec<Token>> {
        let start = text.rest;
        let is_end = |(at, letter): &(usize, char)| {
            letter.is_whitespace() || "#'\"(){};,\\".contains(*letter) || start[*at..].starts_with("..")
        };
        let word = text.take(start.char_indices().skip(1).find(is_end).map_or(start.len(), |(at, _)| at)).to_owned();
        let origin = text.since(start);
        if text.expands && word.contains('`') {
            let replaced = self.substitute(&word, &origin, false)?;
            return self.plain(&replaced, &origin);
        }
        Ok(vec![Token { kind: Kind::Word, text: word, origin }])
    }

    fn quoted(&mut self, text: &mut Cursor, quote: char) -> Result<Token> {
        let (start, mut value) = (text.rest, Vec::new());
        text.take(1);
        loop {
            let Some(length) = text.rest.find([quote, '\\']) else {
                return Err(text.since(start).refuse("this text never ends", format!("add the closing {quote}")));
            };
            value.extend(text.take(length).bytes());
            if text.take(1) != "\\" {
                break;
            }
            let length = if quote == '"' {
                unescape(text.rest.as_bytes(), &mut value)
            } else {
                value.push(b'\\');
                0
            };
            text.take(length);
        }
        let origin = text.since(start);
        let value = String::from_utf8(value)
            .map_err(|_| origin.refuse("the escapes in this text are not UTF-8", "in a regex, double the backslash"))?;
        let value = if text.expands { self.substitute(&value, &origin, true)? } else { value };
        Ok(Token { kind: Kind::Quoted, text: value, origin })
    }

    /// The words of a pragma's line, after its name.
    pub fn words(&mut self, rest: &str, origin: &Origin) -> Result<Vec<Token>> {
        let rest = &rest.replace('@', "\\@");
        self.list(&mut Cursor { rest, place: origin.clone(), is_in_file: false, expands: true }, None, "")
    }

    fn substitute(&mut self, text: &str, origin: &Origin, is_quoted: bool) -> Result<String> {
        if !text.matches('`').count().is_multiple_of(2) {
            return Err(origin.refuse("a backtick here is never closed", "write two for a plain one"));
        }
        let mut whole = String::new();
        for (index, part) in text.split('`').enumerate() {
            if index % 2 == 0 || part.is_empty() {
                whole += if index % 2 == 0 { part } else { "`" };
                continue;
            }
            let known = self.arguments.get(&keyword(part)).or(self.pragmas.defines.get(&keyword(part)));
            let value = known.cloned().or_else(|| std::env::var(part).ok()).unwrap_or_else(|| {
                self.translation.note(origin, format!("`{part}` is not defined, and so stands for nothing"));
                String::new()
            });
            self.count(value.len(), origin)?;
            whole += &match is_quoted && value.starts_with(['"', '\'']) {
                true if let [only] = &self.plain(&value, origin)?[..] => only.text.clone(),
                _ => value,
            };
        }
        Ok(whole)
    }

    fn count(&mut self, bytes: usize, origin: &Origin) -> Result<()> {
        self.expanded += bytes + 1;
        if self.expanded > MAX_EXPANDED_BYTES {
            let fault = format!("blocks and backticks stand for more than {}", Size(MAX_EXPANDED_BYTES as u64));
            return Err(origin.refuse(fault, "look for one that uses another many times"));
        }
        Ok(())
    }

    fn define_block(&mut self, heading: &[Token], text: &mut Cursor) -> Result<()> {
        let [_, context, name, Token { kind: Kind::Parens(arguments), .. }] = heading else {
            return Err(heading[0].unexpected("write `block source NAME(argument(default)) { ... };`"));
        };
        let arguments = Vec::from_iter(arguments.iter().filter(|token| !token.is_mark("...")).cloned());
        let defaults =
            Options::of(name, &arguments)?.named.iter().map(|it| (it.name.clone(), spell(it.values))).collect();
        let before = text.rest.len();
        text.expands = false;
        self.brackets(text, None)?;
        text.expands = true;
        let span = text.place.span.end - before + 1..text.place.span.end - text.rest.len() - 1;
        if !text.is_in_file {
            return Err(heading[0].unexpected("define a block on a line of its own"));
        }
        self.blocks.insert((context.keyword(), name.keyword()), (defaults, Origin { span, ..text.place.clone() }));
        Ok(())
    }

    /// Replaces the last two tokens if they call a block.
    fn expand_block(&mut self, tokens: &mut Vec<Token>, context: &str) -> Result<()> {
        let [.., name, Token { kind: Kind::Parens(given), .. }] = &tokens[..] else { return Ok(()) };
        let Some((mut arguments, body)) = self.blocks.get(&(context.to_owned(), name.keyword())).cloned() else {
            return Ok(());
        };
        let (call, mut others) = (Options::of(name, given)?, String::new());
        call.no_values()?;
        for option in &call.named {
            if arguments.insert(option.name.clone(), spell(option.values)).is_none() {
                others += &format!("{}({}) ", option.name, spell(option.values));
            }
        }
        arguments.insert(keyword("__VARARGS__"), others);
        self.count(body.span.len(), &name.origin)?;
        let outer = std::mem::replace(&mut self.arguments, arguments);
        let body = self.part_of_file(&body, context)?;
        self.arguments = outer;
        tokens.splice(tokens.len() - 2.., body);
        Ok(())
    }
}

/// `text` follows a backslash. Returns how many of its bytes the escape takes.
fn unescape(text: &[u8], out: &mut Vec<u8>) -> usize {
    let (radix, most) = match text {
        [b'\n', ..] => return 1,
        [b'x', ..] => (16, 2),
        [b'o', ..] => (8, 3),
        _ => (10, 0),
    };
    let digits = Vec::from_iter(text.iter().skip(1).take(most).map_while(|byte| char::from(*byte).to_digit(radix)));
    let Some(first) = text.first().filter(|first| first.is_ascii()) else { return 0 };
    out.push(match b"anrtv".iter().position(|letter| letter == first) {
        Some(index) => b"\x07\n\r\t\x0b"[index],
        None if digits.is_empty() => *first,
        None => digits.iter().fold(0, |sum, digit| sum * radix + digit) as u8,
    });
    1 + digits.len()
}
