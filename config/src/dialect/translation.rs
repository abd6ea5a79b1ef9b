//! A config that was read from any dialect, with notes on it and the line that each part came from.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use ringlog_plan::{Dialect, INTERNAL_INPUT, Plan};
use ringlog_syslog::Filter;

use super::drop_ins::DropIns;
use super::{names, stores};
use crate::check::{self, MAX_TABLE_ENTRIES, Missing, TableStore};
use crate::config_file::{ConfigFile, Opener};
use crate::error::{Error, MAX_ERRORS, Origin, Result};
use crate::machine::{Machine, ThisMachine};
use crate::overrides::Overrides;
use crate::written::{Config, Destination, Id, Input, Output, TcpInput, UdpInput};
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
    drop_ins: DropIns,
    pub(super) opener: Opener,
    /// With any of these, `config` lacks the parts at fault, and is only good for finding more errors.
    errors: Vec<Error>,
}

/// A plan of all but the broken drop-ins, and the config that it was made of.
struct Salvaged {
    config: Config,
    plan: Plan,
    missing: Vec<Missing>,
    left_out: Vec<Missing>,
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
            into.config = ron_text::parse_partly(source, &mut into.errors)?;
            if !into.config.include.is_empty() {
                into.drop_ins = DropIns::read(source, opener, &mut into.config);
                into.files.extend(into.drop_ins.sources.iter().map(|source| source.path.clone()));
                std::mem::take(&mut into.drop_ins.notes)
                    .iter()
                    .for_each(|(file, note)| into.note(&file.display(), note));
            }
            Ok(())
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
    pub(crate) fn whole(self) -> Result<Self> {
        self.report(Vec::new(), Vec::new()).map_or(Ok(self), Err)
    }

    /// It will be planned for the daemon that `opener` serves, even if it was made with no file.
    pub fn with_opener(self, opener: Opener) -> Self {
        Translation { opener, ..self }
    }

    /// Checks and plans it. An error shows the lines at fault, in the dialect's own files.
    pub fn plan(&self, overrides: &Overrides) -> Result<Plan> {
        self.plan_on(&ThisMachine(self.opener.clone()), overrides)
    }

    /// Likewise, but does without what this machine lacks, and without broken drop-ins. The plan's warnings name all that is missing.
    pub fn plan_without_missing(&self, overrides: &Overrides) -> Result<(Plan, Vec<Missing>)> {
        self.plan_partly_on(&ThisMachine(self.opener.clone()), overrides)
    }

    /// Likewise, and the broken drop-ins are gone from `config` for good, with a note on each. They do not count as
    /// missing, since only reading the files again can bring them back.
    pub fn plan_to_keep(&mut self, overrides: &Overrides) -> Result<(Plan, Vec<Missing>)> {
        let Salvaged { config, plan, missing, left_out } =
            self.salvage(&ThisMachine(self.opener.clone()), overrides)?;
        self.config = config;
        self.notes.extend(left_out.iter().map(Missing::to_string));
        (self.drop_ins.unreadable, self.drop_ins.refused) = Default::default();
        Ok(self.finish(plan, missing))
    }

    /// The file and line of each entry that a drop-in added, for warnings. Printing `config` loses them.
    pub fn drop_in_places(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.drop_ins.places
    }

    /// Reads the look-up tables for a plan that was made of it. A file that cannot be used is an error.
    pub fn load_tables(&self, plan: &mut Plan, store: &TableStore) -> Result<()> {
        self.report(Vec::new(), self.load_tables_without_missing(plan, store)).map_or(Ok(()), Err)
    }

    /// Likewise, but the table of such a file has no rows.
    pub fn load_tables_without_missing(&self, plan: &mut Plan, store: &TableStore) -> Vec<Missing> {
        let known = plan.warnings.len();
        let missing = store.load(&self.config, plan);
        plan.warnings[known..].iter_mut().for_each(|warning| self.drop_ins.place_warning(warning));
        missing
    }

    pub(crate) fn plan_on(&self, machine: &dyn Machine, overrides: &Overrides) -> Result<Plan> {
        let (plan, missing) =
            self.attempt(machine, overrides, &self.config).map_err(|_| self.refusal(machine, overrides))?;
        let (plan, missing) = self.finish(plan, missing);
        self.report(Vec::new(), missing).map_or(Ok(plan), Err)
    }

    pub(crate) fn plan_partly_on(&self, machine: &dyn Machine, overrides: &Overrides) -> Result<(Plan, Vec<Missing>)> {
        let Salvaged { plan, missing, left_out, .. } = self.salvage(machine, overrides)?;
        Ok(self.finish(plan, [left_out, missing].concat()))
    }

    fn attempt(&self, machine: &dyn Machine, overrides: &Overrides, config: &Config) -> Result<(Plan, Vec<Missing>)> {
        let mut missing = Vec::new();
        self.attempt_noting(machine, overrides, config, &mut missing).map(|plan| (plan, missing))
    }

