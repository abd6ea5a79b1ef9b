//! Opens the note in which an output tells its successor which queued records are delivered already.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::supervisor::services::Granted;

/// A note is read only once, so that it never outlives the queue that it describes.
pub fn open(state_dir: &Path, output: &str, new: bool) -> Granted<()> {
    let path = state_dir.join(format!("{output}.delivered"));
    let file = File::options().read(!new).write(new).create(new).truncate(new).mode(0o600).open(&path)?;
    if !new {
        fs::remove_file(path)?;
    }
    Ok(((), vec![file.into()]))
}
