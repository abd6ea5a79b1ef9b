//! A small stored file: a line with its format, a line with the crc32 of the rest in hexadecimal, and a line of JSON.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_BYTES: u64 = 4 << 20;

pub fn text(format: &str, value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("it has only strings and numbers") + "\n";
    format!("{format}{:08x}\n{json}", crc32fast::hash(json.as_bytes()))
}

pub fn read<T: DeserializeOwned>(format: &str, file: File) -> io::Result<T> {
    let mut text = String::new();
    file.take(MAX_BYTES).read_to_string(&mut text)?;
    let parts = text.strip_prefix(format).and_then(|rest| rest.split_once('\n'));
    let whole = parts.filter(|(checksum, json)| *checksum == format!("{:08x}", crc32fast::hash(json.as_bytes())));
    let value = whole.and_then(|(_, json)| serde_json::from_str(json).ok());
    value.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is damaged or from a later release"))
}

pub fn write(format: &str, value: &impl Serialize, path: &Path) -> io::Result<()> {
    let text = text(format, value);
    ringlog_sys::files::replace(path, &path.with_extension("new"), |mut file| file.write_all(text.as_bytes()))
}
