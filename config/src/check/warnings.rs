//! Warnings of what is allowed, but is seldom what was meant.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use indexmap::IndexSet;
use nix::fcntl::OFlag;
use regex::Regex;
use ringlog_plan::{Destination, FileTarget, Plan, SignalAction, Source};
use ringlog_syslog::{Action, Condition, Facility, Field, Format, Severity, Template};

use crate::config_file::Opener;
use crate::error::suggest;
use crate::machine::Machine;
use crate::written::{self, Config, Interval};

const SHORTEST_LIKELY_AGE: Duration = Duration::from_secs(3600);
const MAX_WARNINGS_PER_TEST: usize = 20;

static RSYSLOG_PROPERTY: LazyLock<Regex> = LazyLock::new(|| regex(r"%\$?[A-Za-z][A-Za-z-]{2,}(:[^% ]*)?%"));
static TIME_FIELD: LazyLock<Regex> = LazyLock::new(|| regex(r"\{(date|year|month|day|hour|minute|time|received)[:}]"));
static IN_BRACES: LazyLock<Regex> = LazyLock::new(|| regex(r"\$?\{[a-z][^{}]{0,80}\}"));
static ESCAPED_CONTROL: LazyLock<Regex> = LazyLock::new(|| regex("#0[0-3][0-7]"));

type Stat<'a> = &'a dyn Fn(&Path) -> Option<std::fs::Metadata>;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

pub(super) fn all(machine: &dyn Machine, opener: &Opener, config: &Config, plan: &Plan) -> IndexSet<String> {
    let slow = machine.slow_mount_points();
    let stat = |path: &Path| {
        let is_quick = !path.ends_with("..") && slow.iter().all(|point| point != path);
        is_quick.then(|| opener.metadata(path, OFlag::O_NOFOLLOW).ok()).flatten()
    };
    let mut warnings = IndexSet::new();
    if plan.inputs.iter().all(|input| input.source == Source::Internal) {
        warnings.insert("the config has no inputs, so only the daemon's own messages are logged".to_owned());
    }
    if plan.outputs.is_empty() {
        warnings.insert("the config has no outputs, so every message is discarded".to_owned());
    }
    for input in &plan.inputs {
        warnings.extend(of_source(&input.source, &stat).map(|text| format!("input {:?}: {text}", input.name)));
    }
    warnings.extend(super::journal::warnings(plan));
    let rotates_on_signal = [config.signals.usr1, config.signals.usr2].contains(&Some(SignalAction::Rotate));
    let mut first_writers = HashMap::new();
    for output in &plan.outputs {
        let mut found = config.outputs.get(&output.name).map(of_spelling).unwrap_or_default();
        if let Destination::File(file) = &output.to {
            found.extend(of_rotation(file, rotates_on_signal).into_iter().chain(of_path(file, &stat)));
            let (name, first) = *first_writers.entry(file.path.to_string()).or_insert((&output.name, file));
            if first.ownership != file.ownership {
                let text = "gives the same file another owner, group or mode; whichever creates it decides";
                found.push(format!("output {name:?} {text}"));
            }
        }
        found.extend(of_store(&output.to, &stat));
        warnings.extend(found.iter().map(|text| format!("output {:?}: {text}", output.name)));
    }
    // Each tenant with a range has such a test, and listing all the names for each would be quadratic.
    let is_sound =
        |test: &Condition| matches!(test, Condition::Equals(Field::Tenant, name) if config.tenants.contains_key(name));
    warnings.extend(plan.tests().filter(|test| !is_sound(test)).flat_map(|test| of_test(test, config, plan)));
    let is_inverted = |field: &Field| matches!(field, Field::Named(path) if path.to_string() == "cef.severity");
    if plan.filters().any(|filter| matches!(&filter.then, Action::SeverityFrom(field) if is_inverted(field))) {
        warnings.insert("SeverityFrom takes 0 as the most urgent, but CEF means the opposite; use AtLeast".to_owned());
    }
    warnings.extend(plain_texts(config).filter_map(|(what, text)| of_braces(&what, &text)));
    warnings
}

