//! Names that may be written as numbers, and tables in which a name stands once.

use std::fmt;
use std::marker::PhantomData;

use indexmap::IndexMap;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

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

/// A string, or the digits of a whole number that is not negative.
pub(super) fn text_or_number<'de, D: Deserializer<'de>>(from: D, expected: &'static str) -> Result<String, D::Error> {
    struct Either(&'static str);

    impl Visitor<'_> for Either {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str(self.0)
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
            Ok(text.to_owned())
        }

        fn visit_u64<E: de::Error>(self, number: u64) -> Result<String, E> {
            Ok(number.to_string())
        }

        /// How RON presents a bare word.
        fn visit_unit<E: de::Error>(self) -> Result<String, E> {
            Err(E::invalid_type(de::Unexpected::Other("a word without quotes"), &self))
        }
    }

    from.deserialize_any(Either(expected))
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
