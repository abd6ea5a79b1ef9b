//! The loop for any mix of sockets and pipes. Each ready one gets one read in turn, so none can starve another.

mod closing;

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::resource::{Resource, getrlimit};
use ringlog_plan::{Destination, Source, TcpListen};
use ringlog_sys::poll::PollSet;

use super::admission::{Entrance, Gate};
use super::connection::{Connection, Origin, Protocol};
use super::datagrams::Datagrams;
use super::listener::Listener;
use super::{Feed, ReadLoop};
use ringlog_child::{ChildContext, IdleStrategy, Link, Received};
use ringlog_ipc::{Descriptor, Drain, FromChild, keeps_connections};
use ringlog_sys::clock::Backoff;

const READ_BYTES: usize = 128 << 10;
const EVENTS: usize = 64;
const ACCEPTS_IN_A_ROW: usize = 64;
/// Descriptors that connections leave free, for the next assignment and for reopening files.
const SPARE_DESCRIPTORS: usize = 16;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const IDLE_CHECK: Duration = Duration::from_millis(500);

/// The connections that outlive an assignment.
#[derive(Default)]
pub struct Connections(Vec<Connection>);

enum Member {
    Datagram(OwnedFd, Rc<Entrance>),
    Listener(Box<Listener>),
    /// With its listener's token, unless it is a pipe.
    Stream(Box<Connection>, Option<u64>),
}

pub struct EpollLoop {
    link: Rc<Link>,
    /// In the order of the assignment.
    input_names: Vec<String>,
    epoll: Epoll,
    members: HashMap<u64, Member>,
    listeners: Vec<u64>,
    next_token: u64,
    /// Plain files, which `epoll` refuses because they are always ready.
    always_ready: Vec<u64>,
    max_members: usize,
    /// The listeners that wait for a free descriptor, and until when.
    paused: Vec<u64>,
    resume_at: Option<Instant>,
    complaints: Backoff,
    idle_check_at: Option<Instant>,
    datagrams: Option<Datagrams>,
    gate: Gate,
    buffer: Vec<u8>,
    rest: IdleStrategy,
}

impl EpollLoop {
    pub fn new(child: &mut ChildContext, feed: &mut Feed, kept: Connections) -> Result<Self> {
        let (entrances, mut gate) = (Entrance::all(child), Gate::new(child, feed.occupancy())?);
        let max_members = room_for_members(child)?;
        let datagrams = child.assignment.recv_buffer_size().map(|_| Datagrams::new(child, &entrances, &mut gate, feed));
        let has_local = entrances.iter().any(|entrance| matches!(entrance.input.source, Source::Unix(_)));
        let rest = match entrances.iter().all(|entrance| matches!(entrance.input.source, Source::Stdin { .. })) {
            // A web server writes a line at a time, and would pay for a wake-up with each.
            true => IdleStrategy::Linger,
            false if has_local => IdleStrategy::Spin,
            false => IdleStrategy::Sleep,
        };
        let mut this = EpollLoop {
            link: child.link.clone(),
            input_names: entrances.iter().map(|entrance| entrance.input.name.clone()).collect(),
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            members: HashMap::new(),
            listeners: Vec::new(),
            next_token: 0,
            always_ready: Vec::new(),
            max_members,
            paused: Vec::new(),
            resume_at: None,
            complaints: Backoff::new(Duration::from_secs(10), Duration::from_secs(600)),
            idle_check_at: None,
            datagrams: datagrams.transpose()?,
            gate,
            buffer: vec![0; READ_BYTES],
            rest,
        };
        let mut kept_by_input: HashMap<String, Vec<Connection>> = HashMap::new();
        for connection in kept.0 {
            kept_by_input.entry(connection.entrance.input.name.clone()).or_default().push(connection);
        }
        for entrance in entrances {
            let kept = kept_by_input.remove(&entrance.input.name).unwrap_or_default();
            this.add_input(child, entrance, kept)?;
        }
        this.close_disallowed(feed)?;
        Ok(this)
    }