fn of_source(source: &Source, stat: Stat) -> Option<String> {
    let port = match source {
        Source::Udp { listen, .. } => listen.port(),
        Source::Tcp(tcp) | Source::Relp(tcp) => tcp.listen.port(),
        Source::Tail(tail) if obstacle(Path::new(&tail.path), stat) == Some(Path::new(&tail.path)) => {
            let inside = Path::new(&tail.path).join("*");
            return Some(format!("{} is a directory; for the files in it, write {inside:?}", tail.path));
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
    let mut found: Vec<String> = properties
        .map(|name| format!("{} is written as it stands; in RON a field is in braces, as in {{host}}", name.as_str()))
        .collect();
    if path.starts_with("-/") || path.starts_with('~') {
        found.push(format!("{path:?} starts at the current directory, as `-` and `~` mean nothing; start it with `/`"));
    }
    found
}

fn of_rotation(file: &FileTarget, rotates_on_signal: bool) -> Vec<String> {
    let Some(rotate) = file.rotate else { return Vec::new() };
    let mut found = Vec::new();
    if let Some(age) = rotate.max_age.filter(|age| *age < SHORTEST_LIKELY_AGE) {
        let (age, number) = (Interval(age), age.as_secs());
        found.push(format!("`max_age` removes rotated files after only {age}; for days, write \"{number}d\""));
    }
    let is_dated = TIME_FIELD.is_match(&file.path.to_string().replace("{{", ""));
    if !is_dated && rotate.size.is_none() && rotate.every.is_none() && !rotates_on_signal {
        let text = "`rotate` has neither `size` nor `every`, so only `ringlogctl rotate` rotates the file";
        found.push(format!("{text}; add `size: \"100MiB\"` or `every: Day`"));
    }
    if is_dated {
        if rotate.every.is_none() && (rotate.compress || rotate.max_age.is_some()) {
            let text = "only rotated files are compressed or removed, and the file of a past date is never rotated";
            found.push(format!("{text}; add `every: Day`, or take the date out of the path"));
        }
        if rotate.max_age.is_none() && (rotate.keep.is_some_and(|keep| keep > 0) || rotate.max_total.is_some()) {
            let text = "`keep` and `max_total` count each date's files apart, so old dates are never removed";
            found.push(format!("{text}; use `max_age`, or take the date out of the path"));
        }
    }
    found
}

fn of_path(file: &FileTarget, stat: Stat) -> Option<String> {
    let inside = file.path.base_dir().join("{}");
    let path = file.path.fixed().unwrap_or(&inside);
    let obstacle = obstacle(path, stat)?;
    let kind = if obstacle == path { "a directory" } else { "not a directory" };
    Some(format!("{} cannot be written, since {} is {kind}", file.path, obstacle.display()))
}

/// `path` itself if it is a directory, or else an ancestor that is not one. A reload must not hang, so this gives up at
/// a slow mount, and at a symlink, which may lead to one.
fn obstacle<'a>(path: &'a Path, stat: Stat) -> Option<&'a Path> {
    for step in Vec::from_iter(path.ancestors()).into_iter().rev() {
        let found = stat(step).filter(|found| !found.is_symlink())?;
        if found.is_dir() == (step == path) {
            return Some(step);
        }
    }
    None
}

/// A text that its field never has.
fn of_test(test: &Condition, config: &Config, plan: &Plan) -> Vec<String> {
    use Condition::*;
    if let Equals(field, text) | Prefix(field, text) | Suffix(field, text) | Contains(field, text) = test
        && matches!(field, Field::SpacedMsg | Field::Raw)
        && plan.inputs.iter().all(|input| input.parse.escape.is_none())
        && let Some(found) = ESCAPED_CONTROL.find(text)
    {
        let fact = "filters see a control character itself, not the escape that is written for it";
        return vec![format!("a filter looks for {:?}, but {fact}; a tab is \"\\t\"", found.as_str())];
    }
    let never =
        |field, what: String, advice| format!("a filter compares {field:?} with {what}, which it never is; {advice}");
    match (test, Values::of_tested(test, config, plan)) {
        (
            Between(field, ..) | Less(field, _) | AtMost(field, _) | Greater(field, _) | AtLeast(field, _),
            Some(values @ (Values::Names(_) | Values::Addresses)),
        ) => {
            vec![never(field, "a number".to_owned(), values.advice(field, ""))]
        }
        (InRange(field, _), Some(values @ (Values::Names(_) | Values::Numbers(_)))) => {
            vec![never(field, "an address".to_owned(), values.advice(field, ""))]
        }
        (Prefix(field, part) | Suffix(field, part) | Contains(field, part), Some(values)) if !values.may_hold(part) => {
            let advice = values.advice(field, part);
            vec![format!("a filter looks for {part:?} in {field:?}, which never holds it; {advice}")]
        }
        (_, Some(values)) if let Some((field, texts)) = test.wanted_values() => {
            let impossible = texts.iter().filter(|text| !values.may_be(text)).take(MAX_WARNINGS_PER_TEST);
            impossible.map(|text| never(field, format!("{text:?}"), values.advice(field, text))).collect()
        }
        _ => Vec::new(),
    }
}

/// All that a field can be, apart from empty.
enum Values {
    Names(Vec<String>),
    /// From 0 up to this one.
    Numbers(u32),
    Addresses,
}

impl Values {
    fn of_tested(test: &Condition, config: &Config, plan: &Plan) -> Option<Self> {
        let priorities = |facility| Severity::all().map(move |severity| format!("{facility}.{severity}"));
        Some(match test.field()? {
            Field::Input => Values::Names(plan.inputs.iter().map(|input| input.name.clone()).collect()),
            Field::Tenant => Values::Names(config.tenants.keys().cloned().collect()),
            Field::Severity => Values::Names(Severity::all().map(|it| it.to_string()).collect()),
            Field::Facility => Values::Names(Facility::all().map(|it| it.to_string()).collect()),
            Field::PriText => Values::Names(Facility::all().flat_map(priorities).collect()),
            Field::Local | Field::Truncated | Field::Parsed | Field::FieldsTruncated => {
                Values::Names(vec!["true".to_owned(), "false".to_owned()])
            }
            Field::Uid | Field::Gid | Field::SenderPid => Values::Numbers(u32::MAX),
            Field::Pri => Values::Numbers(191),
            Field::FacilityCode => Values::Numbers(23),
            Field::SeverityCode => Values::Numbers(7),
            Field::Version => Values::Numbers(1),
            Field::Peer | Field::FromHostIp => Values::Addresses,
            _ => return None,
        })
    }

