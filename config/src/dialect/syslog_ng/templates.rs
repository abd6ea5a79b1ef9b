//! Templates, as ringlogd's own. What those cannot say is worked out into a variable first.

use std::path::PathBuf;

use ringlog_plan::zone_directories;
use ringlog_syslog::{Action, Expression, Field, FieldPath, Function, Template};

use super::macros::{self, PIPE, SOURCE, TAGS};
use super::options::{Named, Options, is_on, read};
use super::tokens::{Token, keyword};
use super::{Compiler, always, fixed};
use crate::error::{Origin, Result};
use crate::machine::{Machine, ThisMachine};

const MAX_ZONE_FILE_BYTES: u64 = 1 << 20;
/// The first name in a chain such as `source@host` or `host/relay`.
const FIRST_HOST: &str = "regex='^(?:[^@]*@)?([^/]*)',group=1";

/// The options that bear on a template.
#[derive(Clone)]
pub(super) struct Style {
    /// A template's option with its comma, or nothing for each message's own zone.
    pub zone: String,
    pub fraction_digits: u8,
    /// The macro that `$STAMP` stands for.
    pub stamp: &'static str,
    pub escapes: bool,
}

enum Piece {
    Text(String),
    /// With the options that it needs.
    Field(Field, Vec<String>),
    Template(String),
    Value(Expression),
}

