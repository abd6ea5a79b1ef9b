//! Any text, in any dialect, gets a plan or a report. It ends, and nothing panics.
#![no_main]

use std::io;

use ringlog_config::{Dialect, Opener, load_text};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [choice, bytes @ ..] = data else { return };
    let dialect = [Dialect::Ron, Dialect::Rsyslog, Dialect::Sysklogd, Dialect::SyslogNg][usize::from(choice % 4)];
    let no_files = Opener::new(|_| Err(io::Error::other("the fuzzer opens no file")));
    let shown = match load_text(&String::from_utf8_lossy(bytes), dialect, &no_files) {
        Ok(plan) => plan.to_string(),
        Err(error) => format!("{}\n{error}", error.summary()),
    };
    assert!(!shown.is_empty());
});
