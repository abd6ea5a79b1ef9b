//! Gives each source's filters their place in the config.

use std::collections::HashSet;

use indexmap::IndexMap;
use ringlog_syslog::{Action, Condition, Field, Filter, each_filter};

use super::flow::{self, Path};
use super::macros::{PIPE, SOURCE};
use super::templates::literal;
use super::{Compiler, always, fixed, only_if};
use crate::dialect::guard::{ALWAYS, Guard, one_of};
use crate::dialect::lists::plain_outputs;
use crate::error::Result;
use crate::written::Input;

/// The drivers that stand directly in one source.
pub(super) struct Source {
    pub name: String,
    pub inputs: Vec<String>,
    /// What comes before its paths.
    pub filters: Vec<Filter>,
    pub paths: Vec<Path>,
}

impl Compiler<'_> {
    pub fn lay_out(&mut self) -> Result<()> {
        let mut sources = std::mem::take(&mut self.sources);
        sources.retain(|source| !source.inputs.is_empty());
        for source in &mut sources {
            let name = literal(&source.name).parse()?;
            source.filters.extend(self.needs_source.then(|| always(Action::Put(fixed(SOURCE), name))));
            source.filters.extend(flow::filters(&source.paths, self.translation)?);
        }
        let config = &mut self.translation.config;
        for input in config.inputs.values_mut().filter(|_| self.needs_source) {
            if let Input::Fifo(fifo) = input {
                let path = literal(&fifo.path.to_string_lossy()).parse()?;
                fifo.options.filters.push(always(Action::Put(fixed(PIPE), path)));
            }
        }
        // An output that nothing emits to would take every record.
        let lists = sources.iter().map(|source| &source.filters).chain(config.rules.values());
        let emitted = lists.flat_map(|filters| each_filter(filters)).filter_map(|filter| match &filter.then {
            Action::Emit(output) => Some(output),
            _ => None,
        });
        let emitted: HashSet<_> = emitted.collect();
        config.outputs.retain(|name, _| emitted.contains(name));
        if let Some(plain) = plain_rules(&sources) {
            for (name, (when, inputs)) in plain {
                let (output, guard) = (&mut config.outputs[name], Guard::default().and(when));
                (output.from, output.select, output.when) = (Some(inputs), guard.select, guard.when());
            }
            return Ok(());
        }
        let mut calls = Vec::new();
        for Source { name, inputs, filters, .. } in sources {
            let list = self.translation.add_list(if name.is_empty() { "source" } else { &name }, filters)?;
            calls.push(only_if(one_of(Field::Input, inputs), Action::Call(list)));
        }
        self.translation.config.filters.push(always(Action::First(calls)));
        Ok(())
    }
}

/// The condition and the inputs of each output, if those say all.
fn plain_rules(sources: &[Source]) -> Option<IndexMap<&String, (&Condition, Vec<String>)>> {
    static UNCONDITIONAL: Condition = ALWAYS;
    let mut rules = IndexMap::new();
    for Source { inputs, filters, .. } in sources {
        for filter in filters {
            let when = filter.when.as_ref().unwrap_or(&UNCONDITIONAL);
            for output in plain_outputs(filter)? {
                let (known, from): &mut (_, Vec<_>) = rules.entry(output).or_insert((when, Vec::new()));
                (*known == when && !from.contains(&inputs[0])).then(|| from.extend_from_slice(inputs))?;
            }
        }
    }
    Some(rules)
}
