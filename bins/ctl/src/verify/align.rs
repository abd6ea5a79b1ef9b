//! Aligns the lines that a file should have with those that it has, by their short hashes.

use std::collections::HashMap;
use std::ops::Range;

/// So many hashes in a row have 48 bits, which seldom agree by chance.
pub const RUN: usize = 4;
/// The most pairs of lines that are compared one by one.
const MAX_PAIRS: usize = 1 << 16;
/// One pair in 4,096 agrees by chance, so far more must.
const PAIRS_FOR_EACH_MATCH: usize = 256;

/// Expected lines, and the actual ones that stand in their place. Either may be empty.
pub type Hunk = (Range<usize>, Range<usize>);

pub fn hunks(expected: &[u16], actual: &[u16]) -> Vec<Hunk> {
    let (mut found, mut at) = (Vec::new(), (0, 0));
    loop {
        let same = expected[at.0..].iter().zip(&actual[at.1..]).take_while(|(one, other)| one == other).count();
        at = (at.0 + same, at.1 + same);
        if at == (expected.len(), actual.len()) {
            return found;
        }
        let skipped = next_common_run(&expected[at.0..], &actual[at.1..]);
        let end = skipped.map_or((expected.len(), actual.len()), |skipped| (at.0 + skipped.0, at.1 + skipped.1));
        refine(expected, actual, (at.0..end.0, at.1..end.1), &mut found);
        at = end;
    }
}

/// The nearest places at which both go on alike. It takes time in proportion to their distance.
fn next_common_run(expected: &[u16], actual: &[u16]) -> Option<(usize, usize)> {
    let (mut in_expected, mut in_actual) = (HashMap::new(), HashMap::new());
    for at in 0..expected.len().max(actual.len()) {
        let [ours, theirs] = [expected, actual].map(|lines| lines.get(at..at + RUN));
        ours.inspect(|&run| _ = in_expected.entry(run).or_insert(at));
        theirs.inspect(|&run| _ = in_actual.entry(run).or_insert(at));
        let removed = ours.and_then(|run| Some((at, *in_actual.get(run)?)));
        let added = theirs.and_then(|run| Some((*in_expected.get(run)?, at)));
        if let Some(nearest) = removed.into_iter().chain(added).min_by_key(|(one, other)| one + other) {
            return Some(nearest);
        }
    }
    None
}

/// Splits a hunk at the lines that are unchanged in it, by their longest common subsequence.
fn refine(expected: &[u16], actual: &[u16], (mut ours, mut theirs): Hunk, found: &mut Vec<Hunk>) {
    while !ours.is_empty() && !theirs.is_empty() && expected[ours.end - 1] == actual[theirs.end - 1] {
        (ours.end, theirs.end) = (ours.end - 1, theirs.end - 1);
    }
    let (rows, columns) = (ours.len(), theirs.len());
    if rows.saturating_mul(columns) > MAX_PAIRS || rows.min(columns) == 0 {
        return found.push((ours, theirs));
    }
    let is_same = |row: usize, column: usize| expected[ours.start + row] == actual[theirs.start + column];
    let mut common = vec![vec![0u32; columns + 1]; rows + 1];
    for (row, column) in (0..rows).rev().flat_map(|row| (0..columns).rev().map(move |column| (row, column))) {
        common[row][column] = match is_same(row, column) {
            true => common[row + 1][column + 1] + 1,
            false => common[row + 1][column].max(common[row][column + 1]),
        };
    }
    if (common[0][0] as usize) < rows * columns / PAIRS_FOR_EACH_MATCH {
        return found.push((ours, theirs));
    }
    let mut push = |from: (usize, usize), to: (usize, usize)| {
        if from != to {
            found.push((ours.start + from.0..ours.start + to.0, theirs.start + from.1..theirs.start + to.1));
        }
    };
    let (mut from, (mut row, mut column)) = ((0, 0), (0, 0));
    while row < rows && column < columns {
        if is_same(row, column) {
            push(from, (row, column));
            (row, column) = (row + 1, column + 1);
            from = (row, column);
        } else if common[row + 1][column] >= common[row][column + 1] {
            row += 1;
        } else {
            column += 1;
        }
    }
    push(from, (rows, columns));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_change_is_a_hunk_of_its_own() {
        let expected = Vec::from_iter(0..20);
        let actual = [1, 2, 3, 4, 5, 99, 7, 98, 8, 9, 10, 11, 12, 13, 14, 15, 16];
        assert_eq!(hunks(&expected, &actual), [(0..1, 0..0), (6..7, 5..6), (8..8, 7..8), (17..20, 17..17)]);
    }

    #[test]
    fn applying_the_hunks_gives_the_actual_lines() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let values = random.u16(1..4096);
            let expected = Vec::from_iter((0..random.usize(..60)).map(|_| random.u16(..values)));
            let mut actual = expected.clone();
            for _ in 0..random.usize(..5) {
                let start = random.usize(..=actual.len());
                let removed = start..random.usize(start..=actual.len());
                actual.splice(removed, Vec::from_iter((0..random.usize(..9)).map(|_| random.u16(..values))));
            }
            let mut patched = expected.clone();
            for (ours, theirs) in hunks(&expected, &actual).into_iter().rev() {
                assert!(!ours.is_empty() || !theirs.is_empty());
                patched.splice(ours, actual[theirs].to_vec());
            }
            assert_eq!(patched, actual);
        }
    }
}
