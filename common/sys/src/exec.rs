//! Replacing this process's program, and passing descriptors from one program to the next.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use crate::files::FileIdentity;

/// Executes `binary`, with one more variable in the environment and `passed` left open. It returns only on failure.
pub fn execute(binary: impl AsFd, arguments: &[OsString], variable: (&str, RawFd), passed: &[RawFd]) -> io::Error {
    let text = |text: OsString| CString::new(text.into_vec());
    let variables = std::env::vars_os().chain([(variable.0.into(), variable.1.to_string().into())]);
    let environment = variables.map(|(name, value)| text([name, value].join(OsStr::new("="))));
    let set_flags = |flags: libc::c_int| {
        for &number in passed.iter().chain([&variable.1]) {
            // SAFETY: `F_SETFD` takes only numbers. No other thread runs, which could take the descriptor for unowned.
            unsafe { libc::fcntl(number, libc::F_SETFD, flags) };
        }
    };
    let attempt = || {
        crate::process::refuse_other_threads()?;
        let arguments: Vec<_> = arguments.iter().cloned().map(text).collect::<Result<_, _>>()?;
        let environment: Vec<_> = environment.collect::<Result<_, _>>()?;
        set_flags(0);
        let failure = nix::unistd::fexecve(binary, &arguments, &environment);
        set_flags(libc::FD_CLOEXEC);
        io::Result::Ok(failure?)
    };
    let Err(error) = attempt();
    error
}

/// Takes a descriptor that this program was started with. Each can be taken once.
pub fn adopt(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: all that this program opens or has taken is closed on `exec`, so one that is not has no owner.
    unsafe {
        if number <= 2 || libc::fcntl(number, libc::F_GETFD) != 0 {
            return Err(io::Error::other(format!("descriptor {number} was not passed to this program")));
        }
        libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC);
        Ok(OwnedFd::from_raw_fd(number))
    }
}

/// Reads a variable of the environment, and removes it so that no other program inherits it.
pub fn take_variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    if crate::process::refuse_other_threads().is_ok() {
        // SAFETY: there is no other thread that could be reading the environment.
        unsafe { std::env::remove_var(name) };
    }
    Some(value)
}

/// The path that this program was executed by.
pub(crate) fn started_as() -> Option<&'static OsStr> {
    // SAFETY: `getauxval` takes only a number.
    let path = unsafe { libc::getauxval(libc::AT_EXECFN) } as *const libc::c_char;
    // SAFETY: the kernel put this string on the first stack, where it stays.
    (!path.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()))
}

/// Where the program that is `running` is installed. Symbolic links stay, since an upgrade may be a change of one.
pub fn installed_path(running: &File) -> io::Result<PathBuf> {
    let is_own = |path: &PathBuf| FileIdentity::found(path.metadata()) == FileIdentity::found(running.metadata());
    let path = started_as().and_then(|path| std::path::absolute(path).ok());
    let is_lasting = |path: &PathBuf| !path.starts_with("/proc") && !path.starts_with("/dev/fd");
    path.filter(is_own).filter(is_lasting).map_or_else(std::env::current_exe, Ok)
}
