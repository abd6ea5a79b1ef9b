//! Compiles lists of calls into a filter.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule};
use syscalls::Sysno;

use super::calls::{Ability, BASIC, Calls, DECLINED, SUPERVISOR, Test};

/// For each call, the alternatives that allow it. None at all allows it always.
type Rules = BTreeMap<i64, Vec<SeccompRule>>;
type List = &'static [Calls];

/// From now on this thread can make only the calls that every child needs, and those of `abilities`.
/// Any other raises SIGSYS, but for the few that a C library can do without.
pub fn allow_only(abilities: &[Ability]) -> io::Result<()> {
    // The kernel takes the stricter of two filters' answers, so the second must let the declined calls pass.
    apply([DECLINED], SeccompAction::Errno(libc::ENOSYS as u32), SeccompAction::Allow)?;
    apply(lists(abilities, DECLINED), SeccompAction::Allow, SeccompAction::Trap)
}

/// The supervisor's filter. A refused call fails with ENOSYS, since killing the supervisor would stop all logging.
pub fn confine_supervisor() -> io::Result<()> {
    apply(lists(&Ability::ALL, SUPERVISOR), SeccompAction::Allow, SeccompAction::Errno(libc::ENOSYS as u32))
}

/// What that filter allows: each call's name, and after a space its conditions if it has any.
pub fn supervisor_calls() -> Vec<String> {
    let calls = lists(&Ability::ALL, SUPERVISOR).flatten().flat_map(|(names, tests, _)| {
        let known = names.split(' ').filter(|name| name.parse::<Sysno>().is_ok());
        known.map(move |name| if tests.is_empty() { name.to_owned() } else { format!("{name} {tests:?}") })
    });
    Vec::from_iter(BTreeSet::from_iter(calls))
}

fn lists(abilities: &[Ability], more: List) -> impl Iterator<Item = List> {
    abilities.iter().flat_map(|ability| ability.lists()).copied().chain([BASIC, more])
}

fn apply(lists: impl IntoIterator<Item = List>, listed: SeccompAction, otherwise: SeccompAction) -> io::Result<()> {
    let rules = rules(lists).map_err(io::Error::other)?;
    let compile =
        || BpfProgram::try_from(SeccompFilter::new(rules, otherwise, listed, std::env::consts::ARCH.try_into()?)?);
    seccompiler::apply_filter(&compile().map_err(io::Error::other)?).map_err(io::Error::other)
}

fn rules(lists: impl IntoIterator<Item = List>) -> Result<Rules, BackendError> {
    let (mut rules, mut always) = (Rules::new(), Vec::new());
    for (names, tests, _) in lists.into_iter().flatten() {
        for number in names.split(' ').filter_map(|name| Some(i64::from(name.parse::<Sysno>().ok()?.id()))) {
            if tests.is_empty() {
                always.push((number, Vec::new()));
                continue;
            }
            let rule = SeccompRule::new(tests.iter().map(condition).collect::<Result<_, _>>()?)?;
            let alternatives = rules.entry(number).or_default();
            if !alternatives.contains(&rule) {
                alternatives.push(rule);
            }
        }
    }
    rules.extend(always);
    Ok(rules)
}

fn condition(test: &Test) -> Result<SeccompCondition, BackendError> {
    let word = |value: libc::c_int| u64::from(value as u32);
    match *test {
        Test::Is(index, value) => SeccompCondition::new(index, Dword, Eq, word(value)),
        Test::IsNot(index, value) => SeccompCondition::new(index, Dword, Ne, word(value)),
        Test::Bits(index, mask, value) => SeccompCondition::new(index, Dword, MaskedEq(word(mask)), word(value)),
        Test::IsNull(index) => SeccompCondition::new(index, Qword, Eq, 0),
        Test::IsOwnPid(index) => SeccompCondition::new(index, Dword, Eq, std::process::id().into()),
    }
}
