//! The rule program, compiled: the filters of inputs, the shared lists, and the outputs with their own filters.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::context::Context;
use super::draft::Draft;
use super::effect::Effect;
use super::evaluate::Evaluator;
use super::index::{self, Choice, RouteIndex};
use super::matcher::Test;
use super::run::Verdict;
use super::screen::{Candidates, Screen};
use crate::fields::{FieldPath, Scope, TreeWriter};
use crate::filter_spec::{Action, Filter, Place, Rules};
use crate::route::Route;
use crate::table::Tables;

/// What a worker runs once for each record. Unless it has globals, the result depends only on the record, the
/// tables and a seed, so a replay agrees.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub reports_every_step: bool,
    pub(super) blocks: Vec<Block>,
    /// Each list's name and block.
    pub(super) lists: Vec<(String, usize)>,
    common: Option<usize>,
    pub(super) outputs: Vec<Output>,
    output_numbers: HashMap<String, u16>,
    pub(super) index: RouteIndex,
    pub(super) found: index::Scratch,
    /// For each filter that a config wrote.
    names: Vec<String>,
    pub(super) context: Context,
    /// The outputs that take the record as it stands, and have yet to be given it.
    pub(super) takers: Vec<u16>,
    #[expect(clippy::vec_box, reason = "one is taken out and put back for each record")]
    pub(super) drafts: Vec<Box<Draft>>,
    /// For each loop that may be open: its members, and room for one with its name.
    pub(super) loop_buffers: Vec<(Vec<u8>, TreeWriter)>,
    /// The fields with which each record starts.
    pub(super) globals: Vec<u8>,
    /// How many more calls, emits and turns the record may have outside loops and inside them. The two are apart, so
    /// that a sender's long array cannot keep its message from the rules that follow.
    pub(super) budgets: [usize; 2],
    pub(super) is_in_loop: bool,
    /// How deep it is in lists.
    pub(super) depth: usize,
    /// An output has been offered the record, so a `Stop` loses nothing.
    pub(super) is_claimed: bool,
}

/// Where the records of one input enter a program.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub(super) block: Option<usize>,
    pub(super) choice: Choice,
}

#[derive(Clone, Debug)]
pub(super) struct Output {
    pub route: Route,
    pub block: Option<usize>,
}

/// One list of filters.
#[derive(Clone, Debug, Default)]
pub(super) struct Block {
    pub steps: Vec<Step>,
    pub screen: Option<Screen>,
    pub order: Order,
}

/// Which steps of a block are taken, of those whose condition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Order {
    #[default]
    All,
    First,
    /// Each on a copy of the record.
    Branches,
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    /// An index into the program's names.
    pub rule: Option<u32>,
    /// This filter's bit in the screen's answer, or 0 if it is always tried.
    pub bit: Candidates,
    /// How many screened filters stand in a row from this one on.
    pub screened_in_a_row: usize,
    pub when: Option<Test>,
    pub then: Operation,
}

#[derive(Clone, Debug)]
pub(super) enum Operation {
    Decide(Verdict),
    Sample(u32),
    Change {
        effect: Box<Effect>,
        is_global: bool,
    },
    Run(usize),
    Call(usize),
    CallNamed(Box<Evaluator>),
    Fork(usize),
    ForEach(Arc<FieldPath>, Box<Evaluator>, usize),
    /// None for an output that this program lacks.
    Emit(Option<u16>),
}

impl Program {
    /// `routes` are in the config's order, which gives each output its number. `zone` is this machine's.
    pub fn new(rules: &Rules, routes: Vec<Route>, tables: Tables, zone: TimeZone) -> Self {
        let mut program = Self {
            blocks: vec![Block::default(); rules.lists.len()],
            lists: rules.lists.keys().cloned().zip(0..).collect(),
            output_numbers: routes.iter().map(|route| route.output.clone()).zip(0..).collect(),
            index: RouteIndex::new(&routes),
            context: Context::new(tables, zone),
            ..Self::default()
        };
        for (index, (name, filters)) in rules.lists.iter().enumerate() {
            program.blocks[index] = program.compile(&Place::List(name).to_string(), filters, 0, Order::All);
        }
        program.common = program.add_list(Place::Common, &rules.common, 0);
        for mut route in routes {
            let filters = std::mem::take(&mut route.filters);
            let block = program.add_list(Place::Output(&route.output), &filters, route.implied_filters);
            program.outputs.push(Output { route, block });
        }
        program
    }

