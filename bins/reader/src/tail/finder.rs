//! Learning which files match an input's glob, and when to look again. Each look costs root a fork, so with inotify
//! only a change to a name that could match prompts one.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::rc::Rc;
use std::time::{Duration, Instant};

use glob::Pattern;
use nix::sys::inotify::AddWatchFlags;
use ringlog_ipc::tail::{Fault, KeptFile, ListedFile, Listing, MAX_OPENS, Opening, TailRequest, name_matches};
use ringlog_ipc::{FileIdentity, Request};
use ringlog_sys::clock::Backoff;
use ringlog_sys::inotify::{events, remove_watch};
use ringlog_sys::poll::PollSet;

use crate::input::InputState;

/// How often it polls when inotify has no watches left to give.
const BLIND_POLL: Duration = Duration::from_secs(1);
/// The bytes of paths in one request, each of which takes up to four on the channel.
const REQUEST_BYTES: usize = 7000;

pub struct Finder {
    pub input: Rc<InputState>,
    inotify: File,
    pub poll: Option<Duration>,
    /// Each directory's watch, and the names in it that matter.
    dirs: HashMap<i32, Vec<Pattern>>,
    look_at: Option<Instant>,
    /// However fast names change, looking takes at most half of the time.
    not_before: Instant,
    blind: bool,
    /// Of what the glob led to at the last look.
    pub digest: u32,
    retries: Backoff,
    problems: HashSet<String>,
    announced: HashSet<String>,
}

impl Finder {
    pub fn new(input: Rc<InputState>, inotify: File, poll: Option<Duration>) -> Self {
        let (dirs, look_at, blind, digest, problems, announced) = Default::default();
        let (not_before, retries) = (Instant::now(), Backoff::new(Duration::from_secs(1), Duration::from_secs(60)));
        Finder { input, inotify, poll, dirs, look_at, not_before, blind, digest, retries, problems, announced }
    }

    /// `changed` gets the watch of each file that was written to, and says whether it knows that watch.
    pub fn read_events(&mut self, mut changed: impl FnMut(i32) -> bool) {
        let mut buffer = [0; 16 << 10];
        // It fails only when no event waits.
        let length = if self.poll.is_none() { self.inotify.read(&mut buffer).unwrap_or(0) } else { 0 };
        for event in events(&buffer[..length]) {
            let matters = |pattern| event.name.is_empty() || name_matches(pattern, event.name);
            let must_look = match self.dirs.get(&event.watch) {
                Some(patterns) => patterns.iter().any(matters),
                None if event.kind.contains(AddWatchFlags::IN_Q_OVERFLOW) => true,
                None => {
                    if !changed(event.watch) && !event.kind.contains(AddWatchFlags::IN_IGNORED) {
                        // A predecessor's.
                        self.unwatch(event.watch);
                    }
                    false
                }
            };
            if must_look {
                self.look_soon();
            }
        }
    }

    pub fn look_soon(&mut self) {
        self.look_at = Some(self.look_at.map_or(self.not_before, |at| at.min(self.not_before)));
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.look_at.is_some_and(|at| at <= now)
    }

    pub fn register(&self, poll: &mut PollSet) {
        if self.poll.is_none() {
            poll.readable(&self.inotify);
        }
        self.look_at.into_iter().for_each(|at| poll.until(at));
    }

    pub fn unwatch(&self, watch: i32) {
        remove_watch(&self.inotify, watch);
    }

    /// The files that a predecessor had open, in the order of their opening.
    pub fn inherit(&self) -> Vec<(KeptFile, File)> {
        let (link, input) = (&self.input.link, &self.input.plan.name);
        let mut all: Vec<(KeptFile, File)> = Vec::new();
        loop {
            let after = all.last().map_or(0, |(kept, _)| kept.number);
            let request = TailRequest::Inherit { input: input.clone(), after };
            let answer = link.call::<Vec<KeptFile>>(Request::Tail(request));
            if let Err(error) = &answer {
                tracing::warn!("input {input}: cannot take over its open files: {error}; rotated ones stay unread");
            }
            let Some((kept, files)) = answer.ok().filter(|(_, files)| !files.is_empty()) else { return all };
            all.extend(kept.into_iter().zip(files.into_iter().map(File::from)));
        }
    }

