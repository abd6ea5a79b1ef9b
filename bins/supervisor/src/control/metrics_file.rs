//! Writing the metrics to a file on a timer. A helper does it, since the file may be on a mount that hangs.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::{OFlag, renameat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use ringlog_plan::MetricsFile;
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::wait_readable;

use super::Answer;
use crate::services::Helpers;
use ringlog_ipc::status::Status;
use ringlog_ipc::wire;
use ringlog_sys::safe_path::SafePath;

/// How long a stop waits for the last write.
const LAST_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct MetricsWriter {
    /// What was last written, and when.
    last: Option<(MetricsFile, Instant)>,
    /// The channel on which the helper at work says how it went.
    helper: Option<Channel>,
    error: Option<String>,
}

impl MetricsWriter {
    pub fn tick(&mut self, file: Option<&MetricsFile>, status: &Status, helpers: &mut Helpers) {
        if let Some(helper) = &self.helper {
            match wire::receive::<Answer<()>>(helper, 0) {
                Ok(None) => return,
                Ok(Some((outcome, _))) => self.note(outcome),
                Err(_) => {}
            }
            self.helper = None;
        }
        let Some(file) = file else { return };
        if self.last.as_ref().is_some_and(|(last, at)| last == file && at.elapsed() < file.interval) {
            return;
        }
        self.last = Some((file.clone(), Instant::now()));
        let explain = |error| format!("cannot write the metrics to {}: {error}", file.path.display());
        let started = Channel::pair().and_then(|(ours, theirs)| {
            let job = || {
                let outcome: Answer<()> = replace(&file.path, &ringlog_ipc::metrics::metrics(status)).map_err(explain);
                wire::send(&theirs, &outcome, &[]).is_err().into()
            };
            helpers.spawn(&[theirs.as_fd()], job).map(|_| ours)
        });
        self.helper = started.map_err(|error| self.note(Err(explain(error)))).ok();
    }

    /// Leaves a file that says that the daemon is down. Earlier helpers must have been killed.
    pub fn finish(&mut self, file: Option<&MetricsFile>, helpers: &mut Helpers) {
        // A start that failed has written none.
        if self.last.take().is_some() {
            self.helper = None;
            self.tick(file, &Status::default(), helpers);
            self.helper.iter().for_each(|helper| _ = wait_readable(helper, LAST_TIMEOUT));
        }
    }

    /// Says each error once.
    fn note(&mut self, outcome: Answer<()>) {
        let error = outcome.err();
        if let Some(error) = error.as_ref().filter(|_| error != self.error) {
            tracing::warn!("{error}");
        }
        self.error = error;
    }
}

/// A reader sees the old text or the new, and never a part.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let entry = SafePath::find_link(path, Some(0o755))?;
    // node_exporter reads only names that end in `.prom`.
    let draft = entry.sibling(&OsString::from_iter([".".as_ref(), &*entry.name, ".new".as_ref()]))?;
    let remove_draft = || _ = unlinkat(&draft.dir, &*draft.name, UnlinkatFlags::NoRemoveDir);
    remove_draft();
    let mut file = draft.open(OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, 0o644)?;
    file.write_all(text.as_bytes()).inspect_err(|_| remove_draft())?;
    Ok(renameat(&draft.dir, &*draft.name, &entry.dir, &*entry.name).inspect_err(|_| remove_draft())?)
}
