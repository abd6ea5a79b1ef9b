//! Taking over the lines that a killed predecessor held.

use ringlog_child::ChildContext;

use super::log::State;
use super::{Channel, Joiner};

const MAX_CRASHES: u64 = 3;

impl Joiner {
    /// The timeouts start again.
    pub(super) fn take_over(&mut self, child: &ChildContext) {
        let mut bytes = Vec::new();
        let left = self.log.read(&mut bytes);
        if left.is_damaged {
            tracing::error!("the file of held lines is damaged; the lines after the damage are lost");
            child.link.count_damage();
        }
        self.offsets = left.offsets;
        let mut records = Vec::from_iter(left.records.into_values());
        records.sort_by_key(|(state, ..)| if let State::Finished(position) = state { position.0 } else { u64::MAX });
        let is_finished = |state: &State| matches!(state, State::Finished(_));
        let had_finished = records.iter().any(|(state, ..)| is_finished(state));
        let is_poison = self.log.count_crash(child.after_crash && had_finished) > MAX_CRASHES;
        let (mut poisoned, mut orphans) = (0, 0);
        for (state, envelope, message) in records {
            let Some(input) = self.inputs.iter().find(|input| input.plan.name == envelope.input).cloned() else {
                orphans += 1;
                continue;
            };
            if is_poison && is_finished(&state) {
                input.count(0, 1);
                poisoned += 1;
                continue;
            }
            let rules = self.rules[input.index].as_mut();
            let read = rules.map(|rules| (rules.read(&envelope, first_line(message.bytes)).header, rules.timeout));
            let (header, timeout) = read.unwrap_or_default();
            let channel = Channel { input: input.index, peer: envelope.peer, stream: 0 };
            let mut record = self.new_record(channel, &envelope, header, message.bytes.to_vec());
            (record.truncated, record.due) = (message.truncated, timeout);
            match state {
                State::Open { stream, is_latest } => {
                    record.channel.stream = stream;
                    self.hold(record, is_latest);
                }
                State::Finished(_) => self.push_finished(record),
            }
        }
        if poisoned > 0 {
            tracing::error!("dropped {poisoned} joined records, one of which kept crashing or stalling this process");
        }
        if orphans > 0 {
            tracing::warn!("dropped {orphans} joined records that were held for an input that is gone");
        }
        if left.is_damaged || poisoned + orphans > 0 {
            // The queues may have had the positions of the records that are missing. A repeat is better than a loss.
            self.log.change_id();
        }
        self.write_afresh();
        if self.finished.is_empty() {
            self.release();
        }
    }
}

fn first_line(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(b'\n', bytes).unwrap_or(bytes.len())]
}
