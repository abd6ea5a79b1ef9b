//! Messages made ahead of time, so that sending them costs little but system calls.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::net::loopback;
use crate::harness::{Numbered, Sender, Sent, TIMEOUT};

const SENDING_THREADS: usize = 4;

/// The LF-ended lines of several TCP connections.
pub struct Streams {
    bytes: Vec<Vec<u8>>,
    /// For each header, what each connection sends with it.
    pub sent: Vec<Vec<Sent>>,
}

impl Streams {
    pub fn plain(connections: usize, count: u64) -> Self {
        Self::mixed(connections, count, &[Numbered::USUAL_HEADER])
    }

    /// For lines that are not numbered messages.
    pub fn of(bytes: Vec<Vec<u8>>) -> Self {
        Streams { bytes, sent: Vec::new() }
    }

    /// Each connection takes the headers in turn.
    pub fn mixed(connections: usize, count: u64, headers: &[impl AsRef<str>]) -> Self {
        let mut streams = Streams { bytes: Vec::new(), sent: vec![Vec::new(); headers.len()] };
        for _ in 0..connections {
            let mut series: Vec<Numbered> =
                headers.iter().map(|header| Numbered::with_header(header.as_ref())).collect();
            let mut bytes = Vec::new();
            for turn in 0..count.div_ceil(connections as u64) as usize {
                series[turn % headers.len()].append_line(&mut bytes);
            }
            streams.bytes.push(bytes);
            streams.sent.iter_mut().zip(&series).for_each(|(sent, series)| sent.push(series.sent()));
        }
        streams
    }

    /// Connects now, and returns the sending, which is what gets timed.
    pub fn connect(&self, port: u16) -> impl FnOnce() {
        let connect = |bytes| {
            let stream = TcpStream::connect(loopback(port)).unwrap();
            stream.set_write_timeout(Some(TIMEOUT)).unwrap();
            (stream, Vec::as_slice(bytes))
        };
        let mut connections: Vec<(TcpStream, &[u8])> = self.bytes.iter().map(connect).collect();
        let write_size = ((1 << 20) / connections.len()).clamp(4096, 65536);
        move || {
            let share = connections.len().div_ceil(SENDING_THREADS);
            thread::scope(|scope| {
                for connections in connections.chunks_mut(share) {
                    scope.spawn(move || write_in_turns(connections, write_size));
                }
            });
        }
    }
}

fn write_in_turns(connections: &mut [(TcpStream, &[u8])], write_size: usize) {
    while connections.iter().any(|(_, rest)| !rest.is_empty()) {
        for (stream, rest) in connections.iter_mut() {
            let piece = rest.split_off(..write_size.min(rest.len())).unwrap();
            stream.write_all(piece).expect("the contender should keep reading");
        }
    }
}

/// One sender's messages, one to a datagram.
pub struct Datagrams {
    messages: Vec<Vec<u8>>,
    pub sent: Sent,
}

impl Datagrams {
    pub fn new(count: u64) -> Self {
        let mut series = Numbered::default();
        Datagrams { messages: (0..count).map(|_| series.message()).collect(), sent: series.sent() }
    }

    pub fn send_flat_out(&self, mut sender: Sender) {
        self.messages.iter().for_each(|message| sender.send_raw(message));
    }

    /// In a burst each millisecond. Returns when each burst began.
    pub fn send_at(&self, per_second: usize, mut sender: Sender) -> Vec<Instant> {
        let start = Instant::now();
        let send_burst = |(millisecond, burst): (u64, &[Vec<u8>])| {
            thread::sleep(Duration::from_millis(millisecond).saturating_sub(start.elapsed()));
            let began = Instant::now();
            burst.iter().for_each(|message| sender.send_raw(message));
            began
        };
        (0..).zip(self.messages.chunks(per_second / 1000)).map(send_burst).collect()
    }
}
