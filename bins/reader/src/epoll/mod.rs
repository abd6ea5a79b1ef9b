//! The loop for any mix of sockets and pipes. Each ready one gets one read in turn, so none can starve another.

mod closing;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::resource::{Resource, getrlimit};
use ringlog_child::{Carried, ChildContext, Link, Loaded, Received};
use ringlog_ipc::{Descriptor, Drain, FromChild, ToChild, keeps_connections};
use ringlog_net::Wire;
use ringlog_plan::{Destination, Source, TcpListen};
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::PollSet;
use ringlog_sys::socket::unread_bytes;

use crate::admission::Admission;
use crate::connection::Connection;
use crate::datagrams::Datagrams;
use crate::downstream::Downstream;
use crate::input::{InputState, Origin};
use crate::listener::Listener;
use crate::read_loop::ReadLoop;

const READ_BYTES: usize = 128 << 10;
const EVENTS: usize = 64;
const ACCEPTS_IN_A_ROW: usize = 64;
/// Descriptors that connections leave free, for the next assignment and for reopening files.
const SPARE_DESCRIPTORS: usize = 16;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const IDLE_CHECK: Duration = Duration::from_millis(500);

/// For a listener or a datagram socket, its input's index. Connections and pipes have higher numbers.
type Token = usize;

struct EpollLoop {
    link: Rc<Link>,
    epoll: Epoll,
    sockets: BTreeMap<Token, OwnedFd>,
    listeners: BTreeMap<Token, Listener>,
    connections: HashMap<Token, Box<Connection>>,
    last_token: Token,
    /// Plain files, which `epoll` refuses because they are always ready.
    always_ready: Vec<Token>,
    max_descriptors: usize,
    /// Set while listeners wait for a free descriptor.
    resume_at: Option<Instant>,
    warnings: Backoff,
    idle_check_at: Option<Instant>,
    datagrams: Option<Datagrams>,
    admission: Admission,
    buffer: Vec<u8>,
}

/// `carried` has the connections of this process's previous assignment.
pub fn start(
    child: &mut ChildContext,
    inputs: &[Rc<InputState>],
    out: &mut Downstream,
    carried: Carried,
) -> Result<Box<dyn ReadLoop>> {
    let mut admission = Admission::new(child, inputs, out.occupancy.clone())?;
    let datagrams = child.assignment.recv_buffer_size().map(|_| Datagrams::new(child, &mut admission, out));
    let mut this = EpollLoop {
        link: child.link.clone(),
        epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
        sockets: BTreeMap::new(),
        listeners: BTreeMap::new(),
        connections: HashMap::new(),
        last_token: inputs.len(),
        always_ready: Vec::new(),
        max_descriptors: max_descriptors(child)?,
        resume_at: None,
        warnings: Backoff::new(Duration::from_secs(10), Duration::from_secs(600)),
        idle_check_at: None,
        datagrams: datagrams.transpose()?,
        admission,
        buffer: vec![0; READ_BYTES],
    };
    let mut kept: HashMap<String, Vec<Connection>> = HashMap::new();
    for connection in carried.and_then(|all| all.downcast::<Vec<Connection>>().ok()).into_iter().flat_map(|all| *all) {
        kept.entry(connection.input.plan.name.clone()).or_default().push(connection);
    }
    for input in inputs {
        this.add_input(child, input, kept.remove(&input.plan.name).unwrap_or_default())?;
    }
    this.close_disallowed(out)?;
    Ok(Box::new(this))
}

