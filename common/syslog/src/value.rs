//! The text of each field of a record.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};

use crate::field::Field;
use crate::fields::{Fields, Value};
use crate::format::{address, number};
use crate::parse::read_priority;
use crate::record::{Name, Record, flag};
use crate::time::{Time, TimeWriter};

impl<'a> Record<'a> {
    /// The text of one field, borrowed from the record or else built in `scratch`. `Received` is given in UTC.
    #[inline]
    pub fn value<'s>(&self, field: &Field, scratch: &'s mut Vec<u8>) -> &'s [u8]
    where
        'a: 's,
    {
        match field {
            Field::Msg => return self.msg(),
            Field::Named(path) => return self.field(path).map_or(b"", |value| value.as_text(scratch)),
            _ => {}
        }
        self.stored_value(field).unwrap_or_else(|| {
            scratch.clear();
            self.build_value(field, scratch);
            scratch
        })
    }

    /// Likewise with its kind, which is text for all but a named field. None for one that is absent, or else empty.
    pub fn typed_value<'s>(&self, field: &Field, scratch: &'s mut Vec<u8>) -> Option<Value<'s>>
    where
        'a: 's,
    {
        match field {
            Field::Named(path) => self.field(path).filter(|value| *value != Value::NULL || !path.is_rsyslogs()),
            _ => Some(Value::text(self.value(field, scratch))).filter(|value| !value.bytes.is_empty()),
        }
    }

    fn stored_value(&self, field: &Field) -> Option<&'a [u8]> {
        let boolean = |value: bool| if value { "true" } else { "false" }.as_bytes();
        let or_nil = |text: &'a [u8]| if text.is_empty() { b"-" } else { text };
        Some(match field {
            Field::Host => self.host(),
            Field::App => self.app(),
            Field::Pid => self.pid(),
            Field::Msgid => self.msgid(),
            Field::Raw => self.raw,
            Field::StructuredData => self.structured_data().as_bytes(),
            Field::Facility => self.priority().facility.name().as_bytes(),
            Field::Severity => self.priority().severity.name().as_bytes(),
            Field::Truncated => boolean(self.truncated()),
            Field::Local => boolean(self.envelope.peer.is_none()),
            Field::Proven => boolean(self.envelope.proven && self.envelope.sender.is_some()),
            Field::Parsed => boolean(self.fields.flags() & Fields::PARSED != 0),
            Field::FieldsTruncated => boolean(self.fields.are_truncated()),
            Field::Version => if self.is_rfc5424() { "1" } else { "0" }.as_bytes(),
            Field::Input => self.envelope.input.as_bytes(),
            Field::Tenant => self.envelope.tenant.as_bytes(),
            Field::PeerName => self.envelope.peer_name.as_bytes(),
            Field::File => self.envelope.file.as_bytes(),
            Field::Tag => self.written_tag()?,
            Field::MsgHeader | Field::WrittenHeader if self.header.has(flag::WRITTEN_TAG) => {
                let (app, end) = (self.header.names[Name::App as usize], self.raw.len() - self.msg().len());
                let is_written = !app.is_empty() && !app.is_supplied();
                let start = if is_written { app.range().start } else { self.raw.len() - self.led_msg().len() };
                self.raw.get(start..end).unwrap_or_default()
            }
            Field::Program if self.is_rfc5424() && self.app().is_empty() => b"-",
            Field::Program => self.program(),
            Field::AppName => or_nil(if self.is_rfc5424() { self.app() } else { self.program() }),
            Field::PidOrNil => or_nil(self.pid()),
            Field::MsgidOrNil => or_nil(self.msgid()),
            Field::SdOrNil => or_nil(self.structured_data().as_bytes()),
            Field::RawAfterPri if self.header.has(flag::UNPARSED) => self.raw,
            Field::RawAfterPri => self.raw_from(read_priority(self.raw).map_or(0, |(_, end)| end)),
            Field::ParseSuccess => if self.fields.flags() & Fields::PARSED != 0 { "OK" } else { "FAIL" }.as_bytes(),
            Field::SpacedMsg => self.first_word_as_tag().map_or_else(|| self.led_msg(), |(_, rest)| rest),
            Field::FromHost if !self.header.from_host.is_empty() => self.text(self.header.from_host),
            _ => return None,
        })
    }

    #[inline(never)]
    fn build_value(&self, field: &Field, out: &mut Vec<u8>) {
        let (priority, envelope) = (self.priority(), self.envelope);
        match (field, envelope.sender) {
            (Field::Time, _) => TimeWriter::default().rfc3339(self.time(), out),
            (Field::Received, _) => TimeWriter::default().rfc3339(Time::new(envelope.received, 0, 6, true), out),
            (Field::Pri, _) => number(priority.code(), out),
            (Field::FacilityCode, _) => number(priority.facility.code(), out),
            (Field::SeverityCode, _) => number(priority.severity.code(), out),
            (Field::PriText, _) => {
                out.extend([priority.facility.name(), ".", priority.severity.name()].into_iter().flat_map(str::bytes));
            }
            (Field::Sd(id, param), _) => self.structured_data().write_value(id, param, out),
            (Field::Tag, _) => self.build_tag(out),
            (Field::MsgHeader, _) if !self.app().is_empty() => {
                self.build_tag(out);
                out.extend_from_slice(if self.header.has(flag::TAG_COLON) { b" " } else { b": " });
            }
            (Field::Id, _) => out.extend_from_slice(&self.id()),
            (Field::Digest, sender) => {
                for half in 0..2u8 {
                    let mut hasher = DefaultHasher::new();
                    (half, envelope.received, envelope.input, envelope.file, envelope.peer, sender, self.raw)
                        .hash(&mut hasher);
                    write!(out, "{:016X}", hasher.finish()).expect("writing to a Vec cannot fail");
                }
            }
            (Field::Peer | Field::FromHost | Field::FromHostIp, _) => {
                self.peer_as(field).into_iter().for_each(|peer| address(peer, out));
            }
            (Field::Uid, Some(sender)) => number(sender.uid, out),
            (Field::Gid, Some(sender)) => number(sender.gid, out),
            (Field::SenderPid, Some(sender)) => number(sender.pid, out),
            (Field::Sender, Some(sender)) => {
                for (key, id) in [("pid=", sender.pid), (" uid=", sender.uid), (" gid=", sender.gid)] {
                    out.extend_from_slice(key.as_bytes());
                    number(id, out);
                }
            }
            _ => {}
        }
    }

    /// The peer's address, for which `FromHostIp` has a stand-in on local messages.
    pub(crate) fn peer_as(&self, field: &Field) -> Option<IpAddr> {
        self.envelope.peer.or((*field == Field::FromHostIp).then_some(Ipv4Addr::LOCALHOST.into()))
    }

    /// Where a BSD message has no tag, rsyslog takes its first word, which on the network a colon ends too.
    #[inline]
    fn first_word_as_tag(&self) -> Option<(&'a [u8], &'a [u8])> {
        let app = self.header.names[Name::App as usize];
        // A local message may have a word before its tag, which may or may not be a host.
        if app.range().start > self.header.body_start.get().into() && self.header.has(flag::PLAIN_BODY) {
            let body = self.raw_from(self.header.body_start.get().into());
            return Some(body.split_at(memchr::memchr(b' ', body).unwrap_or(0)));
        }
        let has_app = !app.is_empty();
        (!has_app && !self.is_rfc5424() && !self.header.has(flag::UNPARSED)).then(|| self.split_at_first_word())
    }

    /// JSON from the network with no header before it has no first word.
    #[inline(never)]
    fn split_at_first_word(&self) -> (&'a [u8], &'a [u8]) {
        let after_pri = read_priority(self.raw).map_or(0, |(_, end)| end);
        let text = self.raw_from(self.rsyslogs_body_start(after_pri));
        let has_no_header = text.len() + after_pri == self.raw.len();
        if has_no_header && self.envelope.peer.is_some() && matches!(text.trim_ascii_start(), [b'{' | b'[', ..]) {
            return (b"", text);
        }
        let other_end = if self.envelope.peer.is_some() { b':' } else { b' ' };
        let end = memchr::memchr2(b' ', other_end, text).map_or(text.len(), |at| at + usize::from(text[at] == b':'));
        text.split_at(end)
    }

    /// rsyslog's header ends at the first word with a colon, such as Cisco's `52:`, `fw1:` or a lone `:`.
    fn rsyslogs_body_start(&self, after_pri: usize) -> usize {
        let text_start = self.raw.len() - self.led_msg().len();
        let header = self.raw.get(after_pri..text_start).unwrap_or_default();
        let first_stop = memchr::memchr2(b' ', b':', header).unwrap_or(0);
        let host = self.header.names[Name::Host as usize];
        if header.starts_with(b":") || header[first_stop..].starts_with(b": ") {
            after_pri
        } else if header.ends_with(b" : ") {
            text_start - 2
        } else if header.ends_with(b": ") && !host.is_supplied() && host.range().end + 2 == text_start {
            host.range().start
        } else {
            text_start
        }
    }

    fn written_tag(&self) -> Option<&'a [u8]> {
        if let Some((word, _)) = self.first_word_as_tag() {
            return Some(word);
        }
        let range = usize::from(self.header.body_start.get())..self.raw.len() - self.led_msg().len();
        self.raw.get(range).filter(|_| self.header.has(flag::PLAIN_BODY))
    }

    fn build_tag(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(if self.app().is_empty() && self.is_rfc5424() { b"-" } else { self.app() });
        if !self.pid().is_empty() {
            out.push(b'[');
            out.extend_from_slice(self.pid());
            out.push(b']');
        }
        if self.header.has(flag::TAG_COLON) {
            out.push(b':');
        }
    }

    fn program(&self) -> &'a [u8] {
        let tag = self.first_word_as_tag().map_or(self.app(), |(word, _)| word);
        let other_end = if self.header.has(flag::SLASH_IN_PROGRAM) { b':' } else { b'/' };
        let end = tag.iter().position(|&byte| matches!(byte, b'[' | b':' | ..b' ' | 0x7f..) || byte == other_end);
        &tag[..end.unwrap_or(tag.len())]
    }
}
