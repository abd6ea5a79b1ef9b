//! `dead-letters resend`: renames the files, wakes the output, and waits until that has removed them.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ringlog_config::plan::SignalAction;
use ringlog_ipc::control::Command;
use ringlog_ipc::dead_letters::Form;

use super::files::{Files, key};
use crate::client;
use crate::spool::store::Store;
use crate::text::counted;

const POLL: Duration = Duration::from_millis(50);
/// How long an output may go on being unreachable, once it has been told to try again.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long it may go without progress otherwise.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub fn run(files: &Files, stores: &[Store], out: &mut impl Write) -> Result<()> {
    let (output, sent) = (&files.output, keys(files)?);
    let letters = counted(sent.len() as u64, "dead letter");
    let running = stores.iter().rfind(|store| store.status.is_some());
    if let Some(status) = running.and_then(|store| store.status.as_ref()) {
        let base = status.outputs.get(output).and_then(|known| known.dead_letter_path.as_ref());
        let hint = "give the config an output of that name again";
        ensure!(base.is_some_and(|base| files.base == *base), "no output takes {}; {hint}", files.base.display());
    }
    if files.is_resending() {
        let store = running.with_context(|| format!("earlier dead letters of {output} wait for the daemon's start"))?;
        deliver(files, store)?;
    }
    for (path, renamed) in Form::ALL.map(|form| (form.path(&files.base), form.resend_path(&files.base))) {
        if path.is_file() {
            std::fs::rename(&path, renamed).with_context(|| format!("cannot rename {}", path.display()))?;
        }
    }
    let Some(store) = running else {
        return Ok(writeln!(out, "{letters} of {output} will be sent at the next start")?);
    };
    deliver(files, store)?;
    let kept = std::collections::HashSet::<u64>::from_iter(keys(files)?);
    let refused = sent.iter().filter(|key| kept.contains(key)).count();
    ensure!(refused == 0, "sent {letters} of {output}, and {refused} of them came back; `dead-letters cat` says why");
    Ok(writeln!(out, "sent {letters} of {output}")?)
}

pub fn keys(files: &Files) -> Result<Vec<u64>> {
    let mut keys = Vec::new();
    files.each(|letter| {
        keys.push(key(letter));
        Ok(())
    })?;
    Ok(keys)
}

fn deliver(files: &Files, store: &Store) -> Result<()> {
    let (Store { run_dir, .. }, output) = (store, &files.output);
    client::await_answer::<Vec<String>>(run_dir, &client::begin(run_dir, &Command::Act(SignalAction::FlushSpools))?)?;
    let (mut done, mut moved_at) = (0, Instant::now());
    while files.is_resending() {
        let status = client::status(run_dir)?;
        let known = status.outputs.get(output).filter(|_| client::is_running(run_dir).unwrap_or(false));
        let Some(known) = known else { bail!("the output has stopped; it sends the rest at its next start") };
        if std::mem::replace(&mut done, known.written + known.dropped) != done {
            moved_at = Instant::now();
        }
        let is_about_file =
            known.last_error.as_ref().is_some_and(|error| error.contains(&*files.base.to_string_lossy()));
        let is_down = is_about_file || known.state == ringlog_ipc::OutputState::Unreachable;
        if moved_at.elapsed() >= if is_down { OUTAGE_TIMEOUT } else { STALL_TIMEOUT } {
            let why = known.last_error.as_deref().filter(|_| is_down).unwrap_or("see the daemon's own messages");
            bail!("output {output} has not got through its dead letters, and will try again: {why}");
        }
        std::thread::sleep(POLL);
    }
    Ok(())
}
