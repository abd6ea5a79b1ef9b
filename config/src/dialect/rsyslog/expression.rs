//! Reads an expression. What it means depends on the rest of the config, so `values` works that out later.

use super::tokens;
use crate::dialect::Scanner;
use crate::error::{Origin, Result};

const MAX_NESTING: usize = 20;
/// From the loosest to the tightest; `and` binds no tighter than `or`. A longer one stands before any that it starts with.
const OPERATORS: [&[&str]; 4] = [
    &["and", "or"],
    &["==", "!=", "<>", "<=", ">=", "<", ">", "contains_i", "contains", "startswith_i", "startswith", "endswith"],
    &["+", "-", "&"],
    &["*", "/", "%"],
];
const COMPARISONS: usize = 1;

pub(super) struct Term {
    pub form: Form,
    pub origin: Origin,
}

pub(super) enum Form {
    Text(String),
    Number(i64),
    Array(Vec<String>),
    /// A property or a variable, without its `$`.
    Named(String),
    /// The function's name is in lower case.
    Call(String, Vec<Term>),
    Not(Box<Term>),
    Comparison(&'static str, Box<[Term; 2]>),
    /// One operator, applied from left to right.
    Chain(&'static str, Vec<Term>),
}

pub(super) fn read(scanner: &mut Scanner) -> Result<Term> {
    chain(scanner, 0, 0)
}

/// Takes a call that is a statement, and says where it is.
pub(super) fn read_call(scanner: &mut Scanner) -> Result<Origin> {
    operand(scanner, 0).map(|call| call.origin)
}

/// Takes `$name`, and returns the name.
pub(super) fn name(scanner: &mut Scanner) -> Result<(String, Origin)> {
    tokens::skip_blank(scanner)?;
    let start = scanner.at;
    if !scanner.take("$") {
        return Err(scanner.here().refuse("expected a variable", "write one such as $!name or $.name"));
    }
    let mut name: String = ["$", "/"].into_iter().find(|sign| scanner.take(sign)).unwrap_or_default().into();
    name += &scanner.take_while(|letter| letter.is_ascii_alphanumeric() || "_-.!@[]".contains(letter));
    // The `!` of `$msg!="x"`.
    if name.len() > 1 && scanner.text_since(start).ends_with('!') && scanner.peek() == Some('=') {
        name.pop();
        scanner.at -= 1;
    }
    Ok((name, scanner.since(start)))
}

/// Reads the operators of `level` and the tighter ones.
fn chain(scanner: &mut Scanner, level: usize, mut depth: usize) -> Result<Term> {
    let Some(operators) = OPERATORS.get(level) else { return operand(scanner, depth) };
    tokens::skip_blank(scanner)?;
    let (start, mut left, mut last) = (scanner.at, chain(scanner, level + 1, depth)?, None);
    while let Some(operator) = take_operator(scanner, operators)? {
        let goes_on = last == Some(operator) && level != COMPARISONS;
        depth += usize::from(!goes_on && last.is_some());
        let right = chain(scanner, level + 1, depth)?;
        last = Some(operator);
        let form = match &mut left.form {
            Form::Chain(_, parts) if goes_on => {
                parts.push(right);
                continue;
            }
            _ if level == COMPARISONS => Form::Comparison(operator, Box::new([left, right])),
            _ => Form::Chain(operator, vec![left, right]),
        };
        left = Term { form, origin: scanner.since(start) };
    }
    Ok(left)
}

/// Takes nothing, not even blanks, unless one is next.
fn take_operator(scanner: &mut Scanner, operators: &[&'static str]) -> Result<Option<&'static str>> {
    let mut ahead = scanner.clone();
    tokens::skip_blank(&mut ahead)?;
    let is_word = |operator: &str| operator.starts_with(char::is_alphabetic);
    let found = operators.iter().find(|it| if is_word(it) { ahead.take_keyword(it) } else { ahead.take(it) });
    Ok(found.copied().inspect(|_| *scanner = ahead))
}

fn operand(scanner: &mut Scanner, depth: usize) -> Result<Term> {
    tokens::skip_blank(scanner)?;
    let start = scanner.at;
    if depth > MAX_NESTING {
        return Err(scanner.here().refuse(format!("this expression nests more than {MAX_NESTING} deep"), "split it"));
    }
    let form = match scanner.peek().unwrap_or_default() {
        _ if scanner.take_keyword("not") => Form::Not(Box::new(operand(scanner, depth + 1)?)),
        _ if scanner.take("(") => {
            let inner = chain(scanner, 0, depth + 1)?;
            return tokens::expect(scanner, ")").map(|()| inner);
        }
        _ if scanner.take("-") => match operand(scanner, depth + 1)? {
            Term { form: Form::Number(number), .. } => Form::Number(number.wrapping_neg()),
            inner => Form::Call("-".to_owned(), vec![inner]),
        },
        '$' => Form::Named(name(scanner)?.0),
        '[' => Form::Array(tokens::values(scanner)?),
        '0'..='9' => Form::Number(number(scanner)?),
        'a'..='z' | 'A'..='Z' => call(scanner, depth + 1)?,
        _ => Form::Text(tokens::value(scanner)?),
    };
    Ok(Term { form, origin: scanner.since(start) })
}

fn number(scanner: &mut Scanner) -> Result<i64> {
    let start = scanner.at;
    let text = scanner.take_while(|letter| letter.is_ascii_alphanumeric() || letter == '.').to_ascii_lowercase();
    let (digits, radix) = digits_and_radix(&text);
    i64::from_str_radix(digits, radix).map_err(|_| {
        let hint = "write a whole number below 2^63, such as 22, 026 (octal) or 0x16, or put the text in quotes";
        scanner.since(start).refuse(format!("{text} is not a number"), hint)
    })
}

/// Reads the start of a number as C does.
pub(super) fn digits_and_radix(text: &str) -> (&str, u32) {
    text.strip_prefix("0x").map_or((text, if text.starts_with('0') { 8 } else { 10 }), |digits| (digits, 16))
}

fn call(scanner: &mut Scanner, depth: usize) -> Result<Form> {
    let start = scanner.at;
    let name = scanner.take_while(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let origin = scanner.since(start);
    if !tokens::take(scanner, "(")? {
        return Err(origin.refuse("expected a value", format!("write ${name} for a property, or \"{name}\" for text")));
    }
    let mut arguments = Vec::new();
    while !tokens::take(scanner, ")")? {
        if !arguments.is_empty() && !scanner.take(",") {
            tokens::expect(scanner, ")")?;
        }
        arguments.push(chain(scanner, 0, depth)?);
    }
    Ok(Form::Call(name.to_ascii_lowercase(), arguments))
}
