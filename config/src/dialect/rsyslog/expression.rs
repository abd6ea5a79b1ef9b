//! The condition of an `if`.

use ringlog_syslog::{Condition, Facility, Field, Severity};

use super::properties;
use super::tokens;
use crate::dialect::Scanner;
use crate::dialect::guard::{all, any, not, one_of};
use crate::dialect::posix_regex::{self, Syntax};
use crate::error::{Error, Result};
use crate::machine::{Machine, ThisMachine};

const MAX_NESTING: usize = 20;
/// A longer one stands before any that it starts with.
const OPERATORS: [&str; 12] =
    ["==", "!=", "<>", "<=", ">=", "<", ">", "contains_i", "contains", "startswith_i", "startswith", "endswith"];

enum Operand {
    Property { property: Field, is_lowered: bool },
    Values(Vec<String>),
    Test(Condition),
}

pub(super) fn read(scanner: &mut Scanner) -> Result<Condition> {
    chain(scanner, 0)
}

/// In rsyslog `and` binds no tighter than `or`: they apply from left to right.
fn chain(scanner: &mut Scanner, mut depth: usize) -> Result<Condition> {
    let (mut parts, mut is_and) = (vec![test(scanner, depth)?], None);
    let join = |parts, is_and| if is_and == Some(true) { all(parts) } else { any(parts) };
    loop {
        let next_is_and = tokens::take_keyword(scanner, "and")?;
        if !next_is_and && !scanner.take_keyword("or") {
            return Ok(join(parts, is_and));
        }
        if is_and == Some(!next_is_and) {
            (parts, depth) = (vec![join(parts, is_and)], depth + 1);
        }
        is_and = Some(next_is_and);
        parts.push(test(scanner, depth)?);
    }
}

fn test(scanner: &mut Scanner, depth: usize) -> Result<Condition> {
    tokens::skip_blank(scanner)?;
    let start = scanner.at;
    let left = operand(scanner, depth)?;
    tokens::skip_blank(scanner)?;
    let result = match (OPERATORS.into_iter().find(|operator| scanner.take(operator)), left) {
        (None, Operand::Test(condition)) => Ok(condition),
        (None, _) => Err(Error::new("expected a comparison").hint(format!("use one of {}", OPERATORS.join(", ")))),
        (Some(operator), left) => compare(left, operator, operand(scanner, depth)?),
    };
    result.map_err(|error| scanner.since(start).blame(error))
}

fn operand(scanner: &mut Scanner, depth: usize) -> Result<Operand> {
    tokens::skip_blank(scanner)?;
    let start = scanner.at;
    if depth > MAX_NESTING {
        return Err(scanner.here().refuse(format!("this condition nests more than {MAX_NESTING} deep"), "split it"));
    }
    if scanner.take_keyword("not") {
        let Operand::Test(condition) = operand(scanner, depth + 1)? else {
            let fault = "in rsyslog `not` takes only the value after it, so this comparison ignores the message";
            return Err(scanner.since(start).refuse(fault, "write not ($msg contains \"text\"), with the parentheses"));
        };
        return Ok(Operand::Test(not(condition)));
    }
    if scanner.take("(") {
        let condition = chain(scanner, depth + 1)?;
        return tokens::expect(scanner, ")").map(|()| Operand::Test(condition));
    }
    if scanner.take("$") {
        let name = scanner.take_while(|letter| letter.is_ascii_alphanumeric() || "_-$.!/".contains(letter));
        // The `!` of `$msg!="x"`.
        let name = name.strip_suffix('!').inspect(|_| scanner.at -= 1).unwrap_or(&name);
        if name.eq_ignore_ascii_case("$myhostname") {
            return Ok(Operand::Values(vec![ThisMachine::default().hostname().split('.').take(1).collect()]));
        }
        let property = properties::field(name).map_err(|error| scanner.since(start).blame(error))?;
        return Ok(Operand::Property { property, is_lowered: false });
    }
    if scanner.peek().is_some_and(|first| first.is_ascii_alphabetic()) {
        return function(scanner, depth + 1);
    }
    tokens::values(scanner).map(Operand::Values)
}

