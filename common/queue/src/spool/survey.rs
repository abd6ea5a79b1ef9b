//! Looking a spool over while neither end of its queue is running.

use std::fs::File;
use std::io;
use std::ops::Range;

use nix::fcntl::renameat;
use nix::sys::stat::fchmod;

use super::dir::{SEGMENT_MODE, SpoolDir, name};
use super::frames::{FIRST_FRAME, Located, Version};
use super::reader::MAX_SEGMENT_BYTES;
use crate::accounts::StoredShare;

/// The numbers that a spool's frames span. Segments that cannot be used are set aside, and a torn tail is reported.
pub fn survey(dir: &SpoolDir, label: &str) -> io::Result<Range<u64>> {
    set_aside_unreadable(dir, label)?;
    let segments = dir.segments()?;
    let (Some(&start), Some(&last)) = (segments.first(), segments.last()) else { return Ok(0..0) };
    let mut end = last;
    let torn = each_frame(&dir.open(last)?, |frame| end = end.max(frame.sequence + 1))?;
    if torn > 0 {
        tracing::warn!("spool {label}: skipping the torn last {torn} bytes of {}", name(last));
    }
    Ok(start..end)
}

/// Renames each segment that is from a later release or cannot be opened, and returns how many there were.
pub fn set_aside_unreadable(dir: &SpoolDir, label: &str) -> io::Result<u64> {
    let mut count = 0;
    for first in dir.segments()? {
        let fault = match dir.open(first).and_then(|file| Ok((Version::of_segment(&file)?, file))) {
            Ok((Some(_), file)) => {
                // Where this fails the consumer says so, if it matters.
                let _ = fchmod(file, SEGMENT_MODE);
                continue;
            }
            Ok((None, _)) => "is damaged or from a later release".to_owned(),
            Err(error) if ringlog_sys::files::is_shortage(&error) => return Err(error),
            Err(error) => format!("cannot be read ({error})"),
        };
        let aside = format!("{}.unreadable", name(first));
        match renameat(&dir.0, name(first).as_str(), &dir.0, aside.as_str()) {
            Ok(()) => tracing::error!("spool {label}: a segment {fault}, and was set aside as {aside}"),
            Err(error) => tracing::error!("spool {label}: {} {fault}, and cannot be set aside: {error}", name(first)),
        }
        count += 1;
    }
    Ok(count)
}

/// Calls `each` with the number and the shares of every frame.
pub fn each_share(dir: &SpoolDir, mut each: impl FnMut(u64, &StoredShare)) -> io::Result<()> {
    let mut shares = Vec::new();
    for first in dir.segments()? {
        let segment = dir.open(first)?;
        each_frame(&segment, |frame| {
            // A frame that cannot be read is counted by those around it.
            if frame.read_shares(&segment, &mut shares).unwrap_or(false) {
                StoredShare::all(&shares).iter().for_each(|share| each(frame.sequence, share));
            }
        })?;
    }
    Ok(())
}

/// Goes by the headers alone. Returns the bytes after the last frame.
fn each_frame(segment: &File, mut each: impl FnMut(&Located)) -> io::Result<u64> {
    let Some(version) = Version::of_segment(segment)? else { return Ok(0) };
    let (size, mut offset) = (segment.metadata()?.len().min(MAX_SEGMENT_BYTES), FIRST_FRAME);
    loop {
        // After a failed read, too, the search goes on behind it.
        let next = match version.frame_at(segment, offset).ok().flatten().filter(|frame| frame.end() <= size) {
            Some(frame) => Some(frame),
            None => version.search(segment, offset, size, true)?.map(|(frame, _)| frame),
        };
        let Some(frame) = next else { return Ok(size.saturating_sub(offset)) };
        each(&frame);
        offset = frame.end();
    }
}
