//! Copies of records for live viewers.

use ringlog_syslog::Record;

use crate::child::{Kit, Received};

pub struct Taps;

impl Taps {
    pub fn new(_kit: &Kit) -> Self {
        Taps
    }

    #[inline]
    pub fn copy(&mut self, _record: &Record) {}

    pub fn flush(&mut self) {}

    pub fn obey(&mut self, _order: &Received) {}
}
