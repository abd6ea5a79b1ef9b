//! The ring's memory ordering, under every interleaving that loom can find.

use std::collections::HashMap;
use std::time::Duration;

use loom::sync::atomic::{AtomicU64, fence};
use ringlog_sys::poll::wait_readable;

use super::*;
use crate::layout;

/// Two frames of one word each.
const CAPACITY: usize = 48;

/// Payload bytes are relaxed words too, so that loom may show a stale one wherever the ordering allows it.
#[derive(Clone)]
struct Checked {
    shared: Rc<HashMap<usize, AtomicU64>>,
    size: usize,
}

impl Checked {
    /// The other words are for a successor only.
    fn new(size: usize, header: &[usize]) -> Self {
        let offsets = header.iter().copied().chain((PAGE..size).step_by(8));
        Checked { shared: Rc::new(offsets.map(|offset| (offset, AtomicU64::new(0))).collect()), size }
    }
}

impl Memory for Checked {
    fn size(&self) -> usize {
        self.size
    }

    /// As `Mapping::load` does it, since only a relaxed load is defined on a read-only page.
    fn load(&self, offset: usize, order: Ordering) -> u64 {
        let value = self.shared.get(&offset).map_or(0, |word| word.load(Ordering::Relaxed));
        if order != Ordering::Relaxed {
            fence(order);
        }
        value
    }

    fn store(&self, offset: usize, value: u64, order: Ordering) {
        self.shared.get(&offset).into_iter().for_each(|word| word.store(value, order));
    }

    fn copy_out(&self, offset: usize, length: usize, out: &mut Vec<u8>) {
        out.extend((offset..offset + length).step_by(8).flat_map(|at| self.load(at, Ordering::Relaxed).to_ne_bytes()));
    }

    fn copy_in(&self, offset: usize, bytes: &[u8]) {
        for (index, word) in bytes.as_chunks().0.iter().enumerate() {
            self.store(offset + 8 * index, u64::from_ne_bytes(*word), Ordering::Relaxed);
        }
    }

    fn full_fence(&self) {
        fence(Ordering::SeqCst);
    }
}

/// Both ends, the data waker and the room waker.
fn ends() -> (Producer<Checked>, Consumer<Checked>, Waker, Waker) {
    let ring = Checked::new(PAGE + CAPACITY, &[layout::PUBLISHED, layout::HEAD, layout::ORIGIN, layout::WANTED_TAIL]);
    let cursor = Checked::new(PAGE, &[layout::RELEASED, layout::TAIL, layout::WAITING]);
    let (data_waker, room_waker) = (Waker::new().unwrap(), Waker::new().unwrap());
    let producer = Producer::attach(ring.clone(), cursor.clone(), None, copy_of(&data_waker)).unwrap();
    (producer, Consumer::attach(ring, cursor, None, copy_of(&room_waker), false).unwrap(), data_waker, room_waker)
}

fn explore(scenario: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(scenario);
}

fn has_rung(waker: &Waker) -> bool {
    wait_readable(waker, Duration::ZERO).unwrap()
}

#[test]
fn consumer_sees_a_frame_whole_or_not_at_all() {
    explore(|| {
        let (mut producer, mut consumer, ..) = ends();
        let producing = loom::thread::spawn(move || assert!(producer.send(b"frame--1", 1, None)));
        let mut seen = drain(&mut consumer);
        producing.join().unwrap();
        seen.extend(drain(&mut consumer));
        assert_eq!(seen, ["frame--1"]);
    });
}

#[test]
fn producer_never_overwrites_a_frame_that_is_being_read() {
    explore(|| {
        let (mut producer, mut consumer, ..) = ends();
        assert!(producer.send(b"frame--1", 1, None) && producer.send(b"frame--2", 1, None));
        let producing = loom::thread::spawn(move || producer.send(b"frame--3", 1, None));
        let mut seen = drain(&mut consumer);
        let sent = 2 + usize::from(producing.join().unwrap());
        seen.extend(drain(&mut consumer));
        assert_eq!(seen, ["frame--1", "frame--2", "frame--3"][..sent]);
    });
}

#[test]
fn sleeping_consumer_is_always_woken() {
    explore(|| {
        let (mut producer, mut consumer, data_waker, _) = ends();
        let producing = loom::thread::spawn(move || assert!(producer.send(b"frame--1", 1, None)));
        let asleep = consumer.fall_asleep();
        producing.join().unwrap();
        assert!(!asleep || has_rung(&data_waker));
    });
}

#[test]
fn waiting_producer_is_always_woken() {
    explore(|| {
        let (mut producer, mut consumer, _, room_waker) = ends();
        assert!(producer.send(b"frame--1", 1, None) && producer.send(b"frame--2", 1, None));
        let producing = loom::thread::spawn(move || producer.want_room(8));
        let Taken::Frame(frame) = consumer.take(&mut Vec::new()) else { panic!("no frame") };
        consumer.release(frame.end);
        assert!(!producing.join().unwrap() || has_rung(&room_waker));
    });
}

#[test]
fn consumer_that_is_awake_costs_no_system_call() {
    explore(|| {
        let (mut producer, mut consumer, data_waker, _) = ends();
        assert!(consumer.fall_asleep());
        consumer.wake_up();
        let producing = loom::thread::spawn(move || assert!(producer.send(b"frame--1", 1, None)));
        let mut seen = drain(&mut consumer);
        producing.join().unwrap();
        seen.extend(drain(&mut consumer));
        assert_eq!(seen, ["frame--1"]);
        assert!(!has_rung(&data_waker));
    });
}
