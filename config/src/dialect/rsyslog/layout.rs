//! Gives translated statements their plainest form: few lists, none too deep, and plain outputs where those will do.

use std::collections::VecDeque;

use ringlog_syslog::{Action, Condition, Facility, Field, Filter, Priority, Selector, Severity};

use super::script::DEFAULT_RULESET;
use crate::dialect::Translation;
use crate::dialect::guard::{ALWAYS, Guard, one_of};
use crate::dialect::lists::{plain_outputs, single_action};
use crate::error::Result;

/// A ruleset at which the records of some inputs start.
pub(super) struct Bound<'a> {
    pub ruleset: &'a str,
    pub inputs: Vec<String>,
    pub filters: Vec<Filter>,
}

/// Makes the top-level filters, unless each output can say for itself what it takes.
pub(super) fn bind(bound: Vec<Bound>, translation: &mut Translation) -> Result<()> {
    let is_only = bound.len() == 1;
    if bound.iter().flat_map(|bound| &bound.filters).all(|filter| plain_outputs(filter).is_some()) {
        for Bound { inputs, filters, .. } in &bound {
            filters.iter().for_each(|filter| make_plain(filter, (!is_only).then_some(inputs), translation));
        }
        // All that can be left are the lists of calls whose filters were dropped.
        translation.config.rules.clear();
        return Ok(());
    }
    let mut calls = Vec::new();
    for Bound { ruleset, inputs, filters } in bound {
        let name = if ruleset.eq_ignore_ascii_case(DEFAULT_RULESET) { "default" } else { ruleset };
        let when = (!is_only).then(|| one_of(Field::Input, inputs));
        calls.push(Filter { when, then: Action::Call(translation.add_list(name, filters)?) });
    }
    let config = &mut translation.config;
    // rsyslog logs a mark as `syslog.info`.
    let marks = Condition::Select(Selector::from_fn(|priority| priority.facility == Facility::MARK));
    let as_in_rsyslog = Filter { when: Some(marks), then: Action::Facility(Facility::SYSLOG) };
    config.filters.extend(config.mark_interval.map(|_| as_in_rsyslog));
    config.filters.extend(if is_only { calls } else { vec![Filter { when: None, then: Action::First(calls) }] });
    Ok(())
}

fn make_plain(filter: &Filter, from: Option<&Vec<String>>, translation: &mut Translation) {
    let config = &mut translation.config;
    let guard = Guard::default().and(filter.when.as_ref().unwrap_or(&ALWAYS));
    let as_in_rsyslog = Priority { facility: Facility::SYSLOG, severity: Severity::INFO };
    let takes_marks = config.mark_interval.is_some() && guard.select.matches(as_in_rsyslog);
    let marks = Selector::from_fn(|priority| takes_marks && priority.facility == Facility::MARK);
    for name in plain_outputs(filter).unwrap_or_default() {
        let output = &mut config.outputs[name];
        (output.from, output.select, output.when) = (from.cloned(), guard.select.union(&marks), guard.when());
    }
}

/// One branch of an `if`.
pub(super) struct Choice {
    /// What has to run before its condition is tested.
    pub before: Vec<Filter>,
    pub condition: Condition,
    pub filters: Vec<Filter>,
}

/// Runs the filters of the first branch whose condition holds.
pub(super) fn choice(choices: Vec<Choice>, translation: &mut Translation) -> Result<Vec<Filter>> {
    let mut later = VecDeque::new();
    for Choice { mut before, condition, filters } in choices.into_iter().rev() {
        later.push_front((condition, filters));
        if !before.is_empty() {
            before.extend(first_of(std::mem::take(&mut later).into(), translation)?);
            later.push_front((ALWAYS, before));
        }
    }
    first_of(later.into(), translation)
}

fn first_of(mut branches: Vec<(Condition, Vec<Filter>)>, translation: &mut Translation) -> Result<Vec<Filter>> {
    while branches.pop_if(|(_, filters)| filters.is_empty()).is_some() {}
    if let [(condition, filters)] = &mut branches[..]
        && *condition == ALWAYS
    {
        return Ok(std::mem::take(filters));
    }
    let mut choices = Vec::new();
    for (condition, filters) in branches {
        let then = single_action(filters, translation)?;
        choices.push(Filter { when: Some(condition).filter(|when| *when != ALWAYS), then });
    }
    Ok(if choices.len() > 1 { vec![Filter { when: None, then: Action::First(choices) }] } else { choices })
}
