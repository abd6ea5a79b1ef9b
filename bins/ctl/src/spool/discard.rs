//! `spool drop`: counting what waits in a queue, and discarding it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringlog_sys::channel::Channel;
use ringlog_sys::mapping::Mapping;

use super::progress::Progress;
use super::store::{Store, Waiting};
use super::walk::Entry;
use crate::client;
use ringlog_ipc::control::{Command, Discarded};
use ringlog_ipc::instance;
use ringlog_ipc::{Route, wire};
use ringlog_queue::store as queues;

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
    let (discarded, walked) = count(queue, &routes, || {
        if said_at.elapsed() >= SIGN_OF_LIFE {
            say()?;
            said_at = Instant::now();
        }
        Ok(())
    })?;
    say()?;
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
pub fn discard_lines(store: &Store, output: &str, files: &[PathBuf], count: impl Fn() -> Result<u64>) -> Result<u64> {
    let remove = || -> Result<Discarded> {
        let records = count()?;
        files.iter().try_for_each(|file| {
            fs::remove_file(file).or_else(|error| ringlog_sys::files::unless_missing(error, ()))
        })?;
        Ok(Discarded { queue: format!("waiting/{output}"), records, outputs: [(output.to_owned(), records)].into() })
    };
    let Some(status) = &store.status else {
        let _no_start_meanwhile = lock_as_owner(store)?;
        // It would have the next start count the lines as lost too.
        fs::remove_file(store.state_dir.join(queues::waiting::COUNTS))
            .or_else(|error| ringlog_sys::files::unless_missing(error, ()))?;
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
    let unless_gone = |error| ringlog_sys::files::unless_missing(error, ());
    // First, since it is what frees a full disk for the rest.
    fs::remove_dir_all(&queue.spool)
        .or_else(unless_gone)
        .with_context(|| format!("cannot remove {}", queue.spool.display()))?;
    for path in queues::PARTS
        .map(|part| store.part(&queue.name, part))
        .into_iter()
        .chain([queue.name.lasting_about(&store.state_dir)])
    {
        fs::remove_file(&path).or_else(unless_gone).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    let prefix = format!("{}.", queue.name);
    queues::prune_backlog(&store.state_dir, |file| file.starts_with(&prefix)).context("cannot rewrite the backlog")?;
    leave_note(store, discarded)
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
    let (mut walk, mut records, mut outputs) = (queue.walk()?, 0, BTreeMap::<String, u64>::new());
    let mut marked = vec![0; walk.accounts.len()];
    while let Some(step) = walk.next()? {
        step.entries(queue.holds_messages(), |entry| {
            records += 1;
            match entry {
                Entry::Record(_, Some(places)) => {
                    places.iter().for_each(|place| marked.get_mut(place).into_iter().for_each(|n| *n += 1))
                }
                Entry::Record(record, None) => {
                    let takes = |route: &&Route| {
                        route.select.matches(record.priority()) && route.takes_input(record.envelope().input)
                    };
                    let takers = routes.iter().filter(takes).map(|route| route.output.as_str()).chain(queue.output());
                    takers.for_each(|output| *outputs.entry(output.to_owned()).or_default() += 1);
                }
                Entry::Message(..) => {}
            }
            Ok(())
        })?;
        progress.add(step.batch.len());
        each_frame()?;
    }
    for lost in walk.losses().into_iter().filter(|_| !queue.holds_messages()) {
        marked.get_mut(lost.account).into_iter().for_each(|count| *count += lost.records);
    }
    for (name, count) in walk.accounts.iter().zip(marked).filter(|(_, count)| *count > 0) {
        name.iter().for_each(|name| *outputs.entry(name.clone()).or_default() += count);
    }
    Ok((Discarded { queue: queue.name.to_string(), records, outputs }, walk.into_cursor()))
}
