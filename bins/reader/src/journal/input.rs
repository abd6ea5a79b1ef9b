//! One journal input: it keeps a `journalctl` running, passes on the new entries, and says what is wrong.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ringlog_child::ChildContext;
use ringlog_ipc::Request;
use ringlog_ipc::journal::Seek;
use ringlog_ipc::tail::{Fault, TailRequest};
use ringlog_plan::{JournalSource, Source};
use ringlog_queue::{Position, SourceId};
use ringlog_sys::clock::{self, Backoff};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::journal::{Cursor, ExportReader};

use super::journalctl::{Journalctl, uptime};
use super::place::{FORMAT, Place};
use super::progress::{Progress, Verdict};
use super::submit::Submitter;
use crate::admission::Admission;
use crate::downstream::Downstream;
use crate::input::InputState;
use crate::tail::bookmark::Bookmark;

const READ_BYTES: usize = 64 << 10;
/// Between two runs. It grows while they bring nothing new.
const PAUSE: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(2));
/// A run that is silent for this long is replaced. It may hang, and it never notices a `/var/log/journal` that is
/// created or mounted after its start. One that has yet to find its first entry gets longer.
const SILENCE: Duration = Duration::from_secs(60);
const FIRST_SILENCE: Duration = Duration::from_secs(600);
/// journald stamps an entry a little before it writes it, in microseconds.
const WRITE_DELAY: u64 = 1_000_000;

pub struct JournalInput {
    pub bookmark: Bookmark,
    input: Rc<InputState>,
    all_fields: bool,
    progress: Progress,
    run: Option<(Journalctl, ExportReader)>,
    submitter: Submitter,
    buffer: Vec<u8>,
    pause: Backoff,
    warnings: Backoff,
    /// The last run ended by itself without a word, though it was to follow.
    follow_failed: bool,
}

impl JournalInput {
    pub fn new(child: &ChildContext, all: &[Rc<InputState>], input: Rc<InputState>, out: &Downstream) -> Result<Self> {
        let Source::Journal(settings) = &input.plan.source else { bail!("input {} is no journal", input.plan.name) };
        let (mut bookmark, slots) = Bookmark::load(&input, FORMAT, |slots| matches!(slots, [Some(_), ..]));
        let place = match slots.first() {
            Some(&Some(words)) => Place::decode(words),
            _ => first_place(&input, settings, &mut bookmark)?,
        };
        let boot = input.link.call::<String>(Request::Tail(TailRequest::BootId { input: input.plan.name.clone() }));
        Ok(JournalInput {
            bookmark,
            all_fields: settings.all_fields,
            progress: Progress::new(place, boot.ok().and_then(|(id, _)| Cursor::parse_id(&id.replace('-', "")))),
            run: None,
            submitter: Submitter::new(
                Admission::new(child, all, out.occupancy.clone())?,
                input.clone(),
                settings.clone(),
            ),
            buffer: vec![0; READ_BYTES],
            pause: PAUSE,
            warnings: Backoff::new(Duration::from_secs(5), Duration::from_secs(600)),
            follow_failed: false,
            input,
        })
    }

    /// Returns how many entries it has read.
    pub fn read(&mut self, out: &mut Downstream) -> usize {
        self.submitter.admission.tick(out);
        if self.run.is_none() && self.pause.is_over() {
            self.start_run();
        }
        self.read_once(out, Duration::ZERO)
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.submitter.admission.register(poll);
        self.run.iter().for_each(|(run, _)| run.register(poll));
        let due = self.run.as_ref().map_or(self.pause.until(), |(run, _)| Some(given_up_at(run)));
        poll.until(due.unwrap_or_else(Instant::now));
    }

    pub fn read_to_end(&mut self, out: &mut Downstream, deadline: Instant) {
        self.progress.stop_following();
        self.start_run();
        while self.run.is_some() && Instant::now() < deadline {
            self.input.link.beat();
            self.read_once(out, Duration::from_millis(20));
        }
    }

    pub fn finish(&mut self, out: &mut Downstream) {
        self.run = None;
        self.submitter.admission.summarise(out);
        self.bookmark.check();
    }

    fn start_run(&mut self) {
        let export = ExportReader::new(self.input.max_message_size, self.all_fields);
        let started = Journalctl::start(&self.input, self.progress.seek).map(|run| (run, export));
        self.run = started.inspect_err(|error| self.set_fault(Some(format!("cannot start journalctl: {error}")))).ok();
        if self.run.is_none() {
            self.pause.fail();
        }
    }

