//! A position in a config's text. A backslash that ends a line joins it to the next, in every dialect.

use std::rc::Rc;
use std::sync::Arc;

use super::backticks::Backticks;
use crate::config_file::ConfigFile;
use crate::error::{Origin, Result};

/// Far more than nested blocks and conditions ask at one position.
const MAX_IDLE_CALLS: u32 = 10_000;

#[derive(Clone)]
pub(super) struct Scanner {
    file: Arc<ConfigFile>,
    pub at: usize,
    /// Shared by all the files of one config.
    pub backticks: Rc<Backticks>,
    /// Where [`Self::is_at_line_end`] was last asked, and how many times.
    idle: (usize, u32),
}

impl Scanner {
    pub fn new(file: ConfigFile) -> Self {
        Self::with_backticks(file, Rc::default())
    }

    pub fn with_backticks(file: ConfigFile, backticks: Rc<Backticks>) -> Self {
        Scanner { file: Arc::new(file), at: 0, backticks, idle: (0, 0) }
    }

    pub fn rest(&self) -> &str {
        &self.file.text[self.at..]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn take_letter(&mut self) -> Option<char> {
        self.peek().inspect(|letter| self.at += letter.len_utf8())
    }

    pub fn take(&mut self, text: &str) -> bool {
        let is_there = self.rest().get(..text.len()).is_some_and(|found| found.eq_ignore_ascii_case(text));
        self.at += if is_there { text.len() } else { 0 };
        is_there
    }

    /// Takes a whole word, in any letter case.
    pub fn take_keyword(&mut self, keyword: &str) -> bool {
        let mut ahead = self.clone();
        let is_there = ahead.take(keyword) && !ahead.peek().is_some_and(|next| next.is_alphanumeric() || next == '_');
        if is_there {
            *self = ahead;
        }
        is_there
    }

    /// Never goes past the end of a line, unless it is continued.
    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> String {
        let mut text = String::new();
        loop {
            while self.skip_continuation() {}
            match self.peek() {
                Some(letter) if letter != '\n' && wanted(letter) => text.extend(self.take_letter()),
                _ => return text,
            }
        }
    }

    pub fn word(&mut self) -> String {
        self.take_while(|letter| !letter.is_whitespace())
    }

    pub fn skip_continuation(&mut self) -> bool {
        let after = self.rest().strip_prefix('\\').map(|after| after.trim_start_matches([' ', '\t', '\r']));
        let Some(next_line) = after.and_then(|after| after.strip_prefix('\n')) else { return false };
        self.at = self.file.text.len() - next_line.trim_start_matches([' ', '\t']).len();
        true
    }

    /// Within the line.
    pub fn skip_spaces(&mut self) {
        self.take_while(char::is_whitespace);
    }

    /// To the start of the next line, whatever this one ends with.
    pub fn skip_line(&mut self) {
        self.at += self.rest().find('\n').map_or(self.rest().len(), |end| end + 1);
    }

    /// Every loop over the words of a line asks this, and must advance. One that does not is ended by a single true,
    /// after which the text that it could not take is read or refused like any other.
    pub fn is_at_line_end(&mut self) -> bool {
        self.skip_spaces();
        let calls = if self.idle.0 == self.at { self.idle.1 + 1 } else { 1 };
        self.idle = (self.at, calls % MAX_IDLE_CALLS);
        calls == MAX_IDLE_CALLS || matches!(self.peek(), None | Some('\n' | '#'))
    }

    /// Refuses anything but a comment in the rest of the line.
    pub fn end_line(&mut self) -> Result<()> {
        if !self.is_at_line_end() {
            let hint = "remove it, or put a `#` before it";
            return Err(self.here().refuse("unexpected text at the end of the line", hint));
        }
        self.skip_line();
        Ok(())
    }

    /// The text between two `quote`s, with its escapes still in it.
    pub fn quoted(&mut self, quote: char) -> Result<String> {
        let opening = self.here();
        if self.take_letter() != Some(quote) {
            return Err(opening.refuse("expected text in quotes", format!("write {quote}text{quote}")));
        }
        let mut text = String::new();
        loop {
            while self.skip_continuation() {}
            match self.take_letter() {
                None => return Err(opening.refuse("this text never ends", format!("add the closing {quote}"))),
                Some('\\') => text.extend(['\\'].into_iter().chain(self.take_letter())),
                Some(letter) if letter == quote => return Ok(text),
                Some(letter) => text.push(letter),
            }
        }
    }

    /// From `start` to here.
    pub fn text_since(&self, start: usize) -> &str {
        &self.file.text[start..self.at]
    }

    /// From `start` to here, within the first line.
    pub fn since(&self, start: usize) -> Origin {
        let first_line = self.file.text[start..self.at].split('\n').next().unwrap_or_default();
        Origin { file: self.file.clone(), span: start..start + first_line.trim_end().len() }
    }

    /// The next letter.
    pub fn here(&self) -> Origin {
        let length = self.peek().filter(|&letter| letter != '\n').map_or(0, char::len_utf8);
        Origin { file: self.file.clone(), span: self.at..self.at + length }
    }
}
