//! Checks and compiles a pattern, and the replacement that goes with it.

use regex::bytes::{Regex, RegexBuilder};
use regex_automata::nfa::thompson;
use regex_syntax::hir::Hir;

use super::budget::Charge;
use super::{Form, Pattern};
use crate::setting::{SettingError, refusal};

const MAX_PATTERN_BYTES: usize = 4096;
const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;

/// One part of a replacement.
#[derive(Clone, Debug)]
pub(crate) enum Insert {
    Text(String),
    Group(usize),
}

impl Pattern {
    pub(super) fn compile(text: &str) -> Result<Self, SettingError> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(refusal!("a regex of {} bytes is past the limit of {MAX_PATTERN_BYTES}; split it", text.len()));
        }
        // A long one would hide the cause.
        let start = &text[..text.floor_char_boundary(100)];
        let shown = || format!("{start:?}{}", if start == text { "" } else { "..." });
        let regex = builder(text).build().map_err(|error| match error {
            regex::Error::CompiledTooBig(limit) => {
                refusal!("regex {} compiles to more than {limit} bytes; use smaller repeat counts", shown())
            }
            _ => {
                let report = error.to_string();
                let cause = report.rsplit_once("error: ").map_or(report.as_str(), |(_, cause)| cause);
                refusal!("regex {} is not valid: {cause}", shown())
            }
        })?;
        // A regex does not tell its size. Nearly all of that is an automaton for each direction,
        // to which their many small allocations add about half.
        let mut compiler = thompson::Compiler::new();
        compiler.configure(thompson::Config::new().utf8(false));
        let forward = Self(Form::Text(text.into())).syntax(false).and_then(|it| compiler.build_from_hir(&it).ok());
        let charge = Charge::new(3 * forward.map_or(0, |automaton| automaton.memory_usage()))?;
        Ok(Self(Form::Compiled { regex, _charge: Some(charge) }))
    }

    pub(crate) fn regex(&self, ignore_case: bool) -> Regex {
        // Folding case cannot make a valid pattern invalid, and at most doubles the size that was checked.
        let folded = ignore_case.then(|| builder(self.as_str()).case_insensitive(true).size_limit(usize::MAX).build());
        folded.and_then(Result::ok).unwrap_or_else(|| match &self.0 {
            Form::Compiled { regex, .. } => regex.clone(),
            Form::Text(text) => builder(text).build().expect("a pattern decoded without checks is valid"),
        })
    }

    /// The syntax tree, under the same settings as the regex.
    pub(crate) fn syntax(&self, ignore_case: bool) -> Option<Hir> {
        let mut parser = regex_syntax::ParserBuilder::new();
        parser.unicode(false).utf8(false).dot_matches_new_line(true).case_insensitive(ignore_case);
        parser.build().parse(self.as_str()).ok()
    }

    pub(crate) fn check_replacement(&self, with: &str) -> Result<(), SettingError> {
        let unknown = |group| refusal!("regex \"{self}\" has no group {group}; write $$ for a dollar sign");
        self.inserts(with).map(drop).map_err(unknown)
    }

    /// Splits a replacement at `$1`, `${1}`, `${name}` and `$$`. The error is a group that the regex lacks.
    pub(crate) fn inserts(&self, mut with: &str) -> Result<Vec<Insert>, String> {
        let regex = self.regex(false);
        let mut inserts = Vec::new();
        while let Some((before, after)) = with.split_once('$') {
            inserts.push(Insert::Text(before.to_owned()));
            let braced = after.strip_prefix('{').and_then(|inside| inside.split_once('}'));
            let (name, rest) =
                braced.unwrap_or_else(|| after.split_at(after.bytes().take_while(u8::is_ascii_digit).count()));
            with = rest;
            if name.is_empty() {
                inserts.push(Insert::Text("$".to_owned()));
                with = after.strip_prefix('$').unwrap_or(after);
                continue;
            }
            let numbered = name.parse().ok().filter(|group| *group < regex.captures_len());
            let group = numbered.or_else(|| regex.capture_names().position(|known| known == Some(name)));
            inserts.push(Insert::Group(group.ok_or(name)?));
        }
        inserts.push(Insert::Text(with.to_owned()));
        Ok(inserts)
    }
}

fn builder(pattern: &str) -> RegexBuilder {
    // `.` matches every byte, so that a sender cannot end a match early with a newline or invalid UTF-8.
    let mut builder = RegexBuilder::new(pattern);
    builder.unicode(false).dot_matches_new_line(true).size_limit(MAX_COMPILED_PATTERN_BYTES);
    builder
}
