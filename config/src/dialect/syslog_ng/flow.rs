//! Turns log paths into lists of filters.
//!
//! A message *matches* a path if it comes to its end. Where a `final` or a `fallback` needs to know that, the filters
//! drop a record that does not, which `Branches` notices. Elsewhere they only pass over the rest.

use ringlog_syslog::{Action, Condition, Filter, each_filter};

use super::{PART_COST, always, only_if};
use crate::dialect::Translation;
use crate::dialect::guard::{ALWAYS, all, size};
use crate::dialect::lists::{nested, single_action};
use crate::error::Result;

#[derive(Clone)]
pub(super) enum Step {
    /// Changes and emits.
    Run(Vec<Filter>),
    Test(Condition),
    /// The steps after it run once for each path that matches.
    Junction(Vec<Path>),
    If(Condition, Vec<Step>, Vec<Step>),
    /// Steps whose changes and failure concern no other.
    Aside(Vec<Step>),
}

#[derive(Clone, Default)]
pub(super) struct Path {
    pub steps: Vec<Step>,
    pub flags: Flags,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Flags {
    pub is_final: bool,
    pub is_fallback: bool,
    pub catches_all: bool,
    pub always_matches: bool,
}

/// A source, and what its messages pass through before they join those of others.
#[derive(Clone)]
pub(super) struct Head {
    pub source: usize,
    pub steps: Vec<Step>,
    pub flags: Flags,
}

impl Flags {
    pub fn or(self, other: Self) -> Self {
        let (is_final, is_fallback) = (self.is_final || other.is_final, self.is_fallback || other.is_fallback);
        Flags { is_final, is_fallback, ..other }
    }

    fn needs_result(self) -> bool {
        self.is_final || self.is_fallback
    }
}

impl Step {
    fn inner(&self) -> Vec<&Step> {
        match self {
            Step::Run(_) | Step::Test(_) => Vec::new(),
            Step::Junction(paths) => paths.iter().flat_map(|path| &path.steps).collect(),
            Step::If(_, then, otherwise) => then.iter().chain(otherwise).collect(),
            Step::Aside(steps) => steps.iter().collect(),
        }
    }

    pub fn total(steps: &[Step]) -> usize {
        steps.iter().map(Step::size).sum()
    }

    fn size(&self) -> usize {
        let own = match self {
            Step::Run(filters) => each_filter(filters).map(|it| 1 + it.when.as_ref().map_or(0, size)).sum(),
            Step::Test(condition) | Step::If(condition, ..) => size(condition),
            _ => 0,
        };
        PART_COST + own + self.inner().into_iter().map(Step::size).sum::<usize>()
    }

    /// Just one message comes out of it for each that goes in.
    fn is_straight(&self) -> bool {
        matches!(self, Step::Run(_) | Step::Aside(_))
            || matches!(self, Step::If(..)) && self.inner().into_iter().all(Step::is_straight)
    }

    /// It matters to it whether a message matches the steps that follow.
    fn needs_result(&self) -> bool {
        match self {
            Step::Junction(paths) if paths.iter().any(|path| path.flags.needs_result()) => true,
            Step::Aside(_) => false,
            _ => self.inner().into_iter().any(Step::needs_result),
        }
    }
}

/// The filters for the rest of a path.
#[derive(Clone, Default)]
struct Rest {
    filters: Vec<Filter>,
    may_drop: bool,
}

/// The filters for all the paths of one source.
pub(super) fn filters(paths: &[Path], translation: &mut Translation) -> Result<Vec<Filter>> {
    let mut filters = Flow(translation).junction(paths, Rest::default(), false)?.filters;
    Ok(match &mut filters[..] {
        [Filter { when: None, then: Action::Fork(inner) }] => std::mem::take(inner),
        _ => filters,
    })
}

struct Flow<'a>(&'a mut Translation);

