//! The limit on all the patterns that a thread has checked and still holds, which are those of one config.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Pattern;
use crate::setting::{SettingError, refusal};

const MAX_BYTES: usize = 256 << 20;

thread_local! {
    static IN_USE: Arc<AtomicUsize> = Arc::default();
    static COMPILED: Cell<u64> = Cell::default();
}

impl Pattern {
    /// The size of all the patterns that this thread has ever checked, which is a measure of the work.
    pub fn bytes_compiled() -> u64 {
        COMPILED.get()
    }
}

/// One pattern's part, until it is dropped.
#[derive(Debug)]
pub(super) struct Charge {
    in_use: Arc<AtomicUsize>,
    bytes: usize,
}

impl Charge {
    pub fn new(bytes: usize) -> Result<Arc<Self>, SettingError> {
        COMPILED.set(COMPILED.get() + bytes as u64);
        let charge = Charge { in_use: IN_USE.with(Arc::clone), bytes };
        if charge.in_use.fetch_add(bytes, Relaxed) + bytes > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            return Err(refusal!(
                "the regexes so far compile to more than {limit} MiB in all; use smaller repeat counts"
            ));
        }
        Ok(Arc::new(charge))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.in_use.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_patterns_are_refused_once_those_that_are_held_reach_the_limit() {
        let _others = Charge::new(MAX_BYTES - (4 << 20)).unwrap();
        let large = || "(.{100}){100}".parse::<Pattern>();
        let held = Vec::from_iter((0..20).map_while(|_| large().ok()));
        assert!((3..=5).contains(&held.len()), "{}", held.len());
        assert!(large().unwrap_err().to_string().contains("more than 256 MiB in all"));
        drop(held);
        assert!(large().is_ok());
    }
}
