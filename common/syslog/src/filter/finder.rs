//! Finds every match of a pattern in a text, in time that is linear in the text's length.
//!
//! One search of the `regex` crate is linear, but may read to the end of the text before it settles on an early
//! match, so a run of searches is quadratic. Once the searches could have read the text several times over, a
//! backtracker takes the rest. It remembers across matches where it has failed, and so never tries a branch twice.

use std::ops::Range;

use regex::bytes::{CaptureLocations, Regex};
use regex_automata::nfa::thompson::{self, NFA, State};
use regex_automata::util::primitives::StateID;

use crate::pattern::Pattern;

/// The `regex` crate's searches may read the text this many times, and [`SPARE_BYTES`] more.
const READINGS: usize = 16;
const SPARE_BYTES: usize = 16 << 10;
/// The backtracker's memory: one bit for each branch of the pattern at each byte, and the branches not yet tried.
const MAX_TRIED_BITS: usize = 1 << 28;
const MAX_PENDING: usize = 1 << 22;

/// Where each group of a match starts and ends. Group 0 is the whole match.
#[derive(Clone, Debug)]
pub(super) struct Groups(Vec<Option<usize>>);

impl Groups {
    /// Empty for a group that took no part in the match.
    pub fn get(&self, group: usize) -> Range<usize> {
        match self.0.get(2 * group..2 * group + 2) {
            Some(&[Some(start), Some(end)]) => start..end,
            _ => 0..0,
        }
    }

    fn set(&mut self, group: usize, span: Option<(usize, usize)>) {
        (self.0[2 * group], self.0[2 * group + 1]) = span.unzip();
    }
}

#[derive(Clone, Debug)]
pub(super) struct Finder {
    pattern: Pattern,
    regex: Regex,
    /// None where only the whole match is wanted.
    locations: Option<CaptureLocations>,
    groups: Groups,
    /// Built when a text first needs it.
    nfa: Option<NFA>,
}

impl Finder {
    pub fn new(pattern: &Pattern, wants_groups: bool) -> Self {
        let regex = pattern.regex(false);
        let locations = wants_groups.then(|| regex.capture_locations());
        let groups = Groups(vec![None; 2 * locations.as_ref().map_or(1, CaptureLocations::len)]);
        Self { pattern: pattern.clone(), regex, locations, groups, nfa: None }
    }

    pub fn is_match(&self, text: &[u8]) -> bool {
        self.regex.is_match(text)
    }

    /// Gives `found` the matches that `Regex::find_iter` would, for as long as it returns true. Past the limits on
    /// memory, all the rest of the text counts as one match, so that nothing which should be replaced is left.
    pub fn each(&mut self, text: &[u8], found: impl FnMut(&Groups) -> bool) {
        self.each_within(READINGS * text.len() + SPARE_BYTES, text, found);
    }

    fn each_within(&mut self, mut budget: usize, text: &[u8], mut found: impl FnMut(&Groups) -> bool) {
        let (mut from, mut last_end, mut backtracker) = (0, None, None);
        while from <= text.len() {
            let outcome = match budget.checked_sub(text.len() - from + 1) {
                Some(left) if backtracker.is_none() => {
                    budget = left;
                    Ok(self.search(text, from))
                }
                _ => self.backtrack(&mut backtracker, text, from),
            };
            match outcome {
                Ok(true) => {}
                Ok(false) => return,
                Err(OverLimit) => {
                    self.groups.0.fill(None);
                    self.groups.set(0, Some((from, text.len())));
                    found(&self.groups);
                    return;
                }
            }
            let whole = self.groups.get(0);
            // An empty match does not count where the last match ended.
            if whole.is_empty() && last_end == Some(whole.end) {
                from = whole.end + 1;
            } else if found(&self.groups) {
                (from, last_end) = (whole.end, Some(whole.end));
            } else {
                return;
            }
        }
    }

    fn search(&mut self, text: &[u8], from: usize) -> bool {
        let Some(whole) = self.regex.find_at(text, from) else { return false };
        self.groups.set(0, Some((whole.start(), whole.end())));
        if let Some(locations) = &mut self.locations {
            self.regex.captures_read_at(locations, text, whole.start());
            (1..locations.len()).for_each(|group| self.groups.set(group, locations.get(group)));
        }
        true
    }

    #[cold]
    fn backtrack(&mut self, state: &mut Option<Backtracker>, text: &[u8], from: usize) -> Result<bool, OverLimit> {
        if self.nfa.is_none() {
            let syntax = self.pattern.syntax(false).ok_or(OverLimit)?;
            let nfa = NFA::compiler().configure(thompson::Config::new().utf8(false)).build_from_hir(&syntax);
            self.nfa = nfa.ok();
        }
        let nfa = self.nfa.as_ref().ok_or(OverLimit)?;
        let backtracker = match state {
            Some(backtracker) => backtracker,
            None => state.insert(Backtracker::new(nfa, text.len())?),
        };
        backtracker.search(nfa, text, from, &mut self.groups.0)
    }
}

struct OverLimit;

enum Pending {
    Branch(StateID, u32),
    /// A group's start or end, to be put back when the branch that moved it fails.
    Restore(u32, Option<u32>),
}

/// For one text.
struct Backtracker {
    /// For each state, how many of those before it branch.
    branch_numbers: Vec<usize>,
    branches: usize,
    tried: Vec<u64>,
    pending: Vec<Pending>,
}

