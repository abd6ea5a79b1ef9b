//! One value in a tree of fields, read in place.

pub(super) const HEADER_BYTES: usize = 4;

/// JSON's kinds of value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// A whole word, since a value is copied by words, and loading one that a byte was just stored to stalls.
#[repr(usize)]
pub enum Kind {
    Null,
    Bool,
    Number,
    Text,
    Array,
    Object,
}

/// A field's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a> {
    pub kind: Kind,
    /// A text's own bytes, a number or boolean as JSON writes it, nothing for null, or else the encoded members.
    pub bytes: &'a [u8],
}

/// Where a member starts in its parent's bytes, its own name, and its value.
pub(super) type Member<'a> = (usize, &'a [u8], Value<'a>);

impl Kind {
    #[inline]
    pub fn has_members(self) -> bool {
        matches!(self, Kind::Array | Kind::Object)
    }

    #[inline]
    pub(crate) fn from_byte(byte: u8) -> Self {
        match byte {
            1 => Kind::Bool,
            2 => Kind::Number,
            3 => Kind::Text,
            4 => Kind::Array,
            5 => Kind::Object,
            _ => Kind::Null,
        }
    }
}

impl<'a> Value<'a> {
    pub const NULL: Self = Value { kind: Kind::Null, bytes: b"" };
    pub const EMPTY_OBJECT: Self = Value { kind: Kind::Object, bytes: b"" };

    #[inline]
    pub fn text(bytes: &'a [u8]) -> Self {
        Value { kind: Kind::Text, bytes }
    }

    /// `digits` must be a number as JSON writes it.
    #[inline]
    pub fn number(digits: &'a [u8]) -> Self {
        Value { kind: Kind::Number, bytes: digits }
    }

    #[inline]
    pub fn boolean(value: bool) -> Self {
        Value { kind: Kind::Bool, bytes: if value { b"true" } else { b"false" } }
    }

    /// The names and values in an object or array, in order. An array's names are empty.
    #[inline]
    pub fn members(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + Clone {
        let mut rest = if self.kind.has_members() { self.bytes } else { b"" };
        std::iter::from_fn(move || {
            let (&[kind, name_length, low, high], body) = rest.split_first_chunk()?;
            let (name, body) = body.split_at_checked(name_length.into())?;
            let bytes;
            (bytes, rest) = body.split_at_checked(u16::from_le_bytes([low, high]).into())?;
            Some((name, Value { kind: Kind::from_byte(kind), bytes }))
        })
    }

    /// The first member whose name has this length and is wanted. It does not look at the others' values.
    #[inline(always)]
    pub(super) fn find(self, length: usize, is_wanted: impl Fn(&[u8]) -> bool) -> Option<Member<'a>> {
        let mut start = 0;
        loop {
            let &[kind, name_length, low, high] = self.bytes.get(start..start + HEADER_BYTES)? else { return None };
            let name = start + HEADER_BYTES..start + HEADER_BYTES + usize::from(name_length);
            let value = name.end..name.end + usize::from(u16::from_le_bytes([low, high]));
            if usize::from(name_length) == length
                && let Some(name) = self.bytes.get(name).filter(|name| is_wanted(name))
            {
                return Some((start, name, Value { kind: Kind::from_byte(kind), bytes: self.bytes.get(value)? }));
            }
            start = value.end;
        }
    }

    /// How many fields it holds, at any depth.
    pub(super) fn count(self) -> usize {
        self.members().map(|(_, value)| 1 + value.count()).sum()
    }

    pub(super) fn depth(self) -> usize {
        self.members().map(|(_, value)| 1 + value.depth()).max().unwrap_or(0)
    }
}

/// Appends a member's header and name, and returns where it starts. [`end_member`] follows its value.
#[inline(always)]
pub(super) fn begin_member(name: &[u8], kind: Kind, out: &mut Vec<u8>) -> usize {
    let start = out.len();
    out.extend_from_slice(&[kind as u8, name.len() as u8, 0, 0]);
    out.extend_from_slice(name);
    start
}

/// The caller refuses a result in which a length did not fit.
#[inline(always)]
pub(super) fn end_member(start: usize, out: &mut [u8]) {
    let length = out.len() - start - HEADER_BYTES - usize::from(out[start + 1]);
    out[start + 2..start + HEADER_BYTES].copy_from_slice(&(length as u16).to_le_bytes());
}

#[inline(always)]
pub(super) fn push_member(name: &[u8], value: Value<'_>, out: &mut Vec<u8>) {
    let [low, high] = (value.bytes.len() as u16).to_le_bytes();
    out.extend_from_slice(&[value.kind as u8, name.len() as u8, low, high]);
    out.extend_from_slice(name);
    out.extend_from_slice(value.bytes);
}

#[inline(always)]
pub(super) fn member_bytes(name: &[u8], value: Value<'_>) -> usize {
    HEADER_BYTES + name.len() + value.bytes.len()
}
