//! Warnings of what is allowed, but is seldom what was meant.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use indexmap::IndexSet;
use regex::Regex;
use ringlog_syslog::{Condition, Facility, Field, Format, Severity};

use crate::error::suggest;
use crate::machine::Machine;
use crate::plan::{Destination, FileTarget, Plan, Source};
use crate::written::{self, Config, Interval};

const SHORTEST_LIKELY_AGE: Duration = Duration::from_secs(3600);

static RSYSLOG_PROPERTY: LazyLock<Regex> = LazyLock::new(|| regex(r"%\$?[A-Za-z][A-Za-z-]{2,}(:[^% ]*)?%"));
static TIME_FIELD: LazyLock<Regex> = LazyLock::new(|| regex(r"\{(date|year|month|day|hour|minute|time|received)[:}]"));
static ESCAPED_CONTROL: LazyLock<Regex> = LazyLock::new(|| regex("#0[0-3][0-7]"));

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

pub(super) fn all(machine: &dyn Machine, config: &Config, plan: &Plan) -> IndexSet<String> {
    let slow = machine.slow_mount_points();
    let mut warnings = IndexSet::new();
    if plan.inputs.iter().all(|input| input.source == Source::Internal) {
        warnings.insert("the config has no inputs, so only the daemon's own messages are logged".to_owned());
    }
    if plan.outputs.is_empty() {
        warnings.insert("the config has no outputs, so every message is discarded".to_owned());
    }
    for input in &plan.inputs {
        warnings.extend(of_source(&input.source, &slow).map(|doubt| format!("input {:?}: {doubt}", input.name)));
    }
    let mut first_writers = HashMap::new();
    for output in &plan.outputs {
        let mut doubts = config.outputs.get(&output.name).map(of_spelling).unwrap_or_default();
        if let Destination::File(file) = &output.to {
            doubts.extend(of_rotation(file).into_iter().chain(of_place(file, &slow)));
            let (name, first) = *first_writers.entry(file.path.to_string()).or_insert((&output.name, file));
            if first.ownership != file.ownership {
                doubts.push(format!(
                    "output {name:?} gives the same file another owner, group or mode; whichever creates it decides"
                ));
            }
        }
        warnings.extend(doubts.iter().map(|doubt| format!("output {:?}: {doubt}", output.name)));
    }
    warnings.extend(plan.tests().flat_map(|test| of_test(test, plan)));
    warnings
}

fn of_source(source: &Source, slow: &[PathBuf]) -> Option<String> {
    let port = match source {
        Source::Udp { listen, .. } => listen.port(),
        Source::Tcp(tcp) | Source::Relp(tcp) => tcp.listen.port(),
        Source::Tail(tail) if obstacle(Path::new(&tail.path), slow) == Some(Path::new(&tail.path)) => {
            let inside = Path::new(&tail.path).join("*");
            return Some(format!("{} is a folder; for the files in it, write {inside:?}", tail.path));
        }
        _ => return None,
    };
    (port == 0).then(|| "with port 0 the kernel picks a port, which no sender knows".to_owned())
}

/// What means something in a shell or in rsyslog, and is plain text here.
fn of_spelling(output: &written::Output) -> Vec<String> {
    let path = if let written::Destination::File(file) = &output.to { file.path.as_str() } else { "" };
    let template = if let Some(Format::Template(template)) = &output.format { template.to_string() } else { "".into() };
    let properties = [path, &template].into_iter().filter_map(|text| RSYSLOG_PROPERTY.find(text));
    let mut doubts: Vec<String> = properties
        .map(|found| format!("{} is written as it stands; in RON a field is in braces, as in {{host}}", found.as_str()))
        .collect();
    if path.starts_with("-/") || path.starts_with('~') {
        doubts.push(format!("{path:?} starts at the current folder, as `-` and `~` mean nothing; start it with `/`"));
    }
    doubts
}

fn of_rotation(file: &FileTarget) -> Vec<String> {
    let Some(rotate) = file.rotate else { return Vec::new() };
    let mut doubts = Vec::new();
    if let Some(age) = rotate.max_age.filter(|age| *age < SHORTEST_LIKELY_AGE) {
        let (age, number) = (Interval(age), age.as_secs());
        doubts.push(format!("`max_age` removes rotated files after only {age}; for days, write \"{number}d\""));
    }
    if TIME_FIELD.is_match(&file.path.to_string().replace("{{", "")) {
        if rotate.every.is_none() && (rotate.compress || rotate.max_age.is_some()) {
            let doubt = "only rotated files are compressed or removed, and the file of a past date is never rotated";
            doubts.push(format!("{doubt}; add `every: Day`, or take the date out of the path"));
        }
        if rotate.max_age.is_none() && (rotate.keep.is_some_and(|keep| keep > 0) || rotate.max_total.is_some()) {
            let doubt = "`keep` and `max_total` count each date's files apart, so old dates are never removed";
            doubts.push(format!("{doubt}; use `max_age`, or take the date out of the path"));
        }
    }
    doubts
}

fn of_place(file: &FileTarget, slow: &[PathBuf]) -> Option<String> {
    let inside = file.path.base_folder().join("{}");
    let path = file.path.fixed().unwrap_or(&inside);
    let obstacle = obstacle(path, slow)?;
    let kind = if obstacle == path { "a folder" } else { "no folder" };
    Some(format!("{} cannot be written, since {} is {kind}", file.path, obstacle.display()))
}

/// `path` itself if it is a folder, or else what is above it and is none. A reload must not hang, so this gives up at
/// a slow mount, and at a symlink, which may lead to one.
fn obstacle<'a>(path: &'a Path, slow: &[PathBuf]) -> Option<&'a Path> {
    for step in Vec::from_iter(path.ancestors()).into_iter().rev() {
        if step.ends_with("..") || slow.iter().any(|point| point == step) {
            return None;
        }
        let found = step.symlink_metadata().ok().filter(|found| !found.is_symlink())?;
        if found.is_dir() == (step == path) {
            return Some(step);
        }
    }
    None
}

/// A text that its field never has.
fn of_test(test: &Condition, plan: &Plan) -> Vec<String> {
    use Condition::{Contains, Equals, Prefix, Suffix};
    if let Equals(field, text) | Prefix(field, text) | Suffix(field, text) | Contains(field, text) = test
        && matches!(field, Field::SpacedMsg | Field::Raw)
        && let Some(found) = ESCAPED_CONTROL.find(text)
    {
        let fact = "filters see a control character itself, not the escape that is written for it";
        return vec![format!("a filter looks for {:?}, but {fact}; a tab is \"\\t\"", found.as_str())];
    }
    let Some((field, texts)) = test.wanted_values() else { return Vec::new() };
    let known: Vec<&str> = match field {
        Field::Input => plan.inputs.iter().map(|input| &*input.name).collect(),
        Field::Severity => Severity::all().map(Severity::name).collect(),
        Field::Facility => Facility::all().map(Facility::name).collect(),
        _ => return Vec::new(),
    };
    let unknown = texts.iter().filter(|text| !known.iter().any(|name| name.eq_ignore_ascii_case(text)));
    let doubt = |text| format!("a filter compares {field:?} with {text:?}, which it never is");
    unknown.map(|text| format!("{}; {}", doubt(text), suggest(text, known.iter().copied()))).collect()
}
