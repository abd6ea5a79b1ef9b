//! A record's named fields: a tree of texts, numbers, booleans, arrays and objects, kept in one run of bytes.
//!
//! ```text
//! fields   0  u8   flags: 1 parsed, 2 cut        member   0  u8   kind
//!          1       a member for each scope                1  u8   bytes of name; 0 in an array
//!                                                         2  u16  bytes of value, little-endian
//!                                                         4       name, then value
//! ```
//! The value of an array or an object is its members. That of any other kind is its text. A record with no fields
//! has no bytes. The bytes may come from a hostile process, so every reader gives some answer for any of them.

mod edit;
mod number;
mod path;
mod value;
mod writer;

#[cfg(feature = "filters")]
pub(crate) use edit::Refusal;
pub(crate) use number::after_number;
pub use path::{FieldPath, Scope};
pub use value::{Kind, Value};
pub(crate) use writer::TreeWriter;

/// Of all a record's names and values, with four more for each field.
pub const MAX_FIELDS_BYTES: usize = u16::MAX as usize;
/// Of what one parse adds. It leaves room, so that a sender cannot keep rules from adding theirs.
pub const MAX_PARSED_BYTES: usize = 63 << 10;
/// Of one parse, and of a record. Objects, arrays and their members all count.
pub const MAX_FIELDS: usize = 1024;
const MAX_RECORD_FIELDS: usize = MAX_FIELDS + 256;
/// A field that is in no object or array has depth 1.
pub const MAX_FIELD_DEPTH: usize = 16;
pub const MAX_FIELD_NAME_BYTES: usize = u8::MAX as usize;

/// All the fields and variables of one record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    /// The latest parse succeeded.
    pub(crate) const PARSED: u8 = 1;
    /// Some were left out for a limit.
    pub(crate) const CUT: u8 = 2;

    #[inline]
    pub fn get(self, path: &FieldPath) -> Option<Value<'a>> {
        path.find_in(self.stored_scope(path.scope())?)
    }

    /// The object that holds all of one scope, unless that is empty.
    #[inline]
    pub fn scope(self, scope: Scope) -> Option<Value<'a>> {
        self.stored_scope(scope).filter(|object| !object.bytes.is_empty())
    }

    /// As in rsyslog, a scope whose members have been removed one by one is an empty object.
    #[inline]
    fn stored_scope(self, scope: Scope) -> Option<Value<'a>> {
        Some(self.scopes().find(1, |name| *name == [scope as u8])?.2)
    }

    /// Whether some were left out for a limit.
    #[inline]
    pub fn are_truncated(self) -> bool {
        self.flags() & Self::CUT != 0
    }

    #[inline]
    pub(crate) fn flags(self) -> u8 {
        self.0.first().copied().unwrap_or(0)
    }

    #[inline]
    pub(crate) fn scopes(self) -> Value<'a> {
        Value { kind: Kind::Object, bytes: self.0.get(1..).unwrap_or_default() }
    }
}

/// Turns a flag of a record's fields on or off.
pub(crate) fn set_flag(fields: &mut Vec<u8>, flag: u8, on: bool) {
    fields.resize(fields.len().max(1), 0);
    fields[0] = if on { fields[0] | flag } else { fields[0] & !flag };
}
