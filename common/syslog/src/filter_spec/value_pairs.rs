//! Which names and values syslog-ng's `$(format-json)` writes, and what it calls them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ValuePairs {
    /// The last of these globs that matches a field's name says whether it is written.
    pub select: Vec<(String, bool)>,
    /// For each further value: its name, and whether it is written even if it is empty.
    pub names: Vec<(String, bool)>,
    /// Each applies to the names that its glob matches.
    pub rename: Vec<(String, Vec<Renaming>)>,
    pub omit_empty: bool,
    /// Numbers and booleans are not quoted.
    pub typed: bool,
    pub form: PairsForm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PairsForm {
    /// A dot in a name opens an object.
    #[default]
    Json,
    FlatJson,
    /// `name=value`, with spaces between them.
    Welf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Renaming {
    /// Takes so many bytes off the start.
    Shift(usize),
    /// Takes off the start up to so many dots.
    ShiftLevels(usize),
    /// Replaces the first text at the start of a name with the second.
    ReplacePrefix(String, String),
}

impl ValuePairs {
    pub fn selects(&self, name: &[u8]) -> bool {
        self.select.iter().rev().find(|(glob, _)| glob_matches(glob, name)).is_some_and(|(_, is_taken)| *is_taken)
    }

    pub(crate) fn renamed(&self, mut name: Vec<u8>) -> Vec<u8> {
        for (glob, steps) in &self.rename {
            for step in if glob_matches(glob, &name) { &steps[..] } else { &[] } {
                let (cut, new) = match step {
                    Renaming::Shift(count) => (name.len().min(*count), ""),
                    Renaming::ShiftLevels(count) => {
                        let levels = name.split_inclusive(|byte| *byte == b'.').filter(|level| level.ends_with(b"."));
                        let lengths = Vec::from_iter(levels.take(*count).map(<[u8]>::len));
                        (if lengths.len() == *count { lengths.iter().sum() } else { 0 }, "")
                    }
                    Renaming::ReplacePrefix(old, new) if name.starts_with(old.as_bytes()) => (old.len(), new.as_str()),
                    Renaming::ReplacePrefix(..) => continue,
                };
                name.splice(..cut, new.bytes());
            }
        }
        name
    }
}

/// `*` stands for any bytes and `?` for one.
fn glob_matches(glob: &str, name: &[u8]) -> bool {
    let (mut glob, mut name, mut after_star) = (glob.as_bytes(), name, None);
    loop {
        match (glob, name) {
            ([b'*', rest @ ..], _) => (glob, after_star) = (rest, Some((rest, name))),
            ([wanted, rest @ ..], [byte, later @ ..]) if wanted == byte || *wanted == b'?' => {
                (glob, name) = (rest, later)
            }
            ([], []) => return true,
            _ => match after_star {
                Some((rest, [_, later @ ..])) => (glob, name, after_star) = (rest, later, Some((rest, later))),
                _ => return false,
            },
        }
    }
}
