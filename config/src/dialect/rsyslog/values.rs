//! Gives the terms of one statement their meaning. `comparisons` and `functions` do so for those two kinds.

use ringlog_syslog::{Action, Condition, Expression, Field, FieldPath, Filter, Function, Scope};

use super::expression::{Form, Term, digits_and_radix};
use super::properties::{self, Property};
use super::script::{Script, Test};
use crate::dialect::Translation;
use crate::dialect::guard::{all, any, not, with_selectors};
use crate::error::{Origin, Result};

const GLOBALS_NOTE: &str = "each worker has `$/` variables of its own, and loses them at a reload or a kill, \
    so a message that is run again after a kill may be routed differently";
const ORDER_NOTE: &str =
    "a member that is set later comes last in the object's JSON; rsyslog puts it in this one's place";
const TRUTH_NOTE: &str = "any number but 0 is true; in rsyslog a multiple of 256 is false here too";
const INDEX_NOTE: &str = "this changes the array itself; rsyslog takes the index for a part of a new name";

pub(super) struct Values<'a> {
    pub script: &'a Script,
    pub translation: &'a mut Translation,
    /// What has to run before the statement, since an expression cannot change the record.
    pub before: Vec<Filter>,
    /// The parts of `and` and `or` that have been passed, each with whether it held.
    passed: Vec<(Condition, bool)>,
    /// The variables that have been read so far, in lower case.
    pub variables: Vec<String>,
}

impl<'a> Values<'a> {
    pub fn new(script: &'a Script, translation: &'a mut Translation) -> Self {
        Values { script, translation, before: Vec::new(), passed: Vec::new(), variables: Vec::new() }
    }

    /// The condition of a branch.
    pub fn test(&mut self, test: &Test) -> Result<Condition> {
        Ok(with_selectors(match test {
            Test::Selector(select) => Condition::Select(*select),
            Test::Property(filter) => match properties::filter_condition(self.script, filter)? {
                of_input if filter.property == "inputname" => self.of_inputs(of_input),
                other => other,
            },
            Test::Expression(term) => {
                if is_count(term) {
                    self.translation.note(&term.origin, TRUTH_NOTE);
                }
                self.condition(term)?
            }
            Test::Else => all([]),
        }))
    }

    fn condition(&mut self, term: &Term) -> Result<Condition> {
        Ok(match &term.form {
            Form::Not(inner) => not(self.condition(inner)?),
            Form::Chain(operator @ ("and" | "or"), parts) => {
                let (start, is_and) = (self.passed.len(), *operator == "and");
                for part in parts {
                    let condition = self.condition(part)?;
                    self.passed.push((condition, is_and));
                }
                let parts = self.passed.drain(start..).map(|(part, _)| part);
                if is_and { all(parts) } else { any(parts) }
            }
            Form::Comparison("!=" | "<>", sides) => not(truth(self.compare("!=", sides, &term.origin)?)),
            _ => truth(self.value(term)?),
        })
    }

    pub fn value(&mut self, term: &Term) -> Result<Expression> {
        Ok(match &term.form {
            Form::Text(text) => {
                self.makes_text(text);
                Expression::Text(text.clone())
            }
            Form::Number(number) => Expression::Number(*number),
            Form::Array(texts) => Expression::Text(texts[0].clone()),
            Form::Named(name) => self.named(name, &term.origin)?,
            Form::Call(name, arguments) => self.call(name, arguments, &term.origin)?,
            Form::Not(_) | Form::Chain("and" | "or", _) => test(with_selectors(self.condition(term)?)),
            Form::Comparison("!=" | "<>", sides) => self.difference(sides, &term.origin)?,
            Form::Comparison(operator, sides) => self.compare(operator, sides, &term.origin)?,
            Form::Chain("&", parts) => Expression::Apply(Function::Join, self.each(parts)?),
            Form::Chain(operator, parts) => {
                let function = match *operator {
                    "+" => Function::Add,
                    "-" => Function::Subtract,
                    "*" => Function::Multiply,
                    "/" => Function::Divide,
                    _ => Function::Remainder,
                };
                let mut values = self.each(parts)?;
                if let [Some(first), Some(second)] = [&parts[0], &parts[1]].map(literal_number) {
                    values.splice(..2, [first, second].map(Expression::Number));
                }
                Expression::Apply(function, values)
            }
        })
    }