    fn attempt_noting(
        &self,
        machine: &dyn Machine,
        overrides: &Overrides,
        config: &Config,
        missing: &mut Vec<Missing>,
    ) -> Result<Plan> {
        let (mut plan, specs) = check::check(machine, &self.opener, config, overrides, missing)?;
        layout::lay_out(&mut plan, &specs, &machine.mount_points()).map(|()| plan)
    }

    fn salvage(&self, machine: &dyn Machine, overrides: &Overrides) -> Result<Salvaged> {
        let attempt = |config: &Config| self.attempt(machine, overrides, config);
        let salvaged = self.errors.is_empty().then(|| self.drop_ins.salvage(&self.config, attempt)).flatten();
        let (config, (plan, missing), errors) = salvaged.ok_or_else(|| self.refusal(machine, overrides))?;
        Ok(Salvaged { config, plan, missing, left_out: self.drop_ins.left_out(errors, self.opener.is_for_root) })
    }

    fn finish(&self, mut plan: Plan, missing: Vec<Missing>) -> (Plan, Vec<Missing>) {
        plan.dialect = self.dialect;
        plan.warnings.iter_mut().for_each(|warning| self.drop_ins.place_warning(warning));
        let placed = missing.iter().map(|missing| {
            let mut warning = missing.to_string();
            if missing.error.position().is_none() {
                self.drop_ins.place_warning(&mut warning);
            }
            warning
        });
        plan.warnings.splice(..0, placed.chain(self.notes.iter().cloned()));
        (plan, missing)
    }

    /// Every error that can be found in a config that has been refused.
    fn refusal(&self, machine: &dyn Machine, overrides: &Overrides) -> Error {
        let mut missing = Vec::new();
        let mut error_of = |config: &Config| self.attempt_noting(machine, overrides, config, &mut missing).err();
        let errors = error_of(&self.config).map(|first| check::recovery::all_errors(first, &self.config, error_of));
        let changed =
            || Error::new("the machine's accounts or files changed while the config was checked").hint("try again");
        self.report(errors.unwrap_or_default(), missing).unwrap_or_else(changed)
    }

    fn report(&self, errors: Vec<Error>, missing: Vec<Missing>) -> Option<Error> {
        // Finding a line in RON takes a pass over the text.
        let mut seen = HashSet::new();
        let missing = missing.into_iter().map(|missing| missing.error);
        let missing = missing.filter(|error| seen.insert((error.title(), error.keys().to_vec()))).take(MAX_RECOVERIES);
        let located = errors.into_iter().chain(missing).map(|error| self.locate(error));
        let held_back = self.errors.iter().chain(&self.drop_ins.unreadable).chain(&self.drop_ins.refused);
        Error::join(held_back.cloned().chain(located))
    }

    fn locate(&self, error: Error) -> Error {
        if let Some(located) = self.drop_ins.locate(&error) {
            return located;
        }
        if let Some(source) = &self.ron_source {
            let span = ron_text::find(&source.text, error.keys());
            return error.in_file(source, span);
        }
        match (1..=error.keys().len()).rev().find_map(|length| self.origins.get(&error.keys()[..length])) {
            Some(origin) => origin.blame(error),
            None => error,
        }
    }

    /// Turns on the index and the seals of every file, tenants' too, unless its path is that of a device.
    pub fn seal_files(&mut self) {
        let is_device = |path: &Path| {
            ["/dev", "/proc", "/sys"].iter().any(|top| path.starts_with(top)) && !path.starts_with("/dev/shm")
        };
        let Config { outputs, tenants, tenant_defaults, .. } = &mut self.config;
        for output in outputs.values_mut() {
            if let Destination::File(file) = &mut output.to {
                file.seal |= !is_device(Path::new(&file.path));
            }
        }
        for tenant in tenants.values_mut() {
            if tenant.or(tenant_defaults).file.is_some_and(|path| !is_device(&path)) {
                tenant.seal = Some(true);
            }
        }
    }

    /// For a daemon that would have given up root: what it would have made and started gets these accounts.
    pub fn run_as(&mut self, user: Option<&str>, group: Option<&str>) {
        let or = |id: &mut Option<Id>, name: Option<&str>| *id = id.take().or(name.map(Id::from));
        for output in self.config.outputs.values_mut() {
            match &mut output.to {
                Destination::File(file) => {
                    [&mut file.owner, &mut file.folder_owner].into_iter().for_each(|id| or(id, user));
                    [&mut file.group, &mut file.folder_group].into_iter().for_each(|id| or(id, group));
                }
                Destination::Program(program) => or(&mut program.user, user),
                _ => {}
            }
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
        mut output: Output,
        label: Option<&str>,
        rule: &str,
        origin: Option<&Origin>,
    ) -> Result<String> {
        has_room("outputs", self.config.outputs.len(), origin)?;
        let is_taken = |name: &str| self.config.outputs.contains_key(name);
        let plain = label.map_or_else(|| names::of_destination(&output.to), names::of_label);
        let name = if is_taken(&plain) { unused(names::with_checksum(&plain, rule), is_taken) } else { plain };
        origin.inspect(|origin| self.set_origin(&["outputs", &name], origin));
        for note in stores::place_secrets(&mut output.to, &name) {
            origin.inspect(|origin| self.note(origin, note));
        }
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
