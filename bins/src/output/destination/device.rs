use anyhow::Result;
use ringlog_config::plan::Output;

use super::Destination;
use crate::child::Kit;

pub fn open(_kit: &mut Kit, output: &Output) -> Result<Box<dyn Destination>> {
    anyhow::bail!("output {}: this build cannot write it", output.name)
}
