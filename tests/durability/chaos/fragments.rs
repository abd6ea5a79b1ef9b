//! Kills of readers, workers and outputs, while connections send in odd fragments under both framings.
//!
//! `CHAOS_SEED=7 CHAOS_KILLS=20000 cargo test --release --test blackbox chaos::fragments` runs it for longer.

use std::fs::File;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::harness::{Daemon, Numbered, Sent, Signal, TIMEOUT, net, procfs, signal, wait_for};

const CONNECTIONS: usize = 100;
const CONFIG: &str = r#"(
    inputs: {
        "tcp": Tcp(listen: "127.0.0.1:$PORT_in"),
        "unix": UnixStream(path: "$DIR/in.sock", rate: (per_second: 0)),
        "fifo": Fifo(path: "$DIR/fifo"),
    },
    outputs: {"out": (from: ["tcp", "unix", "fifo"], to: File(path: "$DIR/out"))},
)"#;

struct Fragments {
    stream: Box<dyn Write + Send>,
    messages: Numbered,
    may_count_octets: bool,
    unsent: Vec<u8>,
}

impl Fragments {
    fn open(daemon: &Daemon, number: usize) -> Self {
        let stream: Box<dyn Write + Send> = match number {
            0 => Box::new(File::options().write(true).open(daemon.path("fifo")).unwrap()),
            _ if number.is_multiple_of(4) => Box::new(UnixStream::connect(daemon.path("in.sock")).unwrap()),
            _ => {
                let stream = TcpStream::connect(net::loopback(daemon.port("in"))).unwrap();
                stream.set_nodelay(true).and_then(|()| stream.set_write_timeout(Some(TIMEOUT))).unwrap();
                Box::new(stream)
            }
        };
        Fragments { stream, messages: Numbered::default(), may_count_octets: number > 0, unsent: Vec::new() }
    }

    fn send(&mut self, chance: &mut fastrand::Rng) {
        let most = chance.choice([3, 3, 40, 40, 400, 3000]).unwrap();
        let length = chance.usize(1..=most);
        while self.unsent.len() < length {
            let message = self.messages.message();
            self.unsent.extend(match self.may_count_octets && chance.bool() {
                true => [format!("{} ", message.len()).into_bytes(), message].concat(),
                false => [message, b"\n".into()].concat(),
            });
        }
        self.stream.write_all(self.unsent.drain(..length).as_slice()).expect("the connection should stay open");
    }

    fn finish(mut self) -> Sent {
        self.stream.write_all(&self.unsent).expect("the connection should stay open");
        self.messages.sent()
    }
}

/// Now and then a connection ends and another takes its place, so that kills meet those moments too.
fn send_until(done: &AtomicBool, daemon: &Daemon, seed: u64) -> Vec<Sent> {
    let (mut chance, mut sent) = (fastrand::Rng::with_seed(seed), Vec::new());
    let mut streams = Vec::from_iter((0..CONNECTIONS).map(|number| Fragments::open(daemon, number)));
    while !done.load(Ordering::Relaxed) {
        for _ in 0..20 {
            chance.choice(&mut streams).unwrap().send(&mut chance);
        }
        if chance.u8(..8) == 0 {
            let number = chance.usize(CONNECTIONS * 9 / 10..CONNECTIONS);
            sent.push(std::mem::replace(&mut streams[number], Fragments::open(daemon, number)).finish());
        }
        thread::sleep(Duration::from_millis(1));
    }
    sent.into_iter().chain(streams.into_iter().map(Fragments::finish)).collect()
}

#[test]
fn kills_close_no_connection_and_lose_or_repeat_nothing() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let (seed, kills) = (setting("CHAOS_SEED", 1), setting("CHAOS_KILLS", 150));
    let (daemon, done, mut chance) = (Daemon::start(CONFIG), AtomicBool::new(false), fastrand::Rng::with_seed(seed));
    let sent = thread::scope(|scope| {
        let sending = scope.spawn(|| send_until(&done, &daemon, seed));
        let killing = scope.spawn(|| {
            for _ in 0..kills {
                thread::sleep(Duration::from_micros(chance.u64(..20_000)));
                let role = chance.choice(["rl-reader", "rl-reader", "rl-worker", "rl-output"]).unwrap();
                let has_role = |pid: &u32| procfs::status_field(*pid, "Name").is_some_and(|name| name == role);
                let all =
                    || procfs::children(daemon.pid()).into_iter().filter(has_role).filter(|&it| procfs::is_alive(it));
                signal(wait_for("a process to kill", || chance.choice(Vec::from_iter(all()))), Signal::SIGKILL);
            }
        });
        let killed = killing.join();
        done.store(true, Ordering::Relaxed);
        killed.and(sending.join()).unwrap()
    });
    daemon.expect_exactly("out", &sent);
    let count: u64 = sent.iter().map(|sent| sent.count).sum();
    assert_eq!(daemon.lines("out").len() as u64, count, "no part of a message is a line of its own");
    daemon.wait_for_status("the connections to close", |it| it.input("tcp", "connections") == 0);
    assert!(!daemon.stderr().contains("connections closed"), "{}", daemon.stderr());
    println!("{kills} kills, {} streams, {count} messages", sent.len());
}
