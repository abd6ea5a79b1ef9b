//! New connections. The supervisor accepts the plain ones, so that they outlive this process, and this process accepts
//! the others. It also accepts plain ones when the supervisor cannot, since a sender is better served than kept.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::epoll::{EpollEvent, EpollFlags};
use ringlog_ipc::streams::{MAX_TAKEN, StreamJob, Taken};
use ringlog_ipc::{Request, Ticket};
use ringlog_sys::stream_buffer::StreamKind;

use super::{EpollLoop, IDLE_CHECK, Token};
use crate::connection::{Connection, Kept};

const ACCEPTS_IN_A_ROW: usize = 64;
/// How long a listener rests after a failure.
const PAUSE: Duration = Duration::from_millis(100);
/// How long new connections wait for a supervisor that does not answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

type Answer = io::Result<(Vec<Taken>, Vec<OwnedFd>)>;

impl EpollLoop {
    /// For a listener that is ready. It is not reported again until it is [armed](Self::arm).
    pub(super) fn accept(&mut self, token: Token) -> Result<()> {
        let Some(set) = self.listeners.get(&token).and_then(|listener| listener.set).filter(|_| self.room() > 0) else {
            return self.accept_here(token, None).map(drop);
        };
        match self.sets[set].asked {
            None => self.ask(set, true),
            Some((_, at)) if at.elapsed() < ANSWER_TIMEOUT => self.pause(),
            Some(_) => _ = self.accept_here(token, Some(io::Error::other("it does not answer")))?,
        }
        Ok(())
    }

    /// Likewise, but it waits for the supervisor. Returns whether more connections may be waiting.
    pub(super) fn accept_now(&mut self, token: Token) -> Result<bool> {
        let Some(set) = self.listeners[&token].set.filter(|_| self.room() > 0) else {
            return self.accept_here(token, None);
        };
        let was_asked = self.sets[set].asked.is_some();
        let ticket = self.sets[set].asked.take().map_or_else(|| self.link.ask(self.take(set, true)), |asked| asked.0);
        match self.link.wait_for(ticket) {
            Err(error) => self.accept_here(token, Some(error)),
            Ok(taken) => Ok(self.admit(set, taken)? > 0 || was_asked),
        }
    }

    /// Takes the connections that predecessors had, as far as there is room.
    pub(super) fn inherit(&mut self, set: usize) -> Result<()> {
        while self.sets[set].taken < self.sets[set].inherited && self.room() > 0 {
            let taken = self.link.call(self.take(set, false)).context("cannot take over connections")?;
            if self.admit(set, taken)? == 0 {
                break;
            }
        }
        if self.sets[set].taken < self.sets[set].inherited {
            self.pause();
        }
        Ok(())
    }

    /// Deals with the answers that have come.
    pub(super) fn take_answers(&mut self) -> Result<()> {
        for set in std::mem::take(&mut self.asking) {
            let Some((ticket, _)): Option<(Ticket, _)> = self.sets[set].asked else { continue };
            let Some(answer): Option<Answer> = self.link.answer(ticket) else {
                self.asking.push(set);
                continue;
            };
            let token = self.sets[set].input.index;
            self.sets[set].asked = None;
            match answer {
                Ok(taken) => self.admit(set, taken).and_then(|_| self.arm(token))?,
                // The supervisor has connections that it could not send.
                Err(error) if matches!(error.raw_os_error(), Some(nix::libc::ETOOMANYREFS | nix::libc::EAGAIN)) => {
                    self.sets[set].inherited = self.sets[set].inherited.max(self.sets[set].taken + 1);
                    self.pause();
                }
                Err(error) => _ = self.accept_here(token, Some(error))?,
            }
        }
        Ok(())
    }

    /// Tries again whatever has had to wait.
    pub(super) fn resume(&mut self) -> Result<()> {
        for set in 0..self.sets.len() {
            if self.sets[set].taken < self.sets[set].inherited {
                if self.sets[set].asked.is_none() && self.room() > 0 { self.ask(set, false) } else { self.pause() }
            }
        }
        self.listeners.keys().try_for_each(|&token| self.arm(token))
    }

