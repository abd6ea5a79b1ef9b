//! What is known of a line, from its index or else from its text.

use std::io::Write;

use clap::ValueEnum;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use ringlog_index::{Line, Lines};
use ringlog_syslog::{Envelope, Message, ParseSettings, Parser, Priority};
use serde::Deserialize;

/// The parser gives a date with no year the one nearest to a time. This long before a file's last change, that puts
/// its lines in the year that ends there. The odd microsecond tells a line with no time, which is given this one.
const HALF_A_YEAR: i64 = 180 * 86_400 * 1_000_000 + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Key {
    Uid,
    Tenant,
    Input,
    Host,
    #[value(alias = "program")]
    App,
    Facility,
    Severity,
    #[value(aliases = ["select", "selector"])]
    Priority,
    Boot,
    File,
}

impl Key {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// None is for what cannot be told. A name that the record is known to lack is empty.
#[derive(Clone, Copy, Default)]
pub struct Facts<'a> {
    pub time: Option<i64>,
    pub priority: Option<Priority>,
    pub uid: Option<Option<u32>>,
    pub tenant: Option<&'a [u8]>,
    pub input: Option<&'a [u8]>,
    pub host: Option<&'a [u8]>,
    pub app: Option<&'a [u8]>,
    pub boot: Option<u64>,
}

impl<'a> Facts<'a> {
    pub fn indexed(lines: &'a Lines, line: &Line, boot: u64) -> Self {
        let (origin, (host, app)) = (lines.origin(line), lines.names(line).unzip());
        Facts {
            time: Some(line.received),
            priority: line.priority(),
            uid: origin.map(|origin| origin.uid),
            tenant: origin.map(|origin| origin.tenant.as_bytes()),
            input: origin.map(|origin| origin.input.as_bytes()),
            host,
            app,
            boot: Some(boot),
        }
    }

    pub fn or(self, other: Self) -> Self {
        Facts {
            time: self.time.or(other.time),
            priority: self.priority.or(other.priority),
            uid: self.uid.or(other.uid),
            tenant: self.tenant.or(other.tenant),
            input: self.input.or(other.input),
            host: self.host.or(other.host),
            app: self.app.or(other.app),
            boot: self.boot.or(other.boot),
        }
    }

    /// Appends nothing for a value that is absent or unknown.
    pub fn write(&self, key: Key, file: &str, out: &mut Vec<u8>) {
        let (facility, severity) = self.priority.map(|it| (it.facility.name(), it.severity.name())).unzip();
        let _ = match key {
            Key::Uid => self.uid.flatten().map(|uid| write!(out, "{uid}")),
            Key::Tenant => self.tenant.map(|name| out.write_all(name)),
            Key::Input => self.input.map(|name| out.write_all(name)),
            Key::Host => self.host.map(|name| out.write_all(name)),
            Key::App => self.app.map(|name| out.write_all(name)),
            Key::Facility => facility.map(|name| out.write_all(name.as_bytes())),
            Key::Severity => severity.map(|name| out.write_all(name.as_bytes())),
            Key::Priority => facility.zip(severity).map(|(facility, severity)| write!(out, "{facility}.{severity}")),
            Key::Boot => self.boot.map(|boot| write!(out, "{boot:016x}")),
            Key::File => Some(out.write_all(file.as_bytes())),
        };
    }
}

/// Reads the lines of one file, in any of the standard formats.
pub struct LineParser {
    parser: Parser,
    envelope: Envelope<'static>,
    may_be_json: bool,
    json: Option<JsonLine>,
}

#[derive(Deserialize)]
struct JsonLine {
    received: String,
    pri: u16,
    host: String,
    app: Option<String>,
    input: String,
    sender: Option<JsonSender>,
    tenant: Option<String>,
}

#[derive(Deserialize)]
struct JsonSender {
    uid: u32,
}

impl LineParser {
    /// Where the format is known to be another, a line that looks like the daemon's JSON is a sender's own.
    pub fn new(modified: i64, may_be_json: bool, zone: &TimeZone) -> Self {
        let parser = Parser::new(&ParseSettings::default(), "-", zone.clone()).expect("the defaults are valid");
        let received = modified / 1_000_000 * 1_000_000 - HALF_A_YEAR;
        LineParser { parser, envelope: Envelope { received, ..Envelope::default() }, may_be_json, json: None }
    }

    pub fn parse<'a>(&'a mut self, line: &'a [u8]) -> Facts<'a> {
        if self.may_be_json
            && line.starts_with(b"{")
            && let Ok(json) = serde_json::from_slice(line)
        {
            let json = &*self.json.insert(json);
            return Facts {
                time: json.received.parse().ok().map(Timestamp::as_microsecond),
                priority: Priority::from_index(json.pri),
                uid: Some(json.sender.as_ref().map(|sender| sender.uid)),
                tenant: Some(json.tenant.as_deref().unwrap_or_default().as_bytes()),
                input: Some(json.input.as_bytes()),
                host: Some(json.host.as_bytes()),
                app: Some(json.app.as_deref().unwrap_or_default().as_bytes()),
                boot: None,
            };
        }
        let record = self.parser.parse(&self.envelope, Message { bytes: line, truncated: false }, None);
        let time = Some(record.time().micros()).filter(|&time| time != self.envelope.received);
        let priority = matches!(line, [b'<', b'0'..=b'9', ..]).then(|| record.priority());
        let (host, app) = (time.is_some() || priority.is_some()).then(|| (record.host(), record.app())).unzip();
        Facts { time, priority, host: host.filter(|&host| host != b"-"), app, ..Facts::default() }
    }
}
