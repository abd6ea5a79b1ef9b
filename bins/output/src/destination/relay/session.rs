//! One open descriptor to a destination, from its opening until it breaks or is closed.

use std::cell::RefCell;
use std::io;

use ringlog_net::Wire;
use ringlog_net::tls::NEEDS;
use ringlog_sys::poll::PollSet;

use super::outbox::Outbox;

thread_local! {
    /// For what peers send. No session keeps anything there, so all of a process's share it.
    pub static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 64 << 10]);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Medium {
    Udp,
    Tcp,
    UnixDatagram,
    UnixStream,
    Fifo,
    Terminal,
    Stdout,
}

pub trait Session {
    /// Sends and settles what it can without waiting. An error ends the session.
    fn advance(&mut self, outbox: &mut Outbox) -> io::Result<()>;

    /// Whether the greetings are over, so that it can take lines.
    fn is_ready(&self) -> bool;

    /// Whether there is reason to think that the destination takes them.
    fn is_proven(&self) -> bool {
        self.is_ready()
    }

    fn register(&self, outbox: &Outbox, poll: &mut PollSet);

    /// Frees the buffers that it is not using.
    fn shrink(&mut self) {}

    /// Begins to close. Returns whether an answer is to come, for which [`Session::advance`] is called until it fails.
    fn close(&mut self, _outbox: &mut Outbox) -> bool {
        false
    }
}

pub fn closed_by_peer(wire: &Wire) -> io::Error {
    // Some servers send no alert.
    let why = if wire.is_handshaking() { format!(" in the TLS handshake; {NEEDS}") } else { String::new() };
    io::Error::new(io::ErrorKind::UnexpectedEof, format!("it closed the connection{why}"))
}
