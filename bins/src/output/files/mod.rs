//! File outputs: which of them take each record.
//!
//! `takers` picks the outputs, `writer` gathers the lines for each file and writes them, `log_file` is one file with
//! its `limits` and its `handle`, and `journal` is what makes a write happen exactly once.

mod handle;
mod journal;
mod limits;
mod log_file;
mod takers;
mod writer;

use anyhow::Result;
use ringlog_config::plan::Output;
use ringlog_queue::Mark;
use ringlog_sys::watch::Watch;

pub use journal::journal_size;

use super::render::Renderer;
use crate::child::{Delivery, Kit, Received};
use journal::Progress;
use takers::Takers;
use writer::Writer;

pub struct Files {
    renderers: Vec<Renderer>,
    takers: Takers,
    scratch: takers::Scratch,
    compressing: Vec<usize>,
    writer: Writer,
    /// How far the predecessor got.
    resume: Option<Progress>,
}

impl Files {
    pub fn new(kit: &mut Kit, outputs: &[&Output]) -> Result<Self> {
        let (writer, resume) = Writer::new(kit, outputs)?;
        let renderers: Vec<_> = outputs.iter().map(|output| Renderer::new(output, &kit.zone)).collect();
        let compressing = (0..renderers.len()).filter(|&index| renderers[index].compresses_repeats()).collect();
        Ok(Files { renderers, takers: Takers::new(outputs), scratch: Default::default(), compressing, writer, resume })
    }

    /// Every record before this is in its files, though it may not have been released.
    pub fn predecessors_mark(&self) -> Option<Mark> {
        self.resume.map(|progress| progress.mark)
    }

    /// The lines are in their files by the time that [`Files::flush`] returns.
    pub fn add(&mut self, delivery: &Delivery) {
        let source = delivery.source;
        let resume = self.resume.filter(|resume| resume.mark.source == source && resume.outputs > 0);
        for (first, run) in delivery.runs() {
            let takers = self.takers.of_input(run.envelope.input);
            delivery.visit(first, run.records(), |position, record| {
                let (mark, priority) = (Mark { source, position }, record.priority());
                let done = match &resume {
                    Some(resume) if resume.mark.position == position => resume.outputs,
                    _ => 0,
                };
                let takers = takers.of_record(&record, &mut self.scratch);
                for &(output, _) in takers.iter().filter(|(output, select)| select.matches(priority) && *output >= done)
                {
                    self.writer.progress = Some(Progress { mark, outputs: output });
                    self.renderers[output].render(
                        &record,
                        #[inline(always)]
                        |record, formatter| self.writer.write(output, record, formatter),
                    );
                }
            });
        }
        self.writer.progress = Some(Progress { mark: Mark { source, position: delivery.frame.end }, outputs: 0 });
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
    }

    fn flush_repeats(&mut self, at_end: bool) {
        for &output in &self.compressing {
            self.renderers[output]
                .flush_repeats(at_end, |record, formatter| self.writer.write(output, record, formatter));
        }
        self.writer.commit();
    }
}
