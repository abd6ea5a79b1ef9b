//! The terminals of logged-in users. One that is stuck misses lines, and holds up nothing.

use std::fs::File;
use std::io::{self, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_plan::Output;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Record, terminal_safe};

use super::{Destination, State};
use ringlog_child::{ChildContext, Link};
use ringlog_ipc::{OutputState, Request, Ticket};

/// How long terminals stay open. So a flood costs one helper in this time, and a logout is soon heeded.
const LEASE: Duration = Duration::from_secs(1);
/// How often a failure to list them is tried again while no line waits.
const IDLE_RETRY: Duration = Duration::from_secs(10);
const MAX_LINE_BYTES: usize = 2048;
const MAX_WAITING_LINES: usize = 256;
const RETRY: Duration = Duration::from_millis(20);

pub fn open(child: &mut ChildContext, output: &Output, state: Rc<State>) -> Result<Box<dyn Destination>> {
    let (link, name, audience) = (child.link.clone(), output.name.clone(), Audience::Unknown);
    Ok(Box::new(Notify { link, name, state, waiting: Vec::new(), audience, settled: 0, abandoned: 0 }))
}

struct Notify {
    link: Rc<Link>,
    name: String,
    state: Rc<State>,
    waiting: Vec<Vec<u8>>,
    audience: Audience,
    settled: u64,
    /// The lines that some terminal missed.
    abandoned: u64,
}

enum Audience {
    Unknown,
    Asked(Ticket),
    /// No list says that it could not be had.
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
    fn learn_audience(&mut self) {
        // A line that comes does not wait for an idle retry.
        let latest = Instant::now() + if self.waiting.is_empty() { IDLE_RETRY } else { LEASE };
        if matches!(self.audience, Audience::Known(_, until) if until <= Instant::now() || until > latest) {
            if self.is_behind() {
                self.link.note_error(&self.name, "a stuck terminal got only the start of a line".to_owned());
            }
            self.audience = Audience::Unknown;
        }
        match self.audience {
            Audience::Unknown if !self.waiting.is_empty() || !self.state.is_reported_ok() => {
                self.audience = Audience::Asked(self.link.ask(Request::OpenTerminals { output: self.name.clone() }));
            }
            Audience::Asked(ticket) => {
                let Some(answer) = self.link.answer::<()>(ticket) else { return };
                self.report(answer.as_ref().err());
                let terminal = |file| Terminal { file: File::from(file), rest: Vec::new() };
                let terminals = answer.ok().map(|(_, files)| files.into_iter().map(terminal).collect());
                let lease = if self.waiting.is_empty() && !self.state.is_reported_ok() { IDLE_RETRY } else { LEASE };
                self.audience = Audience::Known(terminals, Instant::now() + lease);
            }
            Audience::Unknown | Audience::Known(..) => {}
        }
    }

    fn is_behind(&self) -> bool {
        let Audience::Known(Some(terminals), _) = &self.audience else { return false };
        terminals.iter().any(|terminal| !terminal.rest.is_empty())
    }

    fn report(&self, failure: Option<&io::Error>) {
        let error = failure.map(|error| format!("cannot tell who is logged in: {error}"));
        let state = if error.is_some() { OutputState::Failing } else { OutputState::Ok };
        if let (true, Some(error)) = (self.state.set(state, error.clone()), error) {
            tracing::error!("output {}: {error}; its lines are dropped until that is fixed", self.name);
        }
    }
}

impl Destination for Notify {
    fn has_room(&self) -> bool {
        self.waiting.len() < MAX_WAITING_LINES
    }

    fn max_line_bytes(&self) -> usize {
        MAX_LINE_BYTES
    }

    /// The cursor may be anywhere and the terminal in raw mode, so the line brings its own returns.
    fn accept(&mut self, line: &[u8], _record: &Record) {
        let mut shown = b"\r\n".to_vec();
        terminal_safe(line, &mut shown);
        shown.extend_from_slice(b"\r\n");
        self.waiting.push(shown);
    }

    fn advance(&mut self) {
        self.learn_audience();
        let Audience::Known(terminals, _) = &mut self.audience else { return };
        terminals.iter_mut().flatten().for_each(Terminal::flush);
        for line in self.waiting.drain(..) {
            let show =
                |terminals: &mut Vec<Terminal>| terminals.iter_mut().fold(true, |all, each| each.show(&line) & all);
            self.abandoned += u64::from(!terminals.as_mut().is_some_and(show));
            self.settled += 1;
            self.link.beat();
        }
    }

    fn settled(&self) -> u64 {
        self.settled
    }

    fn abandoned(&self) -> u64 {
        self.abandoned
    }

    fn register(&mut self, poll: &mut PollSet) {
        if let Audience::Known(_, until) = &self.audience {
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
}
