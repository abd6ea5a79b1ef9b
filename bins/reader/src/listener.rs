//! A listening socket: its TLS files, and the limits on its connections.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;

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
use crate::input::{InputState, Origin};

pub struct Listener {
    pub socket: Socket,
    pub input: Rc<InputState>,
    pub limits: StreamLimits,
    pub tls: Option<Loaded<ServerConfig>>,
    /// For plain connections: the set that new ones join.
    pub set: Option<usize>,
    pub is_accepting: bool,
    open: u32,
}

impl Listener {
    pub fn new(child: &mut ChildContext, input: Rc<InputState>, limits: StreamLimits) -> Result<Self> {
        let name = &input.plan.name;
        let socket = child.take(Descriptor::Source(name.clone()))?.into();
        let tls = input.tls().cloned().map(|settings| {
            let (owner, paths, trust) = (format!("input {name}"), tls::server_files(&settings), input.trust.clone());
            Loaded::new(
                &child.link,
                owner,
                "TLS files",
                paths,
                Box::new(move |read| tls::server_config(&settings, read, &trust)),
            )
        });
        Ok(Listener { socket, input, limits, tls, set: None, is_accepting: true, open: 0 })
    }

    pub fn tick(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.tick();
            self.input.set_fault(Fault::Reading, tls.config().err());
        }
    }

    /// Accepts one connection. None when it was refused.
    pub fn accept(&mut self, admission: &mut Admission) -> io::Result<Option<Connection>> {
        let (socket, peer) = ringlog_sys::listen::accept(&self.socket)?;
        self.admit(socket, peer, false, admission)
    }

    /// None when it is refused. One that a predecessor `was_let_in` is not.
    pub fn admit(
        &mut self,
        socket: OwnedFd,
        peer: Option<IpAddr>,
        was_let_in: bool,
        admission: &mut Admission,
    ) -> io::Result<Option<Connection>> {
        let local = peer.is_none().then(|| getsockopt(&socket, sockopt::PeerCredentials)).transpose()?;
        let sender = local.map(|local| Credentials { pid: local.pid() as u32, uid: local.uid(), gid: local.gid() });
        let origin = Origin { peer, sender };
        if let Some(reason) = self.reason_to_refuse(origin).filter(|_| !was_let_in) {
            admission.refusals.add(self.input.index, origin, reason);
            return Ok(None);
        }
        let config = self.tls.as_ref().map(Loaded::config).transpose().map_err(io::Error::other)?;
        let session = config.map(ServerConnection::new).transpose().map_err(io::Error::other)?;
        let wire = Wire::new(socket, session.map(Into::into)).checked_by(&self.input.trust);
        let mut connection = Connection::new(wire, self.input.clone(), origin, admission);
        if !was_let_in && self.input.is_balancer(peer) {
            connection.expect_header();
        }
        Ok(Some(connection))
    }

    pub fn count_opened(&mut self, connection: &Connection) {
        if connection.has_peer() {
            self.input.count_peer_opened(connection.origin);
        }
        self.open += 1;
        self.input.connections.set(self.open.into());
    }

    pub fn count_closed(&mut self, connection: &Connection) {
        if connection.has_peer() {
            self.input.count_peer_closed(connection.origin);
        }
        self.open -= 1;
        self.input.connections.set(self.open.into());
    }

    /// A balancer's client is judged once the header has named it.
    fn reason_to_refuse(&self, origin: Origin) -> Option<&'static str> {
        let of_peer = self.input.reason_to_refuse(origin).filter(|_| !self.input.is_balancer(origin.peer));
        if of_peer.is_some() {
            of_peer
        } else if self.tls.as_ref().is_some_and(|tls| tls.config().is_err()) {
            Some("the TLS files are not in order")
        } else if self.open >= self.limits.max_connections {
            Some("`max_connections` are open")
        } else {
            None
        }
    }
}