    /// `filters` are the input's own, of which the first `implied` are not among those that the config lists.
    pub fn add_input(&mut self, name: &str, filters: &[Filter], implied: usize) -> Entry {
        let own = self.add_list(Place::Input(name), filters, implied);
        if let Some((own, common)) = own.zip(self.common) {
            let then = Operation::Run(common);
            self.blocks[own].steps.push(Step { rule: None, bit: 0, screened_in_a_row: 0, when: None, then });
        }
        Entry { block: own.or(self.common), choice: self.index.of_input(name) }
    }

    /// The name of each rule that an [`Observer`](super::Observer) is told of, as [`Place::named`] gives it.
    pub fn rule_names(&self) -> &[String] {
        &self.names
    }

    /// The outputs of an input and their selectors, if those decide all.
    pub fn plain_outputs(&self, entry: Entry) -> Option<&[index::Target]> {
        let is_plain = |(output, _): &index::Target| self.outputs[usize::from(*output)].block.is_none();
        self.index.fixed(entry.choice).filter(|targets| entry.block.is_none() && targets.iter().all(is_plain))
    }

    fn add_list(&mut self, place: Place<'_>, filters: &[Filter], implied: usize) -> Option<usize> {
        (!filters.is_empty()).then(|| self.add_block(&place.to_string(), filters, implied, Order::All))
    }

    fn add_block(&mut self, outer: &str, filters: &[Filter], implied: usize, order: Order) -> usize {
        let block = self.compile(outer, filters, implied, order);
        self.blocks.push(block);
        self.blocks.len() - 1
    }

    fn compile(&mut self, outer: &str, filters: &[Filter], implied: usize, order: Order) -> Block {
        let (screen, bits) = Screen::new(filters, order == Order::First).unzip();
        let bits = bits.unwrap_or_else(|| vec![0; filters.len()]);
        let step = |(index, filter): (usize, &Filter)| {
            let name = index.checked_sub(implied).map(|index| format!("{outer}.{}", index + 1));
            let then = self.operation(name.as_deref().unwrap_or_default(), &filter.then);
            let rule = name.is_some().then_some(self.names.len() as u32);
            self.names.extend(name);
            Step {
                rule,
                bit: bits[index],
                screened_in_a_row: bits[index..].iter().take_while(|bit| **bit != 0).count(),
                when: filter.when.as_ref().map(|condition| Test::new(condition, false, &self.context.tables)),
                then,
            }
        };
        Block { steps: filters.iter().enumerate().map(step).collect(), screen, order }
    }

    fn operation(&mut self, name: &str, action: &Action) -> Operation {
        let tables = self.context.tables.clone();
        let mut block = |filters, order| self.add_block(name, filters, 0, order);
        match action {
            Action::Keep => Operation::Decide(Verdict::Keep),
            Action::Drop => Operation::Decide(Verdict::Drop),
            Action::Stop => Operation::Decide(Verdict::Stop),
            Action::Sample(one_in) => Operation::Sample(*one_in),
            Action::Do(filters) => Operation::Run(block(filters, Order::All)),
            Action::First(filters) => Operation::Run(block(filters, Order::First)),
            Action::Branches(filters) => Operation::Run(block(filters, Order::Branches)),
            Action::Fork(filters) => Operation::Fork(block(filters, Order::All)),
            Action::ForEach(path, members, filters) => Operation::ForEach(
                Arc::new(path.clone()),
                Box::new(Evaluator::new(members, &tables)),
                block(filters, Order::All),
            ),
            Action::Call(list) => match self.lists.binary_search_by(|(known, _)| known.cmp(list)) {
                Ok(list) => Operation::Call(list),
                Err(_) => Operation::Run(self.add_block(name, &[], 0, Order::All)),
            },
            Action::CallNamed(list) => Operation::CallNamed(Box::new(Evaluator::new(list, &tables))),
            Action::Emit(output) => Operation::Emit(self.output_numbers.get(output).copied()),
            change => Operation::Change {
                effect: Box::new(Effect::new(change, &tables)),
                is_global: change.target().is_some_and(|path| path.scope() == Scope::Global),
            },
        }
    }
}
