//! The rule program as a whole: its named lists, its calls, and what can reach each output that an `Emit` names.

use std::collections::{BTreeMap, HashMap, HashSet};

use ringlog_plan::Plan;
use ringlog_syslog::{Action, Condition, Field, Filter, Place, Rules, Selector, each_filter};

use super::limits;
use crate::error::{At, Error, Result, suggest};
use crate::outcomes::outcomes;
use crate::written::Config;

/// Filters that were read from RON are checked already; those that another dialect built are not.
pub(super) fn check_filters(filters: &[Filter]) -> Result<()> {
    limits::FILTERS.check_length("filters", filters.len())?;
    check_each(filters).at(&["filters"])
}

fn check_each(filters: &[Filter]) -> Result<()> {
    for filter in each_filter(filters) {
        filter.when.iter().try_for_each(Condition::check)?;
        filter.then.check()?;
    }
    Ok(())
}

pub(super) fn lists(config: &Config) -> Result<Rules> {
    check_filters(&config.filters)?;
    limits::table(config.rules.keys()).at(&["rules"])?;
    config.rules.iter().try_for_each(|(name, filters)| check_each(filters).at(&["rules", name]))?;
    Ok(Rules { common: config.filters.clone(), lists: config.rules.clone().into_iter().collect() })
}

/// Refuses a name that leads nowhere or in a circle, and gives each output that an `Emit` names only what reaches that.
pub(super) fn link(plan: &mut Plan) -> Result<()> {
    let total: usize = plan.filter_lists().map(|(_, filters)| each_filter(filters).count()).sum();
    if total > limits::MAX_FILTERS_IN_ALL {
        let fault = format!("the config has {total} filters, past the limit of {}", limits::MAX_FILTERS_IN_ALL);
        return Err(Error::new(fault).hint("replace runs of like filters with a table").at(&["rules"]));
    }
    let outputs: HashSet<&str> = plan.outputs.iter().map(|output| output.name.as_str()).collect();
    let (mut emitted, mut summaries) = (HashSet::new(), HashMap::new());
    for (place, filters) in plan.filter_lists() {
        for filter in each_filter(filters) {
            if let Action::Emit(name) = &filter.then {
                if !outputs.contains(name.as_str()) {
                    let hint = suggest(name, plan.outputs.iter().map(|output| output.name.as_str()));
                    return Err(at(Error::new(format!("there is no output {name:?}")).hint(hint), place, name));
                }
                emitted.insert(name.clone());
            }
        }
        let may_emit = may_emit(&plan.rules.lists, place, filters, &mut Vec::new(), &mut summaries)?;
        if let (Place::Output(_), true) = (place, may_emit) {
            let error = Error::new("an output's filters cannot Emit or CallNamed, even in a list that they Call");
            return Err(at(error.hint("move that to an input's filters"), place, "filters"));
        }
    }
    if !emitted.is_empty() {
        narrow(plan, &emitted);
    }
    Ok(())
}

pub(super) fn at(error: Error, place: Place, last_key: &str) -> Error {
    match place {
        Place::Input(name) => error.at(&["inputs", name, last_key]),
        Place::Common => error.at(&["filters", last_key]),
        Place::List(name) => error.at(&["rules", name, last_key]),
        Place::Output(name) => error.at(&["outputs", name, last_key]),
    }
}

/// Follows each `Call`. `calls` are those that led here, and `known` has the answer for the lists that are done.
fn may_emit<'a>(
    lists: &'a BTreeMap<String, Vec<Filter>>,
    place: Place,
    filters: &'a [Filter],
    calls: &mut Vec<&'a str>,
    known: &mut HashMap<&'a str, bool>,
) -> Result<bool> {
    let mut emits = false;
    for filter in each_filter(filters) {
        emits |= matches!(filter.then, Action::Emit(_) | Action::CallNamed(_));
        let Action::Call(name) = &filter.then else { continue };
        let refuse = |fault: String, hint: String| Err(at(Error::new(fault).hint(hint), place, name));
        let Some(called) = lists.get(name) else {
            return refuse(format!("`rules` has no list {name:?}"), suggest(name, lists.keys().map(String::as_str)));
        };
        if calls.contains(&name.as_str()) {
            return refuse(format!("the calls form a loop: {} → {name}", calls.join(" → ")), "remove one".to_owned());
        } else if calls.len() >= limits::MAX_CALL_DEPTH {
            return refuse(
                format!("calls nest more than {} deep", limits::MAX_CALL_DEPTH),
                "join some lists".to_owned(),
            );
        } else if !known.contains_key(name.as_str()) {
            calls.push(name);
            let answer = may_emit(lists, Place::List(name), called, calls, known)?;
            known.insert(name, answer);
            calls.pop();
        }
        emits |= known[name.as_str()];
    }
    Ok(emits)
}

