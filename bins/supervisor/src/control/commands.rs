//! What each command does, and what its client waits for before it is answered.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use ringlog_ipc::control::{Answer, Carried, Command, TapRequest, newer_binary_remark};
use ringlog_ipc::status::Status;
use ringlog_ipc::{Content, Route, wire};
use ringlog_plan::SignalAction;
use ringlog_sys::channel::Channel;
use serde::Serialize;

use super::rotate::Rotation;
use super::taps::{self, MAX_VIEWERS};
use crate::children::Slot;
use crate::daemon::Daemon;
use crate::reload::Reloader;
use crate::upgrader::Upgrader;

/// The clients that may be waiting for a change or watching, so that there is always room for `status`.
pub const MAX_LASTING: usize = 48;
/// How long a client may take over giving its command.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an answer waits for a child that does not get ready.
const READY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client that holds a queue may stay silent.
const HOLD_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a busy child leaves its messages unread, so that what is sent after an answer finds them handled.
pub const MESSAGE_GRACE: Duration = Duration::from_millis(5);

pub struct Client {
    pub channel: Channel,
    pub awaits: Awaited,
    since: Instant,
    came_at: Instant,
}

#[derive(PartialEq)]
pub enum Awaited {
    Command,
    /// The outcome of the planning with this number.
    Planning(u64),
    /// The end of the change under way, and then this answer.
    Change(Vec<String>),
    /// Every child being ready, and then this answer.
    Readiness(Vec<String>),
    /// The time in which children read their messages, and then this answer.
    Grace(Answer<Vec<String>>),
    /// The writers' word on a rotation.
    Rotation(Rotation),
    /// Processes to tap, for as long as the client stays.
    Taps {
        request: TapRequest,
        confirmed: bool,
    },
    /// A consumer's end, and then this answer.
    Hold(Vec<Route>),
    /// The client's report of what it has discarded.
    Release,
    /// The new binary's children being ready.
    Upgrade,
    /// After that, the outcome of the planning with this number.
    Upgraded(u64),
}

impl From<&Awaited> for Carried {
    fn from(awaited: &Awaited) -> Self {
        match awaited {
            Awaited::Command => Carried::Command,
            Awaited::Planning(_) | Awaited::Upgrade | Awaited::Upgraded(_) => Carried::Upgrade,
            Awaited::Taps { request, confirmed } => Carried::Taps(request.clone(), *confirmed),
            Awaited::Change(remarks) | Awaited::Readiness(remarks) => Carried::Answer(Ok(remarks.clone())),
            Awaited::Grace(answer) => Carried::Answer(answer.clone()),
            _ => Carried::Answer(Err("an upgrade came in between; try again".to_owned())),
        }
    }
}

impl From<Carried> for Awaited {
    fn from(carried: Carried) -> Self {
        match carried {
            Carried::Command => Awaited::Command,
            Carried::Upgrade => Awaited::Upgrade,
            Carried::Taps(request, confirmed) => Awaited::Taps { request, confirmed },
            Carried::Answer(answer) => Awaited::Grace(answer),
        }
    }
}

impl Awaited {
    /// Whether nothing but time will end the wait.
    pub fn is_timed(&self) -> bool {
        use Awaited::*;
        matches!(self, Grace(_) | Readiness(_) | Hold(_) | Taps { confirmed: false, .. })
    }
}

impl Client {
    pub fn new(channel: Channel) -> Self {
        Client { channel, awaits: Awaited::Command, since: Instant::now(), came_at: Instant::now() }
    }

    pub fn wait_for(&mut self, awaited: Awaited) {
        (self.awaits, self.since) = (awaited, Instant::now());
    }

    /// Sends the last answer. Returns false, for "done with".
    pub fn finish<T: Serialize>(&self, answer: Answer<T>) -> bool {
        let _ = wire::send(&self.channel, &answer, &[]);
        false
    }

    /// False when the client is done with.
    pub fn carry_out(
        &mut self,
        command: Command,
        others: &VecDeque<Client>,
        daemon: &mut Daemon,
        reloader: &mut Reloader,
        upgrader: &mut Upgrader,
    ) -> bool {
        let lasting = others.iter().filter(|other| other.awaits != Awaited::Command).count();
        let viewers = others.iter().filter(|other| matches!(other.awaits, Awaited::Taps { .. })).count();
        let begun = match (command, &self.awaits) {
            (Command::StillHolding, Awaited::Release) => Ok(Awaited::Release),
            (Command::Discarded(discarded), Awaited::Release | Awaited::Command) => {
                daemon.announce_discarded(discarded);
                Ok(Awaited::Grace(Ok(Vec::new())))
            }
            (Command::Status, Awaited::Command) => {
                let newer_binary = upgrader.newer_binary(daemon);
                return self.finish(Ok(Status { newer_binary, ..crate::status::gather(daemon, reloader.state()) }));
            }
            (_, Awaited::Command) if lasting >= MAX_LASTING => {
                return self.finish::<()>(Err(format!("{MAX_LASTING} other commands are under way; try again")));
            }
            (Command::Tap(_), Awaited::Command) if viewers >= MAX_VIEWERS => {
                Err(anyhow!("{MAX_VIEWERS} viewers are watching already; end a `ringlogctl tail` or `top`"))
            }
            (command, Awaited::Command) => self.begin(command, daemon, reloader, upgrader),
            _ => return false,
        };
        self.wait_for(begun.unwrap_or_else(|error| Awaited::Grace(Err(format!("{error:#}")))));
        true
    }

