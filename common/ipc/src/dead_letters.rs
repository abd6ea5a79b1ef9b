//! The files of dead letters: records that a destination has refused for good.
//!
//! ```text
//! BASE            ringlogd dead letters 1                  lines that kept making handlers fail, as they were
//! BASE.jsonl      {"format":"ringlogd dead letters 2"}     refused records, each a `Letter` in JSON
//! FILE.resend                                              either of those, renamed for the output to send again
//! ```

use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use ringlog_sys::files::FileIdentity;
use ringlog_syslog::{Record, runs};
use serde::{Deserialize, Serialize};

/// Longer than a message of 1 MiB can get, with every byte escaped.
const MAX_LINE_BYTES: u64 = 16 << 20;
const MAX_REASON_BYTES: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
pub struct DeadLetterRequest {
    pub output: String,
    pub form: Form,
    pub job: FileJob,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FileJob {
    /// Answered with the file, open for appending, and with what was wrong if the old one was set aside.
    Append,
    /// Answered with the file that is to be sent again, open for reading.
    OpenResend,
    /// Removes that file, unless another has taken its name.
    RemoveResend(FileIdentity),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    Lines,
    Json,
}

/// One of [`Form::Lines`] has only its text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Letter {
    /// When it was refused, in RFC 3339.
    pub refused: String,
    pub reason: String,
    /// The line that a handler got, or else the message.
    pub text: Vec<u8>,
    /// A batch with the one record. Where there is none, the text is sent again as it is.
    pub record: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    refused: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    reason: String,
    text: String,
    /// In base64, for a text that is not UTF-8 and has no record.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    bytes: String,
    /// In base64.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    record: String,
}

impl Form {
    pub const ALL: [Form; 2] = [Form::Lines, Form::Json];

    pub fn header(self) -> &'static [u8] {
        match self {
            Form::Lines => b"ringlogd dead letters 1\n",
            Form::Json => b"{\"format\":\"ringlogd dead letters 2\"}\n",
        }
    }

    pub fn path(self, base: &Path) -> PathBuf {
        // Whoever has pointed the lines at /dev/null wants none kept.
        if self == Form::Lines || base == Path::new("/dev/null") { base.into() } else { suffixed(base, ".jsonl") }
    }

    pub fn resend_path(self, base: &Path) -> PathBuf {
        suffixed(&self.path(base), ".resend")
    }

    pub fn skip_header(self, file: &mut impl Read) -> io::Result<()> {
        let mut header = Vec::new();
        file.take(self.header().len() as u64).read_to_end(&mut header)?;
        if header == self.header() { Ok(()) } else { Err(io::Error::other("it is damaged, or from a later version")) }
    }

    /// The next letter, or None at the end. A line that is torn or damaged gives `Some(None)`.
    pub fn read(self, file: &mut impl BufRead) -> io::Result<Option<Option<Letter>>> {
        let mut line = Vec::new();
        while line.is_empty() || (self == Form::Json && line.trim_ascii().is_empty()) {
            line.clear();
            if file.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
                return Ok(None);
            }
        }
        Ok(Some(match self {
            Form::Lines => line.pop_if(|last| *last == b'\n').map(|_| Letter { text: line, ..Letter::default() }),
            Form::Json => Letter::parse(&line),
        }))
    }
}

fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

impl Letter {
    pub fn of_line(text: &[u8], reason: &str) -> Self {
        let (refused, reason) =
            (format!("{:.0}", jiff::Timestamp::now()), crate::wire::printable(reason, MAX_REASON_BYTES));
        Letter { refused, reason, text: text.into(), record: Vec::new() }
    }

    pub fn of_record(batch: &[u8], reason: &str) -> Self {
        let mut letter = Letter { record: batch.into(), ..Letter::of_line(b"", reason) };
        letter.text = letter.with_record(|record| record.raw().into()).unwrap_or_default();
        letter
    }

    pub fn with_record<T>(&self, take: impl FnOnce(&Record) -> T) -> Option<T> {
        let run = runs(&self.record).next()?.ok()?;
        let record = run.records().next()?.ok()?;
        Some(take(&record))
    }

    pub fn id(&self) -> Option<String> {
        self.with_record(|record| String::from_utf8_lossy(&record.id()).into())
    }

    pub fn form(&self) -> Form {
        if self.refused.is_empty() { Form::Lines } else { Form::Json }
    }

    /// Its line in a file of its form, with the newline.
    pub fn line(&self) -> Vec<u8> {
        if self.form() == Form::Lines {
            return [&self.text[..], b"\n"].concat();
        }
        let needs_bytes = self.record.is_empty() && str::from_utf8(&self.text).is_err();
        let stored = Stored {
            refused: self.refused.clone(),
            id: self.id(),
            reason: self.reason.clone(),
            text: String::from_utf8_lossy(&self.text).into(),
            bytes: if needs_bytes { BASE64_STANDARD.encode(&self.text) } else { String::new() },
            record: BASE64_STANDARD.encode(&self.record),
        };
        (serde_json::to_string(&stored).expect("it is all text") + "\n").into()
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let Stored { refused, reason, text, bytes, record, .. } = serde_json::from_slice(line).ok()?;
        let text = if bytes.is_empty() { text.into() } else { BASE64_STANDARD.decode(bytes).ok()? };
        let letter = Letter { refused, reason, text, record: BASE64_STANDARD.decode(record).ok()? };
        (letter.record.is_empty() || letter.with_record(|_| ()).is_some()).then_some(letter)
    }
}
