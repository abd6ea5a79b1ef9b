//! POSIX's search: of the matches that start first, the longest.

use regex::bytes::Regex;
use regex_automata::{Anchored, Input, MatchKind, meta};

use super::Pattern;

/// Groups past this one are never found.
const LAST_GROUP: usize = 49;

#[derive(Clone, Debug)]
pub(crate) struct Longest {
    /// Finds where the match starts.
    leftmost: Regex,
    /// From there, goes on past a match for as long as a longer one is possible.
    anchored: meta::Regex,
}

impl Longest {
    pub fn new(pattern: &Pattern, ignore_case: bool) -> Self {
        let config = meta::Config::new().match_kind(MatchKind::All).utf8_empty(false).nfa_size_limit(None);
        let build = |syntax| meta::Builder::new().configure(config).build_from_hir(&syntax).ok();
        let anchored = pattern.syntax(ignore_case).and_then(build).expect("the pattern has been checked");
        Self { leftmost: pattern.regex(ignore_case), anchored }
    }

    /// Like [`Self::group`], but a group that took no part in the match is empty.
    pub fn find<'t>(&self, text: &'t [u8], nth: usize, group: usize) -> Option<&'t [u8]> {
        self.group(text, nth, group).map(Option::unwrap_or_default)
    }

    /// A group of the nth match, both counted from 0. The inner None is for one that took no part in the match.
    ///
    /// As in rsyslog, each search is of the text after the last match, so `^` matches there again. Each is linear.
    pub fn group<'t>(&self, mut text: &'t [u8], nth: usize, group: usize) -> Option<Option<&'t [u8]>> {
        let from_start =
            |text| Some(Input::new(text).range(self.leftmost.find(text)?.start()..).anchored(Anchored::Yes));
        for _ in 0..nth {
            match self.anchored.search_half(&from_start(text)?)?.offset() {
                // Every later search would find the same.
                0 => break,
                end => text = &text[end..],
            }
        }
        let mut slots = [None; 2 * (LAST_GROUP + 1)];
        let slots = &mut slots[..2 * (group.min(LAST_GROUP) + 1)];
        self.anchored.search_slots(&from_start(text)?, slots)?;
        Some(match slots.get(2 * group.min(LAST_GROUP + 1)..) {
            Some(&[Some(start), Some(end)]) => Some(&text[start.get()..end.get()]),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn found(pattern: &str, text: &str, nth: usize, group: usize) -> Option<String> {
        let found = Longest::new(&pattern.parse().unwrap(), false).find(text.as_bytes(), nth, group);
        found.map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    #[test]
    fn groups_are_those_of_the_longest_match() {
        assert_eq!(found("(GET|GETX) ?(a|ab)", "- GETX ab", 0, 1).unwrap(), "GETX");
        assert_eq!(found("(GET|GETX) ?(a|ab)", "- GETX ab", 0, 2).unwrap(), "ab");
        assert_eq!(found("(x)?([0-9]+)", "1 22 333", 2, 2).unwrap(), "333");
        assert_eq!(found("(x)?([0-9]+)", "1 22 333", 2, 1).unwrap(), "");
        assert_eq!(found("([0-9]+)", "1 22 333", 0, usize::MAX).unwrap(), "");
        assert_eq!(found("[0-9]+", "1 22 333", 3, 0), None);
    }

    #[test]
    fn the_match_is_the_longest_of_those_that_start_first() {
        let leaves = prop::sample::select(vec!["a", "b", "ab", ".", "", "[ b]"]).prop_map(String::from);
        let patterns = leaves.prop_recursive(4, 16, 2, |inner| {
            prop_oneof![
                (inner.clone(), inner.clone()).prop_map(|(one, other)| one + &other),
                (inner.clone(), inner.clone()).prop_map(|(one, other)| format!("({one}|{other})")),
                (inner, r"[*+?]|\{1,3\}").prop_map(|(part, count)| format!("({part}){count}")),
            ]
        });
        let config = Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        proptest!(config, |(pattern in patterns, text in "[aab c]{0,8}")| {
            let whole = Regex::new(&format!("^(?:{pattern})$")).unwrap();
            let spans = (0..=text.len()).flat_map(|start| (start..=text.len()).rev().map(move |end| start..end));
            let wanted = spans.map(|span| text[span].to_owned()).find(|part| whole.is_match(part.as_bytes()));
            prop_assert_eq!(found(&pattern, &text, 0, 0), wanted);
        });
    }
}
