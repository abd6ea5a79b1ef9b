//! Outputs: their rules, formats and destinations, and how they connect to inputs and to each other.

use std::collections::HashSet;

use ringlog_plan::{
    DeadLetterFiles, Destination, INTERNAL_INPUT, Output, Plan, Rule, Target, Transport, WhenFull, is_default,
};
use ringlog_syslog::{Action, Condition, Filter};

use super::{Context, absolute, check_filters, file, limits, program, remote, socket_path, throttle};
use crate::error::{At, Error, Result, suggest};
use crate::written::{self, Interval, Mode, Size};

pub(super) fn check(context: &Context, name: &str, output: &written::Output) -> Result<Output> {
    let rule = rule(output)?;
    if output.verbatim && (output.format.is_some() || !matches!(output.to, written::Destination::Program(_))) {
        let error = Error::new("`verbatim` is for a Program that has no `format`");
        return Err(error.hint("elsewhere use `format: Raw`, which escapes control bytes").at(&["verbatim"]));
    }
    let compress_repeats =
        limits::TIMER.if_set("compress_repeats", output.compress_repeats)?.map(|Interval(time)| time);
    let throttle = output.throttle.as_ref().map(throttle::check).transpose().at(&["throttle"])?;
    let to = destination(context, name, &output.to).at(&["to"])?;
    let format = (!output.verbatim).then(|| output.format.clone().unwrap_or(to.profile().default_format));
    let dead_letters = dead_letters(context, name, &output.dead_letters, &to).at(&["dead_letters"])?;
    let (name, implied_filters) = (name.to_owned(), output.when.is_some().into());
    Ok(Output {
        name,
        rule,
        stopped_by: Vec::new(),
        is_emitted: false,
        implied_filters,
        format,
        throttle,
        compress_repeats,
        to,
        dead_letters,
    })
}

fn dead_letters(
    context: &Context,
    name: &str,
    written: &written::DeadLetters,
    to: &Destination,
) -> Result<Option<DeadLetterFiles>> {
    let (base, when_full) = match to {
        Destination::Program(program) => (program.dead_letters.clone(), WhenFull::Block),
        _ if to.profile().can_refuse => (context.dead_letters_of(name), WhenFull::Drop),
        _ if is_default(written) => return Ok(None),
        _ => return Err(Error::new("this destination refuses no records").hint("remove `dead_letters`")),
    };
    let Size(max_size) = limits::FILE_SIZE.or("max_size", written.max_size, Size(1 << 30))?;
    Ok(Some(DeadLetterFiles { base, max_size, when_full: written.when_full.unwrap_or(when_full) }))
}

fn rule(output: &written::Output) -> Result<Rule> {
    check_filters(&output.filters)?;
    let unwanted = output.when.clone().map(|wanted| match wanted {
        Condition::Not(unwanted) => *unwanted,
        wanted => Condition::Not(Box::new(wanted)),
    });
    unwanted.iter().try_for_each(Condition::check).at(&["when"])?;
    let gate = unwanted.map(|unwanted| Filter { when: Some(unwanted), then: Action::Drop });
    let filters = gate.into_iter().chain(output.filters.iter().cloned()).collect();
    Ok(Rule { from: output.from.clone(), select: output.select, filters })
}

macro_rules! define_check {
    ($($variant:ident($module:ident::$target:ident),)*) => {
        fn destination(context: &Context, name: &str, to: &written::Destination) -> Result<Destination> {
            use written::Destination::*;
            Ok(match to {
                File(written) => Destination::File(file::check(context, written)?),
                Udp(relay) => Destination::Udp(remote::relay(relay, Transport::Udp)?),
                Tcp(relay) => Destination::Tcp(remote::relay(relay, Transport::Tcp)?),
                Relp(relay) => Destination::Relp(remote::relay(relay, Transport::Relp)?),
                Unix(unix) => Destination::Unix { path: socket_path("path", &unix.path)? },
                UnixStream(to) => Destination::UnixStream { path: socket_path("path", &to.path)?, framing: to.framing },
                Fifo(fifo) => Destination::Fifo {
                    path: absolute("path", &fifo.path)?,
                    ownership: context.accounts.ownership(&fifo.owner, &fifo.group, fifo.mode.unwrap_or(Mode(0o640)))?,
                },
                Tty(tty) => Destination::Tty { path: absolute("path", &tty.path)? },
                Notify(written::Notify { users }) => {
                    users.iter().try_for_each(|users| limits::USERS.check_length("users", users.len()))?;
                    Destination::Notify { users: users.clone().filter(|users| !users.iter().any(|user| user == "*")) }
                }
                Program(written) => Destination::Program(program::check(context, name, written)?),
                $($variant(written) => Destination::$variant(Target::check::<remote::Checks>(written)?),)*
            })
        }
    };
}

ringlog_plan::with_destinations!(define_check);

/// Gives each output the rules of the earlier ones that can stop a record.
pub(super) fn apply_stops(outputs: &mut [Output]) -> Result<()> {
    let mut stopping: Vec<Rule> = Vec::new();
    for output in outputs {
        output.stopped_by = stopping.iter().filter(|earlier| share_an_input(earlier, &output.rule)).cloned().collect();
        if output.rule.filters.iter().any(|filter| filter.then == Action::Stop) {
            stopping.push(output.rule.clone());
        }
        if stopping.len() > limits::MAX_STOPPING_OUTPUTS {
            let error = Error::new(format!("more than {} outputs have a Stop filter", limits::MAX_STOPPING_OUTPUTS));
            return Err(error.hint("use one output with a field in its path").at(&["outputs", &output.name]));
        }
    }
    Ok(())
}

fn share_an_input(one: &Rule, other: &Rule) -> bool {
    one.from.as_ref().is_none_or(|names| names.iter().any(|name| other.takes_input(name)))
}

/// Refuses a `from` that names no input.
pub(super) fn check_sources(plan: &Plan) -> Result<()> {
    let names = || plan.inputs.iter().map(|input| input.name.as_str());
    let known: HashSet<&str> = names().collect();
    for output in &plan.outputs {
        let Some(from) = &output.rule.from else { continue };
        if from.is_empty() {
            let error = Error::new("`from` names no input").hint("leave `from` out to take every input");
            return Err(error.at(&["outputs", &output.name, "from"]));
        }
        if let Some(name) = from.iter().find(|name| !known.contains(name.as_str())) {
            let error = Error::new(format!("there is no input {name:?}")).hint(suggest(name, names()));
            return Err(error.at(&["outputs", &output.name, "from", name]));
        }
    }
    Ok(())
}

pub(super) fn warn_of_dead_ends(plan: &mut Plan) {
    for output in plan.outputs.iter().filter(|output| output.rule.select.is_empty()) {
        let why = if output.is_emitted { "no message reaches its action" } else { "its `select` matches no priority" };
        plan.warnings.push(format!("output {:?} gets nothing: {why}", output.name));
    }
    let sources: Option<Vec<&Vec<String>>> = plan.outputs.iter().map(|output| output.rule.from.as_ref()).collect();
    let Some(sources) = sources else { return };
    let taken: HashSet<&str> = sources.into_iter().flatten().map(String::as_str).chain([INTERNAL_INPUT]).collect();
    let untaken = plan.inputs.iter().map(|input| input.name.as_str()).filter(|name| !taken.contains(name));
    plan.warnings.extend(untaken.map(|name| format!("no output takes input {name:?}, so its messages go nowhere")));
}
