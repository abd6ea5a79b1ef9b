//! The shapes of lists of filters that several dialects need.

use ringlog_syslog::{Action, Condition, Filter, MAX_BLOCK_DEPTH};

use super::Translation;
use crate::error::Result;

pub(super) fn always(then: Action) -> Filter {
    Filter { when: None, then }
}

/// Filters that do the same, and leave room for two more lists around them.
pub(super) fn nested(filters: Vec<Filter>, translation: &mut Translation) -> Result<Vec<Filter>> {
    if depth(&filters) < MAX_BLOCK_DEPTH {
        return Ok(filters);
    }
    Ok(vec![always(Action::Call(translation.add_list("block", filters)?))])
}

fn depth(filters: &[Filter]) -> usize {
    filters.iter().map(|filter| 1 + depth(filter.then.filters())).max().unwrap_or(0)
}

/// An action that does the same, and leaves room for one more list around it.
pub(super) fn single_action(filters: Vec<Filter>, translation: &mut Translation) -> Result<Action> {
    Ok(match <[Filter; 1]>::try_from(nested(filters, translation)?) {
        Ok([Filter { when: None, then }]) => then,
        Ok(only) => Action::Do(only.into()),
        Err(filters) => Action::Do(filters),
    })
}

/// The outputs of a filter that only tests a record and writes it.
pub(super) fn plain_outputs(filter: &Filter) -> Option<Vec<&String>> {
    let mut tests = filter.when.iter().flat_map(Condition::tests);
    match &filter.then {
        _ if tests.any(|test| matches!(test, Condition::Is(_))) => None,
        Action::Emit(output) => Some(vec![output]),
        Action::Do(filters) => filters
            .iter()
            .map(
                |inner| if let Filter { when: None, then: Action::Emit(output) } = inner { Some(output) } else { None },
            )
            .collect(),
        _ => None,
    }
}
