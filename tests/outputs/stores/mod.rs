//! Destinations over HTTP. The output is `relay`, as in the tests of relays.

mod dead_letters;
mod elasticsearch;
mod ids;
mod lines;
mod loki;
mod otlp;
mod real;
mod setup;

use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::harness::{Daemon, DeliveryCounts, HttpRequest, Reply, Sender, Sent, SequenceChecker, relaying};

const OUTPUT: &str = "relay";

/// `to` may use `$URL`, which leads to the port `far`.
fn config(to: &str) -> String {
    relaying::config(&to.replace("$URL", "http://127.0.0.1:$PORT_far"))
}

fn send_texts(daemon: &Daemon, texts: &[&str]) {
    let lines = texts.iter().map(|text| format!("<14>Mar  4 09:15:02 web app[7]: {text}\n"));
    Sender::tcp(daemon.port("in")).send_raw(lines.collect::<String>());
}

fn dead_letters(daemon: &Daemon) -> Vec<Value> {
    let printed = daemon.ctl(&["dead-letters", "cat", OUTPUT, "--json"]).success();
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn counts<T: AsRef<[u8]>>(lines: impl IntoIterator<Item = T>, sent: &[Sent]) -> DeliveryCounts {
    let mut checker = SequenceChecker::default();
    lines.into_iter().for_each(|line| checker.add_line(line.as_ref()));
    checker.counts(sent)
}

/// Requests that are under way together can be stored in either order.
#[track_caller]
fn assert_each_once(counts: DeliveryCounts) {
    DeliveryCounts { reordered: 0, ..counts }.assert_exact();
}

/// Stores the lines of a request, unless one of them has the word `poison`.
#[derive(Clone, Default)]
struct Table(Arc<Mutex<Vec<String>>>);

impl Table {
    fn handler(&self) -> impl FnMut(&HttpRequest) -> Reply + use<> {
        let table = self.clone();
        move |request| match request.text().contains("poison") {
            true => Reply::with(400, "cannot parse a row"),
            false => table.store(request),
        }
    }

    fn store(&self, request: &HttpRequest) -> Reply {
        self.0.lock().unwrap().extend(request.text().lines().map(str::to_owned));
        Reply::with(200, "")
    }

    fn rows(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}
