//! The start of the file outputs, their timers, the supervisor's commands, and their end.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use ringlog_child::{ChildContext, Delivery, Link, Received, Sink};
use ringlog_ipc::rotation::{RotationCommand, period_end};
use ringlog_ipc::{CounterKind, Descriptor, FromChild, Route, ToChild};
use ringlog_plan::{Destination, Output};
use ringlog_queue::Outgoing;
use ringlog_sys::poll::PollSet;
use ringlog_syslog::{Format, PathRenderer};

use super::failures::Failures;
use super::handle::FileContext;
use super::index::Indexing;
use super::journal::Journal;
use super::slots::IDLE_CHECK;
use super::unreleased::Unreleased;
use super::waiting::Waiting;
use super::{FileOutput, Files, Writer, opening, recovery};
use crate::demux::Demux;
use crate::render::Renderer;

impl Files {
    /// Completes what a predecessor left in the journal.
    pub fn new(child: &mut ChildContext, outputs: &[&Output]) -> Result<Self> {
        let writer = Writer::new(child, outputs)?;
        Ok(Files {
            demux: Demux::new(child, outputs, outputs.iter().map(|output| Route::to(*output)).collect()),
            renderers: outputs.iter().map(|output| Renderer::new(output, child)).collect(),
            compressing: (0..outputs.len()).filter(|&index| outputs[index].compress_repeats.is_some()).collect(),
            resume: writer.journal.as_ref().and_then(Journal::checkpoint),
            writer,
        })
    }

    fn flush_repeats(&mut self, at_end: bool) {
        let writer = &mut self.writer;
        for &output in &self.compressing {
            self.renderers[output].flush_repeats(at_end, |record, format| writer.add_line(output, record, format));
        }
        writer.commit();
        if !writer.has_given_up {
            // No release follows these lines.
            self.compressing.iter().for_each(|&output| writer.unreleased.forget_own(output, &writer.journal));
        }
    }
}

impl Sink for Files {
    /// Only in models 1 to 3, where there is no queue.
    fn deliver(&mut self, frame: &Outgoing) {
        frame.shares.iter().for_each(|share| self.demux.routed[share.account].add(share.records));
        self.format(None, &Delivery::direct(frame.payload, frame.records));
        self.writer.commit();
    }

    fn tick(&mut self) {
        self.flush_repeats(false);
        let writer = &mut self.writer;
        if std::mem::take(&mut writer.is_overfull) {
            writer.trim();
        }
        if writer.rotate_at.is_some_and(|at| at <= Timestamp::now()) {
            let periods = writer.outputs.iter().filter_map(|output| output.target.rotate?.every);
            writer.rotate_at = periods.map(|period| period_end(period, Timestamp::now(), &writer.context.zone)).min();
            writer.rotate_idle(false);
        }
        writer.resume_if_due();
        writer.close_blocks(false);
        if writer.idle_check_at <= Instant::now() {
            writer.idle_check_at = Instant::now() + IDLE_CHECK;
            writer.check_idle();
        }
    }

    fn register(&mut self, poll: &mut PollSet) {
        self.compressing.iter().for_each(|&output| self.renderers[output].register(poll));
        if let Some(at) = self.writer.rotate_at {
            // The wall clock can jump during a sleep, which the next idle check then ends.
            let left = Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default();
            poll.at_most(left.min(IDLE_CHECK));
        }
        self.writer.waiting.resume_at.into_iter().for_each(|at| poll.until(at));
        self.writer.context.indexing.due_at.get().into_iter().for_each(|at| poll.until(at));
        poll.until(self.writer.idle_check_at);
    }

    fn handle(&mut self, received: &Received) {
        let writer = &mut self.writer;
        match &received.order {
            ToChild::Reopen => {
                writer.slots.iter_mut().for_each(|slot| slot.file.close());
                (0..writer.fixed_slots).for_each(|index| writer.open_if_fixed(index));
                writer.resume_soon();
            }
            ToChild::Retry => writer.resume_soon(),
            ToChild::Rotation(RotationCommand::RotateAll) => writer.rotate_idle(true),
            // Another process may have done it, and a pruned file takes up room for as long as it is open.
            ToChild::Rotation(RotationCommand::Rotated(log)) => {
                writer.by_path.get(&log.path).into_iter().for_each(|&index| writer.slots[index].file.close_if_moved());
            }
            _ => {}
        }
    }

    fn shrink(&mut self) -> bool {
        (self.writer.spare_buffers, self.writer.pending, self.writer.capacity, self.writer.spare_bytes) =
            Default::default();
        self.writer.journal.as_mut().is_none_or(Journal::shrink)
    }

