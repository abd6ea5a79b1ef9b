//! Look-up tables. The planner compiles each file into an image, and the processes that parse read that in place.

#[cfg(feature = "filters")]
mod builder;
#[cfg(feature = "filters")]
mod csv;
mod image;
#[cfg(feature = "filters")]
mod json;
mod key;
#[cfg(feature = "filters")]
mod rsyslog;
#[cfg(feature = "filters")]
mod source;
#[cfg(all(test, feature = "filters"))]
mod tests;

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use image::Header;
use serde::{Deserialize, Serialize};
#[cfg(feature = "filters")]
pub use source::{CompiledTable, TableSource, TableSyntax};

use crate::fields::Value;

/// Where one table's image is among those of a plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TablePlace {
    pub name: String,
    pub start: usize,
    pub length: usize,
    pub rows: usize,
    /// Of the image, so that a table with other rows is another assignment.
    pub checksum: u32,
    /// A checksum of its entry in the config. None if its file could not be used, so that it has no rows.
    pub definition: Option<u32>,
    /// They stay with a table that a later plan keeps.
    pub warnings: Vec<String>,
}

/// All the tables of a plan. A clone shares them.
#[derive(Clone, Default)]
pub struct Tables {
    images: Option<Arc<dyn AsRef<[u8]> + Send + Sync + RefUnwindSafe>>,
    places: Arc<[(TablePlace, Header)]>,
}

/// One of them, found by its name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TableId(usize);

impl TablePlace {
    /// Empty if it does not lie within `images`.
    #[inline]
    pub fn image<'a>(&self, images: &'a [u8]) -> &'a [u8] {
        images.get(self.start..).and_then(|rest| rest.get(..self.length)).unwrap_or_default()
    }
}

impl Tables {
    /// The bytes are not trusted: whatever they are, a look-up ends and stays within them.
    pub fn new(images: impl AsRef<[u8]> + Send + Sync + RefUnwindSafe + 'static, places: &[TablePlace]) -> Self {
        let places = places.iter().map(|place| (place.clone(), Header::of(place.image(images.as_ref())))).collect();
        Tables { images: Some(Arc::new(images)), places }
    }

    pub(crate) fn find(&self, name: &str) -> Option<TableId> {
        self.places.iter().position(|(place, _)| place.name == name).map(TableId)
    }

    /// The value for a key, or else the table's default.
    pub(crate) fn get(&self, TableId(index): TableId, key: &[u8]) -> Option<Value<'_>> {
        let (place, header) = self.places.get(index)?;
        header.get(place.image(self.images.as_deref()?.as_ref()), key)
    }
}

impl fmt::Debug for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.places.iter().map(|(place, _)| place)).finish()
    }
}
