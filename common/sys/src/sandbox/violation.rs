//! Reports the name of a call that seccomp refuses, before the process dies.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::OnceLock;

use libc::{c_int, c_void, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use syscalls::Sysno;

/// `si_code` when a filter raised the signal.
const SYS_SECCOMP: c_int = 1;

struct Report {
    to: BorrowedFd<'static>,
    before: String,
    after: String,
}

/// `siginfo_t` as the kernel fills it for SIGSYS, which `libc` does not describe.
#[repr(C)]
struct Refusal {
    _header: [c_int; 3],
    _address: *const c_void,
    call: c_int,
}

static REPORT: OnceLock<Report> = OnceLock::new();

/// On a violation, writes `before`, the call's name and `after` as one message, and dies of SIGSYS.
pub fn report_violations(to: BorrowedFd<'static>, before: &str, after: &str) -> io::Result<()> {
    REPORT.get_or_init(|| Report { to, before: before.to_owned(), after: after.to_owned() });
    let flags = SaFlags::SA_RESETHAND | SaFlags::SA_NODEFER;
    // SAFETY: the handler takes no lock and allocates nothing.
    unsafe { sigaction(Signal::SIGSYS, &SigAction::new(SigHandler::SigAction(report), flags, SigSet::empty())) }?;
    Ok(())
}

extern "C" fn report(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a whole `siginfo_t`, which is larger than `Refusal` and as aligned.
    let (code, call) = unsafe { ((*info).si_code, (*info.cast::<Refusal>()).call) };
    if let (Some(report), SYS_SECCOMP) = (REPORT.get(), code) {
        let name = Sysno::new(call as usize).map_or("of an unknown number", |call| call.name());
        let parts = [&*report.before, name, &*report.after].map(|part| IoSlice::new(part.as_bytes()));
        // SAFETY: an `IoSlice` is laid out as an `iovec`, and all three outlive the call.
        unsafe { libc::writev(report.to.as_raw_fd(), parts.as_ptr().cast(), 3) };
    }
    let _ = raise(Signal::SIGSYS);
}
