//! `lookup_table()`. Its file is read when the config is planned, as that of any table is.

use super::params::Params;
use crate::dialect::{Translation, names};
use crate::error::Result;
use crate::written::{RsyslogTable, Table};

pub(super) fn define(params: &Params, translation: &mut Translation) -> Result<()> {
    let (name, path) = (params.required("name")?, params.required("file")?.text().into());
    let table = Table::Rsyslog(RsyslogTable { path, read_once: params.switch("reloadOnHUP")? == Some(false) });
    if find(name.text(), translation).is_some() {
        let text = format_args!("an earlier table is called {:?} too, so this one is never used", name.text());
        translation.note(&name.origin, text);
    } else {
        let key = key_of(name.text());
        translation.set_origin(&["tables", &key], &params.origin);
        translation.config.tables.insert(key, table);
    }
    params.finish("", translation)
}

/// The key in `tables` of the one that rsyslog calls so.
pub(super) fn find(name: &str, translation: &Translation) -> Option<String> {
    Some(key_of(name)).filter(|key| translation.config.tables.contains_key(key))
}

fn key_of(name: &str) -> String {
    let label = names::of_label(name);
    if label == name { label } else { names::with_checksum(&label, name) }
}
