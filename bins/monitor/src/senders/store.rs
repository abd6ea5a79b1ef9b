//! Keeping the table and its file in step. `ringlogctl` forgets a host by emptying its slot in the file.
//!
//! Without a file that it can write, the table goes on in memory.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use ringlog_child::Link;
use ringlog_ipc::monitor::MonitorRequest;
use ringlog_ipc::senders::file::{self, SLOTS_AT_ONCE, Slot};
use ringlog_ipc::{FileIdentity, Request, Ticket};
use ringlog_sys::clock::Backoff;

use super::table::Table;

pub struct Store {
    link: Rc<Link>,
    file: io::Result<File>,
    opening: Option<Ticket>,
    has_tried: bool,
    retry: Backoff,
    /// As the file's header had it. None until the file has been loaded.
    edits: Option<u64>,
    has_warned: bool,
}

impl Store {
    pub fn new(link: Rc<Link>) -> Self {
        let (file, retry) =
            (Err(ErrorKind::NotFound.into()), Backoff::new(Duration::from_secs(1), Duration::from_secs(60)));
        let mut store = Store { link, file, opening: None, has_tried: false, retry, edits: None, has_warned: false };
        store.open(false);
        store
    }

    /// Asks for the file that is at the path now.
    pub fn open(&mut self, is_damaged: bool) {
        self.opening.get_or_insert_with(|| self.link.ask(Request::Monitor(MonitorRequest::OpenSenders { is_damaged })));
    }

    pub fn is_starting(&self) -> bool {
        !self.has_tried
    }

    pub fn is_loaded(&self) -> bool {
        self.edits.is_some()
    }

    /// Returns whether an answer has come that calls for [`Store::sync`].
    pub fn poll(&mut self) -> bool {
        let Some(answer) = self.opening.and_then(|ticket| self.link.answer(ticket)) else { return false };
        let file = answer.and_then(|((), mut files)| files.pop().map(File::from).ok_or(ErrorKind::NotFound.into()));
        let identity = |file: &io::Result<File>| FileIdentity::found(file.as_ref().ok()?.metadata());
        let is_other = !self.has_tried || identity(&file) != identity(&self.file);
        if file.is_err() {
            self.retry.fail();
        }
        (self.opening, self.has_tried) = (None, true);
        if is_other || file.is_err() {
            (self.file, self.edits) = (file, None);
        }
        is_other
    }

    pub fn sync(&mut self, table: &mut Table) {
        let error = match &self.file {
            _ if self.opening.is_some() => return,
            Ok(file) => match self.link.slowly(|| sync_locked(file, &mut self.edits, table, &self.link)) {
                Ok(()) => return self.has_warned = false,
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    tracing::error!("setting the table of senders aside as senders.unreadable in state_dir: {error}");
                    self.link.count_damage();
                    return self.open(true);
                }
                Err(error) => error.to_string(),
            },
            Err(error) => error.to_string(),
        };
        if self.file.is_err() && self.retry.is_over() {
            self.open(false);
        }
        if !table.is_empty() && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("cannot store the table of senders in state_dir: {error}; it is kept in memory");
        }
    }
}

/// While `ringlogctl` has the lock, this is left to the next round.
fn sync_locked(file: &File, edits: &mut Option<u64>, table: &mut Table, link: &Link) -> io::Result<()> {
    match file.try_lock() {
        Ok(()) => {
            let synced = read(file, edits, table, link).and_then(|()| write(file, table));
            file.unlock().and(synced)
        }
        Err(TryLockError::WouldBlock) => Ok(()),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn read(file: &File, edits: &mut Option<u64>, table: &mut Table, link: &Link) -> io::Result<()> {
    let found = file::read_edits(file)?;
    match (*edits, found) {
        (Some(known), Some(found)) if known == found => {}
        (Some(_), Some(_)) => file::read_slots(file, |number, slot| {
            if let (Slot::Empty, Some(entry)) = (slot, table.get(number))
                && entry.is_stored
            {
                table.remove(number);
            }
        })?,
        (None, Some(_)) => load(file, table, link)?,
        (_, None) => file::write_edits(file, 0).and_then(|()| load(file, table, link))?,
    }
    *edits = Some(found.unwrap_or(0));
    Ok(())
}

fn load(file: &File, table: &mut Table, link: &Link) -> io::Result<()> {
    let (earlier, mut damaged) = (table.take(), Vec::new());
    let loaded = file::read_slots(file, |number, slot| {
        damaged.extend(matches!(slot, Slot::Damaged).then_some(number));
        table.load(if let Slot::Used(host) = slot { Some(host) } else { None });
    });
    if !damaged.is_empty() {
        tracing::error!("the table of senders is damaged; forgetting {} of its hosts", damaged.len());
        link.count_damage();
    }
    table.changed.extend(damaged);
    earlier.for_each(|entry| table.merge(entry));
    loaded
}

fn write(file: &File, table: &mut Table) -> io::Result<()> {
    let due = Vec::from_iter(table.changed.iter().copied());
    for series in due.chunk_by(|one, next| one + 1 == *next).flat_map(|series| series.chunks(SLOTS_AT_ONCE)) {
        file::write_slots(file, series[0], series.iter().map(|&number| table.get(number).map(|it| &it.host)))?;
    }
    table.note_stored();
    Ok(())
}
