//! The words, texts and brackets that a config consists of.

use crate::error::{Error, Origin, Result};

#[derive(Clone, Debug)]
pub(super) struct Token {
    pub kind: Kind,
    /// Without quotes and escapes. For brackets it is the opening one.
    pub text: String,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Word,
    Quoted,
    /// `;` or `..`.
    Mark,
    Parens(Vec<Token>),
    Braces(Vec<Token>),
}

/// In keywords, `-` and `_` are the same.
pub(super) fn keyword(text: &str) -> String {
    text.to_ascii_lowercase().replace('_', "-")
}

impl Token {
    /// Empty for anything but a word.
    pub fn keyword(&self) -> String {
        if matches!(self.kind, Kind::Word) { keyword(&self.text) } else { String::new() }
    }

    pub fn is_mark(&self, mark: &str) -> bool {
        matches!(self.kind, Kind::Mark) && self.text == mark
    }

    pub fn is_value(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Quoted)
    }

    pub fn parens(&self) -> Option<&[Token]> {
        if let Kind::Parens(inside) = &self.kind { Some(inside) } else { None }
    }

    pub fn braces(&self) -> Option<&[Token]> {
        if let Kind::Braces(inside) = &self.kind { Some(inside) } else { None }
    }

    pub fn unexpected(&self, hint: impl Into<String>) -> Error {
        self.origin.refuse(format!("unexpected `{}`", self.text), hint)
    }
}

/// The runs of tokens between semicolons.
pub(super) fn statements(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    tokens.split(|token| token.is_mark(";")).filter(|statement| !statement.is_empty())
}

/// Refuses what follows a statement that is complete.
pub(super) fn end(rest: &[Token]) -> Result<()> {
    rest.first().map_or(Ok(()), |token| Err(token.unexpected("put a `;` before it")))
}

/// A text that reads as these tokens again.
pub(super) fn spell(tokens: &[Token]) -> String {
    let spelled = tokens.iter().map(|token| match &token.kind {
        Kind::Word | Kind::Mark => token.text.clone(),
        Kind::Quoted => format!("\"{}\"", token.text.replace('\\', "\\\\").replace('"', "\\\"")),
        Kind::Parens(inside) => format!("({})", spell(inside)),
        Kind::Braces(inside) => format!("{{{}}}", spell(inside)),
    });
    Vec::from_iter(spelled).join(" ")
}