    /// Says that no successor needs this file.
    pub fn release(&self, identity: FileIdentity) {
        let (link, input) = (&self.input.link, &self.input.plan.name);
        if let Err(error) = link.call::<()>(Request::Tail(TailRequest::Close { input: input.clone(), identity })) {
            tracing::warn!("input {input}: the supervisor cannot close its copy of a file: {error}");
        }
    }

    /// Begins a look. None when the files could not be listed.
    pub fn list(&mut self) -> Option<Vec<ListedFile>> {
        let listed =
            self.input.link.call::<Listing>(Request::Tail(TailRequest::List { input: self.input.plan.name.clone() }));
        let (listing, _) = listed.map_err(|error| self.add_problem(format!("cannot list its files: {error}"))).ok()?;
        let earlier = std::mem::take(&mut self.dirs);
        for (watch, pattern) in listing.watches {
            self.dirs.entry(watch).or_default().extend(Pattern::new(&pattern));
        }
        earlier.keys().filter(|watch| !self.dirs.contains_key(watch)).for_each(|&watch| self.unwatch(watch));
        self.problems.extend(listing.problems);
        (self.blind, self.digest) = (listing.blind, listing.digest);
        Some(listing.files)
    }

    /// Opens the first few of `listed` and takes them off it. Each file comes with its listing and its watch.
    pub fn open_some(&mut self, listed: &mut Vec<ListedFile>) -> Vec<(ListedFile, File, Option<i32>)> {
        let mut bytes = 0;
        let fits = |file: &&ListedFile| {
            bytes += file.path.len();
            bytes <= REQUEST_BYTES
        };
        let count = listed.iter().take(MAX_OPENS).take_while(fits).count().max(1);
        let listed: Vec<ListedFile> = listed.drain(..count).collect();
        let paths: Vec<Vec<u8>> = listed.iter().map(|file| file.path.clone()).collect();
        if paths[0].len() > REQUEST_BYTES {
            self.add_problem(format!("cannot follow a path of more than {REQUEST_BYTES} bytes"));
            return Vec::new();
        }
        let request = Request::Tail(TailRequest::Open { input: self.input.plan.name.clone(), paths });
        let answer = self.input.link.call::<Vec<Opening>>(request);
        let (openings, files) =
            answer.map_err(|error| self.add_problem(format!("cannot open its files: {error}"))).unwrap_or_default();
        let (mut files, mut opened) = (files.into_iter(), Vec::new());
        for (listed, opening) in listed.into_iter().zip(openings) {
            let path = String::from_utf8_lossy(&listed.path).into_owned();
            let why = match opening {
                Opening::Opened { watch, not_kept } => match files.next() {
                    Some(file) => {
                        if let Some(why) = not_kept {
                            self.add_problem(format!("a killed reader could not finish a rotated file: {why}"));
                        }
                        opened.push((listed, file.into(), watch));
                        continue;
                    }
                    None => {
                        self.release(listed.identity);
                        "too many files are open; see `ulimit -n`".to_owned()
                    }
                },
                Opening::Gone => continue,
                Opening::Failed(why) => why,
            };
            self.add_problem(format!("cannot follow {path}: {why}"));
        }
        opened
    }

    /// Announced at the end of the look, unless the look before had the same problem.
    pub fn add_problem(&mut self, problem: String) {
        self.problems.insert(problem);
    }

    /// Ends the look that began at `start`, and plans the next. Closed files have no watch, and are polled.
    pub fn end_look(&mut self, start: Instant, all_watched: bool, for_closed: Option<Duration>) {
        let blind = self.poll.is_none() && (self.blind || !all_watched);
        if blind {
            let advice = "raise fs.inotify.max_user_watches or max_user_instances";
            self.add_problem(format!("inotify cannot watch everything, so it polls; {advice}"));
        }
        let input = &self.input.plan.name;
        self.problems.difference(&self.announced).for_each(|problem| tracing::warn!("input {input}: {problem}"));
        self.announced = std::mem::take(&mut self.problems);
        self.input.set_fault(Fault::Reading, self.announced.iter().min().map(String::as_str));
        if self.announced.is_empty() {
            self.retries.reset()
        } else {
            self.retries.fail()
        }
        self.not_before = Instant::now() + start.elapsed();
        let polled = self.poll.or(blind.then_some(BLIND_POLL)).or(for_closed).map(|interval| start + interval);
        self.look_at = polled.or(self.retries.until()).map(|at| at.max(self.not_before));
    }
}
