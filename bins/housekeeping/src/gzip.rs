//! Compresses a file a slice at a time, with the restart points that let a search begin in its middle.

use std::fs::File;
use std::io::{self, Read, Take};
use std::os::unix::fs::FileExt;

use flate2::{Compress, Compression, Crc, FlushCompress, Status};
use ringlog_index::RestartPoints;

/// It divides every step between restart points.
const SLICE_BYTES: u64 = 64 << 10;

pub struct Compressor {
    source: Take<File>,
    target: File,
    deflate: Compress,
    checksum: Crc,
    points: RestartPoints,
    header_bytes: u64,
}

impl Compressor {
    pub fn new(source: File, size: u64, target: File) -> Self {
        let (points, deflate) = (RestartPoints::for_text(size), Compress::new(Compression::default(), false));
        let header_bytes = points.gzip_header().len() as u64;
        Compressor { source: source.take(size), target, deflate, checksum: Crc::new(), points, header_bytes }
    }

    /// Returns whether the target is complete, and on the disk.
    pub fn compress_slice(&mut self) -> io::Result<bool> {
        let mut slice = Vec::with_capacity(SLICE_BYTES as usize);
        (&mut self.source).take(SLICE_BYTES).read_to_end(&mut slice)?;
        self.checksum.update(&slice);
        let (end, is_last) = (self.deflate.total_in() + slice.len() as u64, self.source.limit() == 0);
        if slice.len() < SLICE_BYTES as usize && !is_last {
            return Err(io::Error::other("it was cut short meanwhile"));
        }
        let flush = match end % self.points.step {
            _ if is_last => FlushCompress::Finish,
            0 => FlushCompress::Full,
            _ => FlushCompress::None,
        };
        let (start, mut packed) = (self.header_bytes + self.deflate.total_out(), Vec::new());
        loop {
            packed.reserve(SLICE_BYTES as usize);
            let rest = &slice[slice.len() - (end - self.deflate.total_in()) as usize..];
            let status = self.deflate.compress_vec(rest, &mut packed, flush)?;
            // A flush is complete once it leaves room.
            let is_flushed = !is_last && self.deflate.total_in() == end && packed.len() < packed.capacity();
            if status == Status::StreamEnd || is_flushed {
                break;
            }
        }
        match flush {
            FlushCompress::Full => {
                self.points.offsets[(end / self.points.step) as usize - 1] = start + packed.len() as u64
            }
            FlushCompress::Finish => {
                packed.extend([self.checksum.sum(), end as u32].into_iter().flat_map(u32::to_le_bytes))
            }
            _ => {}
        }
        self.target.write_all_at(&packed, start)?;
        if is_last {
            self.target.write_all_at(&self.points.gzip_header(), 0)?;
            self.target.sync_all()?;
        }
        Ok(is_last)
    }
}
