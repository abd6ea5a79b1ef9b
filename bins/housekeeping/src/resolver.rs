//! Name look-ups for other children, each on its own channel. No client is trusted, or waited for.
//!
//! The C library's calls block, so each runs on a thread of its own.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::net::ToSocketAddrs;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use ringlog_ipc::names::{LOOKUP_TIMEOUT, MAX_ADDRESSES, MAX_LOOKUPS, NameReply, NameRequest, Resolved};
use ringlog_ipc::wire;
use ringlog_plan::ProcessId;
use ringlog_queue::Waker;
use ringlog_sys::channel::Channel;
use ringlog_sys::poll::PollSet;

/// For each direction, so that senders with slow names cannot keep a relay from finding its address.
const MAX_THREADS: usize = 16;
const MAX_QUEUED: usize = 1024;

pub struct Resolver {
    clients: HashMap<ProcessId, Client>,
    /// Forward and reverse.
    directions: [Direction; 2],
    finished: (mpsc::Sender<NameReply>, mpsc::Receiver<NameReply>),
    waker: Arc<Waker>,
}

struct Client {
    channel: Channel,
    hosts: Vec<String>,
    reverse: bool,
    /// When each of its look-ups was last asked for.
    outstanding: HashMap<NameRequest, Instant>,
}

#[derive(Default)]
struct Direction {
    running: HashSet<NameRequest>,
    queued: VecDeque<NameRequest>,
}

impl Resolver {
    pub fn new() -> io::Result<Self> {
        let (clients, directions) = Default::default();
        Ok(Resolver { clients, directions, finished: mpsc::channel(), waker: Arc::new(Waker::new()?) })
    }

    /// Closes any earlier channel of the same client.
    pub fn serve(&mut self, client: ProcessId, channel: Channel, hosts: Vec<String>, reverse: bool) {
        self.clients.insert(client, Client { channel, hosts, reverse, outstanding: HashMap::new() });
    }

    /// Replies to the look-ups that have ended, starts others, and returns how many ended.
    pub fn step(&mut self) -> io::Result<usize> {
        self.waker.clear();
        let mut ended = 0;
        while let Ok(reply) = self.finished.1.try_recv() {
            self.directions.iter_mut().for_each(|direction| _ = direction.running.remove(&reply.0));
            // A client that has gone, or does not read its replies, is dropped.
            self.clients.retain(|_, client| {
                client.outstanding.remove(&reply.0).is_none() || wire::send(&client.channel, &reply, &[]).is_ok()
            });
            ended += 1;
        }
        self.clients.retain(|_, client| client.receive(&mut self.directions).is_ok());
        for Direction { running, queued } in &mut self.directions {
            while let Some(request) = queued.pop_front_if(|_| running.len() < MAX_THREADS) {
                running.insert(request.clone());
                let (finished, waker) = (self.finished.0.clone(), self.waker.clone());
                std::thread::Builder::new().spawn(move || {
                    let result = look_up(&request).map_err(|error| error.to_string());
                    // It fails only once the resolver is gone.
                    let _ = finished.send(NameReply(request, result));
                    waker.wake();
                })?;
            }
        }
        Ok(ended)
    }

    pub fn register(&self, poll: &mut PollSet) {
        poll.readable(&*self.waker);
        self.clients.values().for_each(|client| _ = poll.readable(&client.channel));
    }
}

impl Client {
    /// Takes a bounded number of requests. After an error the channel is to be closed.
    fn receive(&mut self, directions: &mut [Direction; 2]) -> io::Result<()> {
        for _ in 0..MAX_LOOKUPS {
            let Some((request, _)) = wire::receive(&self.channel, 0)? else { break };
            if let Err(why) = self.accept(&request, directions) {
                wire::send(&self.channel, &NameReply(request, Err(why.to_owned())), &[])?;
            }
        }
        Ok(())
    }

