//! Streams that outlive their reader: what the supervisor keeps of them, and what a reader asks for.
//!
//! The supervisor accepts each plain connection, since a reader could be killed between accepting one and passing on a
//! copy. It never reads a connection, nor the buffer in which readers leave their work for a successor.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::sys::resource::{Resource, getrlimit};
use ringlog_plan::Source;
use ringlog_sys::channel::{Channel, MAX_DESCRIPTORS};
use ringlog_sys::interrupt::without_sleeping;
use ringlog_sys::stream_buffer::{FILE_BYTES, StreamBuffer};
use ringlog_sys::unshared::Unshared;
use serde::{Deserialize, Serialize};
use socket2::SockRef;

use crate::handover::Passed;
use crate::helper::{answer, not_assigned};
use crate::{Descriptor, Ticket, wire};

/// The most connections in one answer.
pub const MAX_TAKEN: usize = MAX_DESCRIPTORS - 1;
/// Connections leave this many of the supervisor's descriptors free, or a quarter if that is more.
const MIN_FREE_DESCRIPTORS: u64 = 256;

#[derive(Debug, Serialize, Deserialize)]
pub struct StreamRequest {
    pub input: String,
    pub set: u64,
    pub job: StreamJob,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum StreamJob {
    /// Answered with the next few connections after this one, each as a [`Taken`] and its socket. If there are none
    /// and `accepts` is set, they are new ones.
    Take { after: u64, most: usize, accepts: bool },
    /// The reader is done with these connections. It has no answer.
    Close(Vec<u64>),
    /// Nothing in the buffer matters past this length. Answered once that is freed.
    Truncate(u64),
}

/// A connection's number in its set, and its peer.
pub type Taken = (u64, Option<IpAddr>);

/// Those of one listener or pipe. Any but the first came from listeners that are gone, and go once they are empty.
#[derive(Default, Serialize, Deserialize)]
pub struct StreamSets(Vec<StreamSet>);

/// Connections, and the buffer into which they are read. A pipe's has no connections.
#[derive(Serialize, Deserialize)]
struct StreamSet {
    id: u64,
    buffer: Passed<File>,
    /// Numbered from 1, in the order of their arrival.
    connections: BTreeMap<u64, (Passed<Unshared>, Option<IpAddr>)>,
    accepted: u64,
}

/// Whether its streams outlive their reader. The state of TLS and RELP cannot, since it is in the reader's memory.
pub fn is_kept(source: &Source) -> bool {
    match source {
        Source::Tcp(listen) => listen.tls.is_none(),
        Source::UnixStream(..) | Source::Fifo { .. } | Source::Stdin { .. } => true,
        _ => false,
    }
}

pub fn is_listener(source: &Source) -> bool {
    matches!(source, Source::Tcp(_) | Source::Relp(_) | Source::UnixStream(..))
}

impl StreamSets {
    pub fn connections(&self) -> u64 {
        self.0.iter().map(|set| set.connections.len() as u64).sum()
    }

    pub fn add(&mut self, other: StreamSets) {
        self.0.extend(other.0);
    }

    /// What a reader that starts is given.
    pub fn descriptors(&mut self, input: &str) -> io::Result<Vec<(Descriptor, OwnedFd)>> {
        self.0.extract_if(1.min(self.0.len()).., |set| set.connections.is_empty()).for_each(drop);
        if self.0.is_empty() {
            let (id, buffer) = (ringlog_sys::process::random()?, Passed(StreamBuffer::create()?));
            self.0.push(StreamSet { id, buffer, connections: BTreeMap::new(), accepted: 0 });
        }
        let describe = |set: &StreamSet| {
            let last = set.connections.last_key_value().map_or(0, |(number, _)| *number);
            Ok((Descriptor::Streams { input: input.to_owned(), set: set.id, last }, set.buffer.try_clone()?.into()))
        };
        self.0.iter().map(describe).collect()
    }

    /// Answers the reader on its channel, unless it returns an error to answer with.
    pub fn serve(&mut self, request: StreamRequest, source: &OwnedFd, to: &Channel, ticket: Ticket) -> io::Result<()> {
        let set = self.0.iter_mut().find(|set| set.id == request.set).ok_or_else(not_assigned)?;
        match request.job {
            StreamJob::Take { after, most, accepts } => {
                let (later, most) = (after.saturating_add(1).., most.min(MAX_TAKEN));
                if accepts && set.connections.range(later.clone()).next().is_none() {
                    without_sleeping(|| set.accept(SockRef::from(source), most))?;
                }
                let taken = set.connections.range(later).take(most);
                let (taken, sockets): (Vec<Taken>, Vec<_>) =
                    taken.map(|(number, (socket, peer))| ((*number, *peer), socket.as_fd())).unzip();
                wire::send(to, &answer(ticket, Ok((taken, Vec::new()))).0, &sockets)
            }
            StreamJob::Close(numbers) => {
                without_sleeping(|| numbers.iter().for_each(|number| drop(set.connections.remove(number))));
                Ok(())
            }
            StreamJob::Truncate(length) => {
                set.buffer.set_len(length.min(set.buffer.metadata()?.len()).max(FILE_BYTES))?;
                wire::send(to, &answer(ticket, Ok(((), Vec::new()))).0, &[])
            }
        }
    }
}

impl StreamSet {
    /// It fails only if it could accept none.
    fn accept(&mut self, listener: SockRef, most: usize) -> io::Result<()> {
        let limit = getrlimit(Resource::RLIMIT_NOFILE)?.0;
        let highest = limit.saturating_sub(MIN_FREE_DESCRIPTORS.max(limit / 4));
        let mut latest = listener.try_clone()?.as_raw_fd();
        for count in 0..most {
            let has_room = (latest as u64) < highest;
            match if has_room { ringlog_sys::listen::accept(&listener) } else { Err(nix::Error::EMFILE.into()) } {
                Ok((socket, peer)) => {
                    (latest, self.accepted) = (socket.as_raw_fd(), self.accepted + 1);
                    self.connections.insert(self.accepted, (Passed(socket.into()), peer));
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => break,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock || count > 0 => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Drop for StreamSet {
    fn drop(&mut self) {
        without_sleeping(|| self.connections.clear());
    }
}