    pub(super) fn arm(&self, token: Token) -> Result<()> {
        let Some(listener) = self.listeners.get(&token).filter(|listener| listener.is_accepting) else { return Ok(()) };
        Ok(self.epoll.modify(&listener.socket, &mut once(token))?)
    }

    pub(super) fn pause(&mut self) {
        self.resume_at.get_or_insert_with(|| Instant::now() + PAUSE);
    }

    fn room(&self) -> usize {
        self.max_descriptors.saturating_sub(self.sockets.len() + self.listeners.len() + self.connections.len())
    }

    fn take(&self, set: usize, accepts: bool) -> Request {
        let most = self.room().min(if accepts { 2 * ACCEPTS_IN_A_ROW } else { MAX_TAKEN });
        self.sets[set].request(StreamJob::Take { after: self.sets[set].taken, most, accepts })
    }

    fn ask(&mut self, set: usize, accepts: bool) {
        self.sets[set].asked = Some((self.link.ask(self.take(set, accepts)), Instant::now()));
        self.asking.push(set);
        self.pause();
    }

    /// Returns how many connections came, whether they were let in or not.
    fn admit(&mut self, set: usize, (taken, sockets): (Vec<Taken>, Vec<OwnedFd>)) -> Result<usize> {
        let (input, count, mut refused) = (Rc::clone(&self.sets[set].input), sockets.len(), Vec::new());
        // The kernel leaves out the sockets for which this process has no room.
        let streams = &mut self.sets[set];
        streams.inherited = taken.last().map_or(streams.taken, |(last, _)| streams.inherited.max(*last));
        if count < taken.len() {
            self.pause();
        }
        for ((number, peer), socket) in taken.into_iter().zip(sockets) {
            self.sets[set].taken = number;
            let listener = self.listeners.get_mut(&input.index).context("its input has no listener")?;
            let Ok(Some(mut connection)) =
                listener.admit(socket, peer, self.sets[set].is_judged(number), &mut self.admission)
            else {
                refused.push(number);
                continue;
            };
            connection.kept = Some(Kept { set, number, kind: StreamKind::Socket });
            self.sets[set].restore(&mut connection, &self.admission)?;
            self.has_disallowed |= !connection.is_allowed();
            self.add_accepted(connection)?;
        }
        self.sets[set].judge(refused)?;
        Ok(count)
    }

    /// `failure` says why the supervisor has not. Returns whether more connections may be waiting.
    fn accept_here(&mut self, token: Token, mut failure: Option<io::Error>) -> Result<bool> {
        for _ in 0..ACCEPTS_IN_A_ROW {
            let has_room = self.room() > 0;
            let Some(listener) = self.listeners.get_mut(&token) else { return Ok(false) };
            let input = listener.input.clone();
            match if has_room { listener.accept(&mut self.admission) } else { Err(Errno::EMFILE.into()) } {
                Ok(Some(connection)) => {
                    if let Some(error) = failure.take().filter(|_| self.unkept_warnings.is_over()) {
                        self.unkept_warnings.fail();
                        let hint = if error.raw_os_error().is_some() { "; see `ulimit -n`" } else { "" };
                        tracing::warn!(
                            "input {}: new connections will close with their reader, since the supervisor cannot \
                             keep them: {error}{hint}",
                            input.plan.name
                        );
                    }
                    self.add_accepted(connection)?;
                }
                Ok(None) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return self.arm(token).map(|()| false),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if self.warnings.is_over() {
                        self.warnings.fail();
                        tracing::warn!(
                            "input {}: new connections must wait: {error}; see `ulimit -n`",
                            input.plan.name
                        );
                    }
                    self.pause();
                    return Ok(false);
                }
            }
        }
        self.arm(token).map(|()| true)
    }

    fn add_accepted(&mut self, connection: Connection) -> Result<()> {
        let listener = self.listeners.get_mut(&connection.input.index).context("its input has no listener")?;
        listener.count_opened(&connection);
        if listener.limits.idle_timeout.is_some() || connection.balancer.is_some() {
            self.idle_check_at.get_or_insert_with(|| Instant::now() + IDLE_CHECK);
        }
        self.add_connection(connection)
    }
}

/// A listener's interest.
pub fn once(token: Token) -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, token as u64)
}
