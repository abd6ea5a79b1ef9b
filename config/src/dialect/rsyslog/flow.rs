//! Turns each ruleset into a named list of filters, in which an action is an `Emit` to an output of its own.
//!
//! Spools are found by their output's name. So that those names never change, a ruleset with actions is translated
//! again for each call, and an action that no priority reaches takes no name.

use std::collections::HashMap;

use indexmap::IndexMap;
use ringlog_syslog::{Action, Condition, Field, Filter, Selector};

use super::actions::{self, DISTANT_KEYS, FALLBACK};
use super::inputs::Binding;
use super::layout;
use super::params::Params;
use super::script::{Branch, Script, Statement};
use crate::dialect::Translation;
use crate::dialect::guard::{MAX_WORK, all, any, not, one_of, outcomes, size, with_selectors};
use crate::error::{Error, Origin, Result};

/// Of blocks and calls together.
const MAX_DEPTH: usize = 48;

pub(super) fn add_rules(script: &Script, bindings: &[Binding], translation: &mut Translation) -> Result<()> {
    let mut by_ruleset: IndexMap<&str, Vec<String>> = IndexMap::new();
    for binding in bindings {
        by_ruleset.entry(&binding.ruleset).or_default().push(binding.input.clone());
    }
    let (calls, shared, reaching) = Default::default();
    let mut flow = Flow { script, bindings, translation, reaching, calls, shared, own_actions: 0, depth: 0, work: 0 };
    let mut bound = Vec::new();
    for (name, inputs) in by_ruleset {
        (flow.reaching, flow.calls) = (Selector::ALL, vec![name.to_owned()]);
        let statements = script.ruleset(name).map_or(&[][..], |ruleset| &ruleset.statements);
        bound.push(layout::Bound { ruleset: name, inputs, filters: flow.follow(statements, "")? });
    }
    layout::bind(bound, translation)
}

