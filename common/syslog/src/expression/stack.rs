//! The values that an expression is working on, one after the other in a single buffer.

use super::operand::{Operand, Sort};
use crate::fields::Value;

#[derive(Clone, Debug, Default)]
pub(crate) struct Stack {
    bytes: Vec<u8>,
    /// For each value, its sort and where its bytes start.
    values: Vec<(Sort, usize)>,
    /// A function's result, until its arguments have gone.
    result: Vec<u8>,
}

/// The values of one function.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    bytes: &'a [u8],
    values: &'a [(Sort, usize)],
}

impl<'a> Arguments<'a> {
    pub fn get(self, index: usize) -> Option<Operand<'a>> {
        let &(sort, start) = self.values.get(index)?;
        let end = self.values.get(index + 1).map_or(self.bytes.len(), |&(_, next)| next);
        Some(Operand { sort, bytes: &self.bytes[start..end] })
    }

    /// An empty text for one that is missing.
    pub fn at(self, index: usize) -> Operand<'a> {
        self.get(index).unwrap_or(Operand { sort: Sort::Text, bytes: b"" })
    }

    pub fn after_first(self) -> impl Iterator<Item = Operand<'a>> {
        (1..).map_while(move |index| self.get(index))
    }
}

impl Stack {
    pub fn height(&self) -> usize {
        self.values.len()
    }

    /// Leaves the lowest `height` values.
    pub fn truncate(&mut self, height: usize) {
        self.bytes.truncate(self.values.get(height).map_or(self.bytes.len(), |&(_, start)| start));
        self.values.truncate(height);
    }

    pub fn at(&self, index: usize) -> Operand<'_> {
        Arguments { bytes: &self.bytes, values: &self.values }.at(index)
    }

    /// Adds a text, which the caller then appends to the buffer.
    pub fn begin_text(&mut self) -> &mut Vec<u8> {
        self.values.push((Sort::Text, self.bytes.len()));
        &mut self.bytes
    }

    pub fn push_integer(&mut self, number: i64) {
        self.values.push((Sort::Integer(number), self.bytes.len()));
        self.bytes.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }

    /// With `as_text`, an array or object is written as JSON.
    pub fn push(&mut self, operand: Operand<'_>, as_text: bool) {
        self.values.push((operand.sort, self.bytes.len()));
        match operand.value() {
            value @ Value { kind, .. } if as_text && kind.has_members() => value.write_spaced_json(&mut self.bytes),
            _ => self.bytes.extend_from_slice(operand.bytes),
        }
    }

    /// Makes one text of the values above `height`. Returns false if that is cut at `limit`.
    pub fn join(&mut self, height: usize, limit: usize) -> bool {
        let Some((sort, start)) = self.values.get_mut(height) else { return true };
        let (end, length) = (*start + limit, self.bytes.len());
        *sort = Sort::Text;
        self.values.truncate(height + 1);
        self.bytes.truncate(end);
        length <= end
    }

    /// Puts what `function` makes of the values above `height` in their place. It writes the bytes, unless they are
    /// those of an integer.
    pub fn reduce(&mut self, height: usize, as_text: bool, function: impl FnOnce(Arguments, &mut Vec<u8>) -> Sort) {
        let mut result = std::mem::take(&mut self.result);
        result.clear();
        let sort = function(Arguments { bytes: &self.bytes, values: &self.values[height..] }, &mut result);
        self.truncate(height);
        match sort {
            Sort::Integer(number) => self.push_integer(number),
            _ => self.push(Operand { sort, bytes: &result }, as_text),
        }
        self.result = result;
    }
}
