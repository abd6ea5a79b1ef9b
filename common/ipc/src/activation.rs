//! The sockets that a service manager has: those of socket units, and the daemon's own in its descriptor store.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::libc::{S_IFIFO, S_IFMT};
use nix::sys::stat::fstat;
use ringlog_plan::Plan;
use ringlog_sys::channel::Channel;
use ringlog_sys::files::FileIdentity;
use ringlog_sys::listen::bound_address;
use ringlog_sys::poll::wait_readable;
use ringlog_sys::service_manager::{notify, take_descriptors};
use serde::{Deserialize, Serialize};
use socket2::{SockRef, Type};

use crate::endpoint::Endpoint;
use crate::handover::Passed;

/// A stored descriptor's name goes on with its inode, and the device and inode of its file if it has one.
const STORED: &str = "ringlogd-stored-";
const PROBE: &str = "ringlogd-stored-probe";
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(1);

/// The default one has nothing, and is told nothing.
#[derive(Default, Serialize, Deserialize)]
pub struct ServiceManager {
    has_socket: bool,
    /// What it passed, by name. Stored ones are here only until the daemon has started.
    passed: Vec<(String, Passed<OwnedFd>)>,
    stored: BTreeSet<String>,
    /// Its other end was stored last, so it stays open only if the manager has a store, with room for all.
    probe: Option<Passed<Channel>>,
}

pub struct Offer<'a> {
    pub descriptor: &'a OwnedFd,
    /// It is a socket unit's, whose settings stand.
    pub is_units: bool,
}

impl ServiceManager {
    /// The one that started this process, if any did.
    pub fn inherited() -> Self {
        let passed = Vec::from_iter(take_descriptors().into_iter().map(|(name, it)| (name, Passed(it))));
        let stored = passed.iter().map(|(name, _)| name.clone()).filter(|name| name.starts_with(STORED)).collect();
        ServiceManager { has_socket: std::env::var_os("NOTIFY_SOCKET").is_some(), passed, stored, probe: None }
    }

    pub fn offers<'a>(&'a self, endpoint: &'a Endpoint) -> impl Iterator<Item = Offer<'a>> {
        let fitting = self.passed.iter().filter(|(name, descriptor)| serves(name, descriptor, endpoint));
        fitting.map(|(name, descriptor)| Offer { descriptor, is_units: !name.starts_with(STORED) })
    }

    /// At a start. A stored socket that the config no longer has may be in the way of one that it has.
    pub fn release_unused(&mut self, plan: &Plan) {
        let endpoints = Vec::from_iter(plan.inputs.iter().filter_map(Endpoint::of));
        let is_used = |(name, it): &(String, Passed<OwnedFd>)| endpoints.iter().any(|own| serves(name, it, own));
        for (_, socket) in self.passed.iter().filter(|it| !it.0.starts_with(STORED) && !is_used(it)) {
            tracing::warn!("no input reads {}, which the service manager passed", describe(SockRef::from(socket)));
        }
        let unused = self.passed.extract_if(.., |it| it.0.starts_with(STORED) && !is_used(it));
        let unused = Vec::from_iter(unused.map(|(name, _)| name));
        let wait = || {
            let (reading, writing) = io::pipe()?;
            let is_told = notify("BARRIER=1", Some(OwnedFd::from(writing).as_fd()))?;
            if is_told { wait_readable(reading, REMOVAL_TIMEOUT).map(drop) } else { Ok(()) }
        };
        if !unused.is_empty() {
            report(unused.iter().try_for_each(|name| self.remove(name)).and_then(|()| wait()));
        }
    }

