//! Look-up tables: what they answer, how they are reloaded, and what a bad file does.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::PathBuf;

use crate::harness::{
    Daemon, Finished, Load, Peer, Scratch, Sender, Signal, net, procfs, run, signal, skip, wait_until,
};

/// Each message's text is looked up in `table`, and the file `out` gets the text and the answer.
fn config(settings: &str, table: &str) -> String {
    format!(
        r#"({settings}
            tables: {{"assets": {table}}},
            inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in", filters: [
                (then: Lookup(table: "assets", key: Msg, into: "found")),
            ])}},
            outputs: {{"out": (from: ["in"], to: File(path: "$DIR/out"), format: Template("{{msg}} {{.found}}"))}},
        )"#
    )
}

const CSV: &str = r#"Csv(path: "$DIR/assets.csv")"#;

fn start(settings: &str, table: &str, rows: &str) -> Daemon {
    let mut daemon = Daemon::prepare(&config(settings, table));
    daemon.write("assets.csv", rows);
    daemon.launch();
    daemon
}

#[track_caller]
fn ask(daemon: &Daemon, sender: &mut Sender, key: &str) -> String {
    let before = daemon.lines("out").len();
    sender.send_raw(format!("<13>Mar  4 09:15:02 host app: {key}\n"));
    daemon.wait_for_lines("out", before + 1)[before][key.len()..].trim().to_owned()
}

fn check(daemon: &Daemon) -> Finished {
    run(daemon.command().arg("--check"))
}

