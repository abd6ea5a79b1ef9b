//! What a supervisor hands to the binary that it executes in an upgrade, or that it tries before one.
//!
//! It is a nameless file whose descriptor is named in the environment: a line with the format, and a JSON object with
//! a member for each part of the supervisor. A descriptor is its number. Another release reads all that a part
//! serializes, so its fields are never renamed, and new ones have defaults.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use anyhow::{Context, Result, bail};
use ringlog_sys::exec;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::control::NEEDS_RESTART;

pub const VARIABLE: &str = "RINGLOGD_HANDOVER";
const FORMAT: &[u8] = b"ringlogd handover 1\n";

// Those that were met in the part that is being serialized.
thread_local!(static NUMBERS: RefCell<Vec<RawFd>> = RefCell::default());

#[derive(Default)]
pub struct Handover {
    parts: Map<String, Value>,
    descriptors: Vec<RawFd>,
}

/// A descriptor that stays open through the upgrade.
pub struct Passed<T>(pub T);

impl Handover {
    /// The one that this program was started with.
    pub fn inherited() -> Result<Option<Self>> {
        let Some(number) = exec::take_variable(VARIABLE) else { return Ok(None) };
        let bytes = read_all(&exec::adopt(number.parse()?)?.into())?;
        let Some(text) = bytes.strip_prefix(FORMAT) else {
            bail!("the running daemon is of a later release; {NEEDS_RESTART}")
        };
        Ok(Some(Handover { parts: serde_json::from_slice(text)?, descriptors: Vec::new() }))
    }

    /// Its descriptors must stay open until [`Handover::execute`].
    pub fn put(&mut self, name: &str, part: &impl Serialize) -> Result<()> {
        let value = serde_json::to_value(part);
        self.descriptors.extend(NUMBERS.take());
        self.parts.insert(name.to_owned(), value.with_context(|| format!("cannot hand over the {name}"))?);
        Ok(())
    }

    /// A part that is absent is `null`.
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        let value = self.parts.remove(name).unwrap_or_default();
        serde_json::from_value(value).with_context(|| format!("cannot take over the {name}"))
    }

    /// For a part whose loss is no reason to stop logging.
    pub fn take_or_default<T: DeserializeOwned + Default>(&mut self, name: &str) -> T {
        self.take(name).inspect_err(|error| tracing::error!("{error:#}")).unwrap_or_default()
    }

    /// Passes on the parts that were put, and those that were inherited and not taken. It returns only on failure.
    pub fn execute(&self, binary: impl AsFd, arguments: &[OsString]) -> io::Error {
        let text = serde_json::to_vec(&self.parts).map_err(io::Error::from);
        match text.and_then(|text| ringlog_sys::mapping::parcel(&[FORMAT, &text].concat())) {
            Ok(file) => exec::execute(binary, arguments, (VARIABLE, file.as_raw_fd()), &self.descriptors),
            Err(error) => error,
        }
    }
}

pub(crate) fn read_all(mut file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes)
}

impl<T> Deref for Passed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: AsFd> AsFd for Passed<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<T: AsFd> Serialize for Passed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let number = self.as_fd().as_raw_fd();
        NUMBERS.with_borrow_mut(|numbers| numbers.push(number));
        serializer.serialize_i32(number)
    }
}

impl<'de, T: From<OwnedFd>> Deserialize<'de> for Passed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        exec::adopt(RawFd::deserialize(deserializer)?).map(|it| Passed(it.into())).map_err(D::Error::custom)
    }
}

/// For `#[serde(with)]` on a map whose keys are not text.
pub mod pairs {
    use super::*;

    pub fn serialize<'a, M, S: Serializer>(map: &'a M, serializer: S) -> Result<S::Ok, S::Error>
    where
        &'a M: IntoIterator<Item: Serialize>,
    {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, M, D: Deserializer<'de>>(deserializer: D) -> Result<M, D::Error>
    where
        M: IntoIterator<Item: Deserialize<'de>> + FromIterator<M::Item>,
    {
        Vec::<M::Item>::deserialize(deserializer).map(M::from_iter)
    }
}
