//! A config that was read from any dialect, with notes on it and the line that each part came from.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;

use indexmap::IndexSet;
use ringlog_plan::{Dialect, INTERNAL_INPUT, Plan};
use ringlog_syslog::Filter;

use super::names;
use crate::check::{self, MAX_TABLE_ENTRIES, Missing, TableStore};
use crate::config_file::{ConfigFile, Opener};
use crate::error::{Error, MAX_ERRORS, Origin, Result};
use crate::machine::{Machine, ThisMachine};
use crate::overrides::Overrides;
use crate::written::{Config, Input, Output, TcpInput, UdpInput};
use crate::{layout, ron_text};

const MAX_NOTES: usize = 100;
/// More than are shown, since one fault can be met many times.
const MAX_RECOVERIES: usize = 10 * MAX_ERRORS;

#[derive(Debug, Default)]
pub struct Translation {
    pub config: Config,
    pub dialect: Dialect,
    /// What was accepted, but has no effect or another one than in its own daemon.
    pub notes: IndexSet<String>,
    /// Every file that was read.
    pub files: IndexSet<PathBuf>,
    /// By the keys that lead to a part of `config`.
    origins: HashMap<Vec<String>, Origin>,
    ron_source: Option<ConfigFile>,
    pub(super) opener: Opener,
    /// With any of these, `config` lacks the parts at fault, and is only good for finding more errors.
    errors: Vec<Error>,
}

impl From<Config> for Translation {
    fn from(config: Config) -> Self {
        Translation { config, ..Self::default() }
    }
}

impl Translation {
    /// An error of `read` ends the reading, and is reported with those that were recovered from.
    pub(crate) fn build(dialect: Dialect, opener: &Opener, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        let mut translation = Translation { dialect, opener: opener.clone(), ..Self::default() };
        let Err(last) = read(&mut translation) else { return Ok(translation) };
        translation.errors.push(last);
        translation.whole()
    }

    pub(crate) fn of_ron(source: &ConfigFile, opener: &Opener) -> Result<Self> {
        Self::build(Dialect::Ron, opener, |into| {
            (into.files, into.ron_source) = ([source.path.clone()].into(), Some(source.clone()));
            ron_text::parse_partly(source, &mut into.errors).map(|config| into.config = config)
        })
    }

    /// Holds an error back so that reading can go on, unless there have been too many.
    pub(super) fn recover(&mut self, result: Result<()>) -> Result<()> {
        if self.errors.len() >= MAX_RECOVERIES {
            return result;
        }
        self.errors.extend(result.err());
        Ok(())
    }

    /// Fails with the errors that were held back.
    pub(crate) fn whole(mut self) -> Result<Self> {
        Error::join(std::mem::take(&mut self.errors)).map_or(Ok(self), Err)
    }

    /// It will be planned for the daemon that `opener` serves, even if it was made with no file.
    pub fn with_opener(self, opener: Opener) -> Self {
        Translation { opener, ..self }
    }

    /// Checks and plans it. An error shows the lines at fault, in the dialect's own files.
    pub fn plan(&self, overrides: &Overrides) -> Result<Plan> {
        self.plan_on(&ThisMachine(self.opener.clone()), overrides)
    }

    /// Likewise, but does without what this machine lacks. The plan's warnings name all that is missing.
    pub fn plan_without_missing(&self, overrides: &Overrides) -> Result<(Plan, Vec<Missing>)> {
        self.plan_partly_on(&ThisMachine(self.opener.clone()), overrides)
    }

    /// Reads the look-up tables for a plan that was made of it. A file that cannot be used is an error.
    pub fn load_tables(&self, plan: &mut Plan, store: &TableStore) -> Result<()> {
        self.report(Vec::new(), self.load_tables_without_missing(plan, store)).map_or(Ok(()), Err)
    }

    /// Likewise, but the table of such a file has no rows.
    pub fn load_tables_without_missing(&self, plan: &mut Plan, store: &TableStore) -> Vec<Missing> {
        store.load(&self.config, plan)
    }

    pub(crate) fn plan_on(&self, machine: &dyn Machine, overrides: &Overrides) -> Result<Plan> {
        let (plan, missing) = self.plan_partly_on(machine, overrides)?;
        self.report(Vec::new(), missing).map_or(Ok(plan), Err)
    }

