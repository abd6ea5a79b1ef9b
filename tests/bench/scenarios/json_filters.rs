//! The costly path: RFC 5424 with structured data, ten text and ten regex filters, and JSON.

use crate::bench::Bench;
use crate::job::{Files, Input, Job};
use crate::meter;
use crate::table::Table;
use crate::traffic::Streams;

const HEADER: &str =
    r#"<134>1 2026-03-04T09:15:02.123456+01:00 origin numbered 812 REQ [meta@32473 zone="eu-1" tier="web"] "#;
const KEPT_IN_TWENTY: usize = 18;

pub fn run(bench: &Bench) -> Table {
    let job = Job { input: Input::Tcp { connections: 4 }, files: Files::FilteredJson, relay: false };
    let mut headers = vec![HEADER.to_owned(); KEPT_IN_TWENTY];
    // One for a text filter and one for a regex. Either would count as misrouted if it reached the file.
    headers.extend(["eth0 link is not ready ", "temperature 41C "].map(|unwanted| format!("{HEADER}{unwanted}")));
    let streams = Streams::mixed(4, bench.scaled(400_000), &headers);
    let expected = [(Job::FIRST_FILE.into(), streams.sent[..KEPT_IN_TWENTY].concat())];
    bench.compare(|contender| {
        let running = job.start(contender);
        meter::deliver(&running, &expected, streams.connect(running.port("in"))).outcome()
    })
}
