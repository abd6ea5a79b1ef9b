//! Values with a syntax of their own: users, pool names, file modes, and tables in which a name stands once.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use indexmap::IndexMap;
use ringlog_plan::text_or_number;
use ron::value::RawValue;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A user or a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Id {
    Name(String),
    Number(u32),
}

impl From<&str> for Id {
    fn from(text: &str) -> Self {
        text.parse().map_or_else(|_| Id::Name(text.to_owned()), Id::Number)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Id::Name(name) => write!(f, "{name:?}"),
            Id::Number(number) => number.fmt(f),
        }
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Id::from(text_or_number(deserializer, "a name in quotes, or a number")?.as_str()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct PoolName(pub String);

impl From<&str> for PoolName {
    fn from(name: &str) -> Self {
        PoolName(name.to_owned())
    }
}

impl<'de> Deserialize<'de> for PoolName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text_or_number(deserializer, "a name in quotes").map(PoolName)
    }
}

/// Permission bits: `0o640` or `"0640"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub u32);

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bits = u32::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|&bits| bits <= 0o7777);
        bits.map(Mode).ok_or_else(|| format!("{text:?} is not a file mode; write one in octal, such as 0o640"))
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

/// Reads the source text, since the value alone cannot tell a mistaken `440` from `0o670`.
impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let text = raw.trim().get_ron();
        let mode: Mode = text.trim_matches('"').parse().map_err(de::Error::custom)?;
        if text.starts_with(['0', '"']) {
            return Ok(mode);
        }
        Err(de::Error::custom(format!("the mode {text} is a decimal number; write 0o{text} or \"{mode}\"")))
    }
}

impl Serialize for Mode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Reads a table in order. A repeated name is refused, where a plain map would keep the last in silence.
pub(super) fn unique<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<IndexMap<String, T>, D::Error> {
    struct Table<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Table<T> {
        type Value = IndexMap<String, T>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a table in braces")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut table = IndexMap::new();
            while let Some(PoolName(name)) = entries.next_key()? {
                if table.contains_key(&name) {
                    return Err(de::Error::custom(format!("the name {name:?} is used twice; rename one of the two")));
                }
                table.insert(name, entries.next_value()?);
            }
            Ok(table)
        }
    }

    from.deserialize_map(Table(PhantomData))
}
