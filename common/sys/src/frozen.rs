//! Nameless files that one process fills, and that nobody can change afterwards, so that they can be read in place.

use std::fs::File;
use std::io;

use memmap2::{Mmap, MmapOptions};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

const SEALS: SealFlag = SealFlag::F_SEAL_WRITE.union(SealFlag::F_SEAL_SHRINK).union(SealFlag::F_SEAL_GROW);

pub fn create(name: &str) -> io::Result<File> {
    Ok(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?.into())
}

/// Fails while any process has it mapped for writing.
pub fn seal(file: &File) -> io::Result<()> {
    Ok(fcntl(file, FcntlArg::F_ADD_SEALS(SEALS)).map(drop)?)
}

/// The bytes of a sealed file. Every process that maps it shares its pages.
pub struct Frozen(Mmap);

impl Frozen {
    pub fn map(file: &File) -> io::Result<Self> {
        if !SealFlag::from_bits_retain(fcntl(file, FcntlArg::F_GET_SEALS)?).contains(SEALS) {
            return Err(io::Error::other("it is not sealed"));
        }
        // Before Linux 6.7 a file with these seals can only be mapped privately.
        // SAFETY: seals cannot be removed, and these keep the file's bytes and its length as they are.
        unsafe { MmapOptions::new().map_copy_read_only(file) }.map(Frozen)
    }
}

impl AsRef<[u8]> for Frozen {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