#[test]
fn every_model_answers_from_a_table_and_reloads_it_with_connections_open() {
    let table = r#"Csv(path: "$DIR/assets.csv", key: "net", default: {"zone": "outside"})"#;
    for model in 1..=6 {
        let rows = "\u{feff}zone,net\r\noffice,10.0.0.0/8\r\n\r\n\"dmz, rack 4\",10.1.0.0/16\r\nlab,2001:db8::/32\r\n";
        let daemon = start(&format!("model: {model},"), table, rows);
        let mut sender = Sender::tcp(daemon.port("in"));
        let answers = ["10.2.0.1", "10.1.0.1", "2001:db8::7", "192.0.2.1"].map(|key| ask(&daemon, &mut sender, key));
        assert_eq!(answers, ["office", "dmz, rack 4", "lab", "outside"].map(|zone| format!(r#"{{"zone":"{zone}"}}"#)));
        daemon.write("assets.csv", "zone,net\nmoved,10.0.0.0/8\n");
        daemon.ctl(&["reload"]).success();
        assert_eq!(ask(&daemon, &mut sender, "10.1.0.1"), r#"{"zone":"moved"}"#, "model {model}");
        assert!(!daemon.stderr().contains("restarting"), "model {model}: {}", daemon.stderr());
    }
}

#[test]
fn only_a_changed_table_replaces_workers_and_one_copy_stays_in_memory() {
    let daemon = start("", CSV, "key,v\na,1\n");
    let is_tables = |file: &PathBuf| file.to_string_lossy().contains("memfd:tables");
    let copies = || procfs::descriptors(daemon.pid()).into_iter().filter(is_tables).count();
    let pids = || ["reader", "worker", "output"].map(|role| daemon.pids(role));
    let before = pids();
    daemon.write("assets.csv", "key,v\na,1\n");
    daemon.ctl(&["reload"]).success();
    assert_eq!((pids(), copies()), (before.clone(), 1));
    daemon.write("assets.csv", "key,v\na,2\n");
    daemon.ctl(&["reload"]).success();
    let after = pids();
    assert!(after[0] == before[0] && after[1] != before[1] && after[2] == before[2], "{before:?} {after:?}");
    assert_eq!(copies(), 1);
    assert!(!procfs::mapped_files(daemon.pid()).iter().any(is_tables));
}

#[test]
fn worker_killed_during_a_reload_finishes_with_the_old_table() {
    const CONFIG: &str = r#"(
        watchdog: "1h", drain_timeout: "1h",
        tables: {"routes": Json(path: "$DIR/routes.json")},
        inputs: {
            "in": Tcp(listen: "127.0.0.1:$PORT_in", filters: [(then: Lookup(table: "routes", key: App, into: "to"))]),
            "idle": Unix(path: "$DIR/log.sock"),
        },
        outputs: {
            "all": (from: ["in"], to: File(path: "$DIR/all"), format: Template("{.to} {msg}")),
            "old": (when: Equals(Named("to"), "old"), to: File(path: "$DIR/old"), pool: "old"),
            "new": (when: Equals(Named("to"), "new"), to: File(path: "$DIR/new"), pool: "new"),
        },
    )"#;
    let mut daemon = Daemon::prepare(CONFIG);
    daemon.write("routes.json", r#"{"numbered": "old"}"#);
    daemon.launch();
    let load = Load::start(Sender::tcp(daemon.port("in")), 5000);
    daemon.wait_for_lines("old", 100);
    let (stopped, local) = (daemon.signal("worker.network", Signal::SIGSTOP), daemon.pids("worker.local"));
    let backlog_end = daemon.lines("all").len() as u64 + 1000;
    daemon.wait_for_status("a backlog", |status| status.input("in", "received") >= backlog_end);
    daemon.write("routes.json", r#"{"numbered": "new"}"#);
    daemon.hang_up();
    // Both workers are told to drain at once, and the idle one then exits.
    wait_until("the workers' turn to drain", || !procfs::is_alive(local[0]));
    signal(stopped[0], Signal::SIGKILL);
    daemon.wait_for_lines("new", 100);
    let sent = load.finish().sent();
    daemon.expect_exactly("all", &[sent]);
    let lines = daemon.lines("all");
    let old = lines.iter().take_while(|line| line.starts_with("old ")).count();
    assert!(old as u64 >= backlog_end && lines[old..].iter().all(|line| line.starts_with("new ")), "{old} old lines");
    daemon.stop();
    assert_eq!([daemon.lines("old").len(), daemon.lines("new").len()], [old, lines.len() - old]);
    assert!(daemon.stderr().contains("restarting worker.network.0"));
}

#[test]
fn broken_table_fails_the_check_and_a_reload_and_the_old_one_stays() {
    let daemon = start("", CSV, "key,v\na,1\na,2\n");
    let plan = check(&daemon).success();
    assert!(plan.contains("assets: 1 row,") && plan.contains("assets.csv:3: this row gives an earlier key"), "{plan}");
    daemon.write("assets.csv", "key,v\na,3\nb\n");
    for (refusal, code) in [(check(&daemon), 78), (daemon.ctl(&["reload"]), 1)] {
        let names_both =
            ["assets.csv:3: the header has 2 cells", "ringlogd.ron:2"].map(|it| refusal.stderr.contains(it));
        assert_eq!((refusal.code, names_both), (code, [true; 2]), "{refusal:?}");
    }
    daemon.signal("worker", Signal::SIGKILL);
    assert_eq!(ask(&daemon, &mut Sender::tcp(daemon.port("in")), "a"), r#"{"v":"1"}"#);
}

#[test]
fn missing_table_is_empty_until_it_appears_and_then_no_other_is_read_again() {
    let both = config("", r#"Json(path: "$DIR/late.json", default: "none"), "other": Csv(path: "$DIR/other.csv")"#);
    let second = r#"(when: Equals(Msg, "b"), then: Lookup(table: "other", key: Msg, into: "found")),])"#;
    let mut daemon = Daemon::prepare(&both.replace("])", second));
    daemon.write("other.csv", "key,v\nb,1\n");
    assert!(check(&daemon).stderr.contains("late.json: No such file"));
    daemon.launch();
    assert!(daemon.wait_for_stderr("late.json").contains("for now the table has no rows"));
    let mut sender = Sender::tcp(daemon.port("in"));
    assert_eq!(ask(&daemon, &mut sender, "a"), "none");
    daemon.write("other.csv", "key,v\nhalf a ro");
    daemon.write("late.json", r#"{"a": [1, true]}"#);
    wait_until("the table to be used", || ask(&daemon, &mut sender, "a") == "[1,true]");
    assert_eq!(ask(&daemon, &mut sender, "b"), r#"{"v":"1"}"#);
}

#[test]
fn lookup_in_an_unknown_table_is_refused_at_its_line() {
    let daemon = Daemon::prepare(&config("", CSV).replace(r#"table: "assets""#, r#"table: "asets""#));
    let refusal = check(&daemon);
    let says = ["no table \"asets\"", "did you mean `assets`?", "ringlogd.ron:4"].map(|it| refusal.stderr.contains(it));
    assert_eq!((refusal.code, says), (78, [true; 3]), "{refusal:?}");
}

#[test]
fn bad_entry_of_a_table_causes_no_error_where_it_is_named() {
    let deep = format!(r#"Json(path: "a", default: {}{})"#, "[".repeat(17), "]".repeat(17));
    let cases = [
        (r#"Cvs(path: "a")"#, "did you mean `Csv`?"),
        (r#"Csv(path: "a", delimiter: "::")"#, "one ASCII character"),
        (r#"Csv(path: "")"#, "`path` cannot be used"),
        (&deep, "does not fit into a record's fields"),
    ];
    for (table, wanted) in cases {
        let refusal = check(&Daemon::prepare(&config("", table))).stderr;
        assert!(refusal.matches("error: ").count() == 1 && refusal.contains(wanted), "{refusal}");
    }
}

#[test]
fn route_answers_from_the_table() {
    let daemon = Daemon::prepare(&config("", r#"Csv(path: "$DIR/assets.csv", delimiter: ";", ignore_case: true)"#));
    daemon.write("assets.csv", "host;owner\nWeb7;ann\n");
    let config = daemon.config_path.to_str().unwrap();
    let text = daemon.ctl(&["route", "--config", config, "--input", "in", "<13>Mar  4 09:15:02 h app: WEB7"]).success();
    assert!(text.contains(r#"WEB7 {"owner":"ann"}"#), "{text}");
}

#[test]
fn another_user_may_own_a_table_but_not_point_it_at_roots_files() {
    if skip::without_root() {
        return;
    }
    let daemon = Daemon::prepare(&config("", r#"Csv(path: "$DIR/job/assets.csv")"#));
    let (table, secret) = (daemon.write("job/assets.csv", "key,v\na,1\n"), daemon.write("secret", "key,v\nb,2\n"));
    for path in [&table, &daemon.path("job")] {
        chown(path, Some(1500), Some(1500)).unwrap();
    }
    fs::set_permissions(&table, Permissions::from_mode(0o600)).unwrap();
    assert!(check(&daemon).success().contains("assets: 1 row"));
    fs::set_permissions(&table, Permissions::from_mode(0o666)).unwrap();
    assert!(check(&daemon).stderr.contains("everyone can write it"));
    fs::remove_file(&table).unwrap();
    symlink(&secret, &table).unwrap();
    assert!(check(&daemon).stderr.contains("is a symlink below a directory that others can write"));
    fs::remove_file(&table).unwrap();
    fs::hard_link(&secret, &table).unwrap();
    assert!(check(&daemon).stderr.contains("has other hard links"));
}

#[test]
fn million_rows_fit_the_planner() {
    let row = |number: u32| format!("{}/28,team-{number}\n", std::net::Ipv4Addr::from_bits(number << 4));
    let daemon = start("", CSV, &format!("net,owner\n{}", (0..1_000_000).map(row).collect::<String>()));
    let mut sender = Sender::tcp(daemon.port("in"));
    assert_eq!(ask(&daemon, &mut sender, "0.244.35.255"), r#"{"owner":"team-999999"}"#);
    assert_eq!(ask(&daemon, &mut sender, "0.244.36.0"), "");
}

const RSYSLOG_CONFIG: &str = r#"
module(load="imtcp")
input(type="imtcp" address="127.0.0.1" port="$PORT_in" ruleset="in")
lookup_table(name="by name" file="$DIR/string.json")
lookup_table(name="array" file="$DIR/array.json" reloadOnHUP="off")
lookup_table(name="sparse" file="$DIR/sparse.json" reloadOnHUP="on")
template(name="all" type="string" string="%msg%|%$.string%|%$.array%|%$.sparse%\n")
ruleset(name="in") {
    set $.string = lookup("by name", $msg);
    set $.array = lookup("array", $msg);
    set $.sparse = lookup("sparse", $msg);
    action(type="omfile" file="$DIR/out" template="all")
}
"#;

const RSYSLOG_KEYS: &str = "a A 10.0.0.1 10.0.0.0/8 7 07 7x 6 8 9 0 -4294967289 x 99 100 2147483646 4294967303 ";

fn write_rsyslogs_tables(scratch: &Scratch, seven: &str) {
    let row = |index: &str, value: &str| format!(r#"{{"index": {index}, "value": {value}}}"#);
    let table = |name: &str, head: &str, rows: &[String]| {
        scratch.write(name, &format!(r#"{{"version": 1, {head} "table": [{}]}}"#, rows.join(",\n")));
    };
    let texts = [row("\"a\"", r#""x\"é""#), row("\"10.0.0.0/8\"", "true"), row("7", seven), row("\"\"", "1.50")];
    table("string.json", r#""nomatch": "none","#, &texts);
    table("array.json", r#""type": "array","#, &[row("8", "80"), row("7", seven), row("\"9\"", "\"nine\"")]);
    let ranges = [row("100", "\"many\""), row("7", seven), row("9", "\"\""), row("2000000000", "\"most\"")];
    table("sparse.json", r#""type": "sparseArray", "nomatch": 0,"#, &ranges);
}

fn answers_to_rsyslog_keys(scratch: &Scratch) -> Vec<String> {
    net::wait_for_tcp(scratch.port("in"));
    let lines: Vec<String> = RSYSLOG_KEYS.split(' ').map(|key| format!("<13>1 - host app - - - {key}\n")).collect();
    Sender::tcp(scratch.port("in")).send_raw(lines.concat());
    scratch.wait_for_lines("out", lines.len())
}

#[test]
fn rsyslogs_tables_answer_as_in_rsyslog_before_and_after_convert() {
    let mut daemon = Daemon::prepare("");
    write_rsyslogs_tables(&daemon, "\"seven\"");
    let original = daemon.write("rsyslog.conf", RSYSLOG_CONFIG);
    daemon.set_config(&daemon.ctl(&["convert", original.to_str().unwrap()]).success());
    daemon.launch();
    let converted = answers_to_rsyslog_keys(&daemon);
    assert_eq!(
        converted[4..10],
        [
            "7|seven|seven|seven",
            "07|none|seven|seven",
            "7x|none|seven|seven",
            "6|none||0",
            "8|none|80|seven",
            "9|none|nine|"
        ]
    );
    daemon.stop();
    fs::remove_file(daemon.path("out")).unwrap();
    daemon.config_path = original;
    daemon.launch();
    assert_eq!(answers_to_rsyslog_keys(&daemon), converted);
    fs::remove_file(daemon.path("out")).unwrap();
    write_rsyslogs_tables(&daemon, "\"new\"");
    daemon.ctl(&["reload"]).success();
    assert_eq!(answers_to_rsyslog_keys(&daemon)[4], "7|new|seven|new");
    if !skip::without_peer(Peer::Rsyslog) {
        let scratch = Scratch::new();
        write_rsyslogs_tables(&scratch, "\"seven\"");
        let _rsyslog = Peer::Rsyslog.start(&scratch, RSYSLOG_CONFIG);
        assert_eq!(answers_to_rsyslog_keys(&scratch), converted);
    }
}
