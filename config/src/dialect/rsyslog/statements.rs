//! Reads the statements, and the starts of statements, that depend on nothing before them.

use super::expression::{self, Term};
use super::script::{Statement, Test, Variable};
use super::tokens;
use crate::dialect::{PropertyFilter, Scanner};
use crate::error::Result;

/// Takes `set`, `reset` or `unset`, if one is next.
pub(super) fn assignment(scanner: &mut Scanner) -> Result<Option<Statement>> {
    let statement = match ["set", "reset", "unset"].into_iter().find(|keyword| scanner.take_keyword(keyword)) {
        None => return Ok(None),
        Some("unset") => {
            let variable = expression::name(scanner)?;
            return end(scanner).map(|()| Some(Statement::Unset(variable)));
        }
        Some("set") => Statement::Set,
        Some(_) => Statement::Reset,
    };
    let variable = expression::name(scanner)?;
    tokens::expect(scanner, "=")?;
    Ok(Some(statement(variable, last_term(scanner)?)))
}

/// An expression, and the `;` after it.
pub(super) fn last_term(scanner: &mut Scanner) -> Result<Term> {
    let term = expression::read(scanner)?;
    end(scanner).map(|()| term)
}

/// The error is shown where the `;` belongs, and not at whatever comes next.
fn end(scanner: &mut Scanner) -> Result<()> {
    let (at, origin) = (scanner.at, scanner.here());
    if tokens::take(scanner, ";")? {
        return Ok(());
    }
    scanner.at = at;
    Err(origin.refuse("expected `;`", "end the statement with `;`, and join texts with `&`"))
}

/// Starts after `foreach`, and ends after `do`.
pub(super) fn loop_header(scanner: &mut Scanner) -> Result<(Variable, Term)> {
    tokens::expect(scanner, "(")?;
    let variable = expression::name(scanner)?;
    tokens::expect(scanner, "in")?;
    let members = expression::read(scanner)?;
    tokens::expect(scanner, ")")?;
    tokens::expect(scanner, "do")?;
    Ok((variable, members))
}

/// Takes a selector or a property filter, if one is next.
pub(super) fn filter(scanner: &mut Scanner) -> Result<Option<Test>> {
    let (start, mut ahead) = (scanner.at, scanner.clone());
    if ahead.take(":") {
        // `:omusrmsg:root` is an action.
        ahead.take_while(|letter| letter.is_ascii_alphanumeric());
        if ahead.take(":") {
            return Ok(None);
        }
        scanner.at += 1;
        return Ok(Some(Test::Property(PropertyFilter::read(scanner)?)));
    }
    let text = ahead.take_while(|letter| letter.is_ascii_alphanumeric() || "*,.;!=".contains(letter));
    if !text.starts_with(|first: char| first == '*' || first.is_ascii_alphanumeric()) || !text.contains('.') {
        return Ok(None);
    }
    *scanner = ahead;
    Ok(Some(Test::Selector(text.parse().map_err(|error| scanner.since(start).blame(error))?)))
}
