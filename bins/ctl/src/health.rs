//! `health`: one verdict, for a container's health check.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use ringlog_ipc::health::{processes_down, troubles};
use ringlog_ipc::status::DaemonState;

use super::client;
use super::status::headline;
use super::text::safe;

pub fn run(run_dir: &Path, strict: bool, out: &mut impl Write) -> Result<ExitCode> {
    let status = client::status(run_dir)?;
    let faults = match status.state {
        DaemonState::Running | DaemonState::Reloading => {
            processes_down(&status, |_| true).chain(troubles(&status).filter(|_| strict)).collect()
        }
        _ => vec![headline(&status)],
    };
    let lines = String::from_iter(faults.iter().map(|fault| format!("unhealthy: {}\n", safe(fault))));
    // The exit status is the answer, even when nobody reads the text.
    let _ = out.write_all(if faults.is_empty() { b"healthy\n" } else { lines.as_bytes() }).and_then(|()| out.flush());
    Ok(ExitCode::from(u8::from(!faults.is_empty())))
}
