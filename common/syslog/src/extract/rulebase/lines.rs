//! Reads a rulebase's lines.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::definition::{self, unescape};
use super::tree::{ROOT, Step, Tree};
use crate::fields::MAX_FIELDS;
use crate::setting::{SettingError, refusal};

/// The lines of a rulebase, with no comments or includes. Unless the first is `version=2`, they have the older syntax.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rulebase(pub Vec<String>);

impl Rulebase {
    pub const VERSION_2: &str = "version=2";
    pub const MAX_LINES: usize = 10_000;
    /// With each prefix counted for every rule that has it.
    pub const MAX_BYTES: usize = 1 << 20;

    /// Says where liblognorm would do otherwise, or else what is wrong. Both come with the index of their line.
    pub fn check(&self) -> Result<Vec<(usize, &'static str)>, (usize, SettingError)> {
        read(&self.0).map(|(_, differences)| differences)
    }
}

/// With the index of a line.
type Differences = Vec<(usize, &'static str)>;

#[derive(Default)]
struct Reader {
    tree: Tree,
    prefix: String,
    bytes: usize,
    differences: Differences,
}

pub(super) fn read(lines: &[String]) -> Result<(Tree, Differences), (usize, SettingError)> {
    let mut reader = Reader::default();
    reader.tree.is_old = lines.first().is_none_or(|first| first != Rulebase::VERSION_2);
    for (index, line) in lines.iter().enumerate().skip(usize::from(!reader.tree.is_old)) {
        reader.line(index, line).map_err(|error| (index, error))?;
    }
    Ok((reader.tree, reader.differences))
}

impl Reader {
    fn line(&mut self, index: usize, line: &str) -> Result<(), SettingError> {
        self.bytes += line.len() + if line.starts_with("rule=") { self.prefix.len() } else { 0 };
        if index >= Rulebase::MAX_LINES || self.bytes > Rulebase::MAX_BYTES {
            return Err(refusal!("a rulebase may have {} lines and 1 MiB; split this one", Rulebase::MAX_LINES));
        }
        match line.split_once('=').unwrap_or((line, "")) {
            ("prefix", prefix) => prefix.clone_into(&mut self.prefix),
            ("extendprefix", more) => self.prefix += more,
            ("rule", rule) => self.rule(index, rule)?,
            ("annotate", text) => self.annotate(text).ok_or_else(|| {
                refusal!("this annotation cannot be read; write one such as annotate=ssh:+service=\"login\"")
            })?,
            ("type", _) => return Err(refusal!("types of one's own are not supported; write a rule for each form")),
            ("version", _) => return Err(refusal!("the version must be the very first line; write `version=2` there")),
            (other, _) => {
                return Err(refusal!("a rulebase has no line {other:?}; write rule=, prefix= or annotate="));
            }
        }
        Ok(())
    }

    fn rule(&mut self, index: usize, rule: &str) -> Result<(), SettingError> {
        let Some((tags, sample)) = rule.split_once(':').filter(|(_, sample)| !sample.is_empty()) else {
            return Err(refusal!("this rule has no sample; write rule=:text, or rule=tag:text"));
        };
        let sample = format!("{}{sample}", self.prefix);
        let (mut node, mut rest, mut count, mut names) = (ROOT, sample.as_str(), 0, HashSet::new());
        while !rest.is_empty() {
            let literal;
            (literal, rest) = split_literal(rest);
            node = unescape(&literal).into_iter().fold(node, |node, byte| self.tree.add(node, Step::Byte(byte)));
            let Some(inside) = rest.strip_prefix('%') else { continue };
            for field in definition::read(inside, self.tree.is_old, &mut rest)? {
                self.differences.extend(field.difference().map(|difference| (index, difference)));
                let is_kept = !matches!(field.name[..], [b'-' | b'.']);
                if is_kept && !self.tree.is_old && !names.insert(field.name.to_ascii_lowercase()) {
                    self.differences
                        .push((index, "of two fields with one name, the first is kept; liblognorm keeps both"));
                }
                (node, count) = (self.tree.add(node, Step::Field(Box::new(field))), count + 1);
            }
        }
        if count > MAX_FIELDS {
            return Err(refusal!("a rule may have {MAX_FIELDS} fields; end this one with %-:rest%"));
        }
        self.tree.nodes[node].tags = Some(tags.split(',').filter(|tag| !tag.is_empty()).map(str::to_owned).collect());
        Ok(())
    }

    /// Reads `tag:+name="value" +other="value"`.
    fn annotate(&mut self, text: &str) -> Option<()> {
        let (tag, mut rest) = text.split_once(':')?;
        let mut added = Vec::new();
        while let Some(field) = rest.trim_start().strip_prefix('+') {
            let (name, quoted) = field.split_once('=')?;
            let value;
            (value, rest) = quoted.trim_start().strip_prefix('"')?.split_once('"')?;
            added.push((name.to_owned(), value.to_owned()));
        }
        // This gives liblognorm's order: a tag's later lines come first, and its first line is reversed.
        let known = self.tree.annotations.entry(tag.trim_end().to_owned()).or_default();
        if known.is_empty() {
            added.reverse();
        }
        known.splice(..0, added);
        matches!(rest.trim_start().chars().next(), None | Some('#')).then_some(())
    }
}

/// The text up to the next field, in which `%%` is a percent sign, and the rest.
fn split_literal(mut text: &str) -> (String, &str) {
    let mut literal = String::new();
    loop {
        let (plain, rest) = text.split_at(text.find('%').unwrap_or(text.len()));
        literal += plain;
        let Some(after) = rest.strip_prefix("%%") else { return (literal, rest) };
        literal.push('%');
        text = after;
    }
}
