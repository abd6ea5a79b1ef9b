//! The clients of the control socket. Each gives a command, and is answered when that has taken effect.
//!
//! Nothing here waits for a client: one that says nothing, or has no room for its answer, is dropped.

mod commands;
mod discard;
mod metrics_file;
mod rotate;
mod taps;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::PollSet;
use serde::Serialize;
use socket2::Socket;

use super::Supervisor;
use commands::{Awaited, ORDER_GRACE};
use ringlog_ipc::control::{Answer, Command, SOCKET, TapRequest};
use ringlog_ipc::instance::Instance;
use ringlog_ipc::status::Status;
use ringlog_ipc::{FileIdentity, wire};

const MAX_CLIENTS: usize = 64;
/// The clients that may be waiting for a change or watching, so that there is always room for `status`.
const MAX_LASTING: usize = 48;
/// A failing `accept` leaves the listener readable.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Server {
    listener: Socket,
    bound_as: Option<FileIdentity>,
    accept_at: Instant,
    /// Oldest first.
    clients: VecDeque<Client>,
    metrics: metrics_file::MetricsWriter,
    has_read_notes: bool,
    /// How many have been asked for.
    rotations: u64,
}

struct Client {
    channel: Channel,
    awaits: Awaited,
    since: Instant,
    came_at: Instant,
}

fn socket_file(instance: &Instance) -> Option<FileIdentity> {
    instance.run_dir.join(SOCKET).metadata().ok().as_ref().map(FileIdentity::of)
}

impl Server {
    pub(super) fn bind(instance: &Instance) -> Result<Self> {
        let listener =
            ringlog_ipc::control::listen(&instance.run_dir).context("cannot create the control socket in run_dir")?;
        let (clients, metrics) = Default::default();
        Ok(Server {
            listener,
            bound_as: socket_file(instance),
            accept_at: Instant::now(),
            clients,
            metrics,
            has_read_notes: false,
            rotations: 0,
        })
    }

    /// Listens anew if the socket's file is gone or is another. Returns whether it was.
    pub(super) fn rebind(&mut self, instance: &Instance) -> Result<bool> {
        let is_gone = socket_file(instance) != self.bound_as;
        if is_gone {
            self.listener = ringlog_ipc::control::listen(&instance.run_dir)?;
            self.bound_as = socket_file(instance);
        }
        Ok(is_gone)
    }

    pub(super) fn register(&self, poll: &mut PollSet) {
        match self.accept_at > Instant::now() {
            true => poll.until(self.accept_at),
            false => _ = poll.readable(&self.listener),
        }
        for client in &self.clients {
            poll.readable(&client.channel);
            if client.awaits.is_timed() {
                poll.at_most(ORDER_GRACE);
            }
        }
    }

    fn accept(&mut self) {
        for _ in 0..MAX_CLIENTS - MAX_LASTING {
            let channel: Channel = match self.listener.accept() {
                Ok((socket, _)) => OwnedFd::from(socket).into(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => return self.accept_at = Instant::now() + ACCEPT_PAUSE,
            };
            let client = Client { channel, awaits: Awaited::Command, since: Instant::now(), came_at: Instant::now() };
            if !ringlog_ipc::control::is_allowed(&client.channel) {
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

impl Client {
    fn wait_for(&mut self, awaited: Awaited) {
        (self.awaits, self.since) = (awaited, Instant::now());
    }

    /// Sends the last answer. Returns false, for "done with".
    fn finish<T: Serialize>(&self, answer: Answer<T>) -> bool {
        let _ = wire::send(&self.channel, &answer, &[]);
        false
    }
}

impl Supervisor {
    pub(super) fn serve_control(&mut self) {
        if !std::mem::replace(&mut self.control.has_read_notes, true) {
            self.announce_noted_drops();
        }
        self.control.accept();
        for _ in 0..self.control.clients.len() {
            let Some(mut client) = self.control.clients.pop_front() else { break };
            // With no room for descriptors, a command cannot come as a file that never ends.
            let stays = match wire::receive(&client.channel, 0) {
                Ok(None) => self.attend(&mut client),
                Ok(Some((command, _))) => self.carry_out(command, &mut client),
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    let version = env!("CARGO_PKG_VERSION");
                    client.finish::<()>(Err(format!("ringlogd {version} does not know this command")))
                }
                Err(_) => false,
            };
            self.control.clients.extend(stays.then_some(client));
        }
        if !self.control.clients.iter().any(|client| matches!(client.awaits, Awaited::Hold(_) | Awaited::Release)) {
            self.release_hold();
        }
    }

    pub(super) fn post_last_metrics(&mut self) {
        self.control.metrics.finish(self.plan.settings.metrics.as_ref(), &mut self.helpers);
    }

    /// Called on every tick.
    pub(super) fn tick_control(&mut self, status: &Status) {
        self.control.metrics.tick(self.plan.settings.metrics.as_ref(), status, &mut self.helpers);
    }
}
