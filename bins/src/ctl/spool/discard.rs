//! `spool drop`: counting what waits in a queue, and discarding it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringlog_queue::{Bell, Consumer, Position};
use ringlog_sys::mapping::Mapping;

use super::progress::Progress;
use super::store::{Store, Waiting};
use super::walk::Entry;
use crate::ctl::client;
use crate::protocol::{Route, wire};
use crate::supervisor::control::{Command, Discarded};
use crate::supervisor::{instance, queues};

const SIGN_OF_LIFE: Duration = Duration::from_secs(1);

/// Returns the number of records.
pub fn discard(store: &Store, queue: &Waiting) -> Result<u64> {
    if store.status.is_some() { while_running(store, queue) } else { while_stopped(store, queue) }
}

/// The supervisor keeps the consumer away, and this process takes its place for one step.
fn while_running(store: &Store, queue: &Waiting) -> Result<u64> {
    let hold = client::begin(&store.run_dir, &Command::Hold(queue.name.to_string()))?;
    let routes: Vec<Route> = client::await_answer(&store.run_dir, &hold)?;
    let mut said_at = Instant::now();
    let say = || wire::send(&hold, &Command::StillHolding, &[]).context("the daemon has taken the queue back");
    let (discarded, end) = count(queue, &routes, || {
        if said_at.elapsed() >= SIGN_OF_LIFE {
            say()?;
            said_at = Instant::now();
        }
        Ok(())
    })?;
    say()?;
    let cursor = File::options().read(true).write(true).open(store.part(&queue.name, "cursor"))?;
    cursor.try_lock().context("its consumer has not let go of it; try again")?;
    let ring = Mapping::read_only(&File::open(store.part(&queue.name, "ring"))?)?;
    Consumer::attach(ring, Mapping::writable(&cursor)?, None, Bell::new()?, false)?.release(Position::new(end, 0));
    drop(cursor);
    let records = discarded.records;
    let uncounted = || format!("{records} records are gone, but the daemon has not counted them");
    wire::send(&hold, &Command::Discarded(discarded), &[]).with_context(uncounted)?;
    client::await_answer::<Vec<String>>(&store.run_dir, &hold).with_context(uncounted)?;
    Ok(records)
}

fn while_stopped(store: &Store, queue: &Waiting) -> Result<u64> {
    let _no_start_meanwhile = instance::lock_state_dir(&store.state_dir)?;
    // Files that root made there would lock the daemon's owner out.
    let owner = fs::metadata(&store.state_dir)?.uid();
    ensure!(nix::unistd::geteuid().as_raw() == owner, "while the daemon is stopped, only its owner (uid {owner}) can");
    let (discarded, _) = count(queue, &[], || Ok(()))?;
    let unless_gone = |removed: io::Result<()>| match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    };
    // First, since it is what frees a full disk for the rest.
    unless_gone(fs::remove_dir_all(&queue.spool))
        .with_context(|| format!("cannot remove {}", queue.spool.display()))?;
    for part in ["ring", "cursor"] {
        unless_gone(fs::remove_file(store.part(&queue.name, part))).context("cannot remove its files in run_dir")?;
    }
    let prefix = format!("{}.", queue.name);
    unless_gone(queues::prune_backlog(&store.state_dir, |file| file.starts_with(&prefix)))
        .context("cannot rewrite the backlog")?;
    discarded.leave_note(&store.state_dir).context("it is gone, but no note of that could be left for the daemon")?;
    Ok(discarded.records)
}

/// Also returns the number of the first frame that was not counted.
fn count(queue: &Waiting, routes: &[Route], mut each_frame: impl FnMut() -> Result<()>) -> Result<(Discarded, u64)> {
    let mut progress = Progress::new(format!("counting the queue of {}", queue.target()), queue.bytes());
    let (mut walk, mut records, mut taken) = (queue.walk()?, 0, vec![0; routes.len()]);
    while let Some(step) = walk.next()? {
        records += step.frame.records.len() as u64;
        if !routes.is_empty() {
            step.entries(false, |entry| {
                let Entry::Record(record) = entry else { return Ok(()) };
                for (route, count) in routes.iter().zip(&mut taken) {
                    *count += u64::from(
                        route.select.matches(record.priority()) && route.takes_input(record.envelope().input),
                    );
                }
                Ok(())
            })?;
        }
        progress.add(step.batch.len());
        each_frame()?;
    }
    let files = routes.iter().map(|route| route.output.clone()).zip(taken).filter(|(_, count)| *count > 0);
    let outputs = files.chain(queue.output().map(|output| (output.to_owned(), records))).collect();
    Ok((Discarded { queue: queue.name.to_string(), records, outputs }, walk.end()))
}
