//! Comparisons. One of a property with literals becomes a plain condition, which is quicker, and easier to read.

use ringlog_syslog::{Condition, Expression, Facility, Field, Function, Severity};

use super::expression::{Form, Term};
use super::values::{Values, test};
use crate::dialect::guard::{any, not, one_of};
use crate::error::{Origin, Result};

const NOT_NOTE: &str = "as in rsyslog, `not` takes only the value after it, so this compares 0 or 1; \
    write not ($msg contains \"text\"), with the parentheses";
const VARIABLE_NOTE: &str = "if the variable on the right holds a number, it is compared as one; \
    rsyslog 8.2302 finds it equal to no other number";
const ARRAY_NOTE: &str = "a number is compared with the whole array; rsyslog looks only at the array's least text";
const PREFIX_NOTE: &str = "the text must have the whole start; in rsyslog a shorter or empty one passes too";
const LARGE_NOTE: &str = "the numbers are compared in full; rsyslog 8.2302 errs where they are 2^31 or more apart";

impl Values<'_> {
    /// `!=` is compared as `==` is, for the caller to negate.
    pub fn compare(&mut self, operator: &str, [left, right]: &[Term; 2], origin: &Origin) -> Result<Expression> {
        let is_equality = matches!(operator, "==" | "!=");
        let is_literal = |term: &Term| matches!(term.form, Form::Text(_) | Form::Array(_));
        let swaps = matches!(left.form, Form::Array(_)) || is_literal(left) && is_property(right);
        let (left, right) = if is_equality && swaps && !is_literal(right) { (right, left) } else { (left, right) };
        let is_input = matches!(&left.form, Form::Named(name) if name.eq_ignore_ascii_case("inputname"));
        let subject = self.value(left)?;
        let is_ordering = operator.starts_with(['<', '>']);
        let others = match &right.form {
            Form::Array(texts) if !is_ordering => texts.iter().cloned().map(Expression::Text).collect(),
            _ => vec![self.value(right)?],
        };
        self.note_differences(operator, left, right, origin);
        let plain = match (&subject, others.as_slice()) {
            (Expression::Field(field), [Expression::Number(number)]) if is_equality || is_ordering => {
                of_number(field, operator, *number)
            }
            _ if is_ordering => None,
            _ if is_input && !operator.ends_with("_i") => {
                of_texts(&Expression::Field(Field::Input), operator, &others).map(|it| self.of_inputs(it))
            }
            _ => of_texts(&subject, operator, &others),
        };
        if let Some(condition) = plain {
            return Ok(test(condition));
        }
        let function = match operator.trim_end_matches("_i") {
            _ if is_equality && matches!(right.form, Form::Array(_)) => Function::OneOf,
            "==" | "!=" => Function::Equals,
            "<" => Function::Less,
            "<=" => Function::AtMost,
            ">" => Function::Greater,
            ">=" => Function::AtLeast,
            "contains" => Function::Contains,
            "startswith" => Function::Prefix,
            _ => Function::Suffix,
        };
        let values = [subject].into_iter().chain(others);
        Ok(Expression::Apply(
            function,
            if operator.ends_with("_i") { values.map(lowered).collect() } else { values.collect() },
        ))
    }

    /// `!=` as a value, which for two texts is more than 0 or 1.
    pub fn difference(&mut self, sides: &[Term; 2], origin: &Origin) -> Result<Expression> {
        let is_priority = |field: &Field| matches!(field, Field::Severity | Field::Facility);
        let has_array = sides.iter().any(|side| matches!(side.form, Form::Array(_)));
        Ok(match self.compare("!=", sides, origin)? {
            Expression::Apply(Function::Equals, values) => Expression::Apply(Function::Differs, values),
            Expression::Test(equal)
                if has_array || is_property(&sides[0]) && equal.field().is_some_and(is_priority) =>
            {
                test(not(*equal))
            }
            Expression::Test(_) => Expression::Apply(Function::Differs, self.each(sides)?),
            one_of => test(not(Condition::Is(one_of))),
        })
    }

    /// Puts the inputs' own names in the place of a test of rsyslog's names for them.
    pub fn of_inputs(&self, condition: Condition) -> Condition {
        let wanted = self.script.input_names.iter().filter(|(_, name)| holds(&condition, name));
        let names: Vec<String> = wanted.map(|(own, _)| own.clone()).collect();
        if names.is_empty() { any([]) } else { one_of(Field::Input, names) }
    }

    fn note_differences(&mut self, operator: &str, left: &Term, right: &Term, origin: &Origin) {
        let is_calculated = matches!(left.form, Form::Chain("+" | "-" | "*" | "/" | "%", _));
        let note = match (operator, &right.form) {
            ("==" | "!=", Form::Number(_)) if matches!(left.form, Form::Not(_)) => return,
            _ if matches!(left.form, Form::Not(_)) => NOT_NOTE,
            ("==" | "!=", Form::Array(_)) if is_calculated || operator == "!=" && is_variable(left) => ARRAY_NOTE,
            ("==" | "!=", _) if is_variable(right) => VARIABLE_NOTE,
            ("startswith_i", _) => PREFIX_NOTE,
            ("<" | "<=" | ">" | ">=", _) if is_large(left) || is_large(right) => LARGE_NOTE,
            _ => return,
        };
        self.translation.note(origin, note);
    }
}

