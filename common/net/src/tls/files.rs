//! A TLS configuration that follows its files. They come from the supervisor, and nothing waits for them but a start.
//!
//! A bad file never stops a process, which has other inputs or outputs. The last good configuration stays in force,
//! and while there is none, the files are tried again.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use ring::digest::{Digest, SHA256, digest};
use ringlog_sys::poll::{PollSet, wait_readable};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, alg_id};

use ringlog_child::Link;
use ringlog_ipc::{Request, Ticket};
use ringlog_sys::clock::Backoff;

const MAX_FILE_BYTES: u64 = 4 << 20;
const WAIT_AT_START: Duration = Duration::from_secs(5);
const BEAT: Duration = Duration::from_millis(20);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Path(PathBuf),
    SystemAuthorities,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Source::Path(path) => path.display().fmt(f),
            Source::SystemAuthorities => f.write_str("the system's authorities"),
        }
    }
}

#[derive(Default)]
pub struct Contents(HashMap<Source, io::Result<Vec<u8>>>);

impl Contents {
    pub fn insert(&mut self, source: Source, opened: io::Result<File>) {
        self.0.insert(source, opened.and_then(read));
    }

    pub fn chain(&self, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
        self.certificates(&Source::Path(path.to_owned()))
    }

    pub fn key(&self, path: &Path) -> Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(self.text(&Source::Path(path.to_owned()))?)
            .map_err(|_| anyhow!("{} holds no private key in PEM form without a passphrase", path.display()))
    }

    pub fn authorities(&self, source: &Source) -> Result<Arc<RootCertStore>> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(self.certificates(source)?);
        ensure!(!store.is_empty(), "no certificate in {source} can be read");
        Ok(Arc::new(store))
    }

    /// Likewise for rustls, with which an authority that has a P-521 key can vouch for nobody.
    pub fn usable_authorities(&self, source: &Source) -> Result<Arc<RootCertStore>> {
        let store = self.authorities(source)?;
        let is_p521 = |key: &[u8]| memchr::memmem::find(key, &alg_id::ECDSA_P521).is_some();
        ensure!(
            !store.roots.iter().all(|root| is_p521(&root.subject_public_key_info)),
            "the authority in {source} has a P-521 key, which is not supported; {}",
            super::KEYS
        );
        Ok(store)
    }

    fn certificates(&self, source: &Source) -> Result<Vec<CertificateDer<'static>>> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(self.text(source)?).collect();
        found.ok().filter(|found| !found.is_empty()).with_context(|| format!("{source} holds no whole PEM certificate"))
    }

    fn text(&self, source: &Source) -> Result<&[u8]> {
        let text = self.0[source].as_ref().map_err(|error| anyhow!("cannot read {source}: {error}"))?;
        Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
    }
}

type Build<C> = Box<dyn Fn(&Contents) -> Result<C>>;

pub struct Loaded<C> {
    link: Rc<Link>,
    /// The input or output, for messages.
    owner: String,
    sources: Vec<Source>,
    build: Build<C>,
    awaited: Vec<(Source, Ticket)>,
    arrived: Contents,
    config: Option<Arc<C>>,
    /// Of the files that `config` was made from.
    digests: Vec<Digest>,
    renewed: bool,
    fault: Option<String>,
    retry: Backoff,
}

impl<C> Loaded<C> {
    pub(super) fn new(link: Rc<Link>, owner: String, sources: Vec<Source>, build: Build<C>) -> Self {
        let (awaited, arrived, config, digests, renewed, fault) = Default::default();
        let retry = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        let mut this = Loaded { link, owner, sources, build, awaited, arrived, config, digests, renewed, fault, retry };
        this.read_again();
        let deadline = Instant::now() + WAIT_AT_START;
        while !this.awaited.is_empty() && Instant::now() < deadline {
            // A failed wait only makes the next look come sooner.
            let _ = wait_readable(this.link.channel(), BEAT);
            this.link.beat();
            this.link.receive();
            this.tick();
        }
        this
    }

    /// The configuration, or why there is none.
    pub fn config(&self) -> Result<Arc<C>, &str> {
        self.config.clone().ok_or(self.fault.as_deref().unwrap_or("the TLS files are still being opened"))
    }

    /// Whether other files have come into force since the last call.
    pub fn take_renewed(&mut self) -> bool {
        std::mem::take(&mut self.renewed)
    }

    pub fn read_again(&mut self) {
        self.fault.take_if(|_| self.config.is_some());
        self.ask();
    }

    pub fn tick(&mut self) {
        if self.awaited.is_empty() {
            if self.config.is_none() && self.retry.is_over() {
                self.ask();
            }
            return;
        }
        self.awaited.retain(|(source, ticket)| {
            let Some(answer) = self.link.answer::<()>(*ticket) else { return true };
            let opened = answer.and_then(|((), mut sent)| Ok(sent.pop().ok_or(nix::Error::EMFILE)?.into()));
            self.arrived.insert(source.clone(), opened);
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

    /// Answers to an earlier round are still taken, so that their descriptors are closed.
    fn ask(&mut self) {
        for source in &self.sources {
            let request = match source {
                Source::Path(path) => Request::OpenSecret(path.clone()),
                Source::SystemAuthorities => Request::OpenAuthorities,
            };
            self.awaited.push((source.clone(), self.link.ask(request)));
        }
        if self.sources.is_empty() {
            self.rebuild();
        }
    }

    fn rebuild(&mut self) {
        let files = std::mem::take(&mut self.arrived);
        match (self.build)(&files) {
            Ok(config) => {
                let texts = self.sources.iter().filter_map(|source| files.text(source).ok());
                let earlier = std::mem::replace(&mut self.digests, texts.map(|text| digest(&SHA256, text)).collect());
                self.renewed |= earlier.iter().zip(&self.digests).any(|(old, new)| old.as_ref() != new.as_ref());
                self.config = Some(Arc::new(config));
                if self.fault.take().is_some() {
                    tracing::info!("{}: its TLS files are in order now", self.owner);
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

fn read(file: File) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(text)
}
