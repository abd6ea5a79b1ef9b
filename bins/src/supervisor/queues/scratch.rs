//! The receive buffers and journals of processes, which lie beside the queues.

use std::fs::{self, File};
use std::io;

use ringlog_sys::mapping::allocate;

use super::{QueueStore, create, names_in};

/// More than the largest that any config makes.
const MAX_BYTES: u64 = 64 << 20;

impl QueueStore {
    /// One that is damaged, or of another size and still in use, is set aside and started afresh.
    pub fn open_scratch(&self, name: &str, size: u64) -> io::Result<File> {
        let path = self.places.queues.join(name);
        match File::open(&path).and_then(|file| Ok((file.metadata()?.len(), bytes_in_use(name, &file)))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) if crate::supervisor::damage::is_shortage(&error) => return Err(error),
            Ok((length, Some(_))) if length == size => {}
            Ok((length, Some(used))) if used < length || length == 0 => fs::remove_file(&path)?,
            Ok((_, Some(_))) => self.places.set_aside(&path, "was cut, or made for another `max_message_size`"),
            Ok((_, None)) | Err(_) => self.places.set_aside(&path, "is damaged or from a later release"),
        }
        let file = create(&path)?;
        if file.metadata()?.len() == 0 {
            allocate(&file, size).inspect_err(|_| drop(fs::remove_file(&path)))?;
        }
        Ok(file)
    }

    /// What a journal holds is still in its queue, but a receive buffer has the only copy of its datagrams.
    pub fn remove_scratch_except(&self, is_wanted: impl Fn(&str) -> bool) {
        for (name, _, used) in self.scratch_files().into_iter().filter(|(name, ..)| !is_wanted(name)) {
            let path = self.places.queues.join(&name);
            if name.ends_with(".landing") && used > 0 {
                self.places.set_aside(&path, "holds datagrams for a reader that is gone");
            }
            // One that stays is only in the way until the stop.
            let _ = fs::remove_file(path);
        }
    }

    /// Each with the bytes of it that matter.
    pub(super) fn scratch_files(&self) -> Vec<(String, File, u64)> {
        let open = |name: String| {
            let file = File::open(self.places.queues.join(&name))?;
            let used = bytes_in_use(&name, &file).unwrap_or(file.metadata()?.len().min(MAX_BYTES));
            Ok((name, file, used))
        };
        let is_scratch = |name: &String| name.ends_with(".landing") || name.ends_with(".journal");
        let all =
            names_in(&self.places.queues).and_then(|names| names.into_iter().filter(is_scratch).map(open).collect());
        all.inspect_err(|error| tracing::error!("cannot read the journals and receive buffers: {error}"))
            .unwrap_or_default()
    }
}

/// None for one that is damaged or from a later release.
fn bytes_in_use(name: &str, file: &File) -> Option<u64> {
    let used = if name.ends_with(".journal") {
        crate::output::journal_use(file)
    } else {
        crate::reader::recv_buffer_use(file)
    };
    used.ok()?.filter(|&used| used <= MAX_BYTES)
}
