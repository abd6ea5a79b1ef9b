//! syslog-ng's `json-parser()`, which names a nested member by its whole path and makes a list of an array.

use std::io::Write;

use serde::{Deserialize, Serialize};

use crate::extract::json::JsonReader;
use crate::fields::{Kind, TreeWriter, Value};
use crate::format::backslash_escaped;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SyslogNgJson {
    /// Comes before each name.
    pub prefix: String,
    /// The text must start with this.
    pub marker: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Flattener {
    options: SyslogNgJson,
    reader: JsonReader<true>,
    tree: TreeWriter,
    name: Vec<u8>,
}

impl Flattener {
    pub fn new(options: &SyslogNgJson) -> Self {
        let mut flattener = Self { options: options.clone(), ..Self::default() };
        flattener.reader.minds_case = true;
        flattener
    }

    /// Whatever follows the object is ignored.
    pub fn read(&mut self, text: &[u8], out: &mut TreeWriter) -> Option<()> {
        let text = text.strip_prefix(self.options.marker.as_bytes())?;
        let (value, _) = self.reader.value(text, &mut self.tree).filter(|(value, _)| value.kind.has_members())?;
        out.keeps_last = true;
        if value.kind == Kind::Object {
            self.options.prefix.as_bytes().clone_into(&mut self.name);
            flatten(value, &mut self.name, out);
        }
        out.note_cut(self.tree.is_cut());
        Some(())
    }
}

fn flatten(object: Value<'_>, name: &mut Vec<u8>, out: &mut TreeWriter) {
    let start = name.len();
    for (own, value) in object.members() {
        name.splice(start.., own.iter().copied());
        match value.kind {
            Kind::Object => {
                name.push(b'.');
                flatten(value, name, out);
            }
            Kind::Array => out.push_with(name, Kind::Text, |out| write_list(value, out)),
            kind => out.push_with(name, kind, |out| write_scalar(value, out)),
        }
    }
}

fn write_scalar(value: Value<'_>, out: &mut Vec<u8>) {
    let is_fraction = value.kind == Kind::Number && value.bytes.iter().any(|byte| b".eE".contains(byte));
    let number = is_fraction.then(|| str::from_utf8(value.bytes).ok()?.parse::<f64>().ok()).flatten();
    match number.filter(|number| number.is_finite()) {
        Some(number) => write!(out, "{number:.6}").expect("writing to a Vec cannot fail"),
        None => out.extend_from_slice(value.bytes),
    }
}

fn write_list(array: Value<'_>, out: &mut Vec<u8>) {
    if array.members().any(|(_, member)| member.kind.has_members()) {
        return array.write_json(out);
    }
    for (index, (_, member)) in array.members().enumerate() {
        out.extend((index > 0).then_some(b','));
        let has = |bytes: &[u8]| member.bytes.iter().any(|byte| bytes.contains(byte));
        let quote = if has(b"\"") && !has(b"'") { b'\'' } else { b'"' };
        if member.bytes.is_empty() || has(b"\"'\x08\x0c\n\r\t\\ ") {
            out.push(quote);
            backslash_escaped(member.bytes, quote, out);
            out.push(quote);
        } else {
            write_scalar(member, out);
        }
    }
}
