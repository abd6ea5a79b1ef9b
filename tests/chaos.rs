//! Mixed traffic under every kind of blow at once, in rounds. After each round the books must balance: a message is
//! written, counted as dropped, or at the very end of a series whose connection or socket a kill closed.
//!
//! `CHAOS_SEED=7 CHAOS_SECONDS=1800 cargo test --release --test blackbox chaos::` runs it for longer.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{Daemon, Ledger, Load, Sender, Sent, Signal, Status, net, procfs, signal, wait_for, wait_until};

const PER_SECOND: u64 = 3000;
const ROLES: [&str; 6] = ["reader.streams", "reader.network", "reader.local", "worker", "output", "housekeeping"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blow {
    Signal(&'static str, Signal),
    KillEverything,
    Reload,
    Rotate,
    FillOrFreeLogDisk,
    FillOrFreeStateDisk,
    CutOrMendRelay,
}

/// Each variant replaces other queues and processes.
fn config(variant: usize, relay_port: u16) -> String {
    let (lines, select) = ([1024, 2048, 1024][variant], ["*.*", "*.*", "local0.*"][variant]);
    format!(
        r#"(watchdog: "1s", defaults: (lines: {lines}),
            inputs: {{
                "tcp": Tcp(listen: "127.0.0.1:$PORT_in", pool: "streams"),
                "udp": Udp(listen: "127.0.0.1:$PORT_in"),
                "unix": Unix(path: "$DIR/log.sock"),
            }},
            outputs: {{
                "safe": (select: "{select}", to: File(path: "$DIR/logs/safe")),
                "small": (to: File(path: "$DIR/disk/small")),
                "far": (to: Relp(address: "127.0.0.1:{relay_port}")),
                "own": (from: ["ringlogd"], to: File(path: "$DIR/own", rotate: (size: "16KiB", compress: true, keep: 2))),
            }})"#
    )
}

/// A connection whose far end may be killed.
struct Doomed(TcpStream);

impl Write for Doomed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).or(Ok(bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Chaos {
    daemon: Daemon,
    collector: Daemon,
    collector_is_up: bool,
    /// The log disk and the state disk, and whether each is full.
    disks: [(Tmpfs, bool); 2],
    chance: fastrand::Rng,
    loads: BTreeMap<&'static str, Load>,
    /// The round's series, and whether a kill may have cut each one's end.
    series: Vec<(Sent, bool)>,
    /// What daemons that were killed in this round had counted, less what the first had counted before it.
    carried: BTreeMap<&'static str, i64>,
    rotations: usize,
}

fn drops(status: &Status) -> BTreeMap<&'static str, i64> {
    let of_input = |input| status.input(input, "dropped") + status.input(input, "kernel_dropped");
    let inputs = ("inputs", ["tcp", "udp", "unix"].map(of_input).iter().sum());
    let outputs = ["safe", "small", "far"].map(|output| (output, status.output(output, "dropped")));
    outputs.into_iter().chain([inputs]).map(|(name, count)| (name, count as i64)).collect()
}

fn is_quiet(status: &Status) -> bool {
    let is_empty = |queue: &serde_json::Value| queue["ring_bytes"] == 0 && queue["spool_bytes"] == 0;
    status.json["state"] == "running" && status.json["queues"].as_array().unwrap().iter().all(is_empty)
}

impl Chaos {
    fn start_load(&mut self, input: &'static str) {
        let sender = match input {
            "tcp" => Sender::stream(Doomed(TcpStream::connect(net::loopback(self.daemon.port("in"))).unwrap())),
            "udp" => Sender::udp_unpaced(self.daemon.port("in")),
            _ => Sender::unix(self.daemon.path("log.sock")),
        };
        self.loads.insert(input, Load::start(sender, PER_SECOND));
    }

    fn end_loads(&mut self, inputs: &[&'static str], cut: bool) {
        for input in inputs {
            self.series.push((self.loads.remove(input).unwrap().finish().sent(), cut));
        }
    }

    /// Stops every process, and returns a status after which none has counted anything.
    fn freeze(&self) -> Status {
        let supervisor = self.daemon.pid();
        wait_for("every process to stand still", || {
            signal(supervisor, Signal::SIGCONT);
            let stopped = procfs::children(supervisor);
            stopped.iter().for_each(|&pid| _ = signal(pid, Signal::SIGSTOP));
            let status = self.daemon.status();
            signal(supervisor, Signal::SIGSTOP);
            wait_until("the supervisor to stop", || procfs::is_stopped(supervisor));
            // A successor that was started meanwhile has been running.
            procfs::children(supervisor).iter().all(|pid| stopped.contains(pid)).then_some(status)
        })
    }

    fn strike(&mut self, blow: Blow) {
        match blow {
            Blow::Signal(who, number) => {
                // Whichever are there: a reload may be replacing them, or an earlier blow.
                let ours = procfs::tree(self.daemon.pid());
                let pids = self.daemon.status().processes_of(who).into_iter().filter_map(|process| process.pid());
                let pids: Vec<u32> = pids.filter(|pid| ours.contains(pid) && signal(*pid, number)).collect();
                wait_until("the signal to land", || {
                    pids.iter().all(|&pid| !procfs::is_alive(pid) || procfs::is_stopped(pid))
                });
                if who == "reader.streams" {
                    let old = self.loads.remove("tcp").unwrap();
                    self.start_load("tcp");
                    self.series.push((old.finish().sent(), true));
                }
            }
            Blow::KillEverything => {
                self.end_loads(&["unix", "udp", "tcp"], true);
                for (name, count) in drops(&self.freeze()) {
                    *self.carried.entry(name).or_default() += count;
                }
                self.daemon.kill_everything();
                self.daemon.launch();
                ["tcp", "udp", "unix"].into_iter().for_each(|input| self.start_load(input));
            }
            Blow::Reload => {
                let variant = self.chance.usize(0..3);
                self.daemon.set_config(&config(variant, self.collector.port("in")));
                self.daemon.hang_up();
            }
            Blow::Rotate => {
                self.rotations += 1;
                let _ = fs::rename(
                    self.daemon.path("logs/safe"),
                    self.daemon.path(&format!("logs/safe.{}", self.rotations)),
                );
            }
            Blow::FillOrFreeLogDisk | Blow::FillOrFreeStateDisk => {
                let (disk, is_full) = &mut self.disks[usize::from(blow == Blow::FillOrFreeStateDisk)];
                if *is_full {
                    disk.free()
                } else {
                    disk.fill()
                }
                *is_full = !*is_full;
            }
            Blow::CutOrMendRelay => {
                if self.collector_is_up {
                    self.collector.kill_everything()
                } else {
                    self.collector.launch()
                }
                self.collector_is_up = !self.collector_is_up;
            }
        }
    }

    fn play_round(&mut self, kill_everything: bool) {
        self.carried = drops(&self.daemon.status()).into_iter().map(|(name, count)| (name, -count)).collect();
        let mut blows = Vec::from_iter(
            ROLES.iter().flat_map(|who| [Signal::SIGKILL, Signal::SIGSTOP].map(|s| Blow::Signal(who, s))),
        );
        blows.extend(
            [
                Blow::Signal("worker", Signal::SIGKILL),
                Blow::Signal("output", Signal::SIGKILL),
                Blow::Reload,
                Blow::Rotate,
            ]
            .repeat(3),
        );
        // Twice each, so that the round ends with all of them mended.
        blows.extend([Blow::FillOrFreeLogDisk, Blow::FillOrFreeStateDisk, Blow::CutOrMendRelay].repeat(2));
        blows.extend(kill_everything.then_some(Blow::KillEverything));
        self.chance.shuffle(&mut blows);
        println!("{blows:?}");
        ["tcp", "udp", "unix"].into_iter().for_each(|input| self.start_load(input));
        for blow in blows {
            std::thread::sleep(Duration::from_millis(self.chance.u64(0..250)));
            self.strike(blow);
        }
        self.end_loads(&["tcp", "udp", "unix"], false);
        procfs::children(self.daemon.pid()).into_iter().for_each(|pid| _ = signal(pid, Signal::SIGCONT));
    }

    fn read(&self, output: &str) -> Ledger {
        let mut ledger = Ledger::default();
        match output {
            "safe" => {
                (1..=self.rotations)
                    .for_each(|number| ledger.follow(&self.daemon.path(&format!("logs/safe.{number}"))));
                ledger.follow(&self.daemon.path("logs/safe"));
            }
            "small" => ledger.follow(&self.daemon.path("disk/small")),
            _ => ledger.follow(&self.collector.path("far")),
        }
        ledger
    }

    /// Returns what does not add up yet.
    fn audit(&self) -> Option<String> {
        let status = self.daemon.status();
        if !is_quiet(&status) || status.input("tcp", "connections") > 0 || !is_quiet(&self.collector.status()) {
            return Some(format!("still busy: {}", status.json));
        }
        let counted = |name: &str| drops(&status)[name] + self.carried[name];
        let ledgers = ["safe", "small", "far"].map(|output| (output, self.read(output)));
        let (mut lost_by_all, mut lost_by_one) = (0, [0; 3]);
        for &(sent, cut) in &self.series {
            let missing = ledgers.each_ref().map(|(_, ledger)| BTreeSet::from_iter(ledger.missing(sent)));
            let nowhere = |number: &u64| missing.iter().all(|set| set.contains(number));
            let end = sent.count - if cut { (0..sent.count).rev().take_while(nowhere).count() as u64 } else { 0 };
            lost_by_all += (0..end).filter(nowhere).count() as i64;
            (0..3).for_each(|index| lost_by_one[index] += missing[index].iter().filter(|n| !nowhere(n)).count() as i64);
        }
        let sent = Vec::from_iter(self.series.iter().map(|(sent, _)| *sent));
        ledgers.iter().zip(lost_by_one).find_map(|((output, ledger), lost_here)| {
            let tally = ledger.tally(&sent);
            let is_counted =
                lost_here <= counted(output) && lost_by_all + lost_here <= counted("inputs") + counted(output);
            let is_sound = match *output {
                "safe" => tally.is_exact_but_for_losses(),
                // A full disk tears the line that it stops at.
                "small" => tally.repeated + tally.reordered + tally.unexpected == 0 && tally.damaged <= 1,
                _ => tally.reordered + tally.damaged == 0,
            };
            let books = format!(
                "{lost_by_all} lost by all and {lost_here} here; counted {} and {}",
                counted("inputs"),
                counted(output)
            );
            (!is_counted || !is_sound).then(|| format!("{output}: {books}; {tally:?}"))
        })
    }

    /// Checks the round's books, clears its files, and returns how many messages it had.
    fn close_books(&mut self) -> u64 {
        let mut last_complaint = String::new();
        wait_for("the books to balance", || match self.audit() {
            Some(complaint) if complaint != last_complaint => {
                println!(
                    "{}",
                    &complaint[..complaint.floor_char_boundary(if complaint.starts_with("still") { 10 } else { 900 })]
                );
                last_complaint = complaint;
                None
            }
            complaint => complaint.is_none().then_some(()),
        });
        let files = self
            .daemon
            .files_in("logs")
            .into_iter()
            .chain([self.daemon.path("disk/small"), self.collector.path("far")]);
        files.for_each(|file| _ = fs::remove_file(file));
        self.daemon.set_config(&config(0, self.collector.port("in")));
        self.daemon.ctl(&["reload"]).success();
        self.collector.ctl(&["reopen"]).success();
        self.rotations = 0;
        self.series.drain(..).map(|(sent, _)| sent.count).sum()
    }

    /// The heap and the descriptors of every process.
    fn footprint(&self) -> (u64, usize) {
        self.daemon.wait_for_status("the old queues to go", is_quiet);
        let pids = procfs::tree(self.daemon.pid());
        let heap = pids.iter().map(|&pid| procfs::memory(pid, "Pss_Anon")).sum();
        (heap, pids.iter().map(|&pid| procfs::descriptors(pid).len()).sum())
    }
}

#[test]
fn books_balance_under_every_blow() {
    namespace::private(|| {
        let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
        let (seed, length) = (setting("CHAOS_SEED", 1), Duration::from_secs(setting("CHAOS_SECONDS", 0)));
        let collector = Daemon::start(
            r#"(inputs: {"in": Relp(listen: "127.0.0.1:$PORT_in")}, outputs: {"far": (from: ["in"], to: File(path: "$DIR/far"))})"#,
        );
        let mut daemon = Daemon::prepare(&config(0, collector.port("in")));
        let disks = ["disk", "state"].map(|name| (Tmpfs::mount(daemon.path(name), 96 << 20), false));
        daemon.launch();
        let (loads, series, carried) = Default::default();
        let chance = fastrand::Rng::with_seed(seed);
        let mut chaos =
            Chaos { daemon, collector, collector_is_up: true, disks, chance, loads, series, carried, rotations: 0 };

        let (start, mut messages, mut footprints) = (Instant::now(), 0, Vec::new());
        while footprints.len() < 2 || start.elapsed() < length {
            // One supervisor lasts through the second half, so that a leak of its own would show.
            chaos.play_round(footprints.is_empty() || start.elapsed() < length / 2);
            messages += chaos.close_books();
            footprints.push(chaos.footprint());
        }
        let (first, last) = (footprints[0], footprints[footprints.len() - 1]);
        let summary = format!(
            "{} rounds, {messages} messages; heap and descriptors went from {first:?} to {last:?}",
            footprints.len()
        );
        std::env::var_os("CHAOS_REPORT").into_iter().for_each(|path| fs::write(path, &summary).unwrap());
        assert!(last.0 < first.0 + (16 << 20) && last.1 < first.1 + 30, "{summary}");
    });
}
