//! File outputs.
//!
//! `writer` gathers the lines for each file and writes them, `log_file` is one file with its `limits` and its `handle`,
//! `journal` is what makes a write happen exactly once, and a `waiting_file` holds lines that cannot be written yet.

mod handle;
mod journal;
mod limits;
mod log_file;
mod piece;
mod waiting_file;
mod writer;

use anyhow::Result;
use ringlog_config::plan::Output;
use ringlog_queue::{Mark, Position};
use ringlog_sys::watch::Watch;

pub use journal::{journal_size, journal_use};
pub use waiting_file::{each_waiting, waiting_since};

use super::render::Renderer;
use super::sorting::Sorter;
use crate::child::{Delivery, Kit, Received};
use crate::protocol::{Counter, Route, Tally};
use journal::Progress;
use writer::{Predecessor, Writer};

pub struct Files {
    renderers: Vec<Renderer>,
    sorter: Sorter,
    compressing: Vec<usize>,
    writer: Writer,
    /// How far the predecessor got.
    resume: Option<Progress>,
    is_from_earlier_run: bool,
    /// How far its queue has been read again, and whether frames before its mark were missing.
    reached: Position,
    has_gap: bool,
    /// One for each output.
    inherited: Vec<Inherited>,
}

/// The records of one output that the predecessor had not released.
struct Inherited {
    /// Its lines in the journal, which this process has counted, less the records that have been read again.
    unfinished: u64,
    /// For those that an earlier run had finished.
    skipped: Counter,
    dropped: Counter,
}

impl Files {
    pub fn new(kit: &mut Kit, outputs: &[&Output]) -> Result<Self> {
        let (writer, Predecessor { progress: resume, is_from_earlier_run, unfinished }) = Writer::new(kit, outputs)?;
        let inherit = |(output, unfinished): (&&Output, u64)| {
            let [skipped, dropped] =
                [Tally::Skipped, Tally::OutputDropped].map(|tally| kit.link.page.counter(tally, &output.name));
            Inherited { unfinished, skipped, dropped }
        };
        let inherited = outputs.iter().zip(unfinished).map(inherit).collect();
        let renderers: Vec<_> = outputs.iter().map(|output| Renderer::new(output, kit)).collect();
        let compressing = (0..renderers.len()).filter(|&index| renderers[index].compresses_repeats()).collect();
        let sorter = Sorter::new(kit, outputs, outputs.iter().map(|output| Route::to(output)).collect());
        Ok(Files {
            renderers,
            sorter,
            compressing,
            writer,
            resume,
            is_from_earlier_run,
            reached: Position::default(),
            has_gap: false,
            inherited,
        })
    }

    /// The predecessor has written lines of the records before this, though it may not have released them.
    pub fn predecessors_mark(&self) -> Option<Mark> {
        let Progress { mark, outputs } = self.resume?;
        Some(Mark { position: if outputs > 0 { mark.position.next() } else { mark.position }, ..mark })
    }

    /// The lines are safe by the time that [`Files::flush`] returns. `queue` is a place among the assignment's.
    pub fn add(&mut self, queue: Option<usize>, delivery: &Delivery) {
        let source = delivery.source;
        let resume = self.resume.filter(|resume| resume.mark.source == source);
        self.has_gap |=
            delivery.frame.records.is_empty() && resume.is_some_and(|resume| self.reached < resume.mark.position);
        self.reached = if resume.is_some() { delivery.frame.end } else { self.reached };
        self.sorter.sort(
            queue,
            delivery,
            #[inline(always)]
            |position, rank, output, record| {
                if resume.is_some_and(|resume| (position, rank) < (resume.mark.position, resume.outputs)) {
                    let Inherited { unfinished, skipped, .. } = &mut self.inherited[output];
                    skipped.add(u64::from(*unfinished == 0 && self.is_from_earlier_run));
                    return *unfinished = unfinished.saturating_sub(1);
                }
                self.writer.progress = Some(Progress { mark: Mark { source, position }, outputs: rank });
                self.renderers[output].render(
                    record,
                    #[inline(always)]
                    |record, formatter| self.writer.write(output, record, formatter),
                );
            },
        );
        self.writer.progress = Some(Progress { mark: Mark { source, position: delivery.frame.end }, outputs: 0 });
        if resume.is_some_and(|resume| delivery.frame.end <= resume.mark.position) {
            self.writer.progress = None;
        } else if resume.is_some() {
            self.resume = None;
        }
    }

    /// Called after a release, which counts as dropped what is missing from a queue, though the journal may have had it.
    pub fn correct_drops(&mut self) {
        if self.has_gap && self.resume.is_none_or(|resume| self.reached >= resume.mark.position) {
            for Inherited { unfinished, dropped, .. } in &mut self.inherited {
                let saved = dropped.get().min(*unfinished);
                dropped.subtract(saved);
                *unfinished -= saved;
            }
            self.has_gap = self.inherited.iter().any(|output| output.unfinished > 0);
        }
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

    pub fn tend(&mut self) {
        self.flush_repeats(false);
        self.writer.tend();
    }

    pub fn watch(&self, watch: &mut Watch) {
        self.compressing.iter().for_each(|&output| self.renderers[output].watch(watch));
        self.writer.watch(watch);
    }

    pub fn obey(&mut self, order: &Received) {
        self.writer.obey(order);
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
    }
}
