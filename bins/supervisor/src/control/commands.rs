//! What each command does, and what its client waits for before it is answered.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use ringlog_plan::SignalAction;

use super::rotate::Rotating;
use super::taps::{self, MAX_VIEWERS};
use super::{Answer, Client, Command, MAX_LASTING, TapRequest};
use crate::Supervisor;
use crate::children::Slot;
use ringlog_ipc::{Route, wire};

/// How long a client may take over giving its command.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an answer waits for a child that does not get ready.
const READY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client that holds a queue may stay silent.
const HOLD_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a busy child leaves its orders unread, so that what is sent after an answer finds the order obeyed.
pub const ORDER_GRACE: Duration = Duration::from_millis(5);

#[derive(PartialEq)]
pub enum Awaited {
    Command,
    /// The changeover under way must end before the config is read for this client.
    NextReload,
    /// The end of the changeover under way, and then this answer.
    Changeover(Vec<String>),
    /// Every child being ready, and then this answer.
    Readiness(Vec<String>),
    /// The time in which children read their orders, and then this answer.
    Obedience(Answer<Vec<String>>),
    /// The writers' word on a rotation.
    Rotation(Rotating),
    /// Processes to tap, for as long as the client stays.
    Taps {
        wish: TapRequest,
        confirmed: bool,
    },
    /// A consumer's end, and then this answer.
    Hold(Vec<Route>),
    /// The client's report of what it has discarded.
    Release,
}

impl Awaited {
    /// Whether nothing but time will end the wait.
    pub fn is_timed(&self) -> bool {
        use Awaited::*;
        matches!(self, Obedience(_) | Readiness(_) | Hold(_) | Taps { confirmed: false, .. })
    }
}

impl Supervisor {
    /// False when the client is done with. It is not among `self.control.clients` meanwhile.
    pub(super) fn carry_out(&mut self, command: Command, client: &mut Client) -> bool {
        let lasting = self.control.clients.iter().filter(|other| other.awaits != Awaited::Command).count();
        let begun = match (command, &client.awaits) {
            (Command::StillHolding, Awaited::Release) => Ok(Awaited::Release),
            (Command::Discarded(discarded), Awaited::Release | Awaited::Command) => {
                self.announce_discarded(discarded);
                Ok(Awaited::Obedience(Ok(Vec::new())))
            }
            (Command::Status, Awaited::Command) => return client.finish(Ok(self.status())),
            (_, Awaited::Command) if lasting >= MAX_LASTING => {
                return client.finish::<()>(Err(format!("{MAX_LASTING} other commands are under way; try again")));
            }
            (command, Awaited::Command) => self.begin(command, client),
            _ => return false,
        };
        // Even a refused reload has ordered the files to be reopened.
        client.wait_for(begun.unwrap_or_else(|error| Awaited::Obedience(Err(format!("{error:#}")))));
        true
    }

    fn begin(&mut self, command: Command, client: &Client) -> Result<Awaited> {
        match command {
            Command::Reload if self.changeover.is_some() => self.reload().map(|()| Awaited::NextReload),
            Command::Reload => self.reload().map(|()| Awaited::Changeover(self.changeover_remarks())),
            Command::Restart(pool) => self.restart(&pool).map(|()| Awaited::Changeover(self.changeover_remarks())),
            Command::Hold(queue) => self.hold_queue(&queue).map(Awaited::Hold),
            Command::Act(SignalAction::Rotate) => self.begin_rotation().map(Awaited::Rotation),
            Command::Act(action) => {
                self.act(action);
                Ok(Awaited::Obedience(Ok(Vec::new())))
            }
            Command::Tap(wish) => {
                let is_viewer = |other: &&Client| matches!(other.awaits, Awaited::Taps { .. });
                if self.control.clients.iter().filter(is_viewer).count() >= MAX_VIEWERS {
                    bail!("{MAX_VIEWERS} viewers are watching already; end a `ringlogctl tail` or `top`");
                }
                taps::open(&self.slots, wish, &client.channel)?;
                Ok(Awaited::Taps { wish, confirmed: false })
            }
            Command::Status | Command::StillHolding | Command::Discarded(_) => Err(anyhow!("no queue is held")),
        }
    }

    /// Answers the client if its wait is over. False when it is done with.
    pub(super) fn attend(&self, client: &mut Client) -> bool {
        let waited = client.since.elapsed();
        let outcome = match &mut client.awaits {
            Awaited::Command => return waited < COMMAND_TIMEOUT,
            Awaited::Release => return waited < HOLD_TIMEOUT,
            Awaited::NextReload | Awaited::Changeover(_) | Awaited::Hold(_) if self.is_stopping() => {
                Err("the daemon is stopping".to_owned())
            }
            Awaited::Hold(routes) if self.is_held() => {
                let told = wire::send(&client.channel, &Answer::Ok(routes), &[]).is_ok();
                client.wait_for(Awaited::Release);
                return told;
            }
            Awaited::NextReload | Awaited::Changeover(_) | Awaited::Hold(_) => return true,
            Awaited::Rotation(rotating) => match self.rotation_outcome(rotating, waited) {
                Some(outcome) => outcome,
                None => return true,
            },
            _ if waited < ORDER_GRACE => return true,
            Awaited::Taps { confirmed, .. } => {
                return std::mem::replace(confirmed, true) || wire::send(&client.channel, &Answer::Ok(()), &[]).is_ok();
            }
            Awaited::Obedience(outcome) => outcome.clone(),
            // The children of a later change are not this client's concern.
            Awaited::Readiness(remarks) => match self.slots.iter().find(|slot| !slot.is_ready()) {
                Some(_) if self.changeover.is_none() && waited < READY_TIMEOUT => return true,
                Some(slot) if self.changeover.is_none() => Err(not_ready(slot)),
                _ => Ok([std::mem::take(remarks), self.failures_since(client.came_at)].concat()),
            },
        };
        client.finish(outcome)
    }

    pub(crate) fn open_taps_in(&mut self, slot: usize) {
        self.control.clients.retain(|client| match client.awaits {
            Awaited::Taps { wish, .. } => taps::open(&self.slots[slot..=slot], wish, &client.channel).is_ok(),
            _ => true,
        });
    }

    /// `again` is what came of a reload that was asked for in the meantime, and that has now begun.
    pub(crate) fn changeover_finished(&mut self, again: Option<Result<()>>) {
        let next_remarks = self.changeover_remarks();
        for client in &mut self.control.clients {
            let awaited = match (&mut client.awaits, &again) {
                (Awaited::Changeover(remarks), _) => Awaited::Readiness(std::mem::take(remarks)),
                (Awaited::NextReload, Some(Ok(()))) => Awaited::Changeover(next_remarks.clone()),
                (Awaited::NextReload, Some(Err(error))) => Awaited::Obedience(Err(format!("{error:#}"))),
                _ => continue,
            };
            client.wait_for(awaited);
        }
    }
}

fn not_ready(slot: &Slot) -> String {
    let cause = slot.last_exit.as_ref().map_or(String::new(), |exit| format!(" (the last one: {exit})"));
    format!("the change is in force, but {} has not got ready{cause}; see the daemon's own messages", slot.id())
}
