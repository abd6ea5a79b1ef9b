//! syslog-ng's language.
//!
//! `lexer` reads the files into a tree of tokens, and `script` sorts its statements. `paths` follows each log statement,
//! making the inputs and outputs that it names, and `flow` turns the paths into lists of filters.

mod destinations;
mod filters;
mod flow;
mod functions;
mod globals;
mod layout;
mod lexer;
mod macros;
mod network;
mod options;
mod parsers;
mod paths;
mod patterns;
mod pragmas;
mod reading;
mod rewrites;
mod script;
mod sources;
mod stores;
mod tailing;
mod templates;
#[cfg(test)]
mod tests;
mod tls;
mod tokens;
mod value_pairs;

use std::collections::HashMap;

use ringlog_syslog::{Action, Condition, Filter};

use self::flow::{Head, Step};
use self::layout::Source;
use self::options::Options;
use self::script::Script;
use self::tokens::Token;
use super::Translation;
use super::guard::Work;
use super::lists::always;
use crate::config_file::ConfigFile;
use crate::error::{Origin, Result};

/// Of definitions, channels, brackets and template functions together.
const MAX_DEPTH: usize = 48;
/// A part of a path takes as much work as so many tests.
const PART_COST: usize = 16;

pub(crate) fn translate(source: &ConfigFile, translation: &mut Translation) -> Result<()> {
    let (tokens, pragmas) = lexer::read(source, translation)?;
    let script = Script::sort(&tokens, pragmas, translation)?;
    let mut compiler = Compiler::new(&script, translation);
    for log in &script.logs {
        let added = compiler.add_log(log);
        compiler.translation.recover(added)?;
    }
    compiler.lay_out()?;
    let applied = compiler.apply_globals(source);
    translation.recover(applied)
}

struct Compiler<'a> {
    script: &'a Script<'a>,
    globals: &'a Options<'a>,
    translation: &'a mut Translation,
    sources: Vec<Source>,
    /// What each source and each destination has become, by its body.
    heads: HashMap<*const Token, Vec<Head>>,
    sinks: HashMap<*const Token, Vec<Step>>,
    /// What has to run before the condition or template that is being made can be used.
    before: Vec<Filter>,
    variables: usize,
    /// Something reads the name of a message's source or pipe.
    needs_source: bool,
    depth: usize,
    work: Work,
}

impl<'a> Compiler<'a> {
    fn new(script: &'a Script<'a>, translation: &'a mut Translation) -> Self {
        let (sources, heads, sinks, before, needs_source) = Default::default();
        let (globals, [variables, depth]) = (&script.globals, [0; 2]);
        let work = Work::new("look for definitions that name each other many times");
        Compiler { script, globals, translation, sources, heads, sinks, before, variables, needs_source, depth, work }
    }

    /// Definitions can name each other, so both their depth and the number of their uses need a bound.
    fn descend<T>(&mut self, origin: &Origin, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            let fault = format!("by this line, definitions and brackets nest more than {MAX_DEPTH} deep");
            return Err(origin.refuse(fault, "look for a definition that names itself"));
        }
        self.work.spend(PART_COST, origin)?;
        self.depth += 1;
        let made = inner(self);
        self.depth -= 1;
        made
    }
}

fn only_if(when: Condition, then: Action) -> Filter {
    Filter { when: Some(when).filter(|when| *when != super::guard::ALWAYS), then }
}

/// For a text that the translator itself has written.
fn fixed<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().expect("the translator writes valid patterns, templates and names")
}
