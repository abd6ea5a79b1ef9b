//! Cutting short the calls that another process can make wait.

use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

const INTERVAL: Duration = Duration::from_micros(500);

extern "C" fn do_nothing(_: libc::c_int) {}

/// Runs `job`, and interrupts any call of its that sleeps. It is for a process with one thread.
///
/// Whoever shares a listener can make it block. The last close of a socket can linger, and so can that of any socket
/// that was sent to it and never received.
pub fn without_sleeping<T>(job: impl FnOnce() -> T) -> T {
    let action = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing. The call cannot fail for this signal.
    let earlier = unsafe { sigaction(Signal::SIGALRM, &action) };
    let _ = SigSet::from(Signal::SIGALRM).thread_unblock();
    set_timer(INTERVAL);
    let result = job();
    set_timer(Duration::ZERO);
    // SAFETY: that action was in force before.
    let _ = earlier.map(|earlier| unsafe { sigaction(Signal::SIGALRM, &earlier) });
    result
}

fn set_timer(interval: Duration) {
    let time = libc::timeval { tv_sec: 0, tv_usec: interval.subsec_micros().into() };
    let timer = libc::itimerval { it_interval: time, it_value: time };
    // SAFETY: the kernel reads the one `itimerval`.
    unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &raw const timer, 0usize) };
}
