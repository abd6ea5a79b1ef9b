//! A record on its way through the program: what has been changed of it, and room for the next change.

use crate::fields::{Fields, set_flag};
use crate::record::{Record, RecordBuffer};

/// A new message, new fields, both or neither.
#[derive(Clone, Debug, Default)]
pub(super) struct Changes {
    pub message: RecordBuffer,
    pub has_message: bool,
    pub fields: Vec<u8>,
    pub has_fields: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Draft {
    pub made: Changes,
    /// A step fills this in while it reads the record, of which `made` is a part.
    pub next: Changes,
    /// Grows whenever the message changes.
    pub revision: u32,
}

impl Changes {
    #[inline(always)]
    pub fn applied_to<'a>(&'a self, base: &Record<'a>) -> Record<'a> {
        let fields = if self.has_fields { Fields(&self.fields) } else { base.fields };
        let record = if self.has_message { self.message.record(base.envelope) } else { *base };
        Record { fields, serial: base.serial, ..record }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.has_message && !self.has_fields
    }

    #[inline]
    pub fn clear(&mut self) {
        (self.has_message, self.has_fields) = (false, false);
    }

    /// Sets a flag of the fields of `record`, to which these changes are to be made.
    #[inline]
    pub fn set_flag(&mut self, record: &Record<'_>, flag: u8, on: bool) {
        if !self.has_fields && (record.fields.flags() & flag != 0) != on {
            record.fields.0.clone_into(&mut self.fields);
            self.has_fields = true;
        }
        if self.has_fields {
            set_flag(&mut self.fields, flag, on);
        }
    }
}

impl Draft {
    /// Makes the next changes.
    #[inline]
    pub fn commit(&mut self) {
        let Self { made, next, revision } = self;
        if next.has_message {
            std::mem::swap(&mut made.message, &mut next.message);
            (made.has_message, *revision) = (true, revision.wrapping_add(1));
        }
        if next.has_fields {
            std::mem::swap(&mut made.fields, &mut next.fields);
            made.has_fields = true;
        }
        next.clear();
    }
}
