//! Prints lines, with their context.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ringlog_syslog::terminal_safe;
use serde::Serialize;

use super::facts::Facts;

/// Chooses the lines that are near a match, as grep does.
#[derive(Default)]
pub struct Context {
    before: usize,
    after: usize,
    recent: VecDeque<Vec<u8>>,
    /// How many lines are still to be shown after the last match.
    pub owed: usize,
    has_shown: bool,
    has_gap: bool,
}

impl Context {
    pub fn new((before, after): (usize, usize)) -> Self {
        Context { before, after, ..Context::default() }
    }

    /// `show` is given None where lines are left out between two that are shown.
    pub fn take(
        &mut self,
        line: &[u8],
        is_match: bool,
        mut show: impl FnMut(Option<&[u8]>) -> io::Result<()>,
    ) -> io::Result<()> {
        if is_match {
            if self.has_gap && self.has_shown {
                show(None)?;
            }
            while let Some(line) = self.recent.pop_front() {
                show(Some(&line))?;
            }
            (self.owed, self.has_shown, self.has_gap) = (self.after, true, false);
        } else if self.owed > 0 {
            self.owed -= 1;
        } else {
            self.has_gap |= self.recent.len() == self.before;
            if self.before > 0 {
                let mut kept = if self.has_gap { self.recent.pop_front().unwrap_or_default() } else { Vec::new() };
                line.clone_into(&mut kept);
                self.recent.push_back(kept);
            }
            return Ok(());
        }
        show(Some(line))
    }
}

pub struct Printer<W> {
    pub out: W,
    is_terminal: bool,
    is_json: bool,
    shown: Vec<u8>,
}

impl<W: Write> Printer<W> {
    pub fn new(out: W, is_json: bool) -> Self {
        Printer { out, is_terminal: io::stdout().is_terminal(), is_json, shown: Vec::new() }
    }

    /// None is a gap between groups of context.
    pub fn print(&mut self, line: Option<&[u8]>) -> io::Result<()> {
        match line {
            None if self.is_json => return Ok(()),
            None => self.out.write_all(b"--")?,
            Some(line) if self.is_terminal => {
                self.shown.clear();
                terminal_safe(line, &mut self.shown);
                self.out.write_all(&self.shown)?
            }
            Some(line) => self.out.write_all(line)?,
        }
        self.out.write_all(b"\n")
    }
}

#[derive(Serialize)]
struct Json<'a> {
    received: String,
    facility: Option<&'a str>,
    severity: Option<&'a str>,
    host: Option<Cow<'a, str>>,
    app: Option<Cow<'a, str>>,
    uid: Option<u32>,
    tenant: Option<Cow<'a, str>>,
    input: Option<Cow<'a, str>>,
    boot: Option<String>,
    file: &'a str,
    indexed: bool,
    r#match: bool,
    line: Cow<'a, str>,
}

pub fn write_json<'a>(
    line: &'a [u8],
    facts: &Facts<'a>,
    file: &'a str,
    indexed: bool,
    is_match: bool,
    zone: &TimeZone,
    out: &mut Vec<u8>,
) {
    let name = |name: Option<&'a [u8]>| name.filter(|name| !name.is_empty()).map(String::from_utf8_lossy);
    let time = Timestamp::from_microsecond(facts.time.unwrap_or_default()).unwrap_or_default();
    let json = Json {
        received: format!("{:.6}", time.display_with_offset(zone.to_offset(time))),
        facility: facts.priority.map(|priority| priority.facility.name()),
        severity: facts.priority.map(|priority| priority.severity.name()),
        host: name(facts.host),
        app: name(facts.app),
        uid: facts.uid.flatten(),
        tenant: name(facts.tenant),
        input: name(facts.input),
        boot: facts.boot.map(|boot| format!("{boot:016x}")),
        file,
        indexed,
        r#match: is_match,
        line: String::from_utf8_lossy(line),
    };
    serde_json::to_writer(out, &json).expect("it is written to memory");
}
