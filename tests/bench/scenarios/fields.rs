//! Messages of 200 bytes are parsed into fields, routed on one of them, and written through a template of seven.
//! Every contender must write the very same lines.

use crate::bench::Bench;
use crate::harness::DeliveryCounts;
use crate::job::{Files, Input, Job, Syntax};
use crate::meter;
use crate::table::Table;
use crate::traffic::Streams;

const HEADER: &str = "<134>Mar  4 09:15:02 origin shop[812]: ";
/// Of the text that is parsed, without the header.
const TEXT_BYTES: usize = 200;
const CONNECTIONS: usize = 4;

pub fn json(bench: &Bench) -> Table {
    run(bench, Syntax::Json)
}

pub fn key_value(bench: &Bench) -> Table {
    run(bench, Syntax::KeyValue)
}

fn run(bench: &Bench, syntax: Syntax) -> Table {
    let job = Job { input: Input::Tcp { connections: CONNECTIONS }, files: Files::ByField(syntax), relay: false };
    let count = bench.scaled(1_000_000) as usize;
    let stream = |first| (first..count).step_by(CONNECTIONS).map(|id| message(id, syntax)).collect::<String>().into();
    let streams = Streams::of((0..CONNECTIONS).map(stream).collect());
    let lines: Vec<String> = (0..count).map(line).collect();
    let files: Vec<String> = job.output_files().into_iter().map(|file| file.name).collect();
    bench.compare(|contender| {
        let running = job.start(contender);
        let check = |file: usize| compare(&running.read(&files[file]), file, &lines);
        meter::deliver_checked(&running, &files, streams.connect(running.port("in")), check).outcome()
    })
}

/// A fifth are errors, which go to the first file.
fn file_of(id: usize) -> usize {
    usize::from(!id.is_multiple_of(5))
}

/// The first seven are those of [`crate::job::WRITTEN_FIELDS`].
fn fields(id: usize) -> [(&'static str, String); 9] {
    let mixed = (id as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24;
    [
        ("id", id.to_string()),
        ("user", format!("user{}", mixed % 5000)),
        ("action", ["login", "search", "checkout"][id % 3].to_owned()),
        ("status", ["503", "200"][file_of(id)].to_owned()),
        ("ms", (mixed % 900).to_string()),
        ("ip", format!("10.{}.{}.{}", mixed as u8, (mixed >> 8) as u8, (mixed >> 16) as u8)),
        ("path", format!("/api/v2/items/{}", mixed % 100_000)),
        ("level", ["error", "info"][file_of(id)].to_owned()),
        ("region", "eu-west-1".to_owned()),
    ]
}

/// A last field, `trace`, makes up the length. No value needs quotes in key=value, which Debian's rsyslog cannot read.
fn message(id: usize, syntax: Syntax) -> String {
    let pair = |(name, value): (&str, String)| match syntax {
        Syntax::KeyValue => format!("{name}={value} "),
        Syntax::Json if value.parse::<u64>().is_ok() => format!(r#""{name}":{value},"#),
        Syntax::Json => format!(r#""{name}":"{value}","#),
    };
    let pairs = fields(id).map(pair).concat();
    let (start, end) = match syntax {
        Syntax::Json => (format!(r#"{{{pairs}"trace":""#), r#""}"#),
        Syntax::KeyValue => (format!("{pairs}trace="), ""),
    };
    format!("{HEADER}{start}{id:0width$x}{end}\n", width = TEXT_BYTES - start.len() - end.len())
}

fn line(id: usize) -> String {
    fields(id).map(|(_, value)| value)[..7].join(" ")
}

fn compare(text: &str, file: usize, lines: &[String]) -> DeliveryCounts {
    let (mut counts, mut seen, mut latest) = (DeliveryCounts::default(), vec![false; lines.len()], [0; CONNECTIONS]);
    for line in text.lines() {
        let id = line.split(' ').next().and_then(|id| id.parse::<usize>().ok());
        match id.filter(|&id| lines.get(id).is_some_and(|wanted| wanted == line)) {
            None => counts.damaged += 1,
            Some(id) if file_of(id) != file => counts.unexpected += 1,
            Some(id) if std::mem::replace(&mut seen[id], true) => counts.repeated += 1,
            Some(id) => {
                counts.delivered += 1;
                counts.reordered += u64::from(id < latest[id % CONNECTIONS]);
                latest[id % CONNECTIONS] = id.max(latest[id % CONNECTIONS]);
            }
        }
    }
    counts.lost = (0..lines.len()).filter(|&id| file_of(id) == file && !seen[id]).count() as u64;
    counts
}
