//! A parsed message: its bytes as received, and a fixed header that says where each part is.
//!
//! The header may come from a hostile process, so every accessor gives some answer for any value in it.

use std::fmt;
use std::ops::Range;

use zerocopy::little_endian::{I16, I64, U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::envelope::Envelope;
use crate::fields::{FieldPath, Fields, Value};
use crate::priority::{Facility, Priority, Severity};
use crate::structured::StructuredData;
use crate::time::Time;

/// The longest host, app, pid or msgid.
pub(crate) const MAX_NAME_BYTES: usize = u8::MAX as usize;
/// How much longer than it arrived filters may make a message. Past that it is cut and flagged.
pub(crate) const MAX_GROWTH_BYTES: usize = 2048;
pub(crate) const BOM: &[u8] = "\u{feff}".as_bytes();

/// The bits of [`Header::flags`].
pub(crate) mod flag {
    pub const TRUNCATED: u16 = 1;
    pub const RFC5424: u16 = 1 << 1;
    pub const UNPARSED: u16 = 1 << 2;
    /// The offset was written as `Z`.
    pub const ZULU: u16 = 1 << 3;
    /// The tag was written with a colon.
    pub const TAG_COLON: u16 = 1 << 4;
    /// From `body_start` on, the message is the tag and text of a traditional line.
    pub const PLAIN_BODY: u16 = 1 << 5;
    /// And the record's host and one space come just before that.
    pub const PLAIN_HOST: u16 = 1 << 6;
    /// And the record's time, as `Mmm dd hh:mm:ss` and one space, comes just before that.
    pub const PLAIN_TIME: u16 = 1 << 7;
    pub const PLAIN: u16 = PLAIN_BODY | PLAIN_HOST | PLAIN_TIME;
    /// A `/` does not end the field `Program`.
    pub const SLASH_IN_PROGRAM: u16 = 1 << 8;
    /// The field `MsgHeader` is the text from the app up to the message, and not made of the app and the pid.
    pub const WRITTEN_TAG: u16 = 1 << 9;
    /// In a batch, a serial number follows the fields.
    pub const SERIAL: u16 = 1 << 14;
    /// In a batch, fields follow the supplied names.
    pub const FIELDS: u16 = 1 << 15;
}

/// The header fields that have a [`Span`], in the order in which a message writes them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Name {
    Host,
    App,
    Pid,
    Msgid,
}

impl Name {
    pub const ALL: [Self; 4] = [Self::Host, Self::App, Self::Pid, Self::Msgid];
}

/// Where a name is: in the message, or among the names that the receiver supplied.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Span {
    start: U16,
    length: u8,
}

impl Span {
    const SUPPLIED: u16 = 1 << 15;

    #[inline]
    pub fn written(range: Range<usize>) -> Self {
        Self { start: U16::new(range.start as u16), length: (range.end - range.start) as u8 }
    }

    /// Appends `name` to `supplied`, cut to [`MAX_NAME_BYTES`].
    #[inline]
    pub fn supply(name: &[u8], supplied: &mut Vec<u8>) -> Self {
        let name = &name[..name.len().min(MAX_NAME_BYTES)];
        let span = Self { start: U16::new(supplied.len() as u16 | Self::SUPPLIED), length: name.len() as u8 };
        supplied.extend_from_slice(name);
        span
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    #[inline]
    pub fn is_supplied(self) -> bool {
        self.start.get() & Self::SUPPLIED != 0
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        let start = usize::from(self.start.get() & !Self::SUPPLIED);
        start..start + usize::from(self.length)
    }
}

/// The fixed part of a record. The `batch` module has the layout.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Header {
    pub raw_length: U32,
    pub msg_start: U32,
    /// Structured data is `body_start..sd_end`; 0 where there is none.
    pub sd_end: U32,
    pub micros: I64,
    pub offset_minutes: I16,
    pub flags: U16,
    pub supplied_length: U16,
    pub body_start: U16,
    /// How many bytes filters have added to the message.
    pub grown: U16,
    pub facility: u8,
    pub severity: u8,
    pub fraction_digits: u8,
    /// How many bytes just before `msg_start` are the space after the tag, or a BOM.
    pub msg_lead: u8,
    pub names: [Span; 4],
    pub from_host: Span,
}

impl Header {
    #[inline]
    pub fn has(&self, flags: u16) -> bool {
        self.flags.get() & flags == flags
    }

    #[inline]
    pub fn set(&mut self, flags: u16, on: bool) {
        self.flags.set(if on { self.flags.get() | flags } else { self.flags.get() & !flags });
    }

    #[inline]
    pub fn set_priority(&mut self, priority: Priority) {
        (self.facility, self.severity) = (priority.facility.index(), priority.severity.code());
    }

    #[inline]
    pub fn set_time(&mut self, time: Time) {
        self.micros.set(time.micros());
        self.offset_minutes.set(time.offset_minutes());
        self.fraction_digits = time.fraction_digits();
        self.set(flag::ZULU, time.is_zulu());
    }
}

