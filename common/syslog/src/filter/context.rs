//! What the steps of a program share.

use jiff::tz::TimeZone;

use crate::expression::{Stack, Surroundings};
use crate::fields::TreeWriter;
use crate::format::Filler;
use crate::table::Tables;

#[derive(Clone, Debug)]
pub(super) struct Context {
    pub tables: Tables,
    pub filler: Box<Filler>,
    /// The state of the random numbers. Each message sets it, so that a replay draws the same.
    pub seed: u64,
    /// Buffers, whose contents last for one step.
    pub value: Vec<u8>,
    pub other: Vec<u8>,
    pub tree: TreeWriter,
    /// For expressions.
    pub stack: Stack,
    pub around: Box<Surroundings>,
}

impl Context {
    pub fn new(tables: Tables, zone: TimeZone) -> Self {
        let ((value, other, tree, stack), around) = (Default::default(), Box::new(Surroundings::new(zone.clone())));
        Self { tables, filler: Box::new(Filler::new(zone)), seed: 0, value, other, tree, stack, around }
    }

    pub fn random(&mut self) -> u64 {
        random(&mut self.seed)
    }
}

/// SplitMix64.
pub(super) fn random(seed: &mut u64) -> u64 {
    *seed = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*seed ^ *seed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

impl Default for Context {
    fn default() -> Self {
        Self::new(Tables::default(), TimeZone::UTC)
    }
}
