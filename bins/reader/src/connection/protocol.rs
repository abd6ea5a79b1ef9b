//! What an input's connections speak, and the complaints about those that do not.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_plan::{Input, Source, TlsServer};
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Framer, Framing};
use rustls::{ServerConfig, ServerConnection};

use super::Origin;
use super::relp::RelpServer;
use crate::fault::FaultReporter;
use ringlog_child::{ChildContext, Loaded, Received};
use ringlog_ipc::ToChild;
use ringlog_ipc::tail::Fault;
use ringlog_net::Wire;
use ringlog_net::tls::{self, Trust};

const COMPLAINTS_IN_A_PERIOD: usize = 10;
const COMPLAINT_PERIOD: Duration = Duration::from_secs(60);

pub struct Protocol {
    /// None for RELP.
    framing: Option<Framing>,
    max_message_size: usize,
    tls: Option<Loaded<ServerConfig>>,
    fault: FaultReporter,
    trust: Rc<Trust>,
    pub(super) complaints: Rc<RefCell<Complaints>>,
}

/// How one connection's bytes are cut into messages.
pub(super) enum Cutter {
    Syslog(Framer),
    Relp(RelpServer),
}

impl Protocol {
    pub fn new(child: &ChildContext, input: &Input) -> Result<Self> {
        Protocol::with_trust(child, input, Rc::default())
    }

    /// It keeps `trust` up to date with the input's TLS files.
    pub fn with_trust(child: &ChildContext, input: &Input, trust: Rc<Trust>) -> Result<Self> {
        let framing = match &input.source {
            Source::Relp(_) => None,
            Source::Tcp(listen) => Some(listen.limits.framing),
            Source::UnixStream(_, limits) => Some(limits.framing),
            Source::Fifo { framing, .. } | Source::Stdin { framing } => Some(*framing),
            _ => anyhow::bail!("input {}: it is no stream", input.name),
        };
        let tls = tls_of(input).cloned().map(|settings| {
            let (owner, paths, trust) = (format!("input {}", input.name), tls::server_files(&settings), trust.clone());
            Loaded::new(&child.link, owner, paths, Box::new(move |read| tls::server_config(&settings, read, &trust)))
        });
        Ok(Protocol {
            framing,
            max_message_size: child.assignment.max_message_size,
            tls,
            fault: FaultReporter::new(&child.link, &input.name, Fault::Reading),
            trust,
            complaints: Rc::default(),
        })
    }

    /// False while its TLS files are at fault.
    pub fn is_usable(&self) -> bool {
        self.tls.as_ref().is_none_or(|tls| tls.config().is_ok())
    }

    pub fn handle(&mut self, order: &Received) {
        if let (ToChild::Reopen, Some(tls)) = (&order.order, &mut self.tls) {
            tls.read_again();
        }
    }

    pub fn tick(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.tick();
            self.fault.set(tls.config().err());
        }
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.tls.iter().for_each(|tls| tls.register(poll));
    }

    pub(super) fn begin(&self, stream: OwnedFd) -> io::Result<(Wire, Cutter)> {
        let serve = |tls: &Loaded<_>| {
            ServerConnection::new(tls.config().map_err(io::Error::other)?).map(Into::into).map_err(io::Error::other)
        };
        let cutter = match self.framing {
            Some(framing) => Cutter::Syslog(Framer::new(framing, self.max_message_size)),
            None => Cutter::Relp(RelpServer::new(self.max_message_size)),
        };
        Ok((Wire::new(stream, self.tls.as_ref().map(serve).transpose()?).checked_by(&self.trust), cutter))
    }
}

pub(super) fn tls_of(input: &Input) -> Option<&TlsServer> {
    match &input.source {
        Source::Tcp(listen) | Source::Relp(listen) => listen.tls.as_ref(),
        _ => None,
    }
}

/// Anyone who can connect can cause one, so only the first few different ones in a period are logged.
#[derive(Default)]
pub(super) struct Complaints {
    period_start: Option<Instant>,
    logged: Vec<String>,
}

impl Complaints {
    pub fn add(&mut self, input: &str, origin: Origin, fault: &io::Error) {
        if self.period_start.is_none_or(|start| start.elapsed() >= COMPLAINT_PERIOD) {
            *self = Complaints { period_start: Some(Instant::now()), logged: Vec::new() };
        }
        let complaint = format!("input {input}: closed a connection from {origin}: {fault}");
        if self.logged.len() < COMPLAINTS_IN_A_PERIOD && !self.logged.contains(&complaint) {
            tracing::warn!("{complaint}");
            self.logged.push(complaint);
        }
    }
}
