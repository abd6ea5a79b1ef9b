//! Ranges among a tenant's `uids`, and the rule that a uid has one tenant. No range is ever spelt out.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ringlog_plan::Tenant;

use crate::error::{Error, Result};
use crate::written::Id;

/// To `setresuid` and `chown`, the next one means "leave it as it is".
const LAST_UID: u32 = u32::MAX - 1;

/// None for a single user. A name of digits and punctuation alone is taken for an attempt at a range.
pub(super) fn parse(user: &Id) -> Option<Result<RangeInclusive<u32>>> {
    let Id::Name(text) = user else { return None };
    let is_separator = |it: char| "-:.,= \u{2013}".contains(it);
    if !text.contains(is_separator) || !text.chars().all(|it| it.is_ascii_digit() || is_separator(it)) {
        return None;
    }
    let numbers = |separator| {
        let (one, other) = text.split_once(separator)?;
        one.trim().parse::<u64>().ok().zip(other.trim().parse::<u64>().ok())
    };
    let hint = match (numbers('-'), numbers(':')) {
        (Some((first, last)), _) if first > last => "write the first uid and then the last, not a count".to_owned(),
        (Some((_, last)), _) if last > LAST_UID.into() => format!("the highest uid is {LAST_UID}"),
        (Some((first, last)), _) => return Some(Ok(first as u32..=last as u32)),
        (_, Some((first, count @ 1..))) => format!("write \"{first}-{}\"", first.saturating_add(count - 1)),
        _ => "write the first uid and the last, as in \"100000-165535\"".to_owned(),
    };
    Some(Err(Error::new(format!("{user} is not a range of uids")).hint(hint).at(&[text])))
}

/// The same uids, in order and with no overlap.
pub(super) fn merged(ranges: impl IntoIterator<Item = RangeInclusive<u32>>) -> Vec<RangeInclusive<u32>> {
    let mut ranges = Vec::from_iter(ranges);
    ranges.sort_by_key(|range| *range.start());
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start() <= kept.end();
        if overlaps {
            *kept = *kept.start()..=*kept.end().max(next.end());
        }
        overlaps
    });
    ranges
}

/// By the last uid of each range: its first, and its tenant.
#[derive(Default)]
pub(super) struct Owners<'a>(BTreeMap<u32, (u32, &'a str)>);

impl<'a> Owners<'a> {
    pub fn claim(&mut self, name: &'a str, tenant: &Tenant) -> Result<()> {
        for range in merged(tenant.uids.iter().map(|&uid| uid..=uid).chain(tenant.uid_ranges.iter().cloned())) {
            let (first, last) = range.into_inner();
            if let Some((&end, &(start, other))) = self.0.range(first..).next().filter(|(_, taken)| taken.0 <= last) {
                let shared = match (first.max(start), last.min(end)) {
                    (first, last) if first == last => format!("uid {first} already belongs"),
                    (first, last) => format!("uids {first}-{last} already belong"),
                };
                return Err(Error::new(format!("{shared} to tenant {other:?}")).hint("a uid has one tenant"));
            }
            self.0.insert(last, (first, name));
        }
        Ok(())
    }
}