pub(super) fn literal(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

impl<'a> Compiler<'a> {
    /// syslog-ng has one zone for the lines that it sends, and another for file names and rules.
    pub fn style(&self, options: Option<&Options<'a>>, is_for_lines: bool) -> Result<Style> {
        let option = |names| options.unwrap_or(self.globals).or(self.globals, names);
        let (send_zone, local_zone) = (option("time-zone send-time-zone"), option("local-time-zone"));
        let stamp = option("ts-format").map(|format| match keyword(format.text()?).as_str() {
            "bsd" | "rfc3164" => Ok("DATE"),
            "iso" | "rfc3339" => Ok("ISODATE"),
            "full" => Ok("FULLDATE"),
            "unix" | "utc" => Ok("UNIXTIME"),
            _ => Err(format.refuse("bsd, iso, full or unix")),
        });
        Ok(Style {
            zone: if is_for_lines { send_zone } else { local_zone }.map_or(Ok(String::new()), |it| self.zone(it))?,
            fraction_digits: read(option("frac-digits"), Named::number::<u8>)?.unwrap_or(0).min(6),
            stamp: stamp.transpose()?.unwrap_or("DATE"),
            escapes: false,
        })
    }

    /// A zone's file ends with its present rule, which serves for all the times that a log will have.
    fn zone(&self, option: &Named) -> Result<String> {
        let name = option.text()?;
        let rule = match name.split_at_checked(1) {
            _ if ["UTC", "GMT", "Etc/UTC", "+00:00"].contains(&name) => return Ok("utc,".to_owned()),
            Some((sign @ ("+" | "-"), offset)) => Some(format!("ZONE{}{offset}", if sign == "+" { '-' } else { '+' })),
            _ => {
                let read = |dir: &PathBuf| self.translation.opener.bytes(&dir.join(name), MAX_ZONE_FILE_BYTES).ok();
                let bytes = zone_directories().iter().find_map(read).unwrap_or_default();
                bytes
                    .starts_with(b"TZif")
                    .then(|| String::from_utf8_lossy(&bytes).lines().last().map(str::to_owned))
                    .flatten()
            }
        };
        let made = rule.map(|rule| format!("zone={},", Template::quoted(&rule)));
        let made = made.filter(|made| format!("{{time:{made}}}").parse::<Template>().is_ok());
        made.ok_or_else(|| option.refuse("a zone that this machine has, such as \"Europe/Paris\", or \"+01:00\""))
    }

    /// A template's text, given that or its name.
    pub fn template_with_style(&mut self, token: &Token, style: Style) -> Result<(String, Style)> {
        let Some(body) = self.script.find("template", &token.text) else { return Ok((token.text.clone(), style)) };
        let Some(inside) = body.braces() else { return Ok((body.text.clone(), style)) };
        let mut options = Options::empty("template".to_owned(), &body.origin);
        options.add(inside)?;
        let text = options.get("template").and_then(|option| option.values.first());
        let text = text.ok_or_else(|| body.origin.refuse("this template has no text", "add `template(\"...\");`"))?;
        let escapes = is_on(options.get("template-escape"), style.escapes)?;
        options.finish("", self.translation).map(|()| (text.text.clone(), Style { escapes, ..style }))
    }

    /// The text of one of ringlogd's templates.
    pub fn template(&mut self, text: &str, style: &Style, origin: &Origin) -> Result<String> {
        let pieces = self.pieces(text, style, origin)?;
        Ok(pieces.into_iter().map(|piece| self.spelled(piece)).collect())
    }

    pub fn expression(&mut self, text: &str, style: &Style, origin: &Origin) -> Result<Expression> {
        Ok(match <[Piece; 1]>::try_from(self.pieces(text, style, origin)?) {
            Ok([Piece::Text(text)]) => Expression::Text(text),
            Ok([Piece::Field(field, options)]) if options.is_empty() => Expression::Field(field),
            Ok([Piece::Value(value)]) => value,
            Err(none) if none.is_empty() => Expression::Text(String::new()),
            other => {
                let pieces = other.map_or_else(|pieces| pieces, Vec::from);
                let text: String = pieces.into_iter().map(|piece| self.spelled(piece)).collect();
                Expression::Template(exactly(&text).map_err(|error| origin.blame(error))?)
            }
        })
    }

    pub fn variable(&mut self) -> FieldPath {
        self.variables += 1;
        fixed(&format!("$v{}", self.variables))
    }

    /// Returns the variable that will have the value.
    pub fn assign(&mut self, value: Expression) -> FieldPath {
        let variable = self.variable();
        self.before.push(always(Action::Assign(variable.clone(), value)));
        variable
    }

    fn spelled(&mut self, piece: Piece) -> String {
        match piece {
            Piece::Text(text) => literal(&text),
            Piece::Field(field, options) if options.is_empty() => format!("{{{}}}", field.placeholder()),
            Piece::Field(field, options) => format!("{{{}:{}}}", field.placeholder(), options.join(",")),
            Piece::Template(template) => template,
            Piece::Value(value) => format!("{{{}}}", Field::Named(self.assign(value)).placeholder()),
        }
    }

    fn pieces(&mut self, mut rest: &str, style: &Style, origin: &Origin) -> Result<Vec<Piece>> {
        self.work.spend(1 + rest.len() / 8, origin)?;
        let (mut pieces, mut text) = (Vec::new(), String::new());
        let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        while let Some(letter) = rest.chars().next() {
            rest = &rest[letter.len_utf8()..];
            let piece = match (letter, rest.chars().next()) {
                ('$', Some('{')) => {
                    let unclosed = || origin.refuse("a `${` in this template is never closed", "add the `}`");
                    let inside;
                    (inside, rest) = rest[1..].split_once('}').ok_or_else(unclosed)?;
                    let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, it)| (name, Some(it)));
                    self.macro_named(name, default, style, origin)?
                }
                ('$', Some('(')) => Piece::Value(self.descend(origin, |it| it.function(&mut rest, style, origin))?),
                ('$', Some(next)) if is_in_name(next) || next == '*' => {
                    let name;
                    (name, rest) = rest.split_at(rest.find(|it| !is_in_name(it)).unwrap_or(rest.len()).max(1));
                    self.macro_named(name, None, style, origin)?
                }
                ('$', Some('$')) | ('\\', Some(_)) if letter == '$' || self.script.version < (3, 5) => {
                    let mut letters = rest.chars();
                    text.extend(letters.next());
                    rest = letters.as_str();
                    continue;
                }
                _ => {
                    text.push(letter);
                    continue;
                }
            };
            pieces.extend((!text.is_empty()).then(|| Piece::Text(std::mem::take(&mut text))));
            pieces.push(piece);
        }
        pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
        Ok(pieces)
    }

    fn macro_named(&mut self, name: &str, default: Option<&str>, style: &Style, origin: &Origin) -> Result<Piece> {
        self.needs_source |= ["SOURCE", "TAGS", "FILE_NAME"].contains(&name);
        let mut options = Vec::new();
        match name {
            _ if let Some(template) = macros::worked_out(name, style) => return Ok(Piece::Template(template)),
            "TAGS" => return Ok(Piece::Template(format!("{{.{TAGS}}}.source.{{.{SOURCE}}}"))),
            "FILE_NAME" if default.is_none() => return Ok(Piece::Template(format!("{{file}}{{.{PIPE}}}"))),
            "TAG" => {
                let (apply, number) = (Expression::Apply, Expression::Number);
                let hex =
                    apply(Function::Hex, vec![apply(Function::Add, vec![Expression::Field(Field::Pri), number(256)])]);
                return Ok(Piece::Value(apply(Function::Substring, vec![hex, number(1), number(2)])));
            }
            "LOGHOST" => {
                let whole = ThisMachine::default().hostname();
                let is_whole = is_on(self.globals.get("use-fqdn"), false)?;
                return Ok(Piece::Text(whole.split(|it| it == '.' && !is_whole).take(1).collect()));
            }
            "HOST" if is_on(self.globals.get("chain-hostnames long-hostnames"), false)? => {
                options.push(FIRST_HOST.into())
            }
            _ => {}
        }
        options.extend(default.map(|text| format!("default={}", Template::quoted(text))));
        options.extend(style.escapes.then(|| "backslash".to_owned()));
        Ok(Piece::Field(macros::named(name).map_err(|error| origin.blame(error))?, options))
    }
}

/// A template ignores one final newline, so one that is meant has to be doubled.
pub(super) fn exactly(text: &str) -> Result<Template> {
    Ok(if text.ends_with('\n') { format!("{text}\n").parse()? } else { text.parse()? })
}
