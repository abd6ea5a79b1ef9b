//! An expression, compiled.

use regex::bytes::Regex;

use super::context::Context;
use super::matcher::Test;
use crate::expression::{Operand, Sort, apply};
use crate::field::Field;
use crate::fields::{MAX_FIELDS_BYTES, Value};
use crate::filter_spec::{Expression, Function};
use crate::format::Template;
use crate::pattern::Longest;
use crate::record::Record;
use crate::table::{TableId, Tables};

/// Each match before the wanted one takes a search, and a sender may have chosen the number.
const MAX_MATCH_NUMBER: usize = 255;

#[derive(Clone, Debug)]
pub(super) enum Evaluator {
    Text(String),
    Number(i64),
    Field(Field),
    Template(Template),
    Test(Test),
    Join(Vec<Evaluator>),
    Apply(Compiled, Vec<Evaluator>),
}

#[derive(Clone, Debug)]
pub(super) enum Compiled {
    Plain(Function),
    Matches(Regex),
    Extract(Box<Longest>),
    Lookup(Option<TableId>),
    Random,
}

impl Evaluator {
    pub fn new(expression: &Expression, tables: &Tables) -> Self {
        let (function, values) = match expression {
            Expression::Text(text) => return Self::Text(text.clone()),
            Expression::Number(number) => return Self::Number(*number),
            Expression::Field(field) => return Self::Field(field.clone()),
            Expression::Template(template) => return Self::Template(template.clone()),
            Expression::Test(condition) => return Self::Test(Test::new(condition, false, tables)),
            Expression::Apply(function, values) => (function, values.iter().map(|it| Self::new(it, tables)).collect()),
        };
        let compiled = match function {
            Function::Join => return Self::Join(values),
            Function::Matches(pattern) => Compiled::Matches(pattern.regex(false)),
            Function::Extract(pattern) => Compiled::Extract(Box::new(Longest::new(pattern, false))),
            Function::Lookup(table) => Compiled::Lookup(tables.find(table)),
            Function::Random => Compiled::Random,
            plain => Compiled::Plain(plain.clone()),
        };
        Self::Apply(compiled, values)
    }

    /// Null if it has no value. Also says whether the value is whole, with nothing lost to a limit.
    pub fn value<'c>(&mut self, record: &Record<'_>, context: &'c mut Context) -> (Value<'c>, bool) {
        context.stack.truncate(0);
        context.around.is_cut = false;
        self.push(record, context, false);
        (context.stack.at(0).value(), !context.around.is_cut)
    }

    pub fn is_true(&mut self, record: &Record<'_>, context: &mut Context) -> bool {
        let height = context.stack.height();
        self.push(record, context, false);
        let is_true = context.stack.at(height).number() != 0;
        context.stack.truncate(height);
        is_true
    }

    /// Leaves its value on the stack. With `as_text`, an array or object is written as JSON.
    fn push(&mut self, record: &Record<'_>, context: &mut Context, as_text: bool) {
        let height = context.stack.height();
        match self {
            Self::Text(text) => context.stack.begin_text().extend_from_slice(text.as_bytes()),
            Self::Number(number) => context.stack.push_integer(*number),
            Self::Field(field) => {
                let value = record.typed_value(field, &mut context.value).unwrap_or(Value::NULL);
                context.stack.push(Operand::of(value), as_text);
            }
            Self::Template(template) => context.filler.write_text(template, record, context.stack.begin_text()),
            Self::Test(test) => {
                let holds = test.holds(record, context);
                context.stack.push_integer(holds.into());
            }
            Self::Join(parts) => {
                context.stack.begin_text();
                for part in parts {
                    part.push(record, context, true);
                    context.around.is_cut |= !context.stack.join(height, limit(record));
                }
            }
            Self::Apply(function, values) => {
                use Function::{Append, Member, MemberIgnoringCase, ValuePairs};
                let takes_trees =
                    matches!(function, Compiled::Plain(Append | Member | MemberIgnoringCase | ValuePairs(_)));
                values.iter_mut().for_each(|value| value.push(record, context, !takes_trees));
                (context.around.now, context.around.limit) = (record.envelope.received, limit(record));
                function.reduce(height, context, as_text);
            }
        }
    }
}

/// Of a text that an expression builds. It grows with the message, so that no test misses the end of a long one.
fn limit(record: &Record<'_>) -> usize {
    MAX_FIELDS_BYTES + 1 + 4 * record.raw().len()
}

impl Compiled {
    fn reduce(&mut self, height: usize, context: &mut Context, as_text: bool) {
        let random = if matches!(self, Self::Random) { context.random() } else { 0 };
        let Context { stack, around, tables, .. } = context;
        stack.reduce(height, as_text, |values, out| {
            let first = values.at(0);
            let result = match self {
                Self::Plain(function) => return apply(function, values, around, out),
                Self::Matches(regex) => return Sort::Integer(regex.is_match(first.bytes).into()),
                Self::Random => {
                    let bound = first.whole_number().unwrap_or(0).unsigned_abs();
                    return Sort::Integer(random.checked_rem(bound).unwrap_or(0) as i64);
                }
                Self::Lookup(table) => table.and_then(|table| tables.get(table, first.bytes)).unwrap_or(Value::NULL),
                Self::Extract(regex) => {
                    let index = |at| usize::try_from(values.at(at).number()).ok().filter(|&it| it <= MAX_MATCH_NUMBER);
                    let found = index(1).zip(index(2)).and_then(|(nth, group)| regex.group(first.bytes, nth, group)?);
                    Value::text(found.unwrap_or(values.at(3).bytes))
                }
            };
            out.extend_from_slice(result.bytes);
            Operand::of(result).sort
        });
    }
}
