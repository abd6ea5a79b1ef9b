//! The far end of a relay: it keeps all that it is sent, and can stop reading.

use std::io::{PipeReader, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use nix::poll::{PollFd, PollFlags};
use socket2::{SockAddr, Socket, Type};

use super::net::loopback;
use super::wait::poll;
use super::{DeliveryCounts, Sent, SequenceChecker, retry_interrupted, wait_for};

const POLL_MILLISECONDS: u8 = 10;

#[derive(Default)]
struct Shared {
    received: Mutex<Vec<Vec<u8>>>,
    stalled: AtomicBool,
    closing: AtomicBool,
}

/// Dropping it closes its socket and every connection.
pub struct Collector {
    shared: Arc<Shared>,
    kind: Type,
    thread: Option<JoinHandle<()>>,
    /// A child that another test is forking holds copies of the sockets until its exec. It holds this pipe's other
    /// end too, so the end of the pipe says that they are really closed.
    closed: PipeReader,
}

impl Collector {
    pub fn tcp(port: u16) -> Self {
        Self::bind(&loopback(port).into(), Type::STREAM)
    }

    pub fn udp(port: u16) -> Self {
        Self::bind(&loopback(port).into(), Type::DGRAM)
    }

    pub fn unix(path: &Path) -> Self {
        Self::bind(&SockAddr::unix(path).unwrap(), Type::DGRAM)
    }

    pub fn unix_stream(path: &Path) -> Self {
        Self::bind(&SockAddr::unix(path).unwrap(), Type::STREAM)
    }

    /// A Unix socket replaces what is at its path, and is open to everyone.
    pub fn bind(address: &SockAddr, kind: Type) -> Self {
        let (closed, open) = std::io::pipe().unwrap();
        let socket = Socket::new(address.domain(), kind, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        if let Some(path) = address.as_pathname() {
            std::fs::remove_file(path).ok();
        }
        // A predecessor's socket lives on for a moment in any child that another test is forking.
        wait_for("the collector's address to be free", || socket.bind(address).ok());
        if let Some(path) = address.as_pathname() {
            std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o666)).unwrap();
        }
        let serve = if kind == Type::STREAM {
            socket.listen(128).unwrap();
            serve_streams
        } else {
            socket.set_recv_buffer_size(8 << 20).unwrap();
            serve_datagrams
        };
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        let thread = thread::spawn(move || {
            serve(&socket, &theirs);
            drop((socket, open));
        });
        Collector { shared, kind, thread: Some(thread), closed }
    }

    /// Stops reading, though it still accepts connections.
    pub fn stall(&self) {
        self.shared.stalled.store(true, Ordering::Relaxed);
    }

    pub fn resume(&self) {
        self.shared.stalled.store(false, Ordering::Relaxed);
    }

    /// The bytes of each connection, or each datagram, oldest first.
    pub fn received(&self) -> Vec<Vec<u8>> {
        self.shared.received.lock().unwrap().clone()
    }

    pub fn bytes_received(&self) -> u64 {
        self.shared.received.lock().unwrap().iter().map(|bytes| bytes.len() as u64).sum()
    }

    /// Every finished line, or every datagram.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        self.for_each_line(|line| lines.push(String::from_utf8_lossy(line).into_owned()));
        lines
    }

    fn for_each_line(&self, mut visit: impl FnMut(&[u8])) {
        for bytes in self.shared.received.lock().unwrap().iter() {
            if self.kind == Type::DGRAM {
                visit(bytes.strip_suffix(b"\n").unwrap_or(bytes));
                continue;
            }
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', bytes) {
                visit(&bytes[start..end]);
                start = end + 1;
            }
        }
    }

    #[track_caller]
    pub fn wait_for_lines(&self, count: usize) -> Vec<String> {
        wait_for(&format!("{count} lines at the collector"), || Some(self.lines()).filter(|lines| lines.len() >= count))
    }

    /// Adds what it has to a checker, which may span several collectors.
    pub fn add_to(&self, checker: &mut SequenceChecker) {
        self.for_each_line(|line| checker.add_line(line));
    }

    pub fn counts(&self, sent: &[Sent]) -> DeliveryCounts {
        let mut checker = SequenceChecker::default();
        self.add_to(&mut checker);
        checker.counts(sent)
    }

    /// Waits until it lacks nothing that was sent.
    #[track_caller]
    pub fn wait_for_all(&self, sent: &[Sent]) -> DeliveryCounts {
        let expected: u64 = sent.iter().map(|sent| sent.count).sum();
        let has_enough_lines = || {
            let mut lines = 0;
            self.for_each_line(|_| lines += 1);
            lines >= expected
        };
        match poll(|| has_enough_lines().then(|| self.counts(sent)).filter(|counts| counts.lost == 0)) {
            Some(counts) => counts,
            None => panic!("gave up waiting for every message at the collector: {:?}", self.counts(sent)),
        }
    }

    #[track_caller]
    pub fn expect_exactly(&self, sent: &[Sent]) {
        self.wait_for_all(sent).assert_exact();
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.shared.closing.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
        self.closed.read_to_end(&mut Vec::new()).ok();
    }
}

/// Whether each socket can be read, after a short wait for any of them.
fn readable<'a>(sockets: impl Iterator<Item = &'a Socket>) -> Vec<bool> {
    let mut polled: Vec<PollFd> = sockets.map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN)).collect();
    retry_interrupted(|| nix::poll::poll(&mut polled, POLL_MILLISECONDS)).unwrap();
    polled.iter().map(|socket| socket.any() == Some(true)).collect()
}

fn serve_datagrams(mut socket: &Socket, shared: &Shared) {
    let mut buffer = vec![0; 1 << 18];
    while !shared.closing.load(Ordering::Relaxed) {
        let reading = !shared.stalled.load(Ordering::Relaxed);
        if readable(reading.then_some(socket).into_iter()) == [true] {
            let length = retry_interrupted(|| socket.read(&mut buffer)).unwrap();
            shared.received.lock().unwrap().push(buffer[..length].to_vec());
        }
    }
}

fn serve_streams(listener: &Socket, shared: &Shared) {
    let mut buffer = vec![0; 1 << 18];
    let mut connections: Vec<(usize, Socket)> = Vec::new();
    while !shared.closing.load(Ordering::Relaxed) {
        let reading = !shared.stalled.load(Ordering::Relaxed);
        let watched = connections.iter().filter(|_| reading).map(|(_, socket)| socket);
        let mut ready = readable([listener].into_iter().chain(watched)).into_iter();
        let has_caller = ready.next() == Some(true);
        let mut received = shared.received.lock().unwrap();
        connections.retain_mut(|(index, socket)| {
            if ready.next() != Some(true) {
                return true;
            }
            let length = retry_interrupted(|| socket.read(&mut buffer)).unwrap_or(0);
            received[*index].extend_from_slice(&buffer[..length]);
            length > 0
        });
        if has_caller {
            connections.push((received.len(), retry_interrupted(|| listener.accept()).unwrap().0));
            received.push(Vec::new());
        }
    }
}
