//! Limits how many indexes or streams an output uses in a day, since senders can choose their names.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

const DAY_MICROS: i64 = 86_400_000_000;

pub struct NameLimit {
    pub most: usize,
    hasher: RandomState,
    hashes: HashSet<u64>,
    day: i64,
}

impl NameLimit {
    pub fn new(most: usize) -> Self {
        NameLimit { most, hasher: RandomState::new(), hashes: HashSet::new(), day: 0 }
    }

    pub fn admits(&mut self, name: &[u8]) -> bool {
        let today = ringlog_sys::clock::now() / DAY_MICROS;
        if std::mem::replace(&mut self.day, today) != today {
            self.hashes.clear();
        }
        let hash = self.hasher.hash_one(name);
        self.hashes.contains(&hash) || (self.hashes.len() < self.most && self.hashes.insert(hash))
    }
}
