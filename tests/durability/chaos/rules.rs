//! The part of chaos that rules route: each message goes twice to one file, and once to the side that a table names.
//!
//! Each reload changes the table. A replay that saw another table than the first run would repeat or lose messages
//! between the two sides, or give the two copies of a message different sides.

use super::Chaos;
use super::audit::BATCH;
use crate::harness::{Sent, SequenceChecker};

pub const OUTPUTS: [&str; 3] = ["twice", "left", "right"];

pub const CONFIG: &str = r#"
    tables: {"sides": Csv(path: "$DIR/sides.csv")},
    filters: [(when: OneOf(Input, ["tcp", "udp", "unix"]), then: Call("split"))],
    rules: {"split": [
        (then: Put("$letter", "{msg:part=2,2..2}")),
        (then: Lookup(table: "sides", key: Named("$letter"), into: "row")),
        (then: Put("copy", "1")),
        (then: Emit("twice")),
        (then: First([(when: Equals(Named("row.side"), "L"), then: Emit("left")), (then: Emit("right"))])),
        (then: Put("copy", "2")),
        (then: Emit("twice")),
    ], "stump": [(then: Emit("stumps")), (then: Drop)]},"#;

pub const OUTPUT_CONFIG: &str = r#"
    "twice": (to: File(path: "$DIR/twice", index: true), format: Template("{.copy}{.row.side:nil} {msg}"), pool: "files"),
    "stumps": (to: File(path: "$DIR/stumps", index: true), pool: "files"),
    "left": (to: File(path: "$DIR/left", index: true), pool: "files"),
    "right": (to: File(path: "$DIR/right", index: true), pool: "right"),"#;

pub fn table(chance: &mut fastrand::Rng) -> String {
    let rows = ('a'..='z').map(|letter| format!("{letter},{}\n", if chance.bool() { 'L' } else { 'R' }));
    format!("letter,side\n{}", String::from_iter(rows))
}

impl Chaos {
    /// `routed` is how many messages the other outputs account for, and `uneven` by how many these may differ.
    pub(super) fn audit_rules(&self, sent: &[Sent], routed: i64, uneven: i64, counted: [i64; 3]) -> Result<(), String> {
        let (twice, mut copies) = (self.daemon.lines("twice"), [(); 2].map(|()| SequenceChecker::default()));
        twice.iter().for_each(|line| copies[usize::from(line.starts_with('2'))].add_line(line.as_bytes()));
        let mut sides = SequenceChecker::default();
        ["left", "right"].iter().for_each(|side| sides.follow(&self.daemon.path(side)));
        let ([first, second], sides) = (copies.map(|copy| copy.counts(sent)), sides.counts(sent));
        let complaint =
            |what| Err(format!("rules {what}: {routed} routed, {counted:?} counted; {first:?} {second:?} {sides:?}"));
        // The next start has another table, by which the messages in hand go to either side, both or neither.
        let in_hand = 3 * BATCH * u64::from(self.limits_met.killed_before_a_reload);
        if [&first, &second, &sides].iter().any(|it| it.repeated > in_hand || it.damaged + it.unexpected > 0)
            || first.reordered + second.reordered > 0
        {
            return complaint("tore, repeated or reordered lines");
        }
        // That can also shift the copies of the one message that each worker had published in part.
        let in_part = 3 * i64::from(self.limits_met.killed_before_a_reload);
        if ((first.delivered + second.delivered) as i64 + counted[0] - 2 * routed).abs() > 2 * uneven + in_part
            || (sides.delivered as i64 + counted[1] + counted[2] - routed).abs() > uneven + in_hand as i64
        {
            return complaint("disagree with the other outputs");
        }
        // Each sender's lines come from one worker, but those of other workers may stand between them.
        let of_copy = |copy| {
            let mut lines = Vec::from_iter(twice.iter().filter_map(|line| line.strip_prefix(copy)));
            lines.sort_unstable();
            lines
        };
        if counted[0] + uneven + in_hand as i64 == 0 && of_copy('1') != of_copy('2') {
            return complaint("gave a message's copies different sides");
        }
        Ok(())
    }
}
