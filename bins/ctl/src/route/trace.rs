//! Watches one record go through the rule program, and describes each step.

use std::collections::HashMap;

use jiff::tz::TimeZone;
use ringlog_config::plan::{Destination, Output, Plan};
use ringlog_syslog::{Action, Field, Filter, Kind, Observer, Outcome, Place, Program, Record, Scope, Value};

use crate::text::safe;

const CHANGEABLE: [(&str, Field); 8] = [
    ("priority", Field::PriText),
    ("time", Field::Time),
    ("host", Field::Host),
    ("app", Field::App),
    ("pid", Field::Pid),
    ("msgid", Field::Msgid),
    ("sd", Field::StructuredData),
    ("msg", Field::Msg),
];

/// The name and text of each part and each field of a record.
type Snapshot = Vec<(String, String)>;

pub struct Trace<'a> {
    plan: &'a Plan,
    zone: &'a TimeZone,
    /// For each of the program's rules: where it stands, its label and itself.
    rules: Vec<(Place<'a>, String, &'a Filter)>,
    /// The output on whose behalf the latest list was called, if it was an output.
    caller: Option<usize>,
    pub input: Steps,
    /// In step with the plan's outputs.
    pub outputs: Vec<Steps>,
    /// The record's priority once the input's filters have kept it.
    pub accepted: Option<ringlog_syslog::Priority>,
}

/// What the filters of one input or output did.
#[derive(Clone, Default)]
pub struct Steps {
    /// A line for each filter that acted, with one under it for each change.
    pub lines: Vec<String>,
    /// How many of its own filters acted, and the line of the last filter to act.
    pub fired: usize,
    pub last: Option<String>,
    pub has_stopped: bool,
    /// Where and what the output writes.
    pub written: Vec<(String, String)>,
    record: Snapshot,
}

impl<'a> Trace<'a> {
    pub fn new(
        plan: &'a Plan,
        zone: &'a TimeZone,
        program: &Program,
        input: (Place<'a>, &'a [Filter]),
        record: &Record,
    ) -> Self {
        let of_outputs = plan.outputs.iter().map(|output| (Place::Output(&output.name), &output.rule.filters[..]));
        let mut known = HashMap::new();
        for (place, filters) in [input].into_iter().chain(plan.rules.all()).chain(of_outputs) {
            for (name, filter) in place.named(filters) {
                let label = match place {
                    Place::List(_) => name.clone(),
                    _ => format!("filter {}", &name[place.to_string().len() + 1..]),
                };
                known.insert(name, (place, label, filter));
            }
        }
        let rules = program.rule_names().iter().map(|name| known[name].clone()).collect();
        let (input, outputs) =
            (Steps { record: snapshot(record), ..Steps::default() }, vec![Steps::default(); plan.outputs.len()]);
        Trace { plan, zone, rules, caller: None, input, outputs, accepted: None }
    }
}

impl Observer for Trace<'_> {
    fn emit(&mut self, record: &Record, outputs: &[u16]) {
        for output in outputs.iter().map(|&output| usize::from(output)) {
            self.outputs[output].written.push(written(&self.plan.outputs[output], record, self.zone));
        }
    }

    fn acted(&mut self, rule: usize, outcome: Option<Outcome>, record: &Record) {
        let (place, label, filter) = &self.rules[rule];
        self.caller = match place {
            Place::List(_) => self.caller,
            _ => self.plan.outputs.iter().position(|output| Place::Output(&output.name) == *place),
        };
        let steps = match self.caller.map(|output| &mut self.outputs[output]) {
            Some(steps) if steps.record.is_empty() => {
                steps.record = self.input.record.clone();
                steps
            }
            Some(steps) => steps,
            None => &mut self.input,
        };
        let before = std::mem::replace(&mut steps.record, snapshot(record));
        if matches!(filter.then, Action::Rewrite(..) | Action::Redact(_) | Action::MaskCards) && before == steps.record
        {
            return;
        }
        let line = format!("{label}: {}", as_ron(filter));
        steps.fired += usize::from(!label.contains('.') && !steps.lines.contains(&line));
        steps.lines.push(line.clone());
        steps.lines.extend(
            changes(&before, &steps.record)
                .chain(outcome.and_then(|it| remark(it, &filter.then)))
                .map(|line| format!("  {line}")),
        );
        (steps.last, steps.has_stopped) = (Some(line), filter.then == Action::Stop);
    }

    fn accepted(&mut self, record: &Record) {
        self.accepted = Some(record.priority());
    }
}

fn written(output: &Output, record: &Record, zone: &TimeZone) -> (String, String) {
    let (mut target, mut line) = (Vec::new(), Vec::new());
    match &output.to {
        Destination::File(file) => file.path.render(record, zone, &mut target),
        other => target = other.to_string().into_bytes(),
    }
    output.formatter(zone).write(record, &mut line);
    (safe(target), safe(line))
}

/// The filters inside it get lines of their own.
fn as_ron(filter: &Filter) -> String {
    let mut filter = filter.clone();
    filter.then.filters_mut().into_iter().for_each(Vec::clear);
    let extensions = ron::extensions::Extensions::IMPLICIT_SOME | ron::extensions::Extensions::UNWRAP_VARIANT_NEWTYPES;
    let text = ron::Options::default().with_default_extension(extensions).to_string(&filter).unwrap_or_default();
    safe(text.strip_suffix("[]))").map_or(text.clone(), |start| format!("{start}[…]))")))
}

fn remark(outcome: Outcome, action: &Action) -> Option<String> {
    match outcome {
        Outcome::Dropped => None,
        Outcome::Failed => Some(format!(
            "failed: {}",
            match action {
                Action::Parse(_) | Action::ParseField { .. } => "the text is not in this format",
                Action::Lookup { .. } => "the table lacks this key",
                Action::CallNamed(_) => "there is no such list",
                Action::TimeFrom(_) | Action::ParseTime(..) => "the field is no time in this form",
                Action::SeverityFrom(_) => "the field is no severity",
                Action::Convert(..) => "the field has no value of this type",
                _ => "a value of another kind is in the way",
            }
        )),
        Outcome::Limited => Some("left something out for a limit".to_owned()),
    }
}

fn changes<'a>(before: &'a Snapshot, after: &'a Snapshot) -> impl Iterator<Item = String> {
    let gone = before.iter().filter(|(name, _)| after.iter().all(|(other, _)| other != name));
    let new = after.iter().filter(|part| !before.contains(part));
    gone.map(|(name, _)| format!("{name} is removed")).chain(new.map(|(name, text)| format!("{name} = {text}")))
}

fn snapshot(record: &Record) -> Snapshot {
    let part = |(name, field): (&str, Field)| (name.to_owned(), safe(record.value(&field, &mut Vec::new())));
    let mut all = CHANGEABLE.map(part).to_vec();
    for (scope, start) in Scope::ALL.into_iter().zip([".", ".$", ".$$"]) {
        record.fields().scope(scope).into_iter().for_each(|object| add_members(start, object, &mut all));
    }
    all
}

fn add_members(start: &str, object: Value, all: &mut Snapshot) {
    for (name, value) in object.members() {
        let (name, mut text) = (format!("{start}{}", safe(name)), Vec::new());
        if value.kind == Kind::Object && !value.bytes.is_empty() {
            add_members(&format!("{name}."), value, all);
        } else {
            value.write_json(&mut text);
            all.push((name, safe(text)));
        }
    }
}