    fn accept(&mut self, request: &NameRequest, [forward, reverse]: &mut [Direction; 2]) -> Result<(), &'static str> {
        let Direction { running, queued } = match request {
            NameRequest::Resolve { host } if self.hosts.contains(host) => forward,
            NameRequest::Reverse { .. } if self.reverse => reverse,
            _ => return Err("refused: the config does not name that for this process"),
        };
        self.outstanding.retain(|earlier, since| earlier != request && since.elapsed() < LOOKUP_TIMEOUT);
        if self.outstanding.len() >= MAX_LOOKUPS {
            return Err("too many earlier look-ups are still hanging");
        }
        if !running.contains(request) && !queued.contains(request) {
            if queued.len() >= MAX_QUEUED {
                return Err("too many look-ups are waiting");
            }
            queued.push_back(request.clone());
        }
        self.outstanding.insert(request.clone(), Instant::now());
        Ok(())
    }
}

fn look_up(request: &NameRequest) -> io::Result<Resolved> {
    match request {
        NameRequest::Resolve { host } => {
            let found: Vec<_> = (host.as_str(), 0).to_socket_addrs()?.take(MAX_ADDRESSES).collect();
            if found.is_empty() { Err(io::Error::other("it has no address")) } else { Ok(Resolved::Addresses(found)) }
        }
        NameRequest::Reverse { address } => match dns_lookup::lookup_addr(address) {
            Err(error) if matches!(error.kind(), dns_lookup::LookupErrorKind::NoName) => Ok(Resolved::Name(None)),
            name => Ok(Resolved::Name(Some(name?))),
        },
        NameRequest::Device { .. } => Err(io::ErrorKind::Unsupported.into()),
    }
}

#[cfg(test)]
mod tests {
    use ringlog_plan::Role;

    use super::*;

    fn connect(resolver: &mut Resolver, hosts: &[&str], reverse: bool) -> Channel {
        let (ours, theirs) = Channel::pair().unwrap();
        let id = ProcessId { role: Role::Output, pool: "relays".to_owned(), index: 0 };
        resolver.serve(id, theirs, hosts.iter().map(|&host| host.to_owned()).collect(), reverse);
        ours
    }

    fn resolve(host: &str) -> NameRequest {
        NameRequest::Resolve { host: host.to_owned() }
    }

    fn ask(resolver: &mut Resolver, channel: &Channel, request: &NameRequest) -> io::Result<Result<Resolved, String>> {
        wire::send(channel, request, &[])?;
        loop {
            resolver.step()?;
            if let Some((NameReply(_, result), _)) = wire::receive(channel, 0)? {
                return Ok(result);
            }
        }
    }

    #[test]
    fn client_may_ask_only_what_its_latest_channel_allows() {
        let mut resolver = Resolver::new().unwrap();
        let old = connect(&mut resolver, &["127.0.0.2"], true);
        let new = connect(&mut resolver, &["127.0.0.1"], false);
        assert!(ask(&mut resolver, &old, &resolve("127.0.0.2")).is_err());
        assert!(ask(&mut resolver, &new, &resolve("127.0.0.1")).unwrap().is_ok());
        let (address, output) = ([127, 0, 0, 1].into(), String::new());
        for request in [resolve("127.0.0.2"), NameRequest::Reverse { address }, NameRequest::Device { output }] {
            assert!(ask(&mut resolver, &new, &request).unwrap().unwrap_err().starts_with("refused"));
        }
    }

    #[test]
    fn client_has_a_limit_on_outstanding_look_ups() {
        let (channel, mut directions) = (Channel::pair().unwrap().0, Default::default());
        let mut client = Client { channel, hosts: Vec::new(), reverse: true, outstanding: HashMap::new() };
        let mut accepts =
            |byte| client.accept(&NameRequest::Reverse { address: [127, 0, 0, byte].into() }, &mut directions).is_ok();
        assert_eq!((0..100).filter(|&byte| accepts(byte)).count(), MAX_LOOKUPS);
        assert!(accepts(0), "a repeat takes no further room");
    }

    #[test]
    fn client_that_sends_nonsense_or_reads_nothing_is_dropped() {
        let mut resolver = Resolver::new().unwrap();
        let channel = connect(&mut resolver, &[], false);
        channel.send(b"nonsense", &[]).unwrap();
        resolver.step().unwrap();
        assert!(resolver.clients.is_empty());
        let channel = connect(&mut resolver, &[], false);
        while wire::send(&channel, &resolve("127.0.0.1"), &[]).is_ok() {
            resolver.step().unwrap();
        }
        assert!(resolver.clients.is_empty());
    }
}
