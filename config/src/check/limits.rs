//! Every limit on a number or a name in a config. docs/configuration.md states the same.

use std::fmt::Display;

use crate::error::{Error, Result};
use crate::written::{Interval, Size};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const DAY: u64 = 86_400;

pub const MAX_PATH_BYTES: usize = 4095;
pub const MAX_SOCKET_PATH_BYTES: usize = 107;
/// The kernel's `IFNAMSIZ`, less its NUL.
pub const MAX_INTERFACE_BYTES: usize = 15;
pub const MAX_STOPPING_OUTPUTS: usize = 256;
pub const MAX_FILTERS_IN_ALL: usize = 1_000_000;
pub const MAX_CALL_DEPTH: usize = 48;
pub const MAX_PRELOAD_LINES: usize = 1_000_000;
pub const MAX_TABLE_FILE_BYTES: u64 = 256 * MIB;
pub const MAX_TABLES_BYTES: u64 = GIB;
const MAX_NAME_BYTES: usize = 64;
pub const MAX_TABLE_ENTRIES: usize = 4096;

pub const MODEL: Limit<u32> = Limit(1, 6);
pub const PROCESSES: Limit<u32> = Limit(1, 32);
pub const RING_SIZE: Limit<Size> = Limit(Size(256), Size(GIB));
pub const MESSAGE_SIZE: Limit<Size> = Limit(Size(480), Size(MIB));
pub const DATAGRAM_SIZE: Limit<Size> = Limit(Size(480), Size(65_507));
pub const RECEIVE_BUFFER: Limit<Size> = Limit(Size(4 * KIB), Size(GIB));
pub const QUEUE_BUDGET: Limit<Size> = Limit(Size(KIB), Size(GIB));
pub const FILE_SIZE: Limit<Size> = Limit(Size(KIB), Size(1 << 50));
pub const DISK_SPACE: Limit<Size> = Limit(Size(64 * KIB), Size(1 << 50));
pub const WATCHDOG: Limit<Interval> = Limit(Interval::milliseconds(100), Interval::seconds(3600));
pub const DRAIN_TIMEOUT: Limit<Interval> = Limit(Interval::seconds(0), Interval::seconds(3600));
pub const TIMER: Limit<Interval> = Limit(Interval::milliseconds(10), Interval::seconds(7 * DAY));
pub const AGE: Limit<Interval> = Limit(Interval::seconds(1), Interval::seconds(36_500 * DAY));
pub const THROTTLE: Limit<Interval> = Limit(TIMER.0, AGE.1);
pub const COUNT: Limit<u32> = Limit(1, 1_000_000);
pub const KEEP: Limit<u32> = Limit(0, 1_000_000);
pub const TTL: Limit<u32> = Limit(1, 255);
pub const OPEN_FILES: Limit<u32> = Limit(1, 65_536);
pub const RATE: Limit<u32> = Limit(1, 100_000_000);
pub const BYTE_RATE: Limit<Size> = Limit(Size(KIB), Size(GIB));
pub const WINDOW: Limit<u32> = Limit(1, 65_536);
pub const HANDLERS: Limit<u32> = Limit(1, 256);
pub const FILTERS: Limit<usize> = Limit(0, 1024);
pub const ADDRESSES: Limit<usize> = Limit(1, 64);
pub const PROGRAMS: Limit<usize> = Limit(0, 256);
pub const RANGES: Limit<usize> = Limit(0, 4096);
pub const USERS: Limit<usize> = Limit(1, 256);

/// The least and the most, both allowed.
pub struct Limit<T>(pub T, pub T);

impl<T: Copy + PartialOrd + Display> Limit<T> {
    pub fn check(&self, key: &str, value: T) -> Result<T> {
        let Limit(least, most) = *self;
        if (least..=most).contains(&value) {
            return Ok(value);
        }
        Err(Error::new(format!("`{key}` cannot be {value}")).hint(format!("use {least} to {most}")).at(&[key]))
    }

    pub fn if_set(&self, key: &str, value: Option<T>) -> Result<Option<T>> {
        value.map(|value| self.check(key, value)).transpose()
    }

    pub fn or(&self, key: &str, value: Option<T>, default: T) -> Result<T> {
        self.check(key, value.unwrap_or(default))
    }
}

impl Limit<usize> {
    pub fn check_length(&self, key: &str, length: usize) -> Result<()> {
        let Limit(least, most) = *self;
        if (least..=most).contains(&length) {
            return Ok(());
        }
        Err(Error::new(format!("`{key}` has {length} entries")).hint(format!("list {least} to {most}")).at(&[key]))
    }
}

/// Whether it is 1 to `most` visible ASCII characters, with none of `forbidden`.
pub fn is_word(text: &str, most: usize, forbidden: &str) -> bool {
    (1..=most).contains(&text.len()) && text.chars().all(|it| it.is_ascii_graphic() && !forbidden.contains(it))
}

/// Names become parts of file names, so they are kept plain and short.
pub fn name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-');
    if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::new(format!("{name:?} cannot be a name"))
        .hint(format!("use 1 to {MAX_NAME_BYTES} ASCII letters, digits, `_` and `-`")))
}

pub fn table<'a>(mut names: impl ExactSizeIterator<Item = &'a String>) -> Result<()> {
    if names.len() > MAX_TABLE_ENTRIES {
        let fault = format!("this table has {} entries", names.len());
        return Err(Error::new(fault).hint(format!("the limit is {MAX_TABLE_ENTRIES}")));
    }
    names.try_for_each(|each| name(each).map_err(|error| error.at(&[each])))
}
