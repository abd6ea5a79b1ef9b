//! Root's part in keeping an input's place: it opens the bookmark, and sets aside one that cannot be used.
//!
//! An empty file in `state_dir/bookmarked` says that an input has had a bookmark. That tells a bookmark which was
//! deleted or emptied from the very first start, at which an input may skip what its files hold.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ringlog_ipc::helper::Granted;
use ringlog_ipc::tail::{OpenedBookmark, bookmark_path};
use ringlog_sys::files::{create, make_dir};

/// For each input, so that a reader cannot fill the directory.
const MAX_SET_ASIDE: usize = 10;

pub fn open(state_dir: &Path, input: &str, is_damaged: bool) -> Granted<OpenedBookmark> {
    let (path, markers) = (bookmark_path(state_dir, input), state_dir.join("bookmarked"));
    let mut opened = OpenedBookmark { has_existed: markers.join(input).exists(), set_aside: None, error: None };
    let open = || make_dir(&state_dir.join("bookmarks"), 0o700).and_then(|()| create(&path)).and_then(plain);
    if path.symlink_metadata().is_ok_and(|found| found.len() > 0 || !found.is_file()) {
        // Without the marker, only the loss of the bookmark goes unnoticed. Its own writes fail in the same way.
        let _ = make_dir(&markers, 0o700).and_then(|()| create(&markers.join(input)));
    }
    let mut file = open();
    if (is_damaged || file.is_err()) && path.symlink_metadata().is_ok() {
        opened.has_existed = true;
        file = set_aside(&path, input).and_then(|aside| {
            opened.set_aside = Some(aside.display().to_string());
            open()
        });
    }
    opened.error = file.as_ref().err().map(io::Error::to_string);
    // On a read-only disk, its places are still of use.
    let file =
        file.or_else(|_| File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(&path).and_then(plain));
    Ok((opened, file.into_iter().map(Into::into).collect()))
}

fn plain(file: File) -> io::Result<File> {
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
}

fn set_aside(path: &Path, input: &str) -> io::Result<PathBuf> {
    let prefix = format!("{input}.unreadable.");
    let aside = path.with_file_name(format!("{prefix}{}", ringlog_sys::clock::now()));
    fs::rename(path, &aside)?;
    let time = |entry: io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.strip_prefix(&prefix)?.parse().ok();
    let mut times: Vec<u64> = fs::read_dir(path.with_file_name("."))?.filter_map(time).collect();
    times.sort_unstable();
    for time in times.iter().rev().skip(MAX_SET_ASIDE) {
        // One that stays is only one too many.
        let _ = fs::remove_file(path.with_file_name(format!("{prefix}{time}")));
    }
    Ok(aside)
}
