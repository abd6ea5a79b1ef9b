//! The parameters of an object. Each must be asked for or be known as tuning, so none is skipped in silence.

use std::cell::Cell;
use std::str::FromStr;

use super::tokens;
use crate::dialect::{Scanner, Translation};
use crate::error::{Error, Origin, Result};
use crate::written::{Interval, Size};

pub(super) const MAX_PARAMS: usize = 1024;
/// The spellings of a switch that is off.
pub(super) const OFF: &[&str] = &["off", "no", "false", "0"];

#[derive(Clone)]
pub(super) struct Param {
    pub name: String,
    /// As the config has it, which for a legacy directive is not `name`.
    pub spelling: String,
    pub values: Vec<String>,
    pub origin: Origin,
    is_used: Cell<bool>,
}

impl Param {
    pub fn new(name: &str, spelling: &str, values: Vec<String>, origin: &Origin) -> Self {
        let (name, spelling) = (name.to_ascii_lowercase(), spelling.to_owned());
        Param { name, spelling, values, origin: origin.clone(), is_used: Cell::new(false) }
    }

    pub fn text(&self) -> &str {
        self.values.first().map_or("", String::as_str)
    }

    /// The same setting, as the parameter `name` of another object.
    pub fn renamed(&self, name: &str) -> Self {
        Param::new(name, &self.spelling, self.values.clone(), &self.origin)
    }

    pub fn bad_value(&self, hint: impl Into<String>) -> Error {
        self.origin.refuse(format!("`{}` cannot be {:?}", self.spelling, self.text()), hint)
    }

    pub fn unsupported(&self, hint: impl Into<String>) -> Error {
        self.origin.refuse(format!("`{}` is not supported", self.spelling), hint)
    }

    /// `patterns` are names with spaces between them, each of which may end in `*`.
    pub fn is_among(&self, patterns: &str) -> bool {
        let matches = |pattern: &str| match pattern.strip_suffix('*') {
            Some(start) => self.name.starts_with(start),
            None => self.name == pattern,
        };
        patterns.split_whitespace().any(matches)
    }

    pub fn note_as_tuning(&self, translation: &mut Translation) {
        translation.note(&self.origin, format_args!("`{}` tunes rsyslog, and has no effect here", self.spelling));
    }
}

#[derive(Clone)]
pub(super) struct Params {
    pub list: Vec<Param>,
    pub origin: Origin,
}

impl Params {
    pub fn new(origin: &Origin) -> Self {
        Params { list: Vec::new(), origin: origin.clone() }
    }

    /// Reads up to the closing parenthesis. The object's name began at `start`.
    pub fn read(scanner: &mut Scanner, start: usize) -> Result<Self> {
        let mut list = Vec::new();
        while !tokens::take(scanner, ")")? {
            let name_start = scanner.at;
            let name = tokens::name(scanner);
            if name.is_empty() {
                let origin = if scanner.peek().is_some() { scanner.here() } else { scanner.since(start) };
                let hint = "write name=\"value\", with no commas between";
                return Err(origin.refuse("expected a parameter or `)`", hint));
            }
            tokens::expect(scanner, "=")?;
            let values = tokens::values(scanner)?;
            list.push(Param::new(&name, &name, values, &scanner.since(name_start)));
            if list.len() > MAX_PARAMS {
                return Err(scanner.since(start).refuse(format!("more than {MAX_PARAMS} parameters"), "remove some"));
            }
        }
        Ok(Params { list, origin: scanner.since(start) })
    }

    /// Roughly in proportion to its memory.
    pub fn weight(&self) -> usize {
        self.list.iter().flat_map(|param| &param.values).map(|value| 1 + value.len() / 64).sum()
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.list.push(Param::new(name, name, vec![value.to_owned()], &self.origin));
        self
    }

    /// Takes from `defaults` what it does not have itself.
    pub fn or(&self, defaults: Option<&Params>) -> Self {
        let is_missing = |default: &&Param| self.list.iter().all(|own| own.name != default.name);
        let inherited = defaults.iter().flat_map(|defaults| &defaults.list).filter(is_missing);
        Params { list: inherited.chain(&self.list).cloned().collect(), origin: self.origin.clone() }
    }