/// One parsed message. A part that it lacks is empty.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(crate) envelope: &'a Envelope<'a>,
    pub(crate) header: &'a Header,
    pub(crate) raw: &'a [u8],
    /// Names that are not in `raw`: a default tag, the sender's address, this machine's name.
    pub(crate) supplied: &'a [u8],
    pub(crate) fields: Fields<'a>,
    pub(crate) serial: u64,
}

impl<'a> Record<'a> {
    /// What tells it from other messages of the same input and instant, and orders them. Zero if it has none.
    #[inline]
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The time of receipt and the serial number, in hexadecimal. An index takes ids faster if they rise.
    #[inline]
    pub fn id(&self) -> [u8; 32] {
        let bytes = (u128::from(self.envelope.received as u64) << 64 | u128::from(self.serial)).to_be_bytes();
        std::array::from_fn(|at| b"0123456789abcdef"[usize::from(bytes[at / 2] >> (4 - at % 2 * 4) & 15)])
    }

    #[inline]
    pub fn with_serial(self, serial: u64) -> Self {
        Record { serial, ..self }
    }

    #[inline]
    pub fn envelope(&self) -> &'a Envelope<'a> {
        self.envelope
    }

    #[inline]
    pub fn priority(&self) -> Priority {
        Priority {
            facility: Facility::from_index(self.header.facility).unwrap_or(Facility::USER),
            severity: Severity::from_code(self.header.severity).unwrap_or(Severity::NOTICE),
        }
    }

    /// The message's own time, or that of its receipt.
    #[inline]
    pub fn time(&self) -> Time {
        let header = self.header;
        Time::new(header.micros.get(), header.offset_minutes.get(), header.fraction_digits, header.has(flag::ZULU))
    }

    /// The message as received, less its line ending and with filters' changes.
    #[inline]
    pub fn raw(&self) -> &'a [u8] {
        self.raw
    }

    #[inline]
    pub fn host(&self) -> &'a [u8] {
        self.name(Name::Host)
    }

    #[inline]
    pub fn app(&self) -> &'a [u8] {
        self.name(Name::App)
    }

    /// The process id that the message claims.
    #[inline]
    pub fn pid(&self) -> &'a [u8] {
        self.name(Name::Pid)
    }

    #[inline]
    pub fn msgid(&self) -> &'a [u8] {
        self.name(Name::Msgid)
    }

    #[inline]
    pub fn structured_data(&self) -> StructuredData<'a> {
        StructuredData(self.raw.get(self.sd_range()).unwrap_or_default())
    }

    #[inline]
    pub fn msg(&self) -> &'a [u8] {
        self.raw_from(self.header.msg_start.get() as usize)
    }

    #[inline]
    pub fn fields(&self) -> Fields<'a> {
        self.fields
    }

    #[inline]
    pub fn field(&self, path: &FieldPath) -> Option<Value<'a>> {
        self.fields.get(path)
    }

    #[inline]
    pub fn truncated(&self) -> bool {
        self.header.has(flag::TRUNCATED)
    }

    #[inline]
    pub fn is_rfc5424(&self) -> bool {
        self.header.has(flag::RFC5424)
    }

    /// The text with the space or BOM that came before it.
    #[inline]
    pub(crate) fn led_msg(&self) -> &'a [u8] {
        self.raw_from((self.header.msg_start.get() as usize).saturating_sub(self.header.msg_lead.into()))
    }

    #[inline]
    pub(crate) fn sd_range(&self) -> Range<usize> {
        usize::from(self.header.body_start.get())..self.header.sd_end.get() as usize
    }

    #[inline]
    pub(crate) fn name(&self, name: Name) -> &'a [u8] {
        self.text(self.header.names[name as usize])
    }

    #[inline]
    pub(crate) fn text(&self, span: Span) -> &'a [u8] {
        let source = if span.is_supplied() { self.supplied } else { self.raw };
        source.get(span.range()).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn raw_from(&self, start: usize) -> &'a [u8] {
        self.raw.get(start..).unwrap_or_default()
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy;
        f.debug_struct("Record")
            .field("priority", &self.priority())
            .field("time", &self.time())
            .field("host", &text(self.host()))
            .field("app", &text(self.app()))
            .field("pid", &text(self.pid()))
            .field("msg", &text(self.msg()))
            .finish_non_exhaustive()
    }
}

/// A record's own bytes but for its fields, in buffers that are used again.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecordBuffer {
    pub header: Header,
    pub raw: Vec<u8>,
    pub supplied: Vec<u8>,
    pub serial: u64,
}

impl RecordBuffer {
    pub fn copy_from(&mut self, record: &Record<'_>) {
        (self.header, self.serial) = (*record.header, record.serial);
        record.raw.clone_into(&mut self.raw);
        record.supplied.clone_into(&mut self.supplied);
    }

    #[inline]
    pub fn record<'a>(&'a self, envelope: &'a Envelope<'a>) -> Record<'a> {
        let RecordBuffer { header, raw, supplied, serial } = self;
        Record { envelope, header, raw, supplied, fields: Fields::default(), serial: *serial }
    }
}
