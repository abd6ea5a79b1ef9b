//! System calls, shared memory and the sandbox, behind safe interfaces.
//!
//! All of the project's `unsafe` is in this crate.

pub mod acl;
pub mod buffer;
pub mod channel;
pub mod clock;
mod deprecated;
pub mod directory;
pub mod exec;
pub mod files;
pub mod frozen;
pub mod heap;
pub mod inotify;
pub mod interrupt;
pub mod klog;
pub mod latch;
pub mod listen;
pub mod location;
pub mod lock;
pub mod mapping;
pub mod poll;
pub mod prefetch;
pub mod privilege;
pub mod process;
pub mod rate_limit;
pub mod recv_buffer;
pub mod safe_path;
pub mod sandbox;
pub mod service_manager;
pub mod snapshot;
pub mod socket;
pub mod socket_file;
pub mod sparse;
pub mod stream_buffer;
pub mod unshared;

pub use deprecated::*;
