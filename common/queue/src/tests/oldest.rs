//! The oldest frame is found wherever it lies.

use std::collections::VecDeque;

use proptest::prelude::*;
use ringlog_sys::mapping::Mapping;

use super::*;
use crate::oldest::Oldest;
use crate::{Outgoing, QueueFiles, Share};

const SHAPE: Shape = Shape { capacity: 200, accounts: 1 };

/// Each frame starts with its own number.
struct Numbered {
    files: QueueFiles,
    spool: tempfile::TempDir,
    producer: Producer,
    consumer: Consumer,
    waiting: VecDeque<u128>,
    oldest: Oldest,
}

impl Numbered {
    fn new(max_spool: u64) -> Self {
        let files = QueueFiles { ring: tempfile::tempfile().unwrap(), cursor: tempfile::tempfile().unwrap() };
        files.format_as(SHAPE, 0..0).unwrap();
        let (spool, map) = (tempfile::tempdir().unwrap(), |file| Mapping::writable(file).unwrap());
        let writer = SpoolWriter::open(spool_dir(spool.path()), max_spool).unwrap();
        let producer =
            Producer::attach(map(&files.ring), map(&files.cursor), Some(writer), Waker::new().unwrap()).unwrap();
        let reader = Some(SpoolReader::new(spool_dir(spool.path())));
        let consumer =
            Consumer::attach(map(&files.ring), map(&files.cursor), reader, Waker::new().unwrap(), false).unwrap();
        Numbered { files, spool, producer, consumer, waiting: VecDeque::new(), oldest: Oldest::default() }
    }

    fn produce(&mut self, drops: bool) {
        let number = u128::from(self.producer.published());
        let (payload, shares) = (&number.to_le_bytes(), &[Share { account: 0, records: 1 }]);
        let frame = Outgoing { payload, records: 1, marks: &[], shares };
        if !drops && (self.producer.send_frame(&frame) || self.producer.spill_frame(&frame).is_ok()) {
            self.waiting.push_back(number);
        } else {
            self.producer.drop_frame(&frame);
        }
    }

    fn consume(&mut self) {
        let taken = self.consumer.take(&mut Vec::new());
        self.waiting.pop_front_if(|_| matches!(taken, Taken::Frame(_)));
        if let Taken::Frame(frame) | Taken::Lost(_, frame) = taken {
            self.consumer.release(frame.end);
        }
    }

    fn look(&mut self) -> Option<u128> {
        let spool = || Some(spool_dir(self.spool.path()));
        self.oldest.find(&self.files, SHAPE, self.files.fill().unwrap(), spool).map(u128::from_le_bytes)
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn oldest_is_the_next_to_be_delivered_from_ring_or_spool(steps in prop::collection::vec(0..10u8, 0..300)) {
        let mut queue = Numbered::new(2000);
        for step in steps {
            match step {
                0..5 => queue.produce(step == 0),
                5..8 => queue.consume(),
                _ => prop_assert_eq!(queue.look(), queue.waiting.front().copied()),
            }
        }
    }
}

#[test]
fn frame_deep_in_a_segment_is_reached_in_a_few_looks() {
    let mut queue = Numbered::new(64 << 20);
    (0..6000).for_each(|_| queue.produce(false));
    (0..5000).for_each(|_| queue.consume());
    let looks = [(); 3].map(|()| queue.look().unwrap());
    assert!(looks[0] < looks[1] && looks[1] < looks[2] && looks[2] == 5000, "{looks:?}");
}
