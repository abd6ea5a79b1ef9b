//! From the bytes of a table's file to its image, with errors and warnings that name lines.

use super::builder::{Builder, Fault, Skipped};
use super::json::Json;
use super::{csv, rsyslog};
use crate::fields::TreeWriter;
use crate::setting::{SettingError, refusal};

/// How a table's file is to be read.
#[derive(Clone, Copy, Debug)]
pub struct TableSource<'a> {
    pub syntax: TableSyntax<'a>,
    /// In JSON.
    pub default: Option<&'a str>,
    pub ignores_case: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum TableSyntax<'a> {
    /// `key` names a column, and is the first by default. The delimiter is ASCII.
    Csv { key: Option<&'a str>, delimiter: u8 },
    /// An object, or with `key` an array of objects.
    Json { key: Option<&'a str> },
    /// The file of rsyslog's `lookup_table`.
    Rsyslog,
}

#[derive(Debug, Default)]
pub struct CompiledTable {
    pub image: Vec<u8>,
    pub rows: usize,
    /// Each starts with a line's number and a colon, as does an error.
    pub warnings: Vec<String>,
}

impl TableSource<'_> {
    /// The same bytes always give the same image. `seed` is a checksum of them.
    pub fn compile(&self, file: &[u8], seed: u32) -> Result<CompiledTable, SettingError> {
        let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
        self.read(file, seed).map_err(|Fault(at, text)| refusal!("{}: {text}", line_of(file, at)))
    }

    /// The table with its default and no rows.
    pub fn without_rows(&self) -> Result<CompiledTable, SettingError> {
        let image = self.begin(0).and_then(|mut table| table.finish(0, false));
        Ok(CompiledTable { image: image.map_err(|Fault(_, text)| SettingError(text))?, ..CompiledTable::default() })
    }

    fn begin(&self, seed: u32) -> Result<Builder, Fault> {
        let mut table = Builder::new(seed, self.ignores_case);
        if let Some(default) = self.default {
            let (json, mut tree) = (Json(default), TreeWriter::default());
            table.set_default(0, json.value(json.whole()?, &mut tree)?)?;
        }
        Ok(table)
    }

    fn read(&self, file: &[u8], seed: u32) -> Result<CompiledTable, Fault> {
        if file.starts_with(b"\xff\xfe") || file.starts_with(b"\xfe\xff") {
            return Err(Fault(0, "the file is saved as UTF-16; save it as UTF-8".to_owned()));
        }
        let text = str::from_utf8(file)
            .map_err(|error| Fault(error.valid_up_to(), "this line is not UTF-8; save the file as UTF-8".to_owned()))?;
        if text.trim_ascii().is_empty() {
            let hint = "write a table under another name and rename it, so that it is never read half-written";
            return Err(Fault(0, format!("the file is empty; {hint}")));
        }
        let (mut table, mut fills_gaps) = (self.begin(seed)?, false);
        match self.syntax {
            TableSyntax::Csv { key, delimiter } => csv::read(text, key, delimiter, &mut table)?,
            TableSyntax::Json { key } => Json(text).read(key, &mut table)?,
            TableSyntax::Rsyslog => fills_gaps = rsyslog::read(Json(text), &mut table)?,
        }
        let image = table.finish(text.trim_ascii_end().len(), fills_gaps)?;
        let warning = |(Skipped { count, first }, why): (Skipped, &str)| {
            let others = if count > 1 { format!(" ({count} such rows in all)") } else { String::new() };
            (count > 0).then(|| format!("{}: this row {why}, and is left out{others}", line_of(file, first)))
        };
        let skipped = [(table.repeated, "gives an earlier key another value"), (table.keyless, "has an empty key")];
        let notes = table.notes.iter().map(|(note, &at)| format!("{}: {note}", line_of(file, at)));
        let warnings = skipped.into_iter().filter_map(warning).chain(notes).collect();
        Ok(CompiledTable { image, rows: table.rows, warnings })
    }
}

fn line_of(file: &[u8], at: usize) -> usize {
    let line_end = if file.contains(&b'\n') { b'\n' } else { b'\r' };
    1 + memchr::memchr_iter(line_end, &file[..at.min(file.len())]).count()
}