    fn add_input(&mut self, child: &mut ChildContext, entrance: Rc<Entrance>, mut kept: Vec<Connection>) -> Result<()> {
        let (source, descriptor) = (&entrance.input.source, Descriptor::Source(entrance.input.name.clone()));
        match source {
            Source::Tcp(TcpListen { limits, .. })
            | Source::Relp(TcpListen { limits, .. })
            | Source::UnixStream(_, limits) => {
                kept.retain(|old| keeps_connections(&old.entrance.input.source, source));
                let mut listener = Box::new(Listener::new(child, entrance.clone(), *limits)?);
                kept.iter().for_each(|connection| listener.note_opened(connection.origin));
                let token = self.add(Member::Listener(listener))?;
                self.listeners.push(token);
                for mut connection in kept {
                    connection.rejoin(entrance.clone(), &self.gate);
                    self.add(Member::Stream(Box::new(connection), Some(token)))?;
                    self.idle_check_at = Some(Instant::now());
                }
            }
            Source::Fifo { .. } | Source::Stdin { .. } => {
                let (pipe, protocol) = (child.take(descriptor)?, Protocol::new(child, &entrance.input)?);
                let mut connection = match kept.pop().filter(|old| old.entrance.input.source == *source) {
                    Some(kept) => kept,
                    None => Connection::new(pipe, &protocol, entrance.clone(), Origin::default(), &self.gate)?,
                };
                connection.rejoin(entrance.clone(), &self.gate);
                entrance.connections.set(1);
                self.add(Member::Stream(Box::new(connection), None))?;
            }
            _ => drop(self.add(Member::Datagram(child.take(descriptor)?, entrance.clone()))?),
        }
        Ok(())
    }

    fn add(&mut self, member: Member) -> Result<u64> {
        let token = self.next_token;
        self.next_token += 1;
        let readable = EpollEvent::new(EpollFlags::EPOLLIN, token);
        let added = match &member {
            Member::Datagram(socket, _) => self.epoll.add(socket, readable),
            Member::Listener(listener) => self.epoll.add(&listener.socket, readable),
            Member::Stream(connection, _) => self.epoll.add(&**connection, interest(connection, token)),
        };
        match added {
            Err(Errno::EPERM) => self.always_ready.push(token),
            other => other?,
        }
        self.members.insert(token, member);
        Ok(token)
    }

    /// Gives a turn to each member that is ready.
    fn serve_ready(&mut self, feed: &mut Feed) -> Result<usize> {
        self.gate.tick(feed);
        let mut events = [EpollEvent::empty(); EVENTS];
        let ready = match self.epoll.wait(&mut events, EpollTimeout::ZERO) {
            Err(Errno::EINTR) => 0,
            other => other?,
        };
        let mut messages = 0;
        for token in events[..ready].iter().map(EpollEvent::data).chain(self.always_ready.clone()) {
            messages += self.serve(token, feed)?;
            self.link.beat();
        }
        feed.flush();
        Ok(messages)
    }

    fn serve(&mut self, token: u64, feed: &mut Feed) -> Result<usize> {
        match (self.members.get_mut(&token), &mut self.datagrams) {
            (Some(Member::Datagram(socket, entrance)), Some(datagrams)) => {
                datagrams.receive(socket, entrance, &mut self.gate, feed)
            }
            (Some(Member::Listener(_)), _) => self.accept(token).map(|_| 0),
            (Some(Member::Stream(connection, _)), _) => {
                let waited_to_write = connection.waits_to_write();
                let turn = connection.take_turn(&mut self.buffer, &mut self.gate, feed);
                if turn.closed {
                    feed.flush();
                    self.close(token);
                } else if connection.waits_to_write() != waited_to_write {
                    self.epoll.modify(&**connection, &mut interest(connection, token))?;
                }
                Ok(turn.messages)
            }
            _ => Ok(0),
        }
    }

