//! The `{field:option,option}` syntax that line templates and path templates share.

use std::str::FromStr;

use super::placeholder::Placeholder;
use crate::field::Field;
use crate::setting::{SettingError, format_as, refusal, serde_as_text};

const MAX_TEMPLATE_BYTES: usize = 64 << 10;
const MAX_TEMPLATE_FIELDS: usize = 512;

/// A custom line, such as `{time} {host} {msg}`.
#[derive(Clone, Debug)]
pub struct Template {
    source: String,
    pub(crate) pieces: Vec<Piece>,
}

#[derive(Clone, Debug)]
pub(crate) enum Piece {
    Text(String),
    Value(Placeholder),
}

/// Splits a template into text and placeholders. Two pieces of text are never neighbours.
pub(crate) fn parse_pieces(source: &str) -> Result<Vec<Piece>, SettingError> {
    if source.len() > MAX_TEMPLATE_BYTES {
        return Err(refusal!("a template of {} bytes is past the limit of {MAX_TEMPLATE_BYTES}", source.len()));
    }
    let pieces = split(source).map_err(|why| refusal!("in template {source:?}: {why}"))?;
    if fields_in(&pieces).count() > MAX_TEMPLATE_FIELDS {
        return Err(refusal!("a template may have at most {MAX_TEMPLATE_FIELDS} fields"));
    }
    Ok(pieces)
}

fn split(mut rest: &str) -> Result<Vec<Piece>, SettingError> {
    let mut pieces = Vec::new();
    while let Some(first) = rest.chars().next() {
        let doubled = rest.starts_with("{{") || rest.starts_with("}}");
        if first == '{' && !doubled {
            let placeholder;
            (placeholder, rest) = Placeholder::read(&rest[1..])?;
            pieces.push(Piece::Value(placeholder));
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

pub(super) fn fields_in(pieces: &[Piece]) -> impl Iterator<Item = &Field> {
    pieces
        .iter()
        .filter_map(|piece| if let Piece::Value(placeholder) = piece { Some(&placeholder.field) } else { None })
}

impl Template {
    pub fn has_field(&self, field: &Field) -> bool {
        fields_in(&self.pieces).any(|own| own == field)
    }

    /// Whether its text can differ between two records of one instant.
    pub fn depends_on_sender(&self) -> bool {
        fields_in(&self.pieces).any(|field| *field != Field::Received)
    }

    /// `text` in single quotes, as an option takes it.
    pub fn quoted(text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// The template that rsyslog has built in under this name, in any letter case.
    pub fn rsyslog_builtin(name: &str) -> Option<Self> {
        let (time, tag) = match name.to_ascii_lowercase().strip_prefix("rsyslog_")? {
            "fileformat" => ("{time}", "{tag}"),
            "traditionalfileformat" => ("{time:rfc3164}", "{tag}"),
            "sysklogdfileformat" => {
                return "{time:rfc3164} {host} {tag}{spaced_msg:sp_if_no_1st_sp}{spaced_msg:escape_tab}".parse().ok();
            }
            "forwardformat" => ("<{pri}>{time}", "{tag:..32}"),
            "traditionalforwardformat" => ("<{pri}>{time:rfc3164}", "{tag:..32}"),
            "syslogprotocol23format" => {
                let header = "<{pri}>1 {time} {host} {app_name} {pid:nil} {msgid:nil} {sd:nil}";
                return format!("{header} {{spaced_msg:escape_tab}}").parse().ok();
            }
            _ => return None,
        };
        // Unlike a custom template, these write the space before an empty text too; `nil` brings that about.
        format!("{time} {{host}} {tag}{{spaced_msg:nil,sp_if_no_1st_sp}}{{spaced_msg:escape_tab}}").parse().ok()
    }
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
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
