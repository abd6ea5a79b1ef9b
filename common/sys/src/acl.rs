//! POSIX access lists, which let named uids at a file that they do not own.
//!
//! ```text
//! the attribute: | version u32 | entry | entry | …      entry: | tag u16 | permissions u16 | id u32 |
//! ```

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;

pub const READ: u32 = 4;
pub const WRITE: u32 = 2;

const NAME: &CStr = c"system.posix_acl_access";
const VERSION: u32 = 2;
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;
const NO_ID: u32 = u32::MAX;
/// The kernel's `XATTR_SIZE_MAX`.
const MAX_BYTES: usize = 64 << 10;

#[derive(PartialEq)]
pub struct Acl(Vec<u8>);

impl Acl {
    /// What `mode` gives, and `permissions` for each of `uids`.
    pub fn new(mode: u32, uids: &[u32], permissions: u32) -> Self {
        let group = mode >> 3 & 7;
        let mut entries = vec![(OWNER, mode >> 6 & 7, NO_ID)];
        entries.extend(BTreeSet::from_iter(uids).into_iter().map(|&uid| (USER, permissions, uid)));
        entries.push((GROUP, group, NO_ID));
        entries.extend((!uids.is_empty()).then_some((MASK, group | permissions, NO_ID)));
        entries.push((OTHERS, mode & 7, NO_ID));
        let mut bytes = VERSION.to_le_bytes().to_vec();
        for (tag, permissions, id) in entries {
            bytes.extend([&tag.to_le_bytes()[..], &(permissions as u16).to_le_bytes(), &id.to_le_bytes()].concat());
        }
        Acl(bytes)
    }

    /// None for a file whose mode says it all.
    pub fn of(file: impl AsFd) -> io::Result<Option<Self>> {
        let (file, mut bytes) = (file.as_fd().as_raw_fd(), vec![0u8; MAX_BYTES]);
        // SAFETY: the kernel writes at most the length that it is given.
        match Errno::result(unsafe { libc::fgetxattr(file, NAME.as_ptr(), bytes.as_mut_ptr().cast(), bytes.len()) }) {
            Ok(length) => Ok(Some(Acl(bytes[..length as usize].to_vec()))),
            Err(Errno::ENODATA | Errno::EOPNOTSUPP) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Replaces the file's list, and its mode with it.
    pub fn apply(&self, file: impl AsFd) -> io::Result<()> {
        let file = file.as_fd().as_raw_fd();
        // SAFETY: the kernel reads the length that it is given.
        Errno::result(unsafe { libc::fsetxattr(file, NAME.as_ptr(), self.0.as_ptr().cast(), self.0.len(), 0) })?;
        Ok(())
    }

    /// Likewise through `/proc`, for an `O_PATH` descriptor, which is all that a socket's file can have.
    pub fn apply_to_located(&self, file: impl AsFd) -> io::Result<()> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()))?;
        // SAFETY: both strings end in NUL, and the kernel reads the length that it is given.
        Errno::result(unsafe {
            libc::setxattr(path.as_ptr(), NAME.as_ptr(), self.0.as_ptr().cast(), self.0.len(), 0)
        })?;
        Ok(())
    }
}
