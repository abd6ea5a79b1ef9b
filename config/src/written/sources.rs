//! The keys of each kind of input.

use std::path::PathBuf;

use ringlog_plan::{TlsServer, section};
use ringlog_syslog::Framing;

use super::input::input_section;
use super::{ByteRate, Id, Interval, Mode, Rate, Size};

section! {
    ProveAuth() {
        /// The tags of the setuid programs.
        programs: Option<Vec<String>>,
        proven_byte_rate: Option<ByteRate>,
        unproven_byte_rate: Option<ByteRate>,
    }
}

input_section! {
    UnixInput(path: PathBuf) {
        owner: Option<Id>,
        group: Option<Id>,
        mode: Option<Mode>,
        #[serde(rename = "create_directory", alias = "create_folder")]
        create_folder: Option<bool>,
        rate: Option<Rate>,
        byte_rate: Option<ByteRate>,
        prove_auth: Option<ProveAuth>,
    }
}

input_section! {
    UnixStreamInput(path: PathBuf) {
        owner: Option<Id>,
        group: Option<Id>,
        mode: Option<Mode>,
        #[serde(rename = "create_directory", alias = "create_folder")]
        create_folder: Option<bool>,
        rate: Option<Rate>,
        byte_rate: Option<ByteRate>,
        prove_auth: Option<ProveAuth>,
        framing: Framing,
        max_connections: Option<u32>,
        max_connections_per_peer: Option<u32>,
        idle_timeout: Option<Interval>,
    }
}

input_section! {
    FifoInput(path: PathBuf) {
        owner: Option<Id>,
        group: Option<Id>,
        mode: Option<Mode>,
        framing: Framing,
    }
}

input_section! {
    StdinInput() {
        framing: Framing,
    }
}

input_section! {
    /// The `path` is a glob.
    TailInput(path: String) {
        poll: Option<Interval>,
        record_start: Option<String>,
        record_timeout: Option<Interval>,
        from_start: Option<bool>,
        max_files: Option<u32>,
    }
}

input_section! {
    KernelInput() {
        path: Option<PathBuf>,
        boot_id: Option<PathBuf>,
    }
}

input_section! {
    UdpInput(listen: String) {
        receive_buffer: Option<Size>,
        allow: Vec<String>,
        rate: Option<Rate>,
        byte_rate: Option<ByteRate>,
    }
}

input_section! {
    /// For both `Tcp` and `Relp`.
    TcpInput(listen: String) {
        tls: Option<TlsServer>,
        framing: Framing,
        max_connections: Option<u32>,
        max_connections_per_peer: Option<u32>,
        idle_timeout: Option<Interval>,
        allow: Vec<String>,
        rate: Option<Rate>,
        byte_rate: Option<ByteRate>,
    }
}
