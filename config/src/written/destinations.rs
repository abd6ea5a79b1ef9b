//! The keys of each destination that is not in `with_destinations!`: files, relays, local devices and programs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ringlog_plan::{HandlerProtocol, Naming, Period, RelayFraming, Rotation, Strategy, TlsClient, section};
use serde::{Deserialize, Serialize};

use super::{Id, Interval, Mode, Size};

section! {
    File(
        /// A path template, such as `/var/log/hosts/{host}.log`.
        path: String,
    ) {
        owner: Option<Id>,
        group: Option<Id>,
        mode: Option<Mode>,
        #[serde(rename = "directory_owner", alias = "folder_owner")]
        folder_owner: Option<Id>,
        #[serde(rename = "directory_group", alias = "folder_group")]
        folder_group: Option<Id>,
        #[serde(rename = "directory_mode", alias = "folder_mode")]
        folder_mode: Option<Mode>,
        readable_by: Option<ReadableBy>,
        sync: bool,
        rotate: Option<Rotate>,
        max_size: Option<Size>,
        max_open: Option<u32>,
        max_created: Option<u32>,
        index: bool,
        seal: bool,
        /// For a sealed file without `rotate`: how many rotated files the program that rotates it keeps.
        external_keep: Option<u32>,
    }

    Rotate() {
        size: Option<Size>,
        every: Option<Period>,
        compress: bool,
        keep: Option<u32>,
        max_age: Option<Interval>,
        max_total: Option<Size>,
        naming: Naming,
        announce: bool,
    }

    /// It has either `address` or `addresses`.
    Relay() {
        address: Option<String>,
        addresses: Vec<String>,
        strategy: Strategy,
        framing: RelayFraming,
        tls: Option<TlsClient>,
        window: Option<u32>,
        max_datagram: Option<Size>,
        max_length: Option<Size>,
        keep_newlines: bool,
        ignore_refusals: bool,
        multicast_ttl: Option<u32>,
        multicast_interface: Option<String>,
    }

    Unix(path: PathBuf) {}

    UnixStream(path: PathBuf) {
        framing: RelayFraming,
    }

    Fifo(path: PathBuf) {
        owner: Option<Id>,
        group: Option<Id>,
        mode: Option<Mode>,
    }

    Tty(path: PathBuf) {}

    Notify() {
        /// Everyone, when left out.
        users: Option<Vec<String>>,
    }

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
        output_file: Option<PathBuf>,
    }
}

/// Who may read a file without being able to change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ReadableBy {
    Users(Vec<Id>),
    /// The uid that `{uid}` put into the path.
    UidInPath,
}

impl File {
    /// The file at exactly this path, whatever braces it holds.
    pub fn literal(path: &Path) -> Self {
        File { path: path.to_string_lossy().replace('{', "{{").replace('}', "}}"), ..File::default() }
    }
}

impl Rotate {
    /// As sysklogd and busybox rotate. More files than can have numbers get names with a time.
    pub fn numbered(size: Size, keep: u32) -> Self {
        let naming = if keep <= Rotation::MAX_NUMBERED { Naming::Numbered } else { Naming::Stamped };
        Rotate { size: Some(size), keep: Some(keep), naming, ..Rotate::default() }
    }
}

impl Relay {
    pub fn to(address: impl Into<String>) -> Self {
        Relay { address: Some(address.into()), ..Relay::default() }
    }
}