/// For a test of `inputname`, whose values are known at once.
fn holds(condition: &Condition, name: &str) -> bool {
    match condition {
        Condition::Any(parts) => parts.iter().any(|part| holds(part, name)),
        Condition::Not(inner) => !holds(inner, name),
        Condition::Prefix(_, start) => name.starts_with(start),
        Condition::Suffix(_, end) => name.ends_with(end),
        Condition::Contains(_, part) => name.contains(part),
        Condition::Regex(_, pattern) => regex::Regex::new(pattern.as_str()).is_ok_and(|regex| regex.is_match(name)),
        Condition::IgnoreCase(inner) => holds(inner, &name.to_ascii_lowercase()),
        other => other.wanted_values().is_some_and(|(_, texts)| texts.iter().any(|text| text == name)),
    }
}

fn is_variable(term: &Term) -> bool {
    matches!(&term.form, Form::Named(name) if name.starts_with(['!', '.', '/']))
}

fn is_property(term: &Term) -> bool {
    matches!(term.form, Form::Named(_)) && !is_variable(term)
}

fn is_large(term: &Term) -> bool {
    match &term.form {
        Form::Number(number) => i32::try_from(*number).is_err(),
        Form::Call(name, _) => ["ipv42num", "ip42num", "hash32", "hash64"].contains(&name.as_str()),
        _ => false,
    }
}

fn lowered(value: Expression) -> Expression {
    match value {
        Expression::Text(text) => Expression::Text(text.to_ascii_lowercase()),
        other => Expression::Apply(Function::Lower, vec![other]),
    }
}

/// None unless the field is always a plain number.
fn of_number(field: &Field, operator: &str, number: i64) -> Option<Condition> {
    matches!(field, Field::Pri | Field::FacilityCode | Field::SeverityCode | Field::Version).then_some(())?;
    let (low, high) = match operator {
        "<" => (i64::MIN, number.checked_sub(1)?),
        "<=" => (i64::MIN, number),
        ">" => (number.checked_add(1)?, i64::MAX),
        ">=" => (number, i64::MAX),
        _ => return Some(Condition::Equals(field.clone(), number.to_string())),
    };
    Some(Condition::Between(field.clone(), low, high))
}

fn of_texts(subject: &Expression, operator: &str, others: &[Expression]) -> Option<Condition> {
    let (field, is_lowered) = match subject {
        Expression::Field(field) => (field, false),
        Expression::Apply(Function::Lower, values) if let [Expression::Field(field)] = &values[..] => (field, true),
        _ => return None,
    };
    let texts = others.iter().map(|other| if let Expression::Text(text) = other { Some(text.clone()) } else { None });
    let mut texts: Vec<String> = texts.collect::<Option<_>>()?;
    // A condition sees an object as compact JSON, and rsyslog sees it with spaces and other escapes.
    let is_safe = |text: &String| match operator {
        "==" | "!=" => !text.starts_with(['{', '[']),
        _ => text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.=@".contains(&byte)),
    };
    if matches!(field, Field::Named(_)) && !texts.iter().all(is_safe) {
        return None;
    }
    // A property in lower case never holds a capital.
    texts.retain(|text| !is_lowered || operator.ends_with("_i") || *text == text.to_ascii_lowercase());
    let each = |test: fn(Field, String) -> Condition| any(texts.iter().map(|text| test(field.clone(), text.clone())));
    let condition = match operator.trim_end_matches("_i") {
        "contains" => each(Condition::Contains),
        "startswith" => each(Condition::Prefix),
        "endswith" => each(Condition::Suffix),
        _ => equality(field, texts),
    };
    Some(if is_lowered || operator.ends_with("_i") { Condition::IgnoreCase(Box::new(condition)) } else { condition })
}

fn equality(field: &Field, texts: Vec<String>) -> Condition {
    // rsyslog reads a single name as it would in a selector: in any letter case, or by an alias.
    let name = match (field, texts.as_slice()) {
        (Field::Severity, [name]) => name.parse().ok().map(Severity::name),
        (Field::Facility, [name]) => name.parse().ok().map(Facility::name),
        _ => None,
    };
    one_of(field.clone(), name.map_or(texts, |name| vec![name.to_owned()]))
}
