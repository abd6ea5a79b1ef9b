//! What is sent to one handler, and what its answers mean, in each protocol. No I/O.

use std::collections::VecDeque;

use ringlog_ipc::handlers::PLAIN_PIPE_BYTES;
use ringlog_plan::{HandlerProtocol, ProgramTarget};

const BEGIN: &[u8] = b"BEGIN TRANSACTION";
const COMMIT: &[u8] = b"COMMIT TRANSACTION";
const REJECT: &[u8] = b"REJECT";
const MAX_ANSWER_BYTES: usize = 4096;
const MAX_QUOTED_BYTES: usize = 200;

pub struct ProtocolState {
    protocol: HandlerProtocol,
    window: usize,
    transaction: Option<usize>,
    unsent: VecDeque<u8>,
    /// Positions count the bytes of the handler's input.
    sent: u64,
    /// Each answer that is owed, and where the text that it answers ends.
    owed: VecDeque<(Expected, u64)>,
    /// The lines that are not yet delivered, oldest first.
    held: VecDeque<Held>,
    /// How many of them were answered, and wait for a commit.
    deferred: usize,
    unfinished_answer: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Greeting,
    Begin,
    Line,
    Commit,
    /// To part of a transaction that has already failed.
    Void,
}

struct Held {
    number: u64,
    span: std::ops::Range<u64>,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Delivered(u64),
    /// "Try later", with the answer that said so.
    Refused(Vec<u64>, String),
    /// "Never", with the handler's reason.
    Rejected(u64, String),
}

impl ProtocolState {
    pub fn new(target: &ProgramTarget) -> Self {
        let greeting = (target.protocol == HandlerProtocol::Omprog).then_some((Expected::Greeting, 0));
        ProtocolState {
            protocol: target.protocol,
            window: target.window as usize,
            transaction: target.transaction.map(|lines| lines as usize),
            unsent: VecDeque::new(),
            sent: 0,
            owed: greeting.into_iter().collect(),
            held: VecDeque::new(),
            deferred: 0,
            unfinished_answer: Vec::new(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.owed.is_empty() && self.held.is_empty() && self.unsent.is_empty()
    }

    pub fn oldest_line(&self) -> Option<u64> {
        self.held.front().map(|held| held.number)
    }

    /// How many lines it can take now, and how many bytes of them after the first.
    pub fn room(&self) -> (usize, usize) {
        let if_idle = |lines| if self.is_idle() { lines } else { 0 };
        match (self.protocol, self.transaction, self.owed.front()) {
            (HandlerProtocol::NoAck, ..) => (if_idle(usize::MAX), PLAIN_PIPE_BYTES),
            (_, Some(lines), _) => (if_idle(lines), usize::MAX),
            (.., Some((Expected::Greeting, _))) => (0, 0),
            _ => (self.window - self.held.len(), usize::MAX),
        }
    }

    /// Whether the handler would take this line for the start or the end of a transaction.
    pub fn would_mistake(&self, text: &[u8]) -> bool {
        self.transaction.is_some() && [BEGIN, COMMIT].contains(&text.trim_ascii())
    }

    pub fn queue_lines<'a>(&mut self, lines: impl Iterator<Item = (u64, &'a [u8])>) {
        if self.transaction.is_some() {
            self.queue(BEGIN, Expected::Begin);
        }
        for (number, text) in lines {
            let span = self.queue(text, Expected::Line);
            self.held.push_back(Held { number, span });
        }
        if self.transaction.is_some() {
            self.queue(COMMIT, Expected::Commit);
        }
    }

    fn queue(&mut self, text: &[u8], answer: Expected) -> std::ops::Range<u64> {
        let start = self.sent + self.unsent.len() as u64;
        let end = start + text.len() as u64 + 1;
        self.unsent.extend(text);
        self.unsent.push_back(b'\n');
        if self.protocol != HandlerProtocol::NoAck {
            self.owed.push_back((answer, end));
        }
        start..end
    }

    /// The next bytes that the window lets through.
    pub fn sendable(&self) -> &[u8] {
        let (bytes, _) = self.unsent.as_slices();
        &bytes[..bytes.len().min(self.sendable_count())]
    }

    fn sendable_count(&self) -> usize {
        self.owed.get(self.window - 1).map_or(self.unsent.len(), |(_, end)| end.saturating_sub(self.sent) as usize)
    }

    pub fn note_sent(&mut self, bytes: usize) {
        self.sent += bytes as u64;
        self.unsent.drain(..bytes);
        if self.unsent.is_empty() {
            // Starting again at the front keeps the next lines in one piece.
            self.unsent.clear();
        }
    }

    /// With no answers, a line is delivered once it has left the pipe, which still holds `unread` bytes.
    pub fn note_read(&mut self, unread: usize, events: &mut Vec<Event>) {
        let read = self.sent.saturating_sub(unread as u64);
        if self.protocol == HandlerProtocol::NoAck {
            self.deliver(self.held.iter().take_while(|held| held.span.end <= read).count(), events);
        }
    }

