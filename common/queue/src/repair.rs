//! Judging a queue's two files, and making good ones out of what is left of them and of the spool.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::accounts::{self, StoredShare, Totals};
use crate::files::version;
use crate::layout::{self, checkpoint};
use crate::memory::{read, write};
use crate::spool::frames::read_up_to;
use crate::spool::{SpoolDir, each_share};
use crate::{Position, QueueFiles, Shape, Unmapped};

const COPY_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Sound,
    /// Neither file was ever finished, or both are gone.
    Blank,
    Damaged,
    OfLaterRelease,
}

impl QueueFiles {
    /// Neither end may be running. An error says nothing of the files.
    pub fn condition(&self, shape: Shape) -> io::Result<Condition> {
        let versions = [version(&self.ring, b"RLRING")?, version(&self.cursor, b"RLCURS")?];
        let has_sizes = self.shape().is_ok_and(|found| found == shape);
        let positions_agree = || io::Result::Ok(self.has_sound_ring()? && self.cursor_fits(&self.cursor, shape)?);
        Ok(match versions {
            [ring, cursor] if ring > Some(layout::RING_VERSION) || cursor > Some(2) => Condition::OfLaterRelease,
            [Some(0), Some(0)] => Condition::Blank,
            [Some(1..), Some(1..)] if has_sizes && positions_agree()? => Condition::Sound,
            _ => Condition::Damaged,
        })
    }

    /// Makes these files, which are new, into a queue that holds whatever `old` and the spool still have.
    /// `spooled` is the spool's survey. Returns whether the ring's own counts were among that.
    pub fn rebuild(
        &self,
        shape: Shape,
        old: Option<&QueueFiles>,
        spool: Option<&SpoolDir>,
        spooled: Range<u64>,
    ) -> io::Result<bool> {
        self.format_as(shape, spooled.clone())?;
        // A part that cannot be read, or is of a later release, is as good as gone.
        let has_ring = |old: &&QueueFiles| {
            old.ring.metadata().is_ok_and(|ring| ring.len() >= shape.start() as u64)
                && version(&old.ring, b"RLRING").is_ok_and(|version| version <= Some(layout::RING_VERSION))
                && old.has_sound_ring().unwrap_or(false)
        };
        let ring = old.filter(has_ring);
        if let Some(old) = ring {
            copy(&old.ring, &self.ring, shape.ring_size())?;
            write(&self.cursor, layout::RELEASED, read(&self.ring, layout::SEEN_RELEASED)?)?;
            write(&self.cursor, layout::TAIL, read(&self.ring, layout::SEEN_TAIL)?)?;
        }
        let is_whole = |cursor: &&File| {
            cursor.metadata().is_ok_and(|cursor| cursor.len() == shape.cursor_size())
                && version(cursor, b"RLCURS").is_ok_and(|version| matches!(version, Some(1..3)))
        };
        let cursor = old.map(|old| &old.cursor).filter(is_whole);
        let cursor = cursor.filter(|cursor| ring.is_none() || self.cursor_fits(cursor, shape).unwrap_or(false));
        if let Some(cursor) = cursor {
            copy(cursor, &self.cursor, shape.cursor_size())?;
        }
        if let Some(old) = ring {
            self.erase_frames_past(shape, old.ring.metadata()?.len())?;
        } else {
            // Frames get the numbers of lost ones, for which others may have offsets.
            self.renew_identity()?;
            write(&self.cursor, layout::TAIL, 0)?;
            let released = Position(read(&self.cursor, layout::RELEASED)?);
            self.publish_up_to(spooled.end.max(released.sequence() + u64::from(released.record() > 0)))?;
        }
        self.recount(shape, spool, ring.is_none(), cursor.is_none()).map(|()| ring.is_some())
    }

    /// Sets the ring's totals, the cursor's, or both, from the shares of the frames that are not released.
    pub fn recount(&self, shape: Shape, spool: Option<&SpoolDir>, of_ring: bool, of_cursor: bool) -> io::Result<()> {
        let released = Position(read(&self.cursor, layout::RELEASED)?).sequence();
        let mut spans: Vec<Option<Range<u64>>> = vec![None; shape.accounts];
        let mut note = |sequence: u64, share: &StoredShare| {
            if let Some(span) = spans.get_mut(share.account.get() as usize).filter(|_| sequence >= released) {
                let known = span.get_or_insert(share.before.get()..share.after());
                *known = known.start.min(share.before.get())..known.end.max(share.after());
            }
        };
        let ring = Unmapped { file: self.ring.try_clone()?, size: shape.ring_size() };
        self.each_frame(shape, |frames, position, header| {
            let mut shares = Vec::new();
            frames.copy_shares(&ring, position, header, &mut shares);
            StoredShare::all(&shares).iter().for_each(|share| note(header.sequence, share));
        })?;
        if let Some(spool) = spool.filter(|_| shape.accounts > 0) {
            each_share(spool, note)?;
        }
        let published = read(&self.ring, layout::PUBLISHED)?;
        for (account, span) in spans.into_iter().enumerate() {
            let mut totals = accounts::totals(&ring, account, published);
            if of_ring {
                let done = read(&self.cursor, accounts::in_cursor(account))?;
                totals = Totals { queued: span.as_ref().map_or(done, |span| span.end), ..totals };
                accounts::set(&ring, account, totals);
            }
            if of_cursor {
                write(&self.cursor, accounts::in_cursor(account), span.map_or(totals.queued, |span| span.start))?;
            }
        }
        write(&self.ring, layout::FORMAT, layout::RING_FORMAT)
    }

    /// A frame of which only the start is left must not pass for whole.
    fn erase_frames_past(&self, shape: Shape, length: u64) -> io::Result<()> {
        let mut torn = Vec::new();
        self.each_frame(shape, |frames, position, header| {
            let start = frames.offset(position);
            torn.extend(((start as u64 + header.footprint()).min(shape.ring_size()) > length).then_some(start));
        })?;
        torn.into_iter().try_for_each(|start| write(&self.ring, start, u64::MAX))
    }

    /// The count of frames and the checkpoint that it selects must agree.
    fn has_sound_ring(&self) -> io::Result<bool> {
        let published = read(&self.ring, layout::PUBLISHED)?;
        let is_written = version(&self.ring, b"RLRING")? != Some(0);
        Ok(is_written && read(&self.ring, checkpoint::at(published) + checkpoint::SEQUENCE)? == published)
    }

    fn cursor_fits(&self, cursor: &File, shape: Shape) -> io::Result<bool> {
        let (released, published) = (Position(read(cursor, layout::RELEASED)?), read(&self.ring, layout::PUBLISHED)?);
        let used = read(&self.ring, layout::HEAD)?.wrapping_sub(read(cursor, layout::TAIL)?);
        Ok(released <= Position::new(published, 0) && used <= shape.capacity)
    }
}

/// What cannot be read stays zero, and zeroes take no room.
fn copy(from: &File, to: &File, length: u64) -> io::Result<()> {
    let mut buffer = vec![0; COPY_BYTES];
    for offset in (0..length).step_by(COPY_BYTES) {
        let wanted = COPY_BYTES.min((length - offset) as usize);
        let count = read_up_to(from, &mut buffer[..wanted], offset).unwrap_or(0);
        if buffer[..count].iter().any(|&byte| byte != 0) {
            to.write_all_at(&buffer[..count], offset)?;
        }
    }
    Ok(())
}
