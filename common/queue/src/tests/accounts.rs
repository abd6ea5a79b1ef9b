//! Whatever is damaged, each record is delivered or counted in its own account.

use std::fs;

use ringlog_sys::buffer::Buffer;
use ringlog_sys::mapping::Mapping;

use super::*;
use crate::spool::survey;
use crate::{Balance, Condition, Outgoing, Position, QueueFiles, Share};

const SHAPE: Shape = Shape { capacity: 512, accounts: 2 };
const FRAMES: u64 = 8;

/// Frame `n` has `n + 1` records, of account `n % 2`.
fn give<M: Memory>(producer: &mut Producer<M>, number: u64, how: impl Fn(&mut Producer<M>, &Outgoing)) {
    let (payload, shares) = (format!("frame {number}"), [Share { account: number as usize % 2, records: number + 1 }]);
    how(producer, &Outgoing { payload: payload.as_bytes(), records: number as u32 + 1, marks: &[], shares: &shares });
}

fn spill<M: Memory>(producer: &mut Producer<M>, frame: &Outgoing) {
    producer.spill_frame(frame).unwrap();
}

fn send<M: Memory>(producer: &mut Producer<M>, frame: &Outgoing) {
    assert!(producer.send_frame(frame));
}

/// The frames that came, after checking that the losses are exactly those of the others.
fn delivered<M: Memory>(consumer: &mut Consumer<M>) -> Vec<u64> {
    let came: Vec<u64> = drain(consumer).iter().filter_map(|text| text.strip_prefix("frame ")?.parse().ok()).collect();
    let (mut expected, mut counted) = ([0; 2], [0; 2]);
    (0..FRAMES).filter(|number| !came.contains(number)).for_each(|number| expected[number as usize % 2] += number + 1);
    consumer.take_losses().iter().for_each(|share| counted[share.account] += share.records);
    assert_eq!(counted, expected, "{came:?} came");
    came
}

#[test]
fn any_flipped_bit_in_a_segment_costs_at_most_one_frame_and_is_counted() {
    for at in 0.. {
        let queue = Queue { max_spool: 1 << 20, ..Queue::with_accounts(512, 2) };
        let mut producer = queue.producer();
        (0..FRAMES).for_each(|number| give(&mut producer, number, spill));
        let mut bytes = fs::read(&queue.segments()[0]).unwrap();
        let Some(byte) = bytes.get_mut(at) else { return assert!(at > 400) };
        *byte ^= 1 << (at % 8);
        fs::write(&queue.segments()[0], bytes).unwrap();
        let mut consumer = queue.consumer(false);
        let came = delivered(&mut consumer).len() as u64;
        assert_eq!(
            (came, consumer.take_damage().is_empty()),
            if at < 8 { (FRAMES, true) } else { (FRAMES - 1, false) }
        );
    }
}

#[test]
fn released_start_of_a_frame_that_then_goes_is_no_loss() {
    for has_later_frame in [false, true] {
        let queue = Queue::with_accounts(512, 1);
        let (mut producer, mut consumer) = (queue.producer(), queue.consumer(false));
        give(&mut producer, 8, spill);
        consumer.take(&mut Vec::new());
        consumer.release(Position::new(0, 4));
        fs::remove_file(&queue.segments()[0]).unwrap();
        has_later_frame.then(|| give(&mut producer, 2, send));
        let mut successor = queue.consumer(false);
        drain(&mut successor);
        assert_eq!(successor.take_losses(), [Share { account: 0, records: 5 }]);
    }
}

#[test]
fn damaged_header_in_a_ring_costs_one_frame() {
    let queue = Queue::with_accounts(512, 2);
    let mut producer = queue.producer();
    (0..FRAMES).for_each(|number| give(&mut producer, number, send));
    let third = SHAPE.frames(&queue.ring).offset(2 * 40);
    queue.ring.store(third + 8, queue.ring.load(third + 8, Ordering::Relaxed) ^ 8, Ordering::Relaxed);
    assert_eq!(delivered(&mut queue.consumer(false)), [0, 1, 3, 4, 5, 6, 7]);
}

struct Stored {
    directory: tempfile::TempDir,
    files: QueueFiles,
}

impl Stored {
    fn new() -> Self {
        let (directory, [ring, cursor]) =
            (tempfile::tempdir().unwrap(), [(); 2].map(|()| tempfile::tempfile().unwrap()));
        Stored { directory, files: QueueFiles { ring, cursor } }
    }

    /// The first half is in the ring, and the rest in the spool.
    fn filled() -> Self {
        let stored = Stored::new();
        stored.files.format_as(SHAPE, 0..0).unwrap();
        let mut producer = stored.producer();
        (0..FRAMES).for_each(|number| give(&mut producer, number, if number < 4 { send } else { spill }));
        stored
    }

    fn maps(&self) -> [Mapping; 2] {
        [&self.files.ring, &self.files.cursor].map(|file| Mapping::writable(file).unwrap())
    }

