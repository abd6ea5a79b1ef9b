//! The `{field:option,option}` syntax that line templates and path templates share.

use std::str::FromStr;

use crate::field::{FIELD_NAMES, Field};
use crate::setting::{SettingError, format_as, named_variants, refusal, serde_as_text};

const MAX_TEMPLATE_BYTES: usize = 4096;
const MAX_TEMPLATE_FIELDS: usize = 64;

/// A custom line, such as `{time} {host} {msg}`.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    source: String,
    pub(crate) pieces: Vec<Piece>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Piece {
    Text(String),
    Value(Placeholder),
}

/// What stands between one pair of braces.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Placeholder {
    pub field: Field,
    pub time_form: TimeForm,
    pub time_zone: ShownZone,
    /// Applied from left to right.
    pub edits: Vec<Edit>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TimeForm {
    /// With the fraction digits that the sender wrote.
    Rfc3339,
    Rfc3164,
    Unix,
    Subseconds,
    Mysql,
    Pgsql,
    /// These bytes of `2026-03-04T09:15:02.123456+01:00`.
    Slice(usize, usize),
}

impl TimeForm {
    pub const DATE: Self = Self::Slice(0, 10);
    pub const YEAR: Self = Self::Slice(0, 4);
    pub const MONTH: Self = Self::Slice(5, 7);
    pub const DAY: Self = Self::Slice(8, 10);
    pub const HOUR: Self = Self::Slice(11, 13);
    pub const MINUTE: Self = Self::Slice(14, 16);
    pub const SECOND: Self = Self::Slice(17, 19);
}

const TIME_FORMS: [(&str, TimeForm); 15] = [
    ("date", TimeForm::DATE),
    ("year", TimeForm::YEAR),
    ("month", TimeForm::MONTH),
    ("day", TimeForm::DAY),
    ("hour", TimeForm::HOUR),
    ("minute", TimeForm::MINUTE),
    ("second", TimeForm::SECOND),
    ("rfc3339", TimeForm::Rfc3339),
    ("micros", TimeForm::Slice(0, 32)),
    ("rfc3164", TimeForm::Rfc3164),
    ("unix", TimeForm::Unix),
    ("subseconds", TimeForm::Subseconds),
    ("offset", TimeForm::Slice(26, 32)),
    ("mysql", TimeForm::Mysql),
    ("pgsql", TimeForm::Pgsql),
];
/// So many of [`TIME_FORMS`] also stand alone, as in `{year}`, for the time of receipt.
const STANDALONE_TIME_FORMS: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ShownZone {
    /// The sender's for `time`, and this machine's for `received`.
    Own,
    Local,
    Utc,
}

named_variants! {
    EDITS,
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(crate) enum Edit {
        /// Bytes `first..=last`, counted from 1.
        Bytes { first: usize, last: usize },
        /// The nth part between separators, counted from 1.
        Part { number: usize, separator: u8 },
        Upper = "upper",
        Lower = "lower",
        Json = "json",
        Csv = "csv",
        Nil = "nil",
        SpaceIfMissing = "sp_if_no_1st_sp",
        DropLastLf = "drop_last_lf",
        EscapeTab = "escape_tab",
        SpaceControls = "space_cc",
        DropControls = "drop_cc",
        CompressSpace = "compress_space",
        SecpathReplace = "secpath_replace",
        SecpathDrop = "secpath_drop",
    }
}

fn named<T: Clone>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.clone())
}

