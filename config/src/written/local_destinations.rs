//! Unix sockets, FIFOs, terminals and logged-in users as destinations.

use std::path::PathBuf;

use super::section::section;
use super::{Id, Mode};
use crate::plan::RelayFraming;

section! {
    Unix(path: PathBuf) {}
}

section! {
    UnixStream(path: PathBuf) {
        framing: RelayFraming,
    }
}

section! {
    Fifo(path: PathBuf) {
        owner: Option<Id>,
        group: Option<Id>,
        mode: Option<Mode>,
    }
}

section! {
    Tty(path: PathBuf) {}
}

section! {
    Notify() {
        /// Everyone, when left out.
        users: Option<Vec<String>>,
    }
}
