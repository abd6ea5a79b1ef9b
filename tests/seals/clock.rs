//! A wall clock that jumps, for the daemon alone.

use super::{Host, config};
use crate::harness::{Daemon, ShiftedClock, namespace, skip};

#[test]
#[cfg_attr(target_feature = "crt-static", ignore = "a static daemon loads no library; tests/guest sets a real clock")]
fn clock_that_jumps_back_and_forth_raises_no_alarm() {
    namespace::private(jump_between_rotations);
}

fn jump_between_rotations() {
    if skip::without_overlays() || skip::without_program("rustc") {
        return;
    }
    let mut daemon = Daemon::prepare(&config("", "rotate: (keep: 3)"));
    let clock = ShiftedClock::install(&mut daemon);
    let mut host = Host::launch(daemon);
    for (round, days) in [0i64, 400, -800, 3, -1, 0].into_iter().enumerate() {
        host.log(10);
        clock.set_offset(days * 86_400);
        host.log_and_seal(10);
        host.expect(0, &[]);
        host.ctl(&["rotate"]).success();
        if round == 2 {
            host.restart();
        }
    }
    host.log(10);
    crate::harness::wait_until("pruning", || host.files("logs/*").len() == 4);
    host.stop();
    let ahead = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(400 * 24);
    host.expect(0, &[&ahead.strftime("to %Y-").to_string(), "70 lines in 4 files"]);
}
