//! How a session with one address or path comes about. Nothing here waits: names are resolved by housekeeping,
//! and paths are opened by the supervisor.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::EINPROGRESS;
use nix::libc::{O_NONBLOCK, S_IFIFO, S_IFMT};
use nix::sys::stat::fstat;
use ringlog_child::Loaded;
use ringlog_ipc::names::NameRequest;
use ringlog_ipc::{Request, Ticket};
use ringlog_net::{Wire, tls};
use ringlog_plan::{Address, TlsClient, UdpOptions};
use ringlog_sys::poll::{PollSet, wait_writable};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::datagrams::{Datagrams, set_multicast};
use super::recheck::{Endpoint, Recheck};
use super::relp::RelpClient;
use super::session::{Medium, Session};
use super::stdout::Stdout;
use super::stream::Stream;
use crate::destination::status::Status;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(60);
/// What the kernel holds unsent cannot be called back at a stop, so it gets little.
const MAX_UNSENT_IN_KERNEL: u32 = 128 << 10;

/// What all of an output's sessions have in common.
pub struct Transport {
    pub status: Rc<Status>,
    pub medium: Medium,
    /// For RELP.
    pub window: Option<usize>,
    pub udp: UdpOptions,
    pub tls: Option<RefCell<Loaded<ClientConfig>>>,
    /// What the server's certificate must carry, in place of the address's host.
    pub server_name: Option<String>,
}

impl Transport {
    pub fn new(status: &Rc<Status>, medium: Medium, tls: Option<&TlsClient>) -> Self {
        let load = |settings: TlsClient| {
            let (owner, paths) = (format!("output {}", status.output), tls::client_files(&settings));
            let build = Box::new(move |read: tls::ReadFile| tls::client_config(&settings, read));
            RefCell::new(Loaded::new(&status.link, owner, "TLS files", paths, build))
        };
        let (status, server_name) = (status.clone(), tls.and_then(|settings| settings.name.clone()));
        Transport { status, medium, window: None, udp: UdpOptions::default(), tls: tls.cloned().map(load), server_name }
    }

    /// Why no session can begin, which has been logged already.
    pub fn tls_fault(&self) -> Option<String> {
        self.tls.as_ref()?.borrow().config().err().map(str::to_owned)
    }

    pub fn read_tls_again(&self) {
        self.tls.iter().for_each(|tls| tls.borrow_mut().read_again());
    }

    /// Takes the TLS files that have arrived. Returns whether other files have come into force since the last call.
    pub fn take_renewed_tls(&self) -> bool {
        self.tls.as_ref().map(RefCell::borrow_mut).is_some_and(|mut tls| {
            tls.tick();
            tls.take_renewed()
        })
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.tls.iter().for_each(|tls| tls.borrow().register(poll));
    }

    /// Begins to connect.
    pub fn connect(&self, address: SocketAddr) -> io::Result<Socket> {
        let is_tcp = self.medium == Medium::Tcp;
        let kind = if is_tcp { Type::STREAM } else { Type::DGRAM };
        let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
        if is_tcp {
            socket.set_tcp_nodelay(true)?;
            socket.set_tcp_notsent_lowat(MAX_UNSENT_IN_KERNEL)?;
            socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 6))?;
        } else if address.ip().is_multicast() {
            set_multicast(&socket, address, &self.udp)?;
        }
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(EINPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }
}

/// What a relay sends to, as the plan names it.
#[derive(Clone)]
pub enum Peer {
    Address(Address),
    Path(PathBuf),
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Peer::Address(address) => address.fmt(f),
            Peer::Path(path) => path.display().fmt(f),
        }
    }
}

enum Step {
    Idle,
    Opening(Ticket),
    Resolving(Ticket),
    Connecting(Socket, SocketAddr, Instant),
}

pub struct Dialer {
    transport: Rc<Transport>,
    pub peer: Peer,
    pub recheck: Recheck,
    step: Step,
    /// The host's addresses that this round has yet to try.
    untried: VecDeque<SocketAddr>,
}

impl Dialer {
    pub fn new(transport: Rc<Transport>, peer: Peer) -> Self {
        Dialer { transport, peer, recheck: Recheck::new(), step: Step::Idle, untried: VecDeque::new() }
    }

    pub fn dial(&mut self) -> io::Result<Option<Box<dyn Session>>> {
        self.open()?.map(|descriptor| self.begin(descriptor)).transpose()
    }

