//! Writing the metrics to a file at intervals. Root's helpers make the draft and rename it, since that may hang.
//!
//! A SIGKILL leaves the file as it was, and perhaps a draft, which the next write replaces.

use std::fs::File;
use std::io::{self, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_child::{ChildContext, IdleStrategy, Link, Received, RoleLoop};
use ringlog_ipc::metrics::metrics;
use ringlog_ipc::monitor::{MonitorRequest, StatusAnswer};
use ringlog_ipc::status::Status;
use ringlog_ipc::{Drain, Ending, Request, Ticket};
use ringlog_plan::MetricsFile;
use ringlog_sys::poll::PollSet;

/// How soon it asks again while the daemon is starting.
const START_RETRY: Duration = Duration::from_millis(50);

pub struct Writer {
    link: Rc<Link>,
    file: MetricsFile,
    stage: Stage,
    write_at: Instant,
    /// Each error is logged once.
    error: Option<String>,
    /// The daemon is stopping, and the file has yet to be made to say so.
    owes_last_write: bool,
    drained_by: Option<Instant>,
}

/// What it waits for.
enum Stage {
    Time,
    Status(Ticket),
    Draft(Ticket, String),
    Rename(Ticket),
}

impl Writer {
    pub fn new(child: &ChildContext, file: MetricsFile) -> Self {
        let (link, stage, write_at) = (child.link.clone(), Stage::Time, Instant::now());
        let (error, owes_last_write, drained_by) = Default::default();
        Writer { link, file, stage, write_at, error, owes_last_write, drained_by }
    }

    /// None while it must go on waiting.
    fn next_stage(&mut self) -> io::Result<Option<Stage>> {
        let ask = |request| self.link.ask(Request::Monitor(request));
        let write = |status: &Status| Stage::Draft(ask(MonitorRequest::OpenDraft), metrics(status));
        Ok(Some(match &self.stage {
            Stage::Time if std::mem::take(&mut self.owes_last_write) => write(&Status::default()),
            Stage::Time if self.drained_by.is_none() && self.write_at <= Instant::now() => {
                self.write_at = Instant::now() + self.file.interval;
                Stage::Status(ask(MonitorRequest::Status))
            }
            Stage::Time => return Ok(None),
            Stage::Status(ticket) => match self.link.answer(*ticket).transpose()? {
                Some((StatusAnswer { is_starting: true, .. }, _)) => {
                    self.write_at = Instant::now() + START_RETRY;
                    Stage::Time
                }
                Some((StatusAnswer { status, .. }, _)) => write(&status),
                None => return Ok(None),
            },
            Stage::Draft(ticket, text) => {
                let Some(((), mut files)) = self.link.answer(*ticket).transpose()? else { return Ok(None) };
                let mut draft = File::from(files.pop().ok_or(io::ErrorKind::NotFound)?);
                self.link.slowly(move || draft.write_all(text.as_bytes()))?;
                Stage::Rename(ask(MonitorRequest::PublishDraft))
            }
            Stage::Rename(ticket) => {
                let Some(((), _)) = self.link.answer(*ticket).transpose()? else { return Ok(None) };
                self.error = None;
                Stage::Time
            }
        }))
    }
}

impl RoleLoop for Writer {
    fn step(&mut self) -> Result<usize> {
        self.stage = match self.next_stage() {
            Ok(Some(next)) => next,
            Ok(None) => return Ok(0),
            Err(error) => {
                let error = format!("cannot write the metrics to {}: {error}", self.file.path.display());
                if self.error.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::warn!("{error}");
                }
                Stage::Time
            }
        };
        Ok(1)
    }

    fn register(&mut self, poll: &mut PollSet) {
        let next_write = matches!(self.stage, Stage::Time).then_some(self.write_at);
        self.drained_by.or(next_write).into_iter().for_each(|at| poll.until(at));
    }

    fn handle(&mut self, _: &Received) {}

    fn begin_drain(&mut self, drain: &Drain) {
        (self.owes_last_write, self.drained_by) =
            (drain.ending == Ending::Shutdown, Some(crate::drain::deadline(drain)));
    }

    /// A file that stays as it was grows stale, which can be noticed too.
    fn is_drained(&mut self) -> bool {
        matches!(self.stage, Stage::Time) && !self.owes_last_write
            || self.drained_by.is_some_and(|by| by <= Instant::now())
    }

    fn idle_strategy(&self) -> IdleStrategy {
        IdleStrategy::Sleep
    }
}
