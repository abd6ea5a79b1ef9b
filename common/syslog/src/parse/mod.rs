//! Turns a message into a record, with no allocation. It never refuses one: what fits no header is kept as text.

mod calendar;
mod escape;
mod host;
mod journal;
mod positional;
mod rfc3164;
mod rfc5424;
mod settings;
mod stamp;
mod syslog_ng;
mod tag;
mod usual;

use std::net::IpAddr;

pub use escape::Escape;
use jiff::tz::TimeZone;
pub use settings::{ParseSettings, time_zone};
pub use syslog_ng::{HeaderForm, PeerName, SyslogNgHeader};

use self::calendar::Calendar;
use self::journal::JournalBuffers;
use self::rfc3164::Senders;
use self::stamp::Stamp;
use crate::batch::Message;
use crate::envelope::{Credentials, Envelope};
use crate::format::AddressText;
use crate::journal::Parts;
use crate::priority::{Facility, Priority};
use crate::record::{BOM, Header, MAX_NAME_BYTES, Name, Record, Span, flag};
use crate::setting::SettingError;
use crate::time::{LocalZone, PLAIN_STAMP_BYTES};

/// The parser of one input.
#[derive(Debug)]
pub struct Parser {
    pub(crate) settings: ParseSettings,
    default_priority: Priority,
    /// No setting changes what the usual header means.
    expects_usual: bool,
    machine_name: String,
    local_zone: LocalZone,
    calendar: Calendar,
    peer_text: AddressText,
    /// The last record's header and supplied names.
    header: Header,
    supplied: Vec<u8>,
    /// The last message that had to be escaped.
    escaped: Vec<u8>,
    /// The time, peer and sender of the unparsed messages to which those two still apply.
    described: Option<(i64, Option<IpAddr>, Option<Credentials>)>,
    journal: JournalBuffers,
}

impl Parser {
    /// `zone` is this machine's. It is the senders' too, unless the settings name another.
    pub fn new(settings: &ParseSettings, machine_name: &str, zone: TimeZone) -> Result<Self, SettingError> {
        settings.check()?;
        let senders_zone = settings.timezone.as_deref().map(time_zone).transpose()?;
        let usual = Priority::default();
        Ok(Self {
            settings: settings.clone().compiled(),
            default_priority: Priority {
                facility: settings.facility.unwrap_or(usual.facility),
                severity: settings.severity.unwrap_or(usual.severity),
            },
            expects_usual: !(settings.local || settings.unparsed || settings.pid_from_sender)
                && settings.header_as_syslog_ng.is_none(),
            machine_name: if machine_name.is_empty() { "localhost" } else { machine_name }.to_owned(),
            calendar: Calendar::new(senders_zone.unwrap_or_else(|| zone.clone())),
            local_zone: LocalZone::new(zone),
            peer_text: AddressText::default(),
            header: Header::default(),
            supplied: Vec::with_capacity(5 * MAX_NAME_BYTES),
            escaped: Vec::new(),
            described: None,
            journal: JournalBuffers::default(),
        })
    }