    pub fn all(&self, name: &str) -> Vec<&Param> {
        let named = self.list.iter().filter(|param| param.name.eq_ignore_ascii_case(name));
        named.inspect(|param| param.is_used.set(true)).collect()
    }

    /// The last of that name.
    pub fn get(&self, name: &str) -> Option<&Param> {
        self.all(name).pop()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name).map(Param::text)
    }

    pub fn texts(&self, name: &str) -> Vec<String> {
        self.all(name).into_iter().flat_map(|param| param.values.clone()).collect()
    }

    pub fn required(&self, name: &str) -> Result<&Param> {
        let found = self.get(name).filter(|param| !param.text().is_empty());
        found.ok_or_else(|| self.origin.refuse(format!("`{name}` is missing"), format!("add {name}=\"...\"")))
    }

    pub fn parsed<T: FromStr>(&self, name: &str, hint: &str) -> Result<Option<T>> {
        self.get(name).map(|param| param.text().parse().map_err(|_| param.bad_value(hint))).transpose()
    }

    pub fn number(&self, name: &str) -> Result<Option<u32>> {
        self.parsed(name, "write a whole number")
    }

    /// None for 0, which turns a timer off.
    pub fn seconds(&self, name: &str) -> Result<Option<Interval>> {
        Ok(self.number(name)?.filter(|&seconds| seconds > 0).map(|seconds| Interval::seconds(seconds.into())))
    }

    pub fn size(&self, name: &str) -> Result<Option<Size>> {
        Ok(self.parsed(name, "write a size such as 64k or 1g")?.filter(|&size| size != Size(0)))
    }

    pub fn switch(&self, name: &str) -> Result<Option<bool>> {
        let read = |param: &Param| match param.text().to_ascii_lowercase().as_str() {
            "on" | "yes" | "true" | "1" => Ok(true),
            word if OFF.contains(&word) => Ok(false),
            _ => Err(param.bad_value("write on or off")),
        };
        self.get(name).map(read).transpose()
    }

    pub fn is_on(&self, name: &str) -> Result<bool> {
        Ok(self.switch(name)? == Some(true))
    }

    /// Refuses it, unless its value is one of `harmless`.
    pub fn forbid(&self, name: &str, harmless: &[&str], hint: &str) -> Result<()> {
        let harmful = self.get(name).filter(|param| !harmless.iter().any(|ok| param.text().eq_ignore_ascii_case(ok)));
        harmful.map_or(Ok(()), |param| Err(param.unsupported(hint)))
    }

    /// Says what ringlogd does in its place.
    pub fn note(&self, name: &str, difference: &str, translation: &mut Translation) {
        if let Some(param) = self.get(name) {
            translation.note(&param.origin, format_args!("`{}`: {difference}", param.spelling));
        }
    }

    /// Likewise, unless its value is one of `harmless`.
    pub fn note_unless(&self, name: &str, harmless: &[&str], difference: &str, translation: &mut Translation) {
        if self.forbid(name, harmless, "").is_err() {
            self.note(name, difference, translation);
        }
    }

    /// Notes each that is among `tuning`, which [`Self::finish`] then passes.
    pub fn note_tuning(&self, tuning: &str, translation: &mut Translation) {
        for param in self.list.iter().filter(|param| param.is_among(tuning)) {
            param.is_used.set(true);
            param.note_as_tuning(translation);
        }
    }

    /// Of those that nothing asked for, notes the ones among `tuning` and refuses the rest.
    pub fn finish(&self, tuning: &str, translation: &mut Translation) -> Result<()> {
        for param in self.list.iter().filter(|param| !param.is_used.get() && param.name != "config.enabled") {
            if !param.is_among(tuning) {
                let hint = "check its spelling, or remove it; docs/migrating.md lists what is supported";
                return Err(param.unsupported(hint));
            }
            param.note_as_tuning(translation);
        }
        Ok(())
    }
}
