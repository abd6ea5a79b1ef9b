//! Turns a record into a line or a path.

mod path;
mod template;

use serde::{Deserialize, Serialize};

pub use path::PathTemplate;
pub use template::Template;

/// The form of an output's lines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    /// `Mar  4 09:15:02 host sshd[812]: text`
    Traditional,
    /// `2026-03-04T09:15:02.123456+01:00 host sshd[812]: text`
    Rfc3339,
    /// `<38>` and then the traditional line.
    Rfc3164,
    Rfc5424,
    /// The bytes as received, with control bytes escaped.
    Raw,
    Json,
    Template(Template),
}
