//! The `Journal` input, beside a real journald and beside scripts that stand in for journalctl.

mod entries;
mod faults;
mod places;

use std::fs;
use std::process::Command;

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{Daemon, Journald, Scratch, procfs, run, skip, wait_for};

/// Runs the calling test where `/run`, `/var/log`, `/dev` and `/etc` are its own. `/dev/kmsg` is a FIFO.
fn on_a_private_host(body: impl FnOnce()) {
    if Journald::is_missing() {
        return;
    }
    namespace::private(|| {
        if skip::without_overlays() {
            return;
        }
        let scratch = Scratch::new();
        namespace::private_dev();
        nix::unistd::mkfifo("/dev/kmsg", nix::sys::stat::Mode::S_IRWXU).unwrap();
        let _disks = [scratch.dir(), "/run".as_ref(), "/var/log".as_ref()].map(|dir| Tmpfs::mount(dir, 1 << 30));
        ["upper", "work"].iter().for_each(|name| fs::create_dir(scratch.path(name)).unwrap());
        let options = scratch.expand("lowerdir=/etc,upperdir=$DIR/upper,workdir=$DIR/work");
        run(Command::new("mount").args(["-t", "overlay", "overlay", "-o", &options, "/etc"])).success();
        body();
    });
}

/// `keys` are the input's. The file `out` gets the journal's entries, in this format.
fn config(keys: &str, format: &str) -> String {
    format!(
        r#"(inputs: {{"journal": Journal({keys})}},
            outputs: {{"out": (from: ["journal"], to: File(path: "$DIR/out"), format: {format})}})"#
    )
}

/// The pid of the daemon's journalctl, once that follows the journal.
fn follower(daemon: &Daemon) -> u32 {
    let follows =
        |pid: &u32| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("--follow"));
    wait_for("journalctl to follow", || procfs::children(daemon.pid()).into_iter().find(follows))
}

fn error_of_input(daemon: &Daemon) -> Option<String> {
    daemon.status().json["inputs"]["journal"]["error"].as_str().map(str::to_owned)
}
