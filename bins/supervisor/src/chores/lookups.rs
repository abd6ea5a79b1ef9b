//! Connects a child to housekeeping, which looks up names for it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use ringlog_sys::channel::Channel;

use crate::Supervisor;
use crate::services::not_assigned;
use ringlog_ipc::ToChild;
use ringlog_ipc::names::NameCommand;

impl Supervisor {
    /// Returns the child's end of a new channel. Housekeeping gets the other, with what that child may ask.
    pub(crate) fn open_resolver(&self, slot: usize) -> io::Result<OwnedFd> {
        let assignment = &self.slots[slot].assignment;
        let hosts = assignment.outputs.iter().flat_map(|output| output.to.needs().hosts);
        let hosts: Vec<String> = hosts.map(str::to_owned).collect();
        let reverse = assignment.process.parses && assignment.names.as_ref().is_some_and(|names| names.lookup);
        if hosts.is_empty() && !reverse {
            return Err(not_assigned());
        }
        let running = self.housekeeper().filter(|&slot| self.pid_in(slot).is_some());
        let housekeeper = running.ok_or_else(|| io::Error::other("housekeeping is not running"))?;
        let (client_end, server_end) = Channel::pair()?;
        let serve = NameCommand::Serve { client: assignment.process.id.clone(), hosts, reverse };
        // If this is not delivered, the child sees its channel close.
        self.slots[housekeeper].order(&ToChild::Names(serve), &[server_end.as_fd()]);
        Ok(client_end.into())
    }
}
