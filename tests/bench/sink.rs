//! A server that answers `_bulk` requests and stores nothing.
//!
//! It shares the cores with the contender, so it reads only the number of each document, and the whole of a few.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use memchr::{memchr_iter, memmem};

use crate::harness::net::loopback;
use crate::harness::{DeliveryCounts, Sent, SequenceChecker, wait_for};
use crate::meter;

/// Of the first request on each connection, this much is checked for whole texts in valid JSON.
const CHECKED_BYTES: usize = 64 << 10;

pub struct Sink {
    listener: TcpListener,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Default)]
struct Tally {
    /// The sender and number of each message.
    numbers: Vec<(u32, u32)>,
    samples: SequenceChecker,
    bytes: usize,
    /// Of the first and the last request.
    times: Option<(Instant, Instant)>,
}

pub struct Received {
    pub counts: DeliveryCounts,
    /// With its action line.
    pub bytes_per_document: f64,
    pub first: Instant,
    pub last: Instant,
}

impl Sink {
    pub fn start(port: u16) -> Self {
        let (listener, tally) = (TcpListener::bind(loopback(port)).unwrap(), Arc::<Mutex<Tally>>::default());
        let (accepting, shared) = (listener.try_clone().unwrap(), tally.clone());
        thread::spawn(move || {
            while let Ok((stream, _)) = accepting.accept() {
                let tally = shared.clone();
                thread::spawn(move || serve(&stream, &tally));
            }
        });
        Sink { listener, tally }
    }

    /// Waits until as many have come as were sent, or nothing more comes.
    pub fn wait_for_all(&self, sent: &[Sent]) -> Received {
        let (total, so_far) =
            (sent.iter().map(|it| it.count).sum(), || self.tally.lock().unwrap().numbers.len() as u64);
        wait_for("the sink's first document", || self.tally.lock().unwrap().times);
        meter::settle(so_far, || so_far() >= total);
        let Tally { mut numbers, samples, bytes, times } = std::mem::take(&mut *self.tally.lock().unwrap());
        let arrived = numbers.len() as u64;
        numbers.sort_unstable();
        numbers.dedup();
        let was_sent = |&&(sender, number): &&(u32, u32)| {
            sent.iter().any(|sent| sent.sender == sender && u64::from(number) < sent.count)
        };
        let (distinct, delivered) = (numbers.len() as u64, numbers.iter().filter(was_sent).count() as u64);
        let counts = DeliveryCounts {
            delivered,
            lost: total - delivered,
            repeated: arrived - distinct,
            unexpected: distinct - delivered,
            damaged: samples.counts(sent).damaged,
            ..DeliveryCounts::default()
        };
        let (first, last) = times.unwrap();
        Received { counts, bytes_per_document: bytes as f64 / arrived as f64, first, last }
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        socket2::SockRef::from(&self.listener).shutdown(Shutdown::Both).ok();
    }
}

/// Ends when the client closes the connection.
fn serve(mut stream: &TcpStream, tally: &Mutex<Tally>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut reader, mut buffer, mut is_first) = (BufReader::new(stream), Vec::new(), true);
    let marker = memmem::Finder::new("seq=");
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        head.make_ascii_lowercase();
        if head.contains("\nexpect: 100-continue") {
            stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
        let Some(length) = length.filter(|&length: &usize| length > 0) else {
            // rsyslog's health check.
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
            continue;
        };
        buffer.resize(buffer.len().max(length), 0);
        let body = &mut buffer[..length];
        reader.read_exact(body)?;
        stream.write_all(answer(body).as_bytes())?;
        let numbers = Vec::from_iter(marker.find_iter(body).filter_map(|at| number(&body[at + 4..])));
        let (mut tally, now) = (tally.lock().unwrap(), Instant::now());
        tally.numbers.extend(numbers);
        tally.bytes += length;
        tally.times = Some((tally.times.map_or(now, |(first, _)| first), now));
        if std::mem::take(&mut is_first) {
            tally.samples.add_lines(&body[..length.min(CHECKED_BYTES)]);
        }
    }
}

/// Each item is as short as it can be, since rsyslog parses them all.
fn answer(body: &[u8]) -> String {
    let is_create = body.starts_with(br#"{"create""#);
    let item = if is_create { r#"{"create":{"status":201}},"# } else { r#"{"index":{"status":201}},"# };
    let items = item.repeat(memchr_iter(b'\n', body).count() / 2);
    let json = format!(r#"{{"took":1,"errors":false,"items":[{}]}}"#, items.trim_end_matches(','));
    format!("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{json}", json.len())
}

/// `text` starts with `SENDER:NUMBER `.
fn number(text: &[u8]) -> Option<(u32, u32)> {
    let mut parts = text.split(|byte| b": ".contains(byte)).map(|digits| str::from_utf8(digits).ok()?.parse().ok());
    parts.next()?.zip(parts.next()?)
}
