//! An expression, compiled.

use super::context::Context;
use super::matcher::Test;
use crate::field::Field;
use crate::fields::Value;
use crate::filter_spec::Expression;
use crate::format::Template;
use crate::record::Record;
use crate::table::Tables;

#[derive(Clone, Debug)]
pub(super) struct Evaluator {
    node: Node,
    text: Vec<u8>,
}

#[derive(Clone, Debug)]
enum Node {
    Text(String),
    Field(Field),
    Template(Template),
    Test(Test),
}

impl Evaluator {
    pub fn new(expression: &Expression, tables: &Tables) -> Self {
        let node = match expression {
            Expression::Text(text) => Node::Text(text.clone()),
            Expression::Field(field) => Node::Field(field.clone()),
            Expression::Template(template) => Node::Template(template.clone()),
            Expression::Test(condition) => Node::Test(Test::new(condition, false, tables)),
        };
        Self { node, text: Vec::new() }
    }

    pub fn value<'a>(&'a mut self, record: &Record<'a>, context: &mut Context) -> Value<'a> {
        match &mut self.node {
            Node::Text(text) => Value::text(text.as_bytes()),
            Node::Field(field) => record.typed_value(field, &mut self.text).unwrap_or(Value::text(b"")),
            Node::Template(template) => {
                self.text.clear();
                context.filler.write_text(template, record, &mut self.text);
                Value::text(&self.text)
            }
            Node::Test(test) => Value::number(if test.holds(record, context) { b"1" } else { b"0" }),
        }
    }

    pub fn is_true(&mut self, record: &Record<'_>, context: &mut Context) -> bool {
        !matches!(self.value(record, context).bytes, b"" | b"0")
    }
}
