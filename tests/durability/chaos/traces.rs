//! The part of chaos whose lines are joined, five to a record. A file gets each record, and two handlers share them.

use std::collections::BTreeSet;

use super::Chaos;
use crate::harness::{Sent, SequenceChecker};

pub const OUTPUTS: [&str; 2] = ["traces", "handlers"];
const LINES: u64 = 5;

/// No record times out, so only a fault that the manual names can split one.
pub const INPUT_CONFIG: &str = r#"
    "joined": Tcp(listen: "127.0.0.1:$PORT_joined", pool: "streams", proxy_from: ["127.0.0.1"],
                  record_start: "^seq=[0-9]+:[0-9]*[05] ", record_timeout: "1h"),"#;

pub const OUTPUT_CONFIG: &str = r#"
    "traces": (from: ["joined"], to: File(path: "$DIR/traces", index: true), format: Template("{msg}"), pool: "files"),
    "handlers": (from: ["joined"], to: Program(command: ["/bin/sh", "$DIR/handler"], handlers: 2), format: Template("{msg:part=1}")),"#;

fn first_word(line: &str) -> &str {
    line.split(' ').next().unwrap()
}

fn number_of(line: &str) -> Option<u64> {
    first_word(line).split_once(':')?.1.parse().ok()
}

impl Chaos {
    /// `counted` has the records that the input, the file and the handlers have dropped.
    pub(super) fn audit_traces(&self, counted: [i64; 3], allowed_repeats: u64) -> Result<(), String> {
        let (records, mut checker, mut split, mut stumps) =
            (self.daemon.lines("traces"), SequenceChecker::default(), BTreeSet::new(), 0);
        for record in &records {
            let mut lines = Vec::from_iter(record.split("#012"));
            stumps += u64::from(lines.pop_if(|line| !line.ends_with(';')).is_some());
            let numbers = Vec::from_iter(lines.iter().map(|line| number_of(line)));
            let first = numbers.first().copied().flatten().unwrap_or(0);
            if !numbers.iter().zip(first..).all(|(number, due)| *number == Some(due) && due / LINES == first / LINES) {
                return Err(format!("a record has another's lines: {record}"));
            }
            split.extend((first % LINES != 0).then_some(first_word(record)));
            lines.iter().for_each(|line| checker.add_line(line.as_bytes()));
        }
        let counts = checker.counts(&Vec::from_iter(self.traces.iter().map(|(sent, _)| *sent)));
        let lost_of = |&(sent, cut): &(Sent, bool)| {
            let missing = checker.missing(sent);
            let at_the_end =
                missing.iter().rev().zip((0..sent.count).rev()).take_while(|(a, b)| cut && *a == b).count();
            (missing.len() - at_the_end) as i64
        };
        let lost: i64 = self.traces.iter().map(lost_of).sum();
        if lost > LINES as i64 * (counted[0] + counted[1])
            || counts.repeated > LINES * allowed_repeats
            || counts.reordered + counts.damaged + counts.unexpected + counts.other_lines > 0
            || split.len() as u64 > self.limits_met.drains
            || stumps > self.limits_met.stops
        {
            return Err(format!(
                "traces: {lost} lost, {stumps} torn, split at {split:?}, counted {counted:?}; {counts:?}"
            ));
        }
        let handled = BTreeSet::from_iter(self.daemon.lines("h/out"));
        let unhandled = records.iter().filter(|record| !handled.contains(first_word(record))).count() as i64;
        let uneven = if self.limits_met.damaged_before_a_worker { counted[0] } else { 0 };
        if unhandled > counted[2] + uneven {
            return Err(format!("no handler got some records: {unhandled}, counted {counted:?}"));
        }
        Ok(())
    }
}
