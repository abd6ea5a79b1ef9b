//! What a queue was made for. No child can write it, so it still binds the queue under a later config.
//!
//! ```text
//! ringlogd queue 1
//! crc32 of the next line, in hexadecimal
//! `About` in JSON
//! ```

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use ringlog_queue::Shape;
use serde::{Deserialize, Serialize};

use super::create;
use crate::protocol::CarriedInput;

const FORMAT: &str = "ringlogd queue 1\n";
const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct About {
    pub capacity: u64,
    pub inputs: Vec<CarriedInput>,
    /// Empty for a queue of messages.
    pub outputs: Vec<String>,
    /// For a queue that was split: the accounts that this part is for.
    pub only: Option<Vec<String>>,
}

impl About {
    pub fn shape(&self) -> Shape {
        let accounts = if self.outputs.is_empty() { self.inputs.len() } else { self.outputs.len() };
        Shape { capacity: self.capacity, accounts }
    }

    /// The input or output of each account; None for one that another part of a split queue is for.
    pub fn accounts(&self) -> impl Iterator<Item = Option<&String>> {
        let inputs = self.inputs.iter().map(|input| &input.name).filter(|_| self.outputs.is_empty());
        let is_own = |name: &&String| self.only.as_ref().is_none_or(|only| only.contains(name));
        inputs.chain(&self.outputs).map(move |name| Some(name).filter(is_own))
    }

    pub fn text(&self) -> String {
        let json = serde_json::to_string(self).expect("it has only strings and numbers") + "\n";
        format!("{FORMAT}{:08x}\n{json}", crc32fast::hash(json.as_bytes()))
    }

    pub fn read(file: File) -> io::Result<Self> {
        let mut text = String::new();
        file.take(MAX_BYTES).read_to_string(&mut text)?;
        let parts = text.strip_prefix(FORMAT).and_then(|rest| rest.split_once('\n'));
        let whole = parts.filter(|(checksum, json)| *checksum == format!("{:08x}", crc32fast::hash(json.as_bytes())));
        let about = whole.and_then(|(_, json)| serde_json::from_str(json).ok());
        about.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is damaged or from a later release"))
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let draft = path.with_extension("new");
        let file = create(&draft)?;
        file.set_len(0)
            .and_then(|()| (&file).write_all(self.text().as_bytes()))
            .and_then(|()| fs::rename(&draft, path))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::About;

    #[test]
    fn description_of_format_1_is_read_unless_a_bit_is_flipped() {
        let json =
            r#"{"capacity":4096,"inputs":[{"name":"in","has_credentials":true}],"outputs":["a","b"],"only":["b"]}"#;
        let mut stored = format!("ringlogd queue 1\n5163a262\n{json}\n").into_bytes();
        let read = |stored: &[u8]| About::read(File::from(ringlog_sys::mapping::parcel(stored).unwrap()));
        assert_eq!(Vec::from_iter(read(&stored).unwrap().accounts()), [None, Some(&"b".to_owned())]);
        stored[40] ^= 1;
        assert!(read(&stored).is_err());
    }
}
