//! Noticing what inotify does not report: a mount, or a symlink or directory swapped on the way to a glob's files.
//! The inputs take turns to ask root what their glob leads to now, and reading goes on meanwhile.

use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_child::Link;
use ringlog_ipc::tail::TailRequest;
use ringlog_ipc::{Request, Ticket};
use ringlog_sys::poll::PollSet;

use super::input::TailInput;

/// For all inputs together.
const ROUND: Duration = Duration::from_secs(3);
const LONGEST_ROUND: Duration = Duration::from_secs(30);
/// The pause after a probe is at least so many times its duration, since a large glob takes long.
const PAUSE_FACTOR: u32 = 50;

pub struct Probe {
    link: Rc<Link>,
    current: usize,
    /// When the request was sent, or else when the next is due.
    at: Instant,
    ticket: Option<Ticket>,
}

impl Probe {
    pub fn new(link: Rc<Link>) -> Self {
        Probe { link, current: 0, at: Instant::now() + ROUND, ticket: None }
    }

    pub fn step(&mut self, inputs: &mut [TailInput]) {
        let count = inputs.len();
        let Some(finder) = inputs.get_mut(self.current).map(|input| &mut input.finder) else { return };
        match self.ticket {
            None if self.at > Instant::now() => return,
            None if finder.poll.is_none() => {
                self.ticket = Some(self.link.ask(Request::Tail(TailRequest::Probe { input: finder.input.clone() })));
                self.at = Instant::now();
                return;
            }
            None => {}
            Some(ticket) => match self.link.answer::<u32>(ticket) {
                None => return,
                Some(Ok((digest, _))) => finder.compare(digest),
                // No helper could be started. The next round asks again.
                Some(Err(_)) => {}
            },
        }
        let took = if self.ticket.take().is_some() { self.at.elapsed() } else { Duration::ZERO };
        self.at = Instant::now() + (took * PAUSE_FACTOR).clamp(ROUND / count as u32, LONGEST_ROUND / count as u32);
        self.current = (self.current + 1) % count;
    }

    pub fn register(&self, poll: &mut PollSet) {
        if self.ticket.is_none() {
            poll.until(self.at);
        }
    }
}
