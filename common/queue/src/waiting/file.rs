//! A file in `state_dir/waiting` that holds the lines of one log file, in order, while that cannot be written.
//!
//! ```text
//! 0            8                                8192
//! | "RLWAIT01" | a frame with `State` in JSON | a frame for each piece | …
//! ```
//! Frames are those of a spool. A piece's has its runs, a NUL and its path instead of shares, and for an indexed file
//! another NUL and its notes. Writing the state is the one step that adds a piece or takes one away.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::piece::{Begun, WriteProgress, read_runs, split_notes, with_notes};
use crate::MAX_FRAME_BYTES;
use crate::spool::frames::{self, FIRST_FRAME, Located, MAX_SHARE_BYTES, Version, read_up_to};

const FORMAT: &[u8; 8] = b"RLWAIT01";
const FIRST_PIECE: u64 = 8192;

pub type LinesByOutput = BTreeMap<String, u64>;
/// Identifies a piece of the journal.
pub type Tag = [u64; 3];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    /// Microseconds since the epoch. Of two files for one log, the older is delivered first.
    pub created: i64,
    /// Where the first piece that waits starts, and where the last one ends.
    next: u64,
    end: u64,
    /// In the first piece.
    #[serde(rename = "place")]
    pub progress: WriteProgress,
    pub lines: LinesByOutput,
    /// The journal's tag for the piece that was added last, and the lines of the one that was written last.
    /// They tell a successor what its predecessor had done and not yet counted.
    pub last_added: Option<Tag>,
    pub last_written: LinesByOutput,
}

pub struct WaitingPiece {
    pub runs: Vec<(String, u64)>,
    pub path: Vec<u8>,
    pub text: Vec<u8>,
    pub notes: Vec<u8>,
    frame: Located,
}

pub struct WaitingFile<'a> {
    pub file: &'a File,
    pub state: &'a mut State,
}

impl State {
    pub fn new(created: i64) -> Self {
        State { created, next: FIRST_PIECE, end: FIRST_PIECE, ..State::default() }
    }

    /// Also returns whether it was damaged, and had to be made again from the pieces. None for a later release's file.
    pub fn read(file: &File) -> io::Result<Option<(State, bool)>> {
        let (mut format, mut text) = ([0; FORMAT.len()], Vec::new());
        read_up_to(file, &mut format, 0)?;
        if format.starts_with(b"RLWAIT") && format[6..].iter().all(u8::is_ascii_digit) && format > *FORMAT {
            return Ok(None);
        }
        if let Some(frame) = Version::Two.frame_at(file, FIRST_FRAME)?
            && frame.read(file, &mut Vec::new(), &mut text)?
            && let Ok(state) = serde_json::from_slice(&text)
        {
            return Ok(Some((state, false)));
        }
        let mut state = State { end: file.metadata()?.len().max(FIRST_PIECE), ..State::new(0) };
        let mut offset = FIRST_PIECE;
        while let Some(piece) = read_piece(file, offset, state.end)? {
            piece.runs.into_iter().for_each(|(output, lines)| *state.lines.entry(output).or_default() += lines);
            offset = piece.frame.end();
        }
        // A kill or a full disk can end a file before its first piece.
        Ok(Some((state, file.metadata()?.len() > FIRST_PIECE)))
    }

    pub fn is_empty(&self) -> bool {
        self.next >= self.end
    }

    /// What its file takes on the disk.
    pub fn bytes(&self) -> u64 {
        self.end
    }
}

