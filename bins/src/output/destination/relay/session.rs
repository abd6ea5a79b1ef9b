//! One open descriptor to a destination, from its opening until it breaks or is closed.

use std::io;

use ringlog_sys::watch::Watch;

use super::outbox::Outbox;

#[derive(Clone, Copy, PartialEq)]
pub enum Medium {
    Udp,
    Tcp,
    UnixDatagram,
    UnixStream,
    Fifo,
    Terminal,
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

    fn watch(&self, outbox: &Outbox, watch: &mut Watch);

    /// Says goodbye, without waiting for an answer.
    fn close(&mut self, _outbox: &mut Outbox) {}
}

pub fn closed_by_peer() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection")
}
