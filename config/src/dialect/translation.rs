//! A config that was read from any dialect, with notes on it and the line that each part came from.

use std::collections::HashMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;

use indexmap::IndexSet;

use super::origin::Origin;
use super::{Dialect, names};
use crate::config_file::ConfigFile;
use crate::machine::{Machine, ThisMachine};
use crate::plan::{INTERNAL_INPUT, Plan};
use crate::written::{Config, Input, Output, TcpInput, UdpInput};
use crate::{Error, Overrides, compile_on, ron_text};

const MAX_NOTES: usize = 100;
const MAX_TABLE_ENTRIES: usize = 4096;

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
}

impl Translation {
    pub(super) fn new(dialect: Dialect) -> Self {
        Translation { dialect, ..Self::default() }
    }

    pub(super) fn of_ron(source: &ConfigFile) -> Result<Self, Error> {
        let (config, files) = (ron_text::parse(source)?, [source.path.clone()].into());
        Ok(Translation { config, files, ron_source: Some(source.clone()), ..Self::default() })
    }

    /// Checks and plans it. An error shows the line at fault, in the dialect's own file.
    pub fn plan(&self, overrides: &Overrides) -> Result<Plan, Error> {
        self.plan_on(&ThisMachine, overrides)
    }

    pub(crate) fn plan_on(&self, machine: &dyn Machine, overrides: &Overrides) -> Result<Plan, Error> {
        let mut plan = compile_on(machine, &self.config, overrides).map_err(|error| self.locate(error))?;
        plan.dialect = self.dialect;
        plan.warnings.splice(..0, self.notes.iter().cloned());
        Ok(plan)
    }

    fn locate(&self, error: Error) -> Error {
        if let Some(source) = &self.ron_source {
            let span = ron_text::find(&source.text, error.place());
            return error.in_file(source, span);
        }
        match (1..=error.place().len()).rev().find_map(|length| self.origins.get(&error.place()[..length])) {
            Some(origin) => origin.blame(error),
            None => error,
        }
    }

    /// Removes the network inputs whose address is not `wanted`.
    pub fn retain_listeners(&mut self, wanted: impl Fn(SocketAddr) -> bool) {
        let Config { inputs, outputs, .. } = &mut self.config;
        inputs.retain(|_, input| match input {
            Input::Udp(UdpInput { listen, .. })
            | Input::Tcp(TcpInput { listen, .. })
            | Input::Relp(TcpInput { listen, .. }) => listen.parse().ok().is_none_or(&wanted),
            _ => true,
        });
        outputs.retain(|_, output| {
            let Some(from) = &mut output.from else { return true };
            from.retain(|name| name == INTERNAL_INPUT || inputs.contains_key(name));
            !from.is_empty()
        });
    }

    pub(super) fn note(&mut self, place: &dyn Display, text: impl Display) {
        match self.notes.len() {
            ..MAX_NOTES => self.notes.insert(format!("{place}: {text}")),
            _ => self.notes.insert(format!("only the first {MAX_NOTES} notes on the config are shown")),
        };
    }

    /// Says where the setting under these keys was written.
    pub(super) fn place(&mut self, keys: &[&str], origin: &Origin) {
        self.origins.insert(keys.iter().map(|&key| key.to_owned()).collect(), origin.clone());
    }

    /// Returns its name, which depends only on what it reads.
    pub(super) fn add_input(&mut self, input: Input, origin: Option<&Origin>) -> Result<String, Error> {
        has_room("inputs", self.config.inputs.len(), origin)?;
        let name = unused(names::of_input(&input), |name| self.config.inputs.contains_key(name));
        origin.inspect(|origin| self.place(&["inputs", &name], origin));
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
    ) -> Result<String, Error> {
        has_room("outputs", self.config.outputs.len(), origin)?;
        let is_taken = |name: &str| self.config.outputs.contains_key(name);
        let plain = label.map_or_else(|| names::of_destination(&output.to), names::of_label);
        let name = if is_taken(&plain) { unused(names::with_checksum(&plain, rule), is_taken) } else { plain };
        origin.inspect(|origin| self.place(&["outputs", &name], origin));
        self.config.outputs.insert(name.clone(), output);
        Ok(name)
    }
}

fn has_room(table: &str, entries: usize, origin: Option<&Origin>) -> Result<(), Error> {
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
