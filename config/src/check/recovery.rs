//! Finds further errors in a config, by checking it again without each part that was refused.

use std::collections::HashSet;

use ringlog_syslog::{Action, Condition, Filter, each_filter};

use crate::error::{Error, MAX_ERRORS};
use crate::written::{Config, Input, RsyslogTable, Table, UnixInput};

/// `first` and the errors that `check` finds behind it, one for each input, output, tenant or setting.
pub(crate) fn all_errors(first: Error, config: &Config, mut check: impl FnMut(&Config) -> Option<Error>) -> Vec<Error> {
    let (mut config, mut errors) = (config.clone(), vec![first]);
    while errors.len() <= MAX_ERRORS
        && errors.last().is_some_and(|last| remove(&mut config, last.keys()))
        && let Some(next) = check(&config)
    {
        errors.push(next);
    }
    errors
}

/// False if there is nothing to remove at this place.
fn remove(config: &mut Config, keys: &[String]) -> bool {
    macro_rules! reset {
        ($name:expr, $($key:ident)*) => {
            match $name {
                $(stringify!($key) => std::mem::take(&mut config.$key) != Config::default().$key,)*
                _ => false,
            }
        };
    }
    match keys.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["inputs", name, ..] if config.inputs.shift_remove(name).is_some() => {
            ignore_refused(config, |input| input == name);
            true
        }
        ["outputs", name, ..] if config.outputs.shift_remove(name).is_some() => {
            forget_targets(config, |target| target == name);
            true
        }
        ["rules", name, ..] => config.rules.get_mut(name).is_some_and(|list| !std::mem::take(list).is_empty()),
        ["tables", name, ..] => config.tables.get_mut(name).is_some_and(|it| std::mem::replace(it, stand_in()) != *it),
        ["tenants", name, ..] if config.tenants.shift_remove(name).is_some() => {
            forget_inputs(config, |input| input.strip_prefix("tenant-") == Some(name));
            true
        }
        [key, ..] => reset!(key, run_dir state_dir user hostname max_message_size watchdog drain_timeout
            mark_interval stats_interval utmp names metrics senders spool model defaults pools filters),
        [] => false,
    }
}

/// Keeps the absence of inputs, outputs, lists and tables that were refused from causing errors of its own.
/// The config will never run.
pub(crate) fn ignore_refused(config: &mut Config, was_refused: impl Fn(&str) -> bool) {
    forget_inputs(config, &was_refused);
    forget_targets(config, &was_refused);
    for name in named_tables(config).into_iter().filter(|name| was_refused(name)) {
        config.tables.entry(name).or_insert_with(stand_in);
    }
    // A tenant's file needs some socket.
    if !config.tenants.is_empty() {
        let socket = UnixInput { path: "/refused".into(), ..UnixInput::default() };
        config.inputs.entry("-".to_owned()).or_insert(Input::Unix(socket));
    }
}

fn stand_in() -> Table {
    Table::Rsyslog(RsyslogTable { path: "/refused".into(), read_once: false })
}

fn named_tables(Config { filters, rules, inputs, outputs, .. }: &Config) -> Vec<String> {
    let lists = inputs.values().map(|input| &input.options().filters).chain(outputs.values().map(|it| &it.filters));
    let of_filters =
        lists.chain(rules.values()).chain([filters]).flat_map(|it| each_filter(it)).flat_map(Filter::tables);
    of_filters.chain(outputs.values().flat_map(|it| &it.when).flat_map(Condition::tables)).map(str::to_owned).collect()
}

/// Takes inputs that have gone out of each `from`, and removes the outputs that took nothing else.
pub(crate) fn forget_inputs(config: &mut Config, has_gone: impl Fn(&str) -> bool) {
    let Config { inputs, outputs, .. } = config;
    let mut removed = Vec::new();
    outputs.retain(|name, output| {
        let Some(from) = output.from.as_mut().filter(|from| !from.is_empty()) else { return true };
        from.retain(|name| inputs.contains_key(name) || !has_gone(name));
        removed.extend(from.is_empty().then(|| name.clone()));
        !from.is_empty()
    });
    forget_targets(config, |name| removed.iter().any(|gone| gone == name));
}

/// Makes each `Emit` and `Call` do nothing, whose output or list has gone.
fn forget_targets(config: &mut Config, has_gone: impl Fn(&str) -> bool) {
    let (outputs, lists): (HashSet<_>, HashSet<_>) =
        (config.outputs.keys().cloned().collect(), config.rules.keys().cloned().collect());
    let mut pending = vec![&mut config.filters];
    pending.extend(config.inputs.values_mut().map(|input| &mut input.options_mut().filters));
    pending.extend(config.outputs.values_mut().map(|output| &mut output.filters));
    pending.extend(config.rules.values_mut());
    while let Some(filters) = pending.pop() {
        for Filter { then, .. } in filters {
            match then {
                Action::Emit(name) if !outputs.contains(name) && has_gone(name) => *then = Action::Do(Vec::new()),
                Action::Call(name) if !lists.contains(name) && has_gone(name) => *then = Action::Do(Vec::new()),
                _ => pending.extend(then.filters_mut()),
            }
        }
    }
}
