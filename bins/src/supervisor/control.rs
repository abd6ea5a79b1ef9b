//! The control socket, on which `ringlogctl` gives commands. Only root and the daemon's owner can use it.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use nix::sys::stat::{Mode, umask};
use ringlog_sys::channel::Channel;
use ringlog_sys::watch::Watch;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};

use super::Supervisor;
use super::instance::Instance;
use crate::protocol::wire;
use crate::status::Status;

pub const SOCKET: &str = "control";
const MAX_CLIENTS: usize = 64;

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Status,
}

pub struct Server {
    listener: Socket,
    clients: Vec<Channel>,
}

impl Server {
    pub(super) fn bind(instance: &Instance) -> Result<Self> {
        let listener = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
        let _ = std::fs::remove_file(instance.run_dir.join(SOCKET));
        let earlier = umask(Mode::from_bits_truncate(0o177));
        let bound = in_run_dir(&instance.run_dir, |address| listener.bind(address));
        umask(earlier);
        bound
            .and_then(|()| listener.listen(MAX_CLIENTS as i32))
            .context("cannot create the control socket in run_dir")?;
        Ok(Server { listener, clients: Vec::new() })
    }

    pub(super) fn watch(&self, watch: &mut Watch) {
        if self.clients.len() < MAX_CLIENTS {
            watch.readable(&self.listener);
        }
        self.clients.iter().for_each(|client| _ = watch.readable(client));
    }
}

pub fn connect(run_dir: &std::path::Path) -> io::Result<Channel> {
    let socket = Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)?;
    in_run_dir(run_dir, |address| socket.connect(address))?;
    Ok(OwnedFd::from(socket).into())
}

/// A socket's address holds only a short path.
fn in_run_dir(run_dir: &std::path::Path, job: impl FnOnce(&SockAddr) -> io::Result<()>) -> io::Result<()> {
    super::sources::within(&std::fs::File::open(run_dir)?.into(), || job(&SockAddr::unix(SOCKET)?))
}

impl Supervisor {
    pub(super) fn serve_control(&mut self) {
        while self.control.clients.len() < MAX_CLIENTS {
            let Ok((socket, _)) = self.control.listener.accept() else { break };
            self.control.clients.push(OwnedFd::from(socket).into());
        }
        for client in std::mem::take(&mut self.control.clients) {
            let served = match wire::receive(&client, 0) {
                Ok(Some((Command::Status, _))) => wire::send(&client, &self.status(), &[]),
                Ok(None) => Ok(()),
                Err(error) => Err(error),
            };
            if served.is_ok() {
                self.control.clients.push(client);
            }
        }
    }

    /// Called on every tick.
    pub(super) fn tend_control(&mut self, _status: &Status) {}

    pub(super) fn child_became_ready(&mut self, _slot: usize) {}

    /// `again` is what came of a reload that was asked for in the meantime, and that has now begun.
    pub(super) fn changeover_finished(&mut self, _again: Option<Result<()>>) {}
}
