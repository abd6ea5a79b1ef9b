//! The terminals of logged-in users. One that is stuck misses lines, and holds up nothing.

use std::fs::File;
use std::io::{self, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_child::Received;
use ringlog_ipc::{OutputState, Request, Ticket};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Record, terminal_safe};

use super::driver::{Counts, Driver, Properties};
use super::status::Status;

/// How long terminals stay open. So a flood costs one helper in this time, and a logout is soon noticed.
const LEASE: Duration = Duration::from_secs(1);
/// How often a failure to list them is tried again while no line waits.
const IDLE_RETRY: Duration = Duration::from_secs(10);
const MAX_LINE_BYTES: usize = 2048;
const MAX_WAITING_LINES: usize = 256;
const RETRY: Duration = Duration::from_millis(20);

pub fn open(status: Rc<Status>) -> Box<dyn Driver> {
    Box::new(Notify { status, waiting: Vec::new(), terminals: Terminals::Unknown, counts: Counts::default() })
}

struct Notify {
    status: Rc<Status>,
    waiting: Vec<Vec<u8>>,
    terminals: Terminals,
    /// A line is abandoned if some terminal missed it.
    counts: Counts,
}

enum Terminals {
    Unknown,
    Asked(Ticket),
    /// Until when they stay open. None if they could not be listed.
    Known(Option<Vec<Terminal>>, Instant),
}

struct Terminal {
    file: File,
    /// The end of a line of which it took only the start.
    rest: Vec<u8>,
}

impl Terminal {
    /// Returns whether it took the line. One that has been hung up has no user left to miss it.
    fn show(&mut self, line: &[u8]) -> bool {
        self.flush();
        if !self.rest.is_empty() {
            return false;
        }
        self.rest.extend_from_slice(line);
        self.flush();
        let took_nothing = self.rest.len() == line.len();
        if took_nothing {
            self.rest.clear();
        }
        !took_nothing
    }

    fn flush(&mut self) {
        if !self.rest.is_empty() {
            match self.file.write(&self.rest) {
                Ok(written) => _ = self.rest.drain(..written),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // It has been hung up.
                Err(_) => self.rest.clear(),
            }
        }
    }
}

impl Notify {
    fn open_terminals(&mut self) {
        let Status { link, output, .. } = &*self.status;
        // A new line does not wait for an idle retry.
        let latest = Instant::now() + if self.waiting.is_empty() { IDLE_RETRY } else { LEASE };
        if matches!(self.terminals, Terminals::Known(_, until) if until <= Instant::now() || until > latest) {
            if self.is_behind() {
                link.note_error(output, "a stuck terminal got only the start of a line".to_owned());
            }
            self.terminals = Terminals::Unknown;
        }
        match self.terminals {
            Terminals::Unknown if !self.waiting.is_empty() || !self.status.is_reported_ok() => {
                self.terminals = Terminals::Asked(link.ask(Request::OpenTerminals { output: output.clone() }));
            }
            Terminals::Asked(ticket) => {
                let Some(answer) = link.answer::<()>(ticket) else { return };
                self.report(answer.as_ref().err());
                let terminal = |file| Terminal { file: File::from(file), rest: Vec::new() };
                let terminals = answer.ok().map(|(_, files)| files.into_iter().map(terminal).collect());
                let lease = if self.waiting.is_empty() && !self.status.is_reported_ok() { IDLE_RETRY } else { LEASE };
                self.terminals = Terminals::Known(terminals, Instant::now() + lease);
            }
            Terminals::Unknown | Terminals::Known(..) => {}
        }
    }

    fn is_behind(&self) -> bool {
        let Terminals::Known(Some(terminals), _) = &self.terminals else { return false };
        terminals.iter().any(|terminal| !terminal.rest.is_empty())
    }

    fn report(&self, failure: Option<&io::Error>) {
        let error = failure.map(|error| format!("cannot tell who is logged in: {error}"));
        let state = if error.is_some() { OutputState::Failing } else { OutputState::Ok };
        if let (true, Some(error)) = (self.status.set(state, error.clone()), error) {
            tracing::error!("output {}: {error}; its lines are dropped until that is fixed", self.status.output);
        }
    }
}

impl Driver for Notify {
    fn has_room(&self) -> bool {
        self.waiting.len() < MAX_WAITING_LINES
    }

    fn properties(&self) -> Properties {
        Properties { max_line_bytes: Some(MAX_LINE_BYTES), ..Properties::default() }
    }

    /// The cursor may be anywhere and the terminal in raw mode, so the line brings its own returns.
    fn accept(&mut self, line: &[u8], _record: &Record) {
        let mut shown = b"\r\n".to_vec();
        terminal_safe(line, &mut shown);
        shown.extend_from_slice(b"\r\n");
        self.waiting.push(shown);
    }

    fn advance(&mut self) {
        self.open_terminals();
        let Terminals::Known(terminals, _) = &mut self.terminals else { return };
        terminals.iter_mut().flatten().for_each(Terminal::flush);
        for line in self.waiting.drain(..) {
            let show =
                |terminals: &mut Vec<Terminal>| terminals.iter_mut().fold(true, |all, each| each.show(&line) & all);
            self.counts.abandoned += u64::from(!terminals.as_mut().is_some_and(show));
            self.counts.settled += 1;
            self.status.link.beat();
        }
    }

    fn counts(&self) -> Counts {
        self.counts
    }

    fn register(&mut self, poll: &mut PollSet) {
        if let Terminals::Known(_, until) = &self.terminals {
            // A terminal can poll as writable and still refuse, while another program is writing to it.
            poll.until(if self.is_behind() { Instant::now() + RETRY } else { *until });
        }
    }

    fn is_reachable(&self) -> bool {
        true
    }

    fn wind_down(&mut self) -> bool {
        true
    }

    fn handle(&mut self, _received: &Received) {}
}
