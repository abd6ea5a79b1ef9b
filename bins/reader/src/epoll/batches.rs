//! Which set of streams is being read, and when its batch is committed.

use anyhow::{Context, Result};
use ringlog_ipc::FromChild;

use super::{EpollLoop, Token};
use crate::connection::Kept;
use crate::downstream::Downstream;

impl EpollLoop {
    /// Finishes the batch that a predecessor left in a set.
    pub(super) fn settle(&mut self, set: usize, after_crash: bool, out: &mut Downstream) -> Result<()> {
        self.current_set = Some(set);
        while let Some(read) = self.sets[set].unsettled()? {
            let is_its = |kept: Kept| (kept.set, kept.number) == (set, read.connection);
            let (token, connection) = self.connections.iter_mut().find(|(_, it)| it.kept.is_some_and(is_its)).unzip();
            let (token, connection) = (token.copied(), connection.map(Box::as_mut));
            if self.sets[set].settle(read, connection, after_crash, &mut self.admission, out) {
                token.into_iter().for_each(|token| self.close(token));
            }
        }
        let kept = self.connections.values().filter_map(|connection| connection.kept).filter(|kept| kept.set == set);
        self.sets[set].forget_all_but(kept.map(|kept| kept.number));
        self.commit(out)
    }

    /// Makes a set the current one, with room in its batch.
    pub(super) fn enter(&mut self, set: usize, out: &mut Downstream) -> Result<()> {
        if self.current_set.is_some_and(|current| current != set || self.sets[set].is_full()) {
            self.commit(out)?;
        }
        self.current_set = Some(set);
        Ok(())
    }

    /// Once this returns, all that was read is queued.
    pub(super) fn commit(&mut self, out: &mut Downstream) -> Result<()> {
        out.flush();
        let Some(set) = self.current_set.take() else { return Ok(()) };
        self.sets[set].commit().with_context(|| format!("input {}", self.sets[set].input.plan.name))?;
        if !self.sets[set].closed.is_empty() {
            self.pause();
        }
        self.ended_pipes.drain(..).for_each(|input| self.link.report(&FromChild::InputEnded(input)));
        Ok(())
    }

    /// Takes a connection's unfinished last message as it is, or counts it if it was cut.
    pub(super) fn finish_message(&mut self, token: Token, out: &mut Downstream) -> Result<()> {
        let kept = self.connections.get(&token).and_then(|connection| connection.kept);
        kept.map_or(Ok(()), |kept| self.enter(kept.set, out))?;
        match (self.connections.get_mut(&token), kept) {
            (Some(connection), Some(kept)) => self.sets[kept.set].finish(connection, &mut self.admission, out),
            (Some(connection), None) => _ = connection.finish(&mut self.admission, out),
            (None, _) => {}
        }
        Ok(())
    }
}
