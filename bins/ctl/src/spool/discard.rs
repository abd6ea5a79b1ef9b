//! `spool drop`: counting what waits in a queue, and discarding it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringlog_ipc::control::{Command, Discarded};
use ringlog_ipc::{Route, instance, wire};
use ringlog_queue::store as queues;
use ringlog_sys::channel::Channel;
use ringlog_sys::files::unless_missing;
use ringlog_sys::mapping::Mapping;

use super::lines::WaitingLines;
use super::store::{Store, Waiting};
use super::walk::{Queued, Walk};
use crate::client;
use crate::progress::Progress;

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);

/// Returns the number of records. The supervisor keeps the consumer away, and this process stands in for one step.
pub fn discard(store: &Store, queue: &Waiting) -> Result<u64> {
    if store.status.is_none() {
        return while_stopped(store, queue);
    }
    let hold = client::begin(&store.run_dir, &Command::Hold(queue.name.to_string()))?;
    let routes: Vec<Route> = client::await_answer(&store.run_dir, &hold)?;
    let mut sent_at = Instant::now();
    let keep_alive = || wire::send(&hold, &Command::StillHolding, &[]).context("the daemon has taken the queue back");
    let (discarded, walked) = count(queue, &routes, || {
        if sent_at.elapsed() >= KEEPALIVE_INTERVAL {
            keep_alive()?;
            sent_at = Instant::now();
        }
        Ok(())
    })?;
    keep_alive()?;
    let cursor = File::options().read(true).write(true).open(store.part(&queue.name, "cursor"))?;
    let lock = File::options().append(true).create(true).open(store.part(&queue.name, "consumer"))?;
    lock.try_lock().context("its consumer has not let go of it; try again")?;
    let cursor = Mapping::writable(&cursor)?;
    // Word by word, since the producer is reading it, and the counts before the position.
    for (index, word) in walked.as_chunks().0.iter().enumerate().rev() {
        cursor.store(8 * index, u64::from_ne_bytes(*word), Release);
    }
    drop(lock);
    report(store, &hold, discarded)
}

/// Discards the files in which lines wait for an output.
pub fn discard_lines(lines @ WaitingLines { store, output, files, .. }: &WaitingLines) -> Result<u64> {
    let remove = || -> Result<Discarded> {
        let records = lines.count()?;
        files.iter().try_for_each(|file| removed(file, fs::remove_file(file)))?;
        Ok(Discarded { queue: format!("waiting/{output}"), records, outputs: [(output.to_owned(), records)].into() })
    };
    let Some(status) = &store.status else {
        let _no_start_meanwhile = lock_as_owner(store)?;
        // It would have the next start count the lines as lost too.
        let counts = store.state_dir.join(queues::waiting::COUNTS);
        removed(&counts, fs::remove_file(&counts))?;
        return leave_note(store, remove()?);
    };
    let feeding = status.queues.iter().find(|queue| queue.outputs.iter().any(|name| name == output));
    ensure!(feeding.is_some() || !status.outputs.contains_key(output), "in this `model`, stop the daemon first");
    let hold =
        client::begin(&store.run_dir, &Command::Hold(feeding.map(|queue| queue.name.clone()).unwrap_or_default()))?;
    client::await_answer::<Vec<Route>>(&store.run_dir, &hold)?;
    report(store, &hold, remove()?)
}

fn report(store: &Store, hold: &Channel, discarded: Discarded) -> Result<u64> {
    let records = discarded.records;
    let uncounted = || format!("{records} records are gone, but the daemon has not counted them");
    wire::send(hold, &Command::Discarded(discarded), &[]).with_context(uncounted)?;
    client::await_answer::<Vec<String>>(&store.run_dir, hold).with_context(uncounted)?;
    Ok(records)
}

fn while_stopped(store: &Store, queue: &Waiting) -> Result<u64> {
    let _no_start_meanwhile = lock_as_owner(store)?;
    let (discarded, _) = count(queue, &[], || Ok(()))?;
    // First, since it is what frees a full disk for the rest.
    removed(&queue.spool, fs::remove_dir_all(&queue.spool))?;
    let parts = queues::PARTS.map(|part| store.part(&queue.name, part));
    for path in parts.iter().chain([&queue.name.lasting_about(&store.state_dir)]) {
        removed(path, fs::remove_file(path))?;
    }
    let prefix = format!("{}.", queue.name);
    queues::prune_backlog(&store.state_dir, |file| file.starts_with(&prefix)).context("cannot rewrite the backlog")?;
    leave_note(store, discarded)
}

fn removed(path: &Path, outcome: std::io::Result<()>) -> Result<()> {
    outcome.or_else(|error| unless_missing(error, ())).with_context(|| format!("cannot remove {}", path.display()))
}

fn lock_as_owner(store: &Store) -> Result<File> {
    let lock = instance::lock_state_dir(&store.state_dir)?;
    // Files that root made there would lock the daemon's owner out.
    let owner = fs::metadata(&store.state_dir)?.uid();
    ensure!(nix::unistd::geteuid().as_raw() == owner, "while the daemon is stopped, only its owner (uid {owner}) can");
    Ok(lock)
}

fn leave_note(store: &Store, discarded: Discarded) -> Result<u64> {
    discarded.leave_note(&store.state_dir).context("it is gone, but no note of that could be left for the daemon")?;
    Ok(discarded.records)
}

/// Also returns the cursor as it is with all that was counted released. `routes` are for records that name no output.
fn count(
    queue: &Waiting,
    routes: &[Route],
    mut each_frame: impl FnMut() -> Result<()>,
) -> Result<(Discarded, Vec<u8>)> {
    let mut progress = Progress::new(format!("counting the queue of {}", queue.target()), queue.bytes());
    let (mut walk, mut records, mut outputs) = (Walk::new(queue)?, 0, BTreeMap::<String, u64>::new());
    let mut marked = vec![0; walk.accounts.len()];
    while let Some(frame) = walk.next()? {
        walk.entries(&frame, |entry| {
            records += 1;
            match entry {
                Queued::Record(_, Some(indexes)) => {
                    indexes.iter().for_each(|index| marked.get_mut(index).into_iter().for_each(|n| *n += 1))
                }
                Queued::Record(record, None) => {
                    let takes = |route: &&Route| {
                        route.select.matches(record.priority()) && route.takes_input(record.envelope().input)
                    };
                    let names = routes.iter().filter(takes).map(|route| route.output.as_str()).chain(queue.output());
                    names.for_each(|output| *outputs.entry(output.to_owned()).or_default() += 1);
                }
                Queued::Message(..) => {}
            }
            Ok(())
        })?;
        progress.add(walk.payload.len());
        each_frame()?;
    }
    for lost in walk.consumer.take_losses().into_iter().filter(|_| !queue.name.holds_messages()) {
        marked.get_mut(lost.account).into_iter().for_each(|count| *count += lost.records);
    }
    for (name, count) in walk.accounts.iter().zip(marked).filter(|(_, count)| *count > 0) {
        name.iter().for_each(|name| *outputs.entry(name.clone()).or_default() += count);
    }
    Ok((Discarded { queue: queue.name.to_string(), records, outputs }, walk.consumer.into_cursor().into_inner()))
}
