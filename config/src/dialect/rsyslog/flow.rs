//! Turns each ruleset into a named list of filters, in which an action is an `Emit` to an output of its own.
//!
//! Spools are found by their output's name. So that those names never change, a ruleset with actions is translated
//! again for each call, and an action that no priority reaches takes no name. With `call_indirect`, which any
//! record may take to any ruleset, each is translated once.

use std::collections::HashMap;

use indexmap::IndexMap;
use ringlog_syslog::{Action, Condition, Expression, Filter, Function, Selector};

use super::actions::{self, DISTANT_KEYS, FALLBACK};
use super::expression::Term;
use super::inputs::Binding;
use super::layout;
use super::modifiers;
use super::params::Params;
use super::script::{Branch, Script, Statement, Variable};
use super::values::Values;
use crate::dialect::Translation;
use crate::dialect::guard::{Work, expression_size, not, size};
use crate::dialect::lists::{always, nested};
use crate::error::{Origin, Result};
use crate::outcomes::outcomes;

/// Of blocks and calls together.
const MAX_DEPTH: usize = 48;
/// The start of the name of each list that `call_indirect` can run, and what stands for a dot in that name.
const INDIRECT: &str = "ruleset--";
const DOT: &str = "-dot-";

pub(super) fn add_rules(script: &Script, bindings: &[Binding], translation: &mut Translation) -> Result<()> {
    let mut by_ruleset: IndexMap<&str, Vec<String>> = IndexMap::new();
    for binding in bindings {
        by_ruleset.entry(&binding.ruleset).or_default().push(binding.input.clone());
    }
    let (calls, shared, reaching, throttled) = Default::default();
    let work = Work::new("replace runs of like rules with one dynamic file");
    let mut flow = Flow { script, translation, reaching, calls, shared, throttled, own_actions: 0, depth: 0, work };
    let mut bound = Vec::new();
    for (name, inputs) in by_ruleset {
        (flow.reaching, flow.calls) = (Selector::ALL, Vec::new());
        let statements = script.ruleset(name).map_or(&[][..], |ruleset| &ruleset.statements);
        let filters = if let Some(origin) = &script.indirect_call {
            Vec::from_iter(flow.call(name, origin, "")?.map(always))
        } else {
            flow.calls.push(name.to_owned());
            flow.follow(statements, "")?
        };
        bound.push(layout::Bound { ruleset: name, inputs, filters });
    }
    script.indirect_call.iter().try_for_each(|origin| flow.name_rulesets(origin))?;
    layout::bind(bound, translation)
}

struct Flow<'a> {
    script: &'a Script,
    translation: &'a mut Translation,
    /// The priorities of the records that may have come this far.
    reaching: Selector,
    /// The rulesets being followed, outermost first.
    calls: Vec<String>,
    /// For each ruleset that serves all its calls with one list: that list, and the priorities that leave it.
    shared: HashMap<String, (String, Selector)>,
    /// The outputs of the actions that count their messages, and so must be one for all calls.
    throttled: HashMap<*const Params, String>,
    /// How many actions have been met that are translated again for each call.
    own_actions: usize,
    depth: usize,
    work: Work,
}

