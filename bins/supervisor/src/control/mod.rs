//! The clients of the control socket. Each gives a command, and is answered when that has taken effect.
//!
//! Nothing here waits for a client: one that says nothing, or has no room for its answer, is dropped.

mod commands;
mod rotate;
mod taps;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use commands::{Awaited, Client, MAX_LASTING, MESSAGE_GRACE};
use ringlog_ipc::control::{Carried, UNKNOWN_COMMAND, is_allowed};
use ringlog_ipc::handover::Passed;
use ringlog_ipc::wire;
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::PollSet;

use crate::children::Slot;
use crate::daemon::Daemon;
use crate::reload::{Event, Reloader};
use crate::upgrader::Upgrader;

const MAX_CLIENTS: usize = 64;
/// A failing `accept` leaves the listener readable.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Server {
    accept_at: Option<Instant>,
    /// Oldest first.
    clients: VecDeque<Client>,
}

impl Server {
    /// Clients wait until the daemon has started.
    pub fn register(&self, daemon: &Daemon, poll: &mut PollSet) {
        match self.accept_at.filter(|at| *at > Instant::now()) {
            Some(at) => poll.until(at),
            None => {
                daemon.instance.listener().iter().filter(|_| !daemon.is_starting).for_each(|l| _ = poll.readable(l))
            }
        }
        for client in &self.clients {
            poll.readable(&client.channel);
            if client.awaits.is_timed() {
                poll.at_most(MESSAGE_GRACE);
            }
        }
    }

    pub fn serve(&mut self, daemon: &mut Daemon, reloader: &mut Reloader, upgrader: &mut Upgrader) {
        self.accept(daemon);
        for _ in 0..self.clients.len() {
            let Some(mut client) = self.clients.pop_front() else { break };
            // With no room for descriptors, a command cannot come as a file that never ends.
            let stays = match wire::receive(&client.channel, 0) {
                Ok(None) => client.attend(daemon, reloader, upgrader),
                Ok(Some((command, _))) => client.carry_out(command, &self.clients, daemon, reloader, upgrader),
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    client.finish::<()>(Err(format!("ringlogd {} {UNKNOWN_COMMAND}", env!("CARGO_PKG_VERSION"))))
                }
                Err(_) => false,
            };
            self.clients.extend(stays.then_some(client));
        }
        if !self.clients.iter().any(|client| matches!(client.awaits, Awaited::Hold(_) | Awaited::Release)) {
            reloader.release_hold();
        }
    }

    pub fn notify(&mut self, event: &Event) {
        for client in &mut self.clients {
            let awaited = match (&mut client.awaits, event) {
                (Awaited::Change(remarks), Event::ChangeEnded) => Awaited::Readiness(std::mem::take(remarks)),
                (Awaited::Planning(own), Event::Reloaded(number, outcome)) if *own == *number => {
                    outcome.clone().map_or_else(|error| Awaited::Grace(Err(error)), Awaited::Change)
                }
                (Awaited::Upgraded(own), Event::Reloaded(number, outcome)) if *own == *number => {
                    let explain =
                        |error| format!("the new binary runs, but with the config that was in force: {error}");
                    outcome.clone().map_or_else(|error| Awaited::Grace(Err(explain(error))), Awaited::Change)
                }
                (Awaited::Upgrade, Event::Upgraded(outcome)) => match outcome {
                    Ok(planning) => planning.map_or(Awaited::Readiness(Vec::new()), Awaited::Upgraded),
                    Err(error) => Awaited::Grace(Err(error.clone())),
                },
                _ => continue,
            };
            client.wait_for(awaited);
        }
    }

    pub fn to_hand_over(&self) -> Vec<(Passed<&Channel>, Carried)> {
        self.clients.iter().map(|client| (Passed(&client.channel), Carried::from(&client.awaits))).collect()
    }

    pub fn take_over(&mut self, clients: Vec<(Passed<Channel>, Carried)>) {
        for (Passed(channel), carried) in clients {
            self.clients.push_back_mut(Client::new(channel)).wait_for(carried.into());
        }
    }

    /// Joins each viewer to the processes that have got an assignment since the last call.
    pub fn tap_new_processes(&mut self, daemon: &mut Daemon) {
        let is_new = |slot: &&mut Slot| slot.process.as_ref().is_some_and(|process| !process.is_tapped);
        for slot in daemon.children.iter_mut().filter(is_new) {
            slot.process.iter_mut().for_each(|process| process.is_tapped = true);
            self.clients.retain(|client| match &client.awaits {
                Awaited::Taps { request, .. } => {
                    taps::open(std::slice::from_ref(slot), request, &client.channel).is_ok()
                }
                _ => true,
            });
        }
    }

    /// Those that clients wait for.
    pub fn rotations(&mut self) -> impl Iterator<Item = &mut rotate::Rotation> {
        self.clients.iter_mut().filter_map(|client| match &mut client.awaits {
            Awaited::Rotation(rotation) => Some(rotation),
            _ => None,
        })
    }

    fn accept(&mut self, daemon: &Daemon) {
        let Some(listener) = daemon.instance.listener().filter(|_| !daemon.is_starting) else { return };
        for _ in 0..MAX_CLIENTS - MAX_LASTING {
            let client = match listener.accept() {
                Ok((socket, _)) => Client::new(OwnedFd::from(socket).into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => return self.accept_at = Some(Instant::now() + ACCEPT_PAUSE),
            };
            if !is_allowed(&client.channel) {
                client.finish::<()>(Err("only root and the daemon's owner may use the control socket".to_owned()));
                continue;
            }
            let silent = self.clients.iter().position(|client| client.awaits == Awaited::Command);
            if let Some(oldest) = silent.filter(|_| self.clients.len() >= MAX_CLIENTS) {
                self.clients.remove(oldest);
            }
            self.clients.push_back(client);
        }
    }
}
