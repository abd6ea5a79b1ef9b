//! The pipes to and from one running handler, and its time-out. No call here blocks.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use ringlog_plan::{HandlerProtocol, ProgramTarget};
use ringlog_sys::poll::{PollSet, Watched};
use ringlog_sys::socket::unread_bytes;

use super::protocol::{Event, ProtocolState};

pub const CLOSED: &str = "closed its pipe";

pub struct Handler {
    pub protocol: ProtocolState,
    input: File,
    /// None in the protocol without answers.
    answers: Option<File>,
    timeout: Duration,
    has_answered: bool,
    pub started_at: Instant,
    /// When it last made progress, or last was idle.
    active_at: Instant,
    /// What its pipe held at the last look, in the protocol without answers.
    unread: usize,
    /// Its two pipes in the last [`PollSet`] that it was registered with.
    polled: (Option<Watched>, Option<Watched>),
}

impl Handler {
    pub fn new(target: &ProgramTarget, pipes: Vec<OwnedFd>) -> io::Result<Self> {
        let mut pipes = pipes.into_iter().map(File::from);
        // The kernel leaves out a descriptor for which this process has no room.
        let mut next = || pipes.next().ok_or(nix::Error::EMFILE);
        Ok(Handler {
            protocol: ProtocolState::new(target),
            input: next()?,
            answers: (target.protocol != HandlerProtocol::NoAck).then(next).transpose()?,
            timeout: target.timeout,
            has_answered: false,
            started_at: Instant::now(),
            active_at: Instant::now(),
            unread: 0,
            polled: (None, None),
        })
    }

    pub fn register(&mut self, poll: &mut PollSet) {
        let busy = !self.protocol.is_idle();
        if busy {
            poll.until(self.active_at + self.timeout);
        }
        let input = match (busy, &self.answers) {
            // The writing end is never readable, but is reported once the other end has closed.
            (false, _) => Some(poll.readable(&self.input)),
            // One that has closed its input may still answer what it has read.
            (true, Some(_)) if self.protocol.sendable().is_empty() => None,
            (true, _) => Some(poll.writable(&self.input)),
        };
        self.polled = (input, self.answers.as_ref().map(|answers| poll.readable(answers)));
    }

    /// Whether nothing but an answer can come of it, so that a read tells as much as a poll.
    pub fn owes_answer(&self) -> bool {
        self.answers.is_some() && !self.protocol.is_idle() && self.protocol.sendable().is_empty()
    }

    /// Finds out what it has done. An error says why it must be replaced. Only one that owes an answer needs no `poll`.
    pub fn receive(&mut self, poll: Option<&PollSet>, now: Instant, events: &mut Vec<Event>) -> Result<(), String> {
        if self.protocol.is_idle() {
            self.active_at = now;
        }
        let is_input_ready = poll.zip(self.polled.0).is_some_and(|(poll, input)| poll.is_ready(input));
        let overdue = self.is_overdue(now);
        let may_have_answered = poll.is_none_or(|poll| self.polled.1.is_some_and(|answers| poll.is_ready(answers)));
        match self.answers {
            Some(_) if may_have_answered => self.read_answers(now, events)?,
            Some(_) if is_input_ready && self.protocol.is_idle() => return Err(CLOSED.to_owned()),
            None if is_input_ready || overdue => {
                let (was_idle, unread) = (self.protocol.is_idle(), self.unread_now());
                self.protocol.note_read(unread, events);
                if std::mem::replace(&mut self.unread, unread) != unread {
                    self.active_at = now;
                }
                // A pipe of one page is writable only when it is empty.
                if is_input_ready && (was_idle || unread > 0) {
                    return Err(CLOSED.to_owned());
                }
            }
            _ => {}
        }
        if self.is_overdue(now) {
            let never_answered = self.answers.is_some() && !self.has_answered && self.unread_now() == 0;
            let hint = " and never answered (does it flush its output, or need the protocol without answers?)";
            return Err(format!("made no progress for {:?}{}", self.timeout, if never_answered { hint } else { "" }));
        }
        Ok(())
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        now >= self.active_at + self.timeout
    }

    fn read_answers(&mut self, now: Instant, events: &mut Vec<Event>) -> Result<(), String> {
        let mut buffer = [0; 4096];
        match self.answers.as_mut().map_or(Ok(0), |answers| answers.read(&mut buffer)) {
            Ok(length @ 1..) => {
                if self.protocol.receive(&buffer[..length], events)? {
                    (self.active_at, self.has_answered) = (now, true);
                }
                Ok(())
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            Ok(0) | Err(_) => Err(CLOSED.to_owned()),
        }
    }

    /// Writes what the window and the pipe let through.
    pub fn send(&mut self, events: &mut Vec<Event>) -> Result<(), String> {
        while !self.protocol.sendable().is_empty() {
            match self.input.write(self.protocol.sendable()) {
                Ok(length) => {
                    self.protocol.note_sent(length);
                    self.unread = self.unread.saturating_add(length);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(_) => {
                    self.read_answers(Instant::now(), events)?;
                    return Err(CLOSED.to_owned());
                }
            }
        }
        Ok(())
    }

    /// Closes its pipes. Returns its undelivered lines: those that it had begun to read, and the rest.
    pub fn end(self) -> (Vec<u64>, Vec<u64>) {
        let unread = self.unread_now();
        self.protocol.end(unread)
    }

    fn unread_now(&self) -> usize {
        // `FIONREAD` cannot fail on a pipe.
        unread_bytes(&self.input).unwrap_or(self.unread)
    }
}
