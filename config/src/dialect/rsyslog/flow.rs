//! Follows each ruleset from top to bottom, and gives every action the test for the records that would reach it.
//!
//! Outputs run side by side in several processes, so none can wait to see whether an earlier rule stopped a record.
//! But a filter depends on the record alone, so each output can repeat the tests that stand before it.

use indexmap::IndexMap;
use ringlog_syslog::{Condition, Facility, Field, Priority, Selector, Severity};

use super::actions::{self, DISTANT_KEYS, FALLBACK};
use super::inputs::Binding;
use super::params::Params;
use super::script::{Branch, Script, Statement};
use crate::dialect::Translation;
use crate::dialect::guard::{Guard, MAX_WORK, all, any, not, one_of, size};
use crate::error::{Error, Origin, Result};

/// Of blocks and calls together.
const MAX_DEPTH: usize = 48;

pub(super) fn add_outputs(script: &Script, bindings: &[Binding], translation: &mut Translation) -> Result<()> {
    let mut by_ruleset: IndexMap<&str, Vec<String>> = IndexMap::new();
    for binding in bindings {
        by_ruleset.entry(&binding.ruleset).or_default().push(binding.input.clone());
    }
    let mut flow =
        Flow { script, bindings, translation, from: None, stops: Vec::new(), calls: Vec::new(), depth: 0, work: 0 };
    for (name, inputs) in &by_ruleset {
        (flow.from, flow.stops, flow.calls) =
            ((by_ruleset.len() > 1).then(|| inputs.clone()), Vec::new(), vec![name.to_string()]);
        script.ruleset(name).map_or(Ok(()), |ruleset| flow.follow(&ruleset.statements, &Guard::default(), ""))?;
    }
    Ok(())
}

struct Flow<'a> {
    script: &'a Script,
    bindings: &'a [Binding],
    translation: &'a mut Translation,
    from: Option<Vec<String>>,
    /// A record that meets one of these has been stopped by now.
    stops: Vec<Condition>,
    /// The rulesets being followed, outermost first.
    calls: Vec<String>,
    depth: usize,
    work: usize,
}

impl Flow<'_> {
    /// `rule` is the text of the nearest filter.
    fn follow(&mut self, mut statements: &[Statement], guard: &Guard, rule: &str) -> Result<()> {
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
                    let stops: usize = self.stops.iter().map(size).sum();
                    let work = stops * (1 + guard.term_count()) + size(&guard.condition()) + action.weight();
                    self.spend(work, &action.origin)?;
                    let added = self.add_output(action, &fallbacks, guard, rule);
                    self.translation.recover(added)?;
                }
                Statement::Stop(origin) => {
                    self.spend(size(&guard.condition()), origin)?;
                    self.stops.extend((!guard.select.is_empty()).then(|| guard.condition()));
                }
                Statement::Choice(branches) => self.choose(branches, guard.clone())?,
                Statement::Call(name, origin) => self.call(name, origin, guard, rule)?,
                Statement::SwitchRuleset(_) => {}
            }
        }
        Ok(())
    }

    fn choose(&mut self, branches: &[Branch], mut remaining: Guard) -> Result<()> {
        for Branch { condition, statements, origin } in branches {
            let condition = condition.as_ref().map_or(Ok(all([])), |test| self.with_input_names(test));
            let condition = condition.map_err(|error| origin.blame(error))?;
            self.spend(size(&condition) * (1 + remaining.term_count()) + size(&remaining.condition()), origin)?;
            self.descend(statements, &remaining.and(&condition), &origin.rule_text(), origin)?;
            remaining = remaining.and(&not(condition));
        }
        Ok(())
    }

    fn call(&mut self, name: &str, origin: &Origin, guard: &Guard, rule: &str) -> Result<()> {
        let missing = || origin.refuse(format!("there is no ruleset {name:?}"), "define it, or remove the call");
        let Some(ruleset) = self.script.ruleset(name) else { return self.translation.recover(Err(missing())) };
        let name = name.to_ascii_lowercase();
        if self.calls.contains(&name) {
            let fault = format!("the calls form a loop: {} → {name}", self.calls.join(" → "));
            return Err(origin.refuse(fault, "remove one"));
        }
        self.spend(1 + ruleset.statements.len(), origin)?;
        let stops_before = self.stops.len();
        self.calls.push(name);
        self.descend(&ruleset.statements, guard, rule, origin)?;
        self.calls.pop();
        if ruleset.has_queue {
            self.stops.truncate(stops_before);
        }
        Ok(())
    }

    fn descend(&mut self, statements: &[Statement], guard: &Guard, rule: &str, origin: &Origin) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(origin.refuse(format!("blocks and calls nest more than {MAX_DEPTH} deep"), "flatten them"));
        }
        self.follow(statements, guard, rule)?;
        self.depth -= 1;
        Ok(())
    }

    fn add_output(&mut self, action: &Params, fallbacks: &[&Params], guard: &Guard, rule: &str) -> Result<()> {
        let origin = &action.origin;
        if action.is_on(FALLBACK)? {
            actions::add_fallback(None, None, action)?;
        }
        let (mut output, params) = actions::build(action, self.script, self.translation)?;
        for fallback in fallbacks {
            let (next, _) = actions::build(fallback, self.script, self.translation)?;
            actions::add_fallback(output.as_mut(), next, fallback)?;
        }
        let Some(mut output) = output else { return Ok(()) };
        let reaching = guard.unless(&self.stops).output(output.to.clone());
        if reaching.select.is_empty() {
            self.translation.note(origin, "no message reaches this action");
            return Ok(());
        }
        if let Some(when) = &reaching.when {
            not(when.clone()).check().and(when.check()).map_err(|error| origin.blame(error))?;
        }
        (output.from, output.select, output.when) =
            (self.from.clone(), self.with_marks(reaching.select), reaching.when);
        let rule = format!("{} {rule}", self.calls.join(" "));
        let name = self.translation.add_output(output, params.text("name"), &rule, Some(origin))?;
        for ([section, key], param) in DISTANT_KEYS {
            let keys = ["outputs", &name, section, key];
            params.get(param).inspect(|param| self.translation.set_origin(&keys, &param.origin));
        }
        Ok(())
    }

    /// rsyslog logs a mark as `syslog.info`.
    fn with_marks(&self, select: Selector) -> Selector {
        let as_in_rsyslog = Priority { facility: Facility::SYSLOG, severity: Severity::INFO };
        let takes_marks = self.translation.config.mark_interval.is_some() && select.matches(as_in_rsyslog);
        select.union(&Selector::from_fn(|priority| takes_marks && priority.facility == Facility::MARK))
    }

    /// Puts the inputs' own names in the place of those that `$inputname` is compared with.
    fn with_input_names(&self, condition: &Condition) -> Result<Condition> {
        use Condition::*;
        let each =
            |parts: &[Condition]| parts.iter().map(|part| self.with_input_names(part)).collect::<Result<Vec<_>, _>>();
        let inputs = |is_wanted: &dyn Fn(&String) -> bool| {
            let wanted = self.bindings.iter().filter(|binding| is_wanted(&binding.rsyslog_name));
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