    /// Has the store hold these and no others. A Unix socket comes with its file.
    pub fn store<'a>(&mut self, sockets: impl Iterator<Item = (BorrowedFd<'a>, Option<FileIdentity>)>) {
        self.passed.retain(|(name, _)| !name.starts_with(STORED));
        if self.has_socket {
            let named = sockets.filter_map(|(socket, file)| Some((stored_name(socket, file)?, socket)));
            report(self.replace_stored(named.collect()));
        }
    }

    /// Whether what was stored will outlive this process.
    pub fn keeps_stored(&self) -> bool {
        self.probe.as_ref().is_some_and(|probe| wait_readable(probe, Duration::ZERO).is_ok_and(|is_closed| !is_closed))
    }

    fn replace_stored(&mut self, wanted: BTreeMap<String, BorrowedFd>) -> io::Result<()> {
        // A manager that had no room may have been given some since.
        let is_lost = self.probe.is_some() && !self.keeps_stored();
        if self.keeps_stored() && wanted.keys().eq(self.stored.iter().filter(|name| *name != PROBE)) {
            return Ok(());
        }
        self.probe = None;
        for name in Vec::from_iter(self.stored.iter().filter(|name| !wanted.contains_key(*name)).cloned()) {
            self.remove(&name)?;
        }
        let (ours, theirs) = Channel::pair()?;
        for (name, socket) in wanted.into_iter().chain([(PROBE.to_owned(), theirs.as_fd())]) {
            if is_lost || !self.stored.contains(&name) {
                // The manager would drop a socket that has an error waiting. It is to drop the probe once that is closed.
                let poll = if name == PROBE { "" } else { "\nFDPOLL=0" };
                notify(&format!("FDSTORE=1\nFDNAME={name}{poll}"), Some(socket))?;
                self.stored.insert(name);
            }
        }
        self.probe = Some(Passed(ours));
        Ok(())
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        notify(&format!("FDSTOREREMOVE=1\nFDNAME={name}"), None).map(|_| _ = self.stored.remove(name))
    }
}

fn report(outcome: io::Result<()>) {
    outcome.unwrap_or_else(|error| tracing::warn!("cannot use the service manager's descriptor store: {error}"));
}

fn describe(socket: SockRef) -> String {
    let kind = if socket.r#type().ok() == Some(Type::STREAM) { "stream" } else { "datagram" };
    let Ok(address) = socket.local_addr() else { return "a FIFO or file".to_owned() };
    let path = || address.as_pathname().map(|path| path.display().to_string());
    let place = address.as_socket().map(|address| address.to_string()).or_else(path);
    format!("the {kind} socket at {}", place.as_deref().unwrap_or("an abstract address"))
}

fn stored_name(socket: BorrowedFd, file: Option<FileIdentity>) -> Option<String> {
    let file = file.map(|file| format!("-{}-{}", file.device, file.inode)).unwrap_or_default();
    Some(format!("{STORED}{}{file}", fstat(socket).ok()?.st_ino))
}

/// Whether a passed descriptor is what opening the endpoint would give.
fn serves(name: &str, descriptor: &OwnedFd, endpoint: &Endpoint) -> bool {
    let (socket, is_stored) = (SockRef::from(descriptor), name.starts_with(STORED));
    let has_type = |stream| match stream {
        true => socket.r#type().ok() == Some(Type::STREAM) && socket.is_listener().unwrap_or(false),
        false => socket.r#type().ok() == Some(Type::DGRAM),
    };
    let has_address = |wanted: &SocketAddr| {
        let Some(own) = bound_address(&socket) else { return false };
        // For a bare port, systemd makes one socket for both families.
        let takes_ipv4 = own.is_ipv6() && own.ip().is_unspecified() && socket.only_v6().is_ok_and(|only| !only);
        own == *wanted || takes_ipv4 && wanted.ip().is_unspecified() && own.port() == wanted.port()
    };
    let file = || FileIdentity::found(endpoint.path()?.metadata());
    match endpoint {
        Endpoint::Udp(address) => has_type(false) && has_address(address),
        Endpoint::Tcp(address) => has_type(true) && has_address(address),
        Endpoint::Unix { stream, .. } if !has_type(*stream) || file().is_none() => false,
        Endpoint::Unix { .. } if is_stored => stored_name(descriptor.as_fd(), file()).as_deref() == Some(name),
        Endpoint::Unix { .. } => {
            socket.local_addr().ok().and_then(|it| FileIdentity::found(it.as_pathname()?.metadata())) == file()
        }
        Endpoint::Fifo(_) => fstat(descriptor)
            .is_ok_and(|it| it.st_mode & S_IFMT == S_IFIFO && Some(FileIdentity::of_stat(&it)) == file()),
        _ => false,
    }
}