    /// Letter case is ignored, since the test may stand in an `IgnoreCase`.
    fn may_be(&self, text: &str) -> bool {
        text.is_empty()
            || match self {
                Values::Names(names) => names.iter().any(|name| name.eq_ignore_ascii_case(text)),
                Values::Numbers(most) => text.parse().is_ok_and(|it: u32| it <= *most && it.to_string() == text),
                Values::Addresses => text.parse().is_ok_and(|it: IpAddr| it.to_string().eq_ignore_ascii_case(text)),
            }
    }

    fn may_hold(&self, part: &str) -> bool {
        let part = part.to_ascii_lowercase();
        match self {
            Values::Names(names) => part.is_empty() || names.iter().any(|name| name.to_lowercase().contains(&part)),
            Values::Numbers(_) => part.bytes().all(|byte| byte.is_ascii_digit()),
            Values::Addresses => part.bytes().all(|byte| byte.is_ascii_hexdigit() || b".:".contains(&byte)),
        }
    }

    fn advice(&self, field: &Field, text: &str) -> String {
        match self {
            Values::Names(names) if names.is_empty() => "the config has no tenants".to_owned(),
            Values::Names(names) => suggest(text, names.iter().map(String::as_str)),
            Values::Numbers(u32::MAX) if *field == Field::Uid => "it is a number, which `id -u NAME` prints".to_owned(),
            Values::Numbers(u32::MAX) => "it is a number".to_owned(),
            Values::Numbers(most) => format!("it is a number from 0 to {most}"),
            Values::Addresses if text.parse::<ipnet::IpNet>().is_ok() => format!("write InRange({field:?}, {text:?})"),
            Values::Addresses if let Ok(address) = text.parse::<IpAddr>() => format!("write \"{address}\""),
            Values::Addresses => "it is an IP address with no port; FromHost has the looked-up name".to_owned(),
        }
    }
}

/// The texts that could be mistaken for templates, each with what it is.
fn plain_texts(config: &Config) -> impl Iterator<Item = (String, String)> {
    let mut texts = Vec::from_iter(config.hostname.clone().map(|name| ("`hostname`".to_owned(), name)));
    let mut filters = Vec::from_iter(&config.filters);
    let lossy = |path: &PathBuf| path.to_string_lossy().into_owned();
    for (name, input) in &config.inputs {
        let options = input.options();
        filters.extend(&options.filters);
        let glob = if let written::Input::Tail(tail) = input { Some(&tail.path) } else { None };
        let own = options.tag.iter().chain(&options.hostname).chain(glob);
        texts.extend(own.map(|text| (format!("input {name:?}"), text.clone())));
    }
    for (name, output) in &config.outputs {
        filters.extend(&output.filters);
        let own = match &output.to {
            written::Destination::Fifo(written::Fifo { path, .. })
            | written::Destination::Tty(written::Tty { path })
            | written::Destination::Unix(written::Unix { path })
            | written::Destination::UnixStream(written::UnixStream { path, .. }) => vec![lossy(path)],
            written::Destination::Program(program) => program.command.clone(),
            _ => Vec::new(),
        };
        texts.extend(own.into_iter().map(|text| (format!("output {name:?}"), text)));
    }
    for (name, tenant) in &config.tenants {
        texts.extend(tenant.file.iter().chain(&tenant.socket).map(|path| (format!("tenant {name:?}"), lossy(path))));
    }
    texts.into_iter().chain(filters.into_iter().filter_map(|filter| match &filter.then {
        Action::Set(_, text) | Action::Rewrite(_, _, text) => Some(("a filter".to_owned(), text.clone())),
        _ => None,
    }))
}

fn of_store(to: &Destination, stat: Stat) -> Vec<String> {
    let missing = to.needs().other_secrets.into_iter().filter(|path| stat(path).is_none());
    let mut found = Vec::from_iter(missing.map(|path| format!("cannot find {path:?}; its records wait for that")));
    if matches!(to, Destination::Elasticsearch(target) if target.index.to_string().contains("%Y")) {
        found.push("the `%Y` in its index is used as it stands; write {date}, or {year}.{month}.{day}".to_owned());
    }
    found
}

fn of_braces(what: &str, text: &str) -> Option<String> {
    // `${name}` is a group in a rewrite, and a variable in a script.
    let mut found = IN_BRACES.find_iter(text).map(|found| found.as_str()).filter(|found| !found.starts_with('$'));
    let field = found.find(|found| found.parse::<Template>().is_ok())?;
    let places = "only a format, a file's path, Put, SetFrom, and some keys of Kafka and of stores are templates";
    Some(format!("{what}: {field} in {text:?} is used as it stands; {places}"))
}