fn names<T>(table: &[(&str, T)]) -> String {
    table.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

impl Placeholder {
    pub fn is_time(&self) -> bool {
        matches!(self.field, Field::Time | Field::Received)
    }

    fn parse(text: &str) -> Result<Self, SettingError> {
        // A structured-data id may hold a colon.
        let name_end = text.find(']').unwrap_or(0);
        let (name, options) = text.split_at(text[name_end..].find(':').map_or(text.len(), |at| name_end + at));
        let mut placeholder = Self::named(name.trim())?;
        for option in options.trim_start_matches(':').split(',').map(str::trim).filter(|option| !option.is_empty()) {
            placeholder.add_option(&option.replace('-', "_"))?;
        }
        Ok(placeholder)
    }

    fn named(name: &str) -> Result<Self, SettingError> {
        let standalone = &TIME_FORMS[..STANDALONE_TIME_FORMS];
        let (field, time_form) = if let Some(form) = named(standalone, name) {
            (Field::Received, form)
        } else if let Some(path) = name.strip_prefix('.') {
            (Field::Named(path.parse()?), TimeForm::Rfc3339)
        } else if let Some(inside) = name.strip_prefix("sd[").and_then(|rest| rest.strip_suffix(']')) {
            let (id, param) = inside.split_once(' ').ok_or_else(|| refusal!("write {{sd[id param]}}, with a space"))?;
            (Field::Sd(id.to_owned(), param.to_owned()), TimeForm::Rfc3339)
        } else {
            let field = named(FIELD_NAMES, name).ok_or_else(|| {
                let (fields, dates) = (names(FIELD_NAMES), names(standalone));
                refusal!(
                    "unknown field {name:?}; write {{{{ for a brace, or use one of {fields}, sd[id param], {dates}, \
                     or {{.{name}}} for a named field"
                )
            })?;
            (field, TimeForm::Rfc3339)
        };
        Ok(Self { field, time_form, time_zone: ShownZone::Own, edits: Vec::new() })
    }

    fn add_option(&mut self, option: &str) -> Result<(), SettingError> {
        let form = named(&TIME_FORMS, option);
        let zone = named(&[("local", ShownZone::Local), ("utc", ShownZone::Utc)], option);
        if form.is_none() && zone.is_none() {
            self.edits.push(parse_edit(option)?);
        } else if self.is_time() {
            self.time_form = form.unwrap_or(self.time_form);
            self.time_zone = zone.unwrap_or(self.time_zone);
        } else {
            return Err(refusal!("option {option:?} applies only to time and received"));
        }
        Ok(())
    }
}

fn parse_edit(option: &str) -> Result<Edit, SettingError> {
    let position = |text: &str, absent: usize| match text.parse() {
        Ok(position @ 1..) => Ok(position),
        _ if text.is_empty() => Ok(absent),
        _ => Err(refusal!("in option {option:?}, {text:?} is not a position; they count from 1")),
    };
    if let Some((first, last)) = option.split_once("..") {
        let (first, last) = (position(first, 1)?, position(last, usize::MAX)?);
        return Ok(Edit::Bytes { first: first.min(last), last: last.max(first) });
    }
    if let Some(part) = option.strip_prefix("part=") {
        let (number, code) = part.split_once('/').unwrap_or((part, "32"));
        let separator = code.parse().map_err(|_| refusal!("in option {option:?}, {code:?} is not a byte's code"))?;
        return Ok(Edit::Part { number: position(number, 1)?, separator });
    }
    named(EDITS, option).ok_or_else(|| {
        let (edits, forms) = (names(EDITS), names(&TIME_FORMS));
        refusal!("unknown option {option:?}; use FIRST..LAST, part=N/CODE, {edits}; or for a time local, utc, {forms}")
    })
}

/// Splits a template into text and placeholders. Two pieces of text are never neighbours.
pub(crate) fn parse_pieces(source: &str) -> Result<Vec<Piece>, SettingError> {
    if source.len() > MAX_TEMPLATE_BYTES {
        return Err(refusal!("a template of {} bytes is past the limit of {MAX_TEMPLATE_BYTES}", source.len()));
    }
    let pieces = split(source).map_err(|why| refusal!("in template {source:?}: {why}"))?;
    if pieces.iter().filter(|piece| matches!(piece, Piece::Value(_))).count() > MAX_TEMPLATE_FIELDS {
        return Err(refusal!("a template may have at most {MAX_TEMPLATE_FIELDS} fields"));
    }
    Ok(pieces)
}

fn split(mut rest: &str) -> Result<Vec<Piece>, SettingError> {
    let mut pieces = Vec::new();
    while let Some(first) = rest.chars().next() {
        let doubled = rest.starts_with("{{") || rest.starts_with("}}");
        if first == '{' && !doubled {
            let (inside, after) =
                rest[1..].split_once('}').ok_or_else(|| refusal!("a {{ is never closed; write {{{{ for a brace"))?;
            pieces.push(Piece::Value(Placeholder::parse(inside)?));
            rest = after;
            continue;
        }
        match pieces.last_mut() {
            Some(Piece::Text(text)) => text.push(first),
            _ => pieces.push(Piece::Text(first.into())),
        }
        rest = &rest[first.len_utf8() + usize::from(doubled)..];
    }
    Ok(pieces)
}

impl Template {
    /// The template that rsyslog has built in under this name, in any letter case.
    pub fn rsyslog_builtin(name: &str) -> Option<Self> {
        let (time, tag) = match name.to_ascii_lowercase().strip_prefix("rsyslog_")? {
            "fileformat" => ("{time}", "{tag}"),
            "traditionalfileformat" | "sysklogdfileformat" => ("{time:rfc3164}", "{tag}"),
            "forwardformat" => ("<{pri}>{time}", "{tag:..32}"),
            "traditionalforwardformat" => ("<{pri}>{time:rfc3164}", "{tag:..32}"),
            "syslogprotocol23format" => {
                let header = "<{pri}>1 {time} {host} {program:nil} {pid:nil} {msgid:nil} {sd:nil}";
                return format!("{header} {{spaced_msg:escape_tab}}").parse().ok();
            }
            _ => return None,
        };
        // Unlike a custom template, these write the space before an empty text too; `nil` brings that about.
        format!("{time} {{host}} {tag}{{spaced_msg:nil,sp_if_no_1st_sp}}{{spaced_msg:escape_tab}}").parse().ok()
    }
}

impl FromStr for Template {
    type Err = SettingError;

    /// One final newline is ignored, since the destination ends each line.
    fn from_str(source: &str) -> Result<Self, SettingError> {
        let pieces = parse_pieces(source.strip_suffix('\n').unwrap_or(source))?;
        Ok(Self { source: source.to_owned(), pieces })
    }
}

format_as!(Template: Display => |template| template.source);
serde_as_text!(Template, "a template in quotes, such as \"{time} {host} {msg}\"");
