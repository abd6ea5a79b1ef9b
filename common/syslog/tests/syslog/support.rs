//! What the tests share: a way to receive one message, and generators.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ringlog_syslog::*;
use ron::extensions::Extensions;
use serde_json::Value;

/// Central Europe, from its rule, so that no zone database is needed.
pub fn paris() -> TimeZone {
    TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
}

pub fn micros(time: &str) -> i64 {
    time.parse::<Timestamp>().unwrap().as_microsecond()
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(514), failure_persistence: None, ..Config::default() }
}

pub fn ron_options() -> ron::Options {
    ron::Options::default().with_default_extension(Extensions::IMPLICIT_SOME | Extensions::UNWRAP_VARIANT_NEWTYPES)
}

pub fn from_ron<T: serde::de::DeserializeOwned>(text: &str) -> T {
    ron_options().from_str(text).unwrap()
}

pub fn template(source: &str) -> Format {
    Format::Template(source.parse().unwrap())
}

pub fn standard_formats() -> [Format; 6] {
    [Format::Traditional, Format::Rfc3339, Format::Rfc3164, Format::Rfc5424, Format::Raw, Format::Json]
}

pub fn written(record: &Record<'_>, format: &Format) -> String {
    let mut out = Vec::new();
    Formatter::new(format, paris()).write(record, &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

/// An input on a machine called `box.example.org`, in Paris.
#[derive(Clone, Debug)]
pub struct Input {
    pub settings: ParseSettings,
    pub envelope: Envelope<'static>,
    pub filters: Vec<Filter>,
}

impl Input {
    pub fn network() -> Self {
        let received = micros("2026-03-14T08:30:00.123456Z");
        let envelope = Envelope { input: "net", received, peer: "192.0.2.9".parse().ok(), ..Envelope::default() };
        Self { settings: ParseSettings::default(), envelope, filters: Vec::new() }
    }

    pub fn local() -> Self {
        let mut input = Self::network().with(|settings| settings.local = true);
        let sender = Some(Credentials { pid: 77, uid: 1000, gid: 100 });
        input.envelope = Envelope { input: "local", peer: None, sender, ..input.envelope };
        input
    }

    pub fn with(mut self, change: impl FnOnce(&mut ParseSettings)) -> Self {
        change(&mut self.settings);
        self
    }

    pub fn at(mut self, time: &str) -> Self {
        self.envelope.received = micros(time);
        self
    }

    pub fn filtered(self, filters: &str) -> Self {
        Self { filters: from_ron(filters), ..self }
    }

    pub fn parser(&self) -> Parser {
        Parser::new(&self.settings, "box.example.org", paris()).unwrap()
    }

    /// Parses and filters a message, and hands it to `look` after a trip through a batch.
    pub fn receive<T>(&self, message: impl AsRef<[u8]>, look: impl FnOnce(Verdict, &Record<'_>) -> T) -> T {
        let (mut parser, mut chain) = (self.parser(), FilterChain::new(&self.filters));
        let message = Message { bytes: message.as_ref(), truncated: false };
        let (verdict, record) = chain.apply(parser.parse(&self.envelope, message, None));
        let mut batch = BatchWriter::default();
        batch.begin_run(&self.envelope);
        batch.push_record(&record);
        assert!(
            batch.len()
                <= max_entry_bytes(message.bytes.len())
                    + record.fields().scope(Scope::Message).map_or(0, |_| MAX_FIELDS_BYTES)
        );
        let run = runs(batch.bytes()).next().unwrap().unwrap();
        look(verdict, &run.records().next().unwrap().unwrap())
    }

    pub fn line(&self, message: impl AsRef<[u8]>, format: &Format) -> String {
        self.receive(message, |_, record| written(record, format))
    }

    pub fn show(&self, message: impl AsRef<[u8]>, source: &str) -> String {
        self.line(message, &template(source))
    }

    pub fn json(&self, message: impl AsRef<[u8]>) -> Value {
        serde_json::from_str(&self.line(message, &Format::Json)).unwrap()
    }
}

/// Bytes made of the pieces of real headers, in any order, with noise between them.
pub fn header_soup() -> impl Strategy<Value = Vec<u8>> {
    #[rustfmt::skip]
    let pieces = vec![
        "<13>", "<191>", "<999>", "1 ", "- ", "-", " ", ":", ": ", "Mar 14 09:26:07", "Feb 29 23:59:60 ", "Jan  1 ", "2024 ",
        "2024-03-19T05:44:10", "9999-12-31T23:59:59-23:59 ", "0000-01-01T00:00:00Z ", ".123", "Z", "+05:30", " UTC", "host ",
        "app", "[12]", "[", "]", "[id a=\"b\"]", " a=\"", "\\", "\"", "%SYS-5-X: ", "::1 ", "12: ", "*", "\u{feff}", "\n", "\0",
        "é", "/", "..", "secret",
    ];
    let piece = prop_oneof![
        12 => prop::sample::select(pieces).prop_map(|piece| piece.as_bytes().to_vec()),
        2 => prop::collection::vec(any::<u8>(), 0..4),
        1 => (250..260usize).prop_map(|length| vec![b'x'; length]),
    ];
    let starts = vec!["", "<13>", "<13>Mar 14 09:26:07 ", "<13>1 - ", "<13>1 2024-03-19T05:44:10Z h a p m "];
    (prop::sample::select(starts), prop::collection::vec(piece, 0..12))
        .prop_map(|(start, pieces)| [start.as_bytes(), &pieces.concat()].concat())
}

pub fn any_input() -> impl Strategy<Value = Input> {
    let received = prop_oneof![4 => Just(micros("2026-03-14T08:30:00Z")), 1 => any::<i64>()];
    (any::<[bool; 5]>(), received).prop_map(|([local, keep, tag, pid, unparsed], received)| {
        let mut input = if local { Input::local() } else { Input::network() }.with(|settings| {
            (settings.keep_hostname, settings.keep_timestamp, settings.pid_from_sender) = (keep, keep, pid);
            (settings.tag, settings.unparsed) = (tag.then(|| "default".to_owned()), unparsed && tag);
        });
        input.envelope.received = received;
        input
    })
}

/// A template with every field, and every option at least once.
pub const EVERY_FIELD: &str = "{time} {received} {pri} {pri_text} {facility} {facility_code} {severity} {severity_code} \
    {host:upper} {app:lower} {pid:nil} {msgid:csv} {sd:json} {sd[id a]} {msg:2..9,drop_last_lf} {truncated} {input} {peer} \
    {sender} {uid} {gid} {sender_pid} {tenant} {peer_name} {file} {raw:part=2,space_cc} {local} {version} {tag:drop_cc} \
    {program:secpath_replace} {spaced_msg:sp_if_no_1st_sp} {from_host:secpath_drop} {from_host_ip} {date} \
    {time:rfc3164,local} {time:unix} {time:mysql,utc} {time:pgsql} {time:subseconds} {msg:compress_space,escape_tab}";

pub const EVERY_CHANGE: &str = r#"[
    (then: Redact("secret|\\d\\d:|a=")), (then: Rewrite(Msg, "(x)", "$1$1")), (then: Rewrite(Sd("id", "a"), "", "]")),
    (then: Set(Pid, "")), (then: Rewrite(Host, ".", "$0$0")), (then: Set(App, "a b")), (then: Facility("extra3")),
    (when: InRange(Host, "::/0"), then: Severity("err")), (when: Between(Msgid, 0, 9), then: Set(Msg, "")),
]"#;
