//! File outputs.
//!
//! `writer` gathers the lines for each file and writes them, `log_file` is one file with its `limits` and its `handle`,
//! `journal` is what makes a write happen exactly once, and a `waiting_file` holds lines that cannot be written yet.

mod handle;
mod journal;
mod limits;
mod log_file;
mod writer;

use anyhow::Result;
use ringlog_plan::Output;
use ringlog_queue::SourceOffset;
use ringlog_sys::poll::PollSet;

use super::render::Renderer;
use super::sorting::Sorter;
use journal::Progress;
use ringlog_child::{ChildContext, Delivery, Received};
use ringlog_ipc::{Counter, CounterKind, Route};
use writer::{Predecessor, Writer};

pub struct Files {
    renderers: Vec<Renderer>,
    sorter: Sorter,
    compressing: Vec<usize>,
    writer: Writer,
    /// How far the predecessor got.
    resume: Option<Progress>,
    is_from_earlier_run: bool,
    /// Frames before its mark were missing.
    has_gap: bool,
    /// One for each output.
    inherited: Vec<Inherited>,
}

/// The records of one output that the predecessor had not released.
struct Inherited {
    /// Their lines that this run has counted, less the records that have been read again.
    counted: u64,
    unreleased: Counter,
    /// For those that an earlier run had finished.
    skipped: Counter,
    dropped: Counter,
}

impl Files {
    pub fn new(child: &mut ChildContext, outputs: &[&Output]) -> Result<Self> {
        let (writer, Predecessor { progress: resume, is_from_earlier_run }) = Writer::new(child, outputs)?;
        let inherit = |output: &&Output| {
            let [unreleased, skipped, dropped] =
                [CounterKind::Unreleased, CounterKind::Skipped, CounterKind::OutputDropped]
                    .map(|kind| child.link.page.counter(kind, &output.name));
            Inherited { counted: unreleased.get(), unreleased, skipped, dropped }
        };
        let inherited = outputs.iter().map(inherit).collect();
        let renderers: Vec<_> = outputs.iter().map(|output| Renderer::new(output, child)).collect();
        let compressing = (0..renderers.len()).filter(|&index| renderers[index].compresses_repeats()).collect();
        let sorter = Sorter::new(child, outputs, outputs.iter().map(|output| Route::to(*output)).collect());
        Ok(Files { renderers, sorter, compressing, writer, resume, is_from_earlier_run, has_gap: false, inherited })
    }

    /// The predecessor has written lines of the records before this, though it may not have released them.
    pub fn predecessors_mark(&self) -> Option<SourceOffset> {
        let Progress { mark, outputs } = self.resume?;
        Some(SourceOffset { position: if outputs > 0 { mark.position.next() } else { mark.position }, ..mark })
    }

    /// The lines are safe by the time that [`Files::flush`] returns. `queue` is a place among the assignment's.
    pub fn add(&mut self, queue: Option<usize>, delivery: &Delivery) {
        let source = delivery.source;
        let resume = self.resume.filter(|resume| resume.mark.source == source);
        self.has_gap |= delivery.frame.records.is_empty() && resume.is_some();
        self.sorter.sort(
            queue,
            delivery,
            #[inline(always)]
            |position, rank, output, record| {
                if resume.is_some_and(|resume| (position, rank) < (resume.mark.position, resume.outputs)) {
                    let Inherited { counted, skipped, unreleased, .. } = &mut self.inherited[output];
                    if *counted == 0 && self.is_from_earlier_run {
                        skipped.add(1);
                        unreleased.add(self.writer.take_unreleased_earlier(output, 1));
                    }
                    return *counted = counted.saturating_sub(1);
                }
                self.writer.progress = Some(Progress { mark: SourceOffset { source, position }, outputs: rank });
                self.renderers[output].render(
                    record,
                    #[inline(always)]
                    |record, formatter| self.writer.write(output, record, formatter),
                );
            },
        );
        self.writer.progress =
            Some(Progress { mark: SourceOffset { source, position: delivery.frame.end }, outputs: 0 });
        if resume.is_some_and(|resume| delivery.frame.end <= resume.mark.position) {
            self.writer.progress = None;
        } else if resume.is_some() {
            self.resume = None;
        }
    }

    /// A release counts as dropped what is missing from a queue, though its lines may have been counted already.
    /// `is_behind` says that records before the predecessor's mark are yet to be read.
    pub fn note_release(&mut self, is_behind: bool) {
        for (place, output) in self.inherited.iter_mut().enumerate() {
            let mut earlier = 0;
            if !is_behind && self.has_gap {
                let saved = output.dropped.get().min(output.counted);
                earlier = self.writer.take_unreleased_earlier(place, output.dropped.get() - saved);
                output.dropped.subtract(saved + earlier);
                output.skipped.add(earlier);
                output.counted -= saved;
            } else if !is_behind {
                output.counted = 0;
                earlier = self.writer.take_unreleased_earlier(place, u64::MAX);
            }
            if earlier > 0 || output.unreleased.get() != output.counted {
                output.note_release(&self.writer, place);
            }
        }
        self.has_gap = self.has_gap
            && (self.inherited.iter().any(|output| output.counted > 0) || self.writer.has_unreleased_earlier());
    }

    pub fn is_blocked(&self) -> bool {
        self.writer.is_blocked
    }

    pub fn has_given_up(&self) -> bool {
        self.writer.has_given_up
    }

    pub fn flush(&mut self) {
        self.writer.commit();
    }

    pub fn tick(&mut self) {
        self.flush_repeats(false);
        self.writer.tick();
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.compressing.iter().for_each(|&output| self.renderers[output].register(poll));
        self.writer.register(poll);
    }

    pub fn handle(&mut self, order: &Received) {
        self.writer.handle(order);
    }

    /// Writes what has been held back.
    pub fn finish(&mut self) {
        self.flush_repeats(true);
        self.writer.restore_deleted();
    }

    fn flush_repeats(&mut self, at_end: bool) {
        for &output in &self.compressing {
            self.renderers[output]
                .flush_repeats(at_end, |record, formatter| self.writer.write(output, record, formatter));
        }
        self.writer.commit();
        if !self.writer.has_given_up {
            // No release follows these lines.
            self.compressing.iter().for_each(|&output| self.inherited[output].note_release(&self.writer, output));
        }
    }
}

impl Inherited {
    fn note_release(&self, writer: &Writer, place: usize) {
        self.unreleased.set(self.counted);
        writer.note_unreleased(place);
    }
}
