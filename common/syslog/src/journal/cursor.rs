//! A cursor: the name of one entry, as in `s=…;i=…;b=…;m=…;t=…;x=…`.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cursor {
    /// The series in which `number` counts. An entry gets another of each when journald moves it from `/run` to `/var`.
    pub series: [u64; 2],
    pub number: u64,
    pub boot: [u64; 2],
    /// Microseconds since the boot, and since the epoch.
    pub uptime: u64,
    pub time: u64,
    /// Of the entry's fields.
    pub hash: u64,
}

impl Cursor {
    /// None unless it has all six parts. Parts that a later journald may add are left out.
    pub fn parse(text: &str) -> Option<Self> {
        let part = |key| text.split(';').find_map(|part| part.strip_prefix(key));
        let (id, number) = (|key| Self::parse_id(part(key)?), |key| u64::from_str_radix(part(key)?, 16).ok());
        let (series, boot) = (id("s=")?, id("b=")?);
        Some(Cursor {
            series,
            number: number("i=")?,
            boot,
            uptime: number("m=")?,
            time: number("t=")?,
            hash: number("x=")?,
        })
    }

    /// 32 hexadecimal digits.
    pub fn parse_id(text: &str) -> Option<[u64; 2]> {
        u128::from_str_radix(text, 16).ok().map(|id| [(id >> 64) as u64, id as u64])
    }

    /// Whether both name one entry, wherever it is stored.
    pub fn is(&self, other: &Cursor) -> bool {
        let content = |it: &Cursor| (it.boot, it.uptime, it.time, it.hash);
        content(self) == content(other) && (self.series != other.series || self.number == other.number)
    }

    /// Whether it was logged no later than `other`. Only between two earlier boots must the clock decide.
    pub fn is_up_to(&self, other: &Cursor, this_boot: Option<[u64; 2]>) -> bool {
        match (self.boot == other.boot, self.series == other.series) {
            (true, true) => self.number <= other.number,
            (true, false) => self.uptime <= other.uptime,
            (false, true) if self.number > other.number => false,
            (false, _) => Some(self.boot) != this_boot && (Some(other.boot) == this_boot || self.time <= other.time),
        }
    }

    /// How many entries lie between `earlier` and this one, if their numbers tell.
    pub fn gap_after(&self, earlier: &Cursor) -> Option<u64> {
        self.number.checked_sub(earlier.number)?.checked_sub(1).filter(|_| self.series == earlier.series)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Cursor { series: [s0, s1], number, boot: [b0, b1], uptime, time, hash } = self;
        write!(f, "s={s0:016x}{s1:016x};i={number:x};b={b0:016x}{b1:016x};m={uptime:x};t={time:x};x={hash:x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cursor_is_written_as_it_was_read() {
        let text = "s=000000000000000a000000000000000b;i=1f;b=ffffffffffffffff0000000000000001;m=2;t=63ea11d8ae8f4;x=c";
        assert_eq!(Cursor::parse(text).unwrap().to_string(), text);
        assert_eq!(Cursor::parse(&format!("{text};new=1")), Cursor::parse(text));
        assert_eq!(Cursor::parse(&text.replace("m=2;", "")), None);
    }

    #[test]
    fn entry_of_this_boot_is_new_whatever_the_clock_says() {
        let last = Cursor { series: [1, 1], number: 900, boot: [1, 1], uptime: 500, time: 9000, hash: 0 };
        let after_reboot = Cursor { series: [2, 2], number: 1, boot: [2, 2], uptime: 1, time: 10, hash: 0 };
        assert!(!after_reboot.is_up_to(&last, Some([2, 2])));
        assert!(after_reboot.is_up_to(&last, Some([3, 3])));
        assert!(last.is_up_to(&after_reboot, Some([2, 2])));
    }
}
