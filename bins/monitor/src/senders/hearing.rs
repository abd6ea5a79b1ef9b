//! Since when the daemon has been able to hear its senders. Silence from before that is not held against them.

use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_child::Link;
use ringlog_ipc::health::Receiving;
use ringlog_ipc::monitor::{MonitorRequest, StatusAnswer};
use ringlog_ipc::{Request, Ticket};

/// A status that is older says nothing of the present: either the supervisor or this process was held up.
const MAX_STATUS_AGE: Duration = Duration::from_secs(5);

pub struct Hearing {
    link: Rc<Link>,
    receiving: Receiving,
    pub since: Instant,
    /// By the latest status.
    pub is_stalled: bool,
    asked: Option<(Ticket, Instant)>,
}

impl Hearing {
    pub fn new(link: Rc<Link>, receiving: Receiving) -> Self {
        Hearing { link, receiving, since: Instant::now(), is_stalled: false, asked: None }
    }

    /// Takes the status that was asked for, if it has come.
    pub fn poll(&mut self) {
        let Some((ticket, asked_at)) = self.asked else { return };
        let answer = self.link.answer::<StatusAnswer>(ticket);
        self.asked.take_if(|_| answer.is_some());
        self.is_stalled = asked_at.elapsed() > MAX_STATUS_AGE
            || answer.is_some_and(|it| !it.is_ok_and(|(it, _)| self.receiving.stalls(&it.status).is_empty()));
        if self.is_stalled {
            self.since = Instant::now();
        }
    }

    /// Called in every round, with how late that is. It goes by the status that the last call asked for.
    pub fn ask(&mut self, delay: Duration) -> Instant {
        if delay > MAX_STATUS_AGE {
            self.since = Instant::now();
        }
        self.asked.get_or_insert_with(|| (self.link.ask(Request::Monitor(MonitorRequest::Status)), Instant::now()));
        self.since
    }
}
