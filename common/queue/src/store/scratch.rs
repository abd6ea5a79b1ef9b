//! The receive buffers, held lines and journals of processes, which lie beside the queues.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use ringlog_sys::recv_buffer::RecvBuffer;
use ringlog_sys::sparse::{self, RESERVED_BYTES};

use super::{QueueStore, create, names_in};
use crate::spool::frames::read_up_to;

/// More than the largest that any config makes.
const MAX_BYTES: u64 = 64 << 20;
/// The first word of each. The output's `journal.rs` and the reader's `datagrams.rs` have the layouts.
pub const JOURNAL_FORMAT: u64 = u64::from_le_bytes(*b"RLJRNL04");
pub const RECV_BUFFER_FORMAT: u64 = u64::from_le_bytes(*b"RLLAND01");
/// The reader's `join/log.rs` has this layout. Each half has room for all that its limits let it hold.
pub const HELD_FORMAT: u64 = u64::from_le_bytes(*b"RLHELD01");
pub const HELD_FILE_BYTES: u64 = 7 << 20;
pub const OLDER_JOURNAL_FORMATS: [u64; 2] = [u64::from_le_bytes(*b"RLJRNL02"), u64::from_le_bytes(*b"RLJRNL03")];
/// The least that those had.
const OLDER_JOURNAL_BYTES: u64 = 512 << 10;
pub const JOURNAL_HEADER_BYTES: usize = 128;
/// The word that says what size a journal of an older format had, before it was given the present one.
pub const JOURNAL_OLDER_SIZE: usize = 32;
/// Room for the longest line of a standard format, since JSON can make six bytes of one, and for a few lines each of
/// thousands of files.
pub const JOURNAL_BYTES: u64 = 8 << 20;

impl QueueStore {
    /// One that is damaged, or of another size and still in use, is set aside and started afresh.
    pub fn open_scratch(&self, name: &str, size: u64) -> io::Result<File> {
        let path = self.dirs.queues.join(name);
        match File::open(&path).and_then(|file| Ok((file.metadata()?.len(), bytes_in_use(name, &file)))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) if ringlog_sys::files::is_shortage(&error) => return Err(error),
            Ok((length, Some(_))) if length == size => {}
            Ok((length, Some(_)))
                if (OLDER_JOURNAL_BYTES..size).contains(&length) && is_older_journal(&create(&path)?) =>
            {
                let file = create(&path)?;
                file.write_all_at(&length.to_ne_bytes(), JOURNAL_OLDER_SIZE as u64)
                    .and_then(|()| file.set_len(size))?;
            }
            Ok((length, Some(used))) if used < length && used <= JOURNAL_HEADER_BYTES as u64 || length == 0 => {
                fs::remove_file(&path)?
            }
            Ok((_, Some(_))) => self.dirs.set_aside(&path, "was cut, or made for another `max_message_size`"),
            Ok((_, None)) | Err(_) => self.dirs.set_aside(&path, "is damaged or from a later release"),
        }
        let file = create(&path)?;
        let is_sparse = !name.ends_with(".held");
        if file.metadata()?.len() == 0 {
            let reserved = if is_sparse { RESERVED_BYTES } else { size as usize };
            sparse::create(&file, size, reserved).inspect_err(|_| drop(fs::remove_file(&path)))?;
        }
        self.sparse_scratch.borrow_mut().extend(is_sparse.then(|| name.to_owned()));
        Ok(file)
    }

    pub(super) fn free_unused_scratch(&self) {
        self.sparse_scratch.borrow_mut().retain(|name| {
            let Ok(file) = File::options().read(true).write(true).open(self.dirs.queues.join(name)) else {
                return false;
            };
            let is_unused = || bytes_in_use(name, &file).is_some_and(|used| used <= JOURNAL_HEADER_BYTES as u64);
            // On failure it stays until the next time.
            let _ = sparse::free_unclaimed(&file, RESERVED_BYTES, || is_unused() && !is_older_journal(&file));
            true
        });
    }

    /// What a journal holds is still in its queue, but the others have the only copy of their messages.
    pub fn remove_scratch_except(&self, is_wanted: impl Fn(&str) -> bool) {
        for (name, _, used) in self.scratch_files().into_iter().filter(|(name, ..)| !is_wanted(name)) {
            let path = self.dirs.queues.join(&name);
            if name.ends_with(".landing") && used > 0 {
                self.dirs.set_aside(&path, "holds datagrams for a reader that is gone");
            } else if name.ends_with(".held") && used > 0 {
                self.dirs.set_aside(&path, "holds lines for a reader that is gone, or no longer joins any");
            }
            // One that stays is only in the way until the stop.
            let _ = fs::remove_file(path);
        }
    }

    /// Each with the bytes of it that matter.
    pub(super) fn scratch_files(&self) -> Vec<(String, File, u64)> {
        let open = |name: String| {
            let file = File::open(self.dirs.queues.join(&name))?;
            let used = bytes_in_use(&name, &file).unwrap_or(file.metadata()?.len().min(MAX_BYTES));
            Ok((name, file, used))
        };
        let is_scratch = |name: &String| [".landing", ".journal", ".held"].iter().any(|end| name.ends_with(end));
        let all =
            names_in(&self.dirs.queues).and_then(|names| names.into_iter().filter(is_scratch).map(open).collect());
        all.inspect_err(|error| tracing::error!("cannot read the journals and receive buffers: {error}"))
            .unwrap_or_default()
    }
}

fn is_older_journal(file: &File) -> bool {
    crate::memory::read(file, 0).is_ok_and(|format| OLDER_JOURNAL_FORMATS.contains(&format))
}

/// None for one that is damaged or from a later release.
pub fn bytes_in_use(name: &str, file: &File) -> Option<u64> {
    let mut header = [[0; 8]; 6];
    read_up_to(file, header.as_flattened_mut(), 0).ok()?;
    let size = file.metadata().ok()?.len();
    let used = match (name.ends_with(".journal"), header.map(u64::from_ne_bytes)) {
        (_, [0, ..]) => 0,
        (_, [format, .., held, _]) if name.ends_with(".held") => {
            (format == HELD_FORMAT).then_some(size * held.min(1))?
        }
        (true, [format, ..]) if format != JOURNAL_FORMAT && !OLDER_JOURNAL_FORMATS.contains(&format) => return None,
        (true, [_, state, ..]) if state as u32 == 0 => JOURNAL_HEADER_BYTES as u64,
        (true, [JOURNAL_FORMAT, .., end]) => end.min(size),
        (true, _) => size,
        (false, [RECV_BUFFER_FORMAT, _, batch, _, counted, _])
            if counted != batch && RecvBuffer::is_occupied(file).ok()? =>
        {
            size
        }
        (false, [RECV_BUFFER_FORMAT, ..]) => 0,
        _ => return None,
    };
    (used <= MAX_BYTES).then_some(used)
}
