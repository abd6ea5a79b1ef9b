//! Gives an output the dead letters that `ringlogctl` has renamed for that.
//!
//! The file is removed once all of its letters are delivered or stored anew. A successor starts it from the top.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;

use jiff::tz::TimeZone;
use ringlog_ipc::dead_letters::{FileJob, Form, Letter};
use ringlog_ipc::{FileIdentity, Ticket};
use ringlog_syslog::{Envelope, Formatter, Message, ParseSettings, Parser};

use crate::destination::dead_letters::DeadLetters;
use crate::destination::monitor::Monitor;

/// So many letters, and then the queue has its turn.
const LETTERS_IN_A_TURN: usize = 256;

pub struct Resend {
    /// The forms whose file is yet to be looked for.
    forms: Vec<Form>,
    step: Step,
    unreadable: u64,
    /// [`DeadLetters::losses`] when the file was opened.
    losses: u64,
}

enum Step {
    Idle,
    Opening(Form, Ticket),
    Reading(Form, BufReader<File>),
    /// Until so many lines are settled.
    Settling(Form, File, u64),
    /// The file stays open, and so locked.
    Removing(Form, Ticket, File),
}

impl Resend {
    pub fn new() -> Self {
        Resend { forms: Form::ALL.into(), step: Step::Idle, unreadable: 0, losses: 0 }
    }

    pub fn look_again(&mut self) {
        self.forms = Form::ALL.into();
    }

    /// Whether it can go on without waiting for anything.
    pub fn has_work(&self, monitor: &Monitor) -> bool {
        match self.step {
            Step::Reading(..) => monitor.has_room(),
            Step::Settling(.., lines) => monitor.counts().settled >= lines,
            _ => false,
        }
    }

    /// Whether the answer to a request is worth waiting for at a stop.
    pub fn is_removing(&self) -> bool {
        matches!(self.step, Step::Removing(..))
    }

    /// Writes lines to the monitor, if `may_write` and while it has room.
    pub fn advance(&mut self, monitor: &mut Monitor, formatter: &mut Formatter, may_write: bool) {
        loop {
            let step = std::mem::replace(&mut self.step, Step::Idle);
            let form = match step {
                Step::Idle if self.forms.is_empty() || !may_write => return,
                Step::Idle => self.forms.remove(0),
                Step::Opening(form, _)
                | Step::Reading(form, _)
                | Step::Settling(form, ..)
                | Step::Removing(form, ..) => form,
            };
            match self.take_step(step, form, monitor, formatter, may_write) {
                Ok(Step::Idle) => {}
                Ok(next) => return self.step = next,
                // Whatever is wrong with the directory is reported when a letter is to go there.
                Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
                Err(error) => {
                    tracing::error!("output {}: cannot send dead letters again: {error}", monitor.status.output)
                }
            }
        }
    }

    fn take_step(
        &mut self,
        step: Step,
        form: Form,
        monitor: &mut Monitor,
        formatter: &mut Formatter,
        may_write: bool,
    ) -> io::Result<Step> {
        let Some(files) = &monitor.dead_letters else { return Ok(Step::Idle) };
        Ok(match step {
            Step::Idle => {
                (self.unreadable, self.losses) = (0, files.losses);
                Step::Opening(form, files.ask(form, FileJob::OpenResend))
            }
            // A file that was opened for appending just before its renaming must get its letters first.
            Step::Opening(_, ticket) => match (!files.is_busy()).then(|| files.answer(ticket)).flatten().transpose()? {
                // The instances of a pipe share the file.
                Some(Some(file)) if file.try_lock().is_ok() => Step::Reading(form, BufReader::new(file)),
                Some(_) => Step::Idle,
                None => step,
            },
            Step::Reading(_, mut file) => match may_write && self.write_some(&mut file, form, monitor, formatter)? {
                true => Step::Settling(form, file.into_inner(), monitor.accepted),
                false => Step::Reading(form, file),
            },
            Step::Settling(.., lines) if monitor.counts().settled < lines => step,
            Step::Settling(..) if files.losses > self.losses => {
                let path = form.resend_path(&files.files.base);
                let error = format!("what was refused again has found no room, so {} is kept", path.display());
                monitor.status.link.note_error(&monitor.status.output, error);
                Step::Idle
            }
            Step::Settling(_, file, _) => {
                self.announce(files, &monitor.status.output, form);
                let job = FileJob::RemoveResend(FileIdentity::of(&file.metadata()?));
                Step::Removing(form, files.ask(form, job), file)
            }
            Step::Removing(_, ticket, file) => match files.answer(ticket).transpose()? {
                Some(_) => Step::Idle,
                None => Step::Removing(form, ticket, file),
            },
        })
    }

    /// Returns whether the file has ended, or has been deleted.
    fn write_some(
        &mut self,
        file: &mut BufReader<File>,
        form: Form,
        monitor: &mut Monitor,
        formatter: &mut Formatter,
    ) -> io::Result<bool> {
        if file.get_ref().metadata()?.nlink() == 0 {
            return Ok(true);
        }
        let mut parser = Parser::new(&ParseSettings::default(), "-", TimeZone::UTC).map_err(io::Error::other)?;
        for _ in 0..LETTERS_IN_A_TURN {
            if !monitor.has_room() {
                break;
            }
            match monitor.status.link.slowly(|| form.read(file))? {
                Some(Some(letter)) => write(&letter, &mut parser, monitor, formatter),
                Some(None) => self.unreadable += 1,
                None => return Ok(true),
            }
        }
        Ok(false)
    }

    fn announce(&self, files: &DeadLetters, output: &str, form: Form) {
        let path = form.resend_path(&files.files.base);
        tracing::info!("output {output}: has sent the dead letters in {} again", path.display());
        if let count @ 1.. = self.unreadable {
            tracing::warn!("output {output}: {count} lines of that file were torn or damaged, and are left out");
        }
    }
}

fn write(letter: &Letter, parser: &mut Parser, monitor: &mut Monitor, formatter: &mut Formatter) {
    if letter.with_record(|record| monitor.write(record, formatter)).is_none() {
        let envelope = Envelope { received: ringlog_sys::clock::now(), ..Envelope::default() };
        let record = parser.parse(&envelope, Message { bytes: &letter.text, truncated: false }, None);
        monitor.write_line(&letter.text, &record.with_serial(fastrand::u64(1..)));
    }
}
