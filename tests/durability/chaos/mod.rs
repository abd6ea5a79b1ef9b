//! Mixed traffic under every kind of fault at once, in rounds. After each round the counters must balance; see `audit`.
//!
//! `CHAOS_SEED=7 CHAOS_SECONDS=1800 cargo test --release --test blackbox chaos::counters` runs it for longer.

mod audit;
mod faults;
mod fragments;
mod hosts;
mod monitors;
mod rules;
mod seals;
mod store;
mod traces;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::harness::namespace::{self, Tmpfs};
use crate::harness::usual::slow_filters;
use crate::harness::{Bulk, Daemon, Load, Sent, handlers, procfs};

const INPUTS: [&str; 3] = ["tcp", "udp", "unix"];
const VARIANTS: usize = 7;

/// Each variant replaces other queues and processes.
fn config(variant: usize, relay_port: u16) -> String {
    let ring_size = match variant {
        1 => 512 << 10,
        6 => 4 << 20,
        _ => 256 << 10,
    };
    let select = if variant == 2 { "local0.*" } else { "*.*" };
    let spool = if variant == 3 { r#"spool: (max_size: "64KiB", when_full: Block),"# } else { "" };
    let spare = if variant == 4 { "//" } else { "" };
    let pool = if variant == 5 { "apart" } else { "files" };
    let (from, slow) = (format!("from: {INPUTS:?}"), slow_filters(4));
    let settings = [rules::CONFIG, monitors::CONFIG].concat();
    let outputs = [rules::OUTPUT_CONFIG, store::OUTPUT_CONFIG, traces::OUTPUT_CONFIG].concat();
    let (joined, sealed, hosts) = (traces::INPUT_CONFIG, seals::output_config(pool), hosts::output_config(pool));
    format!(
        r#"(watchdog: "1s", defaults: (ring_size: {ring_size}), {settings}
            inputs: {{ {joined}
                "tcp": Tcp(listen: "127.0.0.1:$PORT_in", pool: "streams", proxy_from: ["127.0.0.1"],
                           filters: [(when: Not(Suffix(Msg, ";")), then: Call("stump"))]),
                "udp": Udp(listen: "127.0.0.1:$PORT_in"),
                "unix": Unix(path: "$DIR/log.sock"),
                "slow": Tcp(listen: "127.0.0.1:$PORT_slow", pool: "streams", filters: [{slow}]),
            }},
            outputs: {{ {outputs} {sealed} {hosts}
                "safe": ({from}, select: "{select}", to: File(path: "$DIR/logs/safe", index: true), pool: "{pool}"),
                {spare} "spare": ({from}, to: File(path: "$DIR/spare", index: true), pool: "files"),
                "small": ({from}, to: File(path: "$DIR/disk/small", index: true)),
                "far": ({from}, {spool} to: Relp(address: "127.0.0.1:{relay_port}")),
                "own": (from: ["ringlogd"], to: File(path: "$DIR/own", index: true, rotate: (size: "16KiB", compress: true, keep: 2))),
            }})"#
    )
}

struct Chaos {
    daemon: Daemon,
    collector: Daemon,
    collector_is_up: bool,
    store: Bulk,
    /// The log disk and the state disk, and whether each is full.
    disks: [(Tmpfs, bool); 2],
    chance: fastrand::Rng,
    loads: BTreeMap<&'static str, Load>,
    /// The round's series, and whether a kill or a stop may have cut each one's end.
    series: Vec<(Sent, bool)>,
    /// The same for the input `joined`.
    traces: Vec<(Sent, bool)>,
    /// Where each sender's messages come from, as the paths of `hosts` have it.
    peers: BTreeMap<u32, String>,
    /// What daemons that ended in this round had dropped, less what the first had before it.
    carried: BTreeMap<&'static str, i64>,
    limits_met: audit::LimitsMet,
    /// Where the running daemon's part of its standard error starts.
    stderr_start: usize,
    /// The files that `safe` has left behind in this round, and the directories that were mounted for it.
    earlier_files: Vec<PathBuf>,
    mounts: usize,
}

