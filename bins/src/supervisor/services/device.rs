use super::{Granted, not_assigned};
use crate::protocol::Assignment;

pub fn open(_assignment: &Assignment, _output: &str) -> Granted<()> {
    Err(not_assigned())
}
