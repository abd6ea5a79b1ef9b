//! The keys of rules' counters. A key holds a checksum, so a rule that takes another's place starts from zero.

use ringlog_syslog::{Filter, Place};

/// The name and key of each rule that is counted.
pub(crate) fn keys<'a>(
    lists: impl Iterator<Item = (Place<'a>, &'a [Filter])>,
) -> impl Iterator<Item = (String, String)> {
    let counted =
        lists.flat_map(|(place, filters)| place.named(filters)).filter(|(_, filter)| filter.then.is_counted());
    counted.map(|(name, filter)| {
        let key = format!("{name} {:08x}", crc32fast::hash(&serde_json::to_vec(filter).unwrap_or_default()));
        (name, key)
    })
}

pub(crate) fn name_in(key: &str) -> &str {
    key.rsplit_once(' ').map_or(key, |(name, _)| name)
}
