//! `route`: one message's way through a config, worked out by the daemon's own parser, filters and formats.

mod arrival;
mod trace;

use std::io::Write;

use anyhow::Result;
pub use arrival::Arrival;
use jiff::tz::TimeZone;
use ringlog_config::Dialect;
use ringlog_config::plan::Plan;
use ringlog_syslog::{Condition, Envelope, Field, FilterChain, Message, Parser, Place, Program, Record, Route, Rules};
use trace::Trace;

use super::text::{Table, safe};

const RSYSLOG_FIELDS: [(&str, Field); 3] =
    [("$syslogtag", Field::Tag), ("$programname", Field::Program), ("$msg", Field::SpacedMsg)];

pub fn run(arrival: &Arrival, out: &mut impl Write) -> Result<()> {
    let (plan, tables) = crate::config::load_plan_and_tables(arrival.config.as_deref(), arrival.dialect)?;
    let (input, zone) = (arrival.input(&plan)?, TimeZone::system());
    let envelope = arrival.envelope(&plan, input)?;
    writeln!(out, "Input {}: {}{}", input.name, input.source, origin(&envelope))?;
    let allowed = &input.admission.allow;
    if envelope.peer.is_some_and(|peer| !allowed.is_empty() && !allowed.iter().any(|range| range.contains(&peer))) {
        return Ok(writeln!(out, "\nIts `allow` refuses this address, so no output gets the message.")?);
    }
    let whole = arrival.bytes(input);
    let bytes = &whole[..whole.len().min(plan.settings.max_message_size)];
    let preloaded = plan.settings.names.preloaded.iter().find(|(address, _)| Some(*address) == envelope.peer);
    let mut parser = Parser::new(&input.parse, &plan.settings.hostname, zone.clone())?;
    let message = Message { bytes, truncated: bytes.len() < whole.len() };
    let parsed = parser.parse(&envelope, message, preloaded.map(|(_, name)| &**name));
    let (built_in, written) = input.filters.split_at(input.built_in_filters());
    let mut built_in = FilterChain::new(built_in);
    let parsed = built_in.apply(parsed).1;
    write!(out, "\n{}", fields(&parsed, sees_as_rsyslog(&plan)))?;
    // An input's filters are numbered on through those for every input, and an output's from its `when`.
    let rules = Rules { common: Vec::new(), ..plan.rules.clone() };
    let routes = plan.outputs.iter().map(|output| Route { implied_filters: 0, ..Route::to(output) }).collect();
    let mut program = Program::new(&rules, routes, tables, zone.clone());
    program.reports_every_step = true;
    let entry = program.add_input(&input.name, written, 0);
    let mut trace = Trace::new(&plan, &zone, &program, (Place::Input(&input.name), written), &parsed);
    program.run(entry, &parsed, envelope.received as u64, &mut trace);
    if !written.is_empty() {
        writeln!(out, "\nInput filters: {} of {} fire", trace.input.fired, written.len())?;
        trace.input.lines.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    if trace.accepted.is_none() {
        return Ok(writeln!(out, "\nNo output gets the message.")?);
    }
    let (mut taking, mut others) = (String::new(), String::new());
    for (index, (output, steps)) in plan.outputs.iter().zip(&trace.outputs).enumerate() {
        for (target, line) in &steps.written {
            let details: String = steps.lines.iter().chain([line]).map(|detail| format!("\n    {detail}")).collect();
            taking += &format!("  {} -> {target}{details}\n", output.name);
        }
        if steps.written.is_empty() {
            others += &format!("  {}: {}\n", output.name, why_not(&plan, index, &input.name, &trace));
        }
    }
    let first = if taking.is_empty() { "No output gets the message." } else { "Outputs that get it:" };
    let second = if others.is_empty() { "" } else { "\nOutputs that do not:\n" };
    Ok(write!(out, "\n{first}\n{taking}{second}{others}")?)
}

fn origin(envelope: &Envelope) -> String {
    let parts = [
        envelope.peer.map(|peer| format!(", from {peer}")),
        envelope.sender.map(|sender| format!(", from uid {} and gid {}", sender.uid, sender.gid)),
        envelope.proven.then(|| ", proven".to_owned()),
        (!envelope.tenant.is_empty()).then(|| format!(", of tenant {}", envelope.tenant)),
    ];
    parts.into_iter().flatten().collect()
}

fn sees_as_rsyslog(plan: &Plan) -> bool {
    let is_rsyslogs = |test: &Condition| RSYSLOG_FIELDS.iter().any(|(_, known)| test.field() == Some(known));
    plan.dialect == Dialect::Rsyslog || plan.tests().any(is_rsyslogs)
}

fn fields(record: &Record, with_rsyslogs: bool) -> Table {
    let mut table = Table::new(&["Parsed as", if record.is_rfc5424() { "RFC 5424" } else { "a classic message" }]);
    let (priority, time) = (record.priority(), record.time());
    let offset = time.offset_minutes();
    let offset = format!("{}{:02}:{:02}", if offset < 0 { '-' } else { '+' }, offset.abs() / 60, offset.abs() % 60);
    table.row(&[&"  priority", &format!("{priority} ({})", priority.code())]);
    table.row(&[&"  time", &format!("{}{offset}", time.civil())]);
    let texts = [
        ("host", record.host()),
        ("app", record.app()),
        ("pid", record.pid()),
        ("msgid", record.msgid()),
        ("sd", record.structured_data().as_bytes()),
        ("msg", record.msg()),
        ("truncated", if record.truncated() { b"at `max_message_size`" } else { b"" }),
    ];
    for (name, text) in texts.into_iter().filter(|(name, text)| !text.is_empty() || *name == "msg") {
        table.row(&[&format!("  {name}"), &safe(text)]);
    }
    // In quotes, since a space at the start counts.
    for (name, field) in RSYSLOG_FIELDS.iter().filter(|_| with_rsyslogs) {
        table.row(&[&format!("  {name}"), &format!("\"{}\"", safe(record.value(field, &mut Vec::new())))]);
    }
    table
}

/// Why the output with this index does not get the record.
fn why_not(plan: &Plan, index: usize, input: &str, trace: &Trace) -> String {
    let output = &plan.outputs[index];
    let stopper = plan.outputs.iter().zip(&trace.outputs).find(|(_, steps)| steps.has_stopped);
    match (&trace.outputs[index].last, trace.accepted, stopper) {
        (Some(line), ..) => format!("dropped by its {line}"),
        _ if output.is_emitted => "no action gives it the message".to_owned(),
        _ if !output.rule.takes_input(input) => format!("its `from` lacks {input}"),
        (_, Some(priority), _) if !output.rule.select.matches(priority) => format!("its `select` lacks {priority}"),
        (.., Some((earlier, _))) => format!("a `Stop` in output {} comes first", earlier.name),
        _ if trace.input.has_stopped => "a `Stop` in the input's filters comes first".to_owned(),
        _ => "its `when` does not hold".to_owned(),
    }
}
