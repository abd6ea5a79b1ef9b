//! What one frame and one queue can hold.

/// The most records in one frame.
pub const MAX_RECORDS: u32 = u16::MAX as u32;
/// The most bytes in one frame.
pub const MAX_FRAME_BYTES: usize = 4 << 20;
/// The most sources whose positions one queue remembers.
pub const MAX_SOURCES: usize = 100;
