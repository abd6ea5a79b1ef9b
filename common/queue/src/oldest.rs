//! Finding a queue's oldest frame from outside, whatever its ends are doing. It goes by the headers of frames, and
//! reads only the first few bytes of one payload.

use crate::layout::{self, Shape};
use crate::memory::read;
use crate::spool::frames::{FIRST_FRAME, Version, read_range};
use crate::spool::{MAX_SEGMENT_BYTES, SpoolDir};
use crate::{Fill, QueueFiles, Unmapped};

const START_BYTES: usize = 16;
/// The most headers that one look reads. In a spool, the next look goes on from there.
const MAX_STEPS: usize = 2048;

/// The start of a payload.
pub type Start = [u8; START_BYTES];

/// What earlier looks have found, so that a stalled queue costs no reads, and a moving one only the way since.
#[derive(Default)]
pub(crate) struct Oldest {
    /// The frames released at that time, and what was oldest then.
    known: Option<(u64, Start)>,
    /// A segment, and the offset and number of a frame in it.
    place: Option<(u64, u64, u64)>,
}

impl Oldest {
    /// None for an empty queue.
    pub fn find(
        &mut self,
        files: &QueueFiles,
        shape: Shape,
        fill: Fill,
        spool: impl FnOnce() -> Option<SpoolDir>,
    ) -> Option<Start> {
        let released = Some(fill.released.sequence()).filter(|_| !fill.is_empty())?;
        if let Some((_, start)) = self.known.filter(|(then, _)| *then == released) {
            return Some(start);
        }
        let in_ring = in_ring(files, shape, released);
        // Frames that were dropped have numbers too, so the next one may be in neither.
        let in_spool = match in_ring {
            Some((sequence, _)) if sequence == released => None,
            _ => spool().and_then(|dir| self.in_spool(&dir, released)),
        };
        let (sequence, start) = in_ring.into_iter().chain(in_spool).min()?;
        self.known = (sequence == released).then_some((released, start));
        Some(start)
    }

    /// The first frame from `released` on. A look that runs out of steps gives the last frame that it came to.
    fn in_spool(&mut self, dir: &SpoolDir, released: u64) -> Option<(u64, Start)> {
        let segments = dir.segments().ok()?;
        let holder = segments.partition_point(|&first| first <= released).saturating_sub(1);
        segments.iter().skip(holder).take(2).find_map(|&first| self.in_segment(dir, first, released))
    }

    fn in_segment(&mut self, dir: &SpoolDir, first: u64, released: u64) -> Option<(u64, Start)> {
        let file = dir.open(first).ok()?;
        let version = Version::of_segment(&file).ok()??;
        let frame_at = |offset| version.frame_at(&file, offset).ok()?.filter(|it| it.end() <= MAX_SEGMENT_BYTES);
        let earlier = self.place.filter(|&(segment, _, sequence)| segment == first && sequence <= released);
        let mut frame = frame_at(earlier.map_or(FIRST_FRAME, |(_, offset, _)| offset))?;
        for _ in 0..MAX_STEPS {
            if frame.sequence >= released {
                break;
            }
            self.place = Some((first, frame.offset, frame.sequence));
            frame = frame_at(frame.end())?;
        }
        let payload = frame.payload();
        let start = read_range(&file, payload.start..payload.end.min(payload.start + START_BYTES as u64)).ok()?;
        Some((frame.sequence, start.try_into().ok()?))
    }
}

/// The ring's first frame from `released` on.
fn in_ring(files: &QueueFiles, shape: Shape, released: u64) -> Option<(u64, Start)> {
    let ring = Unmapped { file: files.ring.try_clone().ok()?, size: shape.ring_size() };
    let (tail, head) = (read(&files.cursor, layout::TAIL).ok()? & !7, read(&files.ring, layout::HEAD).ok()? & !7);
    let places = shape.frames(&ring);
    let header_at = |position: u64| places.header(&ring, position, head.wrapping_sub(position).min(shape.capacity));
    // A consumer may have died between releasing frames and freeing their bytes.
    let next = |&(position, header): &(u64, layout::Header)| {
        let next = position.wrapping_add(header.footprint());
        Some((next, header_at(next)?))
    };
    let frames = std::iter::successors(Some((tail, header_at(tail)?)), next);
    let (position, header) = frames.take(MAX_STEPS).find(|(_, header)| header.sequence >= released)?;
    let (payload, mut start) = (layout::payload_position(position, header.shares), Vec::new());
    places.copy_out(&ring, payload, START_BYTES.min(header.length), &mut start);
    // A frame that has been released meanwhile may have been overwritten.
    (read(&files.cursor, layout::TAIL).ok()?.wrapping_sub(tail) <= position.wrapping_sub(tail)).then_some(())?;
    Some((header.sequence, start.try_into().ok()?))
}
