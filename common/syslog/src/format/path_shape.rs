//! Reads a path back against its template, for the supervisor, which cannot trust the child that asks for it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::placeholder::{Notation, Placeholder};
use super::time_form::TimeForm;
use crate::field::Field;
use crate::priority::{Facility, Severity};

/// What a path has in the place of a field that the record lacks.
pub(super) const ABSENT: &str = "_";
const MAX_PATH_BYTES: usize = 4096;
/// A path that can be read in more ways than this is refused, which bounds the work.
const MAX_READINGS: usize = 4096;

/// What one piece of a path template can give.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape {
    Text(String),
    /// A sender's text, of at most so many bytes.
    Name(usize),
    Uid,
    /// A number from 0 to this, with no leading zero.
    Number(u32),
    /// A gid or a pid.
    Id,
    /// A number of so many digits, from the first bound to the second.
    Padded(usize, u32, u32),
    Date,
    Address,
    Facility,
    Severity,
}

impl Shape {
    /// `room` is the limit for a field whose text has no narrower form.
    pub fn of(placeholder: &Placeholder, room: usize) -> Self {
        match (&placeholder.field, placeholder.time_form) {
            _ if !placeholder.edits.is_empty() || placeholder.notation == Notation::JsonValue => Self::Name(room),
            (_, TimeForm::DATE) => Self::Date,
            (_, TimeForm::YEAR) => Self::Padded(4, 0, 9999),
            (_, TimeForm::MONTH) => Self::Padded(2, 1, 12),
            (_, TimeForm::DAY) => Self::Padded(2, 1, 31),
            (_, TimeForm::HOUR) => Self::Padded(2, 0, 23),
            (_, TimeForm::MINUTE | TimeForm::SECOND) => Self::Padded(2, 0, 59),
            (Field::Uid, _) => Self::Uid,
            (Field::Gid | Field::SenderPid, _) => Self::Id,
            (Field::Pri, _) => Self::Number(191),
            (Field::FacilityCode, _) => Self::Number(23),
            (Field::SeverityCode, _) => Self::Number(7),
            (Field::Peer | Field::FromHostIp, _) => Self::Address,
            (Field::Facility, _) => Self::Facility,
            (Field::Severity, _) => Self::Severity,
            _ => Self::Name(room),
        }
    }

    /// The most bytes that it gives.
    pub fn limit(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Name(bytes) | Self::Padded(bytes, ..) => *bytes,
            Self::Address => 45,
            _ => 10,
        }
    }

    /// Whether it can give `text`, which is not empty and has no slash or control character.
    fn gives(&self, text: &str) -> bool {
        match self {
            Self::Text(fixed) => fixed == text,
            Self::Name(_) => !text.starts_with('.'),
            Self::Uid | Self::Id => text == ABSENT || plain_number(text).is_some(),
            Self::Number(most) => plain_number(text).is_some_and(|number| number <= *most),
            Self::Padded(digits, least, most) => {
                text.len() == *digits && only_digits(text).is_some_and(|number| (*least..=*most).contains(&number))
            }
            Self::Date => text.parse::<jiff::civil::Date>().is_ok_and(|date| date.to_string() == text),
            Self::Address => {
                text == ABSENT || text.parse::<IpAddr>().is_ok_and(|peer| peer.to_canonical().to_string() == text)
            }
            Self::Facility => Facility::all().any(|facility| facility.name() == text),
            Self::Severity => Severity::all().any(|severity| severity.name() == text),
        }
    }

    /// The starts of `text` that it can give.
    fn starts_of<'a>(&self, text: &'a str) -> Vec<&'a str> {
        if let Self::Text(fixed) = self {
            return text.get(..fixed.len()).filter(|start| self.gives(start)).into_iter().collect();
        }
        let allowed = text.char_indices().take_while(|(_, each)| *each != '/' && !each.is_control());
        let ends = allowed.map(|(at, each)| at + each.len_utf8()).take_while(|end| *end <= self.limit());
        ends.map(|end| &text[..end]).filter(|start| self.gives(start)).collect()
    }
}

fn only_digits(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn plain_number(text: &str) -> Option<u32> {
    only_digits(text).filter(|_| text == "0" || !text.starts_with('0'))
}

/// Each uid, or lack of one, with which `shapes` can give `path`.
pub(super) fn ways_to_render(shapes: &[Shape], path: &[u8]) -> Vec<Option<u32>> {
    let Some(path) = str::from_utf8(path).ok().filter(|path| path.len() <= MAX_PATH_BYTES) else { return Vec::new() };
    // How much of the path is accounted for, and the text that stood for the uid.
    let mut readings = BTreeSet::from([(0, None)]);
    for shape in shapes {
        let mut longer = BTreeSet::new();
        for (at, uid) in readings {
            for text in shape.starts_of(&path[at..]) {
                if *shape != Shape::Uid {
                    longer.insert((at + text.len(), uid));
                } else if uid.is_none_or(|earlier| earlier == text) {
                    longer.insert((at + text.len(), Some(text)));
                }
            }
        }
        if longer.len() > MAX_READINGS {
            return Vec::new();
        }
        readings = longer;
    }
    readings.into_iter().filter(|(at, _)| *at == path.len()).map(|(_, uid)| uid.and_then(plain_number)).collect()
}
