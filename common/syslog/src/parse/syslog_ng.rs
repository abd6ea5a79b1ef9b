//! Reads a header as syslog-ng does, so that the filters and paths of its configs see the same host and program.

use serde::{Deserialize, Serialize};

use super::stamp::{self, Stamp};
use super::{Parser, read_priority, rfc5424};
use crate::envelope::Envelope;
use crate::pattern::Pattern;
use crate::priority::Facility;
use crate::record::{Header, MAX_NAME_BYTES, Name, Span, flag};
use crate::time::Time;

/// No header is looked for past this, so that every position fits its place in the record.
const MAX_HEADER_BYTES: usize = 1000;
const FORWARDED: &[u8] = b"Message forwarded from ";
const REPEATED: &[u8] = b"last message repeated";

/// The options of a syslog-ng source that bear on a message's header.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SyslogNgHeader {
    pub form: HeaderForm,
    /// The word after the time is the host.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_host: bool,
    /// Unless it has characters that no host name has.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub check_host: bool,
    /// Or matches this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bad_host: Option<Pattern>,
    pub peer: PeerName,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum HeaderForm {
    #[default]
    Bsd,
    /// A message that is not in this form is read as `Bsd`.
    Rfc5424,
    OnlyPriority,
    Absent,
}

/// What a network sender is called, once its name has been looked up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PeerName {
    #[default]
    Address,
    Short,
    Full,
}

impl Parser {
    #[inline(never)]
    pub(super) fn describe_as_syslog_ng(&mut self, raw: &[u8], envelope: &Envelope<'_>, peer_host: Option<&str>) {
        let Some(options) = &self.settings.header_as_syslog_ng else { return };
        let header = &mut self.header;
        *header = Header::default();
        let written = read_priority(raw).filter(|_| self.settings.reads_priority());
        let (priority, start) = written.unwrap_or((self.default_priority, 0));
        let may_be_rfc5424 = options.form == HeaderForm::Rfc5424 && raw[start..].starts_with(b"1 ");
        let mut stamp = None;
        if let Some(read) = may_be_rfc5424.then(|| rfc5424::read(raw, start + 2, header)).flatten() {
            stamp = read;
        } else if matches!(options.form, HeaderForm::OnlyPriority | HeaderForm::Absent) {
            header.body_start.set(start as u16);
            header.msg_start.set(start as u32);
            header.set(flag::UNPARSED, options.form == HeaderForm::Absent);
        } else {
            let mut cursor = Cursor { raw: &raw[..raw.len().min(MAX_HEADER_BYTES)], at: start, header };
            stamp = cursor.time();
            let is_kernels = stamp.is_none() && self.settings.local && priority.facility == Facility::KERN;
            let has_tag = stamp.is_none() || cursor.host(options);
            cursor.header.body_start.set(cursor.at as u16);
            if is_kernels {
                cursor.header.names[Name::App as usize] = Span::supply(b"kernel", &mut self.supplied);
            } else if has_tag {
                cursor.tag(&mut self.supplied);
            }
            cursor.header.msg_start.set(cursor.at as u32);
        }
        let peer_host = match options.peer {
            PeerName::Address => None,
            PeerName::Short => peer_host.and_then(|name| name.split('.').next()),
            PeerName::Full => peer_host,
        };
        if !self.settings.keep_hostname {
            header.names[Name::Host as usize] = Span::default();
        }
        let stamp = stamp.filter(|_| self.settings.keep_timestamp);
        self.settle(priority, stamp, envelope);
        if stamp.is_none() && self.settings.timezone.is_some() {
            self.header.set_time(Time::in_zone(envelope.received, &self.calendar.zone));
        }
        self.supply_hosts(envelope, peer_host);
    }
}

struct Cursor<'a> {
    raw: &'a [u8],
    at: usize,
    header: &'a mut Header,
}

