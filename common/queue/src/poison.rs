//! Finding the record that keeps crashing a consumer.
//!
//! After three crashes at one position, records are taken one at a time. A crash with only one in hand convicts it.

use std::sync::atomic::Ordering::Relaxed;

use crate::{Memory, Position, layout};

const CRASHES_BEFORE_CARE: u64 = 3;

#[derive(Clone, Copy)]
pub struct Care {
    until: Position,
    culprit: Option<Position>,
}

impl Care {
    pub fn applies(self, position: Position) -> bool {
        position < self.until
    }

    pub fn condemns(self, position: Position) -> bool {
        self.culprit == Some(position)
    }
}

/// Counts the predecessor's crash, if it had records in hand, and says how to go on.
pub fn review(cursor: &impl Memory, after_crash: bool) -> Care {
    let load = |field| cursor.load(field, Relaxed);
    let (released, taken) = (load(layout::RELEASED), load(layout::TAKEN));
    let mut culprit = None;
    if after_crash && taken > released {
        if released < load(layout::CAREFUL_UNTIL) {
            culprit = Some(Position(released));
        } else {
            let earlier = if load(layout::STRUCK_AT) == released { load(layout::STRIKES) } else { 0 };
            cursor.store(layout::STRUCK_AT, released, Relaxed);
            cursor.store(layout::STRIKES, earlier.saturating_add(1), Relaxed);
            if earlier >= CRASHES_BEFORE_CARE - 1 {
                cursor.store(layout::CAREFUL_UNTIL, taken, Relaxed);
            }
        }
    }
    cursor.store(layout::TAKEN, released, Relaxed);
    Care { until: Position(load(layout::CAREFUL_UNTIL)), culprit }
}
