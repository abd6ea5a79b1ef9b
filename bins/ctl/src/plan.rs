//! The plan that the daemon would make of a config.

use std::path::Path;

use anyhow::Result;
use ringlog_config::plan::Plan;
use ringlog_config::{DEFAULT_CONFIG, Dialect, Overrides, builtin};

use crate::text::say;

pub fn load_plan(config: Option<&Path>, dialect: Option<Dialect>) -> Result<Plan> {
    let config = match config.or(Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.symlink_metadata().is_ok())) {
        Some(path) => ringlog_config::Opener::default().read(path, dialect)?,
        None => builtin::system().into(),
    };
    let (plan, missing) = config.plan_without_missing(&Overrides::default())?;
    missing.iter().for_each(say);
    Ok(plan)
}
