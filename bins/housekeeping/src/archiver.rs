//! Compresses rotated files and has them pruned, one request or one slice of a file at a time.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ringlog_child::{ChildContext, Link};
use ringlog_ipc::rotation::{Draft, LogPath, RotationRequest, Stamp, period_end};
use ringlog_ipc::{Assignment, Request, Ticket};
use ringlog_plan::{FileTarget, Output, PathBytes};
use ringlog_sys::poll::PollSet;

use crate::gzip::Compressor;

/// Every output is swept at least this often, which also retries whatever failed.
const LONGEST_SWEEP_INTERVAL: Duration = Duration::from_secs(3600);
/// Lets the output rotate the files that it has open, before a sweep rotates the rest.
const AFTER_PERIOD: Duration = Duration::from_secs(2);
/// The wall clock can jump during a sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// Tidying one file lists its directory, so past this many one sweep does all those of a path with fields.
const MANY_FILES: usize = 8;

pub struct Archiver {
    link: Rc<Link>,
    assignment: Rc<Assignment>,
    zone: TimeZone,
    /// When each of the assignment's outputs is next swept.
    sweeps: Vec<Timestamp>,
    queued: VecDeque<LogPath>,
    is_queued: HashSet<LogPath>,
    /// What sweeps have found to compress.
    uncompressed: Vec<(LogPath, Stamp)>,
    job: Option<Job>,
    /// The paths whose archives may just have been pruned. None stands for all of an output's.
    pub tidied: Vec<Option<Vec<u8>>>,
}

enum Job {
    Sweeping(String, Ticket),
    Tidying { log: LogPath, compress: bool, ticket: Ticket },
    Compressing { log: LogPath, draft: Draft, compressor: Box<Compressor> },
    Publishing(LogPath, Ticket),
}

impl Archiver {
    /// It starts with a sweep of every output, which finds what a predecessor left undone.
    pub fn new(child: &ChildContext) -> Self {
        let first_sweep =
            |output: &Output| output.file().and_then(|file| file.rotate).map_or(Timestamp::MAX, |_| Timestamp::MIN);
        Archiver {
            link: child.link.clone(),
            assignment: child.assignment.clone(),
            zone: child.zone.clone(),
            sweeps: child.assignment.outputs.iter().map(first_sweep).collect(),
            queued: VecDeque::new(),
            is_queued: HashSet::new(),
            uncompressed: Vec::new(),
            job: None,
            tidied: Vec::new(),
        }
    }

    pub fn add(&mut self, log: LogPath) {
        if log.path.is_empty() {
            self.sweep_now(&log.output);
        } else if self.target(&log.output).is_some_and(|target| target.rotate.is_some())
            && self.is_queued.insert(log.clone())
        {
            self.queued.push_back(log);
        }
    }

    /// Returns whether it has more to do without waiting.
    pub fn step(&mut self) -> bool {
        self.job = self.job.take().and_then(|job| self.advance(job)).or_else(|| self.next_job());
        matches!(self.job, Some(Job::Compressing { .. }))
    }

    pub fn register(&self, poll: &mut PollSet) {
        if let (None, Some(next)) = (&self.job, self.sweeps.iter().min()) {
            let left = Duration::try_from(next.duration_since(Timestamp::now())).unwrap_or_default();
            poll.at_most(left.min(LONGEST_SLEEP));
        }
    }

    fn next_job(&mut self) -> Option<Job> {
        let now = Timestamp::now();
        if let Some(index) = self.sweeps.iter().position(|&due| due <= now) {
            let output = self.assignment.outputs[index].name.clone();
            self.sweeps[index] = self.next_sweep(&output, now).unwrap_or(Timestamp::MAX);
            self.queued.retain(|log| log.output != output);
            self.is_queued.retain(|log| log.output != output);
            self.uncompressed.retain(|(log, _)| log.output != output);
            return Some(Job::Sweeping(output.clone(), self.ask(RotationRequest::Sweep { output })));
        }
        if let Some((log, stamp)) = self.uncompressed.pop() {
            let ticket = self.ask(RotationRequest::Compress { log: log.clone(), stamp });
            return Some(Job::Tidying { log, compress: true, ticket });
        }
        let log = self.queued.pop_front()?;
        self.is_queued.remove(&log);
        if self.target(&log.output)?.path.fixed().is_none()
            && self.queued.iter().filter(|other| other.output == log.output).nth(MANY_FILES).is_some()
        {
            self.sweep_now(&log.output);
            return self.next_job();
        }
        let compress = self.target(&log.output).and_then(|target| target.rotate).is_some_and(|rotate| rotate.compress);
        Some(self.tidy(log, compress))
    }

