//! What each stage costs for one message: `cargo bench -p ringlog-syslog [-- NAME]`.
//!
//! The traffic varies in length, host, tag and time, so that the branch predictor cannot learn it.

use std::hint::black_box;
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use ringlog_syslog::*;

const MESSAGES: usize = 16_384;
const READ_BYTES: usize = 64 * 1024;
const APPS: [&str; 6] = ["sshd", "postfix/smtpd", "cron", "nginx", "systemd-logind", "dovecot"];
const WORDS: &str =
    "connection from user session opened closed for request status=ok 192.0.2.17 port 4022 queued as sent";
const ENVELOPE: Envelope<'static> = Envelope {
    input: "network",
    received: 1_773_480_367_123_456,
    peer: Some(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST)),
    sender: None,
    proven: false,
    tenant: "",
    peer_name: "",
    file: "",
};

#[derive(Clone, Copy)]
enum Shape {
    Bsd,
    Local,
    Rfc5424,
    Json,
    KeyValue,
}

fn traffic(shape: Shape) -> Vec<u8> {
    let mut state = 1u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    let words: Vec<&str> = WORDS.split(' ').collect();
    let mut stream = String::new();
    for _ in 0..MESSAGES {
        let (pri, second, host, app, pid) = (below(192), below(60), below(50), APPS[below(6)], 100 + below(30_000));
        let end = stream.len() + 100 + below(200);
        stream += &match shape {
            Shape::Bsd | Shape::Json | Shape::KeyValue => {
                format!("<{pri}>Mar 14 09:26:{second:02} host{host} {app}[{pid}]:")
            }
            Shape::Local => format!("<{pri}>Mar 14 09:26:{second:02} {app}[{pid}]:"),
            Shape::Rfc5424 => format!(
                "<{pri}>1 2026-03-14T09:26:{second:02}.{pid:06}+01:00 host{host} {app} {pid} ID7 [meta seq=\"{pid}\"]"
            ),
        };
        let (user, level, status, bytes) =
            (words[below(words.len())], ["info", "error"][below(2)], below(600), below(99_999));
        let (start, finish) = match shape {
            Shape::Json => {
                let user = format!(r#""user":{{"name":"{user}","id":{pid}}}"#);
                (format!(r#" {{"level":"{level}",{user},"status":{status},"bytes":{bytes},"ok":true,"text":""#), "\"}")
            }
            Shape::KeyValue => (
                format!(r#" level={level} user.name="{user}" id={pid} status={status} bytes={bytes} ok=true text=""#),
                "\"",
            ),
            _ => (String::new(), ""),
        };
        stream += &start;
        while stream.len() < end {
            stream += " ";
            stream += words[below(words.len())];
        }
        stream += finish;
        stream += "\n";
    }
    stream.into_bytes()
}

fn twenty_filters() -> Vec<Filter> {
    let texts = ["segfault", "health check", "out of memory", "[UFW ", "deprecated", "heartbeat", "status=bounced"];
    let more_texts = ["favicon.ico", "link is down", "I/O error"];
    let regexes = [
        r"Failed password for \w+",
        r"\d+ bytes lost",
        r"(?i)timed? out",
        r"GET /(admin|login)\b",
        r"uid=\d+ denied",
        r"^panic: ",
        r"temperature \d{2,3}C",
        r"[a-f0-9]{8}-trace",
        r"retry \d+ of \d+",
        r"(fatal|critical) error",
    ];
    let contains = texts.into_iter().chain(more_texts).map(|text| Condition::Contains(Field::Msg, text.to_owned()));
    let matches = regexes.into_iter().map(|regex| Condition::Regex(Field::Msg, regex.parse().unwrap()));
    contains.chain(matches).map(|when| Filter { when: Some(when), then: Action::Drop }).collect()
}

fn parse_and_test(syntax: Syntax) -> Vec<Filter> {
    let is_debug = Condition::Equals(Field::Named("level".parse().unwrap()), "debug".to_owned());
    vec![Filter { when: None, then: Action::Parse(syntax) }, Filter { when: Some(is_debug), then: Action::Drop }]
}

/// Every stage, in the order and the batch sizes of the daemon.
struct Pipeline {
    framer: Framer,
    parser: Parser,
    filters: FilterChain,
    formatter: Formatter,
    messages: BatchWriter,
    records: BatchWriter,
    lines: Vec<u8>,
}

impl Pipeline {
    /// Returns the time spent in the reader's, the worker's and the output's stages.
    fn run(&mut self, stream: &[u8]) -> [Duration; 3] {
        let mut spent = [Duration::ZERO; 3];
        let mut buffer = Vec::new();
        for chunk in stream.chunks(READ_BYTES) {
            // As after a real read, the bytes are in the cache.
            chunk.clone_into(&mut buffer);
            let read = buffer.as_slice();
            let stages: [&dyn Fn(&mut Self); 3] = [&|this| this.frame(read), &Self::parse, &Self::format];
            for (stage, spent) in stages.into_iter().zip(&mut spent) {
                let start = Instant::now();
                stage(self);
                *spent += start.elapsed();
            }
        }
        spent
    }

    fn frame(&mut self, read: &[u8]) {
        self.messages.clear();
        self.messages.begin_run(&ENVELOPE);
        self.framer.feed(read, |bytes, truncated| self.messages.push_message(bytes, truncated));
    }

    fn parse(&mut self) {
        self.records.clear();
        for run in runs(self.messages.bytes()).map(Result::unwrap) {
            self.records.begin_run(&run.envelope);
            for message in run.messages().map(Result::unwrap) {
                if let (Verdict::Keep, record) = self.filters.apply(self.parser.parse(&run.envelope, message, None)) {
                    self.records.push_record(&record);
                }
            }
        }
    }

    fn format(&mut self) {
        self.lines.clear();
        for run in runs(self.records.bytes()).map(Result::unwrap) {
            for record in run.records().map(Result::unwrap) {
                self.formatter.write(&record, &mut self.lines);
                self.lines.push(b'\n');
            }
        }
        black_box(&self.lines);
    }
}

fn measure(name: &str, shape: Shape, filters: &[Filter], format: &Format) {
    let settings = ParseSettings { local: matches!(shape, Shape::Local), ..ParseSettings::default() };
    let mut pipeline = Pipeline {
        framer: Framer::new(Framing::Auto, READ_BYTES),
        parser: Parser::new(&settings, "machine", TimeZone::UTC).unwrap(),
        filters: FilterChain::new(filters),
        formatter: Formatter::new(format, TimeZone::UTC),
        messages: BatchWriter::default(),
        records: BatchWriter::default(),
        lines: Vec::new(),
    };
    let stream = traffic(shape);
    let best = (0..40).map(|_| pipeline.run(&stream)).min_by_key(|spent| spent.iter().sum::<Duration>()).unwrap();
    let [frame, parse, format] = best.map(|spent| spent.as_nanos() as f64 / MESSAGES as f64);
    println!("{name:<24}{frame:>8.0}{parse:>8.0}{format:>8.0}{:>8.0}", frame + parse + format);
}

fn main() {
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let rsyslog = Format::Template(Template::rsyslog_builtin("RSYSLOG_FileFormat").unwrap());
    let of_fields = Format::Template("{host} {.level} {.user.name} {.status} {.bytes}".parse().unwrap());
    let cases = [
        ("bsd-traditional", Shape::Bsd, vec![], Format::Traditional),
        ("bsd-rfc3339", Shape::Bsd, vec![], Format::Rfc3339),
        ("bsd-rfc5424", Shape::Bsd, vec![], Format::Rfc5424),
        ("bsd-template", Shape::Bsd, vec![], rsyslog),
        ("local-rfc3339", Shape::Local, vec![], Format::Rfc3339),
        ("rfc5424-json", Shape::Rfc5424, vec![], Format::Json),
        ("rfc5424-20-filters-json", Shape::Rfc5424, twenty_filters(), Format::Json),
        ("fields-json", Shape::Json, parse_and_test(Syntax::Json), of_fields.clone()),
        ("fields-key-value", Shape::KeyValue, parse_and_test(Syntax::KeyValue), of_fields),
    ];
    println!("{:<24}{:>8}{:>8}{:>8}{:>8}", "ns for each message", "frame", "parse", "format", "all");
    for (name, shape, filters, format) in cases.iter().filter(|case| case.0.contains(&wanted)) {
        measure(name, *shape, filters, format);
    }
}
