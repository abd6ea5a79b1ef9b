//! The loop for any mix of sockets and pipes. Each ready one gets one read in turn, so none can starve another.

mod accepting;
mod batches;
mod closing;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::resource::{Resource, getrlimit};
use ringlog_child::{Carried, ChildContext, Link, Loaded, Received};
use ringlog_ipc::{Descriptor, Drain, ToChild, keeps_connections};
use ringlog_net::Wire;
use ringlog_plan::{Destination, Source, TcpListen};
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::PollSet;
use ringlog_sys::socket::unread_bytes;
use ringlog_sys::stream_buffer::StreamKind;
use socket2::SockRef;

use crate::admission::Admission;
use crate::connection::{Connection, Kept};
use crate::datagrams::Datagrams;
use crate::downstream::Downstream;
use crate::input::{InputState, Origin};
use crate::listener::Listener;
use crate::maps::shrink_if_sparse;
use crate::opening::{HEADER_TIMEOUT, Stage};
use crate::read_loop::ReadLoop;
use crate::streams::StreamSet;

const READ_BYTES: usize = 128 << 10;
const EVENTS: usize = 64;
/// Descriptors that connections leave free, for the next assignment and for reopening files.
const SPARE_DESCRIPTORS: usize = 16;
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
    sets: Vec<StreamSet>,
    /// The one set that may have a batch to commit.
    current_set: Option<usize>,
    /// The sets that wait for the supervisor's answer.
    asking: Vec<usize>,
    /// The pipes that have ended, until their last lines are committed.
    ended_pipes: Vec<String>,
    must_end_sessions: bool,
    /// A connection may have been inherited that `allow` no longer covers.
    has_disallowed: bool,
    /// Plain files, which `epoll` refuses because they are always ready.
    always_ready: Vec<Token>,
    max_descriptors: usize,
    /// Set while something waits for a free descriptor, or for the supervisor.
    resume_at: Option<Instant>,
    warnings: Backoff,
    unkept_warnings: Backoff,
    idle_check_at: Option<Instant>,
    datagrams: Option<Datagrams>,
    admission: Admission,
    /// For the connections that are in no set.
    buffer: Vec<u8>,
}

/// `carried` has the connections of this process's previous assignment that the supervisor does not keep.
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
        sets: Vec::new(),
        current_set: None,
        asking: Vec::new(),
        ended_pipes: Vec::new(),
        must_end_sessions: false,
        has_disallowed: true,
        always_ready: Vec::new(),
        max_descriptors: max_descriptors(child)?,
        resume_at: None,
        warnings: Backoff::new(Duration::from_secs(10), Duration::from_secs(600)),
        unkept_warnings: Backoff::new(Duration::from_secs(10), Duration::from_secs(600)),
        idle_check_at: None,
        datagrams: datagrams.transpose()?,
        admission,
        buffer: vec![0; READ_BYTES],
    };
    let mut own: HashMap<String, Vec<Connection>> = HashMap::new();
    for connection in carried.and_then(|all| all.downcast::<Vec<Connection>>().ok()).into_iter().flat_map(|all| *all) {
        own.entry(connection.input.plan.name.clone()).or_default().push(connection);
    }
    let by_name: HashMap<_, _> = inputs.iter().map(|input| (&input.plan.name, input)).collect();
    let mut set_of_input = HashMap::new();
    for (descriptor, file) in child.descriptors.extract_if(|it, _| matches!(it, Descriptor::Streams { .. })) {
        let Descriptor::Streams { input, set, last } = descriptor else { continue };
        let state = Rc::clone(by_name.get(&input).context("a stream buffer came for no input")?);
        set_of_input.insert(state.index, this.sets.len());
        this.sets.push(StreamSet::attach(state, set, last, file.into()).with_context(|| format!("input {input}"))?);
    }
    for input in inputs {
        let set = set_of_input.get(&input.index).copied();
        this.add_input(child, input, set, own.remove(&input.plan.name).unwrap_or_default())?;
    }
    for set in 0..this.sets.len() {
        this.inherit(set)?;
        this.settle(set, child.after_crash, out)?;
    }
    this.close_disallowed(out)?;
    Ok(Box::new(this))
}

