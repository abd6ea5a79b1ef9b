//! Reads the objects and directives that stand between statements.

use std::path::Path;

use super::params::{Param, Params};
use super::script::Statement;
use super::syntax::Reader;
use super::templates::Definition;
use super::{inputs, tokens};
use crate::config_file::ConfigFile;
use crate::dialect::{Scanner, Translation};
use crate::error::{Origin, Result, suggest};

const OBJECTS: [&str; 9] =
    ["action", "global", "include", "input", "lookup_table", "main_queue", "module", "ruleset", "template"];

impl Reader<'_> {
    /// Starts after `$`.
    pub fn directive(&mut self, scanner: &mut Scanner, start: usize, out: &mut Vec<Statement>) -> Result<()> {
        let name = tokens::name(scanner);
        scanner.skip_spaces();
        if name.eq_ignore_ascii_case("template") {
            let (name, definition) = Definition::read_directive(scanner, start)?;
            self.define_template(name, definition, &scanner.since(start));
            return Ok(());
        }
        let value = scanner.take_while(|letter| letter != '#');
        let (value, origin) = (value.trim().trim_matches('"'), scanner.since(start));
        match name.to_ascii_lowercase().as_str() {
            "includeconfig" => self.include(value, false, scanner, &origin, out)?,
            "modload" => self.load_module(Params::new(&origin).with("load", value))?,
            "ruleset" if self.depth > 0 => {
                return Err(origin.refuse("$RuleSet stands in a block", "close the block first"));
            }
            "ruleset" => out.push(Statement::SwitchRuleset(value.to_owned())),
            _ => {
                let written = Param::new(&name, &format!("${name}"), vec![value.to_owned()], &origin);
                self.legacy.directive(written, &mut self.script, self.translation)?;
            }
        }
        Ok(())
    }

    /// Starts after the opening parenthesis.
    pub fn object(&mut self, name: &str, scanner: &mut Scanner, start: usize, out: &mut Vec<Statement>) -> Result<()> {
        let params = Params::read(scanner, start)?;
        match name {
            "template" => {
                let (name, definition) = Definition::read_object(scanner, &params, self.translation)?;
                if is_enabled(&params, self.translation) {
                    self.define_template(name, definition, &params.origin);
                }
            }
            "ruleset" => self.ruleset(scanner, &params)?,
            _ if !is_enabled(&params, self.translation) => {}
            "global" => self.script.globals.list.extend(params.list),
            "input" => self.script.inputs.push(params),
            "module" => self.load_module(params)?,
            "lookup_table" => super::tables::define(&params, self.translation)?,
            "main_queue" => params.finish("queue.*", self.translation)?,
            "dyn_stats" | "percentile_stats" => self.translation.note(&params.origin, "these counters are not kept"),
            "include" if let Some(text) = params.text("text") => {
                let source = ConfigFile::new(Path::new(&format!("{} (its text)", params.origin)), text);
                self.includes.enter_text(&source, &params.origin)?;
                self.included(source, scanner, out)?;
                params.finish("mode", self.translation)?;
            }
            "include" => {
                let optional = params.text("mode").is_some_and(|mode| mode.eq_ignore_ascii_case("optional"));
                self.include(params.required("file")?.text(), optional, scanner, &params.origin, out)?;
                params.finish("", self.translation)?;
            }
            _ => return Err(params.origin.refuse(format!("`{name}()` is not supported"), suggest(name, OBJECTS))),
        }
        Ok(())
    }

    fn ruleset(&mut self, scanner: &mut Scanner, params: &Params) -> Result<()> {
        tokens::expect(scanner, "{")?;
        scanner.at -= 1;
        let statements = self.block(scanner, &params.origin)?;
        if !is_enabled(params, self.translation) {
            return Ok(());
        }
        let is_direct = params.text("queue.type").is_some_and(|kind| kind.eq_ignore_ascii_case("direct"));
        let ruleset = self.script.ruleset_mut(params.required("name")?.text());
        ruleset.statements.extend(statements);
        ruleset.has_queue = !is_direct && params.list.iter().any(|param| param.is_among("queue.*"));
        params.finish("queue.*", self.translation)
    }

    fn load_module(&mut self, mut params: Params) -> Result<()> {
        let load = params.required("load")?.text().to_ascii_lowercase();
        let name = load.rsplit(['/', ':']).next().unwrap_or_default().trim_end_matches(".so");
        inputs::check_module(name, &params.origin)?;
        params.list.retain(|param| param.name != "load");
        let loaded = self.script.modules.entry(name.to_owned()).or_insert_with(|| Params::new(&params.origin));
        loaded.list.extend(params.list);
        Ok(())
    }

    fn include(
        &mut self,
        pattern: &str,
        optional: bool,
        outer: &Scanner,
        origin: &Origin,
        out: &mut Vec<Statement>,
    ) -> Result<()> {
        for path in self.includes.expand(pattern, optional, origin)? {
            let source = self.includes.enter(&path, origin)?;
            self.translation.files.insert(path);
            self.included(source, outer, out)?;
        }
        Ok(())
    }

    fn included(&mut self, source: ConfigFile, outer: &Scanner, out: &mut Vec<Statement>) -> Result<()> {
        let mut scanner = Scanner::with_backticks(source, outer.backticks.clone());
        self.file(&mut scanner, out).inspect_err(|_| self.is_fatal = true)?;
        self.includes.leave();
        Ok(())
    }

    fn define_template(&mut self, name: String, definition: Definition, origin: &Origin) {
        if self.script.templates.contains_key(&name) {
            let note = format!("the template {name:?} is defined already; as in rsyslog, the first definition counts");
            self.translation.note(origin, note);
        }
        self.script.templates.entry(name).or_insert(definition);
    }
}

/// Any value but `on` turns an object off, so that a variable that is not set does.
pub(super) fn is_enabled(params: &Params, translation: &mut Translation) -> bool {
    let value = params.text("config.enabled").unwrap_or("on");
    if !["on", "off", ""].contains(&value) {
        params.note("config.enabled", "as in rsyslog, any value but \"on\" turns this off", translation);
    }
    value == "on"
}
