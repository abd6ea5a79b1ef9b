//! Tests of the whole crate, from text to plan, on a stand-in machine.

mod advice;
mod defaults;
mod drawing;
mod drop_ins;
mod environment;
mod errors;
mod examples;
mod keys;
mod missing;
mod models;
mod mutations;
mod pools;
mod relays;
mod rules;
mod spellings;
mod tenants;
mod text;
mod warnings;

use std::path::{Path, PathBuf};

use crate::config_file::ConfigFile;
use crate::machine::Machine;
use crate::plan::{Account, Plan, Process, Queue};
use crate::written::{Config, Id};
use crate::{Dialect, Error, Opener, Overrides, Translation};

/// Every account and group exists on it, except those in `missing`.
struct FakeMachine {
    is_root: bool,
    missing: &'static [&'static str],
}

const ROOT: FakeMachine = FakeMachine { is_root: true, missing: &["ghost"] };

impl FakeMachine {
    fn number(&self, name: &str) -> Option<u32> {
        let number = match name {
            "root" => 0,
            "daemon" => 1,
            "ringlogd" => 900,
            "alice" => 1001,
            "nobody" => 65_534,
            _ => 2000 + name.bytes().fold(0, |sum, byte| (sum * 31 + u32::from(byte)) % 50_000),
        };
        (!self.missing.contains(&name)).then_some(number)
    }

    fn load(&self, text: &str) -> Result<Plan, Error> {
        load_on(self, &ConfigFile::new(Path::new("ringlogd.ron"), text), &Overrides::default())
    }
}

impl Machine for FakeMachine {
    fn is_root(&self) -> bool {
        self.is_root
    }

    fn hostname(&self) -> String {
        "web1.example.org".to_owned()
    }

    fn account(&self, user: &Id) -> Option<Account> {
        let Id::Name(name) = user else { return None };
        self.number(name).map(|uid| Account { name: name.clone(), uid, gid: uid })
    }

    fn gid(&self, group: &str) -> Option<u32> {
        self.number(group)
    }

    fn has_id(&self, id: u32) -> bool {
        id.is_multiple_of(2)
    }

    fn mount_points(&self) -> Vec<PathBuf> {
        ["/", "/var/log", "/srv/my data"].map(PathBuf::from).into()
    }

    fn slow_mount_points(&self) -> Vec<PathBuf> {
        self.mount_points()
    }
}

fn parse_ron(source: &ConfigFile) -> Result<Config, Error> {
    Ok(Opener::default().translate(source, Some(Dialect::Ron))?.whole()?.config)
}

fn load_on(machine: &dyn Machine, source: &ConfigFile, overrides: &Overrides) -> Result<Plan, Error> {
    Opener::default().translate(source, overrides.dialect)?.plan_on(machine, overrides)
}

fn compile_on(machine: &dyn Machine, config: &Config, overrides: &Overrides) -> Result<Plan, Error> {
    Translation::from(config.clone()).plan_on(machine, overrides)
}

#[track_caller]
fn plan(text: &str) -> Plan {
    ROOT.load(text).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn refusal(text: &str) -> String {
    ROOT.load(text).expect_err("the config is refused").summary()
}

/// Without the monitors, which are the same in every model and have no pools to choose.
fn process_names(plan: &Plan) -> Vec<String> {
    plan.processes
        .iter()
        .filter(|process| process.id.role != ringlog_plan::Role::Monitor)
        .map(|process| process.id.to_string())
        .collect()
}

#[track_caller]
fn process<'a>(plan: &'a Plan, name: &str) -> &'a Process {
    let found = plan.processes.iter().find(|process| process.id.to_string() == name);
    found.unwrap_or_else(|| panic!("no {name} in\n{plan}"))
}

fn queues<'a>(plan: &'a Plan, producer: &str, consumer: &str) -> Vec<&'a Queue> {
    let joins = |queue: &&Queue| queue.producer.to_string() == producer && queue.consumer.to_string() == consumer;
    plan.queues.iter().filter(joins).collect()
}

/// The files in a directory of the repository that end in `extension`, each with its text.
fn project_files(directory: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(directory);
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|found| found == extension));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}