    /// Writes what has been held back.
    fn is_drained(&mut self) -> bool {
        self.flush_repeats(true);
        self.writer.restore_deleted();
        self.writer.close_blocks(true);
        true
    }
}

impl Writer {
    fn new(child: &mut ChildContext, outputs: &[&Output]) -> Result<Self> {
        let has_journal = child.descriptors.contains_key(&Descriptor::Journal);
        let file = has_journal.then(|| child.take_locked(Descriptor::Journal)).transpose()?;
        let mut journal = file.map(|file| Journal::attach(file, child.run)).transpose()?;
        let (link, names) = (child.link.clone(), Vec::from_iter(outputs.iter().map(|output| &*output.name)));
        let output_by_name = names.iter().map(|&name| name.to_owned()).zip(0..).collect();
        let unfinished = journal.as_mut().map(|journal| recovery::unfinished(journal, &output_by_name, &link));
        anyhow::ensure!(journal.as_ref().is_none_or(Journal::claim_unfinished), "run_dir has no room for its journal");
        let outputs = outputs.iter().map(|output| FileOutput::new(output, &link)).collect::<Result<Vec<_>>>()?;
        let indexing = Rc::new(Indexing::new(link.clone(), child.run));
        let context =
            FileContext { link: link.clone(), indexing, zone: child.zone.clone(), has_other_writers: !has_journal };
        let mut writer = Writer {
            // It is due at once, for the periods that ended while nothing ran.
            rotate_at: outputs.iter().find_map(|output| output.target.rotate?.every).map(|_| Timestamp::MIN),
            unreleased: Unreleased::new(&link, &names, &journal),
            link,
            context: Rc::new(context),
            output_by_name,
            outputs,
            slots: Vec::new(),
            fixed_slots: 0,
            by_path: HashMap::new(),
            pending: Vec::new(),
            pending_bytes: 0,
            pending_closed: 0,
            throttled: Vec::new(),
            capacity: 0,
            journal,
            checkpoint: None,
            commits: 0,
            is_overfull: false,
            spare_buffers: Vec::new(),
            spare_bytes: 0,
            paths: PathRenderer::new(child.zone.clone()),
            path: Vec::new(),
            most_open: opening::most_open(&child.assignment)?,
            run_began: (child.run / 1_000_000) as i64,
            idle_check_at: Instant::now() + IDLE_CHECK,
            next_idle_check: 0,
            waiting: Waiting::new(&child.assignment),
            is_blocked: false,
            has_given_up: false,
        };
        for output in 0..writer.outputs.len() {
            if let Some(path) = writer.outputs[output].target.path.fixed() {
                writer.path = path.as_os_str().as_encoded_bytes().to_vec();
                writer.outputs[output].fixed_slot = Some(writer.slot_for_path(output));
            }
        }
        writer.fixed_slots = writer.slots.len();
        writer.recover(unfinished.unwrap_or_default());
        (0..writer.fixed_slots).for_each(|index| writer.open_if_fixed(index));
        if writer.outputs.iter().any(|output| output.target.seal.is_some()) {
            // A predecessor may have left a block open.
            writer.link.report(&FromChild::Indexed(Vec::new()));
        }
        Ok(writer)
    }

    fn rotate_idle(&mut self, asked: bool) {
        for output in 0..self.outputs.len() {
            if asked && self.outputs[output].fixed_slot.is_none() {
                self.rotate_many(output, true);
            }
            self.rotate_many_if_due(output);
        }
        for index in 0..self.slots.len() {
            let is_done = index >= self.fixed_slots && self.outputs[self.slots[index].opener].has_many_to_rotate();
            self.open_if_fixed(index);
            self.slots[index].file.rotate_idle(asked && !is_done);
            self.open_if_fixed(index);
        }
    }
}

impl FileOutput {
    fn new(output: &Output, link: &Link) -> Result<Self> {
        let Destination::File(target) = &output.to else { anyhow::bail!("output {}: it is no file", output.name) };
        let counter = |kind| link.page.counter(kind, &output.name);
        Ok(FileOutput {
            name: output.name.clone(),
            target: target.clone(),
            hides_names: matches!(output.format, None | Some(Format::Raw | Format::Template(_))),
            fixed_slot: None,
            dynamic_slots: 0,
            rotate_many_at: Timestamp::MIN,
            throttled: counter(CounterKind::Throttled),
            written: counter(CounterKind::Written),
            dropped: counter(CounterKind::OutputDropped),
            diverted: counter(CounterKind::Diverted),
            resumed: counter(CounterKind::Resumed),
            left_waiting: 0,
            failures: Failures::default(),
        })
    }
}
