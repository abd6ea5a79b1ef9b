//! One address or path: its session if it has one, and when to try again if not.

use std::io;
use std::time::{Duration, Instant};

use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::PollSet;

use super::dialer::Dialer;
use super::outbox::Outbox;
use super::session::Session;

const RETRY: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(4));
/// A hung server's kernel still accepts connections, so connecting says nothing about its return.
const RETRY_AFTER_STALL: Duration = Duration::from_secs(60);
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// The end of a session that lasted this long is no failure: servers restart, and close idle connections.
const LASTING: Duration = Duration::from_secs(1);

pub struct Target {
    pub dialer: Dialer,
    /// With when it began.
    session: Option<(Box<dyn Session>, Instant)>,
    backoff: Backoff,
    /// The last session worked only for a moment, so the next must last before it counts as working.
    flapping: bool,
    /// The last failure came before there was a session, so a session is proof that it is over.
    failed_to_dial: bool,
    /// Why the last round of attempts failed, until a session proves itself.
    pub failure: Option<String>,
}

impl Target {
    pub fn new(dialer: Dialer) -> Self {
        Target { dialer, session: None, backoff: RETRY, flapping: false, failed_to_dial: false, failure: None }
    }

    pub fn is_ready(&self) -> bool {
        self.session.as_ref().is_some_and(|(session, _)| session.is_ready())
    }

    pub fn is_proven(&self) -> bool {
        self.failure.is_none() && self.session.as_ref().is_some_and(|(session, _)| self.is_working(&**session))
    }

    /// Dials if it is time to, or lets the session work on the outbox.
    pub fn advance(&mut self, outbox: &mut Outbox) {
        if let Err(error) = self.try_to_advance(outbox) {
            self.fail(&error);
        }
    }

    pub fn abandon_as_stalled(&mut self, stall: Duration) {
        self.session = None;
        self.failure = Some(format!("{}: it has taken nothing for {} s", self.dialer.peer, stall.as_secs()));
        self.backoff = Backoff::new(RETRY_AFTER_STALL, RETRY_AFTER_STALL);
        self.backoff.fail();
    }

    /// Returns the session if it awaits an answer to its close.
    pub fn close(&mut self, outbox: &mut Outbox) -> Option<Box<dyn Session>> {
        self.dialer.forget_addresses();
        let (mut session, _) = self.session.take()?;
        session.close(outbox).then_some(session)
    }

    pub fn retry_now(&mut self) {
        self.dialer.recheck.check_now();
        self.backoff = RETRY;
    }

    pub fn shrink(&mut self) {
        self.session.iter_mut().for_each(|(session, _)| session.shrink());
    }

    pub fn register(&self, outbox: &Outbox, poll: &mut PollSet) {
        match (&self.session, self.backoff.until()) {
            (Some((session, began)), _) => {
                session.register(outbox, poll);
                if !session.is_ready() {
                    poll.until(*began + GREETING_TIMEOUT);
                } else if self.flapping && session.is_proven() {
                    poll.until(*began + LASTING);
                }
            }
            (None, Some(until)) if !self.backoff.is_over() => poll.until(until),
            (None, _) => self.dialer.register(poll),
        }
    }

    fn is_working(&self, session: &dyn Session) -> bool {
        session.is_proven() || (self.failed_to_dial && session.is_ready())
    }

    fn try_to_advance(&mut self, outbox: &mut Outbox) -> io::Result<()> {
        if self.session.is_none() && self.backoff.is_over() {
            self.session = self.dialer.dial()?.map(|session| (session, Instant::now()));
        }
        let Some((session, _)) = &mut self.session else { return Ok(()) };
        session.advance(outbox)?;
        let Some((session, began)) = &self.session else { return Ok(()) };
        if self.is_working(&**session) {
            self.flapping &= began.elapsed() < LASTING;
            self.failure.take_if(|_| !self.flapping);
        } else if !session.is_ready() && began.elapsed() >= GREETING_TIMEOUT {
            return Err(io::Error::other("it accepts connections but does not answer; check the port and `tls`"));
        }
        Ok(())
    }

    fn fail(&mut self, error: &io::Error) {
        self.failed_to_dial = self.session.is_none();
        let proven_since = self.session.take().filter(|(session, _)| session.is_proven()).map(|(_, began)| began);
        if proven_since.is_some() {
            self.dialer.forget_addresses();
        }
        if proven_since.is_some_and(|began| began.elapsed() >= LASTING) {
            self.backoff = RETRY;
        } else if !self.dialer.has_untried() {
            self.failure = Some(format!("{}: {error}", self.dialer.peer));
            self.flapping = proven_since.is_some();
            self.backoff.fail();
        }
    }
}
