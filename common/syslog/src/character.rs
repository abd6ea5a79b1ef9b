//! A setting that is one character.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::setting::{SettingError, refusal};

/// One ASCII character. A config may write `";"` or `';'`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Character(pub(crate) u8);

impl FromStr for Character {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        match *text.as_bytes() {
            [byte] => Ok(Self(byte)),
            _ => Err(refusal!("{text:?} is not one ASCII character; write one such as \";\" or \"\\t\"")),
        }
    }
}

impl Serialize for Character {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&char::from(self.0))
    }
}

impl<'de> Deserialize<'de> for Character {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl serde::de::Visitor<'_> for Text {
            type Value = Character;
            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("one character in quotes, such as \";\"")
            }
            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Character, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_any(Text)
    }
}
