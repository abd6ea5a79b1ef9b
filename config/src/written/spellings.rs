//! The older spellings of keys and choices, which are read but never printed. Rust fields keep the older names.

use serde::{Serialize, Serializer};

use super::Size;

const LINE_BYTES: u64 = 256;

/// The older and the current one. Each is a serde alias, but for `lines`, which has another unit and its own field.
const RENAMED: [(&str, &str); 10] = [
    ("lines", "ring_size"),
    ("queue", "worker_pool"),
    ("folder_owner", "directory_owner"),
    ("folder_group", "directory_group"),
    ("folder_mode", "directory_mode"),
    ("create_folder", "create_directory"),
    ("Hold", "Block"),
    ("Spread", "Hash"),
    ("Byte", "Ack"),
    ("Plain", "NoAck"),
];

pub(crate) fn older(name: &str) -> Option<&'static str> {
    RENAMED.into_iter().find(|&(_, current)| current == name).map(|(older, _)| older)
}

/// The current spelling of one of the `accepted` names. The list matters, since SASL has a `Plain` of its own.
pub(crate) fn current<'a>(name: &'a str, accepted: &[&'a str]) -> &'a str {
    accepted.iter().find(|current| older(current) == Some(name)).unwrap_or(&name)
}

pub(crate) fn without_older<'a>(accepted: &[&'a str]) -> Vec<&'a str> {
    accepted.iter().copied().filter(|&name| current(name, accepted) == name).collect()
}

pub(crate) fn size_of_lines(lines: u32) -> Size {
    Size(u64::from(lines) * LINE_BYTES)
}

pub(super) fn lines_as_size<S: Serializer>(lines: &Option<u32>, serializer: S) -> Result<S::Ok, S::Error> {
    lines.map(size_of_lines).serialize(serializer)
}
