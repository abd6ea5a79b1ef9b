//! Senders of numbered traffic, and a load that sends in the background.

use std::io::Write;
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use socket2::Socket;

use super::net::{loopback, udp_unread_bytes};
use super::{Numbered, Sent, TIMEOUT, retry_interrupted, wait_until};

const LINES_PER_WRITE: u64 = 256;
/// Two such bursts fit in the receive buffer that an unprivileged daemon gets.
const DATAGRAMS_PER_BURST: u64 = 64;
const BURST_BYTES: u64 = 80 * 1024;

enum Link {
    Stream(Box<dyn Write + Send>),
    Datagrams { socket: Socket, paced_by_port: Option<u16> },
}

/// A send that blocks for longer than [`TIMEOUT`] fails the test.
pub struct Sender {
    link: Link,
    messages: Numbered,
    longest_send: Duration,
}

impl Sender {
    #[track_caller]
    pub fn tcp(port: u16) -> Self {
        Self::tcp_to(loopback(port))
    }

    #[track_caller]
    pub fn tcp_to(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        Self::stream(stream)
    }

    /// Waits whenever the receiving socket is filling up, so that a busy machine loses no datagram.
    pub fn udp(port: u16) -> Self {
        Self::udp_to(loopback(port))
    }

    pub fn udp_to(address: SocketAddr) -> Self {
        Self::datagrams(connect_udp(address), Some(address.port()))
    }

    /// Never waits, so the kernel may drop.
    pub fn udp_unpaced(port: u16) -> Self {
        Self::datagrams(connect_udp(loopback(port)), None)
    }

    /// A blocking datagram socket, as `syslog(3)` uses.
    #[track_caller]
    pub fn unix(path: impl AsRef<Path>) -> Self {
        let socket = UnixDatagram::unbound().unwrap();
        socket.connect(path).unwrap();
        socket.set_write_timeout(Some(TIMEOUT)).unwrap();
        Self::datagrams(socket.into(), None)
    }

    #[track_caller]
    pub fn unix_stream(path: impl AsRef<Path>) -> Self {
        let stream = UnixStream::connect(path).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        Self::stream(stream)
    }

    /// LF-ended lines into anything: a file, a FIFO, a pipe, a TLS session.
    pub fn stream(writer: impl Write + Send + 'static) -> Self {
        Self::over(Link::Stream(Box::new(writer)))
    }

    fn datagrams(socket: Socket, paced_by_port: Option<u16>) -> Self {
        Self::over(Link::Datagrams { socket, paced_by_port })
    }

    fn over(link: Link) -> Self {
        Sender { link, messages: Numbered::default(), longest_send: Duration::ZERO }
    }

    /// Starts a new series with this header, such as `<38>Mar  4 09:15:02 host sshd[1]: `.
    pub fn with_header(self, header: &str) -> Self {
        Sender { messages: Numbered::with_header(header), ..self }
    }

    /// Carries on an earlier sender's numbering, as after a reconnection.
    pub fn continuing(self, earlier: Sender) -> Self {
        Sender { messages: earlier.messages, ..self }
    }

    /// Sends the next `count` numbered messages.
    #[track_caller]
    pub fn send(&mut self, count: u64) -> Sent {
        let end = self.sent().count + count;
        while self.sent().count < end {
            let bytes = match self.link {
                Link::Stream(_) => self.messages.lines(LINES_PER_WRITE.min(end - self.sent().count)),
                Link::Datagrams { paced_by_port, .. } => {
                    if let Some(port) = paced_by_port.filter(|_| self.sent().count.is_multiple_of(DATAGRAMS_PER_BURST))
                    {
                        wait_until("room in the UDP socket", || udp_unread_bytes(port) < BURST_BYTES);
                    }
                    self.messages.message()
                }
            };
            self.send_raw(bytes);
        }
        self.sent()
    }

    /// Sends exactly these bytes, as one write or one datagram.
    #[track_caller]
    pub fn send_raw(&mut self, bytes: impl AsRef<[u8]>) {
        let started = Instant::now();
        let outcome = match &mut self.link {
            Link::Stream(writer) => {
                writer.write_all(bytes.as_ref()).and_then(|()| retry_interrupted(|| writer.flush()))
            }
            Link::Datagrams { socket, .. } => retry_interrupted(|| socket.send(bytes.as_ref())).map(drop),
        };
        outcome.expect("a send should neither fail nor hang");
        self.longest_send = self.longest_send.max(started.elapsed());
    }

    pub fn sent(&self) -> Sent {
        self.messages.sent()
    }

    pub fn longest_send(&self) -> Duration {
        self.longest_send
    }
}

fn connect_udp(address: SocketAddr) -> Socket {
    let socket = UdpSocket::bind((address.ip(), 0)).unwrap();
    socket.connect(address).unwrap();
    socket.into()
}

/// A sender that keeps sending on a thread of its own, until it is finished or dropped.
pub struct Load {
    /// Dropping it ends the load.
    pauses: mpsc::Sender<(Duration, u64)>,
    thread: JoinHandle<Sender>,
}

impl Load {
    const TICKS_PER_SECOND: u32 = 500;

    /// Sends at up to `per_second`, and never fewer than one message a tick.
    pub fn start(mut sender: Sender, per_second: u64) -> Self {
        let (pauses, asked) = mpsc::channel();
        let thread = thread::spawn(move || {
            loop {
                sender.send(per_second.div_ceil(Self::TICKS_PER_SECOND.into()));
                match asked.recv_timeout(Duration::from_secs(1) / Self::TICKS_PER_SECOND) {
                    Ok((pause, burst)) => {
                        thread::sleep(pause);
                        sender.send(burst);
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return sender,
                }
            }
        });
        Load { pauses, thread }
    }

    /// Has it fall silent, send `burst` messages at once, and then go on as before.
    pub fn pause(&self, length: Duration, burst: u64) {
        self.pauses.send((length, burst)).expect("a running load");
    }

    #[track_caller]
    pub fn finish(self) -> Sender {
        drop(self.pauses);
        self.thread.join().expect("the load should have been sent")
    }
}
