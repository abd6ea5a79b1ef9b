//! The commands of `ringlogctl`. A client gives one command, and is answered when that has taken effect.
//!
//! Nothing here waits for a client: one that says nothing, or has no room for its answer, is dropped.

mod socket;

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ringlog_config::plan::SignalAction;
use ringlog_sys::channel::Channel;
use ringlog_sys::watch::Watch;
use serde::{Deserialize, Serialize};
use socket2::Socket;

pub use socket::{SOCKET, connect};

use super::Supervisor;
use super::children::Slot;
use super::instance::Instance;
use crate::protocol::wire;
use crate::status::Status;

const MAX_CLIENTS: usize = 64;
/// The clients that may be waiting for a change or watching, so that there is always room for `status`.
const MAX_LASTING: usize = 48;
/// How long a client may take over giving its command.
const COMMAND_PATIENCE: Duration = Duration::from_secs(10);
/// How long an answer waits for a child that does not get ready.
const READY_PATIENCE: Duration = Duration::from_secs(10);
/// Longer than a busy child leaves its orders unread, so that what is sent after an answer finds the order obeyed.
const ORDER_GRACE: Duration = Duration::from_millis(5);
/// A failing `accept` leaves the listener readable.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// Answered with a [`Status`].
    Status,
    /// Answered with the new config's warnings.
    Reload,
    Act(SignalAction),
}

/// Every answer has this form.
pub type Answer<T> = Result<T, String>;

pub struct Server {
    listener: Socket,
    accept_at: Instant,
    clients: Vec<Client>,
}

struct Client {
    channel: Channel,
    awaits: Awaited,
    since: Instant,
}

#[derive(PartialEq)]
enum Awaited {
    Command,
    /// The changeover under way must end before the config is read for this client.
    NextReload,
    /// The end of the changeover under way, and then this answer.
    Changeover(Vec<String>),
    /// Every child being ready, and then this answer.
    Readiness(Vec<String>),
    /// The time in which children read their orders, and then this answer.
    Obedience(Answer<Vec<String>>),
}

impl Server {
    pub(super) fn bind(instance: &Instance) -> Result<Self> {
        let listener = socket::listen(&instance.run_dir).context("cannot create the control socket in run_dir")?;
        Ok(Server { listener, accept_at: Instant::now(), clients: Vec::new() })
    }

    pub(super) fn watch(&self, watch: &mut Watch) {
        match self.accept_at > Instant::now() {
            true => watch.until(self.accept_at),
            false => _ = watch.readable(&self.listener),
        }
        for client in &self.clients {
            watch.readable(&client.channel);
            if matches!(client.awaits, Awaited::Obedience(_) | Awaited::Readiness(_)) {
                watch.at_most(ORDER_GRACE);
            }
        }
    }

    fn accept(&mut self) {
        for _ in 0..MAX_CLIENTS - MAX_LASTING {
            let channel: Channel = match self.listener.accept() {
                Ok((socket, _)) => OwnedFd::from(socket).into(),
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return,
                Err(_) => return self.accept_at = Instant::now() + ACCEPT_PAUSE,
            };
            if !socket::is_allowed(&channel) {
                answer::<()>(&channel, Err(anyhow!("only root and the daemon's owner may use the control socket")));
                continue;
            }
            let silent = self.clients.iter().position(|client| client.awaits == Awaited::Command);
            if let Some(oldest) = silent.filter(|_| self.clients.len() >= MAX_CLIENTS) {
                self.clients.remove(oldest);
            }
            self.clients.push(Client { channel, awaits: Awaited::Command, since: Instant::now() });
        }
    }
}

impl Client {
    fn wait_for(&mut self, awaited: Awaited) {
        (self.awaits, self.since) = (awaited, Instant::now());
    }
}