    /// Returns whether there was a whole answer or a keep-alive. An error says how the handler broke the protocol.
    pub fn receive(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<bool, String> {
        let (owed, mut kept_alive) = (self.owed.len(), false);
        for (index, &byte) in bytes.iter().enumerate() {
            // `Ack` has one answer that is a line.
            let is_in_rejection = match self.unfinished_answer.len() {
                length if length < REJECT.len() => byte == REJECT[length],
                length => length > REJECT.len() || byte.is_ascii_whitespace() || byte == b':',
            };
            match (if is_in_rejection { HandlerProtocol::Omprog } else { self.protocol }, byte) {
                (HandlerProtocol::Omprog, b'\n') => {
                    let mut answer = std::mem::take(&mut self.unfinished_answer);
                    self.receive_line(answer.trim_ascii(), events)?;
                    answer.clear();
                    self.unfinished_answer = answer;
                }
                (HandlerProtocol::Omprog, b'.') if self.unfinished_answer.is_empty() => kept_alive = true,
                (HandlerProtocol::Omprog, _) if self.unfinished_answer.len() == MAX_ANSWER_BYTES => {
                    return Err(format!("gave an answer of more than {MAX_ANSWER_BYTES} bytes"));
                }
                (HandlerProtocol::Omprog, _) => self.unfinished_answer.push(byte),
                _ if !self.unfinished_answer.is_empty() => {
                    return Err(not_an_ack(&[&self.unfinished_answer, &bytes[index..]].concat()));
                }
                (_, b'1') => self.take_owed(b"1").map(|_| self.deliver(1, events))?,
                (_, b'\r' | b'\n') => {}
                _ => return Err(not_an_ack(&bytes[index..])),
            }
        }
        Ok(kept_alive || self.owed.len() < owed)
    }

    fn receive_line(&mut self, text: &[u8], events: &mut Vec<Event>) -> Result<(), String> {
        let let_through = self.sendable_count();
        match (self.take_owed(text)?, text, self.transaction) {
            (Expected::Void, ..) | (Expected::Greeting | Expected::Begin, b"OK", _) => {}
            (Expected::Greeting, ..) => return Err(format!("started with {} instead of \"OK\"", quote(text))),
            (Expected::Line, ..) if let Some(reason) = rejection(text) => {
                events.extend(self.held.remove(self.deferred).map(|held| Event::Rejected(held.number, reason)));
            }
            (Expected::Line, b"OK" | b"DEFER_COMMIT" | b"PREVIOUS_COMMITTED", None) => self.deliver(1, events),
            (Expected::Line, b"OK", _) => self.deliver(self.deferred + 1, events),
            (Expected::Line, b"DEFER_COMMIT", _) => self.deferred += 1,
            (Expected::Line, b"PREVIOUS_COMMITTED", _) => {
                self.deliver(self.deferred, events);
                self.deferred = 1;
            }
            (Expected::Commit, b"OK", _) => self.deliver(self.deferred, events),
            (.., None) => events.push(Event::Refused(self.held.drain(..1).map(|h| h.number).collect(), quote(text))),
            (.., Some(_)) => {
                self.unsent.truncate(let_through);
                self.owed.retain(|(_, end)| *end <= self.sent + let_through as u64);
                self.owed.iter_mut().for_each(|(answer, _)| *answer = Expected::Void);
                self.deferred = 0;
                events.push(Event::Refused(self.held.drain(..).map(|held| held.number).collect(), quote(text)));
            }
        }
        Ok(())
    }

    fn take_owed(&mut self, text: &[u8]) -> Result<Expected, String> {
        let owed = self.owed.pop_front_if(|(_, end)| *end <= self.sent);
        owed.map(|(answer, _)| answer).ok_or_else(|| format!("answered {} when no line was waiting", quote(text)))
    }

    fn deliver(&mut self, lines: usize, events: &mut Vec<Event>) {
        self.deferred = 0;
        events.extend(self.held.drain(..lines).map(|held| Event::Delivered(held.number)));
    }

    /// The undelivered lines: those that the handler had begun to read, and the rest.
    pub fn end(self, unread: usize) -> (Vec<u64>, Vec<u64>) {
        let read = self.sent.saturating_sub(unread as u64);
        let mut begun: Vec<u64> = self.held.iter().map(|held| held.number).collect();
        let rest = begun.split_off(self.held.iter().take_while(|held| held.span.start < read).count());
        (begun, rest)
    }
}

/// The reason, if the answer is `REJECT` and perhaps that.
fn rejection(answer: &[u8]) -> Option<String> {
    let rest = answer.strip_prefix(REJECT).filter(|rest| rest.first().is_none_or(|next| b" \t:".contains(next)))?;
    let reason = String::from_utf8_lossy(rest.get(1..).unwrap_or_default().trim_ascii());
    Some(if reason.is_empty() { "a handler rejected it".to_owned() } else { reason.into() })
}

fn not_an_ack(answer: &[u8]) -> String {
    format!("answered {} where the protocol has only \"1\" and \"REJECT\"", quote(answer))
}

fn quote(text: &[u8]) -> String {
    format!("\"{}\"", text[..text.len().min(MAX_QUOTED_BYTES)].escape_ascii())
}
