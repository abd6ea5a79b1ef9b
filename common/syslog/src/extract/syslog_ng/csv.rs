//! syslog-ng's `csv-parser()`, which takes any text.

use serde::{Deserialize, Serialize};

use crate::fields::{Kind, TreeWriter};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SyslogNgCsv {
    pub columns: Vec<String>,
    /// The first of these that fits ends a cell.
    pub delimiters: Vec<String>,
    /// Each opening quote, followed by its closing one.
    pub quotes: String,
    pub escape: CsvEscape,
    pub trim: bool,
    /// The last column takes the rest of the text.
    pub greedy: bool,
    /// A cell with this text is empty.
    pub null: Option<String>,
    /// The parse fails unless the text has just these columns.
    pub exact: bool,
}

/// How a quote stands between quotes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum CsvEscape {
    #[default]
    Never,
    Backslash,
    Doubled,
}

impl SyslogNgCsv {
    pub(crate) fn read(&self, mut text: &[u8], out: &mut TreeWriter) -> Option<()> {
        out.keeps_last = true;
        let mut cell = Vec::new();
        for (index, name) in self.columns.iter().enumerate() {
            cell.clear();
            if self.greedy && index + 1 == self.columns.len() {
                cell.extend_from_slice(self.without_blanks(std::mem::take(&mut text)));
            } else if text.is_empty() {
                return (!self.exact).then_some(());
            } else {
                text = self.read_cell(text, &mut cell);
            }
            while cell.pop_if(|byte| self.trim && b" \t".contains(byte)).is_some() {}
            if self.null.as_ref().is_some_and(|null| null.as_bytes() == cell) {
                cell.clear();
            }
            out.push_with(name.as_bytes(), Kind::Text, |out| out.extend_from_slice(&cell));
        }
        (!self.exact || text.is_empty()).then_some(())
    }

    /// Returns what follows its delimiter.
    fn read_cell<'t>(&self, text: &'t [u8], cell: &mut Vec<u8>) -> &'t [u8] {
        let pair = self.quotes.as_bytes().chunks_exact(2).find(|pair| pair[0] == text[0]);
        let mut closing = pair.map(|pair| pair[1]);
        let mut text = self.without_blanks(&text[usize::from(pair.is_some())..]);
        while let [byte, rest @ ..] = text {
            match (closing, self.escape, rest) {
                (Some(_), CsvEscape::Backslash, [next, ..]) if *byte == b'\\' => {
                    (_, text) = (cell.push(*next), &rest[1..])
                }
                (Some(quote), CsvEscape::Doubled, [next, ..]) if [*byte, *next] == [quote; 2] => {
                    (_, text) = (cell.push(quote), &rest[1..]);
                }
                (Some(quote), ..) if *byte == quote => (closing, text) = (None, rest),
                (None, ..) if let Some(after) = self.after_delimiter(text) => return after,
                _ => (_, text) = (cell.push(*byte), rest),
            }
        }
        text
    }

    fn after_delimiter<'t>(&self, text: &'t [u8]) -> Option<&'t [u8]> {
        self.delimiters.iter().find_map(|delimiter| text.strip_prefix(delimiter.as_bytes()))
    }

    fn without_blanks<'t>(&self, text: &'t [u8]) -> &'t [u8] {
        &text[text.iter().take_while(|byte| self.trim && b" \t".contains(byte)).count()..]
    }
}
