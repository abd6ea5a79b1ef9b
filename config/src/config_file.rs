//! A config file's text, however an editor saved it.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc::{O_NOCTTY, O_NONBLOCK};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::geteuid;

use crate::error::{Error, Result};
use crate::written::Size;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// For a pipe or a device to reach its end.
const STREAM_TIMEOUT: Duration = Duration::from_secs(2);

/// How a config, its includes and its preloaded names are opened. By default that is whatever the path leads to.
#[derive(Clone)]
pub struct Opener {
    open: Rc<Open>,
    locate: Rc<Locate>,
    /// The config is planned for a daemon that runs as root.
    pub is_for_root: bool,
    /// That daemon cannot become another user, as in a container without capabilities.
    pub must_stay_root: bool,
}

type Open = dyn Fn(&Path) -> io::Result<File>;
type Locate = dyn Fn(&Path, OFlag) -> io::Result<File>;

impl Opener {
    /// `open` must not wait for a FIFO's writer, and must set `O_NONBLOCK`. It refuses a file with
    /// [`io::Error::other`], whose text then says what to do.
    pub fn new(open: impl Fn(&Path) -> io::Result<File> + 'static) -> Self {
        let (open, locate) = (Rc::new(open), Rc::new(Opener::locate_any));
        Opener { open, locate, is_for_root: geteuid().is_root(), must_stay_root: false }
    }

    /// For a process that has given up the daemon's privileges, and so has another one look at paths too.
    pub fn on_behalf(self, is_for_root: bool, locate: impl Fn(&Path, OFlag) -> io::Result<File> + 'static) -> Self {
        Opener { locate: Rc::new(locate), is_for_root, ..self }
    }

    /// With `O_DIRECTORY`, opens a directory to be listed. Otherwise the descriptor is only good for `fstat`.
    pub fn locate_any(path: &Path, flags: OFlag) -> io::Result<File> {
        let access = if flags.contains(OFlag::O_DIRECTORY) { OFlag::O_DIRECTORY } else { OFlag::O_PATH };
        File::options().read(true).custom_flags((access | flags & OFlag::O_NOFOLLOW).bits()).open(path)
    }

    /// `flags` may be `O_NOFOLLOW`.
    pub fn metadata(&self, path: &Path, flags: OFlag) -> io::Result<Metadata> {
        (self.locate)(path, flags)?.metadata()
    }

    pub(crate) fn list(&self, directory: &Path) -> io::Result<nix::dir::OwningIter> {
        Ok(nix::dir::Dir::from_fd((self.locate)(directory, OFlag::O_DIRECTORY)?.into())?.into_iter())
    }

    /// What the default does.
    pub fn open_any(path: &Path) -> io::Result<File> {
        File::options().read(true).custom_flags(O_NONBLOCK | O_NOCTTY).open(path)
    }

    pub(crate) fn bytes(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let file = (self.open)(path)?;
        let (kind, deadline) = (file.metadata()?.file_type(), Instant::now() + STREAM_TIMEOUT);
        let (mut bytes, mut rest) = (Vec::new(), (&file).take(limit + 1));
        loop {
            // A FIFO reads as empty until its first writer comes, which only `poll` tells from its end.
            let timeout = PollTimeout::try_from(deadline.saturating_duration_since(Instant::now()));
            match poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], timeout.unwrap_or(PollTimeout::ZERO)) {
                Ok(0) => {
                    let seconds = STREAM_TIMEOUT.as_secs();
                    return Err(io::Error::other(format!("it is a pipe or device, and did not end in {seconds} s")));
                }
                Err(Errno::EINTR) => continue,
                ready => ready?,
            };
            match rest.read_to_end(&mut bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(_) if bytes.len() as u64 > limit => {
                    return Err(io::Error::other(format!("it is larger than the limit of {}", Size(limit))));
                }
                // Otherwise a reload would take a pipe that the start has emptied for an empty config.
                Ok(_) if bytes.is_empty() && kind.is_fifo() => return Err(io::Error::other("it is an empty pipe")),
                ended => return ended.map(|_| bytes),
            }
        }
    }
}

impl Default for Opener {
    fn default() -> Self {
        Opener::new(Opener::open_any)
    }
}

impl fmt::Debug for Opener {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Opener")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ConfigFile {
    pub path: PathBuf,
    /// With no byte order mark, and with LF for each CRLF, or for each CR if that is the only line end.
    pub text: Arc<str>,
}

impl ConfigFile {
    pub fn new(path: &Path, text: &str) -> Self {
        let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
        Self { path: path.to_owned(), text: text.trim_start_matches('\u{feff}').replace(line_end, "\n").into() }
    }

    pub fn read(path: &Path, opener: &Opener) -> Result<Self> {
        let refusal = |why: String| Error::new(format!("cannot read the config {}: {why}", path.display()));
        let bytes = opener.bytes(path, MAX_FILE_BYTES).map_err(|error| match error.kind() {
            io::ErrorKind::Other => refusal(error.to_string()),
            io::ErrorKind::PermissionDenied => refusal(error.to_string()).hint("run as a user who may read it"),
            _ => refusal(error.to_string()).hint("give the path of a config file with --config"),
        })?;
        if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
            return Err(refusal("it is saved as UTF-16".into()).hint("save it as UTF-8"));
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            refusal(format!("line {line} is not valid UTF-8")).hint("save it as UTF-8")
        })?;
        Ok(Self::new(path, text))
    }
}
