//! Look-up tables: the checks of their entries, and the reading of their files into the images that a plan names.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use ringlog_plan::{Plan, Size};
use ringlog_syslog::{CompiledTable, Filter, TablePlace, TableSource, TableSyntax, each_filter};

use super::{Missing, absolute, limits};
use crate::error::{At, Error, Result, suggest};
use crate::written::{Config, CsvTable, JsonTable, RsyslogTable, Table};

/// Where the tables of a plan come from, and where their images go.
pub struct TableStore<'a> {
    /// As for [`crate::Opener::new`].
    pub open: &'a dyn Fn(&Path) -> io::Result<File>,
    /// It is empty, and gets the images one after another.
    pub images: &'a File,
    /// Those of the plan in force.
    pub old_images: &'a [u8],
    pub old_places: &'a [TablePlace],
    /// Only the files of tables that are missing from that plan are read.
    pub keeps_old: bool,
}

/// Opens no file.
pub(super) fn check(config: &Config, plan: &Plan) -> Result<()> {
    limits::table(config.tables.keys()).at(&["tables"])?;
    for (name, table) in &config.tables {
        absolute("path", table.path()).at(&["tables", name])?;
        with_source(table, |source| source.without_rows()).at(&["tables", name, "default"])?;
    }
    let own = plan.filter_lists();
    let implied = plan.outputs.iter().map(|it| (it.own_filters().0, &it.rule.filters[..it.implied_filters]));
    for (place, filters) in own.chain(implied) {
        if let Some(name) = each_filter(filters).flat_map(Filter::tables).find(|it| !config.tables.contains_key(*it)) {
            let hint = match config.tables.is_empty() {
                true => format!("add `tables: {{{name:?}: Csv(path: \"...\")}}` at the top level"),
                false => suggest(name, config.tables.keys().map(String::as_str)),
            };
            return Err(super::rules::at(
                Error::new(format!("`tables` has no table {name:?}")).hint(hint),
                place,
                name,
            ));
        }
    }
    Ok(())
}

fn with_source<T>(table: &Table, job: impl FnOnce(TableSource) -> T) -> T {
    let (syntax, default, ignores_case) = match table {
        Table::Csv(CsvTable { key, delimiter, default, ignore_case, .. }) => {
            let delimiter = delimiter.map_or(b',', |delimiter| delimiter.byte());
            (TableSyntax::Csv { key: key.as_deref(), delimiter }, default, *ignore_case)
        }
        Table::Json(JsonTable { key, default, ignore_case, .. }) => {
            (TableSyntax::Json { key: key.as_deref() }, default, *ignore_case)
        }
        Table::Rsyslog(_) => (TableSyntax::Rsyslog, &None, false),
    };
    job(TableSource { syntax, default: default.as_ref().map(ToString::to_string).as_deref(), ignores_case })
}

impl TableStore<'_> {
    /// Gives the plan its tables. Those that cannot be used have no rows, and are returned.
    pub(crate) fn load(&self, config: &Config, plan: &mut Plan) -> Vec<Missing> {
        let mut missing = Vec::new();
        for (name, table) in &config.tables {
            let start = plan.tables.last().map_or(0, |last| last.start + last.length);
            let empty = TablePlace { name: name.clone(), start, ..TablePlace::default() };
            let place = self.add(table, &empty).unwrap_or_else(|error| {
                let error = error.at(&["tables", name, "path"]);
                missing.push(Missing { error, consequence: "the table has no rows" });
                // Where even this cannot be stored, it has no default either.
                let image = with_source(table, |source| source.without_rows()).unwrap_or_default().image;
                self.store(&image, &empty).unwrap_or(empty)
            });
            plan.warnings.extend(place.warnings.iter().map(|warning| format!("table {name:?}: {warning}")));
            plan.tables.push(place);
        }
        plan.warnings.splice(..0, missing.iter().map(Missing::to_string));
        missing
    }

    fn add(&self, table: &Table, empty: &TablePlace) -> Result<TablePlace> {
        let definition = Some(crc32fast::hash(format!("{table:?}").as_bytes()));
        let keeps_old = self.keeps_old || matches!(table, Table::Rsyslog(RsyslogTable { read_once: true, .. }));
        let is_same = |old: &&TablePlace| keeps_old && old.name == empty.name && old.definition == definition;
        if let Some(old) = self.old_places.iter().find(is_same) {
            return self.store(old.image(self.old_images), &TablePlace { start: empty.start, ..old.clone() });
        }
        let path = absolute("path", table.path())?;
        let text = self.read(&path).map_err(|error| {
            let hint = match error.kind() {
                io::ErrorKind::NotFound => "create the file, or correct `path`",
                _ => "docs/tables.md says which files can be tables",
            };
            Error::new(format!("cannot read {}: {error}", path.display())).hint(hint)
        })?;
        let compiled = with_source(table, |source| source.compile(&text, crc32fast::hash(&text)));
        let CompiledTable { image, rows, warnings } =
            compiled.map_err(|error| Error::from_sentence(&format!("{}:{error}", path.display())))?;
        let warnings = warnings.iter().map(|warning| format!("{}:{warning}", path.display())).collect();
        self.store(&image, &TablePlace { rows, definition, warnings, ..empty.clone() })
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let file = (self.open)(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        } else if metadata.len() > limits::MAX_TABLE_FILE_BYTES {
            return Err(io::Error::other(format!("it is larger than {}", Size(limits::MAX_TABLE_FILE_BYTES))));
        }
        let mut text = Vec::with_capacity(metadata.len() as usize + 1);
        if file.take(metadata.len() + 1).read_to_end(&mut text)? as u64 != metadata.len() {
            return Err(io::Error::other("it changed while it was read"));
        }
        Ok(text)
    }

    fn store(&self, image: &[u8], place: &TablePlace) -> Result<TablePlace> {
        if (place.start + image.len()) as u64 > limits::MAX_TABLES_BYTES {
            let fault = format!("the tables need more than {} of memory in all", Size(limits::MAX_TABLES_BYTES));
            return Err(Error::new(fault).hint("remove columns or rows"));
        }
        self.images.write_all_at(image, place.start as u64).map_err(|error| {
            Error::new(format!("cannot keep it in memory: {error}")).hint("raise the limits on memory and file size")
        })?;
        Ok(TablePlace { length: image.len(), checksum: crc32fast::hash(image), ..place.clone() })
    }
}