    /// Starts an attempt, or takes it as far as it can go now.
    pub fn open(&mut self) -> io::Result<Option<OwnedFd>> {
        let Status { link, output, .. } = &*self.transport.status;
        match (std::mem::replace(&mut self.step, Step::Idle), &self.peer) {
            (Step::Opening(ticket), _) => match link.answer(ticket).transpose()? {
                Some((identity, mut sent)) => {
                    self.recheck.begin(Endpoint::File(identity));
                    return Ok(Some(sent.pop().ok_or(nix::Error::EMFILE)?));
                }
                None => self.step = Step::Opening(ticket),
            },
            (_, Peer::Path(_)) => self.step = Step::Opening(link.ask(Request::OpenDevice { output: output.clone() })),
            (Step::Idle, _) if self.has_untried() => self.connect()?,
            (Step::Idle, Peer::Address(Address { host, port })) => match host.parse() {
                Ok(ip) => self.try_each(vec![SocketAddr::new(ip, 0)], *port)?,
                // An IP address with an interface needs a look-up, as a name does.
                Err(_) => self.step = Step::Resolving(link.ask(resolve(host))),
            },
            (Step::Resolving(ticket), Peer::Address(address)) => match link.answer(ticket) {
                Some(answer) => self.try_each(answer.map_err(unresolved)?.0, address.port)?,
                None => self.step = Step::Resolving(ticket),
            },
            (Step::Connecting(socket, remote, _), _) if wait_writable(&socket, Duration::ZERO)? => {
                socket.take_error()?.map_or(Ok(()), Err)?;
                // With no listener on a local port, TCP can pick that very port and connect to itself.
                let local = socket.local_addr()?;
                if local == socket.peer_addr()? {
                    return Err(nix::Error::ECONNREFUSED.into());
                }
                let local = local.as_socket().ok_or(nix::Error::EAFNOSUPPORT)?;
                self.recheck.begin(Endpoint::Socket { remote, local });
                return Ok(Some(socket.into()));
            }
            (Step::Connecting(.., deadline), _) if deadline <= Instant::now() => {
                return Err(nix::Error::ETIMEDOUT.into());
            }
            (connecting, _) => self.step = connecting,
        }
        Ok(None)
    }

    /// Whether the last session leads elsewhere than a new one would.
    pub fn has_moved(&mut self, stall: Option<Duration>) -> bool {
        self.recheck.has_moved(&self.transport, &self.peer, stall)
    }

    pub fn has_untried(&self) -> bool {
        !self.untried.is_empty()
    }

    /// Ends the round, so that the next attempt asks for the name again.
    pub fn forget_addresses(&mut self) {
        self.untried.clear();
        if matches!(self.step, Step::Connecting(..)) {
            self.step = Step::Idle;
        }
    }

    pub fn register(&self, poll: &mut PollSet) {
        match &self.step {
            Step::Idle => poll.until(Instant::now()),
            Step::Opening(_) | Step::Resolving(_) => {}
            Step::Connecting(socket, _, deadline) => {
                poll.writable(socket);
                poll.until(*deadline);
            }
        }
    }

    fn try_each(&mut self, addresses: Vec<SocketAddr>, port: u16) -> io::Result<()> {
        self.untried = addresses.into();
        self.untried.iter_mut().for_each(|address| address.set_port(port));
        self.connect()
    }

    fn connect(&mut self) -> io::Result<()> {
        let address = self.untried.pop_front().ok_or_else(|| unresolved("it has no address"))?;
        self.step = Step::Connecting(self.transport.connect(address)?, address, Instant::now() + CONNECT_TIMEOUT);
        Ok(())
    }

    fn begin(&self, descriptor: OwnedFd) -> io::Result<Box<dyn Session>> {
        Ok(match (self.transport.medium, self.transport.window) {
            (medium @ (Medium::Udp | Medium::UnixDatagram), _) => {
                Box::new(Datagrams::new(descriptor.into(), medium, &self.transport.udp))
            }
            (Medium::Stdout, _) => Box::new(Stdout::new(descriptor.into())?),
            (Medium::Fifo, _) if !is_own_fifo(&descriptor)? => Box::new(Stdout::new(descriptor.into())?),
            (_, Some(window)) => Box::new(RelpClient::new(Wire::new(descriptor, self.begin_tls()?), window)?),
            (medium, None) => Box::new(Stream::new(Wire::new(descriptor, self.begin_tls()?), medium)),
        })
    }

    pub fn begin_tls(&self) -> io::Result<Option<rustls::Connection>> {
        let (Some(tls), Peer::Address(address)) = (&self.transport.tls, &self.peer) else { return Ok(None) };
        let config = tls.borrow().config().map_err(io::Error::other)?;
        let host = address.host.split_once('%').map_or(&*address.host, |(ip, _interface)| ip);
        let name = self.transport.server_name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| io::Error::other(format!("no certificate can carry the name {name:?}; see `name`")))?;
        Ok(Some(ClientConnection::new(config, name).map_err(io::Error::other)?.into()))
    }
}

/// Otherwise its path, such as `/dev/stdout`, has led to a descriptor that the daemon was started with.
fn is_own_fifo(descriptor: &OwnedFd) -> io::Result<bool> {
    let never_blocks = fcntl(descriptor, FcntlArg::F_GETFL)? & O_NONBLOCK != 0;
    Ok(never_blocks && fstat(descriptor)?.st_mode & S_IFMT == S_IFIFO)
}

pub fn resolve(host: &str) -> Request {
    Request::Name(NameRequest::Resolve { host: host.to_owned() })
}

fn unresolved(why: impl fmt::Display) -> io::Error {
    io::Error::other(format!("the name does not resolve: {why}"))
}
