//! Handler pools as the daemon's `Program` destination. Each handler is a shell script, run in the directory `h`.

mod dead_letters;
mod delivery;
mod failures;
mod stops;

use std::fs;

use crate::harness::handlers::install;
use crate::harness::{Daemon, Sender};

const DEAD_LETTERS: &str = "state/db.dead-letters";

fn config(keys: &str) -> String {
    format!(
        r#"(watchdog: "20s", inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}}, outputs: {{
            "db": (from: ["in"], to: Program(command: ["sh", "$DIR/handler"], {keys}), format: Raw),
            "file": (from: ["in"], to: File(path: "$DIR/file")),
        }})"#
    )
}

fn start(script: &str, keys: &str) -> (Daemon, Sender) {
    let mut daemon = Daemon::prepare(&config(keys));
    install(&daemon, script);
    daemon.launch();
    let sender = Sender::tcp(daemon.port("in"));
    (daemon, sender)
}

fn wait_for_written(daemon: &Daemon, count: u64) {
    daemon.wait_for_status("every line to be answered", |status| status.output("db", "written") == count);
}

fn wait_for_error(daemon: &Daemon, words: &str) {
    crate::harness::relaying::wait_for_error(daemon, "db", words);
}

fn wait_until_ok(daemon: &Daemon) {
    daemon.wait_for_status("it to be well", |status| status.json["outputs"]["db"]["state"] == "ok");
}

fn set_aside(daemon: &Daemon) -> Vec<std::path::PathBuf> {
    let files = fs::read_dir(&daemon.state_dir).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.to_string_lossy().contains(".unreadable.")).collect()
}
