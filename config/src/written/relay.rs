//! Other syslog daemons as destinations, over UDP, TCP or RELP.

use super::Size;
use super::section::section;
use crate::plan::{RelayFraming, Strategy, TlsClient};

section! {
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
    }
}

impl Relay {
    pub fn to(address: impl Into<String>) -> Self {
        Relay { address: Some(address.into()), ..Relay::default() }
    }
}