/// So no worker has a queue to an output that it never gives anything, and the check for loops knows what is safe.
fn narrow(plan: &mut Plan, emitted: &HashSet<String>) {
    let mut reached: HashMap<String, (Vec<String>, Selector)> = HashMap::new();
    for input in &plan.inputs {
        let mut walk =
            Walk { lists: &plan.rules.lists, input: &input.name, done: HashMap::new(), reached: HashMap::new() };
        walk.follow(&input.filters, every_priority(), false);
        for (output, select) in walk.reached {
            let (inputs, all) = reached.entry(output.to_owned()).or_insert((Vec::new(), Selector::NONE));
            inputs.push(input.name.clone());
            *all = all.union(&select);
        }
    }
    for output in plan.outputs.iter_mut().filter(|output| emitted.contains(&output.name)) {
        let (mut inputs, select) = reached.remove(&output.name).unwrap_or((Vec::new(), Selector::NONE));
        inputs.retain(|input| output.rule.takes_input(input));
        // The default would leave out marks, which an `Emit` is to be able to give it.
        let own = Some(output.rule.select).filter(|own| *own != Selector::ALL).unwrap_or_else(every_priority);
        output.rule.select = if inputs.is_empty() { Selector::NONE } else { select.intersection(&own) };
        if (1..plan.inputs.len()).contains(&inputs.len()) {
            output.rule.from = Some(inputs);
        }
        output.is_emitted = true;
    }
}

fn every_priority() -> Selector {
    Selector::from_fn(|_| true)
}

/// Follows the records of one input through the program. It may find too many ways, never too few.
struct Walk<'a> {
    lists: &'a BTreeMap<String, Vec<Filter>>,
    input: &'a str,
    /// The priorities that leave a list, by those that enter it.
    done: HashMap<(&'a str, Selector), Selector>,
    reached: HashMap<&'a str, Selector>,
}

impl<'a> Walk<'a> {
    /// Returns the priorities of the records that go on after `filters`.
    fn follow(&mut self, filters: &'a [Filter], mut going: Selector, is_choice: bool) -> Selector {
        let mut chosen = Selector::NONE;
        for Filter { when, then } in filters {
            let (may_hold, may_fail) = when.as_ref().map_or((going, Selector::NONE), |when| self.split(when));
            let entering = going.intersection(&may_hold);
            let leaving = if entering.is_empty() { entering } else { self.act(then, entering) };
            going = going.intersection(&may_fail);
            let next = if is_choice { &mut chosen } else { &mut going };
            *next = next.union(&leaving);
        }
        going.union(&chosen)
    }

    fn act(&mut self, action: &'a Action, entering: Selector) -> Selector {
        match action {
            Action::Keep | Action::Drop | Action::Stop => return Selector::NONE,
            Action::Facility(_) | Action::Severity(_) | Action::SeverityFrom(_) | Action::Reread(..) => {
                return every_priority();
            }
            Action::Do(filters) => return self.follow(filters, entering, false),
            Action::First(filters) => return self.follow(filters, entering, true),
            Action::Call(name) => return self.call(name, entering),
            Action::Fork(filters) => _ = self.follow(filters, entering, false),
            Action::Branches(filters) => filters.chunks(1).for_each(|one| _ = self.follow(one, entering, false)),
            Action::ForEach(_, _, filters) => {
                let leaving = self.follow(filters, entering, false);
                // A turn may change the priority for the next.
                if leaving.union(&entering) != entering {
                    self.follow(filters, every_priority(), false);
                    return every_priority();
                }
            }
            Action::CallNamed(_) => {
                let emits = self.lists.values().flat_map(|filters| each_filter(filters));
                for filter in emits.filter(|filter| matches!(filter.then, Action::Emit(_))) {
                    self.act(&filter.then, every_priority());
                }
                return every_priority();
            }
            Action::Emit(output) => {
                let reached = self.reached.entry(output).or_insert(Selector::NONE);
                *reached = reached.union(&entering);
            }
            _ => {}
        }
        entering
    }

    fn call(&mut self, name: &'a str, entering: Selector) -> Selector {
        // Each new set of priorities is one more pass over a list, so their number is bounded.
        let entering = if self.done.len() > 8 * self.lists.len() { every_priority() } else { entering };
        if let Some(&leaving) = self.done.get(&(name, entering)) {
            return leaving;
        }
        let leaving = self.follow(&self.lists[name], entering, false);
        self.done.insert((name, entering), leaving);
        leaving
    }

    /// The priorities with which a condition may hold, and those with which it may not.
    fn split(&self, condition: &Condition) -> (Selector, Selector) {
        outcomes(condition, every_priority(), &|test| match test.wanted_values()? {
            (Field::Input, names) => Some(names.iter().any(|name| name == self.input)),
            _ => None,
        })
    }
}
