//! `route`: one message's way through a config, worked out by the daemon's own parser, filters and formats.

mod arrival;

use std::io::Write;

use anyhow::Result;
pub use arrival::Arrival;
use jiff::tz::TimeZone;
use ringlog_config::Dialect;
use ringlog_config::plan::{Destination, Output, Plan};
use ringlog_syslog::{
    Action, Condition, Envelope, Field, Filter, FilterChain, Message, Parser, Record, Route, Router, Verdict,
};

use super::text::{Table, safe};

const RSYSLOG_FIELDS: [(&str, Field); 3] =
    [("$syslogtag", Field::Tag), ("$programname", Field::Program), ("$msg", Field::SpacedMsg)];

pub fn run(arrival: &Arrival, out: &mut impl Write) -> Result<()> {
    let (plan, zone) = (crate::config::load_plan(arrival.config.as_deref(), arrival.dialect)?, TimeZone::system());
    let input = arrival.input(&plan)?;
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
    if !written.is_empty() {
        let fired = firing(written, parsed)?;
        writeln!(out, "\nInput filters: {} of {} fire", fired.len(), written.len())?;
        fired.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    let mut filters = FilterChain::new(written);
    let (Verdict::Keep, record) = filters.apply(parsed) else {
        return Ok(writeln!(out, "\nNo output gets the message.")?);
    };
    let (mut taking, mut others) = (String::new(), String::new());
    for output in &plan.outputs {
        match outcome(&plan, output, &record, &zone)? {
            Ok(details) => taking += &format!("  {} -> {details}\n", output.name),
            Err(reason) => others += &format!("  {}: {reason}\n", output.name),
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
    use Condition::*;
    let is_rsyslogs = |test: &Condition| match test {
        Equals(field, _)
        | Prefix(field, _)
        | Suffix(field, _)
        | Contains(field, _)
        | Regex(field, _)
        | OneOf(field, _) => RSYSLOG_FIELDS.iter().any(|(_, known)| known == field),
        _ => false,
    };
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

/// A line for each filter that acts. The filters run one at a time, each on what the last one left.
fn firing(filters: &[Filter], record: Record) -> Result<Vec<String>> {
    let mut chains: Vec<FilterChain> = filters.chunks(1).map(FilterChain::new).collect();
    let (mut lines, mut record) = (Vec::new(), record);
    for (number, (filter, chain)) in (1..).zip(filters.iter().zip(&mut chains)) {
        let probe = Filter { when: filter.when.clone(), then: Action::Drop };
        if FilterChain::new(&[probe]).apply(record).0 == Verdict::Keep {
            continue;
        }
        let (before, after) = (record, chain.apply(record).1);
        if matches!(filter.then, Action::Rewrite(..) | Action::Redact(_)) && same_text(&before, &after) {
            continue;
        }
        let written = ron::Options::default().with_default_extension(ron::extensions::Extensions::IMPLICIT_SOME);
        lines.push(safe(format!("filter {number}: {}", written.to_string(filter)?)));
        if matches!(filter.then, Action::Keep | Action::Drop | Action::Stop) {
            break;
        }
        record = after;
    }
    Ok(lines)
}

fn same_text(one: &Record, other: &Record) -> bool {
    [Record::raw, Record::host, Record::app, Record::pid, Record::msgid].iter().all(|part| part(one) == part(other))
}

/// Where and how the output writes the record, or else why it does not.
fn outcome(plan: &Plan, output: &Output, record: &Record, zone: &TimeZone) -> Result<Result<String, String>> {
    if !output.rule.takes_input(record.envelope().input) {
        return Ok(Err(format!("its `from` lacks {}", record.envelope().input)));
    }
    if !output.rule.select.matches(record.priority()) {
        return Ok(Err(format!("its `select` lacks {}", record.priority())));
    }
    let mut written = None;
    let mut router = Router::new(&[Route::to(output)]);
    router.route(router.of_input(record.envelope().input), record, |record, _| {
        let (mut target, mut line) = (Vec::new(), Vec::new());
        match &output.to {
            Destination::File(file) => file.path.render(record, zone, &mut target),
            other => target = other.to_string().into_bytes(),
        }
        output.formatter(zone).write(record, &mut line);
        written = Some((safe(target), safe(line)));
    });
    let fired = firing(&output.rule.filters, *record)?;
    let stopper = output.stopped_by.iter().find(|rule| rule.stops(&mut FilterChain::new(&rule.filters), record));
    match (written, stopper.and_then(|rule| plan.outputs.iter().find(|earlier| earlier.rule == *rule))) {
        (Some((target, line)), _) => {
            let details: String = fired.iter().chain([&line]).map(|detail| format!("\n    {detail}")).collect();
            Ok(Ok(target + &details))
        }
        (None, Some(earlier)) => Ok(Err(format!("a `Stop` in output {} comes first", earlier.name))),
        (None, None) => Ok(Err(format!("dropped by its {}", fired.last().map_or("filters", |line| line)))),
    }
}
