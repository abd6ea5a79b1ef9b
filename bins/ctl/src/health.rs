//! `health`: one verdict, for a container's health check.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use ringlog_ipc::OutputState;
use ringlog_ipc::status::{DaemonState, Status};

use super::client;
use super::status::headline;
use super::text::safe;

pub fn run(run_dir: &Path, strict: bool, out: &mut impl Write) -> Result<ExitCode> {
    let status = client::status(run_dir)?;
    let faults = match status.state {
        DaemonState::Running | DaemonState::Reloading if strict => {
            [processes_down(&status), troubles(&status)].concat()
        }
        DaemonState::Running | DaemonState::Reloading => processes_down(&status),
        _ => vec![headline(&status)],
    };
    let lines = String::from_iter(faults.iter().map(|fault| format!("unhealthy: {}\n", safe(fault))));
    // The exit status is the answer, even when nobody reads the text.
    let _ = out.write_all(if faults.is_empty() { b"healthy\n" } else { lines.as_bytes() }).and_then(|()| out.flush());
    Ok(ExitCode::from(u8::from(!faults.is_empty())))
}

/// A process that a reload is replacing has no pid either, but has not died.
fn processes_down(status: &Status) -> Vec<String> {
    let down = status.processes.iter().filter(|process| process.pid.is_none());
    down.filter_map(|process| Some(format!("{} is down: {}", process.name(), process.last_exit.as_ref()?))).collect()
}

fn troubles(status: &Status) -> Vec<String> {
    let inputs = status.inputs.iter().filter_map(|(name, it)| Some(format!("input {name}: {}", it.error.as_ref()?)));
    let outputs = status.outputs.iter().filter(|(_, it)| it.state != OutputState::Ok).map(|(name, it)| {
        let why = it.last_error.as_ref().map(|error| format!(": {error}"));
        format!("output {name} is {}{}", it.state_name(), why.unwrap_or_default())
    });
    let refusal = status.reload_error.iter().map(|_| "the latest reload was refused".to_owned());
    inputs.chain(outputs).chain(refusal).chain(status.left_out.iter().cloned()).collect()
}
