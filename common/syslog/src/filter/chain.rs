//! A program of one list and no outputs.

use super::draft::Draft;
use super::program::Program;
use super::run::{Observer, Verdict};
use crate::filter_spec::Filter;
use crate::record::Record;

/// Runs filters in order. It knows no named lists or tables; for those there is [`Program`].
#[derive(Clone, Debug, Default)]
pub struct FilterChain {
    program: Program,
    block: Option<usize>,
    draft: Draft,
}

struct Nobody;

impl Observer for Nobody {
    fn emit(&mut self, _: &Record<'_>, _: &[u16]) {}
}

impl FilterChain {
    pub fn new(filters: &[Filter]) -> Self {
        let mut program = Program::default();
        let block = program.add_input("", filters, 0).block;
        Self { program, block, draft: Draft::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.block.is_none()
    }

    /// The verdict, which is `Keep` at the list's end, and the record with the changes made up to then.
    #[inline]
    pub fn apply<'a>(&'a mut self, record: Record<'a>) -> (Verdict, Record<'a>) {
        let Some(block) = self.block else { return (Verdict::Keep, record) };
        (self.program.filter(block, &record, &mut self.draft, &mut Nobody), self.draft.made.applied_to(&record))
    }
}
