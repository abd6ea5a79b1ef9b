//! Any bytes, as a table's file of any kind, give an image or an error that names a line.
#![no_main]

use ringlog_syslog::{TableSource, TableSyntax};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, file @ ..] = data else { return };
    let (csv, keyed) = (TableSyntax::Csv { key: None, delimiter: b',' }, TableSyntax::Json { key: Some("k") });
    let syntax = [csv, TableSyntax::Json { key: None }, keyed, TableSyntax::Rsyslog][usize::from(choice % 4)];
    if let Err(error) = (TableSource { syntax, default: None, ignores_case: choice & 4 != 0 }).compile(file, 0) {
        assert!(error.to_string().split(':').next().is_some_and(|line| line.parse::<usize>().is_ok()), "{error}");
    }
});