impl EpollLoop {
    fn add_input(
        &mut self,
        child: &mut ChildContext,
        input: &Rc<InputState>,
        set: Option<usize>,
        own: Vec<Connection>,
    ) -> Result<()> {
        let (source, descriptor) = (&input.plan.source, Descriptor::Source(input.plan.name.clone()));
        match source {
            Source::Tcp(TcpListen { limits, .. })
            | Source::Relp(TcpListen { limits, .. })
            | Source::UnixStream(_, limits) => {
                let mut listener = Listener::new(child, input.clone(), *limits)?;
                listener.set = set;
                self.watch(&listener.socket, accepting::once(input.index))?;
                for mut connection in own.into_iter().filter(|old| keeps_connections(&old.input.plan.source, source)) {
                    listener.count_opened(&connection);
                    connection.rejoin(input.clone(), &self.admission);
                    self.add_connection(connection)?;
                    self.idle_check_at = Some(Instant::now());
                }
                self.listeners.insert(input.index, listener);
            }
            Source::Fifo { .. } | Source::Stdin { .. } => {
                let (pipe, set) = (Wire::new(child.take(descriptor)?, None), set.context("no stream buffer came")?);
                let kept = Some(Kept { set, number: 0, kind: StreamKind::of(pipe.as_fd())? });
                let mut connection = Connection::new(pipe, input.clone(), Origin::default(), &self.admission);
                connection.kept = kept;
                self.sets[set].restore(&mut connection, &self.admission)?;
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
        let kept = self.connections.get(&token).and_then(|connection| connection.kept);
        kept.map_or(Ok(()), |kept| self.enter(kept.set, out))?;
        let Some(connection) = self.connections.get_mut(&token) else {
            let is_accepting = self.listeners.get(&token).is_some_and(|listener| listener.is_accepting);
            return if is_accepting { self.accept(token).map(|()| 0) } else { Ok(0) };
        };
        if let Some(kept) = kept {
            let (messages, has_ended) = self.sets[kept.set].read(connection, &mut self.admission, out);
            if has_ended {
                self.close(token);
            }
            return Ok(messages);
        }
        let waited_to_write = connection.waits_to_write();
        let (messages, end) = connection.read(&mut self.buffer, &mut self.admission, out);
        if let Some(end) = end {
            if let Some(error) = end.err().filter(|error| error.kind() == io::ErrorKind::InvalidData) {
                connection.input.warn(&format!("closed a connection from {}: {error}", connection.origin));
            }
            out.flush();
            self.close(token);
        } else if connection.waits_to_write() != waited_to_write {
            self.epoll.modify(&connection.wire, &mut interest(connection, token))?;
        }
        Ok(messages)
    }

    /// A kept stream's set must be the current one, whose commit completes this.
    fn close(&mut self, token: Token) {
        let Some(connection) = self.connections.remove(&token) else { return };
        shrink_if_sparse(&mut self.connections);
        // The supervisor shares its description, so closing alone would leave it registered.
        let _ = self.epoll.delete(&connection.wire);
        self.always_ready.retain(|&other| other != token);
        match self.listeners.get_mut(&connection.input.index) {
            Some(listener) => {
                listener.count_closed(&connection);
                if let Some(kept) = connection.kept {
                    // Its peer need not wait for the supervisor. On failure the connection is gone already.
                    let _ = SockRef::from(&connection.wire).shutdown(Shutdown::Write);
                    self.sets[kept.set].closed.push(kept.number);
                }
            }
            None => {
                connection.input.connections.set(0);
                self.ended_pipes.push(connection.input.plan.name.clone());
            }
        }
    }

    fn run_timers(&mut self, out: &mut Downstream) -> Result<()> {
        self.listeners.values_mut().for_each(Listener::tick);
        if std::mem::take(&mut self.must_end_sessions) {
            self.end_sessions(out, |_| true)?;
        }
        self.take_answers()?;
        self.close_disallowed(out)?;
        if self.resume_at.take_if(|at| *at <= Instant::now()).is_some() {
            for set in 0..self.sets.len() {
                if !self.sets[set].closed.is_empty() {
                    self.enter(set, out)?;
                }
            }
            self.resume()?;
        }
        if self.idle_check_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.close_idle(out)?;
        }
        Ok(())
    }

    fn close_idle(&mut self, out: &mut Downstream) -> Result<()> {
        let (now, mut idle) = (Instant::now(), Vec::new());
        for (&token, connection) in &mut self.connections {
            let header_since = if let Stage::Header(_, since) = connection.stage { Some(since) } else { None };
            let listener = self.listeners.get(&connection.input.index);
            let (timeout, interval) = match listener.and_then(|listener| listener.limits.idle_timeout) {
                _ if connection.is_parting => (closing::PARTING_SILENCE, closing::PARTING_SILENCE / 4),
                _ if header_since.is_some() => (HEADER_TIMEOUT, IDLE_CHECK),
                Some(timeout) => (timeout, IDLE_CHECK),
                None => continue,
            };
            self.idle_check_at = Some(self.idle_check_at.map_or(now + interval, |at| at.min(now + interval)));
            // It is not idle if it was the reader that stood still.
            let since = header_since.filter(|_| !connection.is_parting);
            if now - since.unwrap_or(connection.active_at) >= timeout
                && !matches!(unread_bytes(&connection.wire), Ok(1..))
            {
                since.inspect(|_| connection.time_header_out());
                idle.push(token);
            }
        }
        for token in idle {
            self.finish_message(token, out)?;
            self.close(token);
        }
        Ok(())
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
        self.commit(out).map(|()| messages)
    }

    fn register(&mut self, poll: &mut PollSet) {
        poll.readable(&self.epoll.0);
        self.admission.register(poll);
        self.listeners.values().flat_map(|listener| &listener.tls).for_each(|tls| tls.register(poll));
        let at_once = (!self.always_ready.is_empty()).then(Instant::now);
        [self.resume_at, self.idle_check_at, at_once].into_iter().flatten().for_each(|at| poll.until(at));
    }

    fn handle(&mut self, received: &Received) {
        self.must_end_sessions |= matches!(received.order, ToChild::EndSessions);
        if let ToChild::Reopen = received.order {
            self.listeners.values_mut().flat_map(|listener| &mut listener.tls).for_each(Loaded::read_again);
        }
    }

    fn finish(&mut self, out: &mut Downstream, drain: &Drain) -> Result<()> {
        self.read_what_closes(out, drain)?;
        self.admission.summarise(out);
        Ok(())
    }

    fn shrink(&mut self) {
        self.datagrams.iter_mut().for_each(Datagrams::shrink);
    }

    fn hand_over(&mut self) -> Carried {
        let all = self.connections.drain().map(|(_, connection)| *connection);
        Some(Box::new(Vec::from_iter(all.filter(|connection| connection.kept.is_none()))))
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
    let limit = getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize;
    let for_outputs = assignment.outputs.iter().map(|output| match &output.to {
        Destination::File(file) if file.path.fixed().is_none() => file.max_open as usize,
        _ => 1,
    });
    let for_queues = 7 * (assignment.takes.len() + assignment.gives.len());
    let others = SPARE_DESCRIPTORS
        + for_queues
        + 3 * assignment.process.inputs.len()
        + for_outputs.sum::<usize>().min(limit / 2);
    Ok(limit.saturating_sub(others).max(limit / 4))
}
