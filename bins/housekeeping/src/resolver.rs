//! Name look-ups. The C library's calls block, so each runs on a thread of its own.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::net::ToSocketAddrs;
use std::sync::{Arc, mpsc};

use ringlog_queue::Waker;
use ringlog_sys::poll::PollSet;

use ringlog_child::Link;
use ringlog_ipc::FromChild;
use ringlog_ipc::names::{Found, MAX_ADDRESSES, NameReport, NameRequest};

/// For each direction, so that senders with slow names cannot keep a relay from finding its address.
const MAX_THREADS: usize = 16;
const MAX_WAITING: usize = 1024;

pub struct Resolver {
    forward: Direction,
    reverse: Direction,
    finished: (mpsc::Sender<NameReport>, mpsc::Receiver<NameReport>),
    waker: Arc<Waker>,
}

#[derive(Default)]
struct Direction {
    running: HashSet<NameRequest>,
    waiting: VecDeque<NameRequest>,
}

impl Resolver {
    pub fn new() -> io::Result<Self> {
        let (forward, reverse) = Default::default();
        Ok(Resolver { forward, reverse, finished: mpsc::channel(), waker: Arc::new(Waker::new()?) })
    }

    pub fn add(&mut self, link: &Link, request: &NameRequest) {
        let direction = self.direction(request);
        if direction.running.contains(request) || direction.waiting.contains(request) {
            return;
        }
        if direction.waiting.len() < MAX_WAITING {
            return direction.waiting.push_back(request.clone());
        }
        let result = Err("too many look-ups are waiting".to_owned());
        link.report(&FromChild::Names(NameReport { request: request.clone(), result }));
    }

    /// Reports the look-ups that have ended, starts others, and returns how many ended.
    pub fn step(&mut self, link: &Link) -> io::Result<usize> {
        self.waker.clear();
        let mut ended = 0;
        while let Ok(report) = self.finished.1.try_recv() {
            self.direction(&report.request).running.remove(&report.request);
            link.report(&FromChild::Names(report));
            ended += 1;
        }
        for Direction { running, waiting } in [&mut self.forward, &mut self.reverse] {
            while let Some(request) = waiting.pop_front_if(|_| running.len() < MAX_THREADS) {
                running.insert(request.clone());
                let (finished, waker) = (self.finished.0.clone(), self.waker.clone());
                std::thread::Builder::new().spawn(move || {
                    // It fails only once the resolver is gone.
                    let _ = finished.send(NameReport { result: look_up(&request), request });
                    waker.wake();
                })?;
            }
        }
        Ok(ended)
    }

    pub fn register(&self, poll: &mut PollSet) {
        poll.readable(&*self.waker);
    }

    fn direction(&mut self, request: &NameRequest) -> &mut Direction {
        match request {
            NameRequest::Resolve { .. } | NameRequest::Device { .. } => &mut self.forward,
            NameRequest::Reverse { .. } => &mut self.reverse,
        }
    }
}

fn look_up(request: &NameRequest) -> Result<Found, String> {
    let describe = |error: dns_lookup::LookupError| io::Error::from(error).to_string();
    match request {
        NameRequest::Resolve { host } => {
            // A socket address keeps the interface of a link-local one.
            let found = (host.as_str(), 0).to_socket_addrs().map_err(|error| error.to_string())?;
            let addresses: Vec<_> = found.take(MAX_ADDRESSES).collect();
            if addresses.is_empty() { Err("it has no address".to_owned()) } else { Ok(Found::Addresses(addresses)) }
        }
        NameRequest::Device { .. } => Err("housekeeping looks up no paths".to_owned()),
        NameRequest::Reverse { address } => match dns_lookup::lookup_addr(address) {
            Ok(name) => Ok(Found::Name(Some(name))),
            Err(error) if matches!(error.kind(), dns_lookup::LookupErrorKind::NoName) => Ok(Found::Name(None)),
            Err(error) => Err(describe(error)),
        },
    }
}
