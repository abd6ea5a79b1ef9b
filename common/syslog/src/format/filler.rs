//! Gives the text of a template, or of one `{field:option}`, for a record.

use jiff::tz::TimeZone;

use super::edit::edited;
use super::fields::JsonStyle;
use super::placeholder::{Notation, Placeholder, ShownZone};
use super::template::{Piece, Template};
use super::text::{Newlines, escaped};
use crate::field::Field;
use crate::fields::Value;
use crate::record::Record;
use crate::time::{LocalZone, Time, TimeWriter};

/// The clock and the buffers that placeholders need.
#[derive(Clone, Debug)]
pub(crate) struct Filler {
    pub zone: LocalZone,
    /// For `time` and for `received`, which may be in different minutes.
    times: [TimeWriter; 2],
    value: Vec<u8>,
    edited: [Vec<u8>; 2],
}

impl Filler {
    pub fn new(zone: TimeZone) -> Self {
        let (times, value, edited) = Default::default();
        Self { zone: LocalZone::new(zone), times, value, edited }
    }

    #[inline(never)]
    pub(super) fn write_line(&mut self, pieces: &[Piece], record: &Record<'_>, newlines: Newlines, out: &mut Vec<u8>) {
        self.write(pieces, record, out, |text, out| escaped(text, newlines, out));
    }

    /// Appends a template's text as a value, in which control bytes are not yet escaped.
    pub fn write_text(&mut self, template: &Template, record: &Record<'_>, out: &mut Vec<u8>) {
        self.write(&template.pieces, record, out, |text, out| out.extend_from_slice(text));
    }

    #[inline(always)]
    fn write(&mut self, pieces: &[Piece], record: &Record<'_>, out: &mut Vec<u8>, add: impl Fn(&[u8], &mut Vec<u8>)) {
        for piece in pieces {
            match piece {
                Piece::Text(fixed) if fixed.len() == 1 => out.push(fixed.as_bytes()[0]),
                Piece::Text(fixed) => out.extend_from_slice(fixed.as_bytes()),
                Piece::Value(placeholder) => {
                    let text = self.text(placeholder, record);
                    if placeholder.has_comma && !text.is_empty() && out.last() != Some(&b'{') {
                        out.extend_from_slice(b", ");
                    }
                    add(text, out);
                }
            }
        }
    }

    /// The placeholder's text, in which control bytes are not yet escaped.
    #[inline(always)]
    pub(super) fn text<'s>(&'s mut self, placeholder: &'s Placeholder, record: &Record<'s>) -> &'s [u8] {
        let text = match &placeholder.field {
            _ if placeholder.notation == Notation::JsonValue => {
                self.write_json_value(placeholder, record);
                &self.value
            }
            Field::Named(path) => match record.field(path) {
                Some(value) if value.kind.has_members() => {
                    self.write_members(value, placeholder.notation);
                    &self.value
                }
                value => value.map_or(&[][..], |value| value.bytes),
            },
            Field::Time | Field::Received => {
                self.write_time(placeholder, record);
                &self.value
            }
            field => record.value(field, &mut self.value),
        };
        edited(text, &placeholder.edits, &mut self.edited)
    }

    #[inline(never)]
    fn write_members(&mut self, value: Value<'_>, notation: Notation) {
        self.value.clear();
        match notation {
            Notation::Rsyslog { is_spaced } => JsonStyle::Rsyslog { is_spaced }.write(value, &mut self.value),
            _ => value.write_json(&mut self.value),
        }
    }

    #[inline(never)]
    fn write_json_value(&mut self, placeholder: &Placeholder, record: &Record<'_>) {
        let value = if placeholder.is_time() {
            self.write_time(placeholder, record);
            Some(Value::text(&self.value))
        } else {
            let value = record.typed_value(&placeholder.field, &mut self.value);
            value.map(|value| Value { kind: placeholder.field.fixed_kind().unwrap_or(value.kind), ..value })
        };
        let [written, _] = &mut self.edited;
        written.clear();
        value.unwrap_or(Value::NULL).write_json(written);
        std::mem::swap(written, &mut self.value);
    }

    #[inline(never)]
    fn write_time(&mut self, placeholder: &Placeholder, record: &Record<'_>) {
        let is_receipt = matches!(placeholder.field, Field::Received);
        let own = if is_receipt { self.zone.time(record.envelope.received) } else { record.time() };
        let at_offset = |minutes| Time::new(own.micros(), minutes, own.fraction_digits(), false);
        let time = match &placeholder.time_zone {
            ShownZone::Own => own,
            ShownZone::Local => at_offset(self.zone.time(own.micros()).offset_minutes()),
            ShownZone::Utc => at_offset(0),
            ShownZone::Rule(zone) => at_offset(Time::in_zone(own.micros(), zone).offset_minutes()),
        };
        self.value.clear();
        placeholder.time_form.write(time, &mut self.times[usize::from(is_receipt)], &mut self.value);
    }
}
