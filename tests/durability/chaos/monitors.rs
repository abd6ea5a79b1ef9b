//! The part of chaos that watches the daemon: the metrics must agree with the status, and the table of senders with what was sent.

use serde_json::Value;

use super::Chaos;
use crate::harness::http_client::try_get;
use crate::harness::{Status, wait_until};

pub const CONFIG: &str = r#"
    metrics: (listen: "127.0.0.1:$PORT_http", path: "$DIR/metrics.prom", interval: "1s"),
    senders: (silent_after: "2s", report_new: true),"#;

/// It sends only between the rounds, since a kill may cost the table a second's counts.
const PROBE: &str = "198.51.100.1";
const PROBE_MESSAGES: u64 = 100;

impl Chaos {
    pub(super) fn audit_metrics(&self, status: &Status) -> Result<(), String> {
        let body = |path| {
            try_get(self.daemon.port("http"), path).map(|got| got.body).map_err(|error| format!("{path}: {error}"))
        };
        let (ready, served, written) = (body("/ready")?, body("/metrics")?, self.daemon.read("metrics.prom"));
        for output in super::audit::counted_outputs() {
            for counter in ["routed", "written", "dropped"] {
                let value = status.output(output, counter);
                let line = format!("ringlogd_output_{counter}_total{{output=\"{output}\"}} {value}\n");
                if !served.contains(&line) || !written.contains(&line) {
                    return Err(format!("the metrics lack a line: {line}"));
                }
            }
        }
        if ready == "ready\n" { Ok(()) } else { Err(ready) }
    }

    /// Returns the count that the table must reach for the probe.
    pub(super) fn send_probe(&mut self) -> u64 {
        let before = self.received_from_probe();
        let sent = self.connect_as(PROBE, "in").send(PROBE_MESSAGES);
        self.series.push((sent, false));
        before + PROBE_MESSAGES
    }

    pub(super) fn check_senders(&self, due: u64) {
        wait_until("the table to count the probe", || self.received_from_probe() >= due);
        assert_eq!(self.received_from_probe(), due);
    }

    fn received_from_probe(&self) -> u64 {
        let table: Value = self.daemon.ctl(&["senders", "--json"]).success().parse().unwrap();
        let hosts = table["senders"].as_array().unwrap();
        assert!(hosts.iter().all(|host| self.peers.values().any(|peer| host["address"] == **peer)), "{table}");
        hosts.iter().filter(|host| host["address"] == PROBE).map(|host| host["received"].as_u64().unwrap()).sum()
    }
}
