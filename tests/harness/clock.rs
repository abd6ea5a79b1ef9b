//! A wall clock that is set from outside, for one daemon alone. It needs root, `rustc` and overlay mounts.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use super::{Daemon, run};

/// A library that adds the seconds in the file `$DIR/offset` to the wall clock. It maps the file before the sandbox.
const LIBRARY: &str = r#"
    use std::os::fd::AsRawFd;
    type GetTime = unsafe extern "C" fn(i32, *mut i64) -> i32;
    extern "C" {
        fn mmap(at: usize, bytes: usize, protection: i32, flags: i32, file: i32, offset: i64) -> *const i64;
        fn dlsym(handle: isize, name: *const u8) -> GetTime;
    }
    static mut OFFSET: *const i64 = &0;
    static REAL: std::sync::OnceLock<GetTime> = std::sync::OnceLock::new();
    #[used]
    #[link_section = ".init_array"]
    static START: unsafe extern "C" fn() = start;
    unsafe extern "C" fn start() {
        OFFSET = mmap(0, 8, 1, 1, std::fs::File::open("$DIR/offset").unwrap().as_raw_fd(), 0);
    }
    #[no_mangle]
    unsafe extern "C" fn clock_gettime(clock: i32, time: *mut i64) -> i32 {
        let result = REAL.get_or_init(|| dlsym(-1, b"clock_gettime\0".as_ptr()))(clock, time);
        *time += if clock == 0 { OFFSET.read_volatile() } else { 0 };
        result
    }
"#;

pub struct ShiftedClock {
    offset: File,
}

impl ShiftedClock {
    /// Takes effect at the daemon's next launch, which is then in a mount namespace of its own.
    pub fn install(daemon: &mut Daemon) -> Self {
        let (source, offset) = (daemon.write("clock.rs", LIBRARY), daemon.write("offset", &"\0".repeat(8)));
        run(Command::new("rustc").args(["-O", "--crate-type", "cdylib", "--out-dir"]).arg(daemon.dir()).arg(source))
            .success();
        // Children get no LD_PRELOAD.
        daemon.write("etc/ld.so.preload", "$DIR/libclock.so\n");
        let script = daemon.expand(r#"mount -t overlay -o lowerdir=$DIR/etc:/etc overlay /etc && exec "$@""#);
        daemon.wrapper =
            ["unshare", "--mount", "--propagation", "private", "sh", "-c", &script, "sh"].map(Into::into).into();
        ShiftedClock { offset: File::options().write(true).open(offset).unwrap() }
    }

    /// Puts the daemon's clock so many seconds ahead of the real one.
    pub fn set_offset(&self, seconds: i64) {
        self.offset.write_all_at(&seconds.to_ne_bytes(), 0).unwrap();
    }
}
