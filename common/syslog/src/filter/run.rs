//! Takes one record through a program: its input's filters, and then each output in order.

use super::draft::Draft;
use super::program::{Block, Entry, Operation, Order, Program, Step};
use super::screen::Candidates;
use crate::fields::{FieldPath, Fields, Kind, Scope, TreeWriter, Value};
use crate::filter_spec::Outcome;
use crate::record::Record;

/// Of calls, turns of loops and emits together, for one record: once outside loops, and once inside them.
const BUDGET: usize = 16_384;
/// Of lists within lists, through calls too.
const MAX_DEPTH: usize = 128;

/// What a list of filters decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    Drop,
    Stop,
}

/// Is given the results of a program.
pub trait Observer {
    /// These outputs take the record, in this order. One may be named twice.
    fn emit(&mut self, record: &Record<'_>, outputs: &[u16]);

    /// A rule has had an outcome, and has left the record so. With [`Program::reports_every_step`], it is called for
    /// each rule whose condition holds, before the rules inside that.
    fn acted(&mut self, _rule: usize, _outcome: Option<Outcome>, _record: &Record<'_>) {}

    /// The input's filters are over, and have kept or emitted the record.
    fn accepted(&mut self, _record: &Record<'_>) {}
}

/// A record in a list of filters.
struct Run<'r, 'a> {
    /// As it was before the changes in `draft`.
    base: &'r Record<'a>,
    draft: &'r mut Draft,
    observer: &'r mut dyn Observer,
    /// A `Stop` then ends only the copy, and the record goes on.
    is_copy: bool,
}

impl Program {
    /// `seed` must be the same if the message is run again, and should differ between messages.
    #[inline(always)]
    pub fn run(&mut self, entry: Entry, record: &Record<'_>, seed: u64, observer: &mut impl Observer) {
        (self.context.seed, self.context.around.has_failed, self.budgets) = (seed, false, [BUDGET; 2]);
        let Some(block) = entry.block else {
            observer.accepted(record);
            return self.route(entry, record, observer);
        };
        let mut draft = self.drafts.pop().unwrap_or_default();
        let verdict = self.filter(block, record, &mut draft, observer);
        let record = draft.made.applied_to(record);
        if verdict == Verdict::Keep || self.is_claimed {
            observer.accepted(&record);
        }
        match verdict {
            Verdict::Keep => self.route(entry, &record, observer),
            Verdict::Drop | Verdict::Stop => self.hand_out(&record, observer),
        }
        self.drafts.push(draft);
    }

    /// Runs an input's filters, and leaves their changes in `draft`.
    pub(super) fn filter(
        &mut self,
        block: usize,
        base: &Record<'_>,
        draft: &mut Draft,
        observer: &mut dyn Observer,
    ) -> Verdict {
        draft.made.clear();
        (self.budgets, self.is_claimed) = ([BUDGET; 2], false);
        if !self.globals.is_empty() {
            draft.made.fields.clone_from(&self.globals);
            draft.made.has_fields = true;
        }
        self.run_block(block, &mut Run { base, draft, observer, is_copy: false }).unwrap_or(Verdict::Keep)
    }

    #[inline(always)]
    fn route(&mut self, entry: Entry, record: &Record<'_>, observer: &mut impl Observer) {
        let priority = record.priority();
        self.is_claimed = true;
        for at in 0..self.index.narrow(entry.choice, record, &mut self.found) {
            let &(output, ref select) = self.index.target(entry.choice, &self.found, at);
            if select.matches(priority) && self.offer(output, record, observer) == Verdict::Stop {
                break;
            }
        }
        self.hand_out(record, observer);
    }

    /// Runs an output's own filters.
    #[inline(always)]
    fn offer(&mut self, output: u16, record: &Record<'_>, observer: &mut dyn Observer) -> Verdict {
        if let Some(block) = self.outputs[usize::from(output)].block {
            // An output with only a `when` needs no copy.
            match &mut self.blocks[block].steps[..] {
                [Step { rule: None, when: Some(test), then: Operation::Decide(Verdict::Drop), .. }] => {
                    if test.holds(record, &mut self.context) {
                        return Verdict::Drop;
                    }
                }
                _ => return self.run_on_copy(|it, run| it.descend(block, run), record, Some(output), observer),
            }
        }
        self.takers.push(output);
        Verdict::Keep
    }

    /// Unless `steps` drop the record, `taker` gets what they have made of it.
    fn run_on_copy(
        &mut self,
        steps: impl FnOnce(&mut Self, &mut Run) -> Option<Verdict>,
        base: &Record<'_>,
        taker: Option<u16>,
        observer: &mut dyn Observer,
    ) -> Verdict {
        let mut draft = self.drafts.pop().unwrap_or_default();
        draft.made.clear();
        let verdict =
            steps(self, &mut Run { base, draft: &mut draft, observer, is_copy: true }).unwrap_or(Verdict::Keep);
        self.takers.extend(taker.filter(|_| verdict != Verdict::Drop));
        if !draft.made.is_empty() {
            self.hand_out(&draft.made.applied_to(base), observer);
        }
        self.drafts.push(draft);
        verdict
    }

    /// Outputs that take a record in one form share one copy of it, so this waits until that form is about to go.
    #[inline(always)]
    fn hand_out(&mut self, record: &Record<'_>, observer: &mut (impl Observer + ?Sized)) {
        if !self.takers.is_empty() {
            observer.emit(record, &self.takers);
            self.takers.clear();
        }
    }

    /// None if it reaches its end.
    fn run_block(&mut self, block: usize, run: &mut Run) -> Option<Verdict> {
        let (mut from, mut screened, order) = (0, None, self.blocks[block].order);
        let mut at_end = (order == Order::Branches).then_some(Verdict::Drop);
        while from < self.blocks[block].steps.len() {
            let record = run.draft.made.applied_to(run.base);
            let Block { steps, screen, .. } = &mut self.blocks[block];
            let at = loop {
                let Some(step) = steps.get_mut(from) else { return at_end };
                if let Some(screen) = screen.as_mut().filter(|_| step.bit != 0) {
                    screened.take_if(|(revision, _)| *revision != run.draft.revision);
                    let (_, in_text) =
                        *screened.get_or_insert_with(|| (run.draft.revision, screen.candidates(&record)));
                    let candidates: Candidates = in_text | screen.candidates_for(record.fields);
                    if candidates & step.bit == 0 {
                        // Usually the screen rules out every filter, and then the whole row is passed over.
                        from += if candidates == 0 { step.screened_in_a_row } else { 1 };
                        continue;
                    }
                }
                from += 1;
                if step.when.as_mut().is_none_or(|test| test.holds(&record, &mut self.context)) {
                    break from - 1;
                }
            };
            if order == Order::Branches {
                match self.take_branch(block, at, &record, run.observer) {
                    Verdict::Stop => return None,
                    Verdict::Keep => at_end = None,
                    Verdict::Drop => {}
                }
                continue;
            }
            let verdict = self.take_step(block, at, run);
            if verdict.is_some() || order == Order::First {
                return verdict;
            }
        }
        at_end
    }

    #[inline(never)]
    fn take_branch(&mut self, block: usize, at: usize, record: &Record<'_>, observer: &mut dyn Observer) -> Verdict {
        self.run_on_copy(|it, run| it.take_step(block, at, run), record, None, observer)
    }

    #[inline(always)]
    fn take_step(&mut self, block: usize, at: usize, run: &mut Run) -> Option<Verdict> {
        let (step, record) = (&mut self.blocks[block].steps[at], run.draft.made.applied_to(run.base));
        let rule = step.rule;
        if matches!(step.then, Operation::Call(_) | Operation::CallNamed(_) | Operation::Emit(_))
            && !(self.depth < MAX_DEPTH && spend(&mut self.budgets[usize::from(self.is_in_loop)]))
        {
            return self.conclude(rule, Some(Outcome::Limited), run);
        }
        let inner = match &mut step.then {
            Operation::Change { effect, is_global } => {
                let (is_global, made) = (*is_global, effect.apply(&record, &mut self.context, &mut run.draft.next));
                self.conclude(rule, made.err(), run);
                if is_global {
                    self.save_globals(run.draft.made.applied_to(run.base).fields);
                }
                return None;
            }
            &mut Operation::Decide(verdict) => {
                let is_lost = verdict == Verdict::Drop || verdict == Verdict::Stop && !self.is_claimed && !run.is_copy;
                self.conclude(rule, is_lost.then_some(Outcome::Dropped), run);
                return Some(verdict);
            }
            &mut Operation::Sample(one_in) => {
                let is_dropped = !self.context.random().is_multiple_of(one_in.into());
                self.conclude(rule, is_dropped.then_some(Outcome::Dropped), run);
                return is_dropped.then_some(Verdict::Drop);
            }
            &mut Operation::Emit(output) => {
                self.conclude(rule, None, run);
                return self.emit(output?, &run.draft.made.applied_to(run.base), run.observer);
            }
            &mut Operation::Fork(inner) => {
                self.conclude(rule, None, run);
                let record = run.draft.made.applied_to(run.base);
                self.run_on_copy(|it, run| it.descend(inner, run), &record, None, run.observer);
                return None;
            }
            Operation::ForEach(path, members, inner) => {
                let (path, inner, (members, _)) = (path.clone(), *inner, members.value(&record, &mut self.context));
                let (kind, (mut bytes, mut pair)) = (members.kind, self.loop_buffers.pop().unwrap_or_default());
                members.bytes.clone_into(&mut bytes);
                self.conclude(rule, None, run);
                let was_in_loop = std::mem::replace(&mut self.is_in_loop, true);
                let verdict = self.run_loop(rule, &path, Value { kind, bytes: &bytes }, &mut pair, inner, run);
                self.is_in_loop = was_in_loop;
                self.loop_buffers.push((bytes, pair));
                return verdict;
            }
            &mut Operation::Run(inner) => Some(inner),
            &mut Operation::Call(list) => Some(self.lists[list].1),
            Operation::CallNamed(name) => {
                let name = name.value(&record, &mut self.context).0.bytes;
                self.lists
                    .iter()
                    .find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(name))
                    .map(|(_, inner)| *inner)
            }
        };
        self.conclude(rule, inner.is_none().then_some(Outcome::Failed), run);
        self.descend(inner?, run)
    }

    fn descend(&mut self, block: usize, run: &mut Run) -> Option<Verdict> {
        self.depth += 1;
        let verdict = self.run_block(block, run);
        self.depth -= 1;
        verdict
    }

    /// Makes a step's changes, and tells the observer. It decides nothing.
    #[inline(always)]
    fn conclude(&mut self, rule: Option<u32>, outcome: Option<Outcome>, run: &mut Run) -> Option<Verdict> {
        if outcome == Some(Outcome::Limited) {
            run.draft.next.set_flag(&run.draft.made.applied_to(run.base), Fields::CUT, true);
        }
        if !run.draft.next.is_empty() {
            if !self.takers.is_empty() {
                self.hand_out(&run.draft.made.applied_to(run.base), run.observer);
            }
            run.draft.commit();
        }
        if outcome.is_some() || self.reports_every_step {
            run.observer.acted(rule? as usize, outcome, &run.draft.made.applied_to(run.base));
        }
        None
    }

    fn emit(&mut self, output: u16, record: &Record<'_>, observer: &mut dyn Observer) -> Option<Verdict> {
        let route = &self.outputs[usize::from(output)].route;
        if !route.select.matches(record.priority()) || !route.takes_input(record.envelope.input) {
            return None;
        }
        self.is_claimed = true;
        // What has been spent must not keep an output from calling the list that redacts for it.
        let spent = (std::mem::replace(&mut self.budgets, [BUDGET; 2]), std::mem::take(&mut self.depth));
        let verdict = self.offer(output, record, observer);
        (self.budgets, self.depth) = spent;
        Some(verdict).filter(|verdict| *verdict == Verdict::Stop)
    }

    /// A member of an object is given as `{"key": name, "value": value}`.
    fn run_loop(
        &mut self,
        rule: Option<u32>,
        path: &FieldPath,
        members: Value<'_>,
        pair: &mut TreeWriter,
        block: usize,
        run: &mut Run,
    ) -> Option<Verdict> {
        for (name, mut member) in members.members() {
            if members.kind == Kind::Object {
                pair.begin(Kind::Object);
                pair.push(b"key", Value::text(name));
                pair.push(b"value", member);
                member = pair.finish();
            }
            if !spend(&mut self.budgets[1]) {
                self.conclude(rule, Some(Outcome::Limited), run);
                break;
            }
            let made = run.draft.next.set(&run.draft.made.applied_to(run.base), path, member);
            self.conclude(rule.filter(|_| made.is_err()), made.err(), run);
            if made.is_ok()
                && let Some(verdict) = self.descend(block, run)
            {
                return Some(verdict);
            }
        }
        let fields = run.draft.made.applied_to(run.base).fields;
        run.draft.next.has_fields =
            members.members().next().is_some() && fields.remove(path, &mut run.draft.next.fields);
        self.conclude(None, None, run)
    }

    fn save_globals(&mut self, fields: Fields<'_>) {
        let globals = fields.scope(Scope::Global).unwrap_or(Value::EMPTY_OBJECT);
        Fields::default().with_scope(Scope::Global, &mut self.globals, |_, out| out.extend_from_slice(globals.bytes));
    }
}

fn spend(budget: &mut usize) -> bool {
    budget.checked_sub(1).map(|left| *budget = left).is_some()
}
