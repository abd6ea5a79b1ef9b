//! Closing sockets without losing what the kernel has accepted for them.
//!
//! A connection is read while its sender keeps up, within limits. It then takes nothing more, and is read to its end.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_ipc::Drain;
use ringlog_sys::poll::PollSet;
use ringlog_sys::socket::{ignore_arrivals, unread_bytes};

use super::{EpollLoop, Token};
use crate::downstream::Downstream;

/// Enough reads for what a sender that has just finished may still have in its own kernel.
const READS_WHILE_OPEN: usize = 128;
/// The parts of a drain's time by which connections stop taking more, and by which reading ends.
const OPEN_SHARE: f64 = 0.25;
const READING_SHARE: f64 = 0.8;
const DISALLOWED_TIMEOUT: Duration = Duration::from_secs(1);

impl EpollLoop {
    pub(super) fn read_what_closes(&mut self, out: &mut Downstream, drain: &Drain) -> Result<()> {
        let closes = |input: &Token| drain.closing[*input].source;
        for token in Vec::from_iter(self.listeners.keys().copied().filter(closes)) {
            self.close_listener(token)?;
        }
        let streams = self.connections.iter().filter(|(_, each)| drain.closing[each.input.index].connections);
        let tokens = self.sockets.keys().copied().filter(closes).chain(streams.map(|(&token, _)| token));
        self.read_out(out, tokens.collect(), drain.budget)
    }

    /// Closes the connections that an earlier assignment let in, and this one would not.
    pub(super) fn close_disallowed(&mut self, out: &mut Downstream) -> Result<()> {
        let disallowed = self.connections.iter().filter(|(_, each)| !each.input.allows(each.origin.peer));
        self.read_out(out, disallowed.map(|(&token, _)| token).collect(), DISALLOWED_TIMEOUT)
    }

    /// Accepts the connections that wait, and refuses later ones. A shutdown fails only if a predecessor has done it.
    fn close_listener(&mut self, token: Token) -> Result<()> {
        let socket = &self.listeners[&token].socket;
        // It is a placeholder, or a predecessor has closed it.
        if !socket.is_listener()? {
            return Ok(());
        }
        // Shutting a TCP listener resets the connections that wait, but a Unix one keeps them.
        if ignore_arrivals(socket).is_err() {
            let _ = socket.shutdown(Shutdown::Read);
        }
        while self.accept(token)? {}
        let _ = self.listeners[&token].socket.shutdown(Shutdown::Read);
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
            connection.finish(&mut self.admission, out);
            // What is left in a pipe stays there.
            if !self.listeners.contains_key(&connection.input.index) {
                continue;
            }
            if let (true, Ok(bytes @ 1..)) = (unfinished.contains(&token), unread_bytes(&connection.wire)) {
                let (input, origin) = (&connection.input.plan.name, connection.origin);
                tracing::error!("input {input}: {bytes} unread bytes from {origin} are lost; raise `drain_timeout`");
            }
            connection.hang_up();
            self.close(token);
        }
        out.flush();
        Ok(())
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
