//! What lies in files: damage to it, and the formats of every release.

use std::fs;

use ringlog_sys::mapping::Mapping;

use super::*;
use crate::spool::survey;
use crate::{Position, QueueFiles, Refusal, SourceId};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");

fn spilled(texts: &[&str]) -> Queue {
    let queue = Queue::new(400);
    let mut producer = queue.producer();
    texts.iter().for_each(|text| producer.spill(text.as_bytes(), 1, None).unwrap());
    queue
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn torn_tail_is_skipped_and_never_appended_to() {
    let queue = spilled(&["one", "two", "three"]);
    edit(&queue.segments()[0], |bytes| bytes.truncate(bytes.len() - 2));
    let torn = fs::read(&queue.segments()[0]).unwrap();
    queue.producer().spill(b"four", 1, None).unwrap();
    assert_eq!(fs::read(&queue.segments()[0]).unwrap(), torn);
    assert_eq!(drain(&mut queue.consumer(false)), ["one", "two", "lost 1", "four"]);
}

#[test]
fn flipped_bit_costs_one_frame() {
    let queue = spilled(&["one", "two", "three"]);
    edit(&queue.segments()[0], |bytes| *bytes.iter_mut().find(|byte| **byte == b'w').unwrap() ^= 1);
    assert_eq!(drain(&mut queue.consumer(false)), ["one", "lost 1", "three"]);
}

#[test]
fn segment_of_a_later_release_is_set_aside_whole() {
    let queue = spilled(&["one"]);
    edit(&queue.segments()[0], |bytes| bytes[7] = b'9');
    let contents = fs::read(&queue.segments()[0]).unwrap();
    assert_eq!(survey(&spool_dir(queue.spool.path()), "test").unwrap(), 0..0);
    queue.producer().prune_spool();
    assert_eq!(fs::read(queue.spool.path().join("0000000000000000.spool.unreadable")).unwrap(), contents);
}

#[test]
fn full_spool_refuses_until_it_is_drained() {
    let queue = Queue::new(400);
    let mut producer = queue.producer();
    let accepted = (0..).take_while(|_| producer.spill(&[b'x'; 100], 1, None).is_ok()).count();
    assert!(matches!(producer.spill(&[b'x'; 100], 1, None), Err(Refusal::Full)));
    let on_disk: u64 = queue.segments().iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!((3800..=4000).contains(&on_disk), "{on_disk}");
    assert_eq!(drain(&mut queue.consumer(false)).len(), accepted);
    assert!(producer.spill(&[b'x'; 100], 1, None).is_ok());
}

fn open_files(dir: &Path) -> QueueFiles {
    let open = |name| File::options().read(true).write(true).create(true).truncate(false).open(dir.join(name));
    QueueFiles { ring: open("ring").unwrap(), cursor: open("cursor").unwrap() }
}

fn attach(path: &Path) -> (Producer, Consumer) {
    let files = open_files(path);
    let [ring, cursor] = [&files.ring, &files.cursor].map(|file| move || Mapping::writable(file).unwrap());
    let (writer, reader) = (SpoolWriter::open(spool_dir(path), 4000).unwrap(), SpoolReader::new(spool_dir(path)));
    let producer = Producer::attach(ring(), cursor(), Some(writer), Waker::new().unwrap()).unwrap();
    (producer, Consumer::attach(ring(), cursor(), Some(reader), Waker::new().unwrap(), false).unwrap())
}

fn copy_of_fixtures(version: &str) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(Path::new(FIXTURES).join(version)).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

#[test]
fn queue_of_format_1_opens_whole() {
    let copy = copy_of_fixtures("v1");
    assert!(open_files(copy.path()).is_formatted().unwrap());
    let (producer, mut consumer) = attach(copy.path());
    assert_eq!(producer.resume_point(SourceId(7)), Position(40));
    assert_eq!(drain(&mut consumer), ["in the ring", "in the spool", "in the ring again"]);
}

#[test]
fn spool_outlives_its_ring() {
    let copy = copy_of_fixtures("v1");
    open_files(copy.path()).format(256, survey(&spool_dir(copy.path()), "test").unwrap()).unwrap();
    assert_eq!(drain(&mut attach(copy.path()).1), ["in the spool"]);
}
