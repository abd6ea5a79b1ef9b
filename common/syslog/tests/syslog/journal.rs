//! The journal's export format, and the messages that are made of it.

use ringlog_syslog::journal::{ExportError, ExportReader};
use ringlog_syslog::*;

use crate::support::{paris, template, written};

const ENTRY: &[u8] =
    b"__CURSOR=s=a;i=1;b=b;m=2;t=3;x=c\nPRIORITY=3\nSYSLOG_FACILITY=2\nSYSLOG_IDENTIFIER=app\n_PID=7\n\
    _HOSTNAME=web\nMESSAGE\n\x03\0\0\0\0\0\0\0a\nb\nTWICE=1\nEMPTY=\nTWICE=2\n\n";

fn settings() -> ParseSettings {
    ParseSettings { journal: true, local: true, keep_hostname: true, ..ParseSettings::default() }
}

fn messages<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Vec<u8>>, ExportError> {
    let settings = settings();
    let style = settings.journal_style(480);
    let (mut reader, mut found) = (ExportReader::new(480, false), Vec::new());
    for mut piece in pieces {
        while let Some(entry) = reader.next(&mut piece)? {
            let mut message = Vec::new();
            entry.write_message(&style, &mut message);
            found.push(message);
        }
    }
    Ok(found)
}

fn parsed(settings: &ParseSettings, bytes: &[u8], format: &str) -> String {
    let mut parser = Parser::new(settings, "box", paris()).unwrap();
    written(&parser.parse(&Envelope::default(), Message { bytes, truncated: false }, None), &template(format))
}

#[test]
fn any_split_of_the_stream_gives_the_same_messages() {
    let stream = ENTRY.repeat(2);
    let whole = messages([&stream[..]].into_iter()).unwrap();
    assert_eq!(whole.len(), 2);
    (1..stream.len()).for_each(|size| assert_eq!(messages(stream.chunks(size)).unwrap(), whole));
}

#[test]
fn malformed_stream_is_an_error() {
    let error = |bytes: &[u8]| messages([bytes].into_iter()).unwrap_err();
    assert_eq!(error(b"MESSAGE=a\n\n"), ExportError::Cursor);
    assert_eq!(error(b"MESSAGE\n\x01\0\0\0\0\0\0\0ab\n"), ExportError::Length);
    assert_eq!(error(&[b'A'; 256]), ExportError::Name);
}

#[test]
fn message_of_version_1_is_read_and_is_a_line_to_any_other_input() {
    let stored = include_bytes!("../fixtures/journal-v1.message");
    let format = "{pri_text} {host} {app} {pid} {msg} {.TWICE} {._PID}";
    assert_eq!(parsed(&settings(), stored, format), r#"mail.err web app 7 a#012b ["1","2"] 7"#);
    assert!(parsed(&ParseSettings::default(), stored, format).starts_with("mail.err box app 7 a#012b"));
}
