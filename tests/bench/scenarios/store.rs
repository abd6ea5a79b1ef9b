//! TCP in, and JSON documents out to a [`Sink`] that answers as Elasticsearch does.

use std::fmt;
use std::time::Instant;

use crate::bench::Bench;
use crate::configs::{self, RSYSLOG_JSON, SYSLOG_NG_JSON};
use crate::contender::{Contender, Running};
use crate::harness::{Scratch, net, procfs};
use crate::job::{Files, Input, Job};
use crate::meter;
use crate::sink::Sink;
use crate::table::{Outcome, Table};
use crate::traffic::Streams;

const CONNECTIONS: usize = 4;
const WORKERS: [u32; 3] = [1, 2, 4];
/// What is not an output in a peer's config.
const INPUT: Job = Job { input: Input::Tcp { connections: CONNECTIONS }, files: Files::Copies(0), relay: false };
const MEGABYTE: f64 = (1 << 20) as f64;

/// A contender, and its number of workers if it is a peer.
struct Setting(Contender, u32);

pub fn rate(bench: &Bench) -> Table {
    let streams = Streams::plain(CONNECTIONS, bench.scaled(1_000_000));
    let rsyslog = WORKERS.map(|threads| Setting(Contender::Rsyslog { threads }, threads));
    let peers = rsyslog.into_iter().chain(WORKERS.map(|workers| Setting(Contender::SyslogNg, workers)));
    let mut settings = vec![Setting(Contender::Ringlogd, 0)];
    settings.extend(peers.filter(|setting| setting.0.peer().is_some_and(|peer| bench.includes(peer))));
    let mut table = bench.vary(&settings, |setting| {
        let scratch = Scratch::new();
        let sink = Sink::start(scratch.port("sink"));
        let running = setting.start(scratch, "");
        meter::warm_page_cache(&running);
        let send = streams.connect(running.port("in"));
        let (cpu_before, start) = (running.cpu_time(), Instant::now());
        send();
        let received = sink.wait_for_all(&streams.sent.concat());
        let documents = received.counts.delivered as f64;
        Outcome::default()
            .gain("documents/s", documents / (received.last - start).as_secs_f64())
            .cost("CPU s/million", (running.cpu_time() - cpu_before).as_secs_f64() * 1e6 / documents)
            .gain("bytes each", received.bytes_per_document)
            .checked("sink", &received.counts)
    });
    table.rows.iter_mut().skip(1).for_each(|row| row.is_peer = true);
    table
}

/// The output process's memory, for two sizes of backlog.
pub fn outage(bench: &Bench) -> Table {
    bench.vary(&[1_000_000, 3_000_000].map(|count| bench.scaled(count)), |&count| {
        let streams = Streams::plain(CONNECTIONS, count);
        let sent = streams.sent.concat();
        let running = Setting(Contender::Ringlogd, 0).start(Scratch::new(), r#"spool: (max_size: "8GiB")"#);
        let daemon = running.ringlogd().unwrap();
        let [output] = daemon.pids("output")[..] else { panic!("one output should have one process") };
        streams.connect(running.port("in"))();
        let total = sent.iter().map(|sent| sent.count).sum::<u64>();
        let status = daemon.wait_for_status("the whole backlog", |status| {
            status.output("store", "queued") == total && status.state_of("store") != "ok"
        });
        let while_down = take_peak_megabytes(output);
        let received = Sink::start(running.port("sink")).wait_for_all(&sent);
        Outcome::default()
            .cost("backlog MB", status.output("store", "queued_bytes") as f64 / MEGABYTE)
            .cost("peak MB, down", while_down)
            .cost("peak MB, catching up", take_peak_megabytes(output))
            .gain("documents/s", total as f64 / (received.last - received.first).as_secs_f64())
            .checked("sink", &received.counts)
    })
}

/// The kernel's high-water mark of its resident set. Only root can reset that, so for others it is the peak so far.
fn take_peak_megabytes(pid: u32) -> f64 {
    let peak = procfs::status_field(pid, "VmHWM").expect("the output process should still run");
    std::fs::write(format!("/proc/{pid}/clear_refs"), "5").ok();
    peak.trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

impl Setting {
    /// `more_keys` are for ringlogd's output.
    fn start(&self, scratch: Scratch, more_keys: &str) -> Running {
        let config = match *self {
            Setting(Contender::Ringlogd, _) => format!(
                r#"(
                    inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
                    outputs: {{"store": (
                        from: ["in"], to: Elasticsearch(url: "http://127.0.0.1:$PORT_sink", index: "logs"), {more_keys}
                    )}},
                )"#
            ),
            Setting(Contender::Rsyslog { threads }, _) => format!(
                r#"{}{RSYSLOG_JSON}
                module(load="omelasticsearch")
                action(type="omelasticsearch" server="127.0.0.1" serverport="$PORT_sink" searchIndex="logs"
                    esVersion.major="8" template="json" bulkmode="on" maxbytes="10m" action.resumeRetryCount="-1")"#,
                configs::rsyslog(&INPUT, threads)
            ),
            // With a constant action line, it has less to do than in `elasticsearch-http()`.
            Setting(Contender::SyslogNg, workers) => format!(
                r#"{}
                destination store {{ http(
                    url("http://127.0.0.1:$PORT_sink/_bulk") headers("Content-Type: application/x-ndjson")
                    body("{{\"index\":{{\"_index\":\"logs\"}}}}\n{SYSLOG_NG_JSON}") body-suffix("\n")
                    workers({workers}) batch-lines(2000) batch-timeout(200)
                ); }};
                log {{ source(in); destination(store); flags(flow-control); }};"#,
                configs::syslog_ng(&INPUT)
            ),
        };
        let running = self.0.start(scratch, &config);
        net::wait_for_tcp(running.port("in"));
        running
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Setting(Contender::SyslogNg, workers @ 2..) => write!(f, "syslog-ng, {workers} workers"),
            Setting(contender, _) => contender.fmt(f),
        }
    }
}
