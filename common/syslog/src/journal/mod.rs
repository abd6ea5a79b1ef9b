//! systemd's journal: its cursors, its export format, and the message that a reader makes of an entry.

mod cursor;
mod entry;
mod export;
mod message;

pub use cursor::Cursor;
pub use entry::Entry;
pub use export::{ExportError, ExportReader};
pub(crate) use message::Parts;
pub use message::Style;
