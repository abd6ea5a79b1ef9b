//! Where an input's messages come from, without its settings.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use ringlog_plan::{Input, Source};
use ringlog_sys::listen::scoped;
use serde::{Deserialize, Serialize};

/// What makes two sources the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Endpoint {
    Udp(SocketAddr),
    Tcp(SocketAddr),
    Unix {
        path: PathBuf,
        stream: bool,
    },
    Fifo(PathBuf),
    Stdin,
    Tail(String),
    Kernel(PathBuf),
    /// With its input's name, since any number of inputs can read one journal.
    Journal(String),
    /// In the place of one that cannot be opened. Its descriptor is never ready, so a reader needs no special case.
    Placeholder(Box<Endpoint>),
}

impl Endpoint {
    pub fn of(input: &Input) -> Option<Endpoint> {
        Some(match &input.source {
            Source::Unix(unix) => Endpoint::Unix { path: unix.path.clone(), stream: false },
            Source::UnixStream(unix, _) => Endpoint::Unix { path: unix.path.clone(), stream: true },
            Source::Udp { listen, .. } => Endpoint::Udp(scoped(*listen, input.source.interface())),
            Source::Tcp(tcp) | Source::Relp(tcp) => Endpoint::Tcp(scoped(tcp.listen, input.source.interface())),
            Source::Fifo { path, .. } => Endpoint::Fifo(path.clone()),
            Source::Stdin { .. } => Endpoint::Stdin,
            Source::Tail(tail) => Endpoint::Tail(tail.path.clone()),
            Source::Kernel(kernel) => Endpoint::Kernel(kernel.path.clone()),
            Source::Journal(_) => Endpoint::Journal(input.name.clone()),
            Source::Internal | Source::Stats(_) => return None,
        })
    }

    /// What a placeholder stands for, or else itself.
    pub fn wanted(&self) -> &Endpoint {
        if let Endpoint::Placeholder(wanted) = self { wanted } else { self }
    }

    /// Of a Unix socket or FIFO.
    pub fn path(&self) -> Option<&Path> {
        match self.wanted() {
            Endpoint::Unix { path, .. } | Endpoint::Fifo(path) => Some(path),
            _ => None,
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Endpoint::Udp(address) => format!("UDP {address}"),
            Endpoint::Tcp(address) => format!("TCP {address}"),
            Endpoint::Unix { path, .. } | Endpoint::Fifo(path) | Endpoint::Kernel(path) => path.display().to_string(),
            Endpoint::Stdin => "standard input".to_owned(),
            Endpoint::Journal(_) => "the journal".to_owned(),
            Endpoint::Tail(glob) => glob.clone(),
            Endpoint::Placeholder(wanted) => wanted.describe(),
        }
    }
}