    /// Returns whether more connections may be waiting.
    fn accept(&mut self, token: u64) -> Result<bool> {
        for _ in 0..ACCEPTS_IN_A_ROW {
            let has_room = self.members.len() < self.max_members;
            let Some(Member::Listener(listener)) = self.members.get_mut(&token) else { return Ok(false) };
            match if has_room { listener.accept(&mut self.gate) } else { Err(Errno::EMFILE.into()) } {
                Ok(Some(connection)) => {
                    if listener.limits.idle_timeout.is_some() {
                        self.idle_check_at.get_or_insert_with(|| Instant::now() + IDLE_CHECK);
                    }
                    self.add(Member::Stream(Box::new(connection), Some(token)))?;
                }
                Ok(None) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if self.complaints.is_over() {
                        self.complaints.fail();
                        let input = &listener.entrance.input.name;
                        tracing::warn!("input {input}: new connections must wait: {error}; see `ulimit -n`");
                    }
                    self.epoll.modify(&listener.socket, &mut EpollEvent::new(EpollFlags::empty(), token))?;
                    self.paused.push(token);
                    self.resume_at = Some(Instant::now() + ACCEPT_PAUSE);
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn close(&mut self, token: u64) {
        let Some(Member::Stream(connection, listener)) = self.members.remove(&token) else { return };
        // The supervisor shares a pipe's description, so closing alone would leave it registered.
        let _ = self.epoll.delete(&*connection);
        self.always_ready.retain(|&other| other != token);
        match listener.and_then(|listener| self.members.get_mut(&listener)) {
            Some(Member::Listener(listener)) => listener.note_closed(connection.origin),
            _ => {
                connection.entrance.connections.set(0);
                self.link.report(&FromChild::InputEnded(connection.entrance.input.name.clone()));
            }
        }
    }

    fn for_each_protocol(&mut self, mut visit: impl FnMut(&mut Protocol)) {
        for token in &self.listeners {
            if let Some(Member::Listener(listener)) = self.members.get_mut(token) {
                visit(&mut listener.protocol);
            }
        }
    }

    fn run_timers(&mut self, feed: &mut Feed) -> Result<()> {
        self.for_each_protocol(Protocol::tick);
        if self.resume_at.take_if(|at| *at <= Instant::now()).is_some() {
            for token in std::mem::take(&mut self.paused) {
                if let Some(Member::Listener(listener)) = self.members.get(&token) {
                    self.epoll.modify(&listener.socket, &mut EpollEvent::new(EpollFlags::EPOLLIN, token))?;
                }
            }
        }
        if self.idle_check_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.close_idle(feed);
        }
        Ok(())
    }

    fn close_idle(&mut self, feed: &mut Feed) {
        let (now, mut idle) = (Instant::now(), Vec::new());
        for (&token, member) in &self.members {
            let Member::Stream(connection, Some(listener)) = member else { continue };
            let Some(Member::Listener(listener)) = self.members.get(listener) else { continue };
            let Some(timeout) = listener.limits.idle_timeout else { continue };
            self.idle_check_at = Some(now + IDLE_CHECK);
            // It is not idle if it was the reader that stood still.
            if now - connection.active_at >= timeout
                && !matches!(ringlog_sys::socket::unread_bytes(&**connection), Ok(1..))
            {
                idle.push(token);
            }
        }
        for token in idle {
            if let Some(Member::Stream(connection, _)) = self.members.get_mut(&token) {
                connection.finish(&mut self.gate, feed);
            }
            self.close(token);
        }
    }
}

impl ReadLoop for EpollLoop {
    fn read(&mut self, feed: &mut Feed) -> Result<usize> {
        self.run_timers(feed)?;
        self.serve_ready(feed)
    }

    fn register(&mut self, poll: &mut PollSet) {
        poll.readable(&self.epoll.0);
        self.gate.register(poll);
        self.for_each_protocol(|protocol| protocol.register(poll));
        let at_once = (!self.always_ready.is_empty()).then(Instant::now);
        [self.resume_at, self.idle_check_at, at_once].into_iter().flatten().for_each(|at| poll.until(at));
    }

    fn idle_strategy(&self) -> IdleStrategy {
        self.rest
    }

    fn handle(&mut self, order: &Received) {
        self.for_each_protocol(|protocol| protocol.handle(order));
    }

    fn finish(&mut self, feed: &mut Feed, drain: &Drain) -> Result<()> {
        self.read_what_closes(feed, drain)?;
        self.gate.summarise(feed);
        Ok(())
    }

    fn hand_over(&mut self) -> Connections {
        let streams = self.members.drain().filter_map(|(_, member)| match member {
            Member::Stream(connection, _) => Some(*connection),
            _ => None,
        });
        Connections(streams.collect())
    }
}

fn interest(connection: &Connection, token: u64) -> EpollEvent {
    EpollEvent::new(if connection.waits_to_write() { EpollFlags::EPOLLOUT } else { EpollFlags::EPOLLIN }, token)
}

/// The descriptor limit, less what the rest of this process may need.
fn room_for_members(child: &ChildContext) -> Result<usize> {
    let assignment = &child.assignment;
    let for_outputs = assignment.outputs.iter().map(|output| match &output.to {
        Destination::File(file) if file.path.fixed().is_none() => file.max_open as usize,
        _ => 1,
    });
    let for_queues = 7 * (assignment.takes.len() + assignment.gives.len());
    let others = SPARE_DESCRIPTORS + for_queues + 2 * assignment.process.inputs.len() + for_outputs.sum::<usize>();
    let limit = getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize;
    Ok(limit.saturating_sub(others).max(limit / 4))
}