    pub fn each(&mut self, terms: &[Term]) -> Result<Vec<Expression>> {
        terms.iter().map(|term| self.value(term)).collect()
    }

    /// The variable that a statement changes.
    pub fn target(&mut self, name: &str, origin: &Origin) -> Result<FieldPath> {
        let path = properties::target(self.script, name).map_err(|error| origin.blame(error))?;
        let hint = "write one such as $!name or $.name";
        let path = path.ok_or_else(|| origin.refuse(format!("`${name}` is not a variable"), hint))?;
        if path.scope() == Scope::Global {
            self.translation.note(origin, GLOBALS_NOTE);
        }
        if name.ends_with(']') {
            self.translation.note(origin, INDEX_NOTE);
        }
        Ok(path)
    }

    /// The variable that `unset` or the end of a loop removes.
    pub fn removed(&mut self, name: &str, origin: &Origin) -> Result<FieldPath> {
        let path = self.target(name, origin)?;
        // `$.` is seldom written as a whole.
        if path.depth() > usize::from(path.scope() == Scope::Variable) {
            self.translation.note(origin, ORDER_NOTE);
        }
        Ok(path)
    }

    /// Templates say what becomes of a control character, if a variable can have one.
    pub fn makes_text(&self, text: &str) {
        self.script.makes_controls.update(|so_far| so_far || text.contains(char::is_control));
    }

    /// Has `action` run before the statement, for the records that come this far in its expression.
    pub fn run_before(&mut self, action: Action) {
        let passed = self.passed.iter().map(|(part, held)| if *held { part.clone() } else { not(part.clone()) });
        self.before.push(Filter { when: (!self.passed.is_empty()).then(|| all(passed)), then: action });
    }

    fn named(&mut self, name: &str, origin: &Origin) -> Result<Expression> {
        properties::difference(name).inspect(|text| self.translation.note(origin, text));
        Ok(match properties::value(self.script, name).map_err(|error| origin.blame(error))? {
            Property::Text(text) => Expression::Text(text),
            Property::Template(template) => Expression::Template(template),
            Property::Field(Field::Input) => {
                Expression::Template(properties::input_name(self.script).map_err(|error| origin.blame(error))?)
            }
            Property::Field(field) => {
                self.variables.extend(matches!(field, Field::Named(_)).then(|| name.to_ascii_lowercase()));
                Expression::Field(field)
            }
        })
    }
}

pub(super) fn test(condition: Condition) -> Expression {
    Expression::Test(Box::new(condition))
}

/// Whether it may well be a number other than 0 and 1.
fn is_count(term: &Term) -> bool {
    match &term.form {
        Form::Chain(operator, _) => !["and", "or"].contains(operator),
        Form::Call(name, _) => {
            ["strlen", "cnum", "parse_time", "ip", "hash"].iter().any(|start| name.starts_with(start))
        }
        other => matches!(other, Form::Named(_)),
    }
}

fn truth(value: Expression) -> Condition {
    match value {
        Expression::Test(condition) => *condition,
        Expression::Number(0) => any([]),
        Expression::Number(_) => all([]),
        other => Condition::Is(other),
    }
}

/// Where rsyslog makes a number of a literal text as it loads, it reads octal and hexadecimal too.
pub(super) fn literal_number(term: &Term) -> Option<i64> {
    match &term.form {
        Form::Number(number) => Some(*number),
        Form::Text(text) => {
            let (digits, radix) = text.strip_prefix('-').map_or(digits_and_radix(text), |digits| (digits, 10));
            let digits = digits.chars().map_while(|digit| digit.to_digit(radix));
            let number = digits.fold(0, |sum: i64, digit| sum.wrapping_mul(radix.into()).wrapping_add(digit.into()));
            Some(if text.starts_with('-') { number.wrapping_neg() } else { number })
        }
        _ => None,
    }
}
