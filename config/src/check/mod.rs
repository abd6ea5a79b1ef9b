//! Checks a written config and fills in every default. The result is a plan that has no processes yet.

mod accounts;
mod collisions;
mod file;
mod input;
mod journal;
mod limits;
mod loops;
mod missing;
mod output;
mod pools;
mod program;
pub(crate) mod recovery;
mod remote;
mod rules;
mod settings;
mod tables;
mod tenant;
mod tenant_defaults;
mod throttle;
mod uid_ranges;
mod warnings;

use std::path::{Path, PathBuf};

use accounts::Accounts;
pub(crate) use limits::MAX_TABLE_ENTRIES;
pub use missing::Missing;
use ringlog_plan::{Admission, INTERNAL_INPUT, Input, MARK_TEXT, Plan, Settings, Source};
use ringlog_syslog::{Action, Condition, Facility, Field, Filter, ParseSettings};
use rules::check_filters;
pub use tables::TableStore;

use crate::config_file::Opener;
use crate::error::{At, Error, Result};
use crate::layout::PoolSpecs;
use crate::machine::Machine;
use crate::overrides::Overrides;
use crate::written::Config;

/// What the checks of single inputs and outputs share.
struct Context<'a> {
    config: &'a Config,
    overrides: &'a Overrides,
    accounts: Accounts<'a>,
    settings: Settings,
}

impl Context<'_> {
    fn dead_letters_of(&self, output: &str) -> PathBuf {
        self.settings.state_dir.join(output.to_owned() + ringlog_plan::DEAD_LETTERS_EXTENSION)
    }
}

/// Stops at the first error. What the machine lacks is no error: it is added to `missing`, and the plan does without.
pub(crate) fn check(
    machine: &dyn Machine,
    opener: &Opener,
    whole: &Config,
    overrides: &Overrides,
    missing: &mut Vec<Missing>,
) -> Result<(Plan, PoolSpecs)> {
    if !whole.include.is_empty() {
        let error = Error::new("`include` is only for a config that is read from a file");
        return Err(error.hint("put the drop-ins' entries into the config itself").at(&["include"]));
    }
    let whole = &*tenant_defaults::apply(whole)?;
    let mut warnings = Vec::new();
    let accounts = Accounts::new(machine);
    let config = &missing::leave_out(&accounts, whole, missing);
    let mut settings = settings::check(&accounts, config, overrides, &mut warnings)?;
    missing.extend(accounts.take_missing(&[]));
    settings.names.preloaded = settings::preloaded(opener, config, missing)?;
    let context = Context { config, overrides, accounts, settings };
    check_tables(config)?;
    let mut plan = Plan {
        dialect: Default::default(),
        settings: context.settings.clone(),
        inputs: Vec::new(),
        outputs: Vec::new(),
        tenants: Vec::new(),
        rules: rules::lists(config)?,
        tables: Vec::new(),
        processes: Vec::new(),
        queues: Vec::new(),
        sizes: Vec::new(),
        warnings,
    };
    let mut specs = pools::check(&context)?;
    missing.extend(context.accounts.take_missing(&[]));
    for (name, written) in &config.inputs {
        plan.inputs.push(input::check(&context, name, written).at(&["inputs", name])?);
        specs.inputs.push(pools::of_input(written.options()).at(&["inputs", name])?);
        missing.extend(context.accounts.take_missing(&["inputs", name]));
    }
    for (name, written) in &config.outputs {
        let output = output::check(&context, name, written).at(&["outputs", name])?;
        specs.outputs.push(pools::of_output(config, written, &output.to).at(&["outputs", name])?);
        plan.outputs.push(output);
        missing.extend(context.accounts.take_missing(&["outputs", name, "to"]));
    }
    output::apply_stops(&mut plan.outputs)?;
    tenant::add_all(&context, &mut plan, &mut specs)?;
    plan.inputs.push(internal_input(config));
    output::check_sources(&plan)?;
    rules::link(&mut plan)?;
    tables::check(config, &plan)?;
    output::warn_of_dead_ends(&mut plan);
    collisions::check(&plan)?;
    loops::check(&mut plan)?;
    plan.warnings.extend(context.accounts.warning());
    plan.warnings.extend(warnings::all(machine, opener, whole, &plan));
    Ok((plan, specs))
}

fn check_tables(config: &Config) -> Result<()> {
    limits::table(config.inputs.keys()).at(&["inputs"])?;
    limits::table(config.outputs.keys()).at(&["outputs"])?;
    limits::table(config.tenants.keys()).at(&["tenants"])?;
    if config.inputs.contains_key(INTERNAL_INPUT) {
        let error = Error::new("this name belongs to the daemon's own messages").hint("choose another");
        return Err(error.at(&["inputs", INTERNAL_INPUT]));
    }
    pools::spool(&config.spool, &Default::default()).map(drop)
}

fn internal_input(config: &Config) -> Input {
    // No PRI can say `mark`, so a mark gets its facility here.
    let marks = Filter {
        when: Some(Condition::Equals(Field::Msg, MARK_TEXT.to_owned())),
        then: Action::Facility(Facility::MARK),
    };
    Input {
        name: INTERNAL_INPUT.to_owned(),
        source: Source::Internal,
        parse: ParseSettings { local: true, ..ParseSettings::default() },
        filters: [marks].into_iter().chain(config.filters.iter().cloned()).collect(),
        admission: Admission::default(),
    }
}

fn absolute(key: &str, path: &Path) -> Result<PathBuf> {
    let refusal =
        |why: &str| Error::new(format!("`{key}` {why}")).hint("give the path of a file or directory").at(&[key]);
    let path = std::path::absolute(path).map_err(|error| refusal(&format!("cannot be used: {error}")))?;
    match path.to_str() {
        None => Err(refusal("is not valid UTF-8")),
        Some(text) if text.contains('\0') => Err(refusal("holds a NUL")),
        Some(text) if text.len() > limits::MAX_PATH_BYTES => {
            Err(refusal(&format!("is longer than {} bytes", limits::MAX_PATH_BYTES)))
        }
        Some(_) => Ok(path),
    }
}

fn absolute_if_set(key: &str, path: &Option<PathBuf>) -> Result<Option<PathBuf>> {
    path.as_deref().map(|path| absolute(key, path)).transpose()
}

/// For a glob or a template. `escape` keeps the current directory's name from being read as part of one.
fn absolute_pattern(pattern: &str, escape: impl Fn(&str) -> String) -> Result<String> {
    let whole = absolute("path", Path::new(pattern))?.to_string_lossy().into_owned();
    if pattern.starts_with('/') {
        return Ok(whole);
    }
    let directory = absolute("path", Path::new("."))?.to_string_lossy().into_owned();
    Ok(whole.replacen(&directory, &escape(&directory), 1))
}

fn socket_path(key: &str, path: &Path) -> Result<PathBuf> {
    let path = absolute(key, path)?;
    if path.as_os_str().len() > limits::MAX_SOCKET_PATH_BYTES {
        let fault = format!("{} is longer than a socket's {} bytes", path.display(), limits::MAX_SOCKET_PATH_BYTES);
        return Err(Error::new(fault).hint("use a shorter path").at(&[key]));
    }
    Ok(path)
}
