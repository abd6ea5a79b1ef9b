//! One connection, which gets one response. Nothing here waits for it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_sys::poll::PollSet;

use super::protocol::{self, MAX_REQUEST_BYTES, Parsed, Resource, Response};

/// For sending the request, and again for taking the response.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The most that is read of what follows a request.
const MAX_DISCARDED_BYTES: usize = 64 << 10;

pub struct Client {
    socket: TcpStream,
    stage: Stage,
    wants_body: bool,
    deadline: Instant,
}

enum Stage {
    Reading(Vec<u8>),
    /// For the status.
    Waiting(Resource),
    /// The range is what is left to send.
    Writing(Rc<[u8]>, std::ops::Range<usize>),
    /// Closing with bytes unread would reset the connection, and the client might lose the response.
    Discarding(usize),
}

impl Client {
    pub fn new(socket: TcpStream) -> Self {
        Client { socket, stage: Stage::Reading(Vec::new()), wants_body: true, deadline: Instant::now() + TIMEOUT }
    }

    /// What it has asked for, while that waits for the status.
    pub fn awaited(&self) -> Option<Resource> {
        if let Stage::Waiting(resource) = self.stage { Some(resource) } else { None }
    }

    pub fn is_served(&self) -> bool {
        matches!(self.stage, Stage::Discarding(_))
    }

    pub fn respond(&mut self, response: &Response) {
        let length = if self.wants_body { response.bytes.len() } else { response.head_length };
        (self.stage, self.deadline) = (Stage::Writing(response.bytes.clone(), 0..length), Instant::now() + TIMEOUT);
    }

    pub fn register(&self, poll: &mut PollSet) {
        match self.stage {
            Stage::Reading(_) | Stage::Discarding(_) => poll.readable(&self.socket),
            Stage::Writing(..) => poll.writable(&self.socket),
            Stage::Waiting(_) => return,
        };
        poll.until(self.deadline);
    }

    /// Reads or writes once. False when it is done with.
    pub fn advance(&mut self) -> bool {
        let stays = self
            .transfer()
            .unwrap_or_else(|error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted));
        stays && (self.awaited().is_some() || Instant::now() < self.deadline)
    }

    fn transfer(&mut self) -> io::Result<bool> {
        let mut buffer = [0; MAX_REQUEST_BYTES];
        match &mut self.stage {
            Stage::Reading(request) => {
                let length = self.socket.read(&mut buffer[request.len()..])?;
                request.extend(&buffer[request.len()..][..length]);
                self.wants_body = !request.starts_with(b"HEAD ");
                match protocol::parse(request) {
                    Parsed::Partial => return Ok(length > 0),
                    Parsed::Wants(resource) => self.stage = Stage::Waiting(resource),
                    Parsed::Refused(response) => self.respond(&response),
                }
            }
            Stage::Waiting(_) => {}
            Stage::Writing(bytes, left) => {
                left.start += self.socket.write(&bytes[left.clone()])?;
                if left.start == left.end {
                    self.socket.shutdown(Shutdown::Write)?;
                    self.stage = Stage::Discarding(0);
                }
            }
            Stage::Discarding(total) => {
                let length = self.socket.read(&mut buffer)?;
                *total += length;
                return Ok(length > 0 && *total <= MAX_DISCARDED_BYTES);
            }
        }
        Ok(true)
    }
}
