mod accounts;
mod crashes;
mod garbage;
mod oldest;
mod ordering;
mod poison;
mod stored;

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::Ordering;

use proptest::test_runner::{Config, RngSeed};

use crate::layout::PAGE;
use crate::spool::{SpoolDir, SpoolReader, SpoolWriter};
use crate::{Consumer, Memory, Producer, Shape, Taken, Waker};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Plain memory whose writer dies when the fuse has burnt down.
#[derive(Clone)]
struct Heap {
    bytes: Rc<RefCell<Vec<u8>>>,
    fuse: Rc<Cell<Option<u32>>>,
}

impl Heap {
    fn new(size: usize) -> Self {
        Heap { bytes: Rc::new(RefCell::new(vec![0; size])), fuse: Rc::default() }
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        if self.fuse.replace(self.fuse.get().and_then(|left| left.checked_sub(1))) == Some(0) {
            std::panic::resume_unwind(Box::new("killed"));
        }
        self.bytes.borrow_mut()[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

impl Memory for Heap {
    fn size(&self) -> usize {
        self.bytes.borrow().len()
    }

    fn load(&self, offset: usize, _: Ordering) -> u64 {
        u64::from_ne_bytes(self.bytes.borrow()[offset..][..8].try_into().unwrap())
    }

    fn store(&self, offset: usize, value: u64, _: Ordering) {
        self.write(offset, &value.to_ne_bytes());
    }

    fn copy_out(&self, offset: usize, length: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bytes.borrow()[offset..][..length]);
    }

    fn copy_in(&self, offset: usize, bytes: &[u8]) {
        let (first, second) = bytes.split_at(bytes.len() / 2);
        self.write(offset, first);
        self.write(offset + first.len(), second);
    }
}

struct Queue {
    ring: Heap,
    cursor: Heap,
    spool: tempfile::TempDir,
    max_spool: u64,
}

impl Queue {
    fn new(capacity: usize) -> Self {
        Queue::with_accounts(capacity, 0)
    }

    fn with_accounts(capacity: usize, accounts: usize) -> Self {
        let (spool, shape) = (tempfile::tempdir().unwrap(), Shape { capacity: capacity as u64, accounts });
        let [ring, cursor] = [shape.ring_size(), shape.cursor_size()].map(|size| Heap::new(size as usize));
        Queue { ring, cursor, spool, max_spool: 4000 }
    }

    fn producer(&self) -> Producer<Heap> {
        let spool = SpoolWriter::open(spool_dir(self.spool.path()), self.max_spool).unwrap();
        Producer::attach(self.ring.clone(), self.cursor.clone(), Some(spool), Waker::new().unwrap()).unwrap()
    }

    fn consumer(&self, after_crash: bool) -> Consumer<Heap> {
        let spool = Some(SpoolReader::new(spool_dir(self.spool.path())));
        Consumer::attach(self.ring.clone(), self.cursor.clone(), spool, Waker::new().unwrap(), after_crash).unwrap()
    }

    fn segments(&self) -> Vec<PathBuf> {
        let mut paths: Vec<_> = self.spool.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths
    }
}

fn spool_dir(path: &Path) -> SpoolDir {
    SpoolDir(File::open(path).unwrap().into())
}

fn copy_of(waker: &Waker) -> Waker {
    waker.as_fd().try_clone_to_owned().unwrap().into()
}

/// Takes and releases everything. A stretch of lost frames shows as `lost N`.
fn drain<M: Memory>(consumer: &mut Consumer<M>) -> Vec<String> {
    let (mut payload, mut seen) = (Vec::new(), Vec::new());
    loop {
        let (text, frame) = match consumer.take(&mut payload) {
            Taken::Nothing => return seen,
            Taken::Frame(frame) | Taken::Poison(frame) => (String::from_utf8_lossy(&payload).into_owned(), frame),
            Taken::Lost(count, frame) => (format!("lost {count}"), frame),
        };
        consumer.release(frame.end);
        seen.push(text);
        assert!(seen.len() < 10_000, "the consumer never comes to an end");
    }
}
