//! Closing sockets without losing what the kernel has accepted for them.
//!
//! A connection is read while its sender keeps up, within limits. It then takes nothing more, and is read to its end.

use std::net::Shutdown;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_sys::poll::PollSet;
use ringlog_sys::socket::{ignore_arrivals, unread_bytes};

use super::{EpollLoop, Member};
use crate::Feed;
use ringlog_ipc::{Closing, Drain};

/// Enough reads for what a sender that has just finished may still have in its own kernel.
const READS_WHILE_OPEN: usize = 128;
/// The parts of a drain's time by which connections stop taking more, and by which reading ends.
const OPEN_SHARE: f64 = 0.25;
const READING_SHARE: f64 = 0.8;
const DISALLOWED_TIMEOUT: Duration = Duration::from_secs(1);

impl EpollLoop {
    pub(super) fn read_what_closes(&mut self, feed: &mut Feed, drain: &Drain) -> Result<()> {
        let closing: std::collections::HashMap<String, Closing> =
            self.input_names.iter().cloned().zip(drain.closing.iter().copied()).collect();
        for token in self.listeners.clone() {
            if matches!(&self.members[&token], Member::Listener(l) if closing[&l.entrance.input.name].source) {
                self.close_listener(token)?;
            }
        }
        let closes = |member: &Member| match member {
            Member::Datagram(_, entrance) => closing[&entrance.input.name].source,
            Member::Stream(connection, _) => closing[&connection.entrance.input.name].connections,
            Member::Listener(_) => false,
        };
        self.read_out(feed, self.tokens_of(closes), drain.budget)
    }

    /// Closes the connections that an earlier assignment let in, and this one would not.
    pub(super) fn close_disallowed(&mut self, feed: &mut Feed) -> Result<()> {
        let is_disallowed =
            |member: &Member| matches!(member, Member::Stream(c, _) if !c.entrance.allows(c.origin.peer));
        self.read_out(feed, self.tokens_of(is_disallowed), DISALLOWED_TIMEOUT)
    }

    fn tokens_of(&self, is_wanted: impl Fn(&Member) -> bool) -> Vec<u64> {
        self.members.iter().filter(|(_, member)| is_wanted(member)).map(|(token, _)| *token).collect()
    }

    /// Accepts the connections that wait, and refuses later ones.
    fn close_listener(&mut self, token: u64) -> Result<()> {
        // It is a placeholder, or a predecessor has closed it.
        if matches!(&self.members[&token], Member::Listener(listener) if !listener.socket.is_listener()?) {
            return Ok(());
        }
        let shut = |this: &Self| {
            if let Member::Listener(listener) = &this.members[&token] {
                // It fails only if a predecessor has done it.
                let _ = listener.socket.shutdown(Shutdown::Read);
            }
        };
        // Shutting a TCP listener resets the connections that wait, but a Unix one keeps them.
        if matches!(&self.members[&token], Member::Listener(listener) if ignore_arrivals(&listener.socket).is_err()) {
            shut(self);
        }
        while self.accept(token)? {}
        shut(self);
        Ok(())
    }

    fn read_out(&mut self, feed: &mut Feed, tokens: Vec<u64>, budget: Duration) -> Result<()> {
        let start = Instant::now();
        let busy = self.read_while_ready(feed, &tokens, READS_WHILE_OPEN, start + budget.mul_f64(OPEN_SHARE))?;
        let mut to_the_end = tokens.clone();
        to_the_end.retain(|token| match self.members.get_mut(token) {
            Some(Member::Stream(connection, Some(_))) => connection.seal(busy.contains(token)),
            _ => true,
        });
        let unfinished = self.read_while_ready(feed, &to_the_end, usize::MAX, start + budget.mul_f64(READING_SHARE))?;
        for token in tokens {
            let Some(Member::Stream(connection, listener)) = self.members.get_mut(&token) else { continue };
            connection.is_cut |= unfinished.contains(&token);
            connection.finish(&mut self.gate, feed);
            // What is left in a pipe stays there.
            if listener.is_some() {
                if let (true, Ok(bytes @ 1..)) = (unfinished.contains(&token), unread_bytes(&**connection)) {
                    let (input, origin) = (&connection.entrance.input.name, connection.origin);
                    tracing::error!(
                        "input {input}: {bytes} unread bytes from {origin} are lost; raise `drain_timeout`"
                    );
                }
                connection.hang_up();
                self.close(token);
            }
        }
        feed.flush();
        Ok(())
    }

    /// Reads each member in turn until none has anything. Returns those that still had when a limit was reached.
    fn read_while_ready(&mut self, feed: &mut Feed, tokens: &[u64], reads: usize, until: Instant) -> Result<Vec<u64>> {
        let (mut poll, mut busy) = (PollSet::default(), Vec::new());
        for _ in 0..reads {
            poll.clear();
            let watched = tokens.iter().filter_map(|token| match self.members.get(token)? {
                Member::Datagram(socket, _) => Some((*token, poll.readable(socket))),
                Member::Stream(connection, _) => Some((*token, poll.readable(&**connection))),
                Member::Listener(_) => None,
            });
            let watched: Vec<_> = watched.collect();
            poll.at_most(Duration::ZERO);
            poll.wait()?;
            self.gate.tick(feed);
            busy.clear();
            for (token, _) in watched.into_iter().filter(|(_, watched)| poll.is_ready(*watched)) {
                let messages = self.serve(token, feed)?;
                // A datagram socket that is shut down is always ready.
                let has_more = messages > 0 || matches!(self.members.get(&token), Some(Member::Stream(..)));
                busy.extend(has_more.then_some(token));
                self.link.beat();
            }
            if busy.is_empty() || until <= Instant::now() {
                break;
            }
        }
        Ok(busy)
    }
}
