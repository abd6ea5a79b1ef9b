//! Stores: destinations that take batches of records over HTTP. Each kind is only a [`Protocol`].
//!
//! ```text
//! accept ─▶ the open Batch ─▶ those that wait ─▶ a Connection to one of the Servers ─▶ a Verdict
//!                                    ▲──────────── what is to be sent again ───────────────┘
//! ```
//!
//! A record stays in the queue until the store has taken or refused it, so a SIGKILL repeats some, under the same ids.

mod batch;
mod connection;
mod elasticsearch;
mod lines;
mod loki;
mod name_limit;
mod otlp;
mod protocol;
mod request;
mod servers;
mod window;

use std::rc::Rc;

use connection::{Connection, Ending};
use protocol::{Protocol, Verdict};
use request::Requests;
use ringlog_child::{ChildContext, Received};
use ringlog_ipc::ToChild;
use ringlog_ipc::dead_letters::Letter;
use ringlog_plan::{self as plan, ElasticsearchTarget, HttpTarget, LokiTarget, OtlpTarget};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::Record;
use servers::Servers;
use window::Window;

use super::deadline::DrainDeadline;
use super::driver::{Counts, Driver, Properties};
use super::status::Status;

struct Store {
    status: Rc<Status>,
    protocol: Box<dyn Protocol>,
    window: Window,
    requests: Requests,
    servers: Servers,
    connections: Vec<Connection>,
    deadline: DrainDeadline,
    winding_down: bool,
}

pub fn to_elasticsearch(
    child: &ChildContext,
    output: &plan::Output,
    to: &ElasticsearchTarget,
    status: Rc<Status>,
) -> Box<dyn Driver> {
    open(&to.store, Box::new(elasticsearch::Bulk::new(to, output.format.as_ref(), &child.zone)), status)
}

pub fn to_otlp(child: &ChildContext, to: &OtlpTarget, status: Rc<Status>) -> Box<dyn Driver> {
    open(&to.store, Box::new(otlp::Otlp::new(to, &child.zone, &status.output)), status)
}

pub fn to_loki(child: &ChildContext, to: &LokiTarget, status: Rc<Status>) -> Box<dyn Driver> {
    open(&to.store, Box::new(loki::Push::new(to, &child.zone, &status.output)), status)
}

pub fn to_http(to: &HttpTarget, status: Rc<Status>) -> Box<dyn Driver> {
    open(&to.store, Box::new(lines::Lines::new(to)), status)
}

fn open(settings: &plan::Store, protocol: Box<dyn Protocol>, status: Rc<Status>) -> Box<dyn Driver> {
    Box::new(Store {
        window: Window::new(settings),
        requests: Requests::new(settings, &status),
        servers: Servers::new(settings, &status),
        connections: (0..settings.requests).map(|_| Connection::new(settings.timeout)).collect(),
        protocol,
        status,
        deadline: DrainDeadline::default(),
        winding_down: false,
    })
}

impl Store {
    fn read_answers(&mut self) {
        for connection in &mut self.connections {
            let Some(Ending { server, batch, began, answer }) = connection.advance() else { continue };
            let verdict = match &answer {
                Ok(response) => protocol::judge(&*self.protocol, response, batch.len()),
                Err(error) => Verdict::Later(error.to_string()),
            };
            let response = answer.ok();
            if response.as_ref().is_some_and(|response| matches!(response.status().as_u16(), 401 | 403)) {
                // Something else may have renewed a token.
                self.requests.secrets.read_again();
            }
            let (has_progressed, fault) = self.window.settle(batch, verdict);
            if has_progressed {
                self.servers.note_success(server);
            }
            if let Some(fault) = fault {
                self.servers.note_failure(server, began, &fault, response.as_ref().and_then(protocol::retry_after));
            }
        }
    }

    fn send_batches(&mut self) {
        while let Some((free, server)) = self.opening()
            && let Some(batch) = self.window.take(self.deadline.is_set())
        {
            let connection = &mut self.connections[free];
            let request = self.requests.build(&*self.protocol, server, &batch, &mut connection.body);
            connection.begin(batch, request, server, &self.servers);
        }
    }

    /// A connection that is free, and the server to send to, if a request may begin now.
    fn opening(&self) -> Option<(usize, usize)> {
        let free = self.connections.iter().position(|connection| connection.busy_with().is_none())?;
        let is_busy = |server| self.connections.iter().any(|connection| connection.busy_with() == Some(server));
        let server = self.servers.choose(is_busy).filter(|_| !self.winding_down && self.fault().is_none())?;
        Some((free, server))
    }

    /// Why no request can be made, which has been logged already.
    fn fault(&self) -> Option<String> {
        self.servers.transport.tls_fault().or(self.requests.secrets.config().err().map(str::to_owned))
    }
}

impl Driver for Store {
    fn properties(&self) -> Properties {
        Properties::default()
    }

    fn has_room(&self) -> bool {
        self.window.has_room()
    }

    #[inline]
    fn accept(&mut self, line: &[u8], record: &Record) {
        self.window.push(record, |item| self.protocol.encode(line, record, item));
    }

    fn advance(&mut self) {
        self.deadline.update(&self.status.link, |_| 0.8);
        self.requests.secrets.tick();
        if self.servers.transport.take_renewed_tls() {
            self.connections.iter_mut().for_each(Connection::retire);
        }
        self.read_answers();
        self.send_batches();
        self.servers.report(self.fault());
    }

    fn counts(&self) -> Counts {
        self.window.counts()
    }

    fn is_done(&self, line: u64) -> bool {
        self.window.is_done(line)
    }

    fn take_refused(&mut self) -> Vec<(u64, Letter)> {
        std::mem::take(&mut self.window.refused)
    }

    fn shrink(&mut self) {
        self.window.shrink();
        let idle = self.connections.iter_mut().filter(|connection| connection.busy_with().is_none());
        idle.for_each(|connection| connection.body = Vec::new());
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.requests.secrets.register(poll);
        self.servers.register(poll);
        self.connections.iter().for_each(|connection| connection.register(poll));
        if self.opening().is_some() {
            self.window.next_due().into_iter().for_each(|at| poll.until(at));
        }
        self.deadline.register(poll);
    }

    fn is_reachable(&self) -> bool {
        self.servers.is_reachable() && self.fault().is_none()
    }

    fn wind_down(&mut self) -> bool {
        self.winding_down = true;
        !self.connections.iter().any(Connection::awaits_answer) || self.deadline.is_over()
    }

    fn handle(&mut self, received: &Received) {
        if matches!(received.order, ToChild::Reopen) {
            self.servers.transport.read_tls_again();
            self.requests.secrets.read_again();
        }
        if matches!(received.order, ToChild::Retry | ToChild::Reopen) {
            self.servers.retry_now();
        }
    }
}
