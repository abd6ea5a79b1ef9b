//! Which lines are wanted: by what is known of them, and by their text.

use std::ops::{Range, RangeInclusive};

use anyhow::{Context, Result};
use memchr::{memchr, memrchr};
use regex::bytes::{Regex, RegexBuilder};
use ringlog_index::split_lines;

use super::facts::{Facts, Key};
use super::options::Search;

pub struct Selection<'a> {
    pub options: &'a Search,
    pub time: RangeInclusive<i64>,
    pub boot: Option<u64>,
    /// Each must match.
    patterns: Vec<Regex>,
    /// The first pattern finds in a whole block every line that it would find alone.
    suits_blocks: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Yes,
    No,
    CannotTell(Key),
}

impl<'a> Selection<'a> {
    pub fn new(options: &'a Search, time: RangeInclusive<i64>) -> Result<Self> {
        let compile = |pattern: &str| {
            RegexBuilder::new(pattern).case_insensitive(options.ignore_case).multi_line(true).crlf(true).build()
        };
        let mut patterns = Vec::new();
        if let Some(text) = &options.text {
            patterns.push(compile(&regex::escape(text)).context("cannot search for this text")?);
        }
        for regex in &options.regex {
            compile(regex).with_context(|| format!("--regex {regex:?} is not valid"))?;
        }
        if !options.regex.is_empty() {
            let any = Vec::from_iter(options.regex.iter().map(|regex| format!("(?:{regex})"))).join("|");
            patterns.push(compile(&any).context("cannot combine the regexes")?);
        }
        let has_anchor = |regex: &String| [r"\A", r"\z", "(?"].iter().any(|mark| regex.contains(mark));
        let suits_blocks = !options.invert_match && (options.text.is_some() || !options.regex.iter().any(has_anchor));
        Ok(Selection { options, time, boot: None, patterns, suits_blocks })
    }

    /// Whether a block's entries can rule out lines that are within the time.
    pub fn is_by_facts(&self) -> bool {
        let Search { uid, tenant, input, select, .. } = self.options;
        uid.len() + tenant.len() + input.len() + select.len() > 0 || self.boot.is_some() || self.is_by_names()
    }

    pub fn is_by_names(&self) -> bool {
        self.options.host.len() + self.options.app.len() > 0
    }

    /// By all but its time and text.
    pub fn judge(&self, facts: &Facts) -> Verdict {
        let Search { uid, tenant, input, host, app, select, .. } = self.options;
        let mut verdict = Verdict::Yes;
        let mut passes = |key, fits: Option<bool>| {
            verdict = if fits.is_none() { Verdict::CannotTell(key) } else { verdict };
            fits != Some(false)
        };
        let is_app = |wanted: &String, app: &[u8]| matches!(app.strip_prefix(wanted.as_bytes()), Some([] | [b'/', ..]));
        let may_pass = passes(Key::Uid, one_of(uid, facts.uid, |&wanted, uid| uid == Some(wanted)))
            && passes(Key::Tenant, one_of(tenant, facts.tenant, |wanted, name| wanted.as_bytes() == name))
            && passes(Key::Input, one_of(input, facts.input, |wanted, name| wanted.as_bytes() == name))
            && passes(Key::Priority, one_of(select, facts.priority, |wanted, priority| wanted.matches(priority)))
            && passes(Key::Boot, one_of(self.boot.as_slice(), facts.boot, |&wanted, boot| wanted == boot))
            && passes(Key::Host, one_of(host, facts.host, |wanted, name| name.eq_ignore_ascii_case(wanted.as_bytes())))
            && passes(Key::App, one_of(app, facts.app, is_app));
        if may_pass { verdict } else { Verdict::No }
    }

    /// The lines of `text` that match, each with its newline.
    pub fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let (mut found, mut at) = (Vec::new(), 0);
        while at < text.len() {
            let (mut end, mut patterns) = (text.len(), &self.patterns[..]);
            if let ([first, others @ ..], true) = (patterns, self.suits_blocks) {
                let Some(hit) = first.find_at(text, at) else { break };
                at += memrchr(b'\n', &text[at..hit.start()]).map_or(0, |newline| newline + 1);
                end = memchr(b'\n', &text[hit.end()..]).map_or(end, |newline| hit.end() + newline + 1);
                // A match that runs over several lines proves nothing about any of them.
                if !hit.is_empty() && memchr(b'\n', hit.as_bytes()).is_none() {
                    patterns = others;
                }
            }
            for line in split_lines(&text[at..end]) {
                let bare = line.strip_suffix(b"\n").unwrap_or(line);
                if self.patterns.is_empty() || patterns.iter().all(|it| it.is_match(bare)) != self.options.invert_match
                {
                    found.push(at..at + line.len());
                }
                at += line.len();
            }
        }
        found
    }
}

fn one_of<W, V: Copy>(wanted: &[W], value: Option<V>, fits: impl Fn(&W, V) -> bool) -> Option<bool> {
    if wanted.is_empty() { Some(true) } else { value.map(|value| wanted.iter().any(|wanted| fits(wanted, value))) }
}
