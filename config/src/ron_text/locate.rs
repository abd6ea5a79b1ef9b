//! Finds the place in RON text that an error is about. ron itself keeps no positions once it has read a value.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use ron::error::Error as RonError;

use crate::written::spellings;

/// A comment, a raw or plain string, a word or number, or any other character. One that is never closed takes the
/// rest of the text, since searching that again for each of many would be quadratic.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r###"(?s)//[^\n]*|/\*.*?(?:\*/|$)|r##".*?(?:"##|$)|r#".*?(?:"#|$)|r"[^"]*"?|"(?:[^"\\]|\\.)*"?"###,
        r"|[0-9A-Za-z_]+|[^ \t\r\n]"
    );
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

/// A key's whole value, if `at` is in one that is a single text in quotes, or has neither quotes nor brackets.
pub(super) fn plain_value(text: &str, at: usize) -> Option<Range<usize>> {
    let all: Vec<Token> = tokens(text).collect();
    let found = all.iter().position(|token| token.span.end > at)?;
    let is_edge = |token: &Token| matches!(token.text, ":" | "," | "(" | ")" | "[" | "]" | "{" | "}");
    let colon = all[..found].iter().rposition(is_edge).filter(|&edge| all[edge].text == ":")?;
    let end = colon + 1 + all[colon + 1..].iter().position(is_edge)?;
    let span = all[colon + 1].span.start..all[end - 1].span.end;
    let is_one = end == colon + 2 || !text.get(span.clone())?.contains(['"', '\'', '\u{201c}', '#', ' ', '\n']);
    (found < end && is_one && matches!(all[end].text, "," | ")" | "}")).then_some(span)
}

/// A text in quotes that starts before `at`, and runs over the end of its line and into the middle of a word.
pub(super) fn runaway_text(text: &str, at: usize) -> Option<Range<usize>> {
    let last = tokens(text).take_while(|token| token.span.start < at).last()?;
    let runs_on = last.text.starts_with('"') && last.text.contains('\n') && last.span.end == at;
    runs_on.then(|| last.span.start..last.span.start + 1)
}

pub(super) enum Imbalance {
    /// The innermost bracket that is open at the fault. `is_certain` if it is the very one that has no partner.
    Unclosed { span: Range<usize>, is_certain: bool },
    /// The token at the fault closes nothing.
    Surplus,
}

/// How the brackets fail to pair up, if that bears on a fault at `at`.
pub(super) fn imbalance(text: &str, at: usize) -> Option<Imbalance> {
    let surplus = |opening: &str| {
        let count = |bracket: &str| tokens(text).filter(|token| token.text == bracket).count() as isize;
        count(opening) - count(closing(opening).unwrap_or_default())
    };
    let (mut open, mut innermost): (Vec<Token>, _) = (Vec::new(), None);
    for token in tokens(text) {
        if token.span.start >= at && innermost.is_none() {
            innermost = Some(open.last()?.span.clone());
        }
        if closing(token.text).is_some() {
            open.push(token);
        } else if let Some(opening) = ["(", "[", "{"].into_iter().find(|it| closing(it) == Some(token.text))
            && open.pop_if(|last| last.text == opening).is_none()
        {
            if token.span.start == at && surplus(opening) < 0 && surplus(open.last()?.text) <= 0 {
                return Some(Imbalance::Surplus);
            }
            break;
        }
    }
    let unpaired = open.last().filter(|token| token.span.start < at)?;
    let span = innermost.unwrap_or(unpaired.span.clone());
    (surplus(&text[span.clone()]) > 0).then(|| Imbalance::Unclosed { is_certain: span == unpaired.span, span })
}

pub(super) fn closing(bracket: &str) -> Option<&'static str> {
    [("(", ")"), ("[", "]"), ("{", "}")].into_iter().find(|pair| pair.0 == bracket).map(|pair| pair.1)
}

