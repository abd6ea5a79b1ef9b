//! `state_dir/backlog`: what matters of the files in `run_dir/queues`, kept from a clean stop to the next start.
//!
//! ```text
//! | "RLBKLOG2" | frame | frame | …
//! ```
//! Frames are those of a spool. Each holds one stretch of a file, with `NAME SIZE OFFSET NEEDED` in place of shares.
//! A file is of use only if its first `NEEDED` bytes are all there. Each frame of a ring is a stretch beyond those, and
//! its consumer counts the ones that are missing. `backlog.counts` has a second copy of all but those frames.
//!
//! Version 1 has whole files: `| name's length u32 | contents' length u64 | name | contents | crc32 of both u32 |`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ringlog_sys::files;
use ringlog_sys::sparse::{self, RESERVED_BYTES};

use crate::MAX_FRAME_BYTES;
use crate::layout::PAGE;
use crate::spool::frames::{self, FIRST_FRAME, Version, read_range, read_up_to};

pub const NAME: &str = "backlog";
const COUNTS: &str = "backlog.counts";
/// In the order in which they are written.
pub const NAMES: [&str; 2] = [NAME, COUNTS];
const FORMAT: &[u8; 8] = b"RLBKLOG2";
const FORMAT_1: &[u8; 8] = b"RLBKLOG1";

/// A file to be saved.
pub struct Saved {
    pub name: String,
    pub file: File,
    pub size: u64,
    /// Its start, up to here, is of no use in part.
    pub head: u64,
    /// Further stretches, each of use by itself.
    pub frames: Vec<Range<u64>>,
}

#[derive(Clone, Copy)]
struct Stretch<'a> {
    name: &'a str,
    size: u64,
    offset: u64,
    needed: u64,
    bytes: &'a [u8],
}

struct Writer {
    out: BufWriter<File>,
    offset: u64,
}