impl Flow<'_> {
    /// `rule` is the text of the nearest filter.
    fn follow(&mut self, mut statements: &[Statement], rule: &str) -> Result<Vec<Filter>> {
        let mut filters = Vec::new();
        while let [statement, rest @ ..] = statements {
            statements = rest;
            match statement {
                Statement::Action(action) => {
                    let mut fallbacks = Vec::new();
                    while let [Statement::Action(next), rest @ ..] = statements
                        && next.is_on(FALLBACK)?
                    {
                        fallbacks.push(next);
                        statements = rest;
                    }
                    self.work.spend(action.weight(), &action.origin)?;
                    let added = self.action(action, &fallbacks, rule).map(|added| filters.extend(added));
                    self.translation.recover(added)?;
                }
                Statement::Stop => {
                    self.reaching = Selector::NONE;
                    filters.push(always(Action::Stop));
                }
                Statement::Choice(branches) => filters.extend(self.choose(branches)?),
                Statement::Call(name, origin) => filters.extend(self.call(name, origin, rule)?.map(always)),
                Statement::CallIndirect(name) => {
                    let has_dots = self.script.rulesets.keys().any(|name| name.contains('.'));
                    let call = |it: &mut Values| Ok(Action::CallNamed(list_name(it.value(name)?, has_dots)));
                    filters.extend(self.with_values(&name.origin, call)?);
                }
                Statement::Set((name, origin), value) | Statement::Reset((name, origin), value) => {
                    filters.extend(self.with_values(&value.origin, |it| {
                        let path = it.target(name, origin)?;
                        let replaces = matches!(statement, Statement::Reset(..)) && path.depth() > 0;
                        Ok(if replaces { Action::Assign } else { Action::Update }(path, it.value(value)?))
                    })?);
                }
                Statement::Unset((name, origin)) => {
                    filters.extend(self.with_values(origin, |it| it.removed(name, origin).map(Action::Remove))?);
                }
                Statement::ForEach(variable, members, body) => {
                    filters.extend(self.for_each(variable, members, body, rule)?);
                }
                Statement::SwitchRuleset(_) => {}
            }
        }
        Ok(filters)
    }

    /// A statement with an expression. `make` gives its action.
    fn with_values(
        &mut self,
        origin: &Origin,
        make: impl FnOnce(&mut Values) -> Result<Action>,
    ) -> Result<Vec<Filter>> {
        let mut values = Values::new(self.script, self.translation);
        let made = make(&mut values).map(|action| values.before.into_iter().chain([always(action)]).collect());
        let checked = made.and_then(|filters: Vec<Filter>| check(&filters, origin).map(|()| filters));
        let expressions = checked.iter().flatten().filter_map(|filter| filter.then.expression());
        self.work.spend(1 + expressions.map(expression_size).sum::<usize>(), origin)?;
        checked.or_else(|error| self.translation.recover(Err(error)).map(|()| Vec::new()))
    }

    fn for_each(
        &mut self,
        (name, origin): &Variable,
        members: &Term,
        body: &[Statement],
        rule: &str,
    ) -> Result<Vec<Filter>> {
        let entering = self.reaching;
        let body = self.descend(body, rule, origin)?;
        let body = nested(body, self.translation)?;
        self.reaching = entering;
        self.with_values(origin, |it| Ok(Action::ForEach(it.removed(name, origin)?, it.value(members)?, body)))
    }

    fn choose(&mut self, branches: &[Branch]) -> Result<Vec<Filter>> {
        let (mut remaining, mut leaving, mut choices) = (self.reaching, Selector::NONE, Vec::new());
        for Branch { test, statements, origin } in branches {
            let mut values = Values::new(self.script, self.translation);
            let (made, before) = (values.test(test), values.before);
            let made = made.and_then(|condition| {
                not(condition.clone()).check().and(condition.check()).map_err(|error| origin.blame(error))?;
                check(&before, origin).map(|()| condition)
            });
            // Its statements may have errors of their own.
            let unknown = Condition::Is(Expression::Number(0));
            let condition = made.or_else(|error| self.translation.recover(Err(error)).map(|()| unknown))?;
            self.work.spend(size(&condition), origin)?;
            let (may_hold, may_fail) = outcomes(&condition, Selector::ALL, &|_| None);
            self.reaching = remaining.intersection(&may_hold);
            let filters = self.descend(statements, &origin.rule_text(), origin)?;
            (leaving, remaining) = (leaving.union(&self.reaching), remaining.intersection(&may_fail));
            choices.push(layout::Choice { before, condition, filters });
        }
        self.reaching = leaving.union(&remaining);
        layout::choice(choices, self.translation)
    }

    /// Gives each ruleset a list by which `call_indirect` finds it. A sender may choose the name, so no other list
    /// has a name like these.
    fn name_rulesets(&mut self, origin: &Origin) -> Result<()> {
        let mut names = Vec::from_iter(self.script.rulesets.keys());
        names.sort();
        for name in names {
            let list = format!("{INDIRECT}{}", name.replace('.', DOT));
            if list.len() > 64 || !list.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
                let fault = format!("`call_indirect` cannot reach the ruleset {name:?}");
                return Err(origin.refuse(fault, "give that a name of up to 40 letters, digits, `_`, `-` and `.`"));
            }
            (self.reaching, self.calls) = (Selector::ALL, Vec::new());
            let call = self.call(name, origin, "")?;
            self.translation.config.rules.insert(list, Vec::from_iter(call.map(always)));
        }
        Ok(())
    }

    fn call(&mut self, name: &str, origin: &Origin, rule: &str) -> Result<Option<Action>> {
        let missing = || origin.refuse(format!("there is no ruleset {name:?}"), "define it, or remove the call");
        let Some(ruleset) = self.script.ruleset(name) else {
            return self.translation.recover(Err(missing())).map(|()| None);
        };
        let (name, entering) = (name.to_ascii_lowercase(), self.reaching);
        if self.calls.contains(&name) {
            let fault = format!("the calls form a loop: {} → {name}", self.calls.join(" → "));
            return Err(origin.refuse(fault, "remove one"));
        }
        if let Some((list, leaving)) = self.shared.get(&name) {
            self.reaching = entering.intersection(leaving);
            return Ok(Some(Action::Call(list.clone())));
        }
        self.work.spend(1 + ruleset.statements.len(), origin)?;
        let (own_actions, serves_all) = (self.own_actions, self.script.indirect_call.is_some());
        let served = if serves_all { Selector::ALL } else { entering };
        self.reaching = served;
        self.calls.push(name.clone());
        let mut filters = self.descend(&ruleset.statements, rule, origin)?;
        self.calls.pop();
        if ruleset.has_queue {
            self.reaching = served;
            filters = vec![always(Action::Fork(nested(filters, self.translation)?))];
        }
        let list = self.translation.add_list(&name, filters).map_err(|error| origin.blame(error))?;
        if serves_all || self.own_actions == own_actions {
            // Nothing is known of the priorities that did not enter.
            let others = Selector::from_fn(|priority| !served.matches(priority));
            self.shared.insert(name, (list.clone(), self.reaching.union(&others)));
        }
        self.reaching = self.reaching.intersection(&entering);
        Ok(Some(Action::Call(list)))
    }

    fn descend(&mut self, statements: &[Statement], rule: &str, origin: &Origin) -> Result<Vec<Filter>> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(origin.refuse(format!("blocks and calls nest more than {MAX_DEPTH} deep"), "flatten them"));
        }
        let filters = self.follow(statements, rule)?;
        self.depth -= 1;
        Ok(filters)
    }

    fn action(&mut self, action: &Params, fallbacks: &[&Params], rule: &str) -> Result<Vec<Filter>> {
        let origin = &action.origin;
        if action.is_on(FALLBACK)? {
            actions::add_fallback(None, None, action, self.translation);
            return Ok(Vec::new());
        }
        if let Some(filters) = modifiers::translate(action, self.script, self.translation)? {
            return Ok(filters);
        }
        let (mut output, params) = actions::build(action, self.script, self.translation)?;
        for fallback in fallbacks {
            let (next, _) = actions::build(fallback, self.script, self.translation)?;
            actions::add_fallback(output.as_mut(), next, fallback, self.translation);
        }
        let Some(output) = output else { return Ok(Vec::new()) };
        self.own_actions += 1;
        if self.reaching.is_empty() {
            self.translation.note(origin, "no message reaches this action");
            return Ok(Vec::new());
        }
        let (rule, is_throttled) = (format!("{} {rule}", self.calls.join(" ")), output.throttle.is_some());
        let name = match self.throttled.get(&std::ptr::from_ref(action)) {
            Some(name) => name.clone(),
            None => self.translation.add_output(output, params.text("name"), &rule, Some(origin))?,
        };
        self.throttled.extend(is_throttled.then(|| (std::ptr::from_ref(action), name.clone())));
        for ([section, key], param) in DISTANT_KEYS {
            let keys = ["outputs", &name, section, key];
            params.get(param).inspect(|param| self.translation.set_origin(&keys, &param.origin));
        }
        Ok(vec![always(Action::Emit(name))])
    }
}

fn list_name(mut ruleset: Expression, has_dots: bool) -> Expression {
    let text = |text: &str| Expression::Text(text.to_owned());
    if has_dots {
        ruleset = Expression::Apply(Function::Replace, vec![ruleset, text("."), text(DOT)]);
    }
    Expression::Apply(Function::Join, vec![text(INDIRECT), ruleset])
}

fn check(filters: &[Filter], origin: &Origin) -> Result<()> {
    let check = |filter: &Filter| filter.when.iter().try_for_each(Condition::check).and(filter.then.check());
    filters.iter().try_for_each(check).map_err(|error| origin.blame(error))
}
