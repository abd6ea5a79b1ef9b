//! The files that a RON config's `include` names. Each adds named entries, and is used whole or not at all.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use ringlog_plan::INTERNAL_INPUT;

use super::Includes;
use super::includes::identity;
use crate::check::recovery::forget_inputs;
use crate::check::{MAX_TABLE_ENTRIES, Missing};
use crate::config_file::{ConfigFile, Opener};
use crate::error::{Error, Origin, Result};
use crate::ron_text;
use crate::written::Config;

const TABLES: [&str; 5] = ["tenants", "inputs", "outputs", "rules", "tables"];
/// How many drop-ins that are left out get a warning each.
const MAX_NAMED: usize = 100;

/// What editors and package managers leave beside a file.
static LEFTOVER: LazyLock<Regex> = LazyLock::new(|| {
    let endings = "bak|old|orig|rej|save|sw[op]|tmp|new|disabled|(dpkg|ucf|apk)-[a-z]+|(rpm|pac)(new|save|orig)";
    Regex::new(&format!(r"^#|~$|\.({endings})$")).expect("the pattern is valid")
});
/// How a warning names an entry.
static MENTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\b(tenant|input|output|table) "([\w-]+)""#).expect("the pattern is valid"));

#[derive(Debug, Default)]
pub(super) struct DropIns {
    /// Those that are part of the config, in order.
    pub sources: Vec<ConfigFile>,
    /// By [`key`], the index of each entry's source.
    owners: HashMap<String, usize>,
    /// By [`key`], each entry's file and line.
    pub places: BTreeMap<String, String>,
    /// For each file or directory that could not be read, why not.
    pub unreadable: Vec<Error>,
    /// Likewise for each file that is wrong by itself, or repeats a name.
    pub refused: Vec<Error>,
    refused_texts: Vec<Arc<str>>,
    pub notes: Vec<(PathBuf, &'static str)>,
}

impl DropIns {
    /// Replaces the `include` of `config` with what those files hold.
    pub fn read(top: &ConfigFile, opener: &Opener, config: &mut Config) -> Self {
        let (mut all, mut includes) = (DropIns::default(), Includes::below(top, opener));
        let (mut seen, file) = (HashSet::from([identity(&top.path)]), Arc::new(top.clone()));
        let span = ron_text::find(&top.text, &["include".to_owned()]);
        let origin = Origin { file, span };
        for pattern in std::mem::take(&mut config.include) {
            for path in all.expand(&mut includes, &pattern, &origin) {
                if includes.is_full() || !seen.insert(identity(&path)) {
                    continue;
                }
                match includes.enter(&path, &origin) {
                    Ok(source) => {
                        includes.leave();
                        if let Err(error) = all.add(top, &source, config) {
                            all.refused.push(error);
                            all.refused_texts.push(source.text);
                        }
                    }
                    Err(error) => all.unreadable.push(error),
                }
            }
        }
        if !all.unreadable.is_empty() || !all.refused.is_empty() {
            // Which names such a file was to define can only be guessed.
            let may_define = |name: &str| {
                let quoted = format!("{:?}", name.strip_prefix("tenant-").unwrap_or(name));
                !all.unreadable.is_empty() || all.refused_texts.iter().any(|text| text.contains(&quoted))
            };
            forget_absent_inputs(config, may_define);
        }
        all
    }

    fn expand(&mut self, includes: &mut Includes, pattern: &str, origin: &Origin) -> Vec<PathBuf> {
        // Not from the current directory, so that every program that reads the config finds the same files.
        let path = origin.file.path.parent().unwrap_or(Path::new("")).join(pattern);
        let found = match pattern {
            "" => Err(origin.refuse("`include` has an empty path", "give a directory, a glob or a file")),
            _ => includes.expand(&path.to_string_lossy(), true, origin),
        };
        let mut files = found.map_err(|error| self.unreadable.push(error)).unwrap_or_default();
        files.retain(|file| {
            *file == path || !LEFTOVER.is_match(&file.file_name().unwrap_or_default().to_string_lossy())
        });
        let is_ron = |file: &Path| file.extension().is_some_and(|it| it.eq_ignore_ascii_case("ron"));
        let others = files.extract_if(.., |file| file.parent() == Some(&path) && !is_ron(file));
        self.notes.extend(others.map(|file| (file, "this is not read, since its name does not end in .ron")));
        files
    }

