use anyhow::Result;

use super::{Feed, Sources};
use crate::child::Kit;

pub fn start(_kit: &mut Kit, _feed: &mut Feed) -> Result<Box<dyn Sources>> {
    anyhow::bail!("this build has no tail reader")
}
