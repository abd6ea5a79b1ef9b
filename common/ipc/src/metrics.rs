//! The status in Prometheus's text format, and as lines for the log. Names are never removed or renamed.

use crate::OutputState;
use crate::senders::{NamedHost, SendersStatus};
use crate::status::{DaemonState, InputStatus, OutputStatus, ProcessStatus, QueueStatus, RuleStatus, Status};

/// A name, its help, and how to get its value. A name that ends in `_total` is a counter.
type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

const DAEMON: &[Metric<Status>] = &[
    ("start_time_seconds", "When the daemon started, since the epoch.", |s| s.started as u64),
    ("reloads_total", "Reloads that were accepted.", |s| s.reloads),
    ("config_refused", "Whether the latest reload was refused.", |s| s.refusal.is_some().into()),
    ("damaged_files_total", "Stored files that were found damaged.", |s| s.damaged_files),
    ("held_back", "Whether a full queue is holding back the inputs.", |s| s.held_back.into()),
    ("senders_untracked_total", "Messages from hosts that the table had no room for.", |s| s.senders_untracked),
];
const PROCESSES: &[Metric<ProcessStatus>] = &[
    ("process_up", "Whether the process is running.", |p| p.pid.is_some().into()),
    ("process_restarts_total", "Times that the process died or stalled, and was replaced.", |p| p.restarts),
];
const INPUTS: &[Metric<InputStatus>] = &[
    ("input_received_total", "Messages received, dropped ones too.", |i| i.received),
    ("input_dropped_total", "Messages dropped for a limit or a full queue.", |i| i.dropped),
    ("input_kernel_dropped_total", "Datagrams that the kernel dropped.", |i| i.kernel_dropped),
    ("input_connections", "Open connections.", |i| i.connections),
];
const OUTPUTS: &[Metric<OutputStatus>] = &[
    ("output_up", "Whether the destination takes records.", |o| (o.state == OutputState::Ok).into()),
    ("output_routed_total", "Records that the output takes: written, queued and dropped.", |o| o.routed),
    ("output_queued", "Records that wait.", |o| o.queued),
    ("output_written_total", "Records delivered.", |o| o.written),
    ("output_dropped_total", "Records dropped.", |o| o.dropped),
    ("output_throttled_total", "Those of the dropped records that its throttle left out.", |o| o.throttled),
    ("output_dead_letters_total", "Dropped records that were kept as dead letters.", |o| o.dead_letters),
    ("output_queued_bytes", "Bytes in the queues that feed the output.", |o| o.queued_bytes),
];
const RULES: &[Metric<RuleStatus>] = &[
    ("rule_dropped_total", "Records that the rule dropped.", |r| r.dropped),
    ("rule_failed_total", "Times that the rule could not parse, convert or find a value.", |r| r.failed),
    ("rule_limited_total", "Times that the rule left something out for a limit.", |r| r.limited),
];
const QUEUES: &[Metric<QueueStatus>] = &[
    ("queue_ring_size_bytes", "The size of the ring.", |q| q.ring_size),
    ("queue_ring_bytes", "Bytes waiting in the ring.", |q| q.ring_bytes),
    ("queue_spool_bytes", "Bytes waiting in the spool.", |q| q.spool_bytes),
    ("queue_oldest_age_seconds", "The age of the oldest record, or 0.", |q| q.oldest_age_seconds.unwrap_or(0)),
];
const SENDERS: &[Metric<SendersStatus>] = &[
    ("senders_known", "Hosts that are known, silent ones too.", |s| s.known),
    ("senders_new", "Hosts that have sent only a few datagrams.", |s| s.new),
    ("senders_silent", "Known hosts that have fallen silent.", |s| s.silent),
];
const SILENT: &[Metric<NamedHost>] = &[("sender_silent", "One of the first 100 silent hosts.", |_| 1)];

/// Of a daemon that does not answer, it says only that.
pub fn metrics(status: &Status) -> String {
    let mut text = String::new();
    let is_up = matches!(status.state, DaemonState::Running | DaemonState::Reloading | DaemonState::Stopping);
    add(&mut text, &[("up", "Whether the daemon answers.", |up| u64::from(*up))], [(String::new(), &is_up)]);
    if !is_up {
        return text;
    }
    let version = labels(&[("version", &status.version)]);
    add(&mut text, &[("build_info", "The release, as a label.", |()| 1)], [(version, &())]);
    add(&mut text, DAEMON, [(String::new(), status)]);
    let process =
        |p: &ProcessStatus| labels(&[("role", p.role.name()), ("pool", &p.pool), ("index", &p.index.to_string())]);
    add(&mut text, PROCESSES, status.processes.iter().map(|p| (process(p), p)));
    add(&mut text, INPUTS, status.inputs.iter().map(|(name, input)| (labels(&[("input", name)]), input)));
    add(&mut text, OUTPUTS, status.outputs.iter().map(|(name, output)| (labels(&[("output", name)]), output)));
    add(&mut text, RULES, status.rules.iter().map(|(name, rule)| (labels(&[("rule", name)]), rule)));
    let queue = |q: &QueueStatus| {
        labels(&[("queue", &q.name), ("producer", &q.producer), ("consumer", q.consumer.as_deref().unwrap_or(""))])
    };
    add(&mut text, QUEUES, status.queues.iter().map(|q| (queue(q), q)));
    if let Some(senders) = &status.senders {
        add(&mut text, SENDERS, [(String::new(), senders)]);
        let host = |h: &NamedHost| labels(&[("address", &h.address.to_string()), ("name", &h.name)]);
        add(&mut text, SILENT, senders.silent_hosts.iter().map(|h| (host(h), h)));
    }
    text
}

fn add<'a, T: 'a>(text: &mut String, metrics: &[Metric<T>], subjects: impl IntoIterator<Item = (String, &'a T)>) {
    let subjects: Vec<_> = subjects.into_iter().collect();
    for (name, help, value) in metrics {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        *text += &format!("# HELP ringlogd_{name} {help}\n# TYPE ringlogd_{name} {kind}\n");
        for (labels, subject) in &subjects {
            *text += &format!("ringlogd_{name}{labels} {}\n", value(subject));
        }
    }
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let pairs: Vec<String> = pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
    format!("{{{}}}", pairs.join(","))
}
