//! A neighbour that writes anything at all.

use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;

use super::*;
use crate::layout;

const CAPACITY: usize = 256;

/// Mostly values that nearly make sense, since pure noise fails the first check.
fn word() -> impl Strategy<Value = u64> {
    let sizes = (0..300u64, 0..3u64).prop_map(|(length, records)| length | records << 32);
    prop_oneof![0..12u64, 0..600u64, sizes, any::<u64>(), (0..40u64).prop_map(|n| u64::MAX - n)]
}

fn ring_offset() -> impl Strategy<Value = usize> {
    let words = |range: std::ops::Range<usize>| (range.start / 8..range.end / 8).prop_map(|word| word * 8);
    prop_oneof![
        Just(layout::PUBLISHED),
        Just(layout::HEAD),
        words(0..PAGE),
        words(PAGE..PAGE + CAPACITY),
        words(PAGE..PAGE + 64)
    ]
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn garbage_in_a_ring_never_crashes_or_hangs_its_consumer(
        rounds in prop::collection::vec(prop::collection::vec((ring_offset(), word()), 0..20), 1..8),
    ) {
        let queue = Queue::new(CAPACITY);
        let mut consumer = queue.consumer(false);
        for writes in rounds {
            queue.producer().send(b"honest", 1, None);
            writes.into_iter().for_each(|(offset, value)| queue.ring.store(offset, value, Relaxed));
            drain(&mut consumer);
            prop_assert!(consumer.is_drained());
        }
    }

    #[test]
    fn garbage_in_a_cursor_never_crashes_either_end(writes in prop::collection::vec((8..28usize, word()), 1..12)) {
        let queue = Queue::new(CAPACITY);
        let mut producer = queue.producer();
        for (word, value) in writes {
            queue.cursor.store(word * 8, value, Relaxed);
            let published = producer.published();
            prop_assert!(producer.send(b"honest", 1, None) || producer.spill(b"honest", 1, None).is_ok());
            prop_assert_eq!(producer.published(), published + 1);
        }
        drain(&mut queue.consumer(true));
    }
}

#[test]
fn honest_successor_is_heard_after_a_ring_full_of_noise() {
    for seed in 1..200u64 {
        let queue = Queue::new(CAPACITY);
        let (mut consumer, mut noise) = (queue.consumer(false), seed);
        for offset in (0..PAGE + CAPACITY).step_by(8) {
            noise = noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            queue.ring.store(offset, noise, Relaxed);
        }
        drain(&mut consumer);
        assert!(queue.producer().send(b"honest", 1, None));
        assert_eq!(drain(&mut consumer), ["honest"]);
    }
}
