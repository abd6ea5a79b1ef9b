//! Turns a record into a line or a path.

mod edit;
mod fields;
mod filler;
mod json;
mod json_data;
mod line;
mod path;
mod path_shape;
mod placeholder;
mod template;
mod text;
mod time_form;

pub(crate) use filler::Filler;
use jiff::tz::TimeZone;
pub use path::{PathRenderer, PathTemplate};
use serde::{Deserialize, Serialize};
pub use template::Template;
pub(crate) use text::{AddressText, address, backslash_escaped, number};
pub use text::{json_escaped, terminal_safe};

use self::json::JsonWriter;
use self::template::Piece;
use self::text::Newlines;
use crate::bytes::Bytes;
use crate::record::Record;
use crate::scan;
use crate::time::{LocalZone, TimeWriter};

/// The form of an output's lines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    /// `Mar  4 09:15:02 host sshd[812]: text`
    Traditional,
    /// `2026-03-04T09:15:02.123456+01:00 host sshd[812]: text`
    Rfc3339,
    /// `<38>` and then the traditional line.
    Rfc3164,
    Rfc5424,
    /// The bytes as received, with control bytes escaped.
    Raw,
    Json,
    Template(Template),
}

/// Writes records in one format.
#[derive(Debug)]
pub struct Formatter {
    style: Style,
    times: TimeWriter,
    newlines: Newlines,
    /// The part of a line that is not simply copied from its message.
    start: Vec<u8>,
}

#[derive(Debug)]
enum Style {
    Traditional,
    Rfc3339,
    Rfc3164,
    Rfc5424,
    Raw,
    Verbatim,
    Json(Box<JsonWriter>),
    Template(Vec<Piece>, Box<Filler>),
}

impl Formatter {
    /// `zone` is this machine's. A record's own time keeps its sender's offset.
    pub fn new(format: &Format, zone: TimeZone) -> Self {
        let style = match format {
            Format::Traditional => Style::Traditional,
            Format::Rfc3339 => Style::Rfc3339,
            Format::Rfc3164 => Style::Rfc3164,
            Format::Rfc5424 => Style::Rfc5424,
            Format::Raw => Style::Raw,
            Format::Json => Style::Json(Box::new(JsonWriter::new(LocalZone::new(zone)))),
            Format::Template(template) => Style::Template(template.pieces.clone(), Box::new(Filler::new(zone))),
        };
        Self::of(style)
    }

    /// Writes [`Record::raw`] unchanged, control bytes and all.
    pub fn verbatim() -> Self {
        Self::of(Style::Verbatim)
    }

    fn of(style: Style) -> Self {
        Self { style, times: TimeWriter::default(), newlines: Newlines::Escaped, start: Vec::new() }
    }

    /// With `keep`, a newline in a message stays one. That is safe only where lengths mark off the messages.
    pub fn keeping_newlines(self, keep: bool) -> Self {
        Self { newlines: if keep { Newlines::Kept } else { Newlines::Escaped }, ..self }
    }

    /// Appends one line, without its final newline.
    #[inline]
    pub fn write(&mut self, record: &Record<'_>, out: &mut Vec<u8>) {
        if let rest @ [_, ..] = self.style.write_start(record, &mut self.times, self.newlines, out) {
            text::escaped(rest, self.newlines, out);
        }
    }

    /// Appends one line and its newline. What the message already has in the wanted form is copied only once.
    #[inline(always)]
    pub fn write_line(&mut self, record: &Record<'_>, out: &mut impl Bytes) {
        self.start.clear();
        let rest = self.style.write_start(record, &mut self.times, self.newlines, &mut self.start);
        if !self.start.is_empty() {
            out.extend_from(&self.start);
        }
        let (copy, newline) = out.append(rest.len() + 1).split_at_mut(rest.len());
        newline[0] = b'\n';
        if scan::copy_and_find_zero(rest, copy, text::control_rank) {
            self.escape_end(rest, out);
        }
    }

    #[inline(never)]
    fn escape_end(&mut self, rest: &[u8], out: &mut impl Bytes) {
        self.start.clear();
        text::escaped(rest, self.newlines, &mut self.start);
        self.start.push(b'\n');
        out.truncate(out.len() - rest.len() - 1);
        out.extend_from(&self.start);
    }
}

impl Style {
    /// Returns the part of the message that is the rest of the line, once its control bytes are escaped.
    #[inline(always)]
    fn write_start<'a>(
        &mut self,
        record: &Record<'a>,
        times: &mut TimeWriter,
        newlines: Newlines,
        out: &mut Vec<u8>,
    ) -> &'a [u8] {
        match self {
            Style::Traditional => return line::traditional(record, times, out),
            Style::Rfc3339 => return line::rfc3339(record, times, out),
            Style::Rfc3164 => {
                line::pri(record, out);
                return line::traditional(record, times, out);
            }
            Style::Raw => return record.raw(),
            Style::Rfc5424 => line::rfc5424(record, times, newlines, out),
            Style::Verbatim => out.extend_from_slice(record.raw()),
            Style::Json(writer) => writer.write(record, out),
            Style::Template(pieces, filler) => filler.write_line(pieces, record, newlines, out),
        }
        &[]
    }
}
