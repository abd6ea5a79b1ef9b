//! TCP to an edge daemon, RELP from there to a collector of the same make, and one file. syslog-ng has no RELP.

use crate::bench::Bench;
use crate::configs::rsyslog_preamble;
use crate::contender::Contender;
use crate::harness::{Scratch, net};
use crate::meter;
use crate::table::Table;
use crate::traffic::Streams;

pub fn run(bench: &Bench) -> Table {
    let streams = Streams::plain(4, bench.scaled(1_000_000));
    let contenders = Contender::ALL.into_iter().filter(|contender| *contender != Contender::SyslogNg);
    bench.compare_among(contenders, |contender| {
        let [edge_config, collector_config] = configs(contender);
        let collector = contender.start(Scratch::new(), &collector_config);
        net::wait_for_tcp(collector.port("far"));
        let edge =
            contender.start(Scratch::new(), &edge_config.replace("$PORT_far", &collector.port("far").to_string()));
        net::wait_for_tcp(edge.port("in"));
        let (expected, edge_cpu) = ([("out".into(), streams.sent.concat())], edge.cpu_time());
        let mut delivery = meter::deliver(&collector, &expected, streams.connect(edge.port("in")));
        delivery.cpu += edge.cpu_time() - edge_cpu;
        delivery.peak_megabytes += edge.megabytes();
        delivery.outcome()
    })
}

/// Both have a window of 1024, which is ringlogd's default and eight times rsyslog's.
fn configs(contender: Contender) -> [String; 2] {
    let Contender::Rsyslog { threads } = contender else {
        return [
            r#"(
                inputs: {"in": Tcp(listen: "127.0.0.1:$PORT_in")},
                outputs: {"relay": (from: ["in"], to: Relp(address: "127.0.0.1:$PORT_far"), format: Rfc3164)},
            )"#,
            r#"(
                inputs: {"in": Relp(listen: "127.0.0.1:$PORT_far")},
                outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"), format: Traditional)},
            )"#,
        ]
        .map(String::from);
    };
    [
        r#"module(load="imptcp") module(load="omrelp")
        input(type="imptcp" address="127.0.0.1" port="$PORT_in")
        action(type="omrelp" target="127.0.0.1" port="$PORT_far" windowSize="1024" template="RSYSLOG_TraditionalForwardFormat")"#,
        r#"module(load="imrelp")
        input(type="imrelp" address="127.0.0.1" port="$PORT_far")
        action(type="omfile" file="$DIR/out" template="RSYSLOG_TraditionalFileFormat" ioBufferSize="256k")"#,
    ]
    .map(|config| rsyslog_preamble(threads) + config)
}
