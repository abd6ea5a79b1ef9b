//! An output, and the kinds of destination.

use ringlog_plan::{WhenFull, is_default, section};
use ringlog_syslog::{Condition, Filter, Format, Selector};
use serde::{Deserialize, Serialize};

use super::spellings::lines_as_size;
use super::{Fifo, File, Interval, Notify, PoolName, Program, Relay, Size, Spool, Tty, Unix, UnixStream};

/// The fields stand in the order in which they act, which is how they are printed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub select: Selector,
    #[serde(default, skip_serializing_if = "is_default")]
    pub when: Option<Condition>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub filters: Vec<Filter>,
    pub to: Destination,
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: Option<Format>,
    /// In place of a format: each message's bytes, unchanged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verbatim: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub throttle: Option<Throttle>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub compress_repeats: Option<Interval>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spool: Spool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dead_letters: DeadLetters,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pool: Option<PoolName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub workers: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ring_size: Option<Size>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename(serialize = "ring_size"), serialize_with = "lines_as_size")]
    pub lines: Option<u32>,
}

section! {
    Throttle() {
        every: Option<u32>,
        within: Option<Interval>,
        interval: Option<Interval>,
        burst: Option<u32>,
    }

    DeadLetters() {
        max_size: Option<Size>,
        when_full: Option<WhenFull>,
    }
}

impl Output {
    /// An output that takes everything.
    pub fn new(to: Destination) -> Self {
        Output {
            from: None,
            select: Selector::ALL,
            when: None,
            filters: Vec::new(),
            to,
            format: None,
            verbatim: false,
            throttle: None,
            compress_repeats: None,
            spool: Spool::default(),
            dead_letters: DeadLetters::default(),
            pool: None,
            workers: None,
            ring_size: None,
            lines: None,
        }
    }
}

macro_rules! define_destination {
    ($($variant:ident($module:ident::$target:ident),)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum Destination {
            File(File),
            Udp(Relay),
            Tcp(Relay),
            Relp(Relay),
            Unix(Unix),
            UnixStream(UnixStream),
            Fifo(Fifo),
            Tty(Tty),
            Notify(Notify),
            Program(Program),
            $($variant(<ringlog_plan::$target as ringlog_plan::Target>::Written),)*
        }

        /// What ron calls the section of a destination's keys, for the hint on a key that belongs to the output.
        pub(crate) const DESTINATION_SECTIONS: &[&str] =
            &["File", "Udp", "Tcp", "Relp", "Relay", "Tty", "Program", $(stringify!($variant),)*];
    };
}

ringlog_plan::with_destinations!(define_destination);
