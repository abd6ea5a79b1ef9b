//! Whether the retention that was sealed with a file allows its removal. Housekeeping asks before it prunes seals, and
//! `verify` before it accepts a missing file.

use ringlog_plan::Retention;

use crate::Header;

const MAX_FILES_BEHIND: usize = 16;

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

/// Groups the indexes of one path by the file that they are of. All are oldest first.
pub fn files(headers: &[&Header]) -> Vec<Vec<usize>> {
    let mut files: Vec<Vec<usize>> = Vec::new();
    for (at, header) in headers.iter().enumerate() {
        // Where several processes write the path, one can still be at a file that another has rotated.
        let is_same =
            |file: &Vec<usize>| header.start > 0 && file.iter().any(|&it| headers[it].is_of_same_file(header));
        let back = files.iter().rev().take(MAX_FILES_BEHIND).position(is_same).or(header.continues.then_some(0));
        match back.and_then(|back| files.iter_mut().nth_back(back)) {
            Some(file) => file.push(at),
            None => files.push(vec![at]),
        }
    }
    files
}
