//! What inputs and relays share: a stream that may be encrypted, TLS settings, and RELP's frames.

pub mod relp;
pub mod tls;
mod wire;

pub use wire::{Wire, unless_blocked};
