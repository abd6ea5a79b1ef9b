//! Text in backticks, which stands for environment variables or for a file. No program is ever run.

use std::cell::Cell;
use std::path::Path;

use crate::config_file::Opener;
use crate::error::{Error, Result};
use crate::written::Size;

/// Of all that the backticks of one config stand for.
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Backticks {
    opener: Opener,
    bytes: Cell<usize>,
}

impl Backticks {
    pub fn new(opener: &Opener) -> Self {
        Backticks { opener: opener.clone(), bytes: Cell::new(0) }
    }

    pub fn expand(&self, command: &str) -> Result<String> {
        match command.split_once(' ') {
            Some(("echo", text)) => self.echo(text),
            Some(("cat", path)) => {
                let refusal = |why| Error::new(format!("cannot read {path}: {why}")).hint("correct the path");
                let bytes = self.opener.bytes(Path::new(path), MAX_BYTES as u64).map_err(refusal)?;
                self.counted(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n"))
            }
            _ => Err(Error::new("this text in backticks is not supported").hint("write `echo $NAME` or `cat FILE`")),
        }
    }

    /// A variable that is not set is empty.
    fn echo(&self, text: &str) -> Result<String> {
        let mut parts = text.split('$');
        let mut whole = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let length = part.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
            let in_braces = part.strip_prefix('{').and_then(|inside| inside.split_once('}'));
            let (name, rest) = in_braces.unwrap_or_else(|| part.split_at(length.unwrap_or(part.len())));
            whole += &self.counted(std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned())?;
            whole += rest;
        }
        Ok(whole)
    }

    fn counted(&self, text: String) -> Result<String> {
        self.bytes.set(self.bytes.get() + text.len());
        if self.bytes.get() > MAX_BYTES {
            let fault = format!("the texts in backticks come to more than {}", Size(MAX_BYTES as u64));
            return Err(Error::new(fault).hint("look for one that includes itself"));
        }
        Ok(text)
    }
}
