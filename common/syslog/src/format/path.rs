//! File paths built from a record, where a sender's text can never leave the directory.

use std::cell::RefCell;
use std::path::Path;
use std::str::FromStr;

use jiff::tz::TimeZone;

use super::filler::Filler;
use super::path_shape::{ABSENT, Shape, ways_to_render};
use super::template::{Piece, fields_in, parse_pieces};
use crate::field::Field;
use crate::record::Record;
use crate::setting::{SettingError, format_as, refusal, serde_as_text};

/// The longest name of a file or directory with a field in it. Of the kernel's 255 bytes, the rest is left for
/// rotation's suffixes.
const MAX_RENDERED_NAME_BYTES: usize = 220;
/// The longest value that a sender cannot choose: a time in full.
const MIN_FIELD_BYTES: usize = 32;

thread_local! {
    /// Lets `render` keep its buffers, though a template is shared and has no state.
    static RENDERER: RefCell<PathRenderer> = RefCell::new(PathRenderer::new(TimeZone::UTC));
}

/// A path that may hold fields, such as `/var/log/hosts/{host}/{date}.log`.
#[derive(Clone, Debug)]
pub struct PathTemplate {
    source: String,
    pieces: Vec<Piece>,
    /// What each piece can give.
    shapes: Vec<Shape>,
}

impl PathTemplate {
    /// The template that always gives `path`, whatever braces it holds.
    pub fn literal(path: &str) -> Result<Self, SettingError> {
        path.replace('{', "{{").replace('}', "}}").parse()
    }

    /// The path, if it has no field.
    pub fn fixed(&self) -> Option<&Path> {
        match self.pieces.as_slice() {
            [Piece::Text(path)] => Some(Path::new(path)),
            _ => None,
        }
    }

    pub fn has_field(&self, field: &Field) -> bool {
        fields_in(&self.pieces).any(|own| own == field)
    }

    /// The directories before the first field. Every rendered path is below them.
    pub fn base_dir(&self) -> &Path {
        let Some(Piece::Text(start)) = self.pieces.first() else { return Path::new("") };
        Path::new(start.rfind('/').map_or("", |slash| &start[..slash.max(1)]))
    }

    /// The path with `value` in the place of each field.
    pub fn with_each_field_as(&self, value: &str) -> String {
        self.pieces.iter().map(|piece| if let Piece::Text(text) = piece { text } else { value }).collect()
    }

    /// Appends the path for `record`.
    pub fn render(&self, record: &Record<'_>, zone: &TimeZone, out: &mut Vec<u8>) {
        RENDERER.with_borrow_mut(|renderer| {
            if renderer.0.zone.zone != *zone {
                *renderer = PathRenderer::new(zone.clone());
            }
            renderer.render(self, record, out);
        });
    }

    /// Whether `path` has this template's form, with a possible value in the place of each field.
    pub fn could_render(&self, path: &[u8]) -> bool {
        !ways_to_render(&self.shapes, path).is_empty()
    }

    /// The uid for which this template gives `path`. There is none if the sender had no uid, or if a sender's
    /// text beside the `{uid}` lets the path be read in two ways.
    pub fn uid_in(&self, path: &[u8]) -> Option<u32> {
        match ways_to_render(&self.shapes, path).as_slice() {
            [uid] => *uid,
            _ => None,
        }
    }
}

/// For many paths in one zone, which it need not compare for each.
#[derive(Debug)]
pub struct PathRenderer(Filler);

impl PathRenderer {
    pub fn new(zone: TimeZone) -> Self {
        PathRenderer(Filler::new(zone))
    }

    /// As [`PathTemplate::render`].
    pub fn render(&mut self, template: &PathTemplate, record: &Record<'_>, out: &mut Vec<u8>) {
        for (piece, shape) in template.pieces.iter().zip(&template.shapes) {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text.as_bytes()),
                Piece::Value(placeholder) => harmless_name(self.0.text(placeholder, record), shape.limit(), out),
            }
        }
    }
}

/// Appends at most `limit` bytes: never nothing, and with `_` for a leading dot, a slash, a control character or
/// invalid UTF-8.
fn harmless_name(text: &[u8], limit: usize, out: &mut Vec<u8>) {
    let start = out.len();
    if text.len() <= limit && text.iter().all(|byte| matches!(byte, b' '..=b'~') && *byte != b'/') {
        out.extend_from_slice(text);
    } else {
        let characters =
            text.utf8_chunks().flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(|_| '_')));
        for character in characters.map(|each| if each == '/' || each.is_control() { '_' } else { each }) {
            if out.len() - start + character.len_utf8() > limit {
                break;
            }
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
    match out.get_mut(start) {
        None => out.extend_from_slice(ABSENT.as_bytes()),
        Some(first @ b'.') => *first = b'_',
        Some(_) => {}
    }
}

/// How many bytes the field at `index` may take: an even share of what the fixed text leaves of its name.
fn room_for_field(pieces: &[Piece], index: usize) -> usize {
    let ends_name = |piece: &Piece| matches!(piece, Piece::Text(text) if text.contains('/'));
    let first = pieces[..index].iter().rposition(ends_name).unwrap_or(0);
    let last = pieces[index..].iter().position(ends_name).map_or(pieces.len() - 1, |after| index + after);
    let (mut fixed, mut fields) = (0, 0);
    for (at, piece) in pieces.iter().enumerate().take(last + 1).skip(first) {
        match piece {
            Piece::Text(text) if at < index => fixed += text.rsplit('/').next().map_or(0, str::len),
            Piece::Text(text) => fixed += text.split('/').next().map_or(0, str::len),
            Piece::Value(placeholder) => match Shape::of(placeholder, 0).limit() {
                0 => fields += 1,
                known => fixed += known,
            },
        }
    }
    MAX_RENDERED_NAME_BYTES.saturating_sub(fixed) / fields.max(1)
}

impl PartialEq for PathTemplate {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl FromStr for PathTemplate {
    type Err = SettingError;

    fn from_str(source: &str) -> Result<Self, SettingError> {
        if source.is_empty() || source.ends_with('/') || source.contains('\0') {
            return Err(refusal!("path {source:?} does not name a file; write one such as \"/var/log/{{host}}.log\""));
        }
        let pieces = parse_pieces(source)?;
        let shape = |(index, piece): (usize, &Piece)| match piece {
            Piece::Text(text) if index > 0 && text.split('/').skip(1).any(|name| name == "..") => {
                Err(refusal!("path {source:?} has \"..\" after a field; name the directory directly"))
            }
            Piece::Text(text) => Ok(Shape::Text(text.clone())),
            Piece::Value(placeholder) => match room_for_field(&pieces, index) {
                ..MIN_FIELD_BYTES => Err(refusal!("a name in path {source:?} is too long for its fields; shorten it")),
                room => Ok(Shape::of(placeholder, room)),
            },
        };
        let shapes = pieces.iter().enumerate().map(shape).collect::<Result<_, _>>()?;
        Ok(Self { source: source.to_owned(), pieces, shapes })
    }
}

format_as!(PathTemplate: Display => |template| template.source);
serde_as_text!(PathTemplate, "a path in quotes");