impl Backtracker {
    fn new(nfa: &NFA, length: usize) -> Result<Self, OverLimit> {
        let (mut branch_numbers, mut branches) = (Vec::new(), 0);
        for state in nfa.states() {
            branch_numbers.push(branches);
            branches += usize::from(matches!(state, State::Union { .. } | State::BinaryUnion { .. }));
        }
        let bits = (length + 1).checked_mul(branches.max(1)).filter(|&bits| bits <= MAX_TRIED_BITS).ok_or(OverLimit)?;
        Ok(Self { branch_numbers, branches, tried: vec![0; bits.div_ceil(64)], pending: Vec::new() })
    }

    fn search(&mut self, nfa: &NFA, text: &[u8], from: usize, slots: &mut [Option<usize>]) -> Result<bool, OverLimit> {
        // The last match passed through branches at its end that did not fail. All that was tried further on did.
        (from * self.branches..(from + 1) * self.branches).for_each(|bit| self.tried[bit / 64] &= !(1 << (bit % 64)));
        self.pending.clear();
        slots.fill(None);
        for start in from..=text.len() {
            self.pending.push(Pending::Branch(nfa.start_anchored(), start as u32));
            while let Some(next) = self.pending.pop() {
                match next {
                    Pending::Restore(slot, old) => slots[slot as usize] = old.map(|at| at as usize),
                    Pending::Branch(state, at) if self.follow(nfa, text, state, at as usize, slots)? => {
                        return Ok(true);
                    }
                    Pending::Branch(..) => {}
                }
            }
        }
        Ok(false)
    }

    /// Takes the preferred way at each branch, until that matches or fails.
    fn follow(
        &mut self,
        nfa: &NFA,
        text: &[u8],
        mut state: StateID,
        mut at: usize,
        slots: &mut [Option<usize>],
    ) -> Result<bool, OverLimit> {
        while self.pending.len() < MAX_PENDING {
            let (next, length) = match nfa.state(state) {
                State::ByteRange { trans } => (trans.matches(text, at).then_some(trans.next), 1),
                State::Sparse(ways) => (ways.matches(text, at), 1),
                State::Dense(ways) => (ways.matches(text, at), 1),
                State::Look { look, next } => (nfa.look_matcher().matches(*look, text, at).then_some(*next), 0),
                State::Union { alternates } => (self.branch(state, at, alternates), 0),
                State::BinaryUnion { alt1, alt2 } => (self.branch(state, at, &[*alt1, *alt2]), 0),
                State::Capture { next, slot, .. } => {
                    if let Some(position) = slots.get_mut(slot.as_usize()) {
                        self.pending.push(Pending::Restore(slot.as_u32(), position.replace(at).map(|at| at as u32)));
                    }
                    (Some(*next), 0)
                }
                State::Fail => (None, 0),
                State::Match { .. } => return Ok(true),
            };
            let Some(next) = next else { return Ok(false) };
            (state, at) = (next, at + length);
        }
        Err(OverLimit)
    }

    /// The first of `ways`, unless this branch has been tried here before.
    fn branch(&mut self, state: StateID, at: usize, ways: &[StateID]) -> Option<StateID> {
        let bit = at * self.branches + self.branch_numbers[state.as_usize()];
        let (word, mask) = (&mut self.tried[bit / 64], 1 << (bit % 64));
        let (first, others) = ways.split_first().filter(|_| *word & mask == 0)?;
        *word |= mask;
        self.pending.extend(others.iter().rev().map(|&way| Pending::Branch(way, at as u32)));
        Some(*first)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn matches(finder: &mut Finder, budget: usize, text: &[u8]) -> Vec<Vec<Range<usize>>> {
        let mut all = Vec::new();
        finder.each_within(budget, text, |groups| {
            all.push((0..groups.0.len() / 2).map(|group| groups.get(group)).collect());
            true
        });
        all
    }

    fn patterns() -> impl Strategy<Value = String> {
        let leaves = ["a", "b", "ab", ".", "", "^", "$", r"\b", r"\B", r"\w", "[ b]", "(?u:.)", r"(?u:\b)", "(?i:A)"];
        prop::sample::select(leaves.to_vec()).prop_map(String::from).prop_recursive(4, 16, 2, |inner| {
            prop_oneof![
                (inner.clone(), inner.clone()).prop_map(|(one, other)| one + &other),
                (inner.clone(), inner.clone()).prop_map(|(one, other)| format!("(?:{one}|{other})")),
                (inner, r"[*+?]\??|\{2\}|\{1,3\}|").prop_map(|(part, count)| format!("({part}){count}")),
            ]
        })
    }

    #[test]
    fn matches_and_groups_are_the_regex_crates_wherever_the_backtracker_takes_over() {
        let config =
            Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        proptest!(config, |(pattern in patterns(), text in "[aab é]{0,12}", budget in 0..30usize)| {
            let mut finder = Finder::new(&pattern.parse().unwrap(), true);
            let spans = |found: regex::bytes::Captures| found.iter().map(|it| it.map_or(0..0, |it| it.range())).collect();
            let wanted: Vec<Vec<_>> = finder.regex.captures_iter(text.as_bytes()).map(spans).collect();
            prop_assert_eq!(&matches(&mut finder, 0, text.as_bytes()), &wanted);
            prop_assert_eq!(&matches(&mut finder, budget, text.as_bytes()), &wanted);
        });
    }

    #[test]
    fn text_past_the_memory_limit_is_one_match() {
        let mut finder = Finder::new(&"x{1,1000}".parse().unwrap(), false);
        let text = "x ".repeat(1 << 19);
        assert_eq!(matches(&mut finder, text.len() + 1, text.as_bytes()).concat(), [0..1, 1..text.len()]);
    }
}