impl EpollLoop {
    fn add_input(&mut self, child: &mut ChildContext, input: &Rc<InputState>, mut kept: Vec<Connection>) -> Result<()> {
        let (source, descriptor) = (&input.plan.source, Descriptor::Source(input.plan.name.clone()));
        match source {
            Source::Tcp(TcpListen { limits, .. })
            | Source::Relp(TcpListen { limits, .. })
            | Source::UnixStream(_, limits) => {
                let mut listener = Listener::new(child, input.clone(), *limits)?;
                self.watch(&listener.socket, readable(input.index))?;
                for mut connection in kept.into_iter().filter(|old| keeps_connections(&old.input.plan.source, source)) {
                    listener.count_opened(connection.origin);
                    connection.rejoin(input.clone(), &self.admission);
                    self.add_connection(connection)?;
                    self.idle_check_at = Some(Instant::now());
                }
                self.listeners.insert(input.index, listener);
            }
            Source::Fifo { .. } | Source::Stdin { .. } => {
                let pipe = Wire::new(child.take(descriptor)?, None);
                let new = || Connection::new(pipe, input.clone(), Origin::default(), &self.admission);
                let mut connection = kept.pop().filter(|old| old.input.plan.source == *source).unwrap_or_else(new);
                connection.rejoin(input.clone(), &self.admission);
                input.connections.set(1);
                self.add_connection(connection)?;
            }
            _ => {
                let socket = child.take(descriptor)?;
                self.watch(&socket, readable(input.index))?;
                self.sockets.insert(input.index, socket);
            }
        }
        Ok(())
    }

    fn add_connection(&mut self, connection: Connection) -> Result<()> {
        self.last_token += 1;
        self.watch(&connection.wire, interest(&connection, self.last_token))?;
        self.connections.insert(self.last_token, Box::new(connection));
        Ok(())
    }

    fn watch(&mut self, descriptor: impl AsFd, event: EpollEvent) -> Result<()> {
        match self.epoll.add(descriptor, event) {
            Err(Errno::EPERM) => self.always_ready.push(event.data() as Token),
            other => other?,
        }
        Ok(())
    }

    /// Reads or accepts once, and returns how many messages that gave.
    fn serve(&mut self, token: Token, out: &mut Downstream) -> Result<usize> {
        self.link.beat();
        if let (Some(socket), Some(datagrams)) = (self.sockets.get(&token), &mut self.datagrams) {
            return datagrams.receive(socket, &self.admission.inputs[token].clone(), &mut self.admission, out);
        }
        let Some(connection) = self.connections.get_mut(&token) else { return self.accept(token).map(|_| 0) };
        let waited_to_write = connection.waits_to_write();
        let (messages, end) = connection.read(&mut self.buffer, &mut self.admission, out);
        if let Some(end) = end {
            let breach = end.err().filter(|error| error.kind() == io::ErrorKind::InvalidData);
            if let (Some(error), Some(listener)) = (breach, self.listeners.get_mut(&connection.input.index)) {
                listener.log_protocol_error(connection.origin, &error);
            }
            out.flush();
            self.close(token);
        } else if connection.waits_to_write() != waited_to_write {
            self.epoll.modify(&connection.wire, &mut interest(connection, token))?;
        }
        Ok(messages)
    }

