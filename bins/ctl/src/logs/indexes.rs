//! The indexes in `state_dir`, and finding each one's file by its content.

use std::fs::File;
use std::io;
use std::path::Path;

use ringlog_index::names::{IndexId, LogId, indexes_in, parsed_names};
use ringlog_index::{Block, Blocks, Header, line_check, split_lines};
use ringlog_ipc::index::Store;
use ringlog_sys::directory::Directory;
use ringlog_sys::files::unless_missing;

use super::{LogFile, Text};

/// A first block that is longer is recognised by its first lines alone.
const PROBE_BYTES: usize = 16 << 10;
const MIN_PROBE_LINES: usize = 8;

/// None where `state_dir` has no index at all.
#[derive(Default)]
pub struct Indexes(Option<Directory>);

pub struct Index {
    pub id: IndexId,
    pub header: Header,
    pub file: File,
    /// Where the blocks begin.
    pub first_block: u64,
}

impl Indexes {
    /// A tenant may open them, and those of its own files, but not list them.
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let directory = Directory::locate(&Store::Indexes.path(state_dir));
        directory.map(Some).or_else(|error| unless_missing(error, None)).map(Indexes)
    }

    pub fn logs(&self) -> io::Result<Vec<LogId>> {
        self.0.as_ref().map_or(Ok(Vec::new()), |all| parsed_names(all, ""))
    }

    /// Oldest first.
    pub fn ids(&self, log: LogId) -> io::Result<Vec<IndexId>> {
        let listed = self.directory(log).and_then(|directory| indexes_in(&directory, log));
        listed.or_else(|error| unless_missing(error, Vec::new()))
    }

    pub fn file(&self, id: IndexId) -> io::Result<File> {
        self.directory(id.log)?.read(&id.index_name())
    }

    pub fn index(&self, id: IndexId) -> io::Result<Index> {
        let file = self.file(id)?;
        match Header::read(&file)? {
            (header, first_block) if LogId::of(&header.path.0) == id.log => Ok(Index { id, header, file, first_block }),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is of another path")),
        }
    }

    /// The latest that can be read, which says what path the others are of.
    pub fn latest(&self, log: LogId) -> Option<Index> {
        self.ids(log).ok()?.into_iter().rev().find_map(|id| self.index(id).ok())
    }

    /// Whether lines have been written at this very path.
    pub fn has(&self, path: &Path) -> bool {
        self.latest(LogId::of(path.as_os_str().as_encoded_bytes())).is_some()
    }

    fn directory(&self, log: LogId) -> io::Result<Directory> {
        self.0.as_ref().ok_or(io::ErrorKind::NotFound)?.enter(&log.to_string())
    }
}

impl Index {
    /// Those that have lines.
    pub fn blocks(&self) -> impl Iterator<Item = io::Result<Block>> {
        Blocks::after(&self.file, self.first_block).filter(|block| !block.as_ref().is_ok_and(Block::is_end))
    }

    /// Whether the file has the start of what this describes.
    fn begins_in(&self, block: &Block, file: &LogFile) -> io::Result<bool> {
        // Restart points can be damaged.
        Ok(self.begins_with(block, Text::skipping(file.file.clone())?).unwrap_or(false)
            || block.offset > 0 && self.begins_with(block, Text::new(file.file.clone())?)?)
    }

    fn begins_with(&self, block: &Block, mut text: Text) -> io::Result<bool> {
        let mut start = Vec::new();
        text.read(block.offset, PROBE_BYTES.min(block.text_bytes as usize), &mut start)?;
        if start.len() == PROBE_BYTES
            && let Ok(lines) = block.read_lines(&self.file)
        {
            let whole = Vec::from_iter(split_lines(&start).filter(|line| line.ends_with(b"\n")));
            if whole.len() >= MIN_PROBE_LINES {
                return Ok(whole.iter().zip(&lines.all).all(|(line, known)| line_check(line) == known.check));
            }
        }
        text.read(block.offset, block.text_bytes as usize, &mut start)?;
        Ok(block.matches(&start))
    }
}

/// For each of a path's indexes, which of its files begins as the index does. Both are oldest first.
pub fn locate(indexes: &[&Index], files: &[LogFile]) -> Vec<Option<usize>> {
    let (mut places, mut is_taken) = (vec![None; indexes.len()], vec![false; files.len()]);
    // Files are usually in the order of their indexes, which also settles those that begin alike.
    let mut next = files.len();
    for (place, index) in places.iter_mut().zip(indexes).rev() {
        let Some(Ok(block)) = index.blocks().next() else { continue };
        let mut candidates = (0..next).rev().chain(next..files.len()).filter(|&at| !is_taken[at]);
        *place = candidates.find(|&at| index.begins_in(&block, &files[at]).unwrap_or(false));
        if let Some(at) = *place {
            is_taken[at] = index.header.start == 0;
            next = at + usize::from(!is_taken[at]);
        }
    }
    places
}
