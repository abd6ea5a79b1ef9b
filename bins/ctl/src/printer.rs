//! Records as lines that cannot steer a terminal.

use std::io::{self, Write};

use clap::ValueEnum;
use jiff::tz::TimeZone;
use ringlog_syslog::{Format, Formatter, Record, terminal_safe};

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Style {
    #[default]
    Rfc3339,
    Traditional,
    Rfc3164,
    Rfc5424,
    Raw,
    Json,
}

pub struct Printer {
    formatter: Formatter,
    line: Vec<u8>,
    shown: Vec<u8>,
}

impl Printer {
    pub fn new(style: Style) -> Self {
        let format = match style {
            Style::Rfc3339 => Format::Rfc3339,
            Style::Traditional => Format::Traditional,
            Style::Rfc3164 => Format::Rfc3164,
            Style::Rfc5424 => Format::Rfc5424,
            Style::Raw => Format::Raw,
            Style::Json => Format::Json,
        };
        Printer { formatter: Formatter::new(&format, TimeZone::system()), line: Vec::new(), shown: Vec::new() }
    }

    pub fn print(&mut self, record: &Record, out: &mut impl Write) -> io::Result<()> {
        self.line.clear();
        self.shown.clear();
        self.formatter.write(record, &mut self.line);
        terminal_safe(&self.line, &mut self.shown);
        self.shown.push(b'\n');
        out.write_all(&self.shown)
    }
}
