use std::io;
use std::os::fd::OwnedFd;

use ringlog_config::plan::TailSource;

use crate::protocol::Ticket;
use crate::protocol::tail::TailRequest;
use crate::supervisor::Supervisor;

pub fn open_source(_tail: &TailSource) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Supervisor {
    pub(in crate::supervisor) fn handle_tail_request(&mut self, _slot: usize, _ticket: Ticket, request: TailRequest) {
        match request {}
    }
}
