//! Reads statements, and has `objects` read the rest, in the order of the text, since legacy directives bind what follows them.

use std::rc::Rc;

use super::legacy::Legacy;
use super::objects::is_enabled;
use super::params::{MAX_PARAMS, Params};
use super::script::{Branch, DEFAULT_RULESET, Script, Statement, Test};
use super::{expression, legacy_action, statements, tokens};
use crate::config_file::ConfigFile;
use crate::dialect::backticks::Backticks;
use crate::dialect::guard::MAX_WORK;
use crate::dialect::{Includes, Scanner, Translation};
use crate::error::{Error, Origin, Result};

const MAX_NESTING: usize = 32;
/// Of the globals, or of one module.
const MAX_SETTINGS: usize = 8192;

pub(super) fn read(source: &ConfigFile, translation: &mut Translation) -> Result<Script> {
    translation.files.insert(source.path.clone());
    let backticks = Rc::new(Backticks::new(&translation.opener));
    let mut scanner = Scanner::with_backticks(source.clone(), backticks);
    let (modules, inputs, input_names, templates, rulesets, makes_controls, indirect_call) = Default::default();
    let script = Script {
        globals: Params::new(&scanner.here()),
        modules,
        inputs,
        input_names,
        templates,
        rulesets,
        makes_controls,
        indirect_call,
    };
    let (legacy, includes) = (Legacy::default(), Includes::below(source, &translation.opener));
    let mut reader =
        Reader { script, legacy, includes, depth: 0, work: 0, is_fatal: false, lacking: None, translation };
    let mut statements = Vec::new();
    reader.file(&mut scanner, &mut statements)?;
    let Reader { mut script, legacy, lacking, .. } = reader;
    lacking.map_or(Ok(()), Err)?;
    let mut current = script.ruleset_mut(DEFAULT_RULESET);
    for statement in statements {
        match statement {
            Statement::SwitchRuleset(name) => current = script.ruleset_mut(&name),
            other => current.statements.push(other),
        }
    }
    legacy.finish(&mut script);
    Ok(script)
}

pub(super) struct Reader<'a> {
    pub script: Script,
    pub legacy: Legacy,
    pub includes: Includes,
    pub depth: usize,
    /// The weight of all the actions and inputs, each of which has a copy of the directives in force.
    work: usize,
    /// There has been an error after which the reading cannot go on.
    pub is_fatal: bool,
    /// An error that cost a definition. Whatever uses that would be refused too, so only the syntax is checked.
    lacking: Option<Error>,
    pub translation: &'a mut Translation,
}

