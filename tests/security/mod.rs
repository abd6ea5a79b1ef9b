//! Privileges, sandboxes, TLS, and what one user can do to another.

mod confined_root;
mod permissions;
mod privileges;
mod root_paths;
mod sandbox;
mod sandbox_probe;
mod senders;
mod shared_host;
mod tenants;
mod tls;
