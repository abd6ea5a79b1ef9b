//! A one-way flag in shared memory: the only use of `raw_sync`, whose other types do not survive a SIGKILL.

use std::io;
use std::rc::Rc;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use raw_sync::Timeout;
use raw_sync::events::{BusyEvent, EventImpl, EventInit, EventState};

use crate::mapping::Mapping;

pub struct Latch {
    event: Box<dyn EventImpl>,
    _memory: Rc<Mapping>,
}

impl Latch {
    /// Zeroed memory is a latch that is not set.
    pub fn at(memory: Rc<Mapping>, offset: usize) -> io::Result<Self> {
        let place = memory.pointer(offset, BusyEvent::size_of(None));
        // SAFETY: `pointer` checked the range, and `_memory` keeps it mapped for as long as the event lives.
        let (event, _) = unsafe { BusyEvent::from_existing(place) }.map_err(|e| io::Error::other(e.to_string()))?;
        Ok(Latch { event, _memory: memory })
    }

    /// What was written before this is visible to whoever sees it set.
    pub fn set(&self) {
        // `BusyEvent` itself is relaxed, and its `set` has no way to fail.
        fence(Ordering::Release);
        let _ = self.event.set(EventState::Signaled);
    }

    pub fn is_set(&self) -> bool {
        let set = self.event.wait(Timeout::Val(Duration::ZERO)).is_ok();
        fence(Ordering::Acquire);
        set
    }
}
