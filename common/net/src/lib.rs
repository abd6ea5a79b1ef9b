//! What inputs and relays share: a stream that may be encrypted, TLS settings, RELP's frames, PROXY headers and HTTP.

pub mod http;
pub mod proxy;
pub mod relp;
pub mod tls;
mod wire;

pub use wire::{Wire, unless_blocked};