struct Flow<'a> {
    script: &'a Script,
    bindings: &'a [Binding],
    translation: &'a mut Translation,
    /// The priorities of the records that may have come this far.
    reaching: Selector,
    /// The rulesets being followed, outermost first.
    calls: Vec<String>,
    /// For each ruleset that serves all its calls with one list: that list, and the priorities that leave it.
    shared: HashMap<String, (String, Selector)>,
    /// How many actions have been met that are translated again for each call.
    own_actions: usize,
    depth: usize,
    work: usize,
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
                    self.spend(action.weight(), &action.origin)?;
                    let added = self.action(action, &fallbacks, rule).map(|added| filters.extend(added));
                    self.translation.recover(added)?;
                }
                Statement::Stop => {
                    self.reaching = Selector::NONE;
                    filters.push(always(Action::Stop));
                }
                Statement::Choice(branches) => filters.extend(self.choose(branches)?),
                Statement::Call(name, origin) => filters.extend(self.call(name, origin, rule)?.map(always)),
                Statement::SwitchRuleset(_) => {}
            }
        }
        Ok(filters)
    }

    fn choose(&mut self, branches: &[Branch]) -> Result<Vec<Filter>> {
        let (mut remaining, mut leaving, mut choices) = (self.reaching, Selector::NONE, Vec::new());
        for Branch { condition, statements, origin } in branches {
            let condition = condition.as_ref().map_or(Ok(all([])), |test| self.with_input_names(test));
            let condition = with_selectors(condition.map_err(|error| origin.blame(error))?);
            not(condition.clone()).check().and(condition.check()).map_err(|error| origin.blame(error))?;
            self.spend(size(&condition), origin)?;
            let (may_hold, may_fail) = outcomes(&condition);
            self.reaching = remaining.intersection(&may_hold);
            let filters = self.descend(statements, &origin.rule_text(), origin)?;
            (leaving, remaining) = (leaving.union(&self.reaching), remaining.intersection(&may_fail));
            choices.push((condition, filters));
        }
        self.reaching = leaving.union(&remaining);
        layout::choice(choices, self.translation)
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
        self.spend(1 + ruleset.statements.len(), origin)?;
        let own_actions = self.own_actions;
        self.calls.push(name.clone());
        let mut filters = self.descend(&ruleset.statements, rule, origin)?;
        self.calls.pop();
        if ruleset.has_queue {
            self.reaching = entering;
            filters = vec![always(Action::Fork(layout::nested(filters, self.translation)?))];
        }
        let list = self.translation.add_list(&name, filters).map_err(|error| origin.blame(error))?;
        if self.own_actions == own_actions {
            // Nothing is known of the priorities that did not enter.
            let others = Selector::from_fn(|priority| !entering.matches(priority));
            self.shared.insert(name, (list.clone(), self.reaching.union(&others)));
        }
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
            actions::add_fallback(None, None, action)?;
        }
        let (mut output, params) = actions::build(action, self.script, self.translation)?;
        for fallback in fallbacks {
            let (next, _) = actions::build(fallback, self.script, self.translation)?;
            actions::add_fallback(output.as_mut(), next, fallback)?;
        }
        let Some(output) = output else { return Ok(Vec::new()) };
        self.own_actions += 1;
        if self.reaching.is_empty() {
            self.translation.note(origin, "no message reaches this action");
            return Ok(Vec::new());
        }
        let rule = format!("{} {rule}", self.calls.join(" "));
        let name = self.translation.add_output(output, params.text("name"), &rule, Some(origin))?;
        for ([section, key], param) in DISTANT_KEYS {
            let keys = ["outputs", &name, section, key];
            params.get(param).inspect(|param| self.translation.set_origin(&keys, &param.origin));
        }
        Ok(vec![always(Action::Emit(name))])
    }

    /// Puts the inputs' own names in the place of those that `$inputname` is compared with.
    fn with_input_names(&mut self, condition: &Condition) -> Result<Condition> {
        use Condition::*;
        self.translation.config.names.lookup |= condition.field() == Some(&Field::FromHost);
        let bindings = self.bindings;
        let mut each =
            |parts: &[Condition]| parts.iter().map(|part| self.with_input_names(part)).collect::<Result<Vec<_>, _>>();
        let inputs = |is_wanted: &dyn Fn(&String) -> bool| {
            let wanted = bindings.iter().filter(|binding| is_wanted(&binding.rsyslog_name));
            let names: Vec<String> = wanted.map(|binding| binding.input.clone()).collect();
            if names.is_empty() { any([]) } else { one_of(Field::Input, names) }
        };
        Ok(match condition {
            All(parts) => all(each(parts)?),
            Any(parts) => any(each(parts)?),
            Not(inner) => not(self.with_input_names(inner)?),
            IgnoreCase(inner) => IgnoreCase(Box::new(self.with_input_names(inner)?)),
            Equals(Field::Input, wanted) => inputs(&|name| name == wanted),
            OneOf(Field::Input, choices) => inputs(&|name| choices.contains(name)),
            Prefix(Field::Input, start) => inputs(&|name| name.starts_with(start)),
            Contains(Field::Input, part) => inputs(&|name| name.contains(part)),
            Suffix(Field::Input, _) | Regex(Field::Input, _) | Between(Field::Input, ..) => {
                let hint = "use ==, startswith or contains";
                return Err(Error::new("this test of `inputname` is not supported").hint(hint));
            }
            other => other.clone(),
        })
    }

    fn spend(&mut self, work: usize, origin: &Origin) -> Result<()> {
        self.work += work;
        if self.work > MAX_WORK {
            let fault = format!("by this line, the rules unfold into more than {MAX_WORK} tests");
            return Err(origin.refuse(fault, "replace runs of like rules with one dynamic file"));
        }
        Ok(())
    }
}

fn always(then: Action) -> Filter {
    Filter { when: None, then }
}
