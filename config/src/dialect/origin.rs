//! A place in a config's text, for errors and notes.

use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use crate::config_file::ConfigFile;
use crate::error::Error;

#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub file: Rc<ConfigFile>,
    pub span: Range<usize>,
}

impl Origin {
    /// Its text without white space, which tells a rule from others with the same action.
    pub fn rule_text(&self) -> String {
        self.file.text[self.span.clone()].split_whitespace().collect()
    }

    pub fn refuse(&self, fault: impl Into<String>, hint: impl Into<String>) -> Error {
        self.blame(Error::new(fault).hint(hint))
    }

    pub fn blame(&self, error: impl Into<Error>) -> Error {
        error.into().in_file(&self.file, self.span.clone())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let line = self.file.text[..self.span.start].split('\n').count();
        write!(f, "{}:{line}", self.file.path.display())
    }
}