impl WaitingFile<'_> {
    /// `begun` is for a text whose first line is torn in the log, which only the first piece can be.
    pub fn add(
        &mut self,
        runs: &[u8],
        path: &[u8],
        (text, notes): (&[u8], &[u8]),
        begun: Option<Begun>,
        tag: Option<Tag>,
    ) -> io::Result<()> {
        let too_long = || io::Error::other("a line is too long to wait");
        let lines = read_runs(runs, text).filter(|_| text.len() <= MAX_FRAME_BYTES).ok_or_else(too_long)?;
        let mut state = State { last_added: tag, ..self.state.clone() };
        if state.end == FIRST_PIECE {
            // The state's room is taken now, since the disk may be full by the time that it grows.
            self.file.write_all_at(&[&FORMAT[..], &[0; (FIRST_PIECE - FIRST_FRAME) as usize]].concat(), 0)?;
            self.save(self.state.clone())?;
        }
        if state.next == state.end {
            state.progress = WriteProgress { done: 0, begun };
        }
        // The lines matter more than their notes.
        let notes = if notes.len() <= MAX_SHARE_BYTES / 2 { notes } else { &[] };
        let label = with_notes([runs, b"\0", path].concat(), notes);
        let frame = [&frames::header(state.end, 0, 1, &label, text), &label[..], text].concat();
        self.file.write_all_at(&frame, state.end)?;
        state.end += frame.len() as u64;
        lines.into_iter().for_each(|(output, lines)| *state.lines.entry(output).or_default() += lines);
        self.save(state)
    }

    /// The first piece that waits and is whole.
    pub fn first(&mut self) -> io::Result<Option<WaitingPiece>> {
        let piece = read_piece(self.file, self.state.next, self.state.end)?;
        if let Some(piece) = piece.as_ref().filter(|piece| piece.frame.offset != self.state.next) {
            (self.state.next, self.state.progress) = (piece.frame.offset, WriteProgress::default());
        }
        Ok(piece)
    }

    /// Takes away the first piece, and returns its lines.
    pub fn remove_first(&mut self, piece: WaitingPiece) -> LinesByOutput {
        let mut written = LinesByOutput::new();
        for (output, lines) in piece.runs {
            self.state.lines.entry(output.clone()).and_modify(|left| *left = left.saturating_sub(lines));
            *written.entry(output).or_default() += lines;
        }
        (self.state.next, self.state.last_written) = (piece.frame.end(), written.clone());
        self.save_progress(WriteProgress::default());
        written
    }

    fn save(&mut self, state: State) -> io::Result<()> {
        let text = serde_json::to_vec(&state)?;
        let frame = [&frames::header(FIRST_FRAME, 0, 1, &[], &text), &text[..]].concat();
        if FIRST_FRAME + frame.len() as u64 > FIRST_PIECE {
            return Err(io::Error::other("too many outputs share the file"));
        }
        self.file.write_all_at(&frame, FIRST_FRAME).map(|()| *self.state = state)
    }

    pub fn save_progress(&mut self, progress: WriteProgress) {
        self.state.progress = progress;
        // Delivery must go on even so, since it frees the room. Only a successor would notice, by repeating lines.
        let _ = self.save(self.state.clone());
    }
}

/// When a file was made, in microseconds since the epoch. None if it does not say.
pub fn waiting_since(file: &File) -> Option<i64> {
    State::read(file).ok()?.map(|(state, _)| state.created).filter(|&created| created > 0)
}

/// Calls `each` with the lines of every piece that waits in a file.
pub fn each_waiting(file: &File, mut each: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let Some((State { mut next, end, mut progress, .. }, _)) = State::read(file)? else { return Ok(()) };
    while let Some(piece) = read_piece(file, next, end)? {
        each(piece.text.get(std::mem::take(&mut progress).done..).unwrap_or_default())?;
        next = piece.frame.end();
    }
    Ok(())
}

fn read_piece(file: &File, offset: u64, end: u64) -> io::Result<Option<WaitingPiece>> {
    let Some((frame, (label, text))) = Version::Two.search(file, offset, end, false)? else { return Ok(None) };
    let split = |nul| Some((read_runs(&label[..nul], &text)?, split_notes(&label[nul + 1..])));
    let piece = memchr::memchr(0, &label).and_then(split);
    let (runs, (path, notes)) = piece.ok_or_else(|| io::Error::other("it changed while it was read"))?;
    Ok(Some(WaitingPiece { runs, path: path.to_vec(), text, notes: notes.to_vec(), frame }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_file_of_format_1_opens_whole_even_with_its_state_damaged() {
        let mut stored = include_bytes!("../../../../tests/fixtures/v1.waiting").to_vec();
        for (expected, lines, is_damaged) in [("two\nthree\n", 2, false), ("one\ntwo\nthree\n", 3, true)] {
            let (file, mut text) = (File::from(ringlog_sys::mapping::parcel(&stored).unwrap()), Vec::new());
            let (state, was_damaged) = State::read(&file).unwrap().unwrap();
            each_waiting(&file, |lines| io::Write::write_all(&mut text, lines)).unwrap();
            assert_eq!((&text[..], state.lines["out"], was_damaged), (expected.as_bytes(), lines, is_damaged));
            stored[50] ^= 1;
        }
    }
}
