//! RFC 5424's structured data, with an object for each element.

use crate::fields::{Kind, TreeWriter};
use crate::structured::{FIELDS_ELEMENT, Item, StructuredData, unescape};

/// The parameters of the element in which ringlogd sends fields go back to the top level.
pub(super) fn read(text: &[u8], out: &mut TreeWriter) -> Option<()> {
    let text = text.trim_ascii_start();
    for item in StructuredData::at_start_of(text)?.items() {
        match item {
            Item::Id(id) => {
                out.close();
                if text[id.clone()] != *FIELDS_ELEMENT {
                    out.open(&text[id], Kind::Object);
                }
            }
            Item::Param { name, value } => out.push_with(&text[name], Kind::Text, |out| unescape(&text[value], out)),
        }
    }
    Some(())
}
