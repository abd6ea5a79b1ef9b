use std::fs::File;
use std::os::unix::fs::FileExt;

use ringlog_plan::PathBytes;
use ringlog_syslog::{Credentials, Envelope, Message, ParseSettings, Parser};

use crate::seal::{Reader, Step, Writer};
use crate::*;

const RUN: Run = Run { run: 1, boot: 2 };

fn new_index() -> Appender {
    let (path, output, state_dir) = (PathBytes(b"/log/\xff".to_vec()), "out".into(), "/state".into());
    let header = Header {
        path,
        output,
        state_dir,
        start: 0,
        inode: 3,
        created: 4,
        continues: false,
        follows_truncation: false,
        seal: None,
    };
    Appender::create(tempfile::tempfile().unwrap(), header).unwrap()
}

fn blocks(index: &File) -> Vec<Block> {
    Blocks::after(index, Header::read(index).unwrap().1).map(Result::unwrap).collect()
}

#[test]
fn each_line_gets_back_what_was_noted_however_the_writes_are_split() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut parser = Parser::new(&ParseSettings::default(), "here", jiff::tz::TimeZone::UTC).unwrap();
    let (mut index, mut file, mut expected) = (new_index(), Vec::new(), Vec::new());
    for _ in 0..300 {
        let (mut text, mut notes) = (Vec::new(), Notes::default());
        for _ in 0..random.usize(1..60) {
            let sender = random.bool().then(|| Credentials { uid: random.u32(..3), ..Default::default() });
            let (input, tenant) = (["a", "ab"][random.usize(..2)], ["", "b"][random.usize(..2)]);
            let received = [7, i64::MIN, random.i64(..)][random.usize(..3)];
            let envelope = Envelope { input, tenant, received, sender, ..Default::default() };
            let raw = format!("<{}>Mar  4 09:15:02 h{} a{}: x", random.u8(..192), random.u8(..), random.u8(..2));
            let record = parser.parse(&envelope, Message { bytes: raw.as_bytes(), truncated: false }, None);
            let (record, with_names) = (record.with_serial(random.u64(..) >> random.u32(..64)), random.bool());
            let (start, lines) = (text.len(), random.usize(1..3));
            (0..lines).for_each(|_| text.extend(format!("{}\n", "x".repeat(random.usize(..200))).bytes()));
            assert!(notes.push(&record, text.len() - start, with_names) <= MAX_NOTE_BYTES);
            let origin = Some(Origin { uid: sender.map(|sender| sender.uid), input, tenant });
            let names = with_names.then(|| (record.host(), record.app()));
            expected.extend(vec![
                format!("{:?}", (received, record.serial(), Some(record.priority()), origin, names));
                lines
            ]);
        }
        // The rest is written as lines that waited are: without the start of their text.
        let middle: usize = split_lines(&text).take(random.usize(1..40)).map(<[u8]>::len).sum();
        index.add(&text, 0..middle, notes.bytes(), file.len() as u64, RUN).unwrap();
        if middle < text.len() {
            index
                .add(&text[middle..], 0..text.len() - middle, notes.bytes(), (file.len() + middle) as u64, RUN)
                .unwrap();
        }
        file.extend(text);
        if random.u8(..50) == 0 {
            index = Appender::open(index.file).unwrap();
        }
    }
    let mut found = Vec::new();
    for block in blocks(&index.file) {
        let (text, lines) =
            (&file[block.text().start as usize..block.text().end as usize], block.read_lines(&index.file).unwrap());
        assert!(block.matches(text) && split_lines(text).map(line_check).eq(lines.all.iter().map(|line| line.check)));
        let shown = |line: &Line| {
            format!("{:?}", (line.received, line.serial, line.priority(), lines.origin(line), lines.names(line)))
        };
        found.extend(lines.all.iter().map(shown));
    }
    assert!(found == expected);
}

#[test]
fn damage_costs_only_its_own_block_and_an_end_stops_the_walk() {
    let mut index = new_index();
    for offset in (0..200).step_by(2) {
        index.add(b"a\n", 0..2, &[], offset, RUN).unwrap();
        index.close_block();
    }
    index.end().unwrap();
    let whole = blocks(&index.file);
    assert!(whole.iter().all(|block| block.position / 4096 == (block.position + 95) / 4096));
    index.file.write_all_at(b"x", whole[10].position + 30).unwrap();
    index.file.write_all_at(b"x", whole[20].end() - 1).unwrap();
    assert_eq!(blocks(&index.file), [&whole[..10], &whole[11..]].concat());
    assert!(whole[20].read_lines(&index.file).is_err() && Appender::open(index.file).unwrap().is_ended);
}

#[test]
fn chain_is_continued_after_a_write_that_was_torn_at_any_byte() {
    let [chain, key] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    let stored = |file: &File| {
        let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
        file.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap()
    };
    let mut writer = Writer::create(&chain, &key).unwrap();
    writer.append(&chain, &key, b"one").unwrap();
    let (before, stale_key) = (stored(&chain), stored(&key));
    writer.append(&chain, &key, b"two").unwrap();
    let after = stored(&chain);
    for at in before.len() - 68..=after.len() {
        chain.set_len(0).and(chain.write_all_at(&before, 0)).and(chain.write_all_at(&after[..at], 0)).unwrap();
        key.write_all_at(&stale_key, 0).unwrap();
        let mut writer = Writer::resume(&chain, &key, |_| ()).unwrap();
        writer.append(&chain, &key, b"three").and(writer.erase_used_keys(&key)).unwrap();
        let mut reader = Reader::new(&chain).unwrap();
        let bodies: &[&str] = if at >= after.len() - 68 { &["one", "two", "three"] } else { &["one", "three"] };
        bodies.iter().for_each(|body| assert_eq!(reader.step().unwrap(), Step::Record(body.as_bytes().to_vec())));
        assert_eq!(reader.step().unwrap(), Step::End);
    }
}
