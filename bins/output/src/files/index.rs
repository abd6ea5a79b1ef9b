//! Keeps a log file's index: chooses the one that fits the file, and adds each write to it.
//!
//! The index is chosen before a write and added to after it, while the journal still has the write. A successor
//! therefore adds whatever is missing. No failure here costs a line.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::{File, Metadata, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use ringlog_child::Link;
use ringlog_index::names::LogId;
use ringlog_index::{Appender, Header, Run};
use ringlog_ipc::index::{IndexChange, IndexNews, IndexRequest, OpenedIndex};
use ringlog_ipc::{FromChild, Request};
use ringlog_plan::{PathBytes, Retention};

/// How long a block of a sealed file stays open, which leaves the rest of a second for sealing it.
const SEALED_BLOCK_TIME: Duration = Duration::from_millis(600);
const UNSEALED_BLOCK_TIME: Duration = Duration::from_secs(30);
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_RETRY: Duration = Duration::from_micros(100);
const RETRY: Duration = Duration::from_secs(1);
const LOCK_TIMEOUT_RETRY: Duration = Duration::from_secs(60);
const MAX_ATTEMPTS: u32 = 8;
const NEWS_IN_A_MESSAGE: usize = 256;

/// What the indexes of a process share.
pub struct Indexing {
    link: Rc<Link>,
    run: u64,
    /// When blocks are next closed, and housekeeping is told.
    pub due_at: Cell<Option<Instant>>,
    news: RefCell<BTreeSet<(LogId, IndexChange)>>,
}

/// The index of one open log file.
pub struct FileIndex {
    shared: Rc<Indexing>,
    log: LogId,
    /// What a new index would start with.
    wanted: Header,
    open: Option<Open>,
    retry_at: Option<Instant>,
}

struct Open {
    lock: File,
    /// While it is set, the lock is held.
    close_at: Option<Instant>,
    opened: OpenedIndex,
    latest: Latest,
}

enum Latest {
    Unread(File),
    Empty(File),
    Read(Appender),
    Unusable,
}

impl Indexing {
    pub fn new(link: Rc<Link>, run: u64) -> Self {
        Indexing { link, run, due_at: Cell::default(), news: RefCell::default() }
    }

    pub fn send_news(&self) {
        let news = Vec::from_iter(self.news.take());
        for some in news.chunks(NEWS_IN_A_MESSAGE) {
            let some = some.iter().map(|&(log, change)| IndexNews { log: log.into(), change });
            self.link.report(&FromChild::Indexed(some.collect()));
        }
    }

    /// Returns when it is sent.
    fn announce(&self, log: LogId, change: IndexChange) -> Instant {
        self.news.borrow_mut().insert((log, change));
        self.wake_by(Instant::now() + SEALED_BLOCK_TIME)
    }

    fn wake_by(&self, at: Instant) -> Instant {
        let due_at = self.due_at.get().map_or(at, |due_at| due_at.min(at));
        self.due_at.set(Some(due_at));
        due_at
    }
}

impl FileIndex {
    pub fn new(shared: Rc<Indexing>, output: &str, path: &[u8], file: &Metadata, seal: Option<Retention>) -> Self {
        let (path, output, log) = (PathBytes(path.to_vec()), output.to_owned(), LogId::of(path));
        let created = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let (inode, created) = (file.ino(), created.map_or(0, |since| since.as_nanos() as u64));
        let wanted = Header { path, output, inode, created, seal, ..Header::default() };
        FileIndex { shared, log, wanted, open: None, retry_at: None }
    }

    /// Before a write to `log`, whose size was just seen.
    pub fn prepare(&mut self, log: &File, size: u64) {
        self.attempt(|index| {
            // Another writer may have had the lock since.
            let size = if index.lock()? { log.metadata()?.len() } else { size };
            index.choose(size).map(drop)
        });
    }

    /// After whole `lines` of `text` were written at `offset`. If a predecessor began the write, some may be known.
    pub fn add(&mut self, text: &[u8], mut lines: Range<usize>, notes: &[u8], mut offset: u64, is_resumed: bool) {
        self.attempt(|index| {
            index.lock()?;
            if let (true, Some(Open { latest: Latest::Read(latest), .. })) = (is_resumed, &index.open)
                && latest.header.is_of_same_file(&index.wanted)
            {
                let known = latest.text_end.saturating_sub(offset).min(lines.len() as u64);
                (lines.start, offset) = (lines.start + known as usize, offset + known);
            }
            if lines.is_empty() {
                return Ok(());
            }
            let (appender, run) = index.choose(offset)?;
            appender.add(text, lines, notes, offset, run)
        });
    }

    /// Ends the open block if its time is up at `now`, or in any case without that.
    pub fn close_block(&mut self, now: Option<Instant>) {
        let Some(open @ &mut Open { close_at: Some(close_at), .. }) = self.open.as_mut() else { return };
        if now.is_some_and(|now| now < close_at) {
            self.shared.wake_by(close_at);
            return;
        }
        if let Latest::Read(appender) = &mut open.latest {
            appender.close_block();
        }
        // It cannot fail on an open file.
        (open.close_at, _) = (None, open.lock.unlock());
    }

    /// For text that the index will lack. It is said at once, so that a kill cannot leave that unexplained.
    pub fn report_unindexed(&self) {
        let news = IndexNews { log: self.log.into(), change: IndexChange::Failed };
        self.shared.link.report(&FromChild::Indexed(vec![news]));
    }

