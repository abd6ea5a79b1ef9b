//! The functions of expressions. None allocates once the buffers have grown, and no result outgrows its limit.

mod functions;
mod numbers;
mod operand;
mod stack;
mod texts;
mod times;
mod value_pairs;

pub(crate) use functions::{Surroundings, apply};
pub(crate) use operand::{Operand, Sort};
pub(crate) use stack::Stack;
