//! The text of a log file, plain or compressed with gzip.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder};
use ringlog_index::RestartPoints;

const GZIP: &[u8] = b"\x1f\x8b";
const OTHER_COMPRESSORS: [(&[u8], &str); 4] =
    [(b"\xfd7zXZ", "xz"), (b"BZh91AY&SY", "bzip2"), (b"\x28\xb5\x2f\xfd", "zstd"), (b"\x04\x22\x4d\x18", "lz4")];
const HEAD_BYTES: usize = 1024;
const INPUT_BYTES: usize = 32 << 10;

/// Reading forwards is cheap. Going back in a compressed file starts again from a restart point, or from its start.
pub struct Text {
    file: Arc<File>,
    gzip: Option<Gzip>,
}

struct Gzip {
    points: RestartPoints,
    /// With the offset in the text that it has reached.
    decoder: Option<(Box<dyn Read + Send>, u64)>,
}

/// Reads a file that others read too.
struct Cursor(Arc<File>, u64);

impl Text {
    /// It reads what `zcat` would.
    pub fn new(file: Arc<File>) -> io::Result<Self> {
        let mut start = [0; 10];
        let length = file.read_at(&mut start, 0)?;
        if let Some((_, name)) = OTHER_COMPRESSORS.iter().find(|(magic, _)| start[..length].starts_with(magic)) {
            return Err(io::Error::other(format!("it is compressed with {name}, and only gzip can be read")));
        }
        let gzip = start[..length].starts_with(GZIP).then(|| Gzip { points: RestartPoints::default(), decoder: None });
        Ok(Text { file, gzip })
    }

    /// It skips ahead by the file's restart points. Nothing vouches for those, so what it reads must be checked
    /// against a block's hash, and read again through [`Text::new`] if that fails.
    pub fn skipping(file: Arc<File>) -> io::Result<Self> {
        let mut text = Text::new(file)?;
        if let Some(gzip) = &mut text.gzip {
            gzip.points = RestartPoints::read(&text.file)?.unwrap_or_default();
        }
        Ok(text)
    }

    pub fn is_compressed(&self) -> bool {
        self.gzip.is_some()
    }

    /// Puts up to `length` bytes from `offset` into `out`, in place of what it had. Fewer mean that the text has ended.
    /// After an error, `out` has what could be read.
    pub fn read(&mut self, offset: u64, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        out.clear();
        out.reserve(length);
        let Some(gzip) = &mut self.gzip else {
            return Cursor(self.file.clone(), offset).take(length as u64).read_to_end(out).map(drop);
        };
        let point = gzip.points.before(offset);
        let input = |at| BufReader::with_capacity(INPUT_BYTES, Cursor(self.file.clone(), at));
        let (mut decoder, reached): (Box<dyn Read + Send>, _) = match (gzip.decoder.take(), point) {
            (Some((decoder, reached)), _) if (point.map_or(0, |(at, _)| at)..=offset).contains(&reached) => {
                (decoder, reached)
            }
            (_, Some((in_text, in_file))) => (Box::new(DeflateDecoder::new(input(in_file))), in_text),
            (_, None) => (Box::new(MultiGzDecoder::new(input(0))), 0),
        };
        let skipped = io::copy(
            &mut BufReader::with_capacity(INPUT_BYTES, (&mut decoder).take(offset - reached)),
            &mut io::sink(),
        )?;
        (&mut decoder).take(length as u64).read_to_end(out)?;
        gzip.decoder = Some((decoder, reached + skipped + out.len() as u64));
        Ok(())
    }
}

/// The start of a file's text, by which it is known through renaming and compression.
pub fn read_head(file: &Arc<File>) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let read = Text::new(file.clone())?.read(0, HEAD_BYTES, &mut head);
    if head.is_empty() { read.map(|()| head) } else { Ok(head) }
}

pub fn begin_alike(one: &[u8], other: &[u8]) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
    }
}
