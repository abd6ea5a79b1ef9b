//! `ringlogctl search`.

mod comparison;
mod files;
mod follow;
mod options;
mod tenants;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

/// `all` takes every line of the inputs `in` and `local`.
fn config(file_settings: &str, other_outputs: &str) -> String {
    format!(
        r#"(
            inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in"), "local": Unix(path: "$DIR/log")}},
            outputs: {{
                "all": (from: ["in", "local"], to: File(path: "$DIR/logs/all", index: true, {file_settings})),
                {other_outputs}
            }},
        )"#
    )
}

fn command(daemon: &Daemon, args: &[&str]) -> Command {
    let mut command = Command::new(RINGLOGCTL);
    command.arg("search").arg("--config").arg(&daemon.config_path).arg("--state-dir").arg(&daemon.state_dir);
    command.args(args.iter().map(|arg| daemon.expand(arg)));
    command
}

/// Without the progress that a slow machine would show.
fn search(daemon: &Daemon, args: &[&str]) -> Finished {
    let result = run(&mut command(daemon, args));
    let stderr = result.stderr.split_inclusive('\n').filter(|line| !line.contains(": searching: ")).collect();
    Finished { stderr, ..result }
}

/// The last word of each line.
fn words(text: &str) -> Vec<&str> {
    text.lines().map(|line| line.rsplit(' ').next().unwrap()).collect()
}

/// The last word of each line that is found, by a search that has nothing to remark.
#[track_caller]
fn found(daemon: &Daemon, args: &[&str]) -> String {
    let Finished { code, stdout, stderr } = search(daemon, args);
    assert_eq!((code, stderr.as_str()), (i32::from(stdout.is_empty()), ""), "{args:?}");
    words(&stdout).join(" ")
}

/// Sends lines to `in`, and waits until the last is in `file`.
fn send(daemon: &Daemon, file: &str, lines: &[impl AsRef<str>]) {
    let text = String::from_iter(lines.iter().map(|line| format!("{}\n", line.as_ref())));
    Sender::tcp(daemon.port("in")).send_raw(&text);
    wait_for_word(daemon, file, words(&text).last().unwrap());
}

/// Returns the file's text once a line of it ends with this word.
#[track_caller]
fn wait_for_word(daemon: &Daemon, file: &str, word: &str) -> String {
    let text = || fs::read_to_string(daemon.path(file)).ok();
    wait_for(&format!("{word} in {file}"), || text().filter(|text| text.ends_with('\n') && words(text).contains(&word)))
}

/// Lines of about 100 bytes that end in `nNUMBER`. Their own times run backwards.
fn numbered(numbers: std::ops::Range<usize>) -> Vec<String> {
    let line = |n| format!("<14>1 2020-01-01T00:00:00.{:06}Z web app - - - {} n{n}", 999_999 - n, "x".repeat(50));
    numbers.map(line).collect()
}

fn names(numbers: std::ops::Range<usize>) -> String {
    Vec::from_iter(numbers.map(|n| format!("n{n}"))).join(" ")
}

fn now() -> String {
    jiff::Timestamp::now().to_string()
}

/// Each log's, oldest first.
fn indexes(daemon: &Daemon) -> Vec<PathBuf> {
    glob::glob(&daemon.expand("$DIR/state/index/logs/*/*.index")).unwrap().map(Result::unwrap).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn rotate_and_compress(daemon: &Daemon) {
    daemon.ctl(&["rotate"]).success();
    let is_pending = |path: &PathBuf| path.to_str().unwrap().contains(".20") && path.extension().unwrap() != "gz";
    wait_until("compression", || !daemon.files_in("logs").iter().any(is_pending));
}

/// `how` is for logrotate's config.
fn logrotate(daemon: &Daemon, how: &str) {
    let config =
        daemon.write("logrotate.conf", &format!("$DIR/logs/all {{\nrotate 9\n{}\n}}\n", how.replace(' ', "\n")));
    run(Command::new("logrotate").arg("--force").arg("--state").arg(daemon.path("logrotate.state")).arg(config))
        .success();
    daemon.ctl(&["reopen"]).success();
}
