//! Serving `/metrics` and `/ready`. It trusts no client, and all that it can ask of the supervisor is the status.
//!
//! A SIGKILL closes the connections that it had accepted. The supervisor holds the port, so later ones wait there.

mod client;
mod protocol;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use client::Client;
use protocol::{Resource, Response};
use ringlog_child::{ChildContext, IdleStrategy, Link, Received, RoleLoop};
use ringlog_ipc::health::{Receiving, STATUS_TIMEOUT};
use ringlog_ipc::metrics::metrics;
use ringlog_ipc::monitor::{MonitorRequest, StatusAnswer};
use ringlog_ipc::status::{DaemonState, Status};
use ringlog_ipc::{Descriptor, Drain, Request, Ticket};
use ringlog_sys::listen::accept;
use ringlog_sys::poll::PollSet;
use socket2::Socket;

const MAX_CLIENTS: usize = 128;
/// So a new client is read several times before others can push it out.
const ACCEPTS_IN_A_ROW: usize = 16;
/// A failing `accept` leaves the listener readable.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// However many clients ask, the supervisor is asked no more often than this.
const ASK_INTERVAL: Duration = Duration::from_millis(50);

pub struct Server {
    link: Rc<Link>,
    receiving: Receiving,
    /// None if the supervisor could not open it, and in a drain.
    listener: Option<Socket>,
    accept_at: Instant,
    /// Oldest first.
    clients: VecDeque<Client>,
    /// The request for the status that is outstanding.
    asked: Option<Ticket>,
    asked_at: Option<Instant>,
    drained_by: Option<Instant>,
}

impl Server {
    pub fn new(child: &mut ChildContext, receiving: Receiving) -> Self {
        let (link, listener) = (child.link.clone(), child.take(Descriptor::HttpListener).ok().map(Socket::from));
        let (clients, asked, asked_at, drained_by) = Default::default();
        Server { link, receiving, listener, accept_at: Instant::now(), clients, asked, asked_at, drained_by }
    }

    /// With no room, a new client takes the place of the oldest one that the server is waiting for.
    fn accept(&mut self) {
        let Some(listener) = self.listener.as_ref().filter(|_| self.accept_at <= Instant::now()) else { return };
        for _ in 0..ACCEPTS_IN_A_ROW {
            if !self.has_room() {
                return;
            }
            match accept(listener) {
                Ok((socket, _)) => self.clients.push_back(Client::new(socket.into())),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(_) => return self.accept_at = Instant::now() + ACCEPT_PAUSE,
            }
            if self.clients.len() > MAX_CLIENTS {
                let slowest = self.clients.iter().position(|client| client.awaited().is_none());
                self.clients.remove(slowest.unwrap_or_default());
            }
        }
    }

    fn has_room(&self) -> bool {
        self.clients.len() < MAX_CLIENTS || self.clients.iter().any(|client| client.awaited().is_none())
    }

    /// When to ask for the status, or to stop waiting for it. None while no client needs it.
    fn status_due_at(&self) -> Option<Instant> {
        let delay = if self.asked.is_some() { STATUS_TIMEOUT } else { ASK_INTERVAL };
        let is_needed = self.clients.iter().any(|client| client.awaited().is_some());
        is_needed.then(|| self.asked_at.map_or_else(Instant::now, |at| at + delay))
    }

    /// The status, once there is one for the clients that wait.
    fn poll_status(&mut self) -> Option<StatusAnswer> {
        let status = Status { state: DaemonState::Unresponsive, ..Status::default() };
        let unanswered = StatusAnswer { status, is_starting: false };
        if let Some(answer) = self.asked.and_then(|ticket| self.link.answer(ticket)) {
            self.asked = None;
            return Some(answer.map_or(unanswered, |(answer, _)| answer));
        }
        self.status_due_at().filter(|at| *at <= Instant::now())?;
        if self.asked.is_some() {
            return Some(unanswered);
        }
        self.asked = Some(self.link.ask(Request::Monitor(MonitorRequest::Status)));
        self.asked_at = Some(Instant::now());
        None
    }

    fn answer(&mut self, StatusAnswer { status, is_starting }: &StatusAnswer) {
        let readiness = || match is_starting {
            true => Response::readiness(&["ringlogd is starting".to_owned()]),
            false => Response::readiness(&self.receiving.faults(status)),
        };
        let (mut of_metrics, mut of_readiness) = (None, None);
        for client in &mut self.clients {
            match client.awaited() {
                Some(Resource::Metrics) => {
                    client.respond(of_metrics.get_or_insert_with(|| Response::metrics(metrics(status))))
                }
                Some(Resource::Ready) => client.respond(of_readiness.get_or_insert_with(readiness)),
                None => {}
            }
        }
    }
}

impl RoleLoop for Server {
    fn step(&mut self) -> Result<usize> {
        self.accept();
        self.clients.retain_mut(Client::advance);
        let Some(status) = self.poll_status() else { return Ok(0) };
        self.answer(&status);
        Ok(1)
    }

    fn register(&mut self, poll: &mut PollSet) {
        match self.listener.as_ref().filter(|_| self.has_room()) {
            Some(_) if Instant::now() < self.accept_at => poll.until(self.accept_at),
            Some(listener) => _ = poll.readable(listener),
            None => {}
        }
        self.clients.iter().for_each(|client| client.register(poll));
        self.status_due_at().into_iter().chain(self.drained_by).for_each(|at| poll.until(at));
    }

    fn handle(&mut self, _: &Received) {}

    fn begin_drain(&mut self, drain: &Drain) {
        (self.listener, self.drained_by) = (None, Some(crate::drain::deadline(drain)));
    }

    fn is_drained(&mut self) -> bool {
        self.clients.iter().all(Client::is_served) || self.drained_by.is_some_and(|by| by <= Instant::now())
    }

    fn idle_strategy(&self) -> IdleStrategy {
        IdleStrategy::Sleep
    }
}
