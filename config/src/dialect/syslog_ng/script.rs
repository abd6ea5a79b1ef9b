//! A config's statements, sorted by kind. A definition may come after its use.

use indexmap::IndexMap;

use super::options::Options;
use super::pragmas::Pragmas;
use super::tokens::{Kind, Token, end, statements};
use crate::dialect::Translation;
use crate::error::{Error, Result, nearest, suggest};

const KINDS: [&str; 7] = ["source", "destination", "filter", "parser", "rewrite", "template", "template-function"];

pub(super) struct Script<'a> {
    pub version: (u32, u32),
    pub globals: Options<'a>,
    /// The body of each, by its kind and name. That of a template may be a text instead of braces.
    pub definitions: IndexMap<(String, &'a str), &'a Token>,
    /// The braces of each log statement.
    pub logs: Vec<&'a Token>,
}

impl<'a> Script<'a> {
    pub fn sort(tokens: &'a [Token], pragmas: Pragmas, translation: &mut Translation) -> Result<Self> {
        let Some(first) = tokens.first() else {
            return Err(Error::new("the config has no statement").hint("add a source, a destination and a log"));
        };
        let globals = Options::empty("options".to_owned(), &first.origin);
        let mut script = Script { version: pragmas.version, globals, definitions: IndexMap::new(), logs: Vec::new() };
        let allows_repeats =
            script.version < (3, 3) || pragmas.defines.get("allow-config-dups").is_some_and(|value| value == "1");
        statements(tokens).try_for_each(|statement| translation.recover(script.add(statement, allows_repeats)))?;
        Ok(script)
    }

    fn add(&mut self, statement: &'a [Token], allows_repeats: bool) -> Result<()> {
        let keyword = statement[0].keyword();
        match (keyword.as_str(), &statement[1..]) {
            ("options", [Token { kind: Kind::Braces(inside), .. }, rest @ ..]) => {
                self.globals.add(inside).and(end(rest))
            }
            ("log", [body, rest @ ..] | [_, body, rest @ ..]) if body.braces().is_some() => {
                self.logs.push(body);
                end(rest)
            }
            (kind, [name, body, rest @ ..]) if KINDS.contains(&kind) && name.is_value() => {
                if body.braces().is_none() && !(kind.starts_with("template") && body.is_value()) {
                    return Err(body.unexpected(format!("write `{kind} NAME {{ ... }};`")));
                }
                if self.definitions.insert((keyword.clone(), &name.text), body).is_some() && !allows_repeats {
                    return Err(name
                        .origin
                        .refuse(format!("the {kind} `{}` is defined twice", name.text), "rename one"));
                }
                end(rest)
            }
            (kind, _) if KINDS.contains(&kind) => {
                Err(statement[0].unexpected(format!("write `{kind} NAME {{ ... }};`")))
            }
            _ => {
                let hint = suggest(&keyword, KINDS.into_iter().chain(["log", "options", "block"]));
                Err(statement[0].origin.refuse(format!("the statement `{}` is not supported", statement[0].text), hint))
            }
        }
    }

    pub fn find(&self, kind: &str, name: &'a str) -> Option<&'a Token> {
        self.definitions.get(&(kind.to_owned(), name)).copied()
    }

    pub fn definition(&self, kind: &str, name: &'a Token) -> Result<&'a Token> {
        self.find(kind, &name.text).ok_or_else(|| {
            let near = nearest(&name.text, self.names(kind));
            let hint = near.map_or("define it".to_owned(), |near| format!("did you mean `{near}`?"));
            name.origin.refuse(format!("there is no {kind} `{}`", name.text), hint)
        })
    }

    pub fn names(&self, kind: &str) -> Vec<&'a str> {
        self.definitions.keys().filter(|(own, _)| own == kind).map(|(_, name)| *name).collect()
    }
}