impl Chaos {
    /// The heap and the descriptors of every process.
    fn footprint(&self) -> (u64, usize) {
        let is_current = |queue: &serde_json::Value| queue["inherited"] == false;
        let status = self.daemon.wait_for_status("the old queues to go", |status| {
            audit::is_quiet(status) && status.json["queues"].as_array().unwrap().iter().all(is_current)
        });
        // Until it is replaced, a consumer holds the descriptors of as many old queues as the last reload left it.
        for consumer in ["worker", "output"].into_iter().flat_map(|role| status.processes_of(role)) {
            self.daemon.ctl(&["restart", &format!("{}.{}", consumer.role, consumer.pool)]).success();
        }
        let pids = procfs::tree(self.daemon.pid());
        let heap = pids.iter().map(|&pid| procfs::memory(pid, "Pss_Anon")).sum();
        // A helper may have ended meanwhile.
        let children = self.daemon.status().processes().into_iter().filter_map(|process| process.pid());
        (heap, children.map(|pid| procfs::descriptors(pid).len()).sum())
    }

    fn use_variant(&mut self, variant: usize) {
        fs::rename(self.daemon.write("sides.new", &rules::table(&mut self.chance)), self.daemon.path("sides.csv"))
            .unwrap();
        self.daemon.set_config(&config(variant, self.collector.port("in")));
    }
}

#[test]
fn counters_balance_under_every_fault() {
    namespace::private(|| {
        let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
        let (seed, length) = (setting("CHAOS_SEED", 1), Duration::from_secs(setting("CHAOS_SECONDS", 0)));
        let collector = Daemon::start(
            r#"(inputs: {"in": Relp(listen: "127.0.0.1:$PORT_in")}, outputs: {"far": (from: ["in"], to: File(path: "$DIR/far"))})"#,
        );
        let mut daemon = Daemon::prepare(&config(0, collector.port("in")));
        let disks = ["disk", "state"].map(|name| (Tmpfs::mount(daemon.path(name), 192 << 20), false));
        ["logs", "mounts/0"].iter().for_each(|name| fs::create_dir_all(daemon.path(name)).unwrap());
        namespace::bind(daemon.path("mounts/0"), daemon.path("logs"));
        let mut chance = fastrand::Rng::with_seed(seed);
        daemon.write("sides.csv", &rules::table(&mut chance));
        handlers::install(&daemon, handlers::COPY);
        let store = store::start(daemon.port("store"));
        daemon.launch();
        let (loads, series, traces, peers, carried, earlier_files) = Default::default();
        let (stderr_start, mounts) = (0, 0);
        let mut chaos = Chaos {
            daemon,
            collector,
            collector_is_up: true,
            store,
            disks,
            chance,
            loads,
            series,
            traces,
            peers,
            carried,
            limits_met: Default::default(),
            stderr_start,
            earlier_files,
            mounts,
        };

        let key = chaos.seal_key();
        let (start, mut footprints, mut messages, mut dropped) = (Instant::now(), Vec::new(), 0, 0);
        // The last round is one without harm.
        while footprints.len() < 2 || footprints.len() % 2 == 1 || start.elapsed() < length {
            // One supervisor lasts through the last third, so that a leak of its own would show.
            let (restarts, harms) =
                (footprints.is_empty() || start.elapsed() < length * 2 / 3, footprints.len() % 2 == 0);
            chaos.play_round(restarts, harms, !length.is_zero());
            let probed = chaos.send_probe();
            let totals = chaos.check_round(harms);
            (messages, dropped) = (messages + totals.0, dropped + totals.1);
            chaos.check_seals(&key, harms);
            chaos.check_senders(probed);
            footprints.push(chaos.footprint());
        }
        chaos.check_announcements();
        chaos.check_seals(&key, false);
        let (first, last) = (footprints[0], footprints[footprints.len() - 1]);
        let summary = format!(
            "{} rounds, {messages} messages, {dropped} counted drops; heap and descriptors went from {first:?} to {last:?}",
            footprints.len()
        );
        std::env::var_os("CHAOS_REPORT").into_iter().for_each(|path| fs::write(path, &summary).unwrap());
        assert!(last.0 < first.0 + (16 << 20) && last.1 < first.1 + 30, "{summary}");
    });
}
