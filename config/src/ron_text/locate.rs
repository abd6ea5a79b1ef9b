//! Finds the place in RON text that an error is about. ron itself keeps no positions once it has read a value.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use ron::error::Error as RonError;

use crate::written::{Interval, Size};

/// A comment, a raw or plain string, a word or number, or any other character.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r###"(?s)//[^\n]*|/\*.*?\*/|r##".*?"##|r#".*?"#|r"[^"]*"|"(?:[^"\\]|\\.)*"|[0-9A-Za-z_]+|[^ \t\r\n]"###;
    Regex::new(pattern).expect("the pattern is valid")
});

struct Token<'a> {
    text: &'a str,
    span: Range<usize>,
    /// The brackets around it. A bracket is outside its own pair.
    depth: usize,
}

fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let is_comment = |text: &str| text.starts_with("//") || text.starts_with("/*");
    TOKEN.find_iter(text).filter(move |found| !is_comment(found.as_str())).scan(0usize, |open, found| {
        *open = open.saturating_sub(matches!(found.as_str(), ")" | "]" | "}").into());
        let depth = *open;
        *open += usize::from(matches!(found.as_str(), "(" | "[" | "{"));
        Some(Token { text: found.as_str(), span: found.range(), depth })
    })
}

/// The first token that is inside more than `limit` brackets.
pub(super) fn bracket_past(text: &str, limit: usize) -> Option<Range<usize>> {
    tokens(text).find(|token| token.depth > limit).map(|token| token.span)
}

/// The token that ron's error is about: the one just read if its value was refused, or else the next.
pub(super) fn token_in(text: &str, span: Range<usize>, code: &RonError) -> Range<usize> {
    let was_read = matches!(
        code,
        RonError::Message(_)
            | RonError::InvalidValueForType { .. }
            | RonError::NoSuchStructField { .. }
            | RonError::NoSuchEnumVariant { .. }
            | RonError::DuplicateStructField { .. }
            | RonError::ExpectedDifferentStructName { .. }
            | RonError::ExpectedStringEnd
            | RonError::IntegerOutOfBounds
    );
    let token = match was_read {
        true => tokens(text).take_while(|token| token.span.start < span.end).last(),
        false => tokens(text).find(|token| token.span.end > span.end),
    };
    token.map_or(text.len()..text.len(), |token| token.span)
}

/// A value such as `10MB` or `1.5GiB` that has no quotes, if `at` is in one.
pub(super) fn number_with_unit(text: &str, at: usize) -> Option<Range<usize>> {
    let is_part = |letter: char| letter.is_ascii_alphanumeric() || letter == '.';
    let span = text[..at].trim_end_matches(is_part).len()..text.len() - text[at..].trim_start_matches(is_part).len();
    let word = &text[span.clone()];
    let is_amount = word.parse::<Size>().is_ok() || word.parse::<Interval>().is_ok();
    (is_amount && word.ends_with(char::is_alphabetic)).then_some(span)
}

/// Follows keys and list items inwards, as far as they are written.
pub(crate) fn find(text: &str, place: &[String]) -> Range<usize> {
    let all: Vec<Token> = tokens(text).collect();
    let mut found = all.first().map_or(0..0, |token| token.span.clone());
    let mut scope = all.as_slice();
    for step in place {
        let Some(depth) = scope.first().map(|token| token.depth + 1) else { break };
        let is_step = |index: &usize| {
            let is_value = *index > 0 && scope[index - 1].text == ":";
            scope[*index].depth == depth && !is_value && scope[*index].text.trim_matches('"') == step
        };
        let Some(index) = (0..scope.len()).find(is_step) else { break };
        found = scope[index].span.clone();
        let value = scope.get(index + 2..).filter(|_| scope[index + 1].text == ":").unwrap_or_default();
        let ends = |token: &Token| token.depth < depth || token.depth == depth && token.text == ",";
        scope = &value[..value.iter().position(ends).unwrap_or(value.len())];
        if let [only] = scope {
            found.end = only.span.end;
        }
    }
    found
}
