//! `state_dir/backlog`: the contents of `run_dir/queues`, kept from a clean stop to the next start.
//!
//! ```text
//! | "RLBKLOG1" | file | file | …
//! file: | name's length u32 | contents' length u64 | name | contents | crc32 of both u32 |     (little-endian)
//! ```

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};

use super::queues::{create, names_in};

pub const NAME: &str = "backlog";
const FORMAT: &[u8; 8] = b"RLBKLOG1";

pub fn save(queues: &Path, state_dir: &Path) -> io::Result<()> {
    replace(state_dir, |out| names_in(queues).iter().try_for_each(|name| add(out, name, &fs::read(queues.join(name))?)))
}

/// Takes files out of a saved backlog.
pub fn prune(state_dir: &Path, unwanted: impl Fn(&str) -> bool) -> io::Result<()> {
    let old = File::open(state_dir.join(NAME))?;
    replace(state_dir, |out| read(old, |name, contents| if unwanted(name) { Ok(()) } else { add(out, name, contents) }))
}

fn replace(state_dir: &Path, fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> io::Result<()> {
    let draft = state_dir.join("backlog.new");
    let write = || {
        let mut out = BufWriter::new(create(&draft)?);
        out.get_ref().set_len(0)?;
        out.write_all(FORMAT)?;
        fill(&mut out)?;
        out.into_inner()?.sync_all()?;
        fs::rename(&draft, state_dir.join(NAME))?;
        File::open(state_dir)?.sync_all()
    };
    write().inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn add(out: &mut impl Write, name: &str, contents: &[u8]) -> io::Result<()> {
    out.write_all(&(name.len() as u32).to_le_bytes())?;
    out.write_all(&(contents.len() as u64).to_le_bytes())?;
    let checksum = checksum(name.as_bytes(), contents).to_le_bytes();
    [name.as_bytes(), contents, &checksum].iter().try_for_each(|part| out.write_all(part))
}

/// Puts the files back, unless they are there already. A backlog that cannot be read whole is set aside.
pub fn restore(state_dir: &Path, queues: &Path) -> Result<()> {
    let path = state_dir.join(NAME);
    let Ok(file) = File::open(&path) else { return Ok(()) };
    let put_back = |name: &str, contents: &[u8]| {
        let (draft, destination) = (queues.join("restoring"), queues.join(name));
        if !destination.exists() {
            let mut file = create(&draft)?;
            file.set_len(0).and_then(|()| file.write_all(contents))?;
            fs::rename(draft, destination)?;
        }
        Ok(())
    };
    match read(file, put_back) {
        Ok(()) => fs::remove_file(&path),
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) => {
            let aside = state_dir.join(format!("backlog.unreadable.{}", crate::clock::now()));
            tracing::error!("{} is damaged or from a later release; set aside as {}", path.display(), aside.display());
            fs::rename(&path, aside)
        }
        Err(error) => Err(error),
    }
    .with_context(|| format!("cannot restore {} into {}", path.display(), queues.display()))
}

/// Calls `each` with the name and contents of every file.
pub fn read(file: File, mut each: impl FnMut(&str, &[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut input = BufReader::new(file);
    if word(&mut input)? != *FORMAT {
        return Err(io::ErrorKind::InvalidData.into());
    }
    while !input.fill_buf()?.is_empty() {
        let lengths = [u32::from_le_bytes(word(&mut input)?).into(), u64::from_le_bytes(word(&mut input)?)];
        let mut parts = [Vec::new(), Vec::new()];
        for (part, length) in parts.iter_mut().zip(lengths) {
            input.by_ref().take(length).read_to_end(part)?;
        }
        let [name, contents] = parts;
        let is_whole = u32::from_le_bytes(word(&mut input)?) == checksum(&name, &contents);
        let name = String::from_utf8(name).ok().filter(|name| is_whole && !name.contains('/'));
        each(&name.ok_or(io::ErrorKind::InvalidData)?, &contents)?;
    }
    Ok(())
}

fn word<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn checksum(name: &[u8], contents: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(name);
    hasher.update(contents);
    hasher.finalize()
}
