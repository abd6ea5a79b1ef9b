//! A config file's text, however an editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::Error;
use crate::written::Size;

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub(crate) struct ConfigFile {
    pub path: PathBuf,
    /// With no byte order mark, and with LF for each CRLF.
    pub text: String,
}

impl ConfigFile {
    pub fn new(path: &Path, text: &str) -> Self {
        Self { path: path.to_owned(), text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n") }
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let refusal = |why: String| Error::new(format!("cannot read the config {}: {why}", path.display()));
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| refusal(error.to_string()).hint(advice(&error)))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            let why = format!("it is larger than the limit of {}", Size(MAX_FILE_BYTES));
            return Err(refusal(why).hint("check that the path names a config"));
        }
        if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
            return Err(refusal("it is saved as UTF-16".into()).hint("save it as UTF-8"));
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            refusal(format!("line {line} is not valid UTF-8")).hint("save it as UTF-8")
        })?;
        Ok(Self::new(path, text))
    }
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "run as a user who may read it",
        _ => "give the path of a config file with --config",
    }
}
