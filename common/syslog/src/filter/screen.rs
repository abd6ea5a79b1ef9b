//! One pass over a message that rules out most text filters at once.
//!
//! Most filters can act only if the message holds one of a few literals. The screen looks for all of them
//! together, in lower case, and names the filters that are still worth trying. It may name too many, never too few.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, Input, MatchKind};
use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Hir, HirKind};

use crate::field::Field;
use crate::fields::Fields;
use crate::filter_spec::{Action, Condition, Filter};
use crate::pattern::Pattern;
use crate::record::Record;
use crate::scan::lower_case;

/// A shorter literal is found too often to rule anything out.
const MIN_LITERAL_BYTES: usize = 3;
/// The start of a literal rules out nearly as much as all of it.
const MAX_LITERAL_BYTES: usize = 16;
const MAX_LITERALS_FOR_A_FILTER: usize = 16;
/// A regex's literals are looked for from each of its first parts on.
const MAX_REGEX_PARTS: usize = 32;
/// With fewer filters than this, their own searches are quicker.
const MIN_SCREENED_FILTERS: usize = 3;

/// A set of filters, as bits. Past 64 they share bits, which only names too many.
pub(super) type Candidates = u64;

/// Lower-case literals, one of which a message must hold.
#[derive(Clone, Debug, Default)]
struct Needs {
    literals: Vec<Vec<u8>>,
    /// The literal may be in the header, not only in the text.
    in_header: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Screen {
    searcher: AhoCorasick,
    /// For each literal, the filters that need it or a prefix of it.
    candidates: Vec<Candidates>,
    /// The filters that search the named fields too, whose text the message need not hold.
    reading_fields: Candidates,
    reads_header: bool,
    lowered: Vec<u8>,
}

impl Screen {
    /// The screen for `filters`, and each filter's bit, which is 0 if it must always be tried.
    /// In a choice, it matters that a condition holds even if the action then changes nothing.
    pub fn new(filters: &[Filter], is_choice: bool) -> Option<(Self, Vec<Candidates>)> {
        let (mut bits, mut wanted, mut reads_header, mut screened) = (Vec::new(), Vec::new(), false, 0);
        for needs in filters.iter().map(|filter| filter_needs(filter, is_choice)) {
            let bit = needs.as_ref().map_or(0, |_| 1 << (screened % Candidates::BITS as usize));
            screened += usize::from(needs.is_some());
            bits.push(bit);
            let needs = needs.unwrap_or_default();
            reads_header |= needs.in_header;
            wanted.extend(needs.literals.into_iter().map(|literal| (literal, bit)));
        }
        if screened < MIN_SCREENED_FILTERS {
            return None;
        }
        let literals = BTreeSet::from_iter(wanted.iter().map(|(literal, _)| literal.clone()));
        let searcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&literals).ok()?;
        let needing = |found: &Vec<u8>| {
            wanted.iter().filter(|(literal, _)| found.starts_with(literal)).fold(0, |all, (_, bit)| all | bit)
        };
        let candidates = literals.iter().map(needing).collect();
        let redacting = filters.iter().zip(&bits).filter(|(filter, _)| matches!(filter.then, Action::Redact(_)));
        let reading_fields = redacting.fold(0, |all, (_, bit)| all | bit);
        Some((Self { searcher, candidates, reading_fields, reads_header, lowered: Vec::new() }, bits))
    }

    #[inline]
    pub fn candidates_for(&self, fields: Fields<'_>) -> Candidates {
        if fields.0.is_empty() { 0 } else { self.reading_fields }
    }

    pub fn candidates(&mut self, record: &Record<'_>) -> Candidates {
        let text = if self.reads_header { record.raw() } else { record.led_msg() };
        // A value without its escapes is not in the message as it stands.
        if self.reads_header && record.structured_data().as_bytes().contains(&b'\\') {
            return Candidates::MAX;
        }
        let lowered = lower_case(text, &mut self.lowered);
        let (mut candidates, mut from) = (0, 0);
        while let Some(found) = self.searcher.find(Input::new(lowered).range(from..)) {
            candidates |= self.candidates[found.pattern()];
            from = found.start() + 1;
        }
        candidates
    }
}

fn filter_needs(filter: &Filter, is_choice: bool) -> Option<Needs> {
    let of_action = || match &filter.then {
        _ if is_choice => None,
        Action::Rewrite(field, pattern, _) => field_needs(field, pattern_literals(pattern, false)?),
        Action::Redact(pattern) => field_needs(&Field::Raw, pattern_literals(pattern, false)?),
        _ => None,
    };
    filter.when.as_ref().and_then(|condition| condition_needs(condition, false)).or_else(of_action)
}

fn condition_needs(condition: &Condition, ignore_case: bool) -> Option<Needs> {
    match condition {
        Condition::Equals(field, text)
        | Condition::Prefix(field, text)
        | Condition::Suffix(field, text)
        | Condition::Contains(field, text) => field_needs(field, usable([text.as_bytes()])?),
        Condition::Regex(field, pattern) => field_needs(field, pattern_literals(pattern, ignore_case)?),
        Condition::IgnoreCase(inner) => condition_needs(inner, true),
        Condition::All(parts) => {
            let each = parts.iter().filter_map(|part| condition_needs(part, ignore_case));
            each.max_by_key(|needs| worth(&needs.literals))
        }
        Condition::Any(parts) => parts.iter().try_fold(Needs::default(), |mut all, part| {
            let needs = condition_needs(part, ignore_case)?;
            all.literals.extend(needs.literals);
            Some(Needs { in_header: all.in_header || needs.in_header, ..all })
        }),
        _ => None,
    }
}

/// Only the long fields are worth screening.
fn field_needs(field: &Field, literals: Vec<Vec<u8>>) -> Option<Needs> {
    matches!(field, Field::Msg | Field::SpacedMsg | Field::Raw)
        .then(|| Needs { literals, in_header: *field == Field::Raw })
}

fn pattern_literals(pattern: &Pattern, ignore_case: bool) -> Option<Vec<Vec<u8>>> {
    let syntax = pattern.syntax(ignore_case)?;
    let parts = match syntax.kind() {
        HirKind::Concat(parts) => parts.as_slice(),
        _ => std::slice::from_ref(&syntax),
    };
    // Every match holds a match of each tail of the pattern, so `\d+ failed logins` needs " failed logins".
    let of_tail = |start: usize| {
        let prefixes = Extractor::new().limit_class(4).extract(&Hir::concat(parts[start..].to_vec()));
        usable(prefixes.literals()?.iter().map(|literal| literal.as_bytes()))
    };
    (0..parts.len().min(MAX_REGEX_PARTS)).rev().filter_map(of_tail).max_by_key(|literals| worth(literals))
}

fn usable<'a>(literals: impl IntoIterator<Item = &'a [u8]>) -> Option<Vec<Vec<u8>>> {
    let shorten = |literal: &[u8]| literal[..literal.len().min(MAX_LITERAL_BYTES)].to_ascii_lowercase();
    let literals = BTreeSet::from_iter(literals.into_iter().map(shorten));
    let long_enough = literals.iter().all(|literal| literal.len() >= MIN_LITERAL_BYTES);
    (long_enough && literals.len() <= MAX_LITERALS_FOR_A_FILTER).then(|| Vec::from_iter(literals))
}

/// Longer literals rule out more, up to a point; after that, fewer are quicker to look for.
fn worth(literals: &[Vec<u8>]) -> (usize, isize, usize) {
    let shortest = literals.iter().map(Vec::len).min().unwrap_or(0);
    (shortest.min(6), -(literals.len() as isize), shortest)
}
