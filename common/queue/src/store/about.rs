//! What a queue was made for. No child can write it, so it still binds the queue under a later config.
//! It is a JSON file of format `ringlogd queue 1`.

use std::fs::File;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::json_file;
use crate::Shape;

const FORMAT: &str = "ringlogd queue 1\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct About {
    pub capacity: u64,
    pub inputs: Vec<CarriedInput>,
    /// Empty for a queue of messages.
    pub outputs: Vec<String>,
    /// For a queue that was split: the accounts that this part is for.
    pub only: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CarriedInput {
    pub name: String,
    pub has_credentials: bool,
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

    /// Whether one sender's messages, or its records for one output, could be in both.
    pub(super) fn shares_records_with(&self, other: &About) -> bool {
        let shares_input = self.inputs.iter().any(|own| other.inputs.iter().any(|input| input.name == own.name));
        let is_same_kind = self.outputs.is_empty() == other.outputs.is_empty();
        let shares_account = || self.accounts().flatten().any(|own| other.accounts().flatten().any(|name| name == own));
        shares_input && is_same_kind && shares_account()
    }

    pub fn text(&self) -> String {
        json_file::text(FORMAT, self)
    }

    pub fn read(file: File) -> io::Result<Self> {
        json_file::read(FORMAT, file)
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        json_file::write(FORMAT, self, path)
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
