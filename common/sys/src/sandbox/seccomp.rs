//! Compiles lists of calls into a filter.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule};
use syscalls::Sysno;

use super::calls::{Ability, BASIC, Calls, SUPERVISOR, Test};

/// For each call, the alternatives that allow it. None at all allows it always.
type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// From now on this thread can make only the calls that every child needs, and those of `abilities`.
/// Any other raises SIGSYS.
pub fn allow_only(abilities: &[Ability]) -> io::Result<()> {
    let allowed = rules(abilities, &[]).map_err(io::Error::other)?;
    if abilities.contains(&Ability::Threads) {
        let clone3 = Rules::from([(Sysno::clone3.id().into(), Vec::new())]);
        apply(clone3, SeccompAction::Errno(libc::ENOSYS as u32), SeccompAction::Allow)?;
    }
    apply(allowed, SeccompAction::Allow, SeccompAction::Trap)
}

/// The supervisor's filter. A refused call fails with ENOSYS, since killing the supervisor would stop all logging.
pub fn confine_supervisor() -> io::Result<()> {
    let mut allowed = rules(&Ability::ALL, SUPERVISOR).map_err(io::Error::other)?;
    allowed.remove(&Sysno::clone3.id().into());
    apply(allowed, SeccompAction::Allow, SeccompAction::Errno(libc::ENOSYS as u32))
}

/// What that filter allows: each call's name, and after a space its conditions if it has any.
pub fn supervisor_calls() -> Vec<String> {
    let lists = Ability::ALL.iter().flat_map(|ability| ability.lists()).chain([&BASIC, &SUPERVISOR]);
    let calls = lists.flat_map(|list| list.iter()).flat_map(|(names, tests, _)| {
        let known = names.split(' ').filter(|name| name.parse::<Sysno>().is_ok());
        known.map(move |name| if tests.is_empty() { name.to_owned() } else { format!("{name} {tests:?}") })
    });
    Vec::from_iter(BTreeSet::from_iter(calls))
}

fn apply(rules: Rules, listed: SeccompAction, otherwise: SeccompAction) -> io::Result<()> {
    let compile =
        || BpfProgram::try_from(SeccompFilter::new(rules, otherwise, listed, std::env::consts::ARCH.try_into()?)?);
    seccompiler::apply_filter(&compile().map_err(io::Error::other)?).map_err(io::Error::other)
}

fn rules(abilities: &[Ability], more: &'static [Calls]) -> Result<Rules, BackendError> {
    let (mut rules, mut always) = (Rules::new(), Vec::new());
    let lists = abilities.iter().flat_map(|ability| ability.lists()).chain([&BASIC, &more]);
    for (names, tests, _) in lists.flat_map(|list| list.iter()) {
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
