//! What inputs and relays share: a stream that may be encrypted, TLS settings, RELP's frames and PROXY headers.

pub mod proxy;
pub mod relp;
pub mod tls;
mod wire;

pub use wire::{Wire, unless_blocked};