    fn read_once(&mut self, out: &mut Downstream, timeout: Duration) -> usize {
        let Some((run, export)) = &mut self.run else { return 0 };
        let mut bytes = match run.read(&mut self.buffer, timeout) {
            Some(length @ 1..) => &self.buffer[..length],
            None if Instant::now() < given_up_at(run) => return 0,
            ending => {
                self.end_run(ending.is_some(), None);
                return 0;
            }
        };
        let (before, live) = (self.progress.place, run.started.saturating_sub(WRITE_DELAY)..=uptime());
        let (mut entries, mut received, mut dropped) = (0, 0, 0);
        let ending = loop {
            let entry = match export.next(&mut bytes) {
                Ok(Some(entry)) => entry,
                Ok(None) => break None,
                Err(error) => break Some(Some(format!("journalctl's output is malformed: {error}"))),
            };
            (run.gave_entries, entries) = (true, entries + 1);
            match self.progress.judge(entry.cursor(), &live) {
                Verdict::Known => continue,
                Verdict::Restart => break Some(None),
                Verdict::AfterGap(count) if self.warnings.is_over() => {
                    self.warnings.fail();
                    let input = &self.input.plan.name;
                    tracing::warn!(
                        "input {input}: {count} entries have been removed from the journal, or cannot be read"
                    );
                }
                Verdict::New | Verdict::AfterGap(_) => {}
                Verdict::AfterLoss(gap) => {
                    announce_loss(&self.input.plan.name, gap);
                    (received, dropped) = (received + gap.unwrap_or(0), dropped + gap.unwrap_or(0));
                }
            }
            if let Some(is_admitted) = self.submitter.submit(entry, &self.progress.place, out) {
                (received, dropped) = (received + 1, dropped + u64::from(!is_admitted));
            }
        };
        out.flush();
        self.input.count(received, dropped);
        if self.progress.place != before {
            self.bookmark.store(0, &self.progress.place.encode());
            self.pause.reset();
        }
        let is_following = matches!(self.progress.seek, Seek::Follow { .. });
        if self.progress.has_arrived && ending.is_none() && (is_following || !self.follow_failed) {
            self.set_fault(None);
        }
        ending.into_iter().for_each(|fault| self.end_run(false, fault));
        entries
    }

    /// `has_exited` is false for a run that is given up.
    fn end_run(&mut self, has_exited: bool, fault: Option<String>) {
        let Some((run, _)) = self.run.take() else { return };
        let (said, has_arrived) = (run.said(), self.progress.has_arrived);
        let has_failed = has_exited && matches!(self.progress.seek, Seek::Follow { .. });
        let is_old_release = has_failed && self.progress.names_all_boots && said.contains("boot descriptor 'all'");
        self.progress.names_all_boots &= !is_old_release;
        let is_stuck = self.progress.end_run(run.gave_entries);
        self.follow_failed = if has_failed { !has_arrived && !is_old_release } else { self.follow_failed && !is_stuck };
        let words = if said.is_empty() { String::new() } else { format!(", and said: {said}") };
        if fault.is_some() {
            self.set_fault(fault);
        } else if is_stuck && !run.gave_entries {
            let guess = "the journal is missing or empty, or the input's `group` cannot read it";
            self.set_fault(Some(format!("cannot read the journal: {}", if said.is_empty() { guess } else { &said })));
        } else if is_stuck {
            self.set_fault(None);
        } else if has_failed && self.follow_failed {
            self.set_fault(Some(format!("cannot follow the journal: journalctl has ended{words}")));
        } else if has_arrived && (has_failed || !said.is_empty()) && self.warnings.is_over() {
            self.warnings.fail();
            tracing::warn!("input {}: journalctl has ended{words}; it is started again", self.input.plan.name);
        }
        if has_exited || run.last_read.elapsed() < SILENCE {
            self.pause.fail();
        }
    }

    fn set_fault(&self, fault: Option<String>) {
        match (self.input.set_fault(Fault::Reading, fault.as_deref()), fault, &self.input.plan.name) {
            (true, Some(fault), input) => {
                tracing::error!("input {input}: {fault}; it is tried again every few seconds")
            }
            (true, None, input) => tracing::info!("input {input}: now reading the journal"),
            (false, ..) => {}
        }
    }
}

fn given_up_at(run: &Journalctl) -> Instant {
    run.last_read + if run.gave_entries { SILENCE } else { FIRST_SILENCE }
}

/// For an input whose bookmark has none. It is stored at once, so that a successor starts there too.
fn first_place(input: &InputState, settings: &JournalSource, bookmark: &mut Bookmark) -> Result<Place> {
    let cursor = settings.cursor_file.as_ref().and_then(|path| {
        let (name, path) = (&input.plan.name, path.display());
        let text = input.link.call::<String>(Request::Tail(TailRequest::CursorFile { input: name.clone() }));
        match text.map(|(text, _)| Cursor::parse(&text)) {
            Ok(Some(cursor)) => {
                return Some(cursor).inspect(|_| tracing::info!("input {name}: starting after the cursor in {path}"));
            }
            Ok(None) => tracing::warn!("input {name}: {path} holds no cursor, and is ignored"),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(error) => tracing::warn!("input {name}: cannot read the cursor in {path}: {error}"),
        }
        None
    });
    let since = if settings.from_start || bookmark.has_existed { 0 } else { clock::now() as u64 };
    let mut place = Place { cursor, since, source: SourceId(ringlog_sys::process::random()?), position: Position(0) };
    bookmark.store(0, &place.encode());
    if input.has_fault(Fault::Bookmark) {
        // Earlier starts may have failed likewise, and what has come since then must not be skipped.
        place.since = since.saturating_sub(uptime());
    }
    Ok(place)
}

fn announce_loss(input: &str, gap: Option<u64>) {
    let lost = match gap {
        Some(0) => "no later entry is missing".to_owned(),
        Some(count) => format!("so are {count} later entries, which were never read"),
        None => "later entries may have gone unread too".to_owned(),
    };
    tracing::warn!("input {input}: the last entry that was read is gone from the journal, and {lost}");
}
