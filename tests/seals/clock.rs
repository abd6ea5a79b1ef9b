//! A wall clock that jumps, for the daemon alone.

use std::fs;
use std::os::unix::fs::FileExt;
use std::process::Command;

use super::{Host, config};
use crate::harness::{Daemon, namespace, run, skip};

/// A library that adds the seconds in the file `$DIR/offset` to the wall clock. It maps the file before the sandbox.
const SHIFTED_CLOCK: &str = r#"
    use std::os::fd::AsRawFd;
    extern "C" {
        fn mmap(at: usize, bytes: usize, protection: i32, flags: i32, file: i32, offset: i64) -> *const i64;
        fn dlsym(handle: isize, name: *const u8) -> unsafe extern "C" fn(i32, *mut i64) -> i32;
    }
    static mut OFFSET: *const i64 = &0;
    #[used]
    #[link_section = ".init_array"]
    static START: unsafe extern "C" fn() = start;
    unsafe extern "C" fn start() {
        OFFSET = mmap(0, 8, 1, 1, std::fs::File::open("$DIR/offset").unwrap().as_raw_fd(), 0);
    }
    #[no_mangle]
    unsafe extern "C" fn clock_gettime(clock: i32, time: *mut i64) -> i32 {
        let result = dlsym(-1, b"clock_gettime\0".as_ptr())(clock, time);
        *time += if clock == 0 { OFFSET.read_volatile() } else { 0 };
        result
    }
"#;

#[test]
fn clock_that_jumps_back_and_forth_raises_no_alarm() {
    namespace::private(jump_between_rotations);
}

fn jump_between_rotations() {
    if skip::without_overlays() || skip::without_program("rustc") {
        return;
    }
    let mut daemon = Daemon::prepare(&config("", "rotate: (keep: 3)"));
    let (source, offset) = (daemon.write("clock.rs", SHIFTED_CLOCK), daemon.write("offset", &"\0".repeat(8)));
    run(Command::new("rustc").args(["--crate-type", "cdylib", "--out-dir"]).arg(daemon.dir()).arg(source)).success();
    // Children get no LD_PRELOAD.
    daemon.write("etc/ld.so.preload", "$DIR/libclock.so\n");
    let script = daemon.expand(r#"mount -t overlay -o lowerdir=$DIR/etc:/etc overlay /etc && exec "$@""#);
    daemon.wrapper =
        ["unshare", "--mount", "--propagation", "private", "sh", "-c", &script, "sh"].map(Into::into).into();
    let (mut host, offset) = (Host::launch(daemon), fs::File::options().write(true).open(offset).unwrap());
    for (round, days) in [0i64, 400, -800, 3, -1, 0].into_iter().enumerate() {
        host.log(10);
        offset.write_all_at(&(days * 86_400).to_ne_bytes(), 0).unwrap();
        host.log_and_seal(10);
        host.expect(0, &[]);
        host.ctl(&["rotate"]).success();
        if round == 2 {
            host.restart();
        }
    }
    host.log(10);
    host.stop();
    let ahead = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(400 * 24);
    host.expect(0, &[&ahead.strftime("to %Y-").to_string(), "70 lines in 4 files"]);
}
