//! Housekeeping: the slow jobs.

use anyhow::Result;

use crate::child::{Kit, Role};

pub fn start(_kit: &mut Kit) -> Result<Box<dyn Role>> {
    anyhow::bail!("this build has no housekeeping")
}
