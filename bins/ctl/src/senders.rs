//! `senders`: listing and forgetting hosts, in the file of the table itself.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use ringlog_ipc::senders::file::{self, Slot};
use ringlog_ipc::senders::{Host, HostState};
use ringlog_sys::clock;
use ringlog_sys::files::unless_missing;
use serde_json::{Value, json};

use crate::spool::store::Store;
use crate::text::{Table, counted, local_time, or_dash, safe, say, span};

const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const SECOND: i64 = 1_000_000;

#[derive(Args)]
pub struct Senders {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// List only the hosts that have fallen silent
    #[arg(long)]
    silent: bool,
    /// The state_dir of a daemon that is stopped [default: that of the default config]
    #[arg(long, value_name = "DIR", global = true)]
    state_dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Take retired hosts out of the table
    ///
    /// A host that sends again is listed again. If one of those named is not in the table, none is forgotten.
    Forget {
        /// An address or a name, as `senders` shows it
        #[arg(value_name = "HOST", required_unless_present = "silent")]
        hosts: Vec<String>,
        /// Forget every host that has fallen silent
        #[arg(long, conflicts_with = "hosts")]
        silent: bool,
    },
}

/// The table's file, which is locked while this lasts.
struct Opened {
    file: File,
    edits: u64,
}

impl Senders {
    pub fn run(&self, run_dir: &Path, out: &mut impl Write) -> Result<()> {
        let path = file::path(&Store::locate(run_dir, self.state_dir.as_deref())?.state_dir);
        let context = || format!("cannot use the table of senders, {}", path.display());
        let opened = Opened::at(&path, self.command.is_some()).with_context(context)?;
        let hosts = opened.as_ref().map(Opened::hosts).transpose().with_context(context)?.unwrap_or_default();
        let Some(Command::Forget { hosts: names, silent }) = &self.command else {
            // A pager must not keep the daemon from storing.
            drop(opened);
            let listed =
                hosts.into_iter().map(|(_, host)| host).filter(|it| !self.silent || it.state == HostState::Silent);
            return Ok(out.write_all(self.list(listed.collect()).as_bytes())?);
        };
        if let Some(name) = names.iter().find(|name| !hosts.iter().any(|(_, host)| is_called(host, name))) {
            bail!("there is no sender {}; `ringlogctl senders` lists them", safe(name));
        }
        let is_chosen =
            |host: &Host| *silent && host.state == HostState::Silent || names.iter().any(|it| is_called(host, it));
        let slots = Vec::from_iter(hosts.iter().filter(|(_, host)| is_chosen(host)).map(|&(slot, _)| slot));
        opened.map(|opened| opened.empty(&slots)).transpose().with_context(context)?;
        Ok(writeln!(out, "forgot {}", counted(slots.len() as u64, "sender"))?)
    }

    fn list(&self, mut hosts: Vec<Host>) -> String {
        hosts.sort_by(|one, other| one.id.cmp(&other.id));
        let now = clock::now();
        if self.json {
            return format!("{}\n", json!({"senders": Vec::from_iter(hosts.iter().map(|host| to_json(host, now)))}));
        }
        let mut table =
            Table::new(&["ADDRESS", "NAME", "STATE", "LAST HEARD", ">AGO", ">RATE/S", ">RECEIVED", ">DROPPED"]);
        for host in &hosts {
            let (name, rate) = (or_dash(Some(host.name())), format!("{:.2}", host.rate(now)));
            let (time, ago) =
                (local_time(host.last_heard / SECOND), span(now.saturating_sub(host.last_heard) / SECOND));
            table.row(&[&host.id.address, &name, &state_name(host), &time, &ago, &rate, &host.received, &host.dropped]);
        }
        table.to_string()
    }
}

impl Opened {
    /// None if no host was ever stored.
    fn at(path: &Path, writes: bool) -> Result<Option<Self>> {
        let file =
            File::options().read(true).write(writes).open(path).map(Some).or_else(|it| unless_missing(it, None))?;
        let Some(file) = file else { return Ok(None) };
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while let Err(error) = if writes { file.try_lock() } else { file.try_lock_shared() } {
            match error {
                TryLockError::WouldBlock if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
                TryLockError::WouldBlock => bail!("another process keeps it locked; try again"),
                TryLockError::Error(error) => return Err(error.into()),
            }
        }
        Ok(file::read_edits(&file)?.map(|edits| Opened { file, edits }))
    }

    /// Each with its slot.
    fn hosts(&self) -> io::Result<Vec<(usize, Host)>> {
        let (mut hosts, mut damaged) = (Vec::new(), 0);
        file::read_slots(&self.file, |number, slot| match slot {
            Slot::Used(host) => hosts.push((number, host)),
            Slot::Damaged => damaged += 1,
            Slot::Empty => {}
        })?;
        if damaged > 0 {
            say(format_args!("the table is damaged; leaving out {}", counted(damaged, "host")));
        }
        Ok(hosts)
    }

    /// The count in the header has a running daemon look for empty slots.
    fn empty(&self, slots: &[usize]) -> io::Result<()> {
        file::write_edits(&self.file, self.edits.wrapping_add(1))?;
        slots.iter().try_for_each(|&slot| file::write_slots(&self.file, slot, [None].into_iter()))
    }
}

fn is_called(host: &Host, text: &str) -> bool {
    match text.parse::<IpAddr>() {
        Ok(address) => address.to_canonical() == host.id.address,
        Err(_) => !text.is_empty() && host.name().eq_ignore_ascii_case(text),
    }
}

fn state_name(host: &Host) -> &'static str {
    match host.state {
        HostState::New(_) => "new",
        HostState::Known => "known",
        HostState::Silent => "silent",
    }
}

/// Keys are never removed or renamed.
fn to_json(host: &Host, now: i64) -> Value {
    json!({
        "address": host.id.address,
        "name": Some(host.name()).filter(|name| !name.is_empty()),
        "certified": !host.id.certified.is_empty(),
        "state": state_name(host),
        "first_heard": host.first_heard / SECOND,
        "last_heard": host.last_heard / SECOND,
        "rate": (host.rate(now) * 1000.0).round() / 1000.0,
        "received": host.received,
        "dropped": host.dropped,
    })
}
