//! Ring and spool against a list of numbers, with either end killed at any write.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;

use super::*;
use crate::{Outgoing, Position, Share, SourceId, SourceOffset, accounts, layout};

const SOURCE: SourceId = SourceId(7);
const RECORDS: u32 = 2;

#[derive(Clone, Debug)]
enum Step {
    /// With `spill`, even though the ring may have room. `tear` cuts a spool write that a kill interrupts.
    Produce {
        padding: usize,
        spill: bool,
        tear: u64,
    },
    Take,
    Release {
        half: bool,
    },
    Prune,
}

fn steps() -> impl Strategy<Value = Vec<(Step, Option<u32>)>> {
    let produce = (0..120usize, prop::bool::weighted(0.2), 0..12u64);
    let step = prop_oneof![
        4 => produce.prop_map(|(padding, spill, tear)| Step::Produce { padding, spill, tear }),
        3 => Just(Step::Take),
        3 => any::<bool>().prop_map(|half| Step::Release { half }),
        1 => Just(Step::Prune),
    ];
    prop::collection::vec((step, prop::option::weighted(0.3, prop_oneof![0..3u32, 0..30u32])), 0..150)
}

struct Model {
    queue: Queue,
    producer: Producer<Heap>,
    consumer: Consumer<Heap>,
    /// The numbers of the frames in the consumer's hands.
    held: VecDeque<u64>,
    /// The record that the consumer must be given next.
    expected: Position,
}

impl Model {
    /// The producer is stateless: it goes on from what the queue says it has, as a worker does.
    fn produced(&self) -> u64 {
        self.producer.resume_point(SOURCE).0
    }

    fn run(&mut self, step: &Step) {
        match *step {
            Step::Produce { padding, spill, .. } => {
                let number = self.produced();
                let payload = format!("{number:08}{}", ".".repeat(padding));
                let marks = &[SourceOffset { source: SOURCE, position: Position(number + 1) }];
                let shares = &[Share { account: number as usize % 2, records: RECORDS.into() }];
                let frame = Outgoing { payload: payload.as_bytes(), records: RECORDS, marks, shares };
                if spill || !self.producer.send_frame(&frame) {
                    let _ = self.producer.spill_frame(&frame);
                }
            }
            Step::Take => self.take(),
            Step::Release { half: true } => {
                self.held.front().into_iter().for_each(|&frame| self.consumer.release(Position::new(frame, 1)));
            }
            Step::Release { half: false } => {
                self.held.pop_front().into_iter().for_each(|frame| self.consumer.release(Position::new(frame + 1, 0)));
            }
            Step::Prune => _ = self.producer.prune_spool(),
        }
    }

    fn take(&mut self) {
        let mut payload = Vec::new();
        match self.consumer.take(&mut payload) {
            Taken::Nothing => assert_eq!(self.expected.sequence(), self.produced(), "a frame is missing"),
            Taken::Frame(frame) => {
                let (number, padding) = payload.split_at(8);
                assert_eq!(number, format!("{:08}", self.expected.sequence()).as_bytes());
                assert!(padding.iter().all(|&byte| byte == b'.'));
                assert_eq!(
                    (frame.sequence, frame.records),
                    (self.expected.sequence(), self.expected.record()..RECORDS)
                );
                self.held.push_back(frame.sequence);
                self.expected = frame.end;
            }
            other => panic!("{other:?}"),
        }
    }

    fn run_with_fuse(&mut self, step: &Step, fuse: Option<u32>) {
        let is_producers = matches!(step, Step::Produce { .. } | Step::Prune);
        let memory = if is_producers { self.queue.ring.clone() } else { self.queue.cursor.clone() };
        let last_segment =
            |queue: &Queue| queue.segments().pop().map(|path| (fs::metadata(&path).unwrap().len(), path));
        let (before, published) = (last_segment(&self.queue), self.producer.published());
        memory.fuse.set(fuse);
        let outcome = catch_unwind(AssertUnwindSafe(|| self.run(step)));
        memory.fuse.set(None);
        match outcome {
            Ok(()) => return,
            Err(panic) if panic.downcast_ref() != Some(&"killed") => std::panic::resume_unwind(panic),
            Err(_) => {}
        }
        if !is_producers {
            self.expected = Position(self.queue.cursor.load(layout::RELEASED, Relaxed));
            (self.consumer, self.held) = (self.queue.consumer(false), VecDeque::new());
            return;
        }
        // A write can be torn only if nothing after it has happened.
        let unpublished = layout::published(&self.queue.ring, Relaxed) == published;
        let grown = last_segment(&self.queue).filter(|now| unpublished && Some(now) != before.as_ref());
        if let (Step::Produce { tear, .. }, Some((size, path))) = (step, grown) {
            File::options().write(true).open(path).unwrap().set_len(size.saturating_sub(*tear)).unwrap();
        }
        self.producer = self.queue.producer();
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn every_frame_comes_once_and_in_order_whatever_is_killed(steps in steps()) {
        let queue = Queue::with_accounts(400, 2);
        let (producer, consumer) = (queue.producer(), queue.consumer(false));
        let mut model = Model { queue, producer, consumer, held: VecDeque::new(), expected: Position(0) };
        for (step, fuse) in &steps {
            model.run_with_fuse(step, *fuse);
        }
        while model.expected.sequence() < model.produced() {
            model.take();
        }
        model.consumer.release(model.expected);
        prop_assert!(model.consumer.is_drained());
        prop_assert_eq!(model.consumer.take_losses(), []);
        let counted = (0..2).map(|account| accounts::totals(&model.queue.ring, account, model.producer.published()).queued);
        prop_assert_eq!(counted.sum::<u64>(), u64::from(RECORDS) * model.produced());
        prop_assert_eq!(model.producer.room(), 400);
        prop_assert!(!model.producer.prune_spool());
        prop_assert_eq!(model.queue.segments(), Vec::<PathBuf>::new());
    }
}

#[test]
fn mark_of_another_source_causes_no_skip() {
    let queue = Queue::new(400);
    assert!(queue.producer().send(b"x", 1, Some(SourceOffset { source: SOURCE, position: Position(9) })));
    let successor = queue.producer();
    assert_eq!([SOURCE, SourceId(8)].map(|source| successor.resume_point(source)), [Position(9), Position(0)]);
}
