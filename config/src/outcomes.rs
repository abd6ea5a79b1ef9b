//! What can be said of a condition from a record's priority alone.

use ringlog_syslog::{Condition, Selector};

/// The priorities with which a condition may hold, and those with which it may fail. `every` is all that a record can
/// have, and `known` gives the result of any other test that is certain.
pub(crate) fn outcomes(
    condition: &Condition,
    every: Selector,
    known: &dyn Fn(&Condition) -> Option<bool>,
) -> (Selector, Selector) {
    let (of_part, none) = (|part| outcomes(part, every, known), Selector::NONE);
    match condition {
        Condition::Select(select) => {
            (*select, Selector::from_fn(|priority| !select.matches(priority)).intersection(&every))
        }
        Condition::Not(inner) => {
            let (may_hold, may_fail) = of_part(inner);
            (may_fail, may_hold)
        }
        Condition::All(parts) => (parts.iter().map(of_part))
            .fold((every, none), |so_far, part| (so_far.0.intersection(&part.0), so_far.1.union(&part.1))),
        Condition::Any(parts) => (parts.iter().map(of_part))
            .fold((none, every), |so_far, part| (so_far.0.union(&part.0), so_far.1.intersection(&part.1))),
        test => match known(test) {
            Some(true) => (every, none),
            Some(false) => (none, every),
            None => (every, every),
        },
    }
}
