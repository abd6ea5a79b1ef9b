//! What is refused at the start, before any line is read.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::unistd::{AccessFlags, access, geteuid};
use ringlog_config::plan::Plan;

use super::Options;

pub fn check(options: &Options, plan: &Plan) -> Result<()> {
    if let Some(fault) = plan.missing_programs().pop() {
        bail!(fault);
    }
    let Some(path) = &options.dead_letters else { return Ok(()) };
    can_write(&std::path::absolute(path)?)
        .with_context(|| format!("uid {} cannot write --dead-letters {}", geteuid(), path.display()))
}

/// It creates nothing, so that the file's presence still means that there are dead letters.
fn can_write(path: &Path) -> io::Result<()> {
    let nearest = path.ancestors().find(|part| part.exists()).unwrap_or(path);
    match (nearest == path, nearest.is_dir()) {
        (true, true) => Err(io::ErrorKind::IsADirectory.into()),
        (true, false) => Ok(access(nearest, AccessFlags::R_OK | AccessFlags::W_OK)?),
        (false, true) => Ok(access(nearest, AccessFlags::W_OK | AccessFlags::X_OK)?),
        (false, false) => Err(io::ErrorKind::NotADirectory.into()),
    }
}
