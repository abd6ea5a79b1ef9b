//! Gives the text of one `{field:option}` for a record.

use jiff::tz::TimeZone;

use super::template::{Edit, Piece, Placeholder, ShownZone, Template, TimeForm};
use super::text::{Newlines, escaped, json_escaped, number, octal};
use crate::field::Field;
use crate::record::Record;
use crate::time::{LocalZone, MICROS_PER_SECOND, Time, TimeWriter};

/// The clock and the buffers that placeholders need.
#[derive(Clone, Debug)]
pub(crate) struct Filler {
    pub zone: LocalZone,
    /// For `time` and for `received`, which may be in different minutes.
    times: [TimeWriter; 2],
    value: Vec<u8>,
    edited: Vec<u8>,
    spare: Vec<u8>,
}

impl Filler {
    pub fn new(zone: TimeZone) -> Self {
        let (value, edited, spare) = Default::default();
        Self { zone: LocalZone::new(zone), times: Default::default(), value, edited, spare }
    }

    #[inline(never)]
    pub(super) fn write_line(&mut self, pieces: &[Piece], record: &Record<'_>, newlines: Newlines, out: &mut Vec<u8>) {
        for piece in pieces {
            match piece {
                Piece::Text(fixed) if fixed.len() == 1 => out.push(fixed.as_bytes()[0]),
                Piece::Text(fixed) => out.extend_from_slice(fixed.as_bytes()),
                Piece::Value(placeholder) => escaped(self.text(placeholder, record), newlines, out),
            }
        }
    }

    /// Appends a template's text as a value, in which control bytes are not yet escaped.
    pub fn write_text(&mut self, template: &Template, record: &Record<'_>, out: &mut Vec<u8>) {
        for piece in &template.pieces {
            out.extend_from_slice(match piece {
                Piece::Text(fixed) => fixed.as_bytes(),
                Piece::Value(placeholder) => self.text(placeholder, record),
            });
        }
    }

    /// The placeholder's text, in which control bytes are not yet escaped.
    #[inline]
    pub fn text<'s>(&'s mut self, placeholder: &Placeholder, record: &Record<'s>) -> &'s [u8] {
        let mut text = if placeholder.is_time() {
            self.write_time(placeholder, record);
            &self.value
        } else {
            record.value(&placeholder.field, &mut self.value)
        };
        let mut edits = placeholder.edits.as_slice();
        while let Some(part) = edits.first().and_then(|edit| edit.part_of(text)) {
            (text, edits) = (part, &edits[1..]);
        }
        let Some((first, edits)) = edits.split_first() else { return text };
        first.apply(text, &mut self.edited);
        for edit in edits {
            edit.apply(&self.edited, &mut self.spare);
            std::mem::swap(&mut self.edited, &mut self.spare);
        }
        &self.edited
    }

    #[inline(never)]
    fn write_time(&mut self, placeholder: &Placeholder, record: &Record<'_>) {
        let is_receipt = placeholder.field == Field::Received;
        let own = if is_receipt { self.zone.time(record.envelope.received) } else { record.time() };
        let at_offset = |minutes| Time::new(own.micros(), minutes, own.fraction_digits(), false);
        let time = match placeholder.time_zone {
            ShownZone::Own => own,
            ShownZone::Local => at_offset(self.zone.time(own.micros()).offset_minutes()),
            ShownZone::Utc => at_offset(0),
        };
        let (times, out) = (&mut self.times[usize::from(is_receipt)], &mut self.value);
        out.clear();
        match placeholder.time_form {
            TimeForm::Rfc3339 => times.rfc3339(time, out),
            TimeForm::Rfc3164 => times.rfc3164(time, out),
            TimeForm::Unix => number(time.micros().div_euclid(MICROS_PER_SECOND), out),
            TimeForm::Mysql => out.extend(times.full(time)[..19].iter().filter(|byte| byte.is_ascii_digit())),
            TimeForm::Pgsql => out.extend(times.full(time)[..19].iter().map(|&b| if b == b'T' { b' ' } else { b })),
            TimeForm::Subseconds => {
                out.extend_from_slice(&times.full(time)[20..20 + usize::from(time.fraction_digits().max(1))]);
            }
            TimeForm::Slice(start, end) => out.extend_from_slice(&times.full(time)[start..end]),
        }
    }
}

impl Edit {
    /// The result, if it needs no copy.
    #[inline]
    fn part_of(self, text: &[u8]) -> Option<&[u8]> {
        Some(match self {
            Self::Bytes { first, last } => text.get(first - 1..last.min(text.len())).unwrap_or_default(),
            Self::Part { number, separator } => {
                text.split(|byte| *byte == separator).nth(number - 1).unwrap_or_default()
            }
            Self::Nil if text.is_empty() => b"-",
            Self::Nil => text,
            Self::SpaceIfMissing if matches!(text, [] | [b' ', ..]) => b"",
            Self::SpaceIfMissing => b" ",
            Self::DropLastLf => text.strip_suffix(b"\n").unwrap_or(text),
            Self::EscapeTab if memchr::memchr(b'\t', text).is_none() => text,
            _ => return None,
        })
    }

    #[inline(never)]
    fn apply(self, text: &[u8], out: &mut Vec<u8>) {
        out.clear();
        let bytes = text.iter().copied();
        match self {
            Self::Upper => out.extend(bytes.map(|byte| byte.to_ascii_uppercase())),
            Self::Lower => out.extend(bytes.map(|byte| byte.to_ascii_lowercase())),
            Self::Json => json_escaped(text, out),
            Self::Csv => {
                let doubled = bytes.flat_map(|byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'"')));
                out.extend([b'"'].into_iter().chain(doubled).chain([b'"']));
            }
            Self::EscapeTab => bytes.for_each(|byte| if byte == b'\t' { octal(byte, out) } else { out.push(byte) }),
            Self::SpaceControls => out.extend(bytes.map(|byte| if byte.is_ascii_control() { b' ' } else { byte })),
            Self::DropControls => out.extend(bytes.filter(|byte| !byte.is_ascii_control())),
            Self::CompressSpace => {
                out.extend(bytes);
                out.dedup_by(|next, last| (*last, *next) == (b' ', b' '));
            }
            Self::SecpathReplace | Self::SecpathDrop => {
                let kept = bytes.filter(|byte| *byte != b'/' || self == Self::SecpathReplace);
                out.extend(kept.map(|byte| if byte == b'/' { b'_' } else { byte }));
                match out.as_mut_slice() {
                    [] => out.push(b'_'),
                    [dot @ b'.'] | [dot @ b'.', b'.'] => *dot = b'_',
                    _ => {}
                }
            }
            _ => out.extend_from_slice(self.part_of(text).unwrap_or(text)),
        }
    }
}
