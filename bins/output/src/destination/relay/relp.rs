//! The sending end of a RELP session. A line is settled by its acknowledgement, and by nothing else.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use ringlog_net::Wire;
use ringlog_net::relp::{Command, Deframer, Frame, MAX_NUMBER, OFFERS, violation, write_frame};
use ringlog_sys::poll::PollSet;

use super::outbox::Outbox;
use super::session::{READ_BUFFER, Session, closed_by_peer};

const MAX_RESPONSE_BYTES: usize = 1024;
/// A window goes out in pieces, so that the receiver works on one while the next is made.
const WRITE_BYTES: usize = 64 << 10;
/// Sending again loses nothing, so a silent server need not be waited for as long as TCP would.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(90);

pub struct RelpClient {
    wire: Wire,
    deframer: Deframer,
    window: Window,
    frames: Vec<u8>,
    /// `close` was sent with nothing else unanswered.
    closing: bool,
}

/// The transactions that await their responses. Number 1 opens the session.
struct Window {
    size: usize,
    is_open: bool,
    oldest: u32,
    /// From the oldest on, whether each is acknowledged. Responses may come in any order.
    acknowledged: VecDeque<bool>,
}

impl Window {
    fn has_room(&self) -> bool {
        self.is_open && self.acknowledged.len() < self.size
    }

    fn add(&mut self) -> u32 {
        self.acknowledged.push_back(false);
        (self.oldest + self.acknowledged.len() as u32 - 2) % MAX_NUMBER + 1
    }

    #[inline]
    fn answer(&mut self, Frame { number, command, data, .. }: Frame) -> io::Result<()> {
        match command {
            Command::Response if !data.starts_with(b"200") => {
                let reason = data[..data.len().min(80)].escape_ascii();
                return Err(io::Error::other(format!("it answered \"{reason}\"")));
            }
            Command::Response if !self.is_open && number == 1 => self.is_open = true,
            Command::Response => {
                let slot = self.acknowledged.get_mut(((number + MAX_NUMBER - self.oldest) % MAX_NUMBER) as usize);
                *slot.ok_or_else(|| violation("it acknowledged what was not sent"))? = true;
            }
            Command::ServerClose => return Err(io::Error::other("it closed the connection")),
            _ => {}
        }
        Ok(())
    }

    /// Lets go of those at the front that are acknowledged, and returns how many.
    fn slide(&mut self) -> usize {
        let count = self.acknowledged.iter().take_while(|&&done| done).count();
        self.acknowledged.drain(..count);
        self.oldest = (self.oldest + count as u32 - 1) % MAX_NUMBER + 1;
        count
    }
}

impl RelpClient {
    pub fn new(mut wire: Wire, size: usize) -> io::Result<Self> {
        let mut frames = Vec::new();
        write_frame(1, "open", OFFERS.as_bytes(), &mut frames);
        wire.queue(&frames)?;
        let window = Window { size, is_open: false, oldest: 2, acknowledged: VecDeque::new() };
        let deframer = Deframer::new(MAX_RESPONSE_BYTES);
        Ok(RelpClient { wire, deframer, window, frames, closing: false })
    }

    fn send(&mut self, outbox: &mut Outbox) -> io::Result<()> {
        self.wire.flush()?;
        while self.window.has_room() && outbox.has_unsent() && !self.wire.has_unsent() {
            self.frames.clear();
            let mut bytes = 0;
            for line in outbox.unsent_lines() {
                write_frame(self.window.add(), "syslog", line, &mut self.frames);
                bytes += line.len();
                if !self.window.has_room() || self.frames.len() >= WRITE_BYTES {
                    break;
                }
            }
            outbox.note_sent(bytes);
            let taken = self.wire.write(&self.frames)?;
            self.wire.queue(&self.frames[taken..])?;
            self.wire.flush()?;
        }
        Ok(())
    }

    fn receive(&mut self) -> io::Result<()> {
        READ_BUFFER.with_borrow_mut(|buffer| {
            let arrival = self.wire.read(buffer);
            self.deframer.feed(&buffer[..arrival.length], |frame| self.window.answer(frame))?;
            arrival.end.map_or(Ok(()), |end| end.and(Err(closed_by_peer(&self.wire))))
        })
    }
}

impl Session for RelpClient {
    /// Sending comes first, so that the room which acknowledgements make is used only after the queue has released
    /// their records. That keeps the repeats after a SIGKILL within one window.
    fn advance(&mut self, outbox: &mut Outbox) -> io::Result<()> {
        let (sent, received) = (self.send(outbox), self.receive());
        let answered = self.window.slide();
        if self.closing && (answered > 0 || received.is_err()) {
            // Servers answer `close` with or without a status, and some only hang up.
            self.wire.say_goodbye();
            return Err(closed_by_peer(&self.wire));
        }
        outbox.settle_lines(answered);
        if outbox.stalled_for().is_some_and(|stall| stall >= ANSWER_TIMEOUT) {
            return Err(io::Error::other(format!("it has acknowledged nothing for {} s", ANSWER_TIMEOUT.as_secs())));
        }
        received.and(sent)
    }

    fn is_ready(&self) -> bool {
        self.window.is_open
    }

    fn register(&self, outbox: &Outbox, poll: &mut PollSet) {
        poll.readable(&self.wire);
        if self.wire.has_unsent() || (self.window.has_room() && outbox.has_unsent()) {
            poll.writable(&self.wire);
        }
        if let Some(stall) = outbox.stalled_for() {
            poll.at_most(ANSWER_TIMEOUT.saturating_sub(stall));
        }
    }

    fn shrink(&mut self) {
        self.frames = Vec::new();
        self.wire.shrink();
    }

    fn close(&mut self, _outbox: &mut Outbox) -> bool {
        let is_answering = self.window.is_open && self.window.acknowledged.is_empty();
        self.frames.clear();
        write_frame(self.window.add(), "close", b"", &mut self.frames);
        self.closing = self.wire.queue(&self.frames).and_then(|()| self.wire.flush()).is_ok() && is_answering;
        if !self.closing {
            self.wire.say_goodbye();
        }
        self.closing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn window_wraps_to_one_and_takes_responses_in_any_order() {
        let mut window = Window { size: 3, is_open: true, oldest: MAX_NUMBER - 1, acknowledged: VecDeque::new() };
        assert_eq!([window.add(), window.add(), window.add()], [MAX_NUMBER - 1, MAX_NUMBER, 1]);
        let ok = |number| Frame { number, command: Command::Response, data: b"200 OK", truncated: false };
        assert!(window.answer(ok(2)).is_err());
        let slid =
            [1, MAX_NUMBER - 1, MAX_NUMBER].map(|number| window.answer(ok(number)).map(|()| window.slide()).unwrap());
        assert_eq!((slid, window.add()), ([0, 1, 2], 2));
    }
}
