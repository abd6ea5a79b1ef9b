//! Which boot of the machine a line was received in.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result};
use ringlog_index::Block;

use crate::text::counted;

#[derive(Clone, Copy)]
pub enum Boot {
    /// As journalctl counts: from 1 for the first, or back from 0 for the latest.
    Number(i32),
    /// Its first half.
    Id(u64),
}

impl FromStr for Boot {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = text.replace('-', "");
        let boot = match id.len() {
            16 | 32 => id.get(..16).and_then(|half| u64::from_str_radix(half, 16).ok()).map(Boot::Id),
            _ => text.parse().ok().map(Boot::Number),
        };
        boot.context("it is not a boot; give 0, -1 or an id that `--count-by boot` lists, as in `--boot 0 TEXT`")
    }
}

/// The boot of each run of the daemon that the indexes know of, by the run's start.
#[derive(Default)]
pub struct Boots(BTreeMap<u64, u64>);

impl Boots {
    pub fn note(&mut self, block: &Block) {
        self.0.insert(block.run, block.boot);
    }

    /// A line that is older than its block's run was a backlog from an earlier one.
    pub fn of(&self, block: &Block, received: i64) -> u64 {
        let received = received.max(0) as u64;
        let earlier = (received < block.run).then(|| self.0.range(..=received).next_back()).flatten();
        earlier.map_or(block.boot, |(_, &boot)| boot)
    }

    pub fn find(&self, boot: Boot) -> Result<u64> {
        let number = match boot {
            Boot::Id(id) => return Ok(id),
            Boot::Number(number) => i64::from(number),
        };
        let mut all = Vec::new();
        for &boot in self.0.values() {
            all.extend((!all.contains(&boot)).then_some(boot));
        }
        let at = usize::try_from(if number > 0 { number - 1 } else { all.len() as i64 - 1 + number });
        at.ok().and_then(|at| all.get(at).copied()).with_context(|| {
            let known = counted(all.len() as u64, "boot");
            format!("there is no boot {number}: the indexes know of {known}, which `--count-by boot` lists")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backlog_belongs_to_the_boot_in_which_it_was_received() {
        let (mut boots, mut block) = (Boots::default(), Block::default());
        for (run, boot) in [(100, 1), (200, 2), (300, 3)] {
            (block.run, block.boot) = (run, boot);
            boots.note(&block);
        }
        assert_eq!([50, 150, 250, 350].map(|received| boots.of(&block, received)), [3, 1, 2, 3]);
    }
}