    fn begin(
        &self,
        command: Command,
        daemon: &mut Daemon,
        reloader: &mut Reloader,
        upgrader: &mut Upgrader,
    ) -> Result<Awaited> {
        match command {
            Command::Upgrade => upgrader.begin(daemon).map(|()| Awaited::Upgrade),
            Command::Reload => reloader.reload(daemon).map(Awaited::Planning),
            Command::Restart(pool) => reloader.restart(daemon, &pool).map(Awaited::Change),
            Command::Hold(queue) => hold_queue(daemon, reloader, &queue).map(Awaited::Hold),
            Command::Act(SignalAction::Rotate) => Rotation::begin(daemon).map(Awaited::Rotation),
            Command::Act(action) => {
                daemon.act(action);
                Ok(Awaited::Grace(Ok(Vec::new())))
            }
            Command::Tap(request) => {
                taps::open(&daemon.children, &request, &self.channel)?;
                Ok(Awaited::Taps { request, confirmed: false })
            }
            Command::Status | Command::StillHolding | Command::Discarded(_) => Err(anyhow!("no queue is held")),
        }
    }

    /// Answers the client if its wait is over. False when it is done with.
    pub fn attend(&mut self, daemon: &Daemon, reloader: &Reloader, upgrader: &Upgrader) -> bool {
        let waited = self.since.elapsed();
        let outcome = match &mut self.awaits {
            Awaited::Command => return waited < COMMAND_TIMEOUT,
            Awaited::Release => return waited < HOLD_TIMEOUT,
            Awaited::Planning(_) | Awaited::Change(_) | Awaited::Hold(_) | Awaited::Upgrade | Awaited::Upgraded(_)
                if reloader.is_stopping() =>
            {
                Err("the daemon is stopping".to_owned())
            }
            Awaited::Hold(routes) if reloader.held_stage(daemon).is_some() => {
                let told = wire::send(&self.channel, &Answer::Ok(routes), &[]).is_ok();
                self.wait_for(Awaited::Release);
                return told;
            }
            Awaited::Planning(_) | Awaited::Change(_) | Awaited::Hold(_) | Awaited::Upgrade | Awaited::Upgraded(_) => {
                return true;
            }
            Awaited::Rotation(rotation) => match rotation.outcome(daemon, waited) {
                Some(outcome) => outcome,
                None => return true,
            },
            _ if waited < MESSAGE_GRACE => return true,
            Awaited::Taps { confirmed, .. } => {
                return std::mem::replace(confirmed, true) || wire::send(&self.channel, &Answer::Ok(()), &[]).is_ok();
            }
            Awaited::Grace(outcome) => outcome.clone(),
            // The children of a later change are not this client's concern.
            Awaited::Readiness(remarks) => match daemon.children.iter().find(|slot| !slot.is_ready()) {
                Some(_) if !reloader.is_changing() && waited < READY_TIMEOUT => return true,
                Some(slot) if !reloader.is_changing() => Err(not_ready(slot)),
                _ => {
                    remarks.extend(daemon.health.failures_since(&daemon.children, &daemon.plan, self.came_at));
                    remarks.extend(upgrader.newer_binary(daemon).map(|path| newer_binary_remark(&path)));
                    Ok(std::mem::take(remarks))
                }
            },
        };
        self.finish(outcome)
    }
}

/// Has the queue's consumer stop, until the hold is released. Returns what the files behind the queue take.
fn hold_queue(daemon: &Daemon, reloader: &mut Reloader, name: &str) -> Result<Vec<Route>> {
    let taken = daemon.children.taken_queues().find(|(queue, _)| queue.name == name);
    let routes = match taken {
        Some((queue, _)) if queue.content == Content::Messages => {
            bail!("it is before a worker, and drains by itself")
        }
        Some((queue, slot)) if queue.content == Content::FileRecords => {
            slot.assignment.files().map(Route::to).collect()
        }
        _ => Vec::new(),
    };
    let consumer = taken.map(|(_, slot)| slot.id().clone());
    reloader.hold(daemon, consumer).map(|()| routes)
}

fn not_ready(slot: &Slot) -> String {
    let cause = slot.last_exit.as_ref().map_or(String::new(), |exit| format!(" (the last one: {exit})"));
    format!("the change is in force, but {} has not got ready{cause}; see the daemon's own messages", slot.id())
}
