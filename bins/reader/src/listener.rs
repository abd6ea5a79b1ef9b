//! A listening socket, and the limits on its connections.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::rc::Rc;

use anyhow::Result;
use nix::sys::socket::{getsockopt, sockopt};
use ringlog_plan::StreamLimits;
use ringlog_syslog::Credentials;
use socket2::Socket;

use super::admission::{Entrance, Gate};
use super::connection::{Connection, Origin, Protocol};
use ringlog_child::ChildContext;
use ringlog_ipc::Descriptor;

pub struct Listener {
    pub socket: Socket,
    pub entrance: Rc<Entrance>,
    pub limits: StreamLimits,
    pub protocol: Protocol,
    open: u32,
    open_by_peer: HashMap<Peer, u32>,
}

type Peer = (Option<IpAddr>, Option<u32>);

impl Listener {
    pub fn new(child: &mut ChildContext, entrance: Rc<Entrance>, limits: StreamLimits) -> Result<Self> {
        Ok(Listener {
            socket: child.take(Descriptor::Source(entrance.input.name.clone()))?.into(),
            protocol: Protocol::with_trust(child, &entrance.input, entrance.trust.clone())?,
            entrance,
            limits,
            open: 0,
            open_by_peer: HashMap::new(),
        })
    }

    /// Accepts one connection. None when it was refused.
    pub fn accept(&mut self, gate: &mut Gate) -> io::Result<Option<Connection>> {
        let (socket, address) = self.socket.accept4(nix::libc::SOCK_CLOEXEC | nix::libc::SOCK_NONBLOCK)?;
        let peer = address.as_socket().map(|address| address.ip().to_canonical());
        let sender = match peer {
            Some(_) => None,
            None => Some(getsockopt(&socket, sockopt::PeerCredentials)?),
        };
        let sender =
            sender.map(|sender| Credentials { pid: sender.pid() as u32, uid: sender.uid(), gid: sender.gid() });
        let origin = Origin { peer, sender };
        if let Some(reason) = self.reason_to_refuse(origin) {
            gate.note_refusal(&self.entrance, origin, reason);
            return Ok(None);
        }
        let connection = Connection::new(socket.into(), &self.protocol, self.entrance.clone(), origin, gate)?;
        self.note_opened(origin);
        Ok(Some(connection))
    }

    pub fn note_opened(&mut self, origin: Origin) {
        *self.open_by_peer.entry(peer_of(origin)).or_default() += 1;
        self.open += 1;
        self.entrance.connections.set(self.open.into());
    }

    pub fn note_closed(&mut self, origin: Origin) {
        let peer = peer_of(origin);
        if let Some(others @ 1..) = self.open_by_peer.remove(&peer).map(|count| count - 1) {
            self.open_by_peer.insert(peer, others);
        }
        self.open -= 1;
        self.entrance.connections.set(self.open.into());
    }

    fn reason_to_refuse(&self, origin: Origin) -> Option<&'static str> {
        if !self.entrance.allows(origin.peer) {
            Some("it is not in `allow`")
        } else if !self.protocol.is_usable() {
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
