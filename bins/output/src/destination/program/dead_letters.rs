//! Moves dead lines to the dead-letter file. Until that works they stay in the queue.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use ringlog_ipc::handlers::HandlerRequest;
use ringlog_ipc::{Request, Ticket};
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::PollSet;

use super::slot::Shared;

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
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        let reports = Backoff::new(Duration::from_secs(60), Duration::from_secs(3600));
        DeadLetters { opening: None, backoff, reports, count: 0, error: None }
    }

    pub fn is_busy(&self) -> bool {
        self.opening.is_some()
    }

    pub fn register(&self, shared: &Shared, poll: &mut PollSet) {
        if !shared.lines.dead.is_empty() && !self.is_busy() {
            self.backoff.until().into_iter().for_each(|at| poll.until(at));
        }
    }

    pub fn advance(&mut self, shared: &mut Shared) {
        let count = shared.lines.dead.len();
        if count == 0 || !self.backoff.is_over() {
            return;
        }
        let (link, output, path) = (&shared.status.link, &shared.status.output, shared.target.dead_letters.display());
        // It is opened each time, so that it can be moved away at any moment.
        let open = || Request::Handler(HandlerRequest::OpenDeadLetters { output: output.clone() });
        let Some(answer) = link.answer(*self.opening.get_or_insert_with(|| link.ask(open()))) else { return };
        self.opening = None;
        let appended = answer.and_then(|(damage, file): (Option<String>, _)| {
            if let Some(damage) = damage {
                link.count_damage();
                tracing::error!("output {output}: {damage}");
            }
            append(shared, file)
        });
        match appended {
            Ok(()) => {
                if self.reports.is_over() {
                    self.reports.fail();
                    tracing::error!("output {output}: lines that no handler can take are moved to {path}");
                }
                self.error = None;
                shared.lines.forget_dead();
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

fn append(shared: &Shared, mut file: Vec<OwnedFd>) -> io::Result<()> {
    let mut file = File::from(file.pop().ok_or(nix::Error::EMFILE)?);
    let parts: Vec<&[u8]> = shared.lines.dead.iter().flat_map(|&line| [shared.lines.text(line), b"\n"]).collect();
    // Some filesystems tell of a full disk only at the sync, which a device such as /dev/null refuses.
    shared.status.link.slowly(|| {
        file.write_all(&parts.concat())?;
        file.sync_data().or_else(|error| if error.kind() == io::ErrorKind::InvalidInput { Ok(()) } else { Err(error) })
    })
}
