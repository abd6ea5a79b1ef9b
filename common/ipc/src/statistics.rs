//! The counters as lines of text, for `stats_interval` and for a `Stats` input.

use std::collections::HashMap;

use ringlog_plan::{Plan, Source, StatsFormat, StatsSource};
use serde::{Deserialize, Serialize};

use crate::status::Status;

const TOTAL: &str = "total";
/// The one counter that is a level, and so has no delta.
const QUEUED_BYTES: &str = "queued_bytes";

/// `total`, `input` or `output`, and a name.
type Subject = (&'static str, String);
type Counters = Vec<(&'static str, u64)>;

/// The counters that were last reported.
#[derive(Default, Serialize, Deserialize)]
pub struct Statistics(HashMap<String, HashMap<String, u64>>);

/// A plan has at most one.
pub fn stats_input(plan: &Plan) -> Option<(&str, &StatsSource)> {
    plan.inputs.iter().find_map(|input| match &input.source {
        Source::Stats(stats) => Some((input.name.as_str(), stats)),
        _ => None,
    })
}

impl Statistics {
    /// The totals, and each input and output whose counters have changed.
    pub fn changes(&mut self, status: &Status) -> Vec<String> {
        self.lines(status, |(origin, name), counters, earlier| match *origin {
            TOTAL => Some(pairs(counters)),
            _ => (earlier != counters).then(|| format!("{origin}={name} {}", pairs(counters))),
        })
    }

    /// The totals, and every input and output. Their names need no escaping.
    pub fn report(&mut self, status: &Status, stats: &StatsSource) -> Vec<String> {
        self.lines(status, |(origin, name), counters, earlier| {
            let mut counters = counters.to_vec();
            for ((key, count), (_, before)) in counters.iter_mut().zip(earlier).filter(|_| stats.deltas) {
                *count = count.saturating_sub(if *key == QUEUED_BYTES { 0 } else { *before });
            }
            let members: String = counters.iter().map(|(key, count)| format!(", \"{key}\": {count}")).collect();
            let json = format!("{{ \"name\": \"{name}\", \"origin\": \"{origin}\"{members} }}");
            Some(match stats.format {
                StatsFormat::Text => format!("{name}: origin={origin} {}", pairs(&counters)),
                StatsFormat::Json => json,
                StatsFormat::Cee => format!("@cee: {json}"),
            })
        })
    }

    /// `line` gets a subject's counters now, and those of the last report.
    fn lines(
        &mut self,
        status: &Status,
        line: impl Fn(&Subject, &[(&str, u64)], &[(&str, u64)]) -> Option<String>,
    ) -> Vec<String> {
        let (mut last, mut lines) = (std::mem::take(&mut self.0), Vec::new());
        for (subject, counters) in counters(status) {
            let name = format!("{} {}", subject.0, subject.1);
            let last = last.remove(&name).unwrap_or_default();
            let earlier = Vec::from_iter(counters.iter().map_while(|(key, _)| Some((*key, *last.get(*key)?))));
            lines.extend(line(&subject, &counters, &earlier));
            self.0.insert(name, counters.into_iter().map(|(key, count)| (key.to_owned(), count)).collect());
        }
        lines
    }
}

fn pairs(counters: &[(&str, u64)]) -> String {
    counters.iter().map(|(key, count)| format!("{key}={count}")).collect::<Vec<_>>().join(" ")
}

fn counters(Status { inputs, outputs, processes, .. }: &Status) -> Vec<(Subject, Counters)> {
    let at_inputs = inputs.values().map(|input| input.dropped + input.kernel_dropped);
    let totals = vec![
        ("received", inputs.values().map(|input| input.received).sum()),
        ("written", outputs.values().map(|output| output.written).sum()),
        ("dropped", at_inputs.chain(outputs.values().map(|output| output.dropped)).sum()),
        ("restarts", processes.iter().map(|process| process.restarts).sum()),
    ];
    let inputs = inputs.iter().map(|(name, it)| {
        let counters = vec![("received", it.received), ("dropped", it.dropped), ("kernel_dropped", it.kernel_dropped)];
        (("input", name.clone()), counters)
    });
    let outputs = outputs.iter().map(|(name, it)| {
        let counters = vec![("written", it.written), ("dropped", it.dropped), (QUEUED_BYTES, it.queued_bytes)];
        (("output", name.clone()), counters)
    });
    [((TOTAL, TOTAL.to_owned()), totals)].into_iter().chain(inputs).chain(outputs).collect()
}
