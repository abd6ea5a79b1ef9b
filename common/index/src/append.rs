//! Adds to an index. The caller holds the lock of the index's directory for as long as a block is open.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::block::{Block, Blocks};
use crate::header::Header;
use crate::lines::{Encoder, split_lines};
use crate::notes::{self, Note};

/// A block takes no further write once it has this much text, which is the least that a search reads.
const BLOCK_TEXT_BYTES: u32 = 256 << 10;

/// The run of the daemon that is writing, and its boot.
#[derive(Clone, Copy)]
pub struct Run {
    pub run: u64,
    pub boot: u64,
}

pub struct Appender {
    pub file: File,
    pub header: Header,
    /// Of the file. What a failed write has left there stays, and is sealed with the next block.
    end: u64,
    /// How far the log file is described.
    pub text_end: u64,
    pub is_ended: bool,
    open: Option<Box<OpenBlock>>,
}

struct OpenBlock {
    block: Block,
    encoder: Encoder,
    hasher: blake3::Hasher,
}

impl Appender {
    /// For an empty file.
    pub fn create(file: File, header: Header) -> io::Result<Self> {
        Ok(Appender { end: header.write(&file)?, text_end: header.start, is_ended: false, open: None, file, header })
    }

    pub fn open(file: File) -> io::Result<Self> {
        let (header, end) = Header::read(&file)?;
        let last = Block::last(&file, end)?;
        let mut appender = Appender { end, text_end: header.start, is_ended: false, open: None, file, header };
        last.inspect(|block| appender.pass(block));
        appender.pass_rest().map(|()| appender)
    }

    /// Takes in what others have added while the lock was not held.
    pub fn catch_up(&mut self) -> io::Result<()> {
        if !self.is_ended {
            Blocks::after(&self.file, self.end).last().transpose()?.inspect(|block| self.pass(block));
        }
        self.pass_rest()
    }

    /// Describes whole lines of `text`, which were written at `offset`. `notes` are for the end of the whole text.
    pub fn add(&mut self, text: &[u8], lines: Range<usize>, notes: &[u8], offset: u64, run: Run) -> io::Result<()> {
        let fits = |open: &OpenBlock| offset == self.text_end && open.block.text_bytes < BLOCK_TEXT_BYTES;
        let mut open = self.open.take().filter(|open| fits(open)).unwrap_or_else(|| self.begin(offset, run));
        let OpenBlock { block, encoder, hasher } = &mut *open;
        let written = &text[lines.clone()];
        let (mut entries, mut left) = (Vec::with_capacity(written.len() / 16), text.len() - lines.start);
        let (noted, mut notes) = notes::read(notes);
        let unnoted = || Note { received: ringlog_sys::clock::now(), ..Note::default() };
        let mut note = Note { before_end: noted, ..if noted < left { unnoted() } else { Note::default() } };
        let mut source = None;
        for line in split_lines(written) {
            left -= line.len();
            while note.before_end > left {
                note = notes.next().unwrap_or_else(unnoted);
            }
            let may_differ = source.replace(note.source.as_ptr()) != Some(note.source.as_ptr());
            encoder.add(line, &note, may_differ, &mut entries);
            (block.earliest, block.latest) = (block.earliest.min(note.received), block.latest.max(note.received));
            block.lines += 1;
        }
        self.file.write_all_at(&entries, block.end())?;
        let mut checksum = crc32fast::Hasher::new_with_initial(block.entries_checksum);
        checksum.update(&entries);
        (block.entries_checksum, block.hash) = (checksum.finalize(), hasher.update(written).finalize().into());
        block.entry_bytes += entries.len() as u32;
        block.text_bytes += written.len() as u32;
        block.write_header(&self.file)?;
        self.pass(block);
        self.open = Some(open);
        Ok(())
    }

    /// The next lines start a new block. It must be called before the lock is let go.
    pub fn close_block(&mut self) {
        self.open = None;
    }

    /// Says that nothing will be added.
    pub fn end(&mut self) -> io::Result<()> {
        if !self.is_ended {
            let block = Block { position: Block::position_after(self.end), offset: self.text_end, ..Block::default() };
            block.write_header(&self.file)?;
            self.pass(&block);
        }
        Ok(())
    }

    fn begin(&self, offset: u64, Run { run, boot }: Run) -> Box<OpenBlock> {
        let (position, earliest, latest) = (Block::position_after(self.end), i64::MAX, i64::MIN);
        let block = Block { position, offset, earliest, latest, run, boot, ..Block::default() };
        Box::new(OpenBlock { block, encoder: Encoder::default(), hasher: blake3::Hasher::new() })
    }

    fn pass_rest(&mut self) -> io::Result<()> {
        self.end = self.end.max(self.file.metadata()?.len());
        Ok(())
    }

    fn pass(&mut self, block: &Block) {
        (self.end, self.text_end, self.is_ended) = (block.end(), block.text().end, block.is_end());
    }
}
