//! Name look-ups. A child gets a channel to housekeeping from the supervisor, sends [`NameRequest`]s on it, and
//! receives [`NameReply`]s. Neither end trusts the other.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ringlog_plan::ProcessId;
use serde::{Deserialize, Serialize};

/// The most look-ups that one child may have outstanding.
pub const MAX_LOOKUPS: usize = 64;
/// The most addresses that are reported for one host.
pub const MAX_ADDRESSES: usize = 32;
/// After this long, both ends give up on a look-up.
pub const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum NameRequest {
    /// Answered with a `Vec<SocketAddr>` that is not empty, with ports of 0. The host must be in the asker's outputs.
    Resolve { host: String },
    /// Answered with an `Option<String>`: a well-formed host name, or None where the address has none.
    Reverse { address: IpAddr },
    /// Answered by the supervisor, with the `FileIdentity` of what the path of a device output leads to now.
    Device { output: String },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NameCommand {
    #[deprecated = "children send their look-ups to housekeeping directly"]
    LookUp(NameRequest),
    /// To the processes that parse: forget the names that were looked up.
    Clear,
    /// To housekeeping. Carries a channel on which `client` may resolve `hosts` and, with `reverse`, any address.
    Serve { client: ProcessId, hosts: Vec<String>, reverse: bool },
}

/// From housekeeping, once for all the equal requests that it has had meanwhile.
#[derive(Debug, Serialize, Deserialize)]
pub struct NameReply(pub NameRequest, pub Result<Resolved, String>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Resolved {
    /// A socket address keeps the interface of a link-local one.
    Addresses(Vec<SocketAddr>),
    Name(Option<String>),
}

#[deprecated = "housekeeping sends a `NameReply` to the asker instead"]
#[derive(Debug, Serialize, Deserialize)]
pub struct NameReport {
    pub request: NameRequest,
    #[allow(deprecated)]
    pub result: Result<Found, String>,
}

#[deprecated = "use `Resolved`"]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Found {
    Addresses(Vec<IpAddr>),
    Name(Option<String>),
}

/// Whoever controls an address controls its name, which must not pass for another address or for more of a line.
pub fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
    };
    let looks_numeric = name.rsplit('.').next().is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
    name.len() <= 253 && name.split('.').all(is_label) && !looks_numeric
}

#[cfg(test)]
mod tests {
    use super::is_host_name;

    #[test]
    fn only_well_formed_names_are_believed() {
        for name in ["gw", "fw-1.example.org", "3com.lan", "old_box.lan"] {
            assert!(is_host_name(name), "{name}");
        }
        let (long_label, long_name) = ("a".repeat(64), "a.".repeat(127) + "a");
        for name in ["", "10.0.0.1", "::1", "a b", "a\nb", "../x", "a..b", "-rf", "é", &long_label, &long_name] {
            assert!(!is_host_name(name), "{name}");
        }
    }
}
