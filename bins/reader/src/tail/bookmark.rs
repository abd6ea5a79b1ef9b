//! The file in which an input keeps its checkpoints. The reader has all of it in memory too, and writes that out
//! again if the file is lost. Root's helper opens the file, and sets aside one that is damaged.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::time::Duration;

use ringlog_ipc::tail::{Fault, OpenedBookmark, TailRequest};
use ringlog_ipc::{FileIdentity, Request};
use ringlog_sys::clock::Backoff;

use super::slots::Slots;
pub use super::slots::Words;
use crate::input::InputState;

const MAX_BYTES: u64 = 256 << 20;
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

pub struct Bookmark {
    /// It has a [`Fault::Bookmark`] while the file is behind the slots.
    input: Rc<InputState>,
    file: Option<File>,
    slots: Slots,
    /// The input has run before, whatever the slots say.
    pub has_existed: bool,
    retry: Backoff,
}

impl Bookmark {
    /// Also returns what each slot holds. `is_complete` says whether none that must be there is missing.
    pub fn load(
        input: &Rc<InputState>,
        format: [u8; 8],
        is_complete: fn(&[Option<Words>]) -> bool,
    ) -> (Self, Vec<Option<Words>>) {
        let (slots, _) = Slots::parse(format, Vec::new());
        let mut this = Bookmark { input: input.clone(), file: None, slots, has_existed: false, retry: RETRY };
        let mut outcome = this.open(false);
        let (bytes, is_readable) = this.read();
        let is_empty = bytes.is_empty() && is_readable;
        let is_whole;
        (this.slots, is_whole) = Slots::parse(format, bytes);
        let slots = this.slots.all();
        if !(is_readable && is_whole) || (this.has_existed && !is_complete(&slots)) {
            let what = if is_empty { "missing or empty" } else { "damaged or of another version" };
            tracing::warn!("input {}: its bookmark is {what}, so messages may be repeated", input.plan.name);
            this.has_existed = true;
            outcome = outcome.and_then(|()| this.rewrite(!is_empty));
        }
        this.report(outcome);
        (this, slots)
    }

    /// A failure is announced, and reading goes on.
    pub fn store(&mut self, slot: usize, words: &Words) {
        let (bytes, at) = self.slots.set(slot, words);
        let written = self.file.as_ref().map_or(Ok(()), |file| file.write_all_at(bytes, at));
        match self.input.has_fault(Fault::Bookmark) {
            true if self.retry.is_over() => self.check(),
            true => {}
            false => self.report(written),
        }
    }

    /// Makes sure that the bookmark's path leads to a file with all that was stored.
    pub fn check(&mut self) {
        let identity = |this: &Self| FileIdentity::found(this.file.as_ref()?.metadata());
        let earlier = identity(self);
        let outcome = self.open(false).and_then(|()| {
            let (found, is_readable) = self.read();
            if is_readable && found == self.slots.bytes {
                return Ok(());
            }
            let is_only_behind =
                self.input.has_fault(Fault::Bookmark) && (found.is_empty() || identity(self) == earlier);
            if !is_only_behind {
                let input = &self.input.plan.name;
                tracing::warn!("input {input}: its bookmark was deleted or changed, and is written again");
            }
            self.rewrite(found.len() > self.slots.bytes.len() || !(is_only_behind || (is_readable && found.is_empty())))
        });
        self.report(outcome);
    }

    fn rewrite(&mut self, set_aside: bool) -> io::Result<()> {
        if set_aside {
            self.open(true)?;
        }
        self.file.as_ref().ok_or(nix::Error::EMFILE)?.write_all_at(&self.slots.bytes, 0)
    }

    /// What could be read, and whether that is all.
    fn read(&self) -> (Vec<u8>, bool) {
        let mut bytes = Vec::new();
        let is_readable = self.file.as_ref().is_none_or(|file| file.take(MAX_BYTES).read_to_end(&mut bytes).is_ok());
        (bytes, is_readable)
    }

    /// After an error there may still be a file to read.
    fn open(&mut self, is_damaged: bool) -> io::Result<()> {
        let (link, input) = (&self.input.link, &self.input.plan.name);
        let request = Request::Tail(TailRequest::Bookmark { input: input.clone(), is_damaged });
        // With no answer, skipping is the greater risk.
        let (opened, mut files) = link.call::<OpenedBookmark>(request).inspect_err(|_| self.has_existed = true)?;
        self.has_existed |= opened.has_existed;
        if let Some(path) = opened.set_aside {
            link.count_damage();
            tracing::warn!("input {input}: a bookmark that cannot be used has been set aside as {path}");
        }
        self.file = files.pop().map(File::from);
        // A predecessor that is stuck in the kernel may still write. Where there are no locks, that is not seen.
        while let Some(Err(TryLockError::WouldBlock)) = self.file.as_ref().map(File::try_lock) {
            link.beat();
            std::thread::sleep(Duration::from_millis(2));
        }
        match (opened.error, &self.file) {
            (Some(error), _) => Err(io::Error::other(error)),
            (None, None) => Err(nix::Error::EMFILE.into()),
            (None, Some(_)) => Ok(()),
        }
    }

    fn report(&mut self, outcome: io::Result<()>) {
        let fault = outcome.err().map(|error| format!("cannot keep its place in state_dir: {error}"));
        match fault {
            Some(_) => self.retry.fail(),
            None => self.retry.reset(),
        }
        let input = &self.input.plan.name;
        match (self.input.set_fault(Fault::Bookmark, fault.as_deref()), fault) {
            (true, Some(fault)) => tracing::warn!("input {input} {fault}; a restart may repeat messages"),
            (true, None) => tracing::info!("input {input} keeps its place in state_dir again"),
            (false, _) => {}
        }
    }
}