impl Supervisor {
    pub(super) fn serve_control(&mut self) {
        self.control.accept();
        let mut clients = std::mem::take(&mut self.control.clients);
        let mut lasting = clients.iter().filter(|client| client.awaits != Awaited::Command).count();
        clients.retain_mut(|client| match wire::receive(&client.channel, 0) {
            Ok(None) => self.goes_on_waiting(client),
            Ok(Some((command, _))) if client.awaits == Awaited::Command => {
                let awaited = self.begin_command(command, &client.channel, lasting < MAX_LASTING);
                lasting += usize::from(awaited.is_some());
                awaited.map(|awaited| client.wait_for(awaited)).is_some()
            }
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                let version = env!("CARGO_PKG_VERSION");
                answer::<()>(&client.channel, Err(anyhow!("ringlogd {version} does not know this command")));
                false
            }
            _ => false,
        });
        self.control.clients = clients;
    }

    /// None when the client has had its answer.
    fn begin_command(&mut self, command: Command, channel: &Channel, has_room: bool) -> Option<Awaited> {
        let begun = match command {
            Command::Status => {
                answer(channel, Ok(self.status()));
                return None;
            }
            _ if !has_room => Err(anyhow!("{MAX_LASTING} other commands are under way; try again")),
            Command::Reload if self.changeover.is_some() => self.reload().map(|()| Awaited::NextReload),
            Command::Reload => self.reload().map(|()| Awaited::Changeover(self.plan.warnings.clone())),
            Command::Act(action) => {
                self.act(action);
                Ok(Awaited::Obedience(Ok(Vec::new())))
            }
        };
        match begun {
            // Even a refused reload has ordered the files to be reopened.
            Err(error) if has_room => Some(Awaited::Obedience(Err(format!("{error:#}")))),
            Err(error) => {
                answer::<()>(channel, Err(error));
                None
            }
            Ok(awaited) => Some(awaited),
        }
    }

    fn goes_on_waiting(&self, client: &Client) -> bool {
        let waited = client.since.elapsed();
        let outcome = match &client.awaits {
            Awaited::Command => return waited < COMMAND_PATIENCE,
            Awaited::NextReload | Awaited::Changeover(_) if self.is_stopping() => Err("the daemon is stopping".into()),
            Awaited::NextReload | Awaited::Changeover(_) => return true,
            _ if waited < ORDER_GRACE => return true,
            Awaited::Obedience(outcome) => outcome.clone(),
            Awaited::Readiness(notes) => match self.slots.iter().find(|slot| !slot.is_ready()) {
                // A later change has begun, and its children are not this client's concern.
                Some(_) if self.changeover.is_some() => Ok(notes.clone()),
                Some(_) if waited < READY_PATIENCE => return true,
                Some(slot) => Err(not_ready(slot)),
                None => Ok(notes.clone()),
            },
        };
        let _ = wire::send(&client.channel, &outcome, &[]);
        false
    }

    /// Called on every tick.
    pub(super) fn tend_control(&mut self, _status: &Status) {}

    pub(super) fn child_became_ready(&mut self, _slot: usize) {}

    /// `again` is what came of a reload that was asked for in the meantime, and that has now begun.
    pub(super) fn changeover_finished(&mut self, again: Option<Result<()>>) {
        for client in &mut self.control.clients {
            let awaited = match (&mut client.awaits, &again) {
                (Awaited::Changeover(notes), _) => Awaited::Readiness(std::mem::take(notes)),
                (Awaited::NextReload, Some(Ok(()))) => Awaited::Changeover(self.plan.warnings.clone()),
                (Awaited::NextReload, Some(Err(error))) => Awaited::Obedience(Err(format!("{error:#}"))),
                _ => continue,
            };
            client.wait_for(awaited);
        }
    }
}

fn not_ready(slot: &Slot) -> String {
    let cause = slot.last_exit.as_ref().map_or(String::new(), |exit| format!(" (the last one {exit})"));
    format!("the change is in force, but {} has not got ready{cause}; see the daemon's own messages", slot.id())
}

fn answer<T: Serialize>(channel: &Channel, outcome: Result<T>) {
    let _ = wire::send(channel, &outcome.map_err(|error| format!("{error:#}")), &[]);
}
