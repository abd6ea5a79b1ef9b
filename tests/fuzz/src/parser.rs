//! Any bytes become a record that survives a queue and renders safely.
#![no_main]

use jiff::tz::TimeZone;
use ringlog_syslog::{BatchWriter, Envelope, Message, ParseSettings, Parser, runs};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [flags, bytes @ ..] = data else { return };
    let flag = |bit: u8| flags >> bit & 1 == 1;
    let settings = ParseSettings {
        local: flag(0),
        keep_hostname: flag(1),
        keep_timestamp: flag(2),
        header_by_position: flag(4),
        ..ParseSettings::default()
    };
    let peer = (!flag(0)).then(|| [192, 0, 2, 1].into());
    let envelope = Envelope { input: "in", received: 1_800_000_000_000_000, peer, ..Envelope::default() };
    let mut parser = Parser::new(&settings, "machine", TimeZone::UTC).expect("valid settings");
    let record = parser.parse(&envelope, Message { bytes, truncated: flag(3) }, None);
    assert!(bytes.starts_with(record.raw()) && record.raw().ends_with(record.msg()) && !record.host().is_empty());
    ringlog_fuzz::check_rendering(&record);

    let mut batch = BatchWriter::default();
    batch.begin_run(&envelope);
    batch.push_record(&record);
    let run = runs(batch.bytes()).next().expect("a run").expect("a whole run");
    let queued = run.records().next().expect("a record").expect("a whole record");
    assert_eq!(format!("{queued:?}"), format!("{record:?}"));
});
