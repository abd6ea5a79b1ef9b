//! Follows log statements, and the channels, junctions and conditionals in them.

use ringlog_syslog::{Action, Condition};

use super::flow::{Flags, Head, Path, Step};
use super::options::Options;
use super::tokens::{Kind, Token, end, statements};
use super::{Compiler, PART_COST, always};
use crate::error::{Result, suggest};

const MAX_PARTS: usize = 4096;
const ELEMENTS: [&str; 10] =
    ["source", "filter", "parser", "rewrite", "destination", "log", "channel", "junction", "if", "flags"];

/// What stands in the braces of a log statement or a channel.
#[derive(Default)]
pub(super) struct Body {
    /// None if it names no source.
    pub heads: Option<Vec<Head>>,
    pub path: Path,
}

impl<'a> Compiler<'a> {
    pub fn add_log(&mut self, braces: &'a Token) -> Result<()> {
        let mut heads = None;
        if flags(braces)?.catches_all {
            let script = self.script;
            for name in script.names("source") {
                let all = script.find("source", name).map(|body| self.source(name, body)).transpose()?;
                heads.get_or_insert(Vec::new()).extend(all.into_iter().flatten());
            }
        }
        let Body { heads, path } = self.body(braces, heads, "")?;
        if heads.as_ref().is_none_or(Vec::is_empty) {
            self.translation.note(&braces.origin, "this log statement has no source, so no message takes it");
        }
        for Head { source, steps, flags } in heads.into_iter().flatten() {
            self.work.spend(Step::total(&path.steps), &braces.origin)?;
            let steps = [steps, path.steps.clone()].concat();
            self.sources[source].paths.push(Path { steps, flags: flags.or(path.flags) });
        }
        Ok(())
    }

    /// `owner` is the name of the definition that it stands in, if any.
    pub fn body(&mut self, braces: &'a Token, heads: Option<Vec<Head>>, owner: &str) -> Result<Body> {
        let mut body = Body { heads, path: Path { steps: Vec::new(), flags: flags(braces)? } };
        if statements(braces.braces().unwrap_or_default()).count() > MAX_PARTS {
            return Err(braces.origin.refuse(format!("this path has more than {MAX_PARTS} parts"), "split it"));
        }
        let mut elements = statements(braces.braces().unwrap_or_default()).peekable();
        self.descend(&braces.origin, |this| {
            while let Some(element) = elements.next() {
                // Channels that follow each other are one junction.
                let mut channels = Vec::from_iter(channel(element)?);
                while !channels.is_empty() && elements.peek().is_some_and(|next| matches!(channel(next), Ok(Some(_)))) {
                    channels.extend(elements.next().map(channel).transpose()?.flatten());
                }
                let added = match channels.is_empty() {
                    true => this.element(element, &mut body, owner),
                    false => this.junction(channels, &mut body, owner),
                };
                this.before.clear();
                this.translation.recover(added)?;
            }
            Ok(())
        })?;
        Ok(body)
    }

    fn element(&mut self, element: &'a [Token], body: &mut Body, owner: &str) -> Result<()> {
        let (kind, steps) = (element[0].keyword(), &mut body.path.steps);
        let (name, braces) = match (kind.as_str(), &element[1..]) {
            ("flags", _) => return Ok(()),
            ("if", rest) => return self.conditional(&element[0], rest, owner).map(|made| steps.extend(made)),
            ("junction", [Token { kind: Kind::Braces(inside), .. }, rest @ ..]) => {
                let each = |it: &'a [Token]| channel(it)?.ok_or_else(|| it[0].unexpected("write `channel { ... };`"));
                return self.junction(statements(inside).map(each).collect::<Result<_>>()?, body, owner).and(end(rest));
            }
            (_, [braces, rest @ ..]) if ELEMENTS[..5].contains(&&*kind) && braces.braces().is_some() => {
                (end(rest).map(|()| owner)?, braces)
            }
            _ if ELEMENTS[..5].contains(&&*kind) => {
                let call = Options::of_call(element)?;
                let [name] = call.required("NAME")?;
                (call.finish("", self.translation).map(|()| &*name.text)?, self.script.definition(&kind, name)?)
            }
            _ => return Err(element[0].unexpected(suggest(&kind, ELEMENTS))),
        };
        let made = match kind.as_str() {
            "source" => {
                let heads = self.source(name, braces)?;
                self.work
                    .spend(heads.iter().map(|head| PART_COST + Step::total(&head.steps)).sum(), &element[0].origin)?;
                return body.add_heads(heads, &element[0]);
            }
            "destination" => self.destination(name, braces)?,
            "filter" => self.test(braces.braces().unwrap_or_default(), &braces.origin).map(|it| self.tested(it))?,
            _ => self.rules(&kind, braces)?,
        };
        self.work.spend(Step::total(&made), &element[0].origin)?;
        steps.extend(made);
        Ok(())
    }

    /// With what has to run first.
    pub fn tested(&mut self, condition: Condition) -> Vec<Step> {
        vec![Step::Run(std::mem::take(&mut self.before)), Step::Test(condition)]
    }

