//! A directory that is held open, for a process that cannot follow its path or must not trust its owner.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

const SAFELY: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_CLOEXEC).union(OFlag::O_NONBLOCK).union(OFlag::O_NOCTTY);

/// No name in it is followed if it is a symbolic link.
pub struct Directory(File);

impl Directory {
    /// It needs only the right to pass through.
    pub fn locate(path: &Path) -> io::Result<Self> {
        Ok(open(path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }

    pub fn enter(&self, name: &str) -> io::Result<Self> {
        Ok(openat(self, name, SAFELY | OFlag::O_DIRECTORY, Mode::empty())?.into())
    }

    /// [`Directory::enter`], which makes a private one if there is none.
    pub fn make(&self, name: &str) -> io::Result<Self> {
        match mkdirat(self, name, Mode::S_IRWXU) {
            Ok(()) | Err(Errno::EEXIST) => self.enter(name),
            Err(error) => Err(error.into()),
        }
    }

    pub fn read(&self, name: &str) -> io::Result<File> {
        self.open(name, OFlag::O_RDONLY)
    }

    pub fn update(&self, name: &str) -> io::Result<File> {
        self.open(name, OFlag::O_RDWR)
    }

    /// [`Directory::update`], which makes a private file if there is none.
    pub fn create(&self, name: &str) -> io::Result<File> {
        self.open(name, OFlag::O_RDWR | OFlag::O_CREAT)
    }

    fn open(&self, name: &str, flags: OFlag) -> io::Result<File> {
        let file = File::from(openat(self, name, flags | SAFELY, Mode::S_IRUSR | Mode::S_IWUSR)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other(format!("{name} is not a plain file"))) }
    }

    /// Removes a file or an empty directory, if it is there.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        match unlinkat(self, name, UnlinkatFlags::NoRemoveDir) {
            Err(Errno::EISDIR) => Ok(unlinkat(self, name, UnlinkatFlags::RemoveDir)?),
            Ok(()) | Err(Errno::ENOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Those that are UTF-8.
    pub fn names(&self) -> io::Result<Vec<String>> {
        let mut listing = nix::dir::Dir::openat(self, ".", SAFELY | OFlag::O_DIRECTORY, Mode::empty())?;
        let names = listing.iter().map(|entry| Ok(entry?.file_name().to_str().unwrap_or(".").to_owned()));
        names.filter(|name| !matches!(name, Ok(name) if name == "." || name == "..")).collect()
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    pub fn owner(&self) -> io::Result<u32> {
        Ok(self.0.metadata()?.uid())
    }
}

impl From<OwnedFd> for Directory {
    fn from(descriptor: OwnedFd) -> Self {
        Directory(descriptor.into())
    }
}

impl From<Directory> for OwnedFd {
    fn from(directory: Directory) -> Self {
        directory.0.into()
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