    fn sweep_now(&mut self, output: &str) {
        let rotates = |it: &Output| it.name == output && it.file().is_some_and(|file| file.rotate.is_some());
        self.assignment.outputs.iter().position(rotates).inspect(|&index| self.sweeps[index] = Timestamp::MIN);
    }

    fn next_sweep(&self, output: &str, now: Timestamp) -> Option<Timestamp> {
        let target = self.target(output)?;
        let rotation = target.rotate?;
        let interval = rotation.max_age.map_or(LONGEST_SWEEP_INTERVAL, |age| age / 10);
        let routine = now.checked_add(interval.clamp(Duration::from_secs(1), LONGEST_SWEEP_INTERVAL)).ok()?;
        let period = rotation.every.filter(|_| target.path.fixed().is_none());
        let at_its_end =
            period.and_then(|period| period_end(period, now - AFTER_PERIOD, &self.zone).checked_add(AFTER_PERIOD).ok());
        Some(at_its_end.map_or(routine, |end| end.min(routine)))
    }

    /// None once the job is over.
    fn advance(&mut self, job: Job) -> Option<Job> {
        match job {
            Job::Sweeping(ref output, ticket) => {
                let Some(answer) = self.link.answer(ticket) else { return Some(job) };
                let (found, failure): (Vec<(PathBytes, Option<Stamp>)>, _) =
                    answer.map_or_else(|error| (Vec::new(), Some(error.to_string())), |(found, _)| found);
                failure.inspect(|why| tracing::error!("output {output}: cannot tidy its rotated files: {why}"));
                self.tidied.push(
                    self.target(output).and_then(|it| Some(it.path.fixed()?.as_os_str().as_encoded_bytes().to_vec())),
                );
                for (PathBytes(path), stamp) in found {
                    let log = LogPath { output: output.clone(), path };
                    match stamp {
                        Some(stamp) => self.uncompressed.push((log, stamp)),
                        None => self.add(log),
                    }
                }
                None
            }
            Job::Tidying { log, compress, ticket } => match self.link.answer::<Option<Draft>>(ticket) {
                None => Some(Job::Tidying { log, compress, ticket }),
                Some(Ok((draft, files))) => {
                    self.tidied.push(Some(log.path.clone()));
                    let (draft, [source, target]) = (draft?, <[_; 2]>::try_from(files).ok()?.map(File::from));
                    let compressor = Box::new(Compressor::new(source, draft.size, target));
                    Some(Job::Compressing { log, draft, compressor })
                }
                Some(Err(error)) => self.fail(log, compress, &error),
            },
            Job::Compressing { log, draft, mut compressor } => match self.link.slowly(|| compressor.compress_slice()) {
                Ok(false) => Some(Job::Compressing { log, draft, compressor }),
                Ok(true) => Some(Job::Publishing(log.clone(), self.ask(RotationRequest::Publish { log, draft }))),
                Err(error) => self.fail(log, true, &error),
            },
            Job::Publishing(log, ticket) => match self.link.answer::<bool>(ticket) {
                None => Some(Job::Publishing(log, ticket)),
                Some(Ok(_)) => {
                    self.add(log);
                    None
                }
                Some(Err(error)) => self.fail(log, true, &error),
            },
        }
    }

    /// What cannot be compressed is still pruned, which may be just what a full disk needs.
    fn fail(&self, log: LogPath, compress: bool, error: &io::Error) -> Option<Job> {
        let (verb, path) = (if compress { "compress" } else { "prune" }, String::from_utf8_lossy(&log.path));
        tracing::error!("output {}: cannot {verb} the rotated copies of {path}: {error}", log.output);
        compress.then(|| self.tidy(log, false))
    }

    fn tidy(&self, log: LogPath, compress: bool) -> Job {
        Job::Tidying { ticket: self.ask(RotationRequest::Tidy { log: log.clone(), compress }), log, compress }
    }

    fn ask(&self, request: RotationRequest) -> Ticket {
        self.link.ask(Request::Rotation(request))
    }

    fn target(&self, output: &str) -> Option<&FileTarget> {
        self.assignment.output(output)?.file()
    }
}