    fn junction(&mut self, channels: Vec<&'a Token>, outer: &mut Body, owner: &str) -> Result<()> {
        let mut paths = Vec::new();
        for braces in channels {
            let body = self.body(braces, None, owner)?;
            match body.heads {
                Some(_) if paths.is_empty() => outer.add_heads(body.into_heads(), braces)?,
                _ => paths.push(body.into_path(braces)?),
            }
        }
        outer.path.steps.extend((!paths.is_empty()).then_some(Step::Junction(paths)));
        Ok(())
    }

    /// `rest` follows the keyword `if` or `elif`.
    fn conditional(&mut self, keyword: &Token, rest: &'a [Token], owner: &str) -> Result<Vec<Step>> {
        let test = rest.first().and_then(Token::parens);
        let Some([braces, rest @ ..]) =
            rest.get(usize::from(test.is_some())..).filter(|it| it.first().and_then(Token::braces).is_some())
        else {
            return Err(keyword.unexpected("write `if (FILTER) { ... } else { ... };`"));
        };
        let condition = test.map(|test| self.test(test, &keyword.origin)).transpose()?;
        let before = Step::Run(std::mem::take(&mut self.before));
        let then = self.body(braces, None, owner)?.into_path(braces)?.steps;
        let otherwise = match rest {
            [word, rest @ ..] if word.keyword() == "elif" => {
                self.descend(&word.origin, |it| it.conditional(word, rest, owner))?
            }
            [word, braces, rest @ ..] if word.keyword() == "else" && braces.braces().is_some() => {
                end(rest).and(self.body(braces, None, owner)?.into_path(braces))?.steps
            }
            _ => end(rest).map(|()| Vec::new())?,
        };
        let last = |steps| Path { steps, flags: Flags { is_final: true, ..Flags::default() } };
        Ok(match condition {
            Some(condition) => vec![before, Step::If(condition, then, otherwise)],
            None => vec![Step::Junction(vec![last(then), last(otherwise)])],
        })
    }

    /// The parsers or rewrites of one definition, which run one after the other.
    fn rules(&mut self, kind: &str, braces: &'a Token) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for statement in statements(braces.braces().unwrap_or_default()) {
            self.work.spend(statement.len(), &statement[0].origin)?;
            steps.extend(match channel(statement)? {
                Some(braces) => self.body(braces, None, "")?.into_path(braces)?.steps,
                None if kind == "parser" => self.parser(&Options::of_call(statement)?)?,
                None => vec![Step::Run(self.rewrite(&Options::of_call(statement)?)?)],
            });
        }
        Ok(steps)
    }

    fn destination(&mut self, name: &str, braces: &'a Token) -> Result<Vec<Step>> {
        if let Some(steps) = self.sinks.get(&std::ptr::from_ref(braces)) {
            return Ok(steps.clone());
        }
        let mut steps = Vec::new();
        for statement in statements(braces.braces().unwrap_or_default()) {
            steps.push(match channel(statement)? {
                Some(braces) => Step::Aside(self.body(braces, None, name)?.into_path(braces)?.steps),
                None => {
                    let output = self.add_output(name, statement)?;
                    Step::Run(Vec::from_iter(output.map(|output| always(Action::Emit(output)))))
                }
            });
        }
        self.sinks.insert(braces, steps.clone());
        Ok(steps)
    }
}

impl Body {
    fn add_heads(&mut self, heads: Vec<Head>, token: &Token) -> Result<()> {
        if !self.path.steps.is_empty() {
            return Err(token.origin.refuse("a source comes after another part of the path", "put the sources first"));
        }
        self.heads.get_or_insert_default().extend(heads);
        Ok(())
    }

    /// Its sources, each followed by its path.
    pub fn into_heads(self) -> Vec<Head> {
        let longer = |head: Head| {
            let steps = [head.steps, self.path.steps.clone()].concat();
            Head { steps, flags: head.flags.or(self.path.flags), ..head }
        };
        self.heads.into_iter().flatten().map(longer).collect()
    }

    fn into_path(self, braces: &Token) -> Result<Path> {
        if self.heads.is_some() || self.path.flags.catches_all {
            let hint = "name sources and `catchall` only at the start of a log statement";
            return Err(braces.origin.refuse("this part of a path cannot have a source", hint));
        }
        Ok(self.path)
    }
}

/// The braces of `channel { ... }` or `log { ... }`.
pub(super) fn channel(statement: &[Token]) -> Result<Option<&Token>> {
    match statement {
        [word, braces, rest @ ..] if ["channel", "log"].contains(&&*word.keyword()) && braces.braces().is_some() => {
            end(rest).map(|()| Some(braces))
        }
        _ => Ok(None),
    }
}

fn flags(braces: &Token) -> Result<Flags> {
    const KNOWN: [&str; 6] = ["final", "fallback", "catchall", "catch-all", "drop-unmatched", "flow-control"];
    let mut flags = Flags::default();
    for statement in statements(braces.braces().unwrap_or_default()).filter(|it| it[0].keyword() == "flags") {
        for flag in Options::of_call(statement)?.values {
            match super::tokens::keyword(&flag.text).as_str() {
                "final" => flags.is_final = true,
                "fallback" => flags.is_fallback = true,
                "catchall" | "catch-all" => flags.catches_all = true,
                "drop-unmatched" => flags.always_matches = true,
                // Every output has a spool, and the note on each config says so.
                "flow-control" => {}
                other => return Err(flag.unexpected(suggest(other, KNOWN))),
            }
        }
    }
    Ok(flags)
}
