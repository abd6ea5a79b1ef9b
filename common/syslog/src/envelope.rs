//! What a reader knows of a message without parsing it. A sender can forge none of it.

use std::net::IpAddr;

/// The sending process, as the kernel reports it on a Unix socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub pid: u32,
    pub uid: u32,
    pub gid: u32,
}

/// How, when and from whom a run of messages arrived. An empty string means absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// The input's name.
    pub input: &'a str,
    /// Microseconds since the epoch. Parsing has no other clock.
    pub received: i64,
    pub peer: Option<IpAddr>,
    pub sender: Option<Credentials>,
    pub tenant: &'a str,
    /// The name in the peer's verified TLS certificate.
    pub peer_name: &'a str,
    /// The path of the tailed file.
    pub file: &'a str,
}
