//! Real servers, through kills of every role, a blocked table and a restart of the server.
//!
//! `STORE_RECORDS` is the number of records, of which a fiftieth are equal and a thousandth are refused.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{OUTPUT, dead_letters};
use crate::harness::http_client::{read_response, send};
use crate::harness::{Daemon, DeliveryCounts, Peer, Process, Scratch, SequenceChecker, Signal, relaying, run, skip};

const ROUNDS: u64 = 10;
const EQUAL: &str = "Failed password for root";
/// A large server can take this long to start, or to store its next batch.
const SLOW_TIMEOUT: Duration = Duration::from_secs(300);

trait Server {
    fn launch(&self) -> Process;
    fn is_ready(&self) -> bool;
    /// Returns words of the error that writers get.
    fn set_blocked(&self, is_blocked: bool) -> &'static str;
    /// Each stored record's id and message.
    fn each_record(&self, visit: &mut dyn FnMut(&str, &str));
}

struct Tally {
    numbered: DeliveryCounts,
    equal: [usize; 2],
}

/// The body of a successful answer.
fn ask(port: u16, method_and_path: &str, body: &str) -> Result<String, String> {
    let head =
        format!("{method_and_path} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    let sent = send(port, format!("{head}\r\n\r\n{body}").as_bytes());
    let answer =
        sent.and_then(|stream| stream.set_read_timeout(Some(SLOW_TIMEOUT)).and_then(|()| read_response(stream)));
    let answer = answer.map_err(|error| error.to_string())?;
    if answer.code == 200 { Ok(answer.body) } else { Err(format!("{answer:?}")) }
}

#[track_caller]
fn wait_long(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + SLOW_TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn launch(server: &dyn Server) -> Process {
    let mut process = server.launch();
    wait_long("the server", || {
        assert_eq!(process.exit_status(), None, "the server has exited");
        server.is_ready()
    });
    process
}

/// Also checks that each record with a word for `n` is a dead letter, and no other. `equal` has the equal records'
/// distinct ids and their number.
fn deliver_through_faults(mut daemon: Daemon, server: &dyn Server, mut process: Process) -> (Tally, usize) {
    let records = std::env::var("STORE_RECORDS").map_or(30_000, |count| count.parse::<u64>().unwrap());
    let (equal, refused) = (records / 50 / ROUNDS, records / 1000 / ROUNDS);
    daemon.launch();
    let (mut sender, mut received) = (relaying::sender(&daemon), 0);
    let written = |daemon: &Daemon| daemon.status().output(OUTPUT, "written");
    for round in 0..ROUNDS {
        let (blocked, before) = ((round == 4).then(|| server.set_blocked(true)), written(&daemon));
        sender.send_raw(format!("<38>Mar  4 09:15:02 web sshd[7]: {EQUAL}\n").repeat(equal as usize));
        (0..refused).for_each(|number| sender.send_raw(format!("<14>app: {{\"n\":\"word {round}.{number}\"}}\n")));
        sender.send(records / ROUNDS - equal - refused);
        received += records / ROUNDS;
        if let Some(words) = blocked {
            relaying::wait_for_error(&daemon, OUTPUT, words);
            server.set_blocked(false);
        }
        if round % 5 > 1 {
            wait_long("a delivery", || written(&daemon) > before);
        }
        match round {
            0 | 5 => _ = daemon.signal("reader", Signal::SIGKILL),
            1 | 6 => _ = daemon.signal("worker", Signal::SIGKILL),
            2 | 4 => _ = daemon.signal("output", Signal::SIGKILL),
            3 => _ = daemon.signal("housekeeping", Signal::SIGKILL),
            7 => {
                process.signal(Signal::SIGTERM);
                wait_long("the server to stop", || process.exit_status().is_some());
                process = launch(server);
            }
            8 => {
                wait_long("the file", || daemon.status().output("out", "written") >= received);
                daemon.kill_everything();
                daemon.launch();
                sender = relaying::sender(&daemon).continuing(sender);
            }
            _ => _ = daemon.ctl(&["upgrade"]).success(),
        }
    }
    daemon.wait_for_all("out", &[sender.sent()]);
    wait_long("an empty queue", || daemon.status().balanced_counters(OUTPUT).is_some_and(|counters| counters[1] == 0));
    let (mut checker, mut equal_ids) = (SequenceChecker::default(), Vec::new());
    server.each_record(&mut |id, message| match message {
        EQUAL => equal_ids.push(id.to_owned()),
        _ => checker.add_line(message.as_bytes()),
    });
    let letters = dead_letters(&daemon);
    assert!(letters.iter().all(|letter| letter["text"].as_str().unwrap().contains("word")));
    assert_eq!(letters.len() as u64, refused * ROUNDS);
    let distinct = std::collections::HashSet::<&String>::from_iter(&equal_ids).len();
    let tally = Tally { numbered: checker.counts(&[sender.sent()]), equal: [distinct, equal_ids.len()] };
    eprintln!(
        "{:?}\nequal records, distinct and in all: {:?}\ndead letters: {}",
        tally.numbered,
        tally.equal,
        letters.len()
    );
    eprintln!("the last one: {}", letters[letters.len() - 1]);
    let DeliveryCounts { lost, damaged, unexpected, other_lines, .. } = tally.numbered;
    assert_eq!([lost, damaged, unexpected, other_lines], [0; 4]);
    (tally, (equal * ROUNDS) as usize)
}

fn config(to: &str) -> String {
    relaying::config(&format!(r#"{to}, filters: [(then: Parse(Json))], spool: (when_full: Block)"#))
}

struct ClickHouse {
    root: PathBuf,
    scratch: Scratch,
}

impl ClickHouse {
    fn find() -> Option<Self> {
        let root = Peer::unpacked_root().join("clickhouse");
        let is_missing = skip::unless(root.exists(), "ClickHouse (run tests/fetch-peers)");
        (!is_missing).then(|| ClickHouse { root, scratch: Scratch::new() })
    }

    fn query(&self, query: &str) -> Result<String, String> {
        ask(self.scratch.port("http"), "POST /?password=sesame", query)
    }
}

impl Server for ClickHouse {
    fn launch(&self) -> Process {
        let config = "<yandex><logger><console>1</console><level>warning</level></logger><path>$DIR/data/</path>
            <listen_host>127.0.0.1</listen_host><http_port>$PORT_http</http_port><mark_cache_size>5368709120</mark_cache_size>
            <profiles><default/></profiles><quotas><default/></quotas>
            <users><default><password>sesame</password><networks><ip>127.0.0.1</ip></networks>
            <profile>default</profile><quota>default</quota></default></users></yandex>";
        let libraries = glob::glob(self.root.join("usr/lib/*-linux-*").to_str().unwrap()).unwrap().flatten();
        let mut command = Command::new(self.root.join("usr/sbin/clickhouse-server"));
        command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap()).current_dir(self.scratch.dir());
        Process::spawn(
            command.arg("--config-file").arg(self.scratch.write("config.xml", config)),
            &self.scratch.path("server.stderr"),
        )
    }

    fn is_ready(&self) -> bool {
        self.query("SELECT 1").is_ok()
    }

    fn set_blocked(&self, is_blocked: bool) -> &'static str {
        self.query(if is_blocked { "RENAME TABLE logs TO away" } else { "RENAME TABLE away TO logs" }).unwrap();
        "doesn't exist"
    }

    fn each_record(&self, visit: &mut dyn FnMut(&str, &str)) {
        for row in self.query("SELECT id, msg FROM logs FORMAT TabSeparatedRaw").unwrap().lines() {
            let (id, message) = row.split_once('\t').unwrap();
            visit(id, message);
        }
    }
}

#[test]
fn clickhouse_holds_every_record_that_it_did_not_refuse() {
    let Some(server) = ClickHouse::find() else { return };
    let process = launch(&server);
    server.query("CREATE TABLE logs (id String, msg String, n UInt32) ENGINE = MergeTree() ORDER BY id").unwrap();
    let daemon = Daemon::prepare(&config(&format!(
        r#"Http(url: "http://localhost:{}/?query=INSERT INTO logs FORMAT JSONEachRow", id_key: "id", gzip: true,
                auth: Basic(username: "default", password_file: "$DIR/password"), batch_wait: "100ms"),
           format: Template("{{{{\"msg\":{{msg:json_value}},\"n\":{{.n:json_value,map='null'='0'}}}}}}")"#,
        server.scratch.port("http")
    )));
    daemon.write("password", "sesame\n");
    let (tally, equal) = deliver_through_faults(daemon, &server, process);
    assert_eq!(tally.equal[0], equal);
}

#[test]
fn value_that_a_column_of_clickhouse_cannot_hold_stops_no_other() {
    let Some(server) = ClickHouse::find() else { return };
    let _process = launch(&server);
    server.query("CREATE TABLE logs (msg String, severity Enum8('info' = 1)) ENGINE = Log").unwrap();
    let query = "password=sesame&input_format_skip_unknown_fields=1&query=INSERT INTO logs FORMAT JSONEachRow";
    let url = format!("http://127.0.0.1:{}/?{query}", server.scratch.port("http"));
    let daemon = Daemon::start(&config(&format!(r#"Http(url: "{url}")"#)));
    relaying::sender(&daemon).send_raw("<14>app: one\n<13>app: notice\n<14>app: two\n");
    daemon.expect_counters(OUTPUT, [2, 0, 1]);
    assert!(dead_letters(&daemon)[0]["reason"].as_str().unwrap().contains("Unknown element 'notice'"));
}

struct OpenSearch {
    prefix: PathBuf,
    scratch: Scratch,
}

impl OpenSearch {
    const NOBODY: u32 = 65534;

    fn ask(&self, method_and_path: &str, body: &Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        ask(self.scratch.port("http"), method_and_path, &body).unwrap().parse().unwrap()
    }

    /// It writes beside its own files, and refuses to run as root.
    fn install(prefix: &Path) -> Self {
        let (scratch, home) = (Scratch::new(), prefix.join("libexec/opensearch"));
        run(Command::new("cp").arg("-r").arg(home).arg(scratch.path("home"))).success();
        fs::create_dir_all(scratch.path("home/plugins")).unwrap();
        let settings = "discovery.type: single-node\nnetwork.host: 127.0.0.1\nhttp.port: $PORT_http\n\
                        transport.port: $PORT_transport\ncluster.routing.allocation.disk.threshold_enabled: false\n";
        scratch.write("home/config/opensearch.yml", settings);
        if nix::unistd::geteuid().is_root() {
            run(Command::new("chown").args(["-R", &Self::NOBODY.to_string()]).arg(scratch.path("home"))).success();
        }
        OpenSearch { prefix: prefix.to_owned(), scratch }
    }
}

impl Server for OpenSearch {
    fn launch(&self) -> Process {
        let mut command = Command::new(self.scratch.path("home/bin/opensearch"));
        command.env("OPENSEARCH_JAVA_HOME", self.prefix.join("lib/jvm")).current_dir(self.scratch.dir());
        if nix::unistd::geteuid().is_root() {
            command.uid(Self::NOBODY).gid(Self::NOBODY);
        }
        Process::spawn(&mut command, &self.scratch.path("server.stderr"))
    }

    fn is_ready(&self) -> bool {
        ask(self.scratch.port("http"), "GET /_cluster/health?wait_for_status=yellow&timeout=1s", "").is_ok()
    }

    fn set_blocked(&self, is_blocked: bool) -> &'static str {
        self.ask("PUT /logs/_settings", &json!({"index.blocks.write": is_blocked}));
        "cluster_block_exception"
    }

    fn each_record(&self, visit: &mut dyn FnMut(&str, &str)) {
        self.ask("POST /logs/_refresh", &Value::Null);
        let mut page =
            self.ask("POST /logs/_search?scroll=5m", &json!({"size": 10_000, "_source": ["msg"], "sort": ["_doc"]}));
        while let Some(hits) = page["hits"]["hits"].as_array().filter(|hits| !hits.is_empty()) {
            hits.iter().for_each(|hit| visit(hit["_id"].as_str().unwrap(), hit["_source"]["msg"].as_str().unwrap()));
            page = self.ask("POST /_search/scroll", &json!({"scroll": "5m", "scroll_id": page["_scroll_id"]}));
        }
    }
}

/// `logs` is a data stream, which takes less than an index does.
#[test]
#[ignore = "it needs OpenSearch, which takes 740 MB; docs/testing.md has the command"]
fn opensearch_holds_exactly_once_every_record_that_it_did_not_refuse() {
    let server = OpenSearch::install(&fs::canonicalize(std::env::var_os("OPENSEARCH").expect("$OPENSEARCH")).unwrap());
    let process = launch(&server);
    let template =
        json!({"settings": {"number_of_replicas": 0}, "mappings": {"properties": {"fields.n": {"type": "long"}}}});
    server.ask(
        "PUT /_index_template/logs",
        &json!({"index_patterns": ["logs"], "data_stream": {}, "template": template}),
    );
    let to =
        format!(r#"Elasticsearch(url: "http://localhost:{}", index: "logs", gzip: true)"#, server.scratch.port("http"));
    let (tally, equal) = deliver_through_faults(Daemon::prepare(&config(&to)), &server, process);
    assert_eq!((tally.numbered.repeated, tally.equal), (0, [equal; 2]));
}
