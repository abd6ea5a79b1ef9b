//! A job that every contender can do: one input, some files, and perhaps a relay.

use crate::configs;
use crate::contender::{Contender, Running};
use crate::harness::{Scratch, net};

/// It is at `$PORT_in`, `$DIR/in.sock` or `$DIR/in/*.log`.
#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    Tcp { connections: usize },
    Udp,
    Unix,
    Tail,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Files {
    /// This many files, each with every message.
    Copies(usize),
    /// A file for each of `local0` to `local7`.
    ByFacility,
    /// RFC 5424 comes in, and what [`DROPPED_TEXTS`] and [`DROPPED_PATTERNS`] let through goes to one file as JSON.
    FilteredJson,
    /// Each text is parsed. [`WRITTEN_FIELDS`] go to the first file if its `level` is `error`, or else to the second.
    ByField(Syntax),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Json,
    KeyValue,
}

pub const WRITTEN_FIELDS: [&str; 7] = ["id", "user", "action", "status", "ms", "ip", "path"];

pub const DROPPED_TEXTS: [&str; 10] = [
    "health check",
    "favicon.ico",
    "Started Session",
    "pam_unix(cron",
    "DHCPREQUEST",
    "keepalive probe",
    "Removed slice",
    "deprecated option",
    "TRACE enter",
    "link is not ready",
];

/// Written in what POSIX, PCRE and Rust's regexes have in common.
pub const DROPPED_PATTERNS: [&str; 10] = [
    "GET /status/[a-z]+ 200",
    "took [0-9]+ us",
    "^debug[0-9]: ",
    "user=(nagios|zabbix|probe)",
    "SRC=10[.][0-9]+[.][0-9]+[.][0-9]+",
    "session [0-9a-f]{16} expired",
    "retry [0-9]+ of [0-9]+$",
    "(Starting|Finished) [A-Za-z]+ timer",
    "temperature [0-9]+C",
    "cache (hit|stale) for [a-z]+[.]example",
];

#[derive(Clone, Copy)]
pub struct Job {
    pub input: Input,
    pub files: Files,
    /// Also send everything to `$PORT_relay` over TCP, through a queue that spills to disk.
    pub relay: bool,
}

pub struct OutputFile {
    pub name: String,
    /// None takes them all.
    pub facility: Option<String>,
}

impl Job {
    pub const FIRST_FILE: &str = "out0";

    pub fn to_one_file(input: Input) -> Self {
        Job { input, files: Files::Copies(1), relay: false }
    }

    pub fn output_files(&self) -> Vec<OutputFile> {
        let count = match self.files {
            Files::Copies(count) => count,
            Files::ByFacility => 8,
            Files::FilteredJson => 1,
            Files::ByField(_) => 2,
        };
        let facility = |index| (self.files == Files::ByFacility).then(|| format!("local{index}"));
        (0..count).map(|index| OutputFile { name: format!("out{index}"), facility: facility(index) }).collect()
    }

    /// Returns once the contender is taking messages.
    pub fn start(&self, contender: Contender) -> Running {
        self.start_in(Scratch::new(), contender)
    }

    pub fn start_in(&self, scratch: Scratch, contender: Contender) -> Running {
        if self.input == Input::Tail {
            std::fs::create_dir(scratch.path("in")).unwrap();
        }
        let config = match contender {
            Contender::Ringlogd => configs::ringlogd(self),
            Contender::Rsyslog { threads } => configs::rsyslog(self, threads),
            Contender::SyslogNg => configs::syslog_ng(self),
        };
        let running = contender.start(scratch, &config);
        match self.input {
            Input::Tcp { .. } => net::wait_for_tcp(running.port("in")),
            Input::Udp => net::wait_for_udp(running.port("in")),
            Input::Unix => net::wait_for_unix(&running.path("in.sock")),
            Input::Tail => {
                running.write("in/first.log", "ready\n");
                running.wait_for_text(Self::FIRST_FILE, "ready");
            }
        }
        running
    }
}
