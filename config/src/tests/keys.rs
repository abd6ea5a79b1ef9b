//! The manual names every key and choice. The list comes from the types, by asking serde what each one accepts.

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};

use serde::de::value::{Error, MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Error as _, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::project_files;
use crate::written::Config;

type Names = &'static [&'static str];

/// Follows `path` into a type, and notes the keys or choices of the struct or enum at its end.
#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [&'static str],
    found: &'a Cell<Names>,
}

impl Probe<'_> {
    fn step<'de>(self, names: Names) -> Result<impl MapAccess<'de, Error = Error>, Error> {
        let Some((&name, path)) = self.path.split_first() else {
            self.found.set(names);
            return Err(Error::custom("arrived"));
        };
        Ok(MapDeserializer::new(std::iter::once((name, Probe { path, ..self }))))
    }
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("a plain value"))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(std::iter::once(self)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(std::iter::once(("name", self))))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, keys: Names, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.step(keys)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, choices: Names, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_enum(MapAccessDeserializer::new(self.step(choices)?))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf
        unit unit_struct newtype_struct tuple_struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Probe<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn every_name() -> BTreeSet<&'static str> {
    let mut seen: HashSet<Names> = HashSet::new();
    let mut paths = vec![Vec::new()];
    while let Some(path) = paths.pop() {
        let found = Cell::default();
        // Only the way there matters: a probe holds no values.
        drop(Config::deserialize(Probe { path: &path, found: &found }));
        if seen.insert(found.get()) {
            paths.extend(found.get().iter().map(|&name| [path.as_slice(), &[name]].concat()));
        }
    }
    seen.into_iter().flatten().copied().collect()
}

#[test]
fn the_manual_names_every_key_and_choice() {
    let names = every_name();
    for deep in ["per_second", "password_file", "max_total", "client_ca", "single_pool", "then", "UidInPath"] {
        assert!(names.contains(deep), "the probe missed {deep}");
    }
    let pages = project_files("docs", "md");
    let code = pages.iter().flat_map(|(_, page)| page.split('`').skip(1).step_by(2));
    let words: HashSet<&str> = code.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_')).collect();
    let missing: Vec<&str> = names.into_iter().filter(|name| !words.contains(name)).collect();
    assert!(missing.is_empty(), "docs/ lacks {missing:?}");
}
