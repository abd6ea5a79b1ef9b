//! The kinds of input, their own keys, and the keys that they all share.

use std::path::PathBuf;

use ringlog_plan::{StatsFormat, TlsServer, section};
use ringlog_syslog::{Escape, Facility, Filter, Framing, Severity, SyslogNgHeader};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::spellings::lines_as_size;
use super::{Id, Interval, Mode, PoolName, Size};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input {
    Unix(UnixInput),
    UnixStream(UnixStreamInput),
    Udp(UdpInput),
    Tcp(TcpInput),
    Relp(TcpInput),
    Fifo(FifoInput),
    Stdin(StdinInput),
    Tail(TailInput),
    Kernel(KernelInput),
    Journal(JournalInput),
    Stats(StatsInput),
}

macro_rules! options_of {
    ($input:expr) => {
        match $input {
            Input::Unix(UnixInput { options, .. })
            | Input::UnixStream(UnixStreamInput { options, .. })
            | Input::Udp(UdpInput { options, .. })
            | Input::Tcp(TcpInput { options, .. })
            | Input::Relp(TcpInput { options, .. })
            | Input::Fifo(FifoInput { options, .. })
            | Input::Stdin(StdinInput { options, .. })
            | Input::Tail(TailInput { options, .. })
            | Input::Kernel(KernelInput { options, .. })
            | Input::Journal(JournalInput { options, .. })
            | Input::Stats(StatsInput { options, .. }) => options,
        }
    };
}

impl Input {
    pub fn options(&self) -> &InputOptions {
        options_of!(self)
    }

    pub fn options_mut(&mut self) -> &mut InputOptions {
        options_of!(self)
    }
}

section! {
    Rate(
        /// 0 lifts the limit.
        per_second: u32,
    ) {
        burst: Option<u32>,
    }

    ByteRate(per_second: Size) {
        burst: Option<Size>,
    }

    ProveAuth() {
        /// The tags of the setuid programs.
        programs: Option<Vec<String>>,
        proven_byte_rate: Option<ByteRate>,
        unproven_byte_rate: Option<ByteRate>,
    }
}

/// Calls a macro with the keys that every input has as its last argument.
macro_rules! with_shared_keys {
    ($then:ident! { $($arguments:tt)* }) => {
        $then! { $($arguments)* {
            facility: Option<Facility>,
            severity: Option<Severity>,
            tag: Option<String>,
            hostname: Option<String>,
            unparsed: Option<bool>,
            header_by_position: bool,
            header_as_syslog_ng: Option<SyslogNgHeader>,
            escape: Option<Escape>,
            slash_in_program: bool,
            keep_hostname: Option<bool>,
            keep_timestamp: Option<bool>,
            timezone: Option<String>,
            pid_from_sender: bool,
            filters: Vec<Filter>,
            pool: Option<PoolName>,
            #[serde(rename = "worker_pool", alias = "queue")]
            queue: Option<PoolName>,
            readers: Option<u32>,
            workers: Option<u32>,
            ring_size: Option<Size>,
            #[serde(rename(serialize = "ring_size"), serialize_with = "lines_as_size")]
            lines: Option<u32>,
        } }
    };
}

with_shared_keys!(section! {
    /// The keys that every input has.
    InputOptions()
});

/// Like `section!`, with the shared keys in `options`. In text they stand beside the input's own.
/// `serde(flatten)` would do that too, but it lets unknown keys through and loses each error's line.
macro_rules! input_section {
    ($($(#[$about:meta])* $name:ident $required:tt $optional:tt)*) => {
        $(with_shared_keys!(flat_section! { $(#[$about])* $name $required $optional });)*
    };
}

/// One struct of `input_section!`. It is read and printed through a twin that has all the keys side by side.
macro_rules! flat_section {
    (
        $(#[$about:meta])*
        $name:ident($($required:ident: $required_type:ty),*)
        { $($(#[$key_about:meta])* $key:ident: $type:ty),* $(,)? }
        { $($(#[$shared_about:meta])* $shared:ident: $shared_type:ty,)* }
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name {
            $(pub $required: $required_type,)*
            $(pub $key: $type,)*
            pub options: InputOptions,
        }

        const _: () = {
            section! {
                Flat($($required: $required_type),*)
                { $($(#[$key_about])* $key: $type,)* $($(#[$shared_about])* $shared: $shared_type,)* }
            }

            impl Serialize for $name {
                fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    let Self { $($required,)* $($key,)* options } = self.clone();
                    Flat { $($required,)* $($key,)* $($shared: options.$shared,)* }.serialize(serializer)
                }
            }

            impl<'de> Deserialize<'de> for $name {
                fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    let Flat { $($required,)* $($key,)* $($shared,)* } = Flat::deserialize(deserializer)?;
                    Ok(Self { $($required,)* $($key,)* options: InputOptions { $($shared,)* } })
                }
            }
        };
    };
}

input_section! {
    UnixInput(path: PathBuf) {
        owner: Option<Id>,
        group: Option<Id>,
        mode: Option<Mode>,
        #[serde(rename = "create_directory", alias = "create_folder")]
        create_folder: Option<bool>,
        rate: Option<Rate>,
        root_rate: Option<Rate>,
        byte_rate: Option<ByteRate>,
        prove_auth: Option<ProveAuth>,
    }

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

    FifoInput(path: PathBuf) {
        owner: Option<Id>,
        group: Option<Id>,
        mode: Option<Mode>,
        framing: Framing,
    }

    StdinInput() {
        framing: Framing,
    }

    /// The `path` is a glob.
    TailInput(path: String) {
        poll: Option<Interval>,
        record_start: Option<String>,
        record_end: Option<String>,
        record_timeout: Option<Interval>,
        from_start: Option<bool>,
        max_files: Option<u32>,
        ignore_older_than: Option<Interval>,
    }

    KernelInput() {
        path: Option<PathBuf>,
        boot_id: Option<PathBuf>,
        keep_uptime: bool,
    }

    JournalInput() {
        directory: Option<PathBuf>,
        namespace: Option<String>,
        remote: bool,
        /// Each is `FIELD=value`.
        matches: Vec<String>,
        from_start: Option<bool>,
        cursor_file: Option<PathBuf>,
        all_fields: bool,
        claimed_pid_only: bool,
        journalctl: Option<PathBuf>,
        group: Option<Id>,
        rate: Option<Rate>,
        root_rate: Option<Rate>,
        byte_rate: Option<ByteRate>,
        prove_auth: Option<ProveAuth>,
    }

    StatsInput() {
        interval: Option<Interval>,
        format: StatsFormat,
        deltas: bool,
    }

    UdpInput(listen: String) {
        receive_buffer: Option<Size>,
        record_start: Option<String>,
        record_end: Option<String>,
        record_timeout: Option<Interval>,
        allow: Vec<String>,
        rate: Option<Rate>,
        byte_rate: Option<ByteRate>,
    }

    /// For both `Tcp` and `Relp`.
    TcpInput(listen: String) {
        tls: Option<TlsServer>,
        framing: Framing,
        max_connections: Option<u32>,
        max_connections_per_peer: Option<u32>,
        idle_timeout: Option<Interval>,
        record_start: Option<String>,
        record_end: Option<String>,
        record_timeout: Option<Interval>,
        proxy_from: Vec<String>,
        proxy_inside_tls: bool,
        allow: Vec<String>,
        rate: Option<Rate>,
        byte_rate: Option<ByteRate>,
    }
}