impl Flow<'_> {
    /// With `reports`, the result drops just the records that do not match. Otherwise it drops none.
    fn sequence(&mut self, steps: &[Step], mut rest: Rest, reports: bool) -> Result<Rest> {
        let first_to_ask = steps.iter().position(Step::needs_result).unwrap_or(usize::MAX);
        for (index, step) in steps.iter().enumerate().rev() {
            let reports = reports || index > first_to_ask;
            match step {
                Step::Run(filters) => _ = rest.filters.splice(..0, filters.iter().cloned()),
                Step::Test(condition) => rest = self.test(condition, rest, reports)?,
                Step::Junction(paths) => rest = self.junction(paths, rest, reports)?,
                Step::If(condition, then, otherwise) if step.is_straight() && !rest.may_drop => {
                    let choice = self.choice(condition, [then, otherwise], Rest::default(), false)?;
                    rest.filters.splice(..0, choice.filters);
                }
                Step::If(condition, then, otherwise) => {
                    rest = self.choice(condition, [then, otherwise], rest, reports)?
                }
                Step::Aside(steps) => {
                    let filters = self.sequence(steps, Rest::default(), false)?.filters;
                    rest.filters.splice(..0, self.isolated(filters)?);
                }
            }
        }
        if rest.may_drop && !reports {
            rest = Rest { filters: vec![always(Action::Fork(nested(rest.filters, self.0)?))], may_drop: false };
        }
        Ok(rest)
    }

    fn test(&mut self, condition: &Condition, rest: Rest, reports: bool) -> Result<Rest> {
        if *condition == ALWAYS || rest.filters.is_empty() && !reports {
            return Ok(rest);
        }
        let (inner, filters) = if reports { leading_test(rest.filters) } else { (None, rest.filters) };
        let mut filters = nested(filters, self.0)?;
        let (inner, then) = if filters.len() == 1 && !reports {
            let Filter { when, then } = filters.remove(0);
            (when, then)
        } else {
            (inner, single_action(filters, self.0)?)
        };
        let filter = only_if(all([condition.clone()].into_iter().chain(inner)), then);
        let filter = if reports { always(Action::Branches(vec![filter])) } else { filter };
        Ok(Rest { filters: vec![filter], may_drop: reports || rest.may_drop })
    }

    /// Once its condition holds, a message counts as matching whatever becomes of it.
    fn choice(
        &mut self,
        condition: &Condition,
        [then, otherwise]: [&[Step]; 2],
        rest: Rest,
        reports: bool,
    ) -> Result<Rest> {
        let rest = self.shared(rest)?;
        let then = self.sequence(then, rest.clone(), false)?.filters;
        let Rest { filters, may_drop } = self.sequence(otherwise, rest, reports)?;
        let mut choices = vec![only_if(condition.clone(), single_action(then, self.0)?)];
        match <[Filter; 1]>::try_from(nested(filters, self.0)?) {
            Ok([Filter { when: None, then: Action::First(later) }]) => choices.extend(later),
            Ok(only) => choices.extend(only),
            Err(filters) => choices.extend((!filters.is_empty()).then(|| always(Action::Do(filters)))),
        }
        Ok(Rest { filters: if choices.len() == 1 { choices } else { vec![always(Action::First(choices))] }, may_drop })
    }

    fn junction(&mut self, paths: &[Path], rest: Rest, reports: bool) -> Result<Rest> {
        let rest = if paths.len() > 1 { self.shared(rest)? } else { rest };
        let has_fallback = paths.iter().any(|path| path.flags.is_fallback);
        let (mut usual, mut fallbacks) = (Vec::new(), Vec::new());
        for Path { steps, flags } in paths {
            let is_asked = reports || flags.is_final || has_fallback && !flags.is_fallback;
            let filters = self.sequence(steps, rest.clone(), is_asked && !flags.always_matches)?.filters;
            if !is_asked && !paths.iter().any(|path| path.flags.needs_result()) {
                usual.extend(if paths.len() > 1 { self.isolated(filters)? } else { filters });
                continue;
            }
            let (when, mut filters) = leading_test(filters);
            filters.extend(flags.is_final.then(|| always(Action::Stop)));
            let branch = match (when, &filters[..]) {
                (None, [Filter { when: Some(_), .. }]) if !is_asked => nested(filters, self.0)?.remove(0),
                (when, _) => Filter { when, then: single_action(filters, self.0)? },
            };
            if flags.is_fallback { &mut fallbacks } else { &mut usual }.push(branch);
        }
        let branches = |filters| always(Action::Branches(filters));
        let filter = if has_fallback {
            let first = single_action(vec![branches(usual), always(Action::Stop)], self.0)?;
            branches(vec![always(first), always(single_action(vec![branches(fallbacks)], self.0)?)])
        } else if reports || paths.iter().any(|path| path.flags.is_final) && !only_emits(&usual) {
            branches(usual)
        } else if paths.iter().any(|path| path.flags.is_final) {
            return Ok(Rest { filters: vec![always(Action::Fork(nested(usual, self.0)?))], may_drop: false });
        } else {
            return Ok(Rest { filters: usual, may_drop: false });
        };
        Ok(Rest { filters: vec![filter], may_drop: true })
    }

    /// So that what they change stays with them.
    fn isolated(&mut self, mut filters: Vec<Filter>) -> Result<Vec<Filter>> {
        if only_emits(&filters) {
            return Ok(filters);
        }
        let (when, filters) = match &mut filters[..] {
            [Filter { when, then: Action::Do(inner) }] => (when.take(), std::mem::take(inner)),
            _ => (None, filters),
        };
        Ok(vec![Filter { when, then: Action::Fork(nested(filters, self.0)?) }])
    }

    /// Puts it into a list, so that junctions in a row do not multiply it.
    fn shared(&mut self, rest: Rest) -> Result<Rest> {
        if each_filter(&rest.filters).count() <= 1 {
            return Ok(rest);
        }
        Ok(Rest { filters: vec![always(Action::Call(self.0.add_list("path", rest.filters)?))], ..rest })
    }
}

/// Takes apart filters that are a single test which reports its result.
fn leading_test(filters: Vec<Filter>) -> (Option<Condition>, Vec<Filter>) {
    match &filters[..] {
        [Filter { when: None, then: Action::Branches(only) }]
            if let [Filter { when, then }] = &only[..]
                && !each_filter(only).any(|filter| filter.then == Action::Stop) =>
        {
            (when.clone(), if let Action::Do(inner) = then { inner.clone() } else { vec![always(then.clone())] })
        }
        _ => (None, filters),
    }
}

/// They neither change a record nor drop it.
fn only_emits(filters: &[Filter]) -> bool {
    filters.iter().all(|filter| match &filter.then {
        Action::Emit(_) | Action::Stop | Action::Fork(_) => true,
        Action::Do(inner) | Action::First(inner) => only_emits(inner),
        _ => false,
    })
}
