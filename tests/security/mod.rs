//! Privileges, sandboxes, TLS, and what one user can do to another.

mod privileges;
mod root_paths;
mod sandbox;
mod sandbox_probe;
mod senders;
mod tenants;
mod tls;
