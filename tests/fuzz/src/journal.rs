//! Any split of the journal's export format gives the same messages, and each is a sound record. So are any bytes that
//! a hostile reader queues as one.
#![no_main]

use ringlog_syslog::journal::ExportReader;
use ringlog_syslog::{Envelope, Message, ParseSettings, Parser};

const LIMIT: usize = 480;

fn messages<'a>(settings: &ParseSettings, pieces: impl Iterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
    let style = settings.journal_style(LIMIT);
    let (mut reader, mut found) = (ExportReader::new(LIMIT, true), Vec::new());
    for mut piece in pieces {
        while let Some(entry) = reader.next(&mut piece).transpose() {
            let Ok(entry) = entry else { return found };
            let mut message = Vec::new();
            assert!(entry.write_message(&style, &mut message).0 <= LIMIT);
            found.push(message);
        }
    }
    found
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [kind, step, rest @ ..] = data else { return };
    let header_by_position = kind & 1 == 1;
    let settings =
        ParseSettings { journal: true, local: true, keep_hostname: true, header_by_position, ..Default::default() };
    let stream = [b"__CURSOR=s=a;i=1;b=b;m=2;t=3;x=c\n", rest, b"\n\n"].concat();
    let whole = messages(&settings, [&stream[..]].into_iter());
    assert_eq!(whole, messages(&settings, stream.chunks(1 + usize::from(*step))));
    let mut parser = Parser::new(&settings, "box", jiff::tz::TimeZone::UTC).expect("valid settings");
    for bytes in whole.iter().chain([&[rest, b"RLJENT01"].concat()]) {
        ringlog_fuzz::check_rendering(&parser.parse(&Envelope::default(), Message { bytes, truncated: false }, None));
    }
});