    fn attempt(&mut self, job: impl FnOnce(&mut Self) -> io::Result<()>) {
        if self.retry_at.is_some_and(|at| at > Instant::now()) {
            return;
        }
        let Err(error) = job(self) else { return self.retry_at = None };
        let pause = if error.kind() == io::ErrorKind::TimedOut { LOCK_TIMEOUT_RETRY } else { RETRY };
        (self.open, self.retry_at) = (None, Some(Instant::now() + pause));
        self.report_unindexed();
        let error = format!("cannot keep an index in state_dir: {error}; lines are written without one");
        self.shared.link.note_error(&self.wanted.output, error);
    }

    /// Returns whether it had to take the lock.
    fn lock(&mut self) -> io::Result<bool> {
        if self.open.as_ref().is_some_and(|open| open.close_at.is_some()) {
            return Ok(false);
        }
        for _ in 0..MAX_ATTEMPTS {
            let mut open = self.open.take().map_or_else(|| self.ask(None), Ok)?;
            wait_for_lock(&open.lock, &self.shared.link)?;
            open.latest = open.latest.brought_up_to_date()?;
            let index = if let Latest::Read(appender) = &open.latest { &appender.file } else { &open.lock };
            if open.lock.metadata()?.nlink() > 0 && index.metadata()?.nlink() > 0 {
                open.close_at = Some(match self.wanted.seal {
                    Some(_) => self.shared.announce(self.log, IndexChange::Grew),
                    None => Instant::now() + UNSEALED_BLOCK_TIME,
                });
                open.close_at.inspect(|&at| _ = self.shared.wake_by(at));
                self.open = Some(open);
                return Ok(true);
            }
        }
        Err(io::Error::other("it keeps being deleted"))
    }

    /// The index for lines at `offset`. It is a new one unless the latest is of this file, and ends before them.
    fn choose(&mut self, offset: u64) -> io::Result<(&mut Appender, Run)> {
        let (mut continues, mut follows_truncation) = (false, false);
        for _ in 0..MAX_ATTEMPTS {
            let Some(open) = &mut self.open else { break };
            if let Latest::Read(latest) = &mut open.latest {
                let is_same_file = latest.header.is_of_same_file(&self.wanted);
                if is_same_file
                    && latest.text_end <= offset
                    && latest.header.seal == self.wanted.seal
                    && !latest.is_ended
                {
                    break;
                }
                continues = offset > 0 && (is_same_file || offset == latest.text_end);
                follows_truncation = is_same_file && offset == 0 && latest.text_end > 0;
                latest.end()?;
            }
            if let Latest::Empty(file) = std::mem::replace(&mut open.latest, Latest::Unusable) {
                let state_dir = open.opened.state_dir.clone();
                let header = Header { state_dir, start: offset, continues, follows_truncation, ..self.wanted.clone() };
                open.latest = Latest::Read(Appender::create(file, header)?);
                self.shared.announce(self.log, IndexChange::Began);
                continue;
            }
            let after = open.opened.number;
            let Open { opened, latest, .. } = self.ask(Some(after))?;
            if let Some(open) = &mut self.open {
                (open.opened, open.latest) = (opened, latest.brought_up_to_date()?);
            }
        }
        match &mut self.open {
            Some(Open { latest: Latest::Read(appender), opened, .. }) if !appender.is_ended => {
                Ok((appender, Run { run: self.shared.run, boot: opened.boot }))
            }
            _ => Err(io::Error::other("none of them fits the file")),
        }
    }

    fn ask(&self, after: Option<u64>) -> io::Result<Open> {
        let ask = |_| {
            let Header { output, path, .. } = self.wanted.clone();
            self.shared.link.call(Request::Index(IndexRequest::Open { output, path, after }))
        };
        // Its helper may be killed.
        let is_answer = |answer: &io::Result<_>| !matches!(answer, Err(it) if it.kind() == io::ErrorKind::Interrupted);
        let (opened, files) = (0..MAX_ATTEMPTS).map(ask).find(is_answer).ok_or(io::ErrorKind::Interrupted)??;
        let mut files = files.into_iter().map(File::from);
        let lock = files.next().ok_or(nix::Error::EMFILE)?;
        Ok(Open { lock, close_at: None, opened, latest: files.next().map_or(Latest::Unusable, Latest::Unread) })
    }
}

impl Latest {
    /// Under the lock.
    fn brought_up_to_date(self) -> io::Result<Self> {
        Ok(match self {
            Latest::Unread(file) | Latest::Empty(file) if file.metadata()?.len() == 0 => Latest::Empty(file),
            Latest::Unread(file) | Latest::Empty(file) => Appender::open(file).map_or(Latest::Unusable, Latest::Read),
            Latest::Read(mut appender) => appender.catch_up().map(|()| Latest::Read(appender))?,
            Latest::Unusable => Latest::Unusable,
        })
    }
}

/// Only the daemon's processes can open the lock, and housekeeping holds it for an instant.
fn wait_for_lock(lock: &File, link: &Link) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_TIMEOUT => std::thread::sleep(LOCK_RETRY),
            Err(TryLockError::WouldBlock) => return Err(io::Error::new(io::ErrorKind::TimedOut, "it is locked")),
            other => return Ok(other?),
        }
        link.beat();
    }
}
