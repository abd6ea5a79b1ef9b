//! A table in JSON. Each value is a slice of the file, so that numbers keep their text and a fault has a line.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::builder::{Builder, Fault, value_too_large};
use crate::fields::{Kind, TreeWriter, Value};

/// The whole file. Its methods take parts of it that are each one valid value.
#[derive(Clone, Copy)]
pub(super) struct Json<'a>(pub &'a str);

pub(super) fn kind_of(part: &str) -> Kind {
    match part.as_bytes().first() {
        Some(b'{') => Kind::Object,
        Some(b'[') => Kind::Array,
        Some(b'"') => Kind::Text,
        Some(b't' | b'f') => Kind::Bool,
        Some(b'n') => Kind::Null,
        _ => Kind::Number,
    }
}

impl<'a> Json<'a> {
    pub fn read(self, key: Option<&str>, table: &mut Builder) -> Result<(), Fault> {
        let (whole, mut tree) = (self.whole()?, TreeWriter::default());
        match (kind_of(whole), key) {
            (Kind::Object, None) => {
                self.each(whole, |name, part| table.add(self.offset(part), name, self.value(part, &mut tree)?))
            }
            (Kind::Array, Some(key)) => self.each(whole, |_, row| self.add_object(row, key, &mut tree, table)),
            (Kind::Array, None) => Err(self.fault(whole, "this is an array; name its objects' key member with `key`")),
            (Kind::Object, _) => Err(self.fault(whole, "this is an object, whose names are the keys; remove `key`")),
            _ => Err(self.fault(whole, "this is a single value; write an object, or an array of objects")),
        }
    }

    /// Its value is an object of its other members.
    fn add_object(self, row: &'a str, key: &str, tree: &mut TreeWriter, table: &mut Builder) -> Result<(), Fault> {
        let mut own = None;
        tree.keeps_last = true;
        tree.begin(Kind::Object);
        self.each(row, |name, part| {
            if name != key {
                return self.push(name, part, tree);
            }
            own = Some(part);
            Ok(())
        })?;
        match own.filter(|part| kind_of(row) == Kind::Object && !kind_of(part).has_members()) {
            Some(part) => table.add(self.offset(row), &self.text(part)?, tree.finish()),
            None => Err(self.fault(row, &format!("this row has no text or number under {key:?}; add one"))),
        }
    }

    pub fn whole(self) -> Result<&'a str, Fault> {
        serde_json::from_str(self.0).map(RawValue::get).map_err(|error| self.syntax_fault(self.0, &error))
    }

    pub fn value<'t>(self, part: &'a str, tree: &'t mut TreeWriter) -> Result<Value<'t>, Fault> {
        tree.keeps_last = true;
        tree.begin(Kind::Array);
        self.push("", part, tree)?;
        Ok(tree.finish().members().next().map_or(Value::NULL, |(_, value)| value))
    }

    /// The tree's limit on depth ends the recursion.
    fn push(self, name: &str, part: &'a str, tree: &mut TreeWriter) -> Result<(), Fault> {
        let kind = kind_of(part);
        match kind.has_members() {
            true => tree.open(name.as_bytes(), kind),
            false => tree.push(name.as_bytes(), Value { kind, bytes: self.text(part)?.as_bytes() }),
        }
        if tree.is_cut() {
            return Err(value_too_large(self.offset(part)));
        } else if kind.has_members() {
            self.each(part, |name, member| self.push(name, member, tree))?;
            tree.close();
        }
        Ok(())
    }

    /// A string's own text, nothing for null, or else the JSON.
    pub fn text(self, part: &'a str) -> Result<Cow<'a, str>, Fault> {
        match kind_of(part) {
            Kind::Null => Ok("".into()),
            Kind::Text if part.contains('\\') => {
                serde_json::from_str(part).map(Cow::Owned).map_err(|error| self.syntax_fault(part, &error))
            }
            Kind::Text => Ok(part[1..part.len() - 1].into()),
            _ => Ok(part.into()),
        }
    }

    /// Visits the name and value of each member, if it has any. An array's names are empty.
    pub fn each(self, part: &'a str, mut visit: impl FnMut(&str, &'a str) -> Result<(), Fault>) -> Result<(), Fault> {
        if !kind_of(part).has_members() {
            return Ok(());
        }
        let mut fault = None;
        let members = Members(&mut |name, value| {
            fault = self.text(name).and_then(|name| visit(&name, value)).err();
            fault.is_none()
        });
        let read = serde_json::Deserializer::from_str(part).deserialize_any(members);
        read.map_err(|error| fault.unwrap_or_else(|| self.syntax_fault(part, &error)))
    }

    pub fn offset(self, part: &str) -> usize {
        part.as_ptr().addr() - self.0.as_ptr().addr()
    }

    pub fn fault(self, part: &str, text: &str) -> Fault {
        Fault(self.offset(part), text.to_owned())
    }

    fn syntax_fault(self, part: &str, error: &serde_json::Error) -> Fault {
        let before: usize = part.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let text = error.to_string();
        let what = text.rsplit_once(" at line ").map_or(&*text, |(what, _)| what);
        Fault(self.offset(part) + before, format!("this is not JSON ({what}); look at column {}", error.column()))
    }
}

/// Passes on the JSON of each name and value, until the answer is false.
struct Members<'a, 'v>(&'v mut dyn FnMut(&'a str, &'a str) -> bool);

impl<'a> Visitor<'a> for Members<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            self.0(name.get(), value.get()).then_some(()).ok_or_else(|| A::Error::custom("refused"))?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(value) = members.next_element::<&RawValue>()? {
            self.0("null", value.get()).then_some(()).ok_or_else(|| A::Error::custom("refused"))?;
        }
        Ok(())
    }
}