impl Reader<'_> {
    pub fn file(&mut self, scanner: &mut Scanner, out: &mut Vec<Statement>) -> Result<()> {
        tokens::skip_blank(scanner)?;
        while scanner.peek().is_some() {
            self.statement(scanner, out)?;
            tokens::skip_blank(scanner)?;
        }
        Ok(())
    }

    /// Always advances or fails. After an error it goes on behind the statement, if the brackets show where that is.
    fn statement(&mut self, scanner: &mut Scanner, out: &mut Vec<Statement>) -> Result<()> {
        let (start, depth, inputs) = (scanner.at, self.depth, self.script.inputs.len());
        let read = self.read_statement(scanner, out).and_then(|()| {
            self.work += self.script.inputs[inputs..].iter().map(Params::weight).sum::<usize>();
            self.check_progress(scanner, start)
        });
        let Err(error) = read else { return Ok(()) };
        self.is_fatal = self.is_fatal || !tokens::skip_statement(scanner, start);
        if self.is_fatal {
            return Err(error);
        }
        self.depth = depth;
        let skipped = scanner.text_since(start).trim_start_matches('$').to_ascii_lowercase();
        if ["template", "ruleset", "include"].iter().any(|kind| skipped.starts_with(kind)) {
            self.lacking = Some(error.clone());
        }
        self.translation.recover(Err(error)).inspect_err(|_| self.is_fatal = true)
    }

    fn check_progress(&mut self, scanner: &Scanner, start: usize) -> Result<()> {
        if scanner.at == start {
            return Err(scanner.here().refuse("no statement starts like this", "remove it"));
        }
        let mut lists = self.script.modules.values().chain([&self.script.globals]);
        let fault = match self.work {
            _ if self.script.modules.len() > MAX_PARAMS || lists.any(|it| it.list.len() > MAX_SETTINGS) => {
                format!("by this line there are more than {MAX_PARAMS} modules, or {MAX_SETTINGS} settings of one kind")
            }
            ..=MAX_WORK => return Ok(()),
            _ => format!("by this line, the actions and inputs have more than {MAX_WORK} parameters"),
        };
        self.is_fatal = true;
        Err(scanner.since(start).refuse(fault, "remove some"))
    }

    fn read_statement(&mut self, scanner: &mut Scanner, out: &mut Vec<Statement>) -> Result<()> {
        let start = scanner.at;
        if scanner.take("$") {
            return self.directive(scanner, start, out);
        }
        if scanner.take_keyword("if") {
            return self.branches(scanner, start).map(|branches| out.push(Statement::Choice(branches)));
        }
        if scanner.take_keyword("foreach") {
            let (variable, members) = statements::loop_header(scanner)?;
            out.push(Statement::ForEach(variable, members, self.block(scanner, &scanner.since(start))?));
            return Ok(());
        }
        if let Some(assignment) = statements::assignment(scanner)? {
            out.push(assignment);
            return Ok(());
        }
        if scanner.take_keyword("reload_lookup_table") {
            scanner.at = start;
            let origin = expression::read_call(scanner)?;
            self.translation.note(&origin, "this does nothing: ringlogd reads the tables again at each reload");
            return Ok(());
        }
        if let Some(test) = statements::filter(scanner)? {
            let origin = scanner.since(start);
            let statements = self.block(scanner, &origin)?;
            out.push(Statement::Choice(vec![Branch { test, statements, origin }]));
            return Ok(());
        }
        match object_name(scanner)?.as_deref() {
            Some("action") | None => {
                scanner.at = start;
                self.actions(scanner, false, out)
            }
            Some(name) => self.object(name, scanner, start, out),
        }
    }

    /// Starts after `if`.
    fn branches(&mut self, scanner: &mut Scanner, mut start: usize) -> Result<Vec<Branch>> {
        let mut branches = Vec::new();
        loop {
            let test = Test::Expression(expression::read(scanner)?);
            if !tokens::take_keyword(scanner, "then")? {
                let is_sign = scanner.rest().starts_with(['=', '|']);
                let hint = if is_sign {
                    "compare with `==`, and join with `and` and `or`"
                } else {
                    "write if CONDITION then ACTION"
                };
                return Err(scanner.here().refuse("expected `then`, `and` or `or`", hint));
            }
            let origin = scanner.since(start);
            branches.push(Branch { test, statements: self.block(scanner, &origin)?, origin });
            tokens::skip_blank(scanner)?;
            start = scanner.at;
            if scanner.take_keyword("elseif") {
                continue;
            } else if !scanner.take_keyword("else") {
                return Ok(branches);
            }
            let origin = scanner.since(start);
            if !tokens::take_keyword(scanner, "if")? {
                branches.push(Branch { test: Test::Else, statements: self.block(scanner, &origin)?, origin });
                return Ok(branches);
            }
        }
    }

    /// What a filter guards: statements in braces, or a single one.
    pub fn block(&mut self, scanner: &mut Scanner, opening: &Origin) -> Result<Vec<Statement>> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            self.is_fatal = true;
            let fault = format!("blocks nest more than {MAX_NESTING} deep");
            return Err(opening.refuse(fault, "join conditions with `and`"));
        }
        let mut statements = Vec::new();
        if !scanner.is_at_line_end() && legacy_action::is_user_list(scanner) {
            self.actions(scanner, true, &mut statements)?;
        } else if self.skip_directives(scanner)? && scanner.take("{") {
            while !tokens::take(scanner, "}")? {
                scanner.peek().ok_or_else(|| opening.refuse("this block never ends", "add the closing `}`"))?;
                self.statement(scanner, &mut statements)?;
            }
            scanner.take(";");
        } else if scanner.peek().is_some() {
            self.statement(scanner, &mut statements)?;
        } else {
            return Err(opening.refuse("this filter has no action", "add one, or remove the filter"));
        }
        self.depth -= 1;
        Ok(statements)
    }

    /// One action, and those joined to it by `&`.
    fn actions(&mut self, scanner: &mut Scanner, mut may_name_users: bool, out: &mut Vec<Statement>) -> Result<()> {
        loop {
            let (start, action) = (scanner.at, self.action(scanner, may_name_users)?);
            self.work += if let Some(Statement::Action(params)) = &action { params.weight() } else { 0 };
            self.check_progress(scanner, start)?;
            out.extend(action);
            if !(self.skip_directives(scanner)? && scanner.take("&")) {
                return Ok(());
            }
            may_name_users = !scanner.is_at_line_end();
            tokens::skip_blank(scanner)?;
        }
    }

    fn action(&mut self, scanner: &mut Scanner, may_name_users: bool) -> Result<Option<Statement>> {
        let start = scanner.at;
        if scanner.take_keyword("stop") || scanner.take("~") || scanner.take(":omdiscard:") {
            return Ok(Some(Statement::Stop));
        }
        if scanner.take_keyword("continue") {
            return Ok(None);
        }
        if scanner.take_keyword("call_indirect") {
            self.script.indirect_call.get_or_insert_with(|| scanner.since(start));
            return statements::last_term(scanner).map(|name| Some(Statement::CallIndirect(name)));
        }
        if scanner.take_keyword("call") {
            tokens::skip_blank(scanner)?;
            return Ok(Some(Statement::Call(tokens::name(scanner), scanner.since(start))));
        }
        if object_name(scanner)?.is_some_and(|name| name == "action") {
            let params = Params::read(scanner, start)?;
            return Ok(is_enabled(&params, self.translation).then(|| match params.text("type") {
                Some("omdiscard" | "builtin:omdiscard") => Statement::Stop,
                _ => Statement::Action(self.legacy.complete_object(params, &self.script)),
            }));
        }
        scanner.at = start;
        let params = legacy_action::read(scanner, may_name_users)?;
        Ok(Some(Statement::Action(self.legacy.complete_action(params, &self.script)?)))
    }

    /// Directives may stand between a filter and its action, or before `&`. False at the end of the file.
    fn skip_directives(&mut self, scanner: &mut Scanner) -> Result<bool> {
        loop {
            tokens::skip_blank(scanner)?;
            let (start, mut ahead) = (scanner.at, scanner.clone());
            if !ahead.take("$") || ahead.take_keyword("IncludeConfig") || ahead.take_keyword("RuleSet") {
                return Ok(scanner.peek().is_some());
            }
            scanner.at += 1;
            self.directive(scanner, start, &mut Vec::new())?;
        }
    }
}

/// Takes `name(`, if that is next. Otherwise the scanner is left anywhere.
fn object_name(scanner: &mut Scanner) -> Result<Option<String>> {
    let name = tokens::name(scanner).to_ascii_lowercase();
    Ok((name.starts_with(|first: char| first.is_ascii_alphabetic()) && tokens::take(scanner, "(")?).then_some(name))
}
