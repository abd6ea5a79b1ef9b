//! Someone who later holds all that the host has, its current private keys too, and signs with the daemon's own code.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ringlog_index::names::IndexId;
use ringlog_index::seal::{Event, Reader, Record, Seal, Step, Writer, hash_of};
use ringlog_index::{Appender, Blocks, Extent, Header, Run};

use ringlog_index::names::LogId;
use ringlog_plan::PathBytes;

use super::{Host, config};
use crate::harness::{Daemon, Signal, procfs, wait_for};

const RECORD_OVERHEAD: u64 = 4 + 32 + 64;
const FIRST_RECORD: u64 = 40;

fn open(path: &Path) -> File {
    File::options().read(true).write(true).create(true).truncate(false).open(path).unwrap()
}

fn records(chain: &Path) -> Vec<Vec<u8>> {
    let file = open(chain);
    let mut reader = Reader::new(&file).unwrap();
    std::iter::from_fn(|| if let Step::Record(body) = reader.step().unwrap() { Some(body) } else { None }).collect()
}

fn key_of(host: &Host, chain: &Path) -> PathBuf {
    host.path("state/seal/keys").join(chain.with_extension("key").file_name().unwrap())
}

fn sign(host: &Host, chain: &Path, body: &[u8]) {
    let (key, chain) = (open(&key_of(host, chain)), open(chain));
    let mut writer = Writer::resume(&chain, &key, |_| ()).unwrap();
    writer.append(&chain, &key, body).unwrap();
    writer.erase_used_keys(&key).unwrap();
}

fn sign_events(host: &Host, time: i64, events: Vec<Event>) {
    let run = serde_json::from_slice::<Record>(&records(&host.seal_log()).pop().unwrap()).unwrap().run;
    sign(host, &host.seal_log(), &serde_json::to_vec(&Record { time, run, events }).unwrap());
}

fn first_opened(host: &Host) -> (IndexId, Header) {
    let records = records(&host.seal_log()).into_iter().map(|body| serde_json::from_slice::<Record>(&body).unwrap());
    let opened = |event| if let Event::Opened { index, header, .. } = event { Some((index, header)) } else { None };
    records.flat_map(|record| record.events).find_map(opened).unwrap()
}

/// Makes the first index again for what its file holds now, and returns the seal that would fit that.
fn index_again(host: &Host) -> Seal {
    let (path, text) = (&host.indexes()[0], fs::read(host.path("logs/out")).unwrap());
    let (header, start) = Header::read(&open(path)).unwrap();
    let run = Blocks::after(&open(path), start).next().unwrap().unwrap().run;
    let mut appender = Appender::create(File::create(path).unwrap(), header).unwrap();
    appender.add(&text, 0..text.len(), &[], 0, Run { run, boot: 0 }).unwrap();
    let size = path.metadata().unwrap().len();
    Seal { index_bytes: size.into(), time: 0.into(), is_late: 0, hash: hash_of(&open(path), 0..size).unwrap() }
}

#[test]
fn edited_file_cannot_be_sealed_again_with_any_key_on_the_host() {
    let host = Host::with_lines();
    let chain = &host.chains()[0];
    host.edit("logs/out", |lines| drop(lines.remove(10)));
    let seal = index_again(&host);
    host.expect(1, &["its index was changed"]);
    host.trying(|| {
        sign(&host, chain, seal.bytes());
        host.expect(1, &["its index was changed"]);
    });
    // A whole new chain, which the seal log is then made to name.
    let (file, key) = (File::create(chain).unwrap(), open(&key_of(&host, chain)));
    let mut writer = Writer::create(&file, &key).unwrap();
    writer.append(&file, &key, seal.bytes()).unwrap();
    let (index, header) = first_opened(&host);
    sign_events(&host, 0, vec![Event::Opened { index, header, key: writer.first_key, older_files: None }]);
    host.expect(1, &["its seals were signed again with another key"]);
}

