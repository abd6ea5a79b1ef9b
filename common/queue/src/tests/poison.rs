use super::*;

type Records = Vec<(u64, u32)>;

/// Runs consumers that crash on record 2 of frame 1. Returns the records handled, those set aside, and the crashes.
fn consume(queue: &Queue, is_own_fault: bool, max_crashes: u32) -> (Records, Records, u32) {
    let (mut handled, mut set_aside) = (Vec::new(), Vec::new());
    'lives: for crashes in 0..max_crashes {
        let mut consumer = queue.consumer(is_own_fault && crashes > 0);
        loop {
            let (frame, list) = match consumer.take(&mut Vec::new()) {
                Taken::Nothing => return (handled, set_aside, crashes),
                Taken::Frame(frame) if frame.sequence == 1 && frame.records.contains(&2) => continue 'lives,
                Taken::Frame(frame) => (frame, &mut handled),
                Taken::Poison(frame) => (frame, &mut set_aside),
                lost => panic!("{lost:?}"),
            };
            list.extend(frame.records.map(|record| (frame.sequence, record)));
            consumer.release(frame.end);
        }
    }
    (handled, set_aside, max_crashes)
}

fn three_frames(spilled: bool) -> Queue {
    let queue = Queue::new(400);
    let mut producer = queue.producer();
    for _ in 0..3 {
        assert!(if spilled { producer.spill(b"four", 4, None).is_ok() } else { producer.send(b"four", 4, None) });
    }
    queue
}

#[test]
fn only_the_poison_is_set_aside() {
    for spilled in [false, true] {
        let innocent = (0..3).flat_map(|frame| (0..4).map(move |record| (frame, record))).filter(|&at| at != (1, 2));
        assert_eq!(consume(&three_frames(spilled), true, 20), (innocent.collect(), vec![(1, 2)], 4));
    }
}

#[test]
fn kills_convict_nobody() {
    let (_, set_aside, crashes) = consume(&three_frames(false), false, 20);
    assert_eq!((set_aside, crashes), (vec![], 20));
}