    fn add(&mut self, top: &ConfigFile, source: &ConfigFile, config: &mut Config) -> Result<()> {
        if ron_text::is_blank(&source.text) {
            return Ok(());
        }
        let mut errors = Vec::new();
        let part = ron_text::parse_partly(source, &mut errors).map_err(|error| errors.push(error));
        let outline = ron_text::outline(&source.text);
        if errors.is_empty() {
            for setting in outline.iter().filter(|it| it.name.is_none() && !TABLES.contains(&it.key)) {
                let hint = format!("move it to {}; a drop-in has only {}", top.path.display(), TABLES.join(", "));
                let error = Error::new(format!("`{}` cannot be set in a drop-in", setting.key)).hint(hint);
                errors.push(error.in_file(source, setting.span.clone()));
            }
        }
        Error::join(errors).map_or(Ok(()), Err)?;
        let part = part.unwrap_or_default();
        self.refuse_clashes(top, source, config, &part)?;
        for (table, names) in TABLES.into_iter().zip(names(&part)) {
            self.owners.extend(names.into_iter().map(|name| (key(table, name), self.sources.len())));
        }
        let place = |line| format!("{}:{line}", source.path.display());
        self.places.extend(outline.iter().filter_map(|it| Some((key(it.key, it.name?), place(it.line)))));
        self.sources.push(source.clone());
        config.tenants.extend(part.tenants);
        config.inputs.extend(part.inputs);
        config.outputs.extend(part.outputs);
        config.rules.extend(part.rules);
        config.tables.extend(part.tables);
        Ok(())
    }

    fn refuse_clashes(&self, top: &ConfigFile, source: &ConfigFile, config: &Config, part: &Config) -> Result<()> {
        let origin = |file: &ConfigFile, keys: [&str; 2]| Origin {
            span: ron_text::find(&file.text, &keys.map(str::to_owned)),
            file: Arc::new(file.clone()),
        };
        macro_rules! check {
            ($($table:ident)*) => {$(
                let table = stringify!($table);
                if let Some(name) = part.$table.keys().find(|name| config.$table.contains_key(*name)) {
                    let first = self.owners.get(&key(table, name)).map_or(top, |&index| &self.sources[index]);
                    let fault = format!("`{table}` already has {name:?}, from {}", origin(first, [table, name]));
                    return Err(origin(source, [table, name]).refuse(fault, "rename or remove one of the two"));
                }
                if let Some(name) = part.$table.keys().nth(MAX_TABLE_ENTRIES.saturating_sub(config.$table.len())) {
                    let fault = format!("the config has more than {MAX_TABLE_ENTRIES} {table}");
                    return Err(origin(source, [table, name]).refuse(fault, "remove some"));
                }
            )*};
        }
        check!(tenants inputs outputs rules tables);
        Ok(())
    }

    /// Puts an error that lies in a drop-in at its line there.
    pub fn locate(&self, error: &Error) -> Option<Error> {
        let (index, keys) = self.owner(error.keys())?;
        let source = &self.sources[index];
        Some(error.clone().in_file(source, ron_text::find(&source.text, &keys)))
    }

    /// The source that holds what is under `keys`, and the keys by which it is found there.
    fn owner(&self, keys: &[String]) -> Option<(usize, Vec<String>)> {
        let [table, name, ..] = keys else { return None };
        let own = self.owners.get(&key(table, name)).map(|&index| (index, keys.to_vec()));
        own.or_else(|| {
            let tenant = name.strip_prefix("tenant-")?;
            Some((*self.owners.get(&key("tenants", tenant))?, vec!["tenants".to_owned(), tenant.to_owned()]))
        })
    }

    /// Puts the file and line before a warning on an entry of a drop-in.
    pub fn place_warning(&self, warning: &mut String) {
        let place = MENTION.captures(warning).and_then(|found| {
            let of_tenant = || self.places.get(&key("tenants", found[2].strip_prefix("tenant-")?));
            self.places.get(&key(&format!("{}s", &found[1]), &found[2])).or_else(of_tenant)
        });
        if let Some(place) = place {
            *warning = format!("{place}: {warning}");
        }
    }

