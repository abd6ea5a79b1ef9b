//! Destinations: where an output's lines go.
//!
//! A new one is a module here that implements [`Target`], as `kafka.rs` does, a line in [`with_destinations`], and a
//! driver in `bins/output/src/destination`. It needs no arm below: those are for destinations whose checks look up
//! users and groups, or that share their settings with another.

mod headers;
mod needs;
mod store;
mod targets;
mod url;

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

pub use headers::{Auth, Header, HeaderForm, HeaderValue, SecretText, is_header_value};
pub use needs::*;
use ringlog_sys::safe_path::Ownership;
use ringlog_sys::sandbox::Ability;
use ringlog_syslog::Format;
use serde::{Deserialize, Serialize};
pub use store::{Store, StoreKeys};
pub use targets::*;
pub use url::Url;

/// Calls a macro with each `Variant(module::Target)`. The plan's enum, the written one and their matches come from it.
#[macro_export]
macro_rules! with_destinations {
    ($then:ident) => {
        $then! {
            Kafka(kafka::KafkaTarget),
            Stdout(stdout::StdoutTarget),
            Elasticsearch(elasticsearch::ElasticsearchTarget),
            Otlp(otlp::OtlpTarget),
            Loki(loki::LokiTarget),
            Http(http::HttpTarget),
        }
    };
}

macro_rules! define_destination {
    ($($variant:ident($module:ident::$target:ident),)*) => {
        $(mod $module; pub use $module::*;)*

        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub enum Destination {
            File(FileTarget),
            Udp(Relay),
            Tcp(Relay),
            Relp(Relay),
            Unix { path: PathBuf },
            UnixStream { path: PathBuf, framing: RelayFraming },
            /// Created if it is missing.
            Fifo { path: PathBuf, ownership: Ownership },
            /// A console, terminal or serial port.
            Tty { path: PathBuf },
            /// The terminals of these users; of everyone, when None.
            Notify { users: Option<Vec<String>> },
            Program(ProgramTarget),
            $($variant($target),)*
        }

        impl Destination {
            pub fn needs(&self) -> Needs<'_> {
                use Destination::*;
                match self {
                    File(_) => Needs::local(&[]),
                    Udp(relay) => Needs::of_relay(relay, Transport::Udp),
                    Tcp(relay) | Relp(relay) => Needs::of_relay(relay, Transport::Tcp),
                    Unix { .. } | UnixStream { .. } | Fifo { .. } | Tty { .. } | Notify { .. } | Program(_) => {
                        Needs::local(&[Ability::Converse])
                    }
                    $($variant(target) => target.needs(),)*
                }
            }

            pub fn profile(&self) -> Profile<'_> {
                use {Destination::*, Format::*, Placement::*};
                let (default_format, placement, endpoint) = match self {
                    File(file) => (Rfc3339, AnyProcess, Endpoint::File(&file.path)),
                    Udp(relay) => (Rfc5424, AnyProcess, Endpoint::Syslog(Transport::Udp, &relay.addresses)),
                    Tcp(relay) => (Rfc5424, AnyProcess, Endpoint::Syslog(Transport::Tcp, &relay.addresses)),
                    Relp(relay) => (Rfc5424, AnyProcess, Endpoint::Syslog(Transport::Relp, &relay.addresses)),
                    Unix { path } | UnixStream { path, .. } => (Rfc5424, AnyProcess, Endpoint::Socket(path)),
                    Fifo { path, .. } => (Rfc3339, AnyProcess, Endpoint::Fifo(path)),
                    Tty { path } => (Traditional, AnyProcess, Endpoint::Terminal(path)),
                    Notify { .. } => (Traditional, NotifyProcess, Endpoint::Other),
                    Program(_) => (Rfc3339, OutputProcess, Endpoint::Other),
                    $($variant(target) => return target.profile(),)*
                };
                Profile { default_format, placement, endpoint, can_refuse: matches!(self, Program(_)) }
            }
        }

        impl Display for Destination {
            fn fmt(&self, f: &mut Formatter) -> fmt::Result {
                let relay = |to: &Relay| address_list(&to.addresses) + if to.tls.is_some() { " with TLS" } else { "" };
                match self {
                    Self::File(file) => write!(f, "File {}", file.path),
                    Self::Udp(to) => write!(f, "Udp {}", relay(to)),
                    Self::Tcp(to) => write!(f, "Tcp {}", relay(to)),
                    Self::Relp(to) => write!(f, "Relp {}", relay(to)),
                    Self::Unix { path } => write!(f, "Unix {}", path.display()),
                    Self::UnixStream { path, .. } => write!(f, "UnixStream {}", path.display()),
                    Self::Fifo { path, .. } => write!(f, "Fifo {}", path.display()),
                    Self::Tty { path } => write!(f, "Tty {}", path.display()),
                    Self::Notify { users: None } => f.write_str("Notify everyone"),
                    Self::Notify { users: Some(users) } => write!(f, "Notify {}", users.join(", ")),
                    // Arguments may hold secrets.
                    Self::Program(to) => write!(f, "Program {}", to.command.first().map_or("", String::as_str)),
                    $(Self::$variant(target) => f.write_str(&target.describe()),)*
                }
            }
        }
    };
}

with_destinations!(define_destination);

impl Destination {
    /// Whether a newline in a message stays one, instead of becoming `#012`.
    pub fn keeps_newlines(&self) -> bool {
        match self {
            Destination::Tcp(relay) | Destination::Relp(relay) => relay.keep_newlines,
            other => matches!(other, Destination::Otlp(_) | Destination::Loki(_)),
        }
    }
}
