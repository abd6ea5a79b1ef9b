//! A spool whose ring is gone and whose segments are damaged: only true frames come out, in order, and it works on.
#![no_main]

use std::fs::{self, File};
use std::path::Path;

use ringlog_queue::spool::{SpoolDir, SpoolReader, SpoolWriter, survey};
use ringlog_queue::{Consumer, Producer, QueueFiles, Taken, Waker};
use ringlog_sys::mapping::Mapping;

const FRAMES: u64 = 12;

fn directory(path: &Path) -> SpoolDir {
    SpoolDir(File::open(path).expect("a directory").into())
}

/// Both ends of a new ring over the spool, as after a power cut.
fn start(path: &Path) -> (Producer, Consumer) {
    let [ring, cursor] = [(); 2].map(|()| tempfile::tempfile_in(path).expect("a file"));
    let files = QueueFiles { ring, cursor };
    files.format(256, survey(&directory(path), "fuzz").expect("a survey")).expect("a ring");
    let (map, waker) = (|file| Mapping::writable(file).expect("a mapping"), || Waker::new().expect("a waker"));
    let (writer, reader) =
        (SpoolWriter::open(directory(path), 1024 * 8).expect("a spool"), SpoolReader::new(directory(path)));
    let producer = Producer::attach(map(&files.ring), map(&files.cursor), Some(writer), waker());
    let consumer = Consumer::attach(map(&files.ring), map(&files.cursor), Some(reader), waker(), false);
    (producer.expect("a producer"), consumer.expect("a consumer"))
}

fn payload_of(number: u64) -> Vec<u8> {
    format!("{number:0200}").into_bytes()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let spool = tempfile::tempdir().expect("a directory");
    let (mut producer, _) = start(spool.path());
    (0..FRAMES).for_each(|number| producer.spill(&payload_of(number), 1, None).expect("room"));
    let mut segments: Vec<_> = fs::read_dir(&spool).expect("a directory").flatten().map(|entry| entry.path()).collect();
    segments.sort();
    for &[action, high, low, value] in data.as_chunks().0.iter().take(64) {
        let path = &segments[usize::from(action / 4) % segments.len()];
        let Ok(mut bytes) = fs::read(path) else { continue };
        let at = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
        match action % 4 {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, value),
            _ => bytes.get_mut(at).into_iter().for_each(|byte| *byte = value),
        }
        fs::write(path, bytes).expect("room");
    }

    let (mut producer, mut consumer) = start(spool.path());
    producer.spill(&payload_of(FRAMES), 1, None).expect("room");
    let (mut payload, mut seen) = (Vec::new(), Vec::new());
    for _ in 0..4 * FRAMES {
        match consumer.take(&mut payload) {
            Taken::Nothing => break,
            Taken::Lost(_, frame) => consumer.release(frame.end),
            Taken::Frame(frame) | Taken::Poison(frame) => {
                seen.push((0..=FRAMES).find(|&number| payload == payload_of(number)).expect("a true frame"));
                consumer.release(frame.end);
            }
        }
    }
    assert!(consumer.is_drained() && seen.is_sorted_by(|a, b| a < b) && seen.last() == Some(&FRAMES), "{seen:?}");
});
