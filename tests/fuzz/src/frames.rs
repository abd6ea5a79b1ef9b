//! A ring that a hostile producer has filled: its consumer comes to an end, and what it decodes renders safely.
#![no_main]

use ringlog_queue::{Consumer, Taken, Waker};
use ringlog_sys::mapping::{Mapping, sealed_memory};
use ringlog_syslog::runs;

const PAGE: usize = 4096;
const CAPACITY: usize = 1024;
/// Where the count of frames and the head are.
const PUBLISHED: usize = 64;

fn decode(batch: &[u8]) {
    for run in runs(batch).flatten() {
        assert!(run.messages().count() <= batch.len() + 1);
        run.records().flatten().for_each(|record| ringlog_fuzz::check_rendering(&record));
    }
}

fn memory(size: usize) -> Mapping {
    Mapping::writable(&sealed_memory("fuzz", size as u64).expect("memory")).expect("a mapping")
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    decode(data);
    let Some((counts, frames)) = data.split_first_chunk::<16>() else { return };
    let ring = memory(PAGE + CAPACITY);
    ring.copy_in(PUBLISHED, counts);
    ring.copy_in(PAGE, &frames[..frames.len().min(CAPACITY)]);
    let mut consumer =
        Consumer::attach(ring, memory(PAGE), None, Waker::new().expect("a waker"), false).expect("a queue");
    let mut payload = Vec::new();
    for _ in 0..CAPACITY {
        match consumer.take(&mut payload) {
            Taken::Nothing => return,
            Taken::Frame(frame) | Taken::Poison(frame) | Taken::Lost(_, frame) => consumer.release(frame.end),
        }
        decode(&payload);
    }
    panic!("the consumer never comes to an end");
});