#[test]
fn chain_that_is_cut_back_can_be_neither_ended_nor_continued() {
    let mut host = Host::with_lines();
    let (chain, index) = (host.chains().remove(0), host.indexes().remove(0));
    let first = Seal::parse(&records(&chain)[0]).unwrap().index_bytes.get();
    let start = Header::read(&open(&index)).unwrap().1;
    let last = Blocks::after(&open(&index), start).flatten().find(|block| block.end() == first).unwrap();
    open(&index).set_len(first).unwrap();
    open(&host.path("logs/out")).set_len(last.text().end).unwrap();
    for (path, kept) in [(chain, 1), (host.seal_log(), 2)] {
        let stored = fs::read(&path).unwrap();
        let end =
            FIRST_RECORD + records(&path)[..kept].iter().map(|body| body.len() as u64 + RECORD_OVERHEAD).sum::<u64>();
        open(&path).set_len(end).unwrap();
        host.expect(1, &["shortened"]);
        assert!(Writer::resume(&open(&path), &open(&key_of(&host, &path)), |_| ()).is_err());
        open(&path).write_all_at(&stored[stored.len() - 68..], end).unwrap();
        host.expect(1, &["shortened"]);
    }
    host.launch();
    host.wait_for_stderr("the seal log cannot be continued");
    host.log(10);
    host.stop();
    host.expect(1, &["the seal log was edited, shortened", "later lines are sealed only under the key"]);
}

#[test]
fn logs_that_a_fresh_daemon_seals_again_do_not_fit_the_key() {
    let mut host = Host::with_lines();
    host.shell("rm -r logs state");
    host.launch();
    host.log(999);
    host.stop();
    host.expect(1, &["it was signed again with the key ", "nothing proven"]);
}