fn function(scanner: &mut Scanner, depth: usize) -> Result<Operand> {
    let start = scanner.at;
    let name = tokens::name(scanner).to_ascii_lowercase();
    let origin = scanner.since(start);
    let unsupported = || {
        let hint = "use a comparison, prifilt(\"selector\"), re_match($property, \"regex\") or tolower($property)";
        origin.refuse(format!("this use of `{name}` is not supported"), hint)
    };
    if !tokens::take(scanner, "(")? || tokens::take(scanner, ")")? {
        return Err(unsupported());
    }
    let mut arguments = vec![operand(scanner, depth)?];
    while tokens::take(scanner, ",")? {
        arguments.push(operand(scanner, depth)?);
    }
    tokens::expect(scanner, ")")?;
    Ok(match (name.as_str(), arguments.as_slice()) {
        ("prifilt", [Operand::Values(text)]) => {
            Operand::Test(Condition::Select(text.concat().parse().map_err(|error| origin.blame(error))?))
        }
        ("tolower", [Operand::Property { property, .. }]) => {
            Operand::Property { property: property.clone(), is_lowered: true }
        }
        ("re_match" | "re_match_i", [Operand::Property { property, is_lowered }, Operand::Values(text)]) => {
            let pattern =
                posix_regex::compile(&text.concat(), Syntax::Extended).map_err(|error| origin.blame(error))?;
            let test = Condition::Regex(property.clone(), pattern);
            Operand::Test(ignoring_case_if(*is_lowered || name.ends_with("_i"), test))
        }
        _ => return Err(unsupported()),
    })
}

fn compare(left: Operand, operator: &str, right: Operand) -> Result<Condition> {
    let (property, is_lowered, mut values) = match (left, right) {
        (Operand::Property { property, is_lowered }, Operand::Values(values)) => (property, is_lowered, values),
        (Operand::Values(values), Operand::Property { property, is_lowered })
            if ["==", "!=", "<>"].contains(&operator) =>
        {
            (property, is_lowered, values)
        }
        _ => {
            let error = Error::new("this comparison is not supported");
            return Err(error.hint("put a property on the left, and a text, number or array on the right"));
        }
    };
    // A property in lower case never holds a capital.
    values.retain(|value| !is_lowered || operator.ends_with("_i") || *value == value.to_ascii_lowercase());
    let field = &property;
    let each =
        |test: fn(Field, String) -> Condition| any(values.iter().map(|value| test(field.clone(), value.clone())));
    let test = match operator.trim_end_matches("_i") {
        "contains" => each(Condition::Contains),
        "startswith" => each(Condition::Prefix),
        "endswith" => each(Condition::Suffix),
        "==" | "!=" | "<>" => equality(&property, values),
        _ => return ordering(field, operator, &values),
    };
    let test = ignoring_case_if(is_lowered || operator.ends_with("_i"), test);
    Ok(if ["!=", "<>"].contains(&operator) { not(test) } else { test })
}

fn equality(property: &Field, values: Vec<String>) -> Condition {
    // rsyslog reads a single name as it would in a selector: in any letter case, or by an alias.
    let name = match (&property, values.as_slice()) {
        (Field::Severity, [name]) => name.parse().ok().map(Severity::name),
        (Field::Facility, [name]) => name.parse().ok().map(Facility::name),
        _ => None,
    };
    let values = name.map_or(values, |name| vec![name.to_owned()]);
    one_of(property.clone(), values)
}

fn ordering(field: &Field, operator: &str, values: &[String]) -> Result<Condition> {
    let Some(number) = values.first().and_then(|value| value.parse::<i32>().ok()).filter(|_| values.len() == 1) else {
        return Err(Error::new(format!("`{operator}` compares only with a number")).hint("write $syslogseverity <= 4"));
    };
    let number = i64::from(number);
    let (low, high) = match operator {
        "<" => (i64::MIN, number - 1),
        "<=" => (i64::MIN, number),
        ">" => (number + 1, i64::MAX),
        _ => (number, i64::MAX),
    };
    Ok(Condition::Between(field.clone(), low, high))
}

fn ignoring_case_if(ignores: bool, test: Condition) -> Condition {
    if ignores { Condition::IgnoreCase(Box::new(test)) } else { test }
}
