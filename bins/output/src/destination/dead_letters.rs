//! Stores the lines that a destination has refused. Until that is done, their records stay in the queue.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use ringlog_ipc::dead_letters::{DeadLetterRequest, FileJob, Form, Letter};
use ringlog_ipc::{Counter, CounterKind, Request, Ticket};
use ringlog_plan::{DeadLetterFiles, Size, WhenFull};
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::PollSet;

use super::status::Status;

/// While this much is not yet stored, the output takes no more records.
const MAX_UNSAVED_BYTES: usize = 2 << 20;
/// After so many failures in a row, a file counts as full.
const TRIES: u32 = 3;

pub struct DeadLetters {
    status: Rc<Status>,
    pub files: DeadLetterFiles,
    unsaved: Vec<Unsaved>,
    unsaved_bytes: usize,
    opening: Option<(Ticket, Form)>,
    failures: u32,
    backoff: Backoff,
    /// Paces the reports of where they go, and of those that are lost. The supervisor announces how many.
    reports: [Backoff; 2],
    kept: Counter,
    /// How often some were dropped for want of room.
    pub losses: u64,
    /// Why they have to wait.
    pub error: Option<String>,
}

struct Unsaved {
    number: u64,
    form: Form,
    line: Vec<u8>,
    reason: String,
}

/// How many lines went into the file, and what stopped the rest.
type Appended = (usize, io::Result<()>);

impl DeadLetters {
    pub fn new(status: Rc<Status>, files: DeadLetterFiles) -> Self {
        DeadLetters {
            kept: status.link.page.counter(CounterKind::DeadLetters, &status.output),
            status,
            files,
            unsaved: Vec::new(),
            unsaved_bytes: 0,
            opening: None,
            failures: 0,
            losses: 0,
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(60)),
            reports: [(); 2].map(|()| Backoff::new(Duration::from_secs(60), Duration::from_secs(3600))),
            error: None,
        }
    }

    pub fn add(&mut self, number: u64, letter: Letter) {
        let (form, line) = (letter.form(), letter.line());
        self.unsaved_bytes += line.len();
        let at = self.unsaved.partition_point(|other| other.number < number);
        self.unsaved.insert(at, Unsaved { number, form, line, reason: letter.reason });
    }

    /// The numbers of the lines that are not yet stored, rising.
    pub fn unsaved(&self) -> impl ExactSizeIterator<Item = u64> {
        self.unsaved.iter().map(|letter| letter.number)
    }

    pub fn holds(&self, number: u64) -> bool {
        self.unsaved.binary_search_by_key(&number, |letter| letter.number).is_ok()
    }

    pub fn has_room(&self) -> bool {
        self.unsaved_bytes < MAX_UNSAVED_BYTES
    }

    pub fn is_busy(&self) -> bool {
        self.opening.is_some()
    }

    pub fn retry_now(&mut self) {
        self.backoff.reset();
    }

    pub fn register(&self, poll: &mut PollSet) {
        if !self.unsaved.is_empty() && !self.is_busy() {
            self.backoff.until().into_iter().for_each(|at| poll.until(at));
        }
    }

    pub fn ask(&self, form: Form, job: FileJob) -> Ticket {
        self.status.link.ask(Request::DeadLetters(DeadLetterRequest { output: self.status.output.clone(), form, job }))
    }

    /// The file that an answer came with, if any. None until the answer is here.
    pub fn answer(&self, ticket: Ticket) -> Option<io::Result<Option<File>>> {
        let opened = |(damage, mut sent): (Option<String>, Vec<OwnedFd>)| {
            if let Some(damage) = damage {
                self.status.link.count_damage();
                tracing::error!("output {}: {damage}", self.status.output);
            }
            sent.pop().map(File::from)
        };
        Some(self.status.link.answer(ticket)?.map(opened))
    }

    pub fn advance(&mut self) {
        while let Some(first) = self.unsaved.first().filter(|_| self.backoff.is_over()) {
            // It is opened each time, so that it can be moved away at any moment.
            let (ticket, form) = self.opening.unwrap_or_else(|| (self.ask(first.form, FileJob::Append), first.form));
            self.opening = Some((ticket, form));
            let Some(opened) = self.answer(ticket) else { return };
            self.opening = None;
            let (count, result) = match opened.and_then(|file| Ok(file.ok_or(nix::Error::EMFILE)?)) {
                Ok(file) => self.append(file, form),
                Err(error) => (0, Err(error)),
            };
            self.note_kept(form, count);
            match result {
                Ok(()) => (self.error, self.failures) = (None, 0),
                Err(error) => self.note_failure(form, &error),
            }
            if self.error.is_none() {
                self.backoff.reset();
            }
        }
    }

    fn append(&self, mut file: File, form: Form) -> Appended {
        let room = self.files.max_size.saturating_sub(file.metadata().map_or(0, |metadata| metadata.len()));
        let (mut text, mut count, mut result) = (Vec::new(), 0, Ok(()));
        for letter in self.unsaved.iter().filter(|letter| letter.form == form) {
            if (text.len() + letter.line.len()) as u64 > room {
                let fault = format!("it has reached its limit of {}", Size(self.files.max_size));
                result = Err(io::Error::new(ErrorKind::StorageFull, fault));
                break;
            }
            text.extend_from_slice(&letter.line);
            count += 1;
        }
        // Some filesystems tell of a full disk only at the sync, which a device such as /dev/null refuses.
        let unless_device =
            |error: io::Error| if error.kind() == ErrorKind::InvalidInput { Ok(()) } else { Err(error) };
        match self.status.link.slowly(|| file.write_all(&text).and_then(|()| file.sync_data().or_else(unless_device))) {
            Ok(()) => (count, result),
            Err(error) => (0, Err(error)),
        }
    }

    /// Returns the reason of the last.
    fn forget(&mut self, form: Form, most: usize) -> Option<String> {
        let forgotten = self.unsaved.extract_if(.., |letter| letter.form == form).take(most);
        forgotten.inspect(|letter| self.unsaved_bytes -= letter.line.len()).last().map(|letter| letter.reason)
    }

    fn note_kept(&mut self, form: Form, count: usize) {
        self.kept.add(count as u64);
        let Some(reason) = self.forget(form, count).filter(|_| self.reports[0].is_over()) else { return };
        self.reports[0].fail();
        let (output, path) = (&self.status.output, form.path(&self.files.base));
        match form {
            Form::Lines => {
                tracing::error!("output {output}: lines that no handler can take are moved to {}", path.display())
            }
            Form::Json => {
                tracing::error!("output {output}: refused records are moved to {}; one for: {reason}", path.display())
            }
        }
    }

    fn note_failure(&mut self, form: Form, error: &io::Error) {
        self.failures += 1;
        let is_full =
            self.failures >= TRIES || matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        let error = format!("cannot write dead letters to {}: {error}", form.path(&self.files.base).display());
        if is_full && self.files.when_full == WhenFull::Drop {
            (self.error, self.losses) = (None, self.losses + 1);
            if let Some(reason) = self.forget(form, usize::MAX).filter(|_| self.reports[1].is_over()) {
                self.reports[1].fail();
                tracing::error!("output {}: {error}; refused records are lost, one for: {reason}", self.status.output);
            }
            return;
        }
        if self.error.replace(error.clone()).is_none() {
            tracing::error!("output {}: {error}; they stay queued", self.status.output);
        }
        self.backoff.fail();
    }
}
