//! Telling whoever started the daemon that it listens.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::process::ExitCode;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, setsid};

pub enum Side {
    /// The original process, with the status to exit with.
    Starter(ExitCode),
    Daemon(Starter),
}

/// The original process, which waits until the daemon listens or has exited.
pub struct Starter(PipeWriter);

pub fn detach() -> io::Result<Side> {
    let (mut reading, writing) = io::pipe()?;
    let Some(daemon) = ringlog_sys::process::fork_daemon()? else {
        setsid()?;
        // At once, or an output could take it and keep whoever reads it waiting.
        let _ = File::options().write(true).open("/dev/null").map(dup2_stdout);
        return Ok(Side::Daemon(Starter(writing)));
    };
    drop(writing);
    if reading.read(&mut [0])? == 1 {
        return Ok(Side::Starter(ExitCode::SUCCESS));
    }
    Ok(Side::Starter(match waitpid(daemon, None)? {
        WaitStatus::Exited(_, code) => ExitCode::from(code as u8),
        _ => ExitCode::FAILURE,
    }))
}

impl Starter {
    /// Lets go of the terminal, and lets the starter return.
    pub fn release(self) {
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
        }
        let _ = (&self.0).write(b"1");
    }
}

/// systemd's readiness protocol.
pub fn notify_service_manager() {
    match ringlog_sys::service_manager::notify("READY=1", None) {
        Ok(false) => return,
        Ok(true) => {}
        Err(error) => tracing::warn!("cannot tell the service manager that the daemon is ready: {error}"),
    }
    // Standard error has shown why a start fails. From now on journald would send each line back, to be logged twice.
    if std::env::var_os("JOURNAL_STREAM").is_some()
        && let Ok(null) = File::options().write(true).open("/dev/null")
    {
        let _ = dup2_stderr(&null);
    }
}