/// The files of a backlog, and those of its own two files that are damaged, each with its fault.
#[derive(Default)]
pub struct Unpacked {
    pub files: BTreeMap<String, File>,
    pub faults: Vec<(&'static str, String)>,
}

pub fn save(files: &[Saved], state_dir: &Path) -> io::Result<()> {
    for name in NAMES {
        replace(state_dir, name, |writer| {
            // Heads first, so that a backlog that is cut short still says what it has lost.
            let heads = files.iter().map(|saved| (saved, 0..saved.head, saved.head));
            let frames = files.iter().flat_map(|saved| saved.frames.iter().map(move |range| (saved, range.clone(), 0)));
            for (saved, range, needed) in heads.chain(frames.filter(|_| name == NAME)) {
                let (offset, bytes) = (range.start, &read_range(&saved.file, range)?);
                writer.add(Stretch { name: &saved.name, size: saved.size, offset, needed, bytes })?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Takes files out of a saved backlog.
pub fn prune(state_dir: &Path, is_unwanted: impl Fn(&str) -> bool) -> io::Result<()> {
    for name in NAMES {
        let old = match File::open(state_dir.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            other => other?,
        };
        replace(state_dir, name, |writer| {
            match read(&old, |stretch| if is_unwanted(stretch.name) { Ok(()) } else { writer.add(stretch) })? {
                true => Ok(()),
                false => Err(io::Error::other("it is damaged or from a later release; start the daemon first")),
            }
        })?;
    }
    Ok(())
}

/// Reads all that can be read of a backlog into the files that `make` gives. An error is one of writing those.
pub fn unpack(state_dir: &Path, mut make: impl FnMut(&str) -> io::Result<File>) -> io::Result<Unpacked> {
    let (mut unpacked, mut heads) = (Unpacked::default(), BTreeMap::<String, BTreeMap<u64, u64>>::new());
    let (mut needs, mut failure) = (BTreeMap::new(), None);
    for name in NAMES {
        let mut put = |Stretch { name, size, offset, needed, bytes }: Stretch| {
            if !unpacked.files.contains_key(name) {
                unpacked.files.insert(name.to_owned(), make(name)?);
            }
            if needed > 0 {
                sparse::create(&unpacked.files[name], size, (needed as usize + RESERVED_BYTES).next_multiple_of(PAGE))?;
                needs.insert(name.to_owned(), needed);
                heads.entry(name.to_owned()).or_default().insert(offset, bytes.len() as u64);
            }
            unpacked.files[name].write_all_at(bytes, offset)
        };
        let keep = |stretch: Stretch| {
            failure = failure.take().or_else(|| put(stretch).err());
            Ok(())
        };
        match File::open(state_dir.join(name)).and_then(|file| read(&file, keep)) {
            Ok(true) => {}
            Ok(false) => unpacked.faults.push((name, "is damaged or from a later release".to_owned())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => unpacked.faults.push((name, format!("cannot be read: {error}"))),
        }
    }
    unpacked.files.retain(|name, _| heads.get(name).is_some_and(|got| got.values().sum::<u64>() == needs[name]));
    failure.map_or(Ok(unpacked), Err)
}

fn replace(state_dir: &Path, name: &str, fill: impl FnOnce(&mut Writer) -> io::Result<()>) -> io::Result<()> {
    files::replace(&state_dir.join(name), &state_dir.join("backlog.new"), |file| {
        let mut writer = Writer { out: BufWriter::new(file), offset: FIRST_FRAME };
        writer.out.write_all(FORMAT)?;
        fill(&mut writer)?;
        writer.out.into_inner()?.sync_all()
    })?;
    File::open(state_dir)?.sync_all()
}

impl Writer {
    fn add(&mut self, Stretch { name, size, offset, needed, bytes }: Stretch) -> io::Result<()> {
        for (offset, bytes) in (offset..).step_by(MAX_FRAME_BYTES).zip(bytes.chunks(MAX_FRAME_BYTES)) {
            let label = format!("{name} {size} {offset} {needed}");
            for part in [&frames::header(self.offset, 0, 1, label.as_bytes(), bytes), label.as_bytes(), bytes] {
                self.out.write_all(part)?;
                self.offset += part.len() as u64;
            }
        }
        Ok(())
    }
}

/// Calls `each` for every stretch that is whole, and returns whether that was all of the file.
fn read(file: &File, mut each: impl FnMut(Stretch) -> io::Result<()>) -> io::Result<bool> {
    let mut format = [0; FORMAT.len()];
    read_up_to(file, &mut format, 0)?;
    match (&format, format.strip_prefix(b"RLBKLOG")) {
        (FORMAT_1, _) => return read_version_1(file, each),
        (_, Some([b'3'..=b'9'])) => return Ok(false),
        _ => {}
    }
    let (size, mut next, mut is_whole) = (file.metadata()?.len(), FIRST_FRAME, format == *FORMAT);
    while let Some((frame, (label, bytes))) = Version::Two.search(file, next, size, true)? {
        let parse = || {
            let mut words = str::from_utf8(&label).ok()?.split(' ');
            let name = words.next()?;
            let [size, offset, needed] = Vec::from_iter(words.map(|word| word.parse().ok())).try_into().ok()?;
            Some(Stretch { name, size: size?, offset: offset?, needed: needed?, bytes: &bytes })
        };
        each(parse().filter(|stretch| !stretch.name.contains('/')).ok_or(io::ErrorKind::InvalidData)?)?;
        (is_whole, next) = (is_whole && frame.offset == next, frame.end());
    }
    Ok(is_whole && next >= size)
}

fn read_version_1(file: &File, mut each: impl FnMut(Stretch) -> io::Result<()>) -> io::Result<bool> {
    let (mut input, mut is_whole) = (BufReader::new(file), true);
    word::<8>(&mut input)?;
    while !input.fill_buf()?.is_empty() {
        let lengths = [u32::from_le_bytes(word(&mut input)?).into(), u64::from_le_bytes(word(&mut input)?)];
        let mut both = Vec::new();
        input.by_ref().take(lengths[0].saturating_add(lengths[1])).read_to_end(&mut both)?;
        let is_good = u32::from_le_bytes(word(&mut input)?) == crc32fast::hash(&both);
        let (name, bytes) = both.split_at(both.len().min(lengths[0] as usize));
        match str::from_utf8(name).ok().filter(|name| is_good && !name.contains('/')) {
            Some(name) => each(Stretch { name, size: lengths[1], offset: 0, needed: lengths[1], bytes })?,
            None => is_whole = false,
        }
    }
    Ok(is_whole)
}

fn word<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}
