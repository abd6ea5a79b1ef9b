//! One entry's fields, within limits that keep a sender's own fields from crowding out those of journald.

use super::Cursor;

/// journald's fields start with `_`, which it lets no sender use. A sender still chooses how long some are.
const TRUSTED: Budget = Budget { fields: 128, bytes: 24 << 10, value_bytes: 4 << 10 };
const SUPPLIED: Budget = Budget { fields: 256, bytes: 36 << 10, value_bytes: 16 << 10 };
/// What a field takes besides its name and value.
const FIELD_BYTES: usize = 4;
/// The fields that make the header and the sender. The first of each is kept apart, so that no limit touches it.
const HEADER: [&str; 11] = [
    "MESSAGE",
    "PRIORITY",
    "SYSLOG_FACILITY",
    "SYSLOG_IDENTIFIER",
    "SYSLOG_PID",
    "_COMM",
    "_GID",
    "_HOSTNAME",
    "_PID",
    "_TRANSPORT",
    "_UID",
];

#[derive(Clone, Copy, Debug, Default)]
struct Budget {
    fields: usize,
    bytes: usize,
    value_bytes: usize,
}

#[derive(Debug, Default)]
pub struct Entry {
    pub(super) cursor: Option<Cursor>,
    header: [Vec<u8>; HEADER.len()],
    has_header: [bool; HEADER.len()],
    /// For each: a u8 and a little-endian u16 with the lengths of its name and its value, and then those.
    pub(super) fields: Vec<u8>,
    /// What is left for journald's fields, and for the sender's.
    left: [Budget; 2],
    /// A field was cut or left out.
    pub(super) is_cut: bool,
    /// The bytes of the sender's fields that are not in the header.
    pub extra_bytes: usize,
}

impl Entry {
    /// The longest value that it keeps of any field but `MESSAGE`.
    pub(super) const MAX_VALUE_BYTES: usize = SUPPLIED.value_bytes;

    pub(super) fn clear(&mut self) {
        (self.cursor, self.left, self.is_cut, self.extra_bytes) = (None, [TRUSTED, SUPPLIED], false, 0);
        self.has_header = Default::default();
        self.fields.clear();
    }

    /// `name` has at most 255 bytes. Without `keeps_text`, the fields that only repeat the text are left out.
    pub(super) fn add(&mut self, name: &[u8], value: &[u8], keeps_text: bool) {
        if name.starts_with(b"__") {
            self.cursor =
                self.cursor.or_else(|| Cursor::parse(str::from_utf8(value).ok().filter(|_| name == b"__CURSOR")?));
            return;
        }
        let first = HEADER.iter().position(|known| known.as_bytes() == name).filter(|&index| !self.has_header[index]);
        if let Some(index) = first {
            value.clone_into(&mut self.header[index]);
            self.has_header[index] = true;
        }
        if !keeps_text && (first.is_some() && name == b"MESSAGE" || name == b"SYSLOG_RAW") {
            return;
        }
        let is_supplied = !name.starts_with(b"_");
        let (left, kept) = (&mut self.left[usize::from(is_supplied)], value);
        let kept = &kept[..kept.len().min(left.value_bytes)];
        let bytes = FIELD_BYTES + name.len() + kept.len();
        let fits = left.fields > 0 && bytes <= left.bytes;
        self.is_cut |= !fits || kept.len() < value.len();
        if fits {
            (left.fields, left.bytes) = (left.fields - 1, left.bytes - bytes);
            self.extra_bytes += if is_supplied && first.is_none() { bytes } else { 0 };
            self.fields.push(name.len() as u8);
            [&(kept.len() as u16).to_le_bytes(), name, kept]
                .iter()
                .for_each(|part| self.fields.extend_from_slice(part));
        }
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor.unwrap_or_default()
    }

    /// The first value of one of the fields in `HEADER`.
    pub(super) fn header(&self, name: &str) -> Option<&[u8]> {
        let index = HEADER.iter().position(|known| *known == name)?;
        self.has_header[index].then(|| &*self.header[index])
    }

    /// Whether any field of that name has that value.
    pub fn has(&self, name: &str, value: &str) -> bool {
        let wanted = (name.as_bytes(), value.as_bytes());
        self.header(name) == Some(wanted.1) || fields(&self.fields).any(|field| field == wanted)
    }
}

/// The names and values in [`Entry::fields`], which a hostile process may have written.
pub(super) fn fields(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
    let next = move || {
        let &[name, low, high] = bytes.split_off(..3)? else { return None };
        Some((bytes.split_off(..name.into())?, bytes.split_off(..u16::from_le_bytes([low, high]).into())?))
    };
    std::iter::from_fn(next).take(TRUSTED.fields + SUPPLIED.fields)
}
