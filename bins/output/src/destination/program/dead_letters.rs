//! Moves condemned lines to the dead-letter file. Until that works they stay in the queue.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use ringlog_sys::poll::PollSet;

use super::seat::Table;
use ringlog_ipc::handlers::HandlerRequest;
use ringlog_ipc::{Request, Ticket};
use ringlog_sys::clock::Backoff;

pub struct DeadLetters {
    opening: Option<Ticket>,
    backoff: Backoff,
    /// Paces the reports of where they go. The supervisor announces how many.
    reports: Backoff,
    pub count: u64,
    /// Why the last attempt failed.
    pub error: Option<String>,
}

impl DeadLetters {
    pub fn new() -> Self {
        DeadLetters {
            opening: None,
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(60)),
            reports: Backoff::new(Duration::from_secs(60), Duration::from_secs(3600)),
            count: 0,
            error: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.opening.is_some()
    }

    pub fn register(&self, table: &Table, poll: &mut PollSet) {
        if !table.lines.condemned().is_empty() && !self.is_busy() {
            self.backoff.until().into_iter().for_each(|at| poll.until(at));
        }
    }

    pub fn advance(&mut self, table: &mut Table) {
        let count = table.lines.condemned().len();
        if count == 0 || !self.backoff.is_over() {
            return;
        }
        // It is opened each time, so that it can be moved away at any moment.
        let open = || Request::Handler(HandlerRequest::OpenDeadLetters { output: table.output.clone() });
        let Some(answer) = table.link.answer(*self.opening.get_or_insert_with(|| table.link.ask(open()))) else {
            return;
        };
        self.opening = None;
        let (output, path) = (&table.output, table.target.dead_letters.display());
        let appended = answer.and_then(|(damage, file): (Option<String>, _)| {
            if let Some(damage) = damage {
                table.link.count_damage();
                tracing::error!("output {output}: {damage}");
            }
            append(table, file)
        });
        match appended {
            Ok(()) => {
                if self.reports.is_over() {
                    self.reports.fail();
                    tracing::error!("output {output}: lines that no handler can take are moved to {path}");
                }
                self.error = None;
                table.lines.forget_condemned();
                self.count += count as u64;
                self.backoff.reset();
            }
            Err(error) => {
                let error = format!("cannot write dead letters to {path}: {error}");
                if self.error.replace(error.clone()).is_none() {
                    tracing::error!("output {output}: {error}; they stay queued");
                }
                self.backoff.fail();
            }
        }
    }
}

fn append(table: &Table, mut file: Vec<OwnedFd>) -> io::Result<()> {
    let mut file = File::from(file.pop().ok_or(nix::Error::EMFILE)?);
    let parts: Vec<&[u8]> = table.lines.condemned().iter().flat_map(|&line| [table.lines.text(line), b"\n"]).collect();
    // Some filesystems tell of a full disk only at the sync, which a device such as /dev/null refuses.
    table.link.slowly(|| {
        file.write_all(&parts.concat())?;
        file.sync_data().or_else(|error| if error.kind() == io::ErrorKind::InvalidInput { Ok(()) } else { Err(error) })
    })
}
