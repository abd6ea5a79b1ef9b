//! `spool list`, `cat` and `drop`: what waits for delivery, whether or not a daemon is running.

mod discard;
mod lines;
pub mod store;
mod walk;

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use crate::progress::Progress;
use anyhow::{Context, Result, bail};
use clap::Subcommand;
use jiff::tz::TimeZone;
use lines::WaitingLines;
use ringlog_ipc::status::Status;
use ringlog_syslog::{ParseSettings, Parser, runs};
use store::{Store, Waiting};
use walk::{Queued, Walk};

use super::printer::{Printer, Style};
use super::text::{Table, counted, local_time, or_dash, say, size};

#[derive(Subcommand)]
pub enum SpoolCommand {
    /// List the queues that hold something, those of removed outputs too
    List,
    /// Print what waits for an output, oldest first, and leave it there
    Cat {
        /// A name in the FOR or QUEUE column of `spool list`
        name: String,
        /// The form of the lines
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        format: Style,
    },
    /// Discard what waits for an output, for good
    ///
    /// The daemon counts the records as dropped and logs it: at once, or else at its next start.
    Drop {
        /// A name in the FOR or QUEUE column of `spool list`
        name: String,
    },
}

pub fn run(run_dir: &Path, state_dir: Option<&Path>, command: SpoolCommand, out: &mut impl Write) -> Result<()> {
    let stores = Store::all(run_dir, state_dir)?;
    let mut lines = WaitingLines::all(&stores)?;
    if let SpoolCommand::Cat { name, .. } | SpoolCommand::Drop { name } = &command {
        lines.retain(|lines| lines.output == *name || format!("waiting/{}", lines.output) == *name);
    }
    // A file's own lines are all that its name stands for.
    let named =
        |name: &str| named(&stores, name).or_else(|error| if lines.is_empty() { Err(error) } else { Ok(Vec::new()) });
    match command {
        SpoolCommand::List => list(&stores, &lines, out),
        SpoolCommand::Cat { name, format } => {
            let mut printer = Printer::new(format);
            lines.iter().try_for_each(|lines| lines.print(out))?;
            named(&name)?.iter().try_for_each(|(_, queue)| cat(queue, &mut printer, out))
        }
        SpoolCommand::Drop { name } => {
            let mut records = lines.iter().map(discard::discard_lines).sum::<Result<u64>>()?;
            for (store, queue) in named(&name)? {
                records += discard::discard(store, &queue).with_context(|| format!("cannot drop {}", queue.name))?;
            }
            Ok(writeln!(out, "dropped {} for {name}", counted(records, "record"))?)
        }
    }
}

fn waiting(stores: &[Store]) -> Result<Vec<(&Store, Waiting)>> {
    let mut found = Vec::new();
    for store in stores {
        found.extend(store.waiting()?.into_iter().map(|queue| (store, queue)));
    }
    Ok(found)
}

fn list(stores: &[Store], lines: &[WaitingLines], out: &mut impl Write) -> Result<()> {
    let waiting = waiting(stores)?;
    if waiting.is_empty() && lines.is_empty() {
        return Ok(writeln!(out, "nothing is waiting")?);
    }
    let mut table = Table::new(&["FOR", "STATE", ">RING", ">SPOOL", "OLDEST", "QUEUE"]);
    for (store, queue) in &waiting {
        let mut walk = Walk::new(queue)?;
        let oldest = walk.next()?.and_then(|_| Some(runs(&walk.payload).next()?.ok()?.envelope.received / 1_000_000));
        let oldest = or_dash(oldest.map(local_time));
        let (ring, spool) = (size(queue.fill.ring_bytes), size(queue.fill.spool_bytes));
        table.row(&[&queue.target(), &state(store, queue), &ring, &spool, &oldest, &queue.name]);
    }
    for WaitingLines { store, output, bytes, since, .. } in lines {
        let known = |status: &Status| status.outputs.get(output).map_or("removed", |output| output.state_name());
        let (state, since) = (store.status.as_ref().map_or("kept", known), or_dash(since.map(local_time)));
        table.row(&[output, &state, &size(0), &size(*bytes), &since, &format!("waiting/{output}")]);
    }
    Ok(write!(out, "{table}")?)
}

fn state(store: &Store, queue: &Waiting) -> &'static str {
    let Some(status) = &store.status else { return "kept" };
    if status.queues.iter().any(|known| known.name == queue.name.to_string() && known.consumer.is_none()) {
        return "removed";
    }
    queue.output().and_then(|name| status.outputs.get(name)).map_or("ok", |output| output.state_name())
}

/// An output that is known and has nothing waiting gives no queues, and no error.
fn named<'a>(stores: &'a [Store], name: &str) -> Result<Vec<(&'a Store, Waiting)>> {
    let mut queues = waiting(stores)?;
    queues.retain(|(_, queue)| queue.target() == name || queue.name.to_string() == name);
    let mut known = stores.iter().flat_map(|store| &store.status).flat_map(|status| &status.queues);
    let feeding = known.find(|queue| queue.outputs.iter().any(|output| output == name));
    match feeding {
        _ if !queues.is_empty() => Ok(queues),
        Some(queue) if queue.name.contains(&format!("+to.{name}+")) => Ok(queues),
        Some(queue) => {
            let pool = queue.consumer.as_deref().unwrap_or_default();
            bail!("output {name} is a file, and the files of a pool share their queues; name {pool} for all of them")
        }
        None => bail!("nothing is waiting for {name:?}; `ringlogctl spool list` has the names"),
    }
}

fn cat(queue: &Waiting, printer: &mut Printer, out: &mut impl Write) -> Result<()> {
    // On a terminal, the lines themselves show it.
    let label = format!("reading the queue of {}", queue.target());
    let mut progress = (!io::stdout().is_terminal()).then(|| Progress::new(label, queue.bytes()));
    let mut parser = Parser::new(&ParseSettings::default(), "-", TimeZone::system())?;
    let mut walk = Walk::new(queue)?;
    while let Some(frame) = walk.next().with_context(|| format!("cannot read queue {}", queue.name))? {
        walk.entries(&frame, |entry| {
            Ok(match entry {
                Queued::Record(record, _) => printer.print(record, out),
                Queued::Message(envelope, message) => printer.print(&parser.parse(envelope, message, None), out),
            }?)
        })?;
        progress.iter_mut().for_each(|progress| progress.add(walk.payload.len()));
    }
    drop(progress);
    let lost: u64 = walk.consumer.take_losses().iter().map(|share| share.records).sum();
    if lost > 0 || walk.missed > 0 && walk.accounts.is_empty() {
        let what = if lost > 0 { counted(lost, "record") } else { counted(walk.missed, "frame") };
        say(format_args!("queue {}: skipped {what}, damaged or delivered meanwhile", queue.name));
    }
    Ok(())
}
