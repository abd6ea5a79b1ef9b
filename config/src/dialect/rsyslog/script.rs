//! An rsyslog config as it was read, with includes in their places and nothing of the legacy style left.

use std::cell::Cell;
use std::collections::HashMap;

use indexmap::IndexMap;
use ringlog_syslog::Selector;

use super::expression::Term;
use super::params::Params;
use super::templates::Definition;
use crate::dialect::PropertyFilter;
use crate::error::Origin;

pub(super) const DEFAULT_RULESET: &str = "RSYSLOG_DefaultRuleset";

pub(super) struct Script {
    pub globals: Params,
    /// The loaded ones, by name in lower case.
    pub modules: IndexMap<String, Params>,
    pub inputs: Vec<Params>,
    /// ringlogd's name for each input, and rsyslog's. They are known once the inputs are made.
    pub input_names: Vec<(String, String)>,
    pub templates: HashMap<String, Definition>,
    /// By name in lower case.
    pub rulesets: HashMap<String, Ruleset>,
    /// An expression that has been translated may put a control character into a variable.
    pub makes_controls: Cell<bool>,
    /// Where the first `call_indirect` is.
    pub indirect_call: Option<Origin>,
}

#[derive(Default)]
pub(super) struct Ruleset {
    pub statements: Vec<Statement>,
    /// It then works on a copy of each message, so its `stop` does not bind its caller.
    pub has_queue: bool,
}

pub(super) enum Statement {
    Action(Params),
    Stop,
    Call(String, Origin),
    CallIndirect(Term),
    Set(Variable, Term),
    Reset(Variable, Term),
    Unset(Variable),
    ForEach(Variable, Term, Vec<Statement>),
    /// The first branch whose condition holds is taken.
    Choice(Vec<Branch>),
    /// `$RuleSet`, after which statements belong to that one.
    SwitchRuleset(String),
}

/// Its name, without the `$`.
pub(super) type Variable = (String, Origin);

pub(super) enum Test {
    Selector(Selector),
    Property(PropertyFilter),
    Expression(Term),
    Else,
}

pub(super) struct Branch {
    pub test: Test,
    pub statements: Vec<Statement>,
    pub origin: Origin,
}

impl Script {
    pub fn ruleset(&self, name: &str) -> Option<&Ruleset> {
        self.rulesets.get(&name.to_ascii_lowercase())
    }

    pub fn ruleset_mut(&mut self, name: &str) -> &mut Ruleset {
        self.rulesets.entry(name.to_ascii_lowercase()).or_default()
    }
}