    /// Parses one message. `peer_host` is a looked-up name to use in place of the peer's address.
    #[inline(always)]
    pub fn parse<'a>(
        &'a mut self,
        envelope: &'a Envelope<'a>,
        message: Message<'a>,
        peer_host: Option<&str>,
    ) -> Record<'a> {
        if self.settings.journal
            && let Some(parts) = Parts::of(message.bytes)
        {
            return self.parse_entry(envelope, &parts, message.truncated);
        }
        let raw = if self.settings.unparsed {
            self.describe_unparsed(envelope, peer_host);
            message.bytes
        } else {
            let raw = without_line_ending(message.bytes);
            if self.settings.escape.as_ref().is_some_and(|escape| escape.may_change(raw)) {
                self.describe_escaped(raw, envelope, peer_host);
                &self.escaped
            } else {
                self.describe(raw, envelope, peer_host);
                raw
            }
        };
        if self.settings.slash_in_program {
            self.header.set(flag::SLASH_IN_PROGRAM, true);
        }
        self.header.raw_length.set(raw.len() as u32);
        self.header.supplied_length.set(self.supplied.len() as u16);
        if message.truncated {
            self.header.set(flag::TRUNCATED, true);
            self.described = None;
        }
        Record { envelope, header: &self.header, raw, supplied: &self.supplied, fields: Default::default(), serial: 0 }
    }

    /// For a sender's whole message in the most usual form, calls `each` with the record that [`Parser::parse`] would
    /// give without a `peer_host`. It takes far fewer steps. For any other message it returns false.
    #[inline(always)]
    pub fn parse_usual(
        &mut self,
        envelope: &Envelope<'_>,
        message: Message<'_>,
        each: impl FnOnce(&Record<'_>),
    ) -> bool {
        let raw = without_line_ending(message.bytes);
        if message.truncated || self.settings.journal || envelope.peer.is_none() {
            return false;
        }
        let Some(mut header) = self.usual_header(raw, envelope) else { return false };
        if self.settings.escape.as_ref().is_some_and(|escape| escape.may_change(raw)) {
            return false;
        }
        header.set(flag::SLASH_IN_PROGRAM, self.settings.slash_in_program);
        header.raw_length.set(raw.len() as u32);
        each(&Record { envelope, header: &header, raw, supplied: &[], fields: Default::default(), serial: 0 });
        true
    }

    #[inline(always)]
    fn describe(&mut self, raw: &[u8], envelope: &Envelope<'_>, peer_host: Option<&str>) {
        self.supplied.clear();
        if let Some(header) = self.usual_header(raw, envelope) {
            self.header = header;
        } else {
            if self.settings.header_as_syslog_ng.is_some() {
                return self.describe_as_syslog_ng(raw, envelope, peer_host);
            }
            self.read_any_header(raw, envelope);
        }
        let names_its_host = !self.header.names[Name::Host as usize].is_empty();
        if !names_its_host || self.settings.local || envelope.peer.is_none() || peer_host.is_some() {
            self.supply_hosts(envelope, peer_host);
        }
    }

    #[inline(never)]
    fn describe_escaped(&mut self, raw: &[u8], envelope: &Envelope<'_>, peer_host: Option<&str>) {
        let (mut escaped, limit) = (std::mem::take(&mut self.escaped), self.settings.max_escaped_bytes.max(raw.len()));
        let is_whole = self.settings.escape.as_ref().is_some_and(|escape| escape.apply(raw, limit, &mut escaped));
        self.describe(&escaped, envelope, peer_host);
        self.header.set(flag::TRUNCATED, !is_whole);
        self.escaped = escaped;
    }

    /// The text has no say in this header, so the lines that arrived together share one.
    #[inline(always)]
    fn describe_unparsed(&mut self, envelope: &Envelope<'_>, peer_host: Option<&str>) {
        let arrival = peer_host.is_none().then_some((envelope.received, envelope.peer, envelope.sender));
        if arrival.is_none() || arrival != self.described {
            self.describe(&[], envelope, peer_host);
            self.described = arrival;
        }
    }

    #[inline(always)]
    fn usual_header(&mut self, raw: &[u8], envelope: &Envelope<'_>) -> Option<Header> {
        if self.expects_usual
            && envelope.sender.is_none()
            && let Some((priority, start)) = read_priority(raw)
            && let Some(mut header) = usual::read(raw, start, &mut self.calendar, envelope.received)
            && (!self.settings.header_by_position
                || positional::host_length(&raw[start + PLAIN_STAMP_BYTES..]).is_some())
        {
            header.set_priority(priority);
            return Some(header);
        }
        None
    }

    #[inline(never)]
    fn read_any_header(&mut self, raw: &[u8], envelope: &Envelope<'_>) {
        self.header = Header::default();
        let (mut priority, mut stamp) = (self.default_priority, None);
        if self.settings.unparsed {
            self.header.set(flag::UNPARSED, true);
        } else {
            let start;
            (priority, start) = read_priority(raw).unwrap_or((priority, 0));
            stamp = self.read_fields(raw, start);
        }
        self.settle(priority, stamp, envelope);
    }

    /// Completes a header whose names have been read.
    #[inline(always)]
    fn settle(&mut self, mut priority: Priority, stamp: Option<Stamp>, envelope: &Envelope<'_>) {
        if priority.facility == Facility::KERN && envelope.sender.is_some_and(|sender| sender.uid != 0) {
            priority.facility = Facility::USER;
        }
        self.header.set_priority(priority);
        self.settle_time(stamp, envelope.received);
        if self.settings.tag.is_some() || self.settings.pid_from_sender {
            self.supply_tag(envelope);
        }
    }

    #[inline(always)]
    fn read_fields(&mut self, raw: &[u8], mut start: usize) -> Option<Stamp> {
        // rsyslog's `protocol-version` is 0 for a message that reached it in the BSD form.
        let has_version = match raw[start..] {
            [b'1', b' ', ..] => true,
            [b'0', b' ', next, ..] => next.is_ascii_digit(),
            _ => false,
        };
        if start > 0 && has_version {
            if let Some(stamp) = rfc5424::read(raw, start + 2, &mut self.header) {
                return stamp;
            }
            // A version and a timestamp, but then not the fields of RFC 5424.
            let text = &raw[start + 2..];
            if stamp::iso(text).is_some() || !self.settings.local && rfc3164::epoch_time(text).is_some() {
                start += 2;
            }
        }
        let senders = Senders {
            local: self.settings.local,
            name_their_host: !self.settings.local || self.settings.keep_hostname,
            machine_name: self.machine_name.as_bytes(),
        };
        if self.settings.header_by_position {
            return positional::read(raw, start, senders.name_their_host, &mut self.header);
        }
        rfc3164::read(raw, start, senders, &mut self.header)
    }

    #[inline(always)]
    fn settle_time(&mut self, stamp: Option<Stamp>, received: i64) {
        let trusted = !self.settings.local || self.settings.keep_timestamp;
        let written = match &stamp {
            Some(stamp) if trusted && !stamp.clock_is_unset => self.calendar.resolve(stamp, received),
            _ => None,
        };
        if written.is_none() {
            self.header.set(flag::PLAIN_TIME, false);
        }
        self.header.set_time(written.unwrap_or_else(|| self.local_zone.time(received)));
    }

    /// Notes whom the message came from, and makes that its host unless it names one that is to be kept.
    #[inline(never)]
    fn supply_hosts(&mut self, envelope: &Envelope<'_>, peer_host: Option<&str>) {
        let configured = self.settings.hostname.as_deref().filter(|name| !name.is_empty());
        let from_host = match (peer_host.filter(|name| !name.is_empty()), envelope.peer) {
            (Some(name), _) => name.as_bytes(),
            (None, Some(peer)) if !self.settings.local => self.peer_text.of(peer),
            _ => configured.unwrap_or(&self.machine_name).as_bytes(),
        };
        self.header.from_host = Span::supply(from_host, &mut self.supplied);
        let host = &mut self.header.names[Name::Host as usize];
        if host.is_empty() || self.settings.local && !self.settings.keep_hostname {
            *host = configured.map_or(self.header.from_host, |name| Span::supply(name.as_bytes(), &mut self.supplied));
            self.header.set(flag::PLAIN_HOST | flag::PLAIN_TIME, false);
        }
    }

    fn supply_tag(&mut self, envelope: &Envelope<'_>) {
        let [_, app, pid, _] = &mut self.header.names;
        let before = self.supplied.len();
        let mut colon = None;
        if let Some(tag) = self.settings.tag.as_deref().filter(|_| app.is_empty()) {
            *app = Span::supply(tag.strip_suffix(':').unwrap_or(tag).as_bytes(), &mut self.supplied);
            colon = Some(tag.ends_with(':'));
        }
        if let Some(sender) = envelope.sender.filter(|_| self.settings.pid_from_sender) {
            *pid = Span::supply(itoa::Buffer::new().format(sender.pid).as_bytes(), &mut self.supplied);
        }
        if let Some(colon) = colon {
            self.header.set(flag::TAG_COLON, colon);
        }
        if self.supplied.len() > before {
            self.header.set(flag::PLAIN | flag::WRITTEN_TAG, false);
        }
    }
}

#[inline]
fn without_line_ending(mut bytes: &[u8]) -> &[u8] {
    while let [rest @ .., 0 | b'\r' | b'\n'] = bytes {
        bytes = rest;
    }
    bytes
}

/// Reads `<PRI>` and returns where it ends.
#[inline(always)]
pub(crate) fn read_priority(raw: &[u8]) -> Option<(Priority, usize)> {
    let digit = |byte: &u8| u16::from(byte - b'0');
    let text = if raw.first() == Some(&b'<') { raw } else { raw.strip_prefix(BOM).or(raw.strip_prefix(b" "))? };
    let (code, rest) = match text {
        [b'<', a @ b'0'..=b'9', b @ b'0'..=b'9', b'>', rest @ ..] => (digit(a) * 10 + digit(b), rest),
        [b'<', a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', b'>', rest @ ..] => {
            (digit(a) * 100 + digit(b) * 10 + digit(c), rest)
        }
        [b'<', a @ b'0'..=b'9', b'>', rest @ ..] => (digit(a), rest),
        _ => return None,
    };
    Some((Priority::from_code(code.try_into().ok()?)?, raw.len() - rest.len()))
}