/// The input, output, tenant or other setting that `at` is in, with its comma. None where its bounds are unclear.
pub(super) fn entry_around(text: &str, at: usize) -> Option<Range<usize>> {
    let all: Vec<Token> = tokens(text).collect();
    let found = all.iter().position(|token| token.span.end > at)?;
    let is_balanced =
        all.iter().filter(|token| token.depth == 0 && matches!(token.text, "(" | ")" | "]" | "}")).count() == 2
            && all.last().is_some_and(|last| last.depth == 0 && last.text == ")");
    let around = |depth: usize| {
        let is_edge = |token: &Token| token.depth < depth || token.depth == depth && token.text == ",";
        let first = all[..found].iter().rposition(is_edge).filter(|_| all[found].depth >= depth)? + 1;
        let end = found + all[found..].iter().position(is_edge)?;
        Some(&all[first..end + usize::from(all[end].text == ",")])
    };
    let setting = around(1).filter(|_| is_balanced)?;
    let entry = around(2).filter(|_| matches!(setting[0].text, "inputs" | "outputs" | "tenants")).unwrap_or(setting);
    let is_runaway = entry.iter().any(|token| token.text.starts_with('"') && token.text.contains('\n'));
    (!is_runaway).then(|| entry[0].span.start..entry[entry.len() - 1].span.end)
}

/// Follows keys and list items inwards, as far as they are written.
pub(crate) fn find(text: &str, keys: &[String]) -> Range<usize> {
    let all: Vec<Token> = tokens(text).collect();
    let mut found = all.first().map_or(0..0, |token| token.span.clone());
    let mut scope = all.as_slice();
    for step in keys {
        let Some(depth) = scope.first().map(|token| token.depth + 1) else { break };
        let is_step = |index: &usize| {
            let is_value = *index > 0 && scope[index - 1].text == ":";
            let Token { text, depth: own_depth, .. } = scope[*index];
            own_depth == depth && !is_value && (text.trim_matches('"') == step || spellings::older(step) == Some(text))
        };
        let Some(index) = (0..scope.len()).find(is_step) else {
            // It may be a name that a filter gives, at any depth.
            let quoted = format!("{step:?}");
            return scope.iter().find(|token| token.text == quoted).map_or(found, |token| token.span.clone());
        };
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

/// It has only comments and white space.
pub(crate) fn is_blank(text: &str) -> bool {
    tokens(text).next().is_none() && text.matches("/*").count() <= text.matches("*/").count()
}

/// A top-level key, or a name directly under one.
pub(crate) struct Heading<'a> {
    pub key: &'a str,
    pub name: Option<&'a str>,
    pub span: Range<usize>,
    pub line: usize,
}

pub(crate) fn outline(text: &str) -> Vec<Heading<'_>> {
    let all: Vec<Token> = tokens(text).collect();
    let (mut key, mut line, mut counted) = ("", 1, 0);
    let mut headings = Vec::new();
    for token in all.windows(2).filter(|pair| pair[0].depth <= 2 && pair[1].text == ":").map(|pair| &pair[0]) {
        line += text[counted..token.span.start].matches('\n').count();
        counted = token.span.start;
        let name = (token.depth == 2).then(|| token.text.trim_matches('"'));
        key = if name.is_none() { token.text } else { key };
        headings.push(Heading { key, name, span: token.span.clone(), line });
    }
    headings
}

/// Breaks up each list of several filters, in text that ron has printed.
pub(super) fn with_a_line_for_each_filter(text: &str) -> String {
    let all: Vec<Token> = tokens(text).collect();
    let (mut out, mut done) = (String::new(), 0);
    // The depth of each list that is being broken up, and the indentation of the line that it starts in.
    let mut open: Vec<(usize, usize)> = Vec::new();
    for (at, token) in all.iter().enumerate() {
        let mut break_line = |indentation: usize, ending: &str| {
            out += text[done..token.span.start].trim_end();
            out += &format!("{ending}\n{:indentation$}", "");
            done = token.span.start;
        };
        match (token.text, open.last()) {
            ("(", Some(&(depth, indentation))) if token.depth == depth + 1 => break_line(indentation + 4, ""),
            ("]", Some(&(depth, indentation))) if token.depth == depth => {
                break_line(indentation, ",");
                open.pop();
            }
            ("[", _) if !text[token.span.end..].starts_with('\n') && has_several_filters(&all[at..]) => {
                out += &text[done..token.span.end];
                done = token.span.end;
                let line = out.rsplit('\n').next().unwrap_or_default();
                open.push((token.depth, line.len() - line.trim_start().len()));
            }
            _ => {}
        }
    }
    out + &text[done..]
}

/// `from` starts with a list's bracket. The filters inside its filters count too.
fn has_several_filters(from: &[Token]) -> bool {
    let inside = from[1..].iter().take_while(|token| token.depth > from[0].depth);
    from.get(1).is_some_and(|first| first.text == "(") && inside.filter(|token| token.text == "then").nth(1).is_some()
}