    /// Returns whether more connections may be waiting.
    fn accept(&mut self, token: Token) -> Result<bool> {
        for _ in 0..ACCEPTS_IN_A_ROW {
            let has_room = self.sockets.len() + self.listeners.len() + self.connections.len() < self.max_descriptors;
            let Some(listener) = self.listeners.get_mut(&token) else { return Ok(false) };
            match if has_room { listener.accept(&mut self.admission) } else { Err(Errno::EMFILE.into()) } {
                Ok(Some(connection)) => {
                    if listener.limits.idle_timeout.is_some() {
                        self.idle_check_at.get_or_insert_with(|| Instant::now() + IDLE_CHECK);
                    }
                    self.add_connection(connection)?;
                }
                Ok(None) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if self.warnings.is_over() {
                        self.warnings.fail();
                        let input = &listener.input.plan.name;
                        tracing::warn!("input {input}: new connections must wait: {error}; see `ulimit -n`");
                    }
                    self.epoll.modify(&listener.socket, &mut EpollEvent::new(EpollFlags::empty(), token as u64))?;
                    self.resume_at = Some(Instant::now() + ACCEPT_PAUSE);
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn close(&mut self, token: Token) {
        let Some(connection) = self.connections.remove(&token) else { return };
        // The supervisor shares a pipe's description, so closing alone would leave it registered.
        let _ = self.epoll.delete(&connection.wire);
        self.always_ready.retain(|&other| other != token);
        match self.listeners.get_mut(&connection.input.index) {
            Some(listener) => listener.count_closed(connection.origin),
            None => {
                connection.input.connections.set(0);
                self.link.report(&FromChild::InputEnded(connection.input.plan.name.clone()));
            }
        }
    }

    fn run_timers(&mut self, out: &mut Downstream) -> Result<()> {
        self.listeners.values_mut().for_each(Listener::tick);
        if self.resume_at.take_if(|at| *at <= Instant::now()).is_some() {
            for (&token, listener) in &self.listeners {
                self.epoll.modify(&listener.socket, &mut readable(token))?;
            }
        }
        if self.idle_check_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.close_idle(out);
        }
        Ok(())
    }

    fn close_idle(&mut self, out: &mut Downstream) {
        let (now, mut idle) = (Instant::now(), Vec::new());
        for (&token, connection) in &mut self.connections {
            let listener = self.listeners.get(&connection.input.index);
            let Some(timeout) = listener.and_then(|listener| listener.limits.idle_timeout) else { continue };
            self.idle_check_at = Some(now + IDLE_CHECK);
            // It is not idle if it was the reader that stood still.
            if now - connection.active_at >= timeout && !matches!(unread_bytes(&connection.wire), Ok(1..)) {
                connection.finish(&mut self.admission, out);
                idle.push(token);
            }
        }
        idle.into_iter().for_each(|token| self.close(token));
    }
}

impl ReadLoop for EpollLoop {
    fn read(&mut self, out: &mut Downstream) -> Result<usize> {
        self.run_timers(out)?;
        self.admission.tick(out);
        let mut events = [EpollEvent::empty(); EVENTS];
        let ready = match self.epoll.wait(&mut events, EpollTimeout::ZERO) {
            Err(Errno::EINTR) => 0,
            other => other?,
        };
        let tokens = events[..ready].iter().map(|event| event.data() as Token).chain(self.always_ready.clone());
        let messages = tokens.map(|token| self.serve(token, out)).sum::<Result<_>>()?;
        out.flush();
        Ok(messages)
    }

    fn register(&mut self, poll: &mut PollSet) {
        poll.readable(&self.epoll.0);
        self.admission.register(poll);
        self.listeners.values().flat_map(|listener| &listener.tls).for_each(|tls| tls.register(poll));
        let at_once = (!self.always_ready.is_empty()).then(Instant::now);
        [self.resume_at, self.idle_check_at, at_once].into_iter().flatten().for_each(|at| poll.until(at));
    }

    fn handle(&mut self, received: &Received) {
        if let ToChild::Reopen = received.order {
            self.listeners.values_mut().flat_map(|listener| &mut listener.tls).for_each(Loaded::read_again);
        }
    }

    fn finish(&mut self, out: &mut Downstream, drain: &Drain) -> Result<()> {
        self.read_what_closes(out, drain)?;
        self.admission.summarise(out);
        Ok(())
    }

    fn hand_over(&mut self) -> Carried {
        Some(Box::new(Vec::from_iter(self.connections.drain().map(|(_, connection)| *connection))))
    }
}

fn readable(token: Token) -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN, token as u64)
}

fn interest(connection: &Connection, token: Token) -> EpollEvent {
    if connection.waits_to_write() { EpollEvent::new(EpollFlags::EPOLLOUT, token as u64) } else { readable(token) }
}

/// The descriptor limit, less what the rest of this process may need.
fn max_descriptors(child: &ChildContext) -> Result<usize> {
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
