//! Which tenant a uid belongs to.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use ringlog_plan::Tenant;

/// Each entry has its tenant's index.
pub struct Owners {
    uids: HashMap<u32, usize>,
    /// In order. The plan lets none overlap.
    ranges: Vec<(RangeInclusive<u32>, usize)>,
}

impl Owners {
    pub fn new(tenants: &[Tenant]) -> Self {
        let mut owners = Owners { uids: HashMap::new(), ranges: Vec::new() };
        for (index, tenant) in tenants.iter().enumerate() {
            owners.uids.extend(tenant.uids.iter().map(|&uid| (uid, index)));
            owners.ranges.extend(tenant.uid_ranges.iter().map(|range| (range.clone(), index)));
        }
        owners.ranges.sort_by_key(|(range, _)| *range.start());
        owners
    }

    pub fn of(&self, uid: u32) -> Option<usize> {
        self.uids.get(&uid).copied().or_else(|| {
            let (range, index) = self.ranges.get(self.ranges.partition_point(|(range, _)| *range.end() < uid))?;
            range.contains(&uid).then_some(*index)
        })
    }
}
