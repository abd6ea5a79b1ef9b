//! The JSON file of rsyslog's `lookup_table`, in which every value is text.

use super::builder::{Builder, Fault};
use super::image::Header;
use super::json::{Json, kind_of};
use crate::fields::{Kind, Value};

const LARGE_NUMBERS: &str = "numbers from 2147483648 on find the right row here, where rsyslog 8.2302 can give another";
const GAPS: &str = "this array has gaps, which give `nomatch` here, where rsyslog loads no rows";
const NESTED: &str = "an object or array is the text in the file here, where rsyslog writes its JSON anew";

/// Returns whether each index stands for the numbers up to the next one too.
pub(super) fn read(json: Json<'_>, table: &mut Builder) -> Result<bool, Fault> {
    let whole = json.whole()?;
    let [version, nomatch, kind, rows] = members(json, whole, ["version", "nomatch", "type", "table"])?;
    if let Some(version) = version.filter(|version| version.trim_matches('"').parse() != Ok(1.0)) {
        return Err(json.fault(version, "this version is not known; write \"version\": 1"));
    }
    let kind = kind.unwrap_or("\"string\"");
    let (has_numbers, fills_gaps) = match kind.trim_matches('"') {
        "string" => (false, false),
        "array" => (true, false),
        "sparseArray" => (true, true),
        _ => return Err(json.fault(kind, "this type of table is not supported; use string, array or sparseArray")),
    };
    let Some(rows) = rows.filter(|rows| kind_of(rows) == Kind::Array) else {
        return Err(json.fault(whole, "there is no array of rows; add \"table\": [{\"index\": ..., \"value\": ...}]"));
    };
    if let Some(nomatch) = nomatch {
        table.set_default(json.offset(nomatch), Value::text(json.text(nomatch)?.as_bytes()))?;
    }
    table.header.flags |= if has_numbers { Header::HAS_NUMBERS } else { 0 };
    let (mut lowest, mut highest) = (u32::MAX, 0);
    json.each(rows, |_, row| {
        let [Some(index), Some(value)] = members(json, row, ["index", "value"])? else {
            return Err(
                json.fault(row, "this row lacks its index or its value; write {\"index\": ..., \"value\": ...}")
            );
        };
        if kind_of(index).has_members() || kind_of(value).has_members() {
            table.notes.entry(NESTED).or_insert(json.offset(row));
        }
        let (at, index, value) = (json.offset(row), json.text(index)?, json.text(value)?);
        if !has_numbers {
            return table.add_text(at, &index, Value::text(value.as_bytes()));
        }
        let number = index.trim().parse().or_else(|_| index.trim().parse().map(i32::cast_unsigned));
        let fault = |_| json.fault(row, "this index is no whole number of 32 bits; write one, or use the type string");
        let number = number.map_err(fault)?;
        (lowest, highest) = (lowest.min(number), highest.max(number));
        table.add_number(at, number, Value::text(value.as_bytes()))
    })?;
    if fills_gaps || highest.cast_signed() < 0 {
        table.notes.insert(LARGE_NUMBERS, json.offset(kind));
    }
    if !fills_gaps && highest.checked_sub(lowest).is_some_and(|span| span as usize >= table.rows) {
        table.notes.insert(GAPS, json.offset(kind));
    }
    Ok(fills_gaps)
}

/// One that is null counts as absent.
fn members<'a, const N: usize>(json: Json<'a>, part: &'a str, names: [&str; N]) -> Result<[Option<&'a str>; N], Fault> {
    let mut found = [None; N];
    json.each(part, |name, value| {
        if let Some(index) = names.iter().position(|wanted| *wanted == name) {
            found[index] = Some(value).filter(|value| kind_of(value) != Kind::Null);
        }
        Ok(())
    })?;
    Ok(found)
}
