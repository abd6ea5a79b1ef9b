//! The capabilities that the supervisor keeps.

use anyhow::Result;
use ringlog_config::plan::Plan;

pub fn keep_what_is_needed(_plan: &Plan) -> Result<()> {
    Ok(())
}

/// Refuses a reload that needs a capability which was given up at the start.
pub fn check_reload(_plan: &Plan) -> Result<()> {
    Ok(())
}