impl Cursor<'_> {
    fn skip(&mut self, wanted: impl Fn(u8) -> bool) -> std::ops::Range<usize> {
        let start = self.at;
        self.at += self.raw[start..].iter().take_while(|byte| wanted(**byte)).count();
        start..self.at
    }

    fn take(&mut self, text: &[u8]) -> bool {
        let is_there = self.raw[self.at..].starts_with(text);
        self.at += if is_there { text.len() } else { 0 };
        is_there
    }

    /// Also passes over the counter and the mark that Cisco's devices put before it.
    fn time(&mut self) -> Option<Stamp> {
        let start = self.at;
        self.skip(|byte| byte.is_ascii_digit());
        if !self.take(b": ") {
            self.at = start;
        }
        self.skip(|byte| byte == b' ');
        let _ = self.take(b"*") || self.take(b".");
        let text = &self.raw[self.at..];
        let (stamp, length) = iso(text).or_else(|| bsd(text))?;
        self.at += length;
        self.take(b":");
        self.skip(|byte| byte == b' ');
        Some(stamp)
    }

    /// Returns whether a tag may follow.
    fn host(&mut self, options: &SyslogNgHeader) -> bool {
        let mut host = 0..0;
        if self.take(FORWARDED) {
            host = self.skip(|byte| byte != b':');
            self.skip(|byte| byte == b' ' || byte == b':');
        }
        let is_repeat = self.raw[self.at..].strip_prefix(REPEATED).is_some_and(|rest| !rest.is_empty());
        if host.is_empty() && options.has_host && !is_repeat {
            host = self.skip(|byte| byte != b' ' && byte != b'[');
            if !self.take(b" ") || !options.is_host(&self.raw[host.clone()]) {
                (self.at, host) = (host.start, 0..0);
            }
            self.skip(|byte| byte == b' ');
        }
        self.header.names[Name::Host as usize] = name(host);
        !is_repeat
    }

    fn tag(&mut self, supplied: &mut Vec<u8>) {
        let app = self.skip(|byte| !b" [:".contains(&byte));
        let mut pid = 0..0;
        if self.take(b"[") {
            pid = self.skip(|byte| !b" ]:".contains(&byte));
            pid.end = if self.at == self.raw.len() { pid.start } else { pid.end };
            self.take(b"]");
        }
        let (has_colon, has_space) = (self.take(b":"), self.take(b" "));
        let [_, app_span, pid_span, _] = &mut self.header.names;
        if app.is_empty() {
            // With no name to mark its start, the tag has to count as what leads up to the text.
            self.at = self.at.min(app.start + MAX_NAME_BYTES);
            (*pid_span, self.header.msg_lead) = (Span::supply(&self.raw[pid], supplied), (self.at - app.start) as u8);
        } else {
            (*app_span, *pid_span, self.header.msg_lead) = (name(app), name(pid), has_space.into());
        }
        self.header.set(flag::TAG_COLON, has_colon);
        self.header.set(flag::PLAIN_BODY | flag::WRITTEN_TAG, true);
    }
}

fn name(range: std::ops::Range<usize>) -> Span {
    Span::written(range.start..range.end.min(range.start + MAX_NAME_BYTES))
}

impl SyslogNgHeader {
    fn is_host(&self, word: &[u8]) -> bool {
        let is_ipv6 = |start: &[u8]| {
            let is_group = |group: &[u8]| group.len() <= 4 && group.iter().all(u8::is_ascii_hexdigit);
            start.split(|byte| *byte == b':').enumerate().all(|(index, group)| index < 7 && is_group(group))
        };
        let is_usual = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:@/".contains(byte);
        word.len() <= MAX_NAME_BYTES
            && memchr::memrchr(b':', word).is_none_or(|colon| is_ipv6(&word[..colon]))
            && (!self.check_host || word.iter().all(is_usual))
            && !self.bad_host.as_ref().is_some_and(|pattern| pattern.is_match(word))
    }
}

/// The only zones are `Z` and `+hh:mm`.
fn iso(text: &[u8]) -> Option<(Stamp, usize)> {
    let [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', ..] = text else { return None };
    let (stamp, rest) = stamp::iso(text)?;
    let read = &text[..text.len() - rest.len()];
    match read[19..].iter().position(|byte| b"+-z".contains(byte)) {
        Some(zone) if read.len() - zone != 25 => stamp::iso(&read[..19 + zone]).map(|(stamp, _)| (stamp, 19 + zone)),
        _ => Some((stamp, read.len())),
    }
}

/// The day takes two places, and a year may stand on either side of the clock.
fn bsd(text: &[u8]) -> Option<(Stamp, usize)> {
    let [_, _, _, b' ', _, _, b' ', ..] = text else { return None };
    let (mut stamp, rest) = stamp::bare_bsd(text)?;
    let length = text.len() - rest.len();
    match rest.strip_prefix(b" ").and_then(stamp::year) {
        Some((year, [b' ', ..])) if length == 15 => {
            stamp.minute.year = Some(year);
            Some((stamp, length + 5))
        }
        _ => Some((stamp, length)),
    }
}
