//! Closing sockets without losing what the kernel has accepted for them.
//!
//! A TLS or RELP client is first told that its session ends, and has a moment to hang up. A connection is then read
//! while its sender keeps up, within limits. After that it takes nothing more, and is read to its end.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_ipc::{Closing, Drain, SESSION_END_TIMEOUT};
use ringlog_sys::poll::{PollSet, wait_readable};
use ringlog_sys::socket::{ignore_arrivals, unread_bytes};

use super::{EpollLoop, Token};
use crate::connection::Connection;
use crate::downstream::Downstream;
use crate::read_loop::ReadLoop;

/// Enough reads for what a sender that has just finished may still have in its own kernel.
const READS_WHILE_OPEN: usize = 128;
/// The parts of a drain's time by which connections stop taking more, and by which reading ends.
const OPEN_SHARE: f64 = 0.25;
const READING_SHARE: f64 = 0.8;
const DISALLOWED_TIMEOUT: Duration = Duration::from_secs(1);
/// A client that is silent for this long after the end of its session has nothing more on its way.
pub const PARTING_SILENCE: Duration = Duration::from_millis(200);
const PARTING_POLL: Duration = Duration::from_millis(5);

impl EpollLoop {
    pub(super) fn read_what_closes(&mut self, out: &mut Downstream, drain: &Drain) -> Result<()> {
        let (start, closes) = (Instant::now(), |input: &Token| drain.closing[*input].source);
        for token in Vec::from_iter(self.listeners.keys().copied().filter(closes)) {
            self.close_listener(token, drain.closing[token], start + drain.budget.mul_f64(OPEN_SHARE))?;
        }
        let until = start + SESSION_END_TIMEOUT.min(drain.budget.mul_f64(OPEN_SHARE));
        if self.end_sessions(out, |input| drain.closing[input].connections)? {
            // The other inputs are served meanwhile, so that none of their senders waits for these.
            while self.connections.values().any(|each| each.is_parting) && Instant::now() < until {
                if self.read(out)? == 0 {
                    wait_readable(&self.epoll.0, PARTING_POLL)?;
                }
            }
        }
        for token in Vec::from_iter(self.listeners.keys().copied().filter(|&token| drain.closing[token].kept)) {
            if self.listeners[&token].set.is_some_and(|set| self.sets[set].asked.is_some()) {
                self.accept_now(token)?;
            }
        }
        let is_closing = |connection: &Connection| {
            let closing = drain.closing[connection.input.index];
            if connection.kept.is_some() { closing.kept } else { closing.connections }
        };
        let streams = self.connections.iter().filter(|(_, each)| is_closing(each));
        let tokens = self.sockets.keys().copied().filter(closes).chain(streams.map(|(&token, _)| token));
        self.read_out(out, tokens.collect(), drain.budget.saturating_sub(start.elapsed()))
    }

    /// Ends the TLS and RELP sessions of some inputs, and takes no new ones. Returns whether it ended any.
    pub(super) fn end_sessions(&mut self, out: &mut Downstream, of: impl Fn(Token) -> bool) -> Result<bool> {
        let listeners = self.listeners.iter_mut().filter(|(token, listener)| of(**token) && listener.set.is_none());
        listeners.for_each(|(_, listener)| listener.is_accepting = false);
        let sessions = self.connections.iter().filter(|(_, each)| each.is_session() && !each.is_parting);
        let tokens = Vec::from_iter(sessions.filter(|(_, each)| of(each.input.index)).map(|(&token, _)| token));
        // What has arrived is acknowledged first.
        self.read_ready(out, &tokens, READS_WHILE_OPEN, Instant::now() + PARTING_SILENCE / 10)?;
        for token in &tokens {
            self.connections.get_mut(token).into_iter().for_each(|connection| connection.end_session());
            self.idle_check_at = Some(Instant::now());
        }
        Ok(!tokens.is_empty())
    }

