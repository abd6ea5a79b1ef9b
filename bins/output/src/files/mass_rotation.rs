//! Rotates the files of a path with fields in one request, once they are many. Each request lists their directory.

use jiff::Timestamp;
use ringlog_ipc::rotation::{RotationRequest, period_end};
use ringlog_ipc::{FromChild, Request};
use ringlog_plan::{PathBytes, ROTATED_TEXT};

use super::{FileOutput, Writer};

const MANY_FILES: u32 = 16;

impl FileOutput {
    pub(super) fn has_many_to_rotate(&self) -> bool {
        self.dynamic_slots > MANY_FILES && self.target.rotate.is_some()
    }
}

impl Writer {
    pub(super) fn rotate_many_if_due(&mut self, output: usize) {
        if self.outputs[output].has_many_to_rotate() && self.outputs[output].rotate_many_at <= Timestamp::now() {
            self.rotate_many(output, false);
        }
    }

    /// Rotates those whose period is over. If it was `asked` to, also those written in this run, unless they are few.
    pub(super) fn rotate_many(&mut self, output: usize, asked: bool) {
        // An earlier process may have written many more than this one knows.
        let at_least = if self.outputs[output].has_many_to_rotate() { 0 } else { MANY_FILES as usize + 1 };
        let FileOutput { name, target, rotate_many_at, .. } = &mut self.outputs[output];
        let Some(rotation) = target.rotate.filter(|rotation| asked || rotation.every.is_some()) else {
            return *rotate_many_at = Timestamp::MAX;
        };
        let now = Timestamp::now();
        let next_at = rotation.every.map_or(Timestamp::MAX, |period| period_end(period, now, &self.context.zone));
        if at_least == 0 {
            *rotate_many_at = next_at;
        }
        // A file's time comes from a coarser clock.
        let written_since = asked.then(|| self.run_began - 1);
        let request = RotationRequest::RotateMany { output: name.clone(), written_since, at_least };
        let answer = self.link.call(Request::Rotation(request));
        let (rotated, failure): (Vec<PathBytes>, _) =
            answer.map_or_else(|error| (Vec::new(), Some(error.to_string())), |(outcome, _)| outcome);
        for &index in rotated.iter().filter_map(|path| self.by_path.get(&path.0)) {
            let file = &mut self.slots[index].file;
            if file.handle.take().is_some() && rotation.announce {
                tracing::info!("{ROTATED_TEXT} {}", String::from_utf8_lossy(&file.path));
            }
        }
        for slot in self.slots[self.fixed_slots..].iter_mut().filter(|slot| slot.opener == output) {
            // Housekeeping may have come first.
            slot.file.close_if_moved();
            // Trying each by itself would hold up every other file.
            if let (Some(handle), Some(_)) = (&mut slot.file.handle, &failure) {
                handle.period_end = Some(next_at);
            }
            self.link.beat();
        }
        if let Some(why) = failure {
            tracing::error!("output {name}: cannot rotate {why}; it keeps growing until that is fixed");
            self.link.report(&FromChild::NotRotated { output: name.clone(), error: format!("cannot rotate {why}") });
        }
    }
}
