//! One file that is being searched. It is not held open, and is found again by its first bytes if it has been rotated.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use memchr::memchr;

use super::paths::About;
use crate::logs::{Listings, Text, read_head};

const LINE_STEP_BYTES: usize = 16 << 10;
/// A longer line that has no index may be cut.
pub const MAX_LINE_BYTES: usize = 16 << 20;

pub struct Source {
    pub about: Arc<About>,
    pub listings: Listings,
    pub path: PathBuf,
    pub stat: Stat,
    pub head: Vec<u8>,
    pub is_compressed: bool,
    pub has_restart_points: bool,
    /// The lines before this offset have been searched already.
    pub start: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Stat {
    pub inode: u64,
    pub size: u64,
    /// In microseconds.
    pub modified: i64,
}

impl From<Metadata> for Stat {
    fn from(found: Metadata) -> Self {
        let modified = found.mtime().clamp(0, 1 << 37) * 1_000_000 + found.mtime_nsec() / 1000;
        Stat { inode: found.ino(), size: found.len(), modified }
    }
}

impl Source {
    pub fn is_in(&self, file: &Arc<File>) -> bool {
        read_head(file).is_ok_and(|head| head.starts_with(&self.head))
    }

    fn open(&self) -> io::Result<Arc<File>> {
        let is_same = |file: &Arc<File>| file.metadata().is_ok_and(|found| found.ino() == self.stat.inode);
        let flags = nix::libc::O_NONBLOCK | nix::libc::O_NOCTTY;
        match File::options().read(true).custom_flags(flags).open(&self.path).map(Arc::new) {
            Ok(file) if is_same(&file) && self.is_in(&file) => return Ok(file),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let files = self.listings.open(&self.about.path).0.into_iter().map(|found| found.file);
        let best = files.filter(|file| self.is_in(file)).max_by_key(is_same);
        best.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "it was removed during the search"))
    }
}

/// Reads a source's text. Ranges that follow each other never make it go back, which is costly in a compressed file.
#[derive(Default)]
pub struct Reader {
    open: Option<(Arc<File>, Text)>,
    /// The end of what was last read, and its offset.
    kept: (u64, Vec<u8>),
}

/// The text of a range, with the byte before it and the rest of its last line. A line belongs to the range in which it
/// starts, so ranges that meet share no line and leave none out, wherever they meet.
pub struct Chunk {
    /// The first is the one before `offset`.
    bytes: Vec<u8>,
    offset: u64,
    /// Why it ends early.
    pub error: Option<io::Error>,
}

impl Reader {
    /// With `skips`, what it reads must be checked against a block's hash.
    pub fn read(&mut self, source: &Source, range: Range<u64>, skips: bool) -> Chunk {
        let mut chunk = Chunk { bytes: Vec::new(), offset: range.start, error: None };
        for _ in 0..2 {
            chunk.bytes.clear();
            chunk.error = self.fill(source, &range, skips, &mut chunk.bytes).err();
            // logrotate's `copytruncate` may have moved the text to another file meanwhile.
            if self.open.as_ref().is_none_or(|(file, text)| text.is_compressed() || source.is_in(file)) {
                break;
            }
            *self = Reader::default();
        }
        self.kept = (range.end - 1, chunk.bytes.get((range.end - range.start) as usize..).unwrap_or_default().to_vec());
        chunk
    }

    fn fill(&mut self, source: &Source, range: &Range<u64>, skips: bool, out: &mut Vec<u8>) -> io::Result<()> {
        let (_, text) = match &mut self.open {
            Some(open) => open,
            none => {
                let file = source.open()?;
                none.insert((file.clone(), if skips { Text::skipping(file) } else { Text::new(file) }?))
            }
        };
        match range.start.checked_sub(1).map(|before| before.checked_sub(self.kept.0)) {
            None => out.push(b'\n'),
            Some(within) => out.extend(within.and_then(|at| self.kept.1.get(at as usize..)).unwrap_or_default()),
        }
        let (last, mut more) = ((range.end - range.start) as usize, Vec::new());
        let mut unseen = last;
        while out.get(unseen..).is_none_or(|rest| memchr(b'\n', rest).is_none()) && out.len() < last + MAX_LINE_BYTES {
            unseen = last.max(out.len());
            let wanted = if out.len() <= last { last + 1 - out.len() } else { LINE_STEP_BYTES };
            let read = text.read(range.start + out.len() as u64 - 1, wanted, &mut more);
            out.extend_from_slice(&more);
            if read.map(|()| more.len())? < wanted {
                break;
            }
        }
        Ok(())
    }
}

impl Chunk {
    /// As much of the range as the file has.
    pub fn bytes(&self, range: Range<u64>) -> &[u8] {
        let at = |offset: u64| ((offset - self.offset) as usize + 1).min(self.bytes.len());
        &self.bytes[at(range.start)..at(range.end)]
    }

    /// The lines that start in the range, and the offset of the first.
    pub fn lines(&self, range: Range<u64>) -> (u64, &[u8]) {
        let line_start = |offset: u64| {
            let before = ((offset - self.offset) as usize).min(self.bytes.len());
            memchr(b'\n', &self.bytes[before..]).map_or(self.bytes.len(), |newline| before + newline + 1)
        };
        let start = line_start(range.start);
        ((self.offset + start as u64).saturating_sub(1), &self.bytes[start..line_start(range.end)])
    }
}