    pub(crate) fn plan_partly_on(&self, machine: &dyn Machine, overrides: &Overrides) -> Result<(Plan, Vec<Missing>)> {
        let mut missing = Vec::new();
        let mut attempt = |config: &Config| {
            let (mut plan, specs) = check::check(machine, &self.opener, config, overrides, &mut missing)?;
            layout::lay_out(&mut plan, &specs, &machine.mount_points()).map(|()| plan)
        };
        let errors = match attempt(&self.config) {
            Ok(mut plan) if self.errors.is_empty() => {
                plan.dialect = self.dialect;
                plan.warnings.splice(..0, missing.iter().map(Missing::to_string).chain(self.notes.iter().cloned()));
                return Ok((plan, missing));
            }
            Ok(_) => Vec::new(),
            Err(first) => check::recovery::all_errors(first, &self.config, |config| attempt(config).err()),
        };
        Err(self.report(errors, missing).expect("the reading or the checks have failed"))
    }

    fn report(&self, errors: Vec<Error>, missing: Vec<Missing>) -> Option<Error> {
        // Finding a line in RON takes a pass over the text.
        let mut seen = HashSet::new();
        let missing = missing.into_iter().map(|missing| missing.error);
        let missing = missing.filter(|error| seen.insert((error.title(), error.keys().to_vec()))).take(MAX_RECOVERIES);
        let located = errors.into_iter().chain(missing).map(|error| self.locate(error));
        Error::join(self.errors.iter().cloned().chain(located))
    }

    fn locate(&self, error: Error) -> Error {
        if let Some(source) = &self.ron_source {
            let span = ron_text::find(&source.text, error.keys());
            return error.in_file(source, span);
        }
        match (1..=error.keys().len()).rev().find_map(|length| self.origins.get(&error.keys()[..length])) {
            Some(origin) => origin.blame(error),
            None => error,
        }
    }

    /// Removes the network inputs whose address is not `wanted`.
    pub fn retain_listeners(&mut self, wanted: impl Fn(SocketAddr) -> bool) {
        self.config.inputs.retain(|_, input| match input {
            Input::Udp(UdpInput { listen, .. })
            | Input::Tcp(TcpInput { listen, .. })
            | Input::Relp(TcpInput { listen, .. }) => listen.parse().ok().is_none_or(&wanted),
            _ => true,
        });
        check::recovery::forget_inputs(&mut self.config, |name| name != INTERNAL_INPUT);
    }

    pub(super) fn note(&mut self, place: &dyn Display, text: impl Display) {
        match self.notes.len() {
            ..MAX_NOTES => self.notes.insert(format!("{place}: {text}")),
            _ => self.notes.insert(format!("only the first {MAX_NOTES} notes on the config are shown")),
        };
    }

    /// Says where the setting under these keys was written.
    pub(super) fn set_origin(&mut self, keys: &[&str], origin: &Origin) {
        self.origins.insert(keys.iter().map(|&key| key.to_owned()).collect(), origin.clone());
    }

    /// Returns its name, which depends only on what it reads.
    pub(super) fn add_input(&mut self, input: Input, origin: Option<&Origin>) -> Result<String> {
        has_room("inputs", self.config.inputs.len(), origin)?;
        let name = unused(names::of_input(&input), |name| self.config.inputs.contains_key(name));
        origin.inspect(|origin| self.set_origin(&["inputs", &name], origin));
        self.config.inputs.insert(name.clone(), input);
        Ok(name)
    }

    /// Returns its name, by which its spool is found again. That depends only on its `label`, or else on its
    /// destination; and, where an earlier output has the same, on the text of its own `rule`.
    pub(super) fn add_output(
        &mut self,
        output: Output,
        label: Option<&str>,
        rule: &str,
        origin: Option<&Origin>,
    ) -> Result<String> {
        has_room("outputs", self.config.outputs.len(), origin)?;
        let is_taken = |name: &str| self.config.outputs.contains_key(name);
        let plain = label.map_or_else(|| names::of_destination(&output.to), names::of_label);
        let name = if is_taken(&plain) { unused(names::with_checksum(&plain, rule), is_taken) } else { plain };
        origin.inspect(|origin| self.set_origin(&["outputs", &name], origin));
        self.config.outputs.insert(name.clone(), output);
        Ok(name)
    }

    /// Returns its name, which is `label` if that is free.
    pub(super) fn add_list(&mut self, label: &str, filters: Vec<Filter>) -> Result<String> {
        let rules = &mut self.config.rules;
        has_room("rulesets and calls of them", rules.len(), None)?;
        let name = unused(names::of_label(label), |name| rules.contains_key(name));
        rules.insert(name.clone(), filters);
        Ok(name)
    }
}

fn has_room(table: &str, entries: usize, origin: Option<&Origin>) -> Result<()> {
    let error = Error::new(format!("the config has more than {MAX_TABLE_ENTRIES} {table}")).hint("remove some");
    match origin {
        _ if entries < MAX_TABLE_ENTRIES => Ok(()),
        Some(origin) => Err(origin.blame(error)),
        None => Err(error),
    }
}

fn unused(name: String, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|count| format!("{name}-{count}"));
    std::iter::once(name.clone()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}
