//! A TLS configuration, or a set of credentials, that follows its files. They come from the supervisor, and nothing waits for them but a start.
//!
//! A bad file never stops a process, which has other inputs or outputs. The last good configuration stays in force,
//! and while there is none, the files are tried again.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_ipc::{Request, Ticket};
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::PollSet;

use crate::Link;

const MAX_FILE_BYTES: u64 = 4 << 20;
const WAIT_AT_START: Duration = Duration::from_secs(5);

/// Makes the configuration, given a function that reads the files.
type Build<C> = Box<dyn Fn(&dyn Fn(Option<&Path>) -> io::Result<Vec<u8>>) -> Result<C>>;

pub struct Loaded<C> {
    link: Rc<Link>,
    /// The input or output, for messages.
    owner: String,
    /// What the messages call the files.
    kind: &'static str,
    /// None stands for the system's authorities.
    paths: Vec<Option<PathBuf>>,
    build: Build<C>,
    awaited: Vec<(Option<PathBuf>, Ticket)>,
    arrived: BTreeMap<Option<PathBuf>, Result<Vec<u8>, String>>,
    config: Option<Arc<C>>,
    /// Of the files that `config` was made from.
    hash: Option<u64>,
    renewed: bool,
    fault: Option<String>,
    retry: Backoff,
}

impl<C> Loaded<C> {
    pub fn new(
        link: &Rc<Link>,
        owner: String,
        kind: &'static str,
        paths: Vec<Option<PathBuf>>,
        build: Build<C>,
    ) -> Self {
        let (awaited, arrived, config, hash, renewed, fault) = Default::default();
        let link = link.clone();
        let retry = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        let mut this =
            Loaded { link, owner, kind, paths, build, awaited, arrived, config, hash, renewed, fault, retry };
        this.read_again();
        let deadline = Instant::now() + WAIT_AT_START;
        while !this.awaited.is_empty() && Instant::now() < deadline {
            // A failed wait only makes the next look come sooner.
            let _ = this.link.wait_briefly();
            this.tick();
        }
        this
    }

    /// The configuration, or why there is none.
    pub fn config(&self) -> Result<Arc<C>, &str> {
        self.config.clone().ok_or(self.fault.as_deref().unwrap_or("its files are still being opened"))
    }

    /// Whether other files have come into force since the last call.
    pub fn take_renewed(&mut self) -> bool {
        std::mem::take(&mut self.renewed)
    }

    pub fn read_again(&mut self) {
        self.fault.take_if(|_| self.config.is_some());
        // Answers to an earlier round are still taken, so that their descriptors are closed.
        for path in &self.paths {
            let request = path.clone().map_or(Request::OpenAuthorities, Request::OpenSecret);
            self.awaited.push((path.clone(), self.link.ask(request)));
        }
        if self.paths.is_empty() {
            self.rebuild();
        }
    }

    pub fn tick(&mut self) {
        if self.awaited.is_empty() {
            if self.config.is_none() && self.retry.is_over() {
                self.read_again();
            }
            return;
        }
        self.awaited.retain(|(path, ticket)| {
            let Some(answer) = self.link.answer::<()>(*ticket) else { return true };
            let opened = answer.and_then(|((), mut sent)| Ok(sent.pop().ok_or(nix::Error::EMFILE)?.into()));
            self.arrived.insert(path.clone(), opened.and_then(read_tls_file).map_err(|error| error.to_string()));
            false
        });
        if self.awaited.is_empty() {
            self.rebuild();
        }
    }

    pub fn register(&self, poll: &mut PollSet) {
        if self.config.is_none() && self.awaited.is_empty() {
            self.retry.until().into_iter().for_each(|at| poll.until(at));
        }
    }

    fn rebuild(&mut self) {
        let files = std::mem::take(&mut self.arrived);
        match (self.build)(&|path| files[&path.map(Path::to_owned)].clone().map_err(io::Error::other)) {
            Ok(config) => {
                let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&files);
                self.renewed |= self.hash.replace(hash).is_some_and(|earlier| earlier != hash);
                self.config = Some(Arc::new(config));
                if self.fault.take().is_some() {
                    tracing::info!("{}: its {} are in order now", self.owner, self.kind);
                }
            }
            Err(error) => {
                self.retry.fail();
                let fault = format!("{error:#}");
                let effect = if self.config.is_some() {
                    "the earlier files stay in force"
                } else {
                    "it carries nothing until that is fixed"
                };
                if self.fault.replace(fault.clone()).as_ref() != Some(&fault) {
                    tracing::error!("{}: {fault}; {effect}", self.owner);
                }
            }
        }
    }
}

pub fn read_tls_file(file: File) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(text)
}
