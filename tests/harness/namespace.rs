//! Running a test in mount and network namespaces of its own, and the mounts that it can make there.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::alone::run_this_test;
use super::{find_program, run, skip};

const INSIDE: &str = "RINGLOGD_TEST_IN_NAMESPACE";

/// Runs the calling test again under `unshare`, where `body` has private mounts and a loopback of its own.
/// It must be the whole of the test, but for skips. Without root it skips.
#[track_caller]
pub fn private(body: impl FnOnce()) {
    if is_inside() {
        run(Command::new(find_program("ip").unwrap()).args(["link", "set", "lo", "up"])).success();
        return body();
    }
    if skip::without_root() || skip::without_program("unshare") || skip::without_program("ip") {
        return;
    }
    if skip::unless(run(unshare().arg("true")).code == 0, "the right to make namespaces") {
        return;
    }
    run_this_test(unshare().arg(std::env::current_exe().unwrap()).env(INSIDE, "1"));
}

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "--propagation", "private"]);
    command
}

fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

#[track_caller]
fn mount_privately(source: &Path, target: &Path, kind: Option<&str>, flags: MsFlags, options: &str) {
    assert!(is_inside(), "a test mounts only inside namespace::private");
    if let Err(error) = mount(Some(source), target, kind, flags, Some(options)) {
        panic!("cannot mount {} on {}: {error}", source.display(), target.display());
    }
}

/// Puts the file or directory `source` in the place of `target`.
#[track_caller]
pub fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) {
    mount_privately(source.as_ref(), target.as_ref(), None, MsFlags::MS_BIND | MsFlags::MS_REC, "");
}

/// Replaces `/dev` with one that has only harmless devices and an empty `shm`, so `/dev/log` is the test's own.
pub fn private_dev() {
    let staging = tempfile::tempdir().unwrap();
    let dev = Tmpfs::mount(staging.path(), 16 << 20);
    for device in ["null", "zero", "full", "random", "urandom"] {
        File::create(dev.path.join(device)).unwrap();
        bind(Path::new("/dev").join(device), dev.path.join(device));
    }
    fs::create_dir(dev.path.join("shm")).unwrap();
    std::os::unix::fs::symlink("/proc/self/fd", dev.path.join("fd")).unwrap();
    bind(&dev.path, "/dev");
}

/// A small disk. Dropping it unmounts it.
pub struct Tmpfs {
    path: PathBuf,
}

impl Tmpfs {
    const FILLER: &str = "filler";

    #[track_caller]
    pub fn mount(path: impl AsRef<Path>, bytes: u64) -> Self {
        let path = path.as_ref().to_owned();
        fs::create_dir_all(&path).unwrap();
        mount_privately(Path::new("tmpfs"), &path, Some("tmpfs"), MsFlags::empty(), &format!("size={bytes},mode=755"));
        Tmpfs { path }
    }

    /// Takes up all the space that is left.
    pub fn fill(&self) {
        let mut filler = File::options().create(true).append(true).open(self.path.join(Self::FILLER)).unwrap();
        while filler.write_all(&[0; 4096]).is_ok() {}
    }

    pub fn set_read_only(&self, read_only: bool) {
        let flags = MsFlags::MS_REMOUNT | if read_only { MsFlags::MS_RDONLY } else { MsFlags::empty() };
        mount_privately(Path::new("tmpfs"), &self.path, None, flags, "");
    }

    /// Gives back what [`Self::fill`] took.
    pub fn free(&self) {
        fs::remove_file(self.path.join(Self::FILLER)).unwrap();
    }
}

impl Drop for Tmpfs {
    fn drop(&mut self) {
        umount2(&self.path, MntFlags::MNT_DETACH).ok();
    }
}