    /// Leaves drop-ins out until `attempt` succeeds, and gives the error for each. None if no drop-in is at fault.
    pub fn salvage<T>(
        &self,
        whole: &Config,
        attempt: impl Fn(&Config) -> Result<T>,
    ) -> Option<(Config, T, Vec<Error>)> {
        let (mut config, mut errors) = (whole.clone(), Vec::new());
        let mut left_out = HashSet::new();
        loop {
            let error = match attempt(&config) {
                Ok(outcome) => return Some((config, outcome, errors)),
                Err(error) => error,
            };
            let (index, error) = match self.owner(error.keys()).filter(|(index, _)| !left_out.contains(index)) {
                Some((index, _)) => (index, self.locate(&error)?),
                None => {
                    let index = self.first_to_cause(&error, &config, &attempt)?;
                    let source = &self.sources[index];
                    (index, error.in_file(source, ron_text::find(&source.text, &[])))
                }
            };
            if !left_out.insert(index) {
                return None;
            }
            errors.push(error);
            self.remove(&mut config, |owner| owner == index);
        }
    }

    /// All that a plan does without, given the errors of [`Self::salvage`].
    pub fn left_out(&self, errors: Vec<Error>, is_for_root: bool) -> Vec<Missing> {
        let each = |errors: Vec<Error>, most: usize| {
            let rest = errors.len().saturating_sub(most);
            let one = |error| Missing { error, consequence: "that drop-in is left out" };
            let error = Error::new(format!("{rest} more cannot be used"));
            let others = Missing { error, consequence: "those drop-ins are left out too" };
            errors.into_iter().take(most).map(one).chain((rest > 0).then_some(others))
        };
        // A tenant is not meant to read the other tenants' files, and needs no list of them.
        let unreadable = each(self.unreadable.clone(), if is_for_root { MAX_NAMED } else { 1 });
        unreadable.chain(each([self.refused.clone(), errors].concat(), MAX_NAMED)).collect()
    }

    /// For an error that shows elsewhere, as when a drop-in takes the file of a tenant in the main config.
    fn first_to_cause<T>(
        &self,
        error: &Error,
        config: &Config,
        attempt: impl Fn(&Config) -> Result<T>,
    ) -> Option<usize> {
        let is_free_of_it = |&count: &usize| {
            let mut config = config.clone();
            self.remove(&mut config, |owner| owner >= count);
            attempt(&config).err().is_none_or(|other| other.keys() != error.keys())
        };
        Vec::from_iter(0..self.sources.len()).partition_point(is_free_of_it).checked_sub(1)
    }

    fn remove(&self, config: &mut Config, goes: impl Fn(usize) -> bool) {
        let stays = |table, name: &str| !self.owners.get(&key(table, name)).is_some_and(|&owner| goes(owner));
        config.tenants.retain(|name, _| stays("tenants", name));
        config.inputs.retain(|name, _| stays("inputs", name));
        config.outputs.retain(|name, _| stays("outputs", name));
        config.rules.retain(|name, _| stays("rules", name));
        config.tables.retain(|name, _| stays("tables", name));
        let is_tenants = |name: &str| name.strip_prefix("tenant-").is_some_and(|tenant| !stays("tenants", tenant));
        forget_absent_inputs(config, |name| !stays("inputs", name) || is_tenants(name));
    }
}

/// A `from` goes on without the inputs of a drop-in that is left out. A `Call` does not, as its list may redact.
fn forget_absent_inputs(config: &mut Config, has_gone: impl Fn(&str) -> bool) {
    let sockets: HashSet<String> = config.tenants.keys().map(|name| format!("tenant-{name}")).collect();
    forget_inputs(config, |name| name != INTERNAL_INPUT && !sockets.contains(name) && has_gone(name));
}

/// In the order of [`TABLES`].
fn names(Config { tenants, inputs, outputs, rules, tables, .. }: &Config) -> [Vec<&String>; 5] {
    [
        tenants.keys().collect(),
        inputs.keys().collect(),
        outputs.keys().collect(),
        rules.keys().collect(),
        tables.keys().collect(),
    ]
}

fn key(table: &str, name: &str) -> String {
    format!("{table}/{name}")
}