#[test]
fn removal_that_is_signed_counts_only_if_the_sealed_retention_allows_it() {
    let mut host = Host::start(r#"rotate: (keep: 3, max_age: "30d")"#);
    host.log(100);
    host.stop();
    let (now, year) = (jiff::Timestamp::now().as_microsecond(), 365 * 86_400_000_000);
    let (index, size) = (first_opened(&host).0, host.indexes()[0].metadata().unwrap().len());
    // As it was; with the lines said to be a year old; and with the clock a year ahead.
    for (code, last, time) in [(1, now, now), (2, now - year, now), (2, now, now + year)] {
        host.trying(|| {
            let extent = Extent { index_bytes: size, text_end: 1, lines: 100, first: last, last };
            sign_events(&host, time, vec![Event::Closed { index, extent }, Event::Removed { index }]);
            host.shell("rm -r logs/out state/index state/seal/chains/1/*.*.seal");
            host.expect(code, &["deleted"]);
        });
    }
}

#[test]
fn indexes_without_seals_or_files_do_not_count_as_rotations() {
    let mut host = Host::with_rotated("rotate: (keep: 2)", 1);
    host.stop();
    let (index, header) = first_opened(&host);
    for number in 1..4 {
        let name = IndexId { number: u64::MAX - number, ..index }.index_name();
        let mut appender = Appender::create(open(&host.indexes()[0].with_file_name(name)), header.clone()).unwrap();
        appender.add(b"none\n", 0..5, &[], 0, Run { run: 0, boot: 0 }).unwrap();
    }
    host.shell("rm logs/out.*");
    host.expect(1, &["was deleted or emptied"]);
}

#[test]
fn retention_that_is_shortened_later_does_not_excuse_older_files() {
    let mut host = Host::with_rotated("rotate: (keep: 10)", 3);
    host.set_config(&config("", "rotate: (keep: 1)"));
    host.ctl(&["reload"]).success();
    wait_for("pruning", || (host.files("logs/out.*").len() == 1).then_some(()));
    host.log(1);
    host.stop();
    host.expect(1, &["the retention that was sealed with it keeps 10 rotated files", "2 findings"]);
    assert_eq!(host.stderr().matches("its retention is shorter than was sealed").count(), 1);
    assert_eq!(["-1h", "now"].map(|time| host.verify_with(&["--removed-before", time]).code), [1, 0]);
}

#[test]
fn lines_added_with_an_index_after_a_stop_or_a_rotation_are_found() {
    let host = Host::with_lines();
    let (index, log) = (open(&host.indexes()[0]), host.path("logs/out"));
    let run = Blocks::after(&index, Header::read(&index).unwrap().1).next().unwrap().unwrap().run;
    let (mut appender, size) = (Appender::open(index).unwrap(), log.metadata().unwrap().len());
    open(&log).write_all_at(b"forged\n", size).unwrap();
    appender.add(b"forged\n", 0..7, &[], size, Run { run, boot: 0 }).unwrap();
    host.expect(1, &["line 1001 is added, with an index, after the daemon had stopped"]);

    let mut host = Host::start("rotate: (keep: 3)");
    host.log_and_seal(10);
    let chain = host.chains().remove(0);
    host.ctl(&["rotate"]).success();
    host.log(10);
    host.stop();
    assert!(!key_of(&host, &chain).exists());
}

#[test]
fn older_copy_that_is_put_back_is_found_by_a_head_that_left_the_host() {
    let config = config(r#"seal_head_interval: "100ms","#, "");
    let mut host = Host::launch(Daemon::prepare(&config));
    host.log(10);
    host.stop();
    host.shell("mkdir old; cp -a logs state old");
    host.launch();
    host.log_and_seal(10);
    let heads =
        |host: &Host| Vec::from_iter(host.stderr().split("seal head ").skip(1).map(|rest| rest[..64].to_owned()));
    let seen = heads(&host).len();
    let head = wait_for("another head", || heads(&host).get(seen).cloned());
    host.stop();
    assert_eq!(host.verify_with(&["--head", &head]).code, 0);
    host.shell("cp -a old/logs old/state/index . ; mv state/index new-index; mv index state; cp -a state/seal/chains new-chains");
    host.shell("cp old/state/seal/chains/1/*.*.seal state/seal/chains/1");
    host.expect(1, &["its seals were put back to an earlier state"]);
    host.shell("rm -r logs state; mv old/* .");
    host.expect(0, &["10 lines in 1 file"]);
    let put_back = host.verify_with(&["--head", &head]);
    assert!(put_back.code == 1 && put_back.stdout.contains("put back to an earlier state"), "{put_back:?}");
}

#[test]
fn used_key_is_left_in_no_file_and_in_no_process() {
    if crate::harness::skip::without_root() {
        return;
    }
    let mut host = Host::start("");
    let mut used = Vec::new();
    for _ in 0..3 {
        host.log_and_seal(10);
        used.extend(host.files("state/seal/keys/*").iter().map(|path| fs::read(path).unwrap()[8..].to_vec()));
    }
    // Each chain moves on once more, the seal log's by naming a new file.
    host.log_and_seal(10);
    host.shell("mv logs/out logs/out.1");
    host.ctl(&["reopen"]).success();
    host.log_and_seal(10);
    let memory_of = |pid: u32| {
        let (maps, memory) =
            (fs::read_to_string(format!("/proc/{pid}/maps")).unwrap(), File::open(format!("/proc/{pid}/mem")).unwrap());
        let read = |line: &str| {
            let [start, end] =
                [0, 1].map(|at| u64::from_str_radix(line.split(['-', ' ']).nth(at).unwrap(), 16).unwrap());
            let mut bytes = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut bytes, start).map(|()| bytes).unwrap()
        };
        Vec::from_iter(maps.lines().filter(|line| line.contains(" rw-p ")).map(read))
    };
    host.signal("housekeeping", Signal::SIGSTOP);
    let files = host.files("state/**/*").into_iter().filter_map(|path| fs::read(path).ok());
    let processes = [host.pid()].into_iter().chain(host.pids("housekeeping")).chain(host.pids("output"));
    for bytes in files.chain(processes.filter(|&pid| procfs::is_alive(pid)).flat_map(memory_of)) {
        assert!(used.iter().all(|key| memchr::memmem::find(&bytes, key).is_none()));
    }
}

/// Writes an index of a file's text, with no facts, for `path`.
fn plant_index(host: &Host, path: &Path, number: u64, text: &[u8]) {
    let path = PathBytes(path.as_os_str().as_encoded_bytes().to_vec());
    let id = IndexId { log: LogId::of(&path.0), number };
    let directory = host.path(&format!("state/index/logs/{}", id.log));
    fs::create_dir_all(&directory).unwrap();
    let header = Header { path, seal: None, ..first_opened(host).1 };
    let mut appender = Appender::create(open(&directory.join(id.index_name())), header).unwrap();
    appender.add(text, 0..text.len(), &[], 0, Run { run: 0, boot: 0 }).unwrap();
}

#[test]
fn lines_cannot_be_hidden_from_search_while_verify_passes() {
    let mut host = Host::start("rotate: (compress: true)");
    host.log(30_000);
    host.ctl(&["rotate"]).success();
    host.log(100);
    wait_for("compression", || (host.files("logs/*").len() == 2 && host.files("logs/*.gz").len() == 1).then_some(()));
    host.stop();
    let (archive, live) = (host.files("logs/*.gz").remove(0), fs::read(host.path("logs/out")).unwrap());
    let plain = archive.with_extension("").display().to_string();
    let empty_index = format!("state/index/logs/{}/1.index", LogId::of(archive.as_os_str().as_encoded_bytes()));
    let tricks: [(&dyn Fn(), i32); 8] = [
        (&|| plant_index(&host, &host.path("logs/../logs/out"), u64::MAX, &live), 1),
        (&|| plant_index(&host, &host.path("logs/out"), u64::MAX, &live), 1),
        (&|| plant_index(&host, &archive, 1, b"other\n"), 1),
        (&|| host.shell(&format!("zcat {plain}.gz | head -20 > {plain}")), 1),
        (&|| host.shell(&format!(": > {plain}")), 1),
        (&|| plant_index(&host, &host.path("logs/out"), 1, &live), 0),
        (&|| drop(host.write(&empty_index, "")), 0),
        // Its restart point.
        (&|| open(&archive).write_all_at(&100u64.to_le_bytes(), 25).unwrap(), 0),
    ];
    for (number, (trick, code)) in tricks.into_iter().enumerate() {
        host.trying(|| {
            trick();
            assert_eq!(host.verify().code, code, "trick {number}");
            let search = |text| {
                host.ctl(&[
                    "search",
                    "--config",
                    host.config_path.to_str().unwrap(),
                    "--input",
                    "tcp",
                    "-c",
                    "-e",
                    text,
                ])
            };
            assert!(code == 1 || search("message (29999|30050)$").stdout == "2\n", "trick {number}");
        });
    }
}

#[test]
fn rotations_that_are_signed_but_never_were_do_not_excuse_a_removal_out_of_turn() {
    let mut host = Host::with_rotated("rotate: (keep: 3)", 3);
    host.stop();
    let (first, header) = first_opened(&host);
    for number in u64::MAX - 4..u64::MAX {
        let (index, header) = (IndexId { number, ..first }, header.clone());
        let header =
            Header { seal: header.seal.map(|seal| ringlog_plan::Retention { keep: Some(0), ..seal }), ..header };
        let opened = Event::Opened { index, header, key: host.key.parse().unwrap(), older_files: None };
        sign_events(&host, 0, vec![opened, Event::Closed { index, extent: Extent::default() }]);
    }
    fs::remove_file(&host.files("logs/out.*")[2]).unwrap();
    host.expect(1, &["a file of 100 lines"]);
}

#[test]
fn one_file_that_is_put_back_with_its_index_and_seals_is_found_after_a_stop() {
    let mut host = Host::start("");
    host.log_and_seal(10);
    host.shell("mkdir old; cp -a logs state old");
    host.log(10);
    host.stop();
    host.shell(
        "cp -a old/logs .; cp -a old/state/index state; cp old/state/seal/chains/1/*.*.seal state/seal/chains/1",
    );
    host.expect(1, &["its seals were put back to an earlier state"]);
}
