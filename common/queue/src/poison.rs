//! Finding the record that keeps crashing a consumer.
//!
//! After three crashes at one position, records are taken one at a time. A crash with only one in hand shows
//! that it is the cause.

use std::sync::atomic::Ordering::Relaxed;

use crate::{Memory, Position, layout};

const MAX_CRASHES: u64 = 3;

pub struct PoisonState {
    /// Records before this position are taken one at a time.
    pub singly_until: Position,
    pub record: Option<Position>,
}

/// Counts the predecessor's crash, if it had records in hand, and says how to go on.
pub fn recover(cursor: &impl Memory, after_crash: bool) -> PoisonState {
    let load = |field| cursor.load(field, Relaxed);
    let (released, taken) = (load(layout::RELEASED), load(layout::TAKEN));
    let mut record = None;
    if after_crash && taken > released {
        if released < load(layout::SINGLY_UNTIL) {
            record = Some(Position(released));
        } else {
            let earlier = if load(layout::CRASHED_AT) == released { load(layout::CRASH_COUNT) } else { 0 };
            cursor.store(layout::CRASHED_AT, released, Relaxed);
            cursor.store(layout::CRASH_COUNT, earlier.saturating_add(1), Relaxed);
            if earlier >= MAX_CRASHES - 1 {
                cursor.store(layout::SINGLY_UNTIL, taken, Relaxed);
            }
        }
    }
    cursor.store(layout::TAKEN, released, Relaxed);
    PoisonState { singly_until: Position(load(layout::SINGLY_UNTIL)), record }
}
