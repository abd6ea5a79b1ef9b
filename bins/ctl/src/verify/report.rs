//! What `verify` has found, and how it is printed.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use crate::text::{counted, local_time, safe};

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    #[default]
    Intact,
    Unknown,
    Changed,
}

#[derive(Clone, Default)]
pub struct Report {
    findings: Vec<(Verdict, String)>,
    removals: Vec<String>,
    /// Those that are proven.
    pub files: u64,
    pub lines: u64,
    /// The time of the latest seal.
    pub sealed_at: Option<i64>,
}

impl Verdict {
    pub fn exit_status(self) -> u8 {
        match self {
            Verdict::Intact => 0,
            Verdict::Changed => 1,
            Verdict::Unknown => 2,
        }
    }
}

impl Report {
    /// With [`Verdict::Intact`] it is only a note.
    pub fn add(&mut self, verdict: Verdict, path: &Path, text: impl Display) {
        self.findings.push((verdict, about(path, text)));
    }

    pub fn add_removal(&mut self, path: &Path, text: impl Display) {
        self.removals.push(about(path, text));
    }

    pub fn verdict(&self) -> Verdict {
        self.findings.iter().map(|(verdict, _)| *verdict).max().unwrap_or_default()
    }

    pub fn joined(reports: impl Iterator<Item = Report>) -> Report {
        reports.fold(Report::default(), |mut all, report| {
            all.findings.extend(report.findings);
            all.removals.extend(report.removals);
            let sealed_at = all.sealed_at.max(report.sealed_at);
            Report { files: all.files + report.files, lines: all.lines + report.lines, sealed_at, ..all }
        })
    }

    /// The worst comes last, where it is seen.
    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        self.removals.iter().try_for_each(|removal| writeln!(out, "retention: {removal}"))?;
        let of = |wanted| self.findings.iter().filter(move |(verdict, _)| *verdict == wanted);
        for (verdict, label) in
            [(Verdict::Intact, "note"), (Verdict::Unknown, "cannot tell"), (Verdict::Changed, "changed")]
        {
            of(verdict).try_for_each(|(_, text)| writeln!(out, "{label}: {text}"))?;
        }
        let proven = match self.sealed_at {
            Some(at) => {
                format!("{} in {} proven, up to {}", counted(self.lines, "line"), counted(self.files, "file"), time(at))
            }
            None => "nothing proven".to_owned(),
        };
        let findings = counted(of(self.verdict()).count() as u64, "finding");
        match self.verdict() {
            Verdict::Intact => writeln!(out, "The logs are intact: {proven}."),
            Verdict::Unknown => writeln!(out, "Not all of the logs can be proven: {findings}; otherwise {proven}."),
            Verdict::Changed => writeln!(out, "The logs were CHANGED: {findings}; otherwise {proven}."),
        }?;
        out.flush()
    }
}

fn about(path: &Path, text: impl Display) -> String {
    safe([path.as_os_str().as_encoded_bytes(), b": ", text.to_string().as_bytes()].concat())
}

/// Microseconds since the epoch, in local time.
pub fn time(micros: i64) -> String {
    local_time(micros.div_euclid(1_000_000))
}

pub fn times(first: i64, last: i64) -> String {
    match [first, last].map(time) {
        [first, last] if first == last => format!("at {first}"),
        [first, last] => format!("from {first} to {last}"),
    }
}

/// Lines that are numbered from zero, as people number them, and the verb that follows.
pub fn lines(range: &Range<u64>, one: &str, several: &str) -> String {
    match range.end - range.start {
        ..=1 => format!("line {} {one}", range.start + 1),
        _ => format!("lines {} to {} {several}", range.start + 1, range.end),
    }
}