    /// Closes the connections that an earlier assignment let in, and this one would not.
    pub(super) fn close_disallowed(&mut self, out: &mut Downstream) -> Result<()> {
        if !std::mem::take(&mut self.has_disallowed) {
            return Ok(());
        }
        let disallowed = self.connections.iter().filter(|(_, each)| !each.is_allowed());
        self.read_out(out, disallowed.map(|(&token, _)| token).collect(), DISALLOWED_TIMEOUT)
    }

    /// Accepts the connections that wait, and refuses later ones. A shutdown fails only if a predecessor has done it.
    fn close_listener(&mut self, token: Token, closing: Closing, until: Instant) -> Result<()> {
        let socket = &self.listeners[&token].socket;
        // Otherwise it is a placeholder, or a predecessor has closed it.
        if socket.is_listener()? {
            // Shutting a TCP listener resets the connections that wait, but a Unix one keeps them.
            if !closing.stays_open && ignore_arrivals(socket).is_err() {
                let _ = socket.shutdown(Shutdown::Read);
            }
            while self.accept_now(token)? && !(closing.stays_open && until <= Instant::now()) {}
            if !closing.stays_open {
                let _ = self.listeners[&token].socket.shutdown(Shutdown::Read);
            }
        }
        self.listeners.get_mut(&token).into_iter().for_each(|listener| listener.is_accepting = false);
        Ok(())
    }

    fn read_out(&mut self, out: &mut Downstream, tokens: Vec<Token>, budget: Duration) -> Result<()> {
        let start = Instant::now();
        let busy = self.read_ready(out, &tokens, READS_WHILE_OPEN, start + budget.mul_f64(OPEN_SHARE))?;
        let mut to_the_end = tokens.clone();
        to_the_end.retain(|token| match self.connections.get_mut(token) {
            Some(connection) if self.listeners.contains_key(&connection.input.index) => {
                connection.seal(busy.contains(token))
            }
            _ => true,
        });
        let unfinished = self.read_ready(out, &to_the_end, usize::MAX, start + budget.mul_f64(READING_SHARE))?;
        for token in tokens {
            let Some(connection) = self.connections.get_mut(&token) else { continue };
            connection.is_cut |= unfinished.contains(&token);
            self.finish_message(token, out)?;
            // What is left in a pipe stays there.
            let connection = self.connections.get_mut(&token);
            let Some(connection) = connection.filter(|each| self.listeners.contains_key(&each.input.index)) else {
                continue;
            };
            if let (true, Ok(bytes @ 1..)) = (unfinished.contains(&token), unread_bytes(&connection.wire)) {
                let (input, origin) = (&connection.input.plan.name, connection.origin);
                tracing::error!("input {input}: {bytes} unread bytes from {origin} are lost; raise `drain_timeout`");
            }
            connection.hang_up();
            self.close(token);
        }
        self.commit(out)
    }

    /// Reads each in turn until none has anything. Returns those that still had when a limit was reached.
    fn read_ready(&mut self, out: &mut Downstream, of: &[Token], reads: usize, until: Instant) -> Result<Vec<Token>> {
        let mut busy = Vec::new();
        for _ in 0..reads {
            let mut poll = PollSet::default();
            let stream = |token| self.connections.get(token).map(|connection| connection.wire.as_fd());
            let find = |token| self.sockets.get(token).map(AsFd::as_fd).or(stream(token));
            let watched = Vec::from_iter(of.iter().filter_map(|token| Some((*token, poll.readable(find(token)?)))));
            poll.at_most(Duration::ZERO);
            poll.wait()?;
            self.admission.tick(out);
            busy.clear();
            for (token, _) in watched.into_iter().filter(|(_, watched)| poll.is_ready(*watched)) {
                // A datagram socket that is shut down is always ready.
                let has_more = self.serve(token, out)? > 0 || self.connections.contains_key(&token);
                busy.extend(has_more.then_some(token));
            }
            if busy.is_empty() || until <= Instant::now() {
                break;
            }
        }
        Ok(busy)
    }
}
