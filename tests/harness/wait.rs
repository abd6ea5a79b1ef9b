//! Waiting for a condition, rather than for a time.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Far longer than anything should take on a loaded machine; only a failing test waits it out.
pub const TIMEOUT: Duration = Duration::from_secs(30);

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Polls until `probe` gives a value. None means that the timeout passed.
pub(super) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + TIMEOUT;
    let mut pause = FIRST_PAUSE;
    loop {
        let last_try = Instant::now() > deadline;
        let found = probe();
        if found.is_some() || last_try {
            return found;
        }
        sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}

/// `what` completes the sentence "gave up waiting for …".
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(probe) {
        Some(found) => found,
        None => panic!("gave up waiting for {what}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
