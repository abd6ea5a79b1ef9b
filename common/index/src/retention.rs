//! Whether the retention that was sealed with a file allows its removal. Housekeeping asks before it prunes seals, and
//! `verify` before it accepts a missing file.

use std::ops::Range;

use ringlog_plan::Retention;

/// What was so when a file was found missing.
pub struct Circumstances {
    /// The rotated files of its path that came after it.
    pub later_files: u64,
    /// Its size and theirs.
    pub total_bytes: u64,
    /// Microseconds since its last line.
    pub age: i64,
}

/// The key of the config that allows the removal.
pub fn limit_reached(retention: &Retention, now: &Circumstances) -> Option<&'static str> {
    let keep = if retention.is_external { "external_keep" } else { "keep" };
    let limits = [
        (keep, retention.keep.is_some_and(|keep| now.later_files >= keep.into())),
        ("max_age", retention.max_age.is_some_and(|most| i128::from(now.age) > most.as_micros() as i128)),
        ("max_total", retention.max_total.is_some_and(|most| now.total_bytes > most)),
    ];
    limits.into_iter().find_map(|(key, is_reached)| is_reached.then_some(key))
}

/// Groups the indexes of one path, oldest first, by the file that they are of, given whether each continues
/// the one before.
pub fn files(continuations: impl Iterator<Item = bool>) -> Vec<Range<usize>> {
    let mut files: Vec<Range<usize>> = Vec::new();
    for (at, continues) in continuations.enumerate() {
        match files.last_mut() {
            Some(file) if continues => file.end += 1,
            _ => files.push(at..at + 1),
        }
    }
    files
}
