//! A listening socket: its TLS files, and the limits on its connections.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::socket::{getsockopt, sockopt};
use ringlog_child::{ChildContext, Loaded};
use ringlog_ipc::Descriptor;
use ringlog_ipc::tail::Fault;
use ringlog_net::{Wire, tls};
use ringlog_plan::StreamLimits;
use ringlog_syslog::Credentials;
use rustls::{ServerConfig, ServerConnection};
use socket2::Socket;

use crate::admission::Admission;
use crate::connection::Connection;
use crate::fault::FaultReporter;
use crate::input::{InputState, Origin};

const WARNINGS_IN_A_PERIOD: usize = 10;
const WARNING_PERIOD: Duration = Duration::from_secs(60);

pub struct Listener {
    pub socket: Socket,
    pub input: Rc<InputState>,
    pub limits: StreamLimits,
    pub tls: Option<Loaded<ServerConfig>>,
    fault: FaultReporter,
    open: u32,
    open_by_peer: HashMap<Peer, u32>,
    /// The protocol errors that were logged in the current period, and when that began.
    warnings: Vec<String>,
    warnings_since: Instant,
}

type Peer = (Option<IpAddr>, Option<u32>);

impl Listener {
    pub fn new(child: &mut ChildContext, input: Rc<InputState>, limits: StreamLimits) -> Result<Self> {
        let name = &input.plan.name;
        let socket = child.take(Descriptor::Source(name.clone()))?.into();
        let tls = input.tls().cloned().map(|settings| {
            let (owner, paths, trust) = (format!("input {name}"), tls::server_files(&settings), input.trust.clone());
            Loaded::new(&child.link, owner, paths, Box::new(move |read| tls::server_config(&settings, read, &trust)))
        });
        let fault = FaultReporter::new(&child.link, name, Fault::Reading);
        let (open_by_peer, warnings, warnings_since) = (HashMap::new(), Vec::new(), Instant::now());
        Ok(Listener { socket, input, limits, tls, fault, open: 0, open_by_peer, warnings, warnings_since })
    }

    pub fn tick(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.tick();
            self.fault.set(tls.config().err());
        }
    }

    /// Accepts one connection. None when it was refused.
    pub fn accept(&mut self, admission: &mut Admission) -> io::Result<Option<Connection>> {
        let (socket, address) = self.socket.accept4(nix::libc::SOCK_CLOEXEC | nix::libc::SOCK_NONBLOCK)?;
        let peer = address.as_socket().map(|address| address.ip().to_canonical());
        let local = peer.is_none().then(|| getsockopt(&socket, sockopt::PeerCredentials)).transpose()?;
        let sender = local.map(|local| Credentials { pid: local.pid() as u32, uid: local.uid(), gid: local.gid() });
        let origin = Origin { peer, sender };
        if let Some(reason) = self.reason_to_refuse(origin) {
            admission.refusals.add(self.input.index, origin, reason);
            return Ok(None);
        }
        let config = self.tls.as_ref().map(Loaded::config).transpose().map_err(io::Error::other)?;
        let session = config.map(ServerConnection::new).transpose().map_err(io::Error::other)?;
        let wire = Wire::new(socket.into(), session.map(Into::into)).checked_by(&self.input.trust);
        self.count_opened(origin);
        Ok(Some(Connection::new(wire, self.input.clone(), origin, admission)))
    }

    pub fn count_opened(&mut self, origin: Origin) {
        *self.open_by_peer.entry(peer_of(origin)).or_default() += 1;
        self.open += 1;
        self.input.connections.set(self.open.into());
    }

    pub fn count_closed(&mut self, origin: Origin) {
        let peer = peer_of(origin);
        if let Some(others @ 1..) = self.open_by_peer.remove(&peer).map(|count| count - 1) {
            self.open_by_peer.insert(peer, others);
        }
        self.open -= 1;
        self.input.connections.set(self.open.into());
    }

    /// Anyone who can connect can cause one, so only the first few different ones in a period are logged.
    pub fn log_protocol_error(&mut self, origin: Origin, error: &io::Error) {
        if self.warnings.is_empty() || self.warnings_since.elapsed() >= WARNING_PERIOD {
            (self.warnings, self.warnings_since) = (Vec::new(), Instant::now());
        }
        let warning = format!("input {}: closed a connection from {origin}: {error}", self.input.plan.name);
        if self.warnings.len() < WARNINGS_IN_A_PERIOD && !self.warnings.contains(&warning) {
            tracing::warn!("{warning}");
            self.warnings.push(warning);
        }
    }

    fn reason_to_refuse(&self, origin: Origin) -> Option<&'static str> {
        if !self.input.allows(origin.peer) {
            Some("it is not in `allow`")
        } else if self.tls.as_ref().is_some_and(|tls| tls.config().is_err()) {
            Some("the TLS files are not in order")
        } else if self.open >= self.limits.max_connections {
            Some("`max_connections` are open")
        } else if self.open_by_peer.get(&peer_of(origin)) >= Some(&self.limits.max_connections_per_peer) {
            Some("it has `max_connections_per_peer` open")
        } else {
            None
        }
    }
}

fn peer_of(origin: Origin) -> Peer {
    (origin.peer, origin.sender.map(|sender| sender.uid))
}