    fn producer(&self) -> Producer {
        let ([ring, cursor], spool) = (self.maps(), SpoolWriter::open(spool_dir(self.directory.path()), 1 << 20).ok());
        Producer::attach(ring, cursor, spool, Waker::new().unwrap()).unwrap()
    }

    fn consumer(&self) -> Consumer {
        let ([ring, cursor], spool) = (self.maps(), SpoolReader::new(spool_dir(self.directory.path())));
        Consumer::attach(ring, cursor, Some(spool), Waker::new().unwrap(), false).unwrap()
    }

    fn rebuilt(self) -> Self {
        assert_eq!(self.files.condition(SHAPE).unwrap(), Condition::Damaged);
        let (files, spool) = (Stored::new().files, spool_dir(self.directory.path()));
        files.rebuild(SHAPE, Some(&self.files), Some(&spool), survey(&spool, "test").unwrap()).unwrap();
        assert_eq!(files.condition(SHAPE).unwrap(), Condition::Sound);
        Stored { files, ..self }
    }
}

#[test]
fn dropped_frame_is_counted_once_and_is_no_loss_to_the_consumer() {
    let stored = Stored::filled();
    give(&mut stored.producer(), 8, Producer::drop_frame);
    let waiting = |waiting, dropped| Balance { released: 0, waiting, dropped };
    assert_eq!(stored.files.balances(2).unwrap(), [waiting(16, 9), waiting(20, 0)]);
    assert_eq!(delivered(&mut stored.consumer()).len(), 8);
    assert!(stored.files.balances(2).unwrap().iter().all(|balance| balance.waiting == 0));
}

#[test]
fn lost_cursor_costs_nothing() {
    let stored = Stored::filled();
    stored.files.cursor.set_len(0).unwrap();
    assert_eq!(delivered(&mut stored.rebuilt().consumer()), Vec::from_iter(0..FRAMES));
}

#[test]
fn ring_that_is_cut_or_emptied_costs_only_its_own_frames() {
    for (length, left) in [(SHAPE.start() as u64 + 80, &[0, 1, 4, 5, 6, 7][..]), (0, &[4, 5, 6, 7])] {
        let stored = Stored::filled();
        stored.files.ring.set_len(length).unwrap();
        assert_eq!(delivered(&mut stored.rebuilt().consumer()), left);
    }
}

#[test]
fn queues_of_formats_2_and_3_open_whole() {
    for version in ["v2", "v3"] {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(version);
        let (stored, segment) = (Stored::new(), "0000000000000004.spool");
        for (name, mut file) in [("ring", &stored.files.ring), ("cursor", &stored.files.cursor)] {
            std::io::copy(&mut File::open(fixtures.join(name)).unwrap(), &mut file).unwrap();
        }
        fs::copy(fixtures.join(segment), stored.directory.path().join(segment)).unwrap();
        assert_eq!(stored.files.condition(SHAPE).unwrap(), Condition::Sound);
        assert_eq!(delivered(&mut stored.consumer()), Vec::from_iter(0..FRAMES));
    }
}

#[test]
fn frame_is_made_in_place_and_an_empty_ring_starts_again_at_its_origin() {
    let stored = Stored::new();
    stored.files.format_as(SHAPE, 0..0).unwrap();
    let [ring, cursor] = [&stored.files.ring, &stored.files.cursor].map(|file| file.try_clone().unwrap());
    let (ring, cursor) = QueueFiles { ring, cursor }.map(true).unwrap();
    let mut producer = Producer::attach(ring, cursor, None, Waker::new().unwrap()).unwrap();
    let (mut consumer, mut buffer, mut places) = (stored.consumer(), Buffer::default(), Vec::new());
    // The last outgrows what it is lent.
    for length in [100, 200, 400] {
        producer.lend(0, 256, &mut buffer);
        (0..length / 100).for_each(|_| buffer.append(100).fill(b'x'));
        places.push(buffer.as_ptr());
        assert!(producer.send(&buffer, 1, None));
        assert_eq!(drain(&mut consumer), ["x".repeat(length)]);
        assert_eq!(stored.maps()[0].load(SHAPE.start() + 8, Ordering::Relaxed) as u32, length as u32);
    }
    assert!(places[0] == places[1] && places[1] != places[2]);
}

#[test]
fn only_a_kill_at_one_store_parts_a_release_from_its_note() {
    let is_parted = |fuse: &u32| {
        let (queue, is_noted) = (Queue::with_accounts(512, 2), Cell::new(false));
        let (mut producer, mut consumer) = (queue.producer(), queue.consumer(false));
        (0..FRAMES).for_each(|number| give(&mut producer, number, send));
        while consumer.take(&mut Vec::new()) != Taken::Nothing {}
        queue.cursor.fuse.set(Some(*fuse));
        let release = || consumer.release_with(consumer.next(), || is_noted.set(true));
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(release));
        queue.cursor.fuse.set(None);
        is_noted.get() == queue.consumer(false).has_work()
    };
    assert_eq!((0..40).filter(is_parted).count(), 1);
}
