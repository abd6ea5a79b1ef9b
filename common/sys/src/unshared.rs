//! Descriptors of which a process may hold thousands, and for which no forked copy of it has a use.
//!
//! A copy closes them in a few calls, where it spends several on each of its other descriptors.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

static OPEN: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

pub struct Unshared(RawFd);

fn open() -> MutexGuard<'static, BTreeSet<RawFd>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn count() -> u64 {
    open().len() as u64
}

/// For a forked copy, which must close them: the first and last number of each run of them.
pub(crate) fn disown_all() -> Vec<(u32, u32)> {
    // Freeing the set would copy every page of it.
    let all = std::mem::ManuallyDrop::new(std::mem::take(&mut *open()));
    let numbers = Vec::from_iter(all.iter().map(|&number| number as u32));
    numbers.chunk_by(|one, next| one + 1 == *next).map(|run| (run[0], run[run.len() - 1])).collect()
}

impl From<OwnedFd> for Unshared {
    fn from(descriptor: OwnedFd) -> Self {
        let number = descriptor.into_raw_fd();
        open().insert(number);
        Unshared(number)
    }
}

impl AsFd for Unshared {
    fn as_fd(&self) -> BorrowedFd<'_> {
        assert!(open().contains(&self.0), "a forked copy has closed this descriptor");
        // SAFETY: it is open while it is in the set.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl Drop for Unshared {
    fn drop(&mut self) {
        if open().remove(&self.0) {
            // SAFETY: it was in the set, so it is open, and this is its only owner.
            drop(unsafe { OwnedFd::from_raw_fd(self.0) });
        }
    }
}
