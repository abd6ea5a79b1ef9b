//! A pool of handler programs as a destination.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::section::section;
use super::{Id, Interval};
use crate::plan::HandlerProtocol;

section! {
    /// It has either `command` or `shell`.
    Program() {
        command: Vec<String>,
        shell: Option<String>,
        user: Option<Id>,
        environment: BTreeMap<String, String>,
        inherit_environment: bool,
        handlers: Option<u32>,
        protocol: HandlerProtocol,
        window: Option<u32>,
        transaction: Option<u32>,
        timeout: Option<Interval>,
        close_timeout: Option<Interval>,
        dead_letters: Option<PathBuf>,
    }
}
